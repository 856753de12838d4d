//! The agent's work as a branch: a bundle from the sandbox is checked in quarantine, then pushed by the backend.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use outboard_sandbox::Sandbox;
use tokio::io::AsyncWriteExt;

use crate::Error;
use crate::advertised::Advertised;
use crate::error::one_line;
use crate::git::Git;
use crate::mirror::Mirror;
use crate::origin::Checkout;
use crate::remote::Remote;
use crate::repo::{check_ref_name, is_object_id};
use crate::script::{Job, TIME_LIMIT, with_snapshot};

const BUNDLE_MEGABYTES: u64 = 512;
const MESSAGE_LIMIT: usize = 64 * 1024;

/// A request to push, once checked.
pub(crate) struct Push<'a> {
    branch: &'a str,
    message: &'a str,
}

impl<'a> Push<'a> {
    pub(crate) fn new(branch: &'a str, message: Option<&'a str>) -> Result<Self, Error> {
        let branch =
            check_ref_name("branch", branch.strip_prefix("refs/heads/").unwrap_or(branch))?;
        if branch == "HEAD" || branch.starts_with("refs/") {
            return Err(Error::invalid(
                "branch",
                "must be the name of a branch, such as `fix/login`",
            ));
        }
        let message = message
            .map(str::trim)
            .filter(|message| !message.is_empty())
            .unwrap_or("Add the agent's changes");
        if message.len() > MESSAGE_LIMIT || message.contains('\0') {
            return Err(Error::invalid("message", "must be text of at most 64 KB"));
        }
        Ok(Self { branch, message })
    }

    pub(crate) async fn run(
        &self,
        mirror: &Mirror,
        remote: &Remote,
        checkout: &Checkout,
        sandbox: &Sandbox,
    ) -> Result<String, Error> {
        let name = format!("refs/heads/{}", self.branch);
        let advertised = Advertised::ask(remote, [name.clone()]).await?;
        let (start, author) = (checkout.commit.as_deref().unwrap_or_default(), &checkout.author);
        let variables = [
            ("OUTBOARD_START", start),
            ("OUTBOARD_TIP", advertised.commit(&name).unwrap_or_default()),
            ("OUTBOARD_MESSAGE", self.message),
            ("GIT_AUTHOR_NAME", &author.name),
            ("GIT_AUTHOR_EMAIL", &author.email),
            ("GIT_COMMITTER_NAME", &author.name),
            ("GIT_COMMITTER_EMAIL", &author.email),
        ];
        let quarantine = mirror.borrow(start).await?;
        let job = Job::new(sandbox, "push");
        let commit = receive(&job, &variables, quarantine.path(), start).await;
        job.clean_up().await;
        let commit = commit?;

        let git = Git::new(quarantine.path(), "push").args(["--porcelain"]).remote(remote);
        let finished = git.args([format!("{commit}:{name}")]).finish().await?;
        let Some(detail) = finished.complaint else { return Ok(commit) };
        let report = String::from_utf8_lossy(&finished.stdout);
        let branch = self.branch.to_owned();
        match report
            .lines()
            .find(|line| line.starts_with('!'))
            .and_then(|line| line.rsplit('\t').next())
        {
            Some(verdict) if verdict.starts_with("[rejected]") => Err(Error::Diverged { branch }),
            Some(verdict) => {
                let detail = one_line(&format!("{} {detail}", remote.scrub(verdict)));
                Err(Error::PushRefused { branch, detail })
            }
            None => Err(remote.failure(detail)),
        }
    }
}

/// Brings the sandbox's commit into the quarantine, believing nothing that the sandbox says about it.
async fn receive(
    job: &Job<'_>,
    variables: &[(&str, &str)],
    quarantine: &Path,
    start: &str,
) -> Result<String, Error> {
    let printed = job.run(with_snapshot!("scripts/bundle.sh"), variables, TIME_LIMIT).await?;
    let (commit, path) = printed.split_once('\n').unwrap_or((&printed, ""));
    let unsound = |why: &str| job.failure(format!("the sandbox's commits are unsound: {why}"));
    if !is_object_id(commit) {
        return Err(unsound("it named no commit"));
    }
    let check = if path.is_empty() {
        // The mirror also holds what other sessions started from.
        Git::new(quarantine, "merge-base").args(["--is-ancestor", commit, start])
    } else {
        let bundle = quarantine.join("bundle");
        let mut file = tokio::fs::File::create(&bundle).await.map_err(Error::io(&bundle))?;
        job.download(path, &mut file, "bundle", BUNDLE_MEGABYTES).await?;
        file.flush().await.map_err(Error::io(&bundle))?;
        let pack = open_at_pack(&bundle).map_err(|_| unsound("it sent no bundle"))?;
        // Older versions of git check nothing when they fetch from a bundle. A small pack can claim a huge object.
        let git = Git::new(quarantine, "index-pack").args([
            "--stdin",
            "--fix-thin",
            "--strict",
            "--threads=1",
        ]);
        if let Some(why) = git
            .env("GIT_ALLOC_LIMIT", "1g")
            .stdin(pack)
            .time_limit(TIME_LIMIT)
            .finish()
            .await?
            .complaint
        {
            return Err(unsound(&why));
        }
        Git::new(quarantine, "cat-file").args(["-e", &format!("{commit}^{{commit}}")])
    };
    match check.finish().await?.complaint {
        None => Ok(commit.to_owned()),
        Some(_) => Err(unsound("it did not send the commit that it named")),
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
