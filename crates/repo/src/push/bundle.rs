//! Brings the sandbox's commit into a quarantine, and checks all that the sandbox reports about it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use tokio::io::AsyncWriteExt;

use crate::git::Git;
use crate::repo::is_object_id;
use crate::script::{Job, TIME_LIMIT};
use crate::{Error, Result};

const BUNDLE_MEGABYTES: u64 = 512;

/// `path` is that of the bundle in the sandbox.
pub(super) async fn receive(
    job: &Job<'_>,
    commit: &str,
    path: &str,
    quarantine: &Path,
) -> Result<()> {
    let invalid = |why: &str| job.failure(format!("the sandbox's commits are unsound: {why}"));
    if !is_object_id(commit) {
        return Err(invalid("it named no commit"));
    }
    let bundle = quarantine.join("bundle");
    let mut file = tokio::fs::File::create(&bundle).await.map_err(Error::io(&bundle))?;
    job.download(path, &mut file, "bundle", BUNDLE_MEGABYTES).await?;
    file.flush().await.map_err(Error::io(&bundle))?;
    let pack = open_at_pack(&bundle).map_err(|_| invalid("it sent no bundle"))?;
    // Older versions of git check nothing when they fetch from a bundle. A small pack can claim a huge object.
    let git = Git::new(quarantine, "index-pack --stdin --fix-thin --strict --threads=1");
    let git = git.env("GIT_ALLOC_LIMIT", "1g").stdin(pack).time_limit(TIME_LIMIT);
    if let Some(why) = git.finish().await?.error {
        return Err(invalid(&why));
    }
    let check = Git::new(quarantine, "cat-file -e").args([&format!("{commit}^{{commit}}")]);
    match check.finish().await?.error {
        None => Ok(()),
        Some(_) => Err(invalid("it did not send the commit that it named")),
    }
}

/// Opens a bundle just past the empty line that ends its header.
fn open_at_pack(bundle: &Path) -> io::Result<File> {
    let mut file = File::open(bundle)?;
    let mut offset = 0;
    for line in BufReader::new((&file).take(1 << 20)).split(b'\n') {
        let length = line?.len() as u64;
        offset += length + 1;
        if length == 0 {
            file.seek(SeekFrom::Start(offset))?;
            return Ok(file);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
