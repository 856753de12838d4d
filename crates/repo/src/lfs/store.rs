//! A folder of LFS objects on the backend, laid out as git-lfs does it. Nothing enters or leaves it unchecked.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Pointer;
use crate::git::Git;

const STALL_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Store {
    /// The folder that holds `lfs`.
    pub(crate) git_dir: PathBuf,
}

impl Store {
    /// That of the repository at this path, which may be bare or a linked work tree.
    pub(crate) async fn of_repository(path: &Path) -> Result<Self, String> {
        for git_dir in [path.join(".git"), path.to_owned(), path.with_added_extension("git")] {
            let git = Git::new(&git_dir, "rev-parse --path-format=absolute --git-common-dir");
            if let Ok(common) = git.text().await {
                return Ok(Self { git_dir: common.into() });
            }
        }
        Err(format!("{} is no git repository", path.display()))
    }

    /// The object's file, if it is here and has the right content.
    pub(crate) async fn checked(&self, pointer: &Pointer) -> Result<PathBuf, String> {
        let path = self.git_dir.join(pointer.object_path());
        let absent = || format!("{} does not have them", self.git_dir.join("lfs").display());
        // Opening a named pipe would wait for ever.
        if !tokio::fs::metadata(&path).await.is_ok_and(|found| found.is_file()) {
            return Err(absent());
        }
        let file = tokio::fs::File::open(&path).await.map_err(|_| absent())?;
        let checked = copy_checked(pointer, file, &mut tokio::io::sink()).await;
        checked.map(|()| path).map_err(|error| error.to_string())
    }

    /// Stores the object, unless the content is not what the pointer says.
    pub(crate) async fn add(
        &self,
        pointer: &Pointer,
        content: impl AsyncRead + Unpin,
    ) -> Result<PathBuf, String> {
        let path = self.git_dir.join(pointer.object_path());
        let added = async {
            let folder = self.git_dir.join("lfs/tmp");
            tokio::fs::create_dir_all(&folder).await?;
            let partial = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            let mut file = tokio::fs::File::from_std(partial.reopen()?);
            copy_checked(pointer, content, &mut file).await?;
            file.sync_all().await?;
            tokio::fs::create_dir_all(path.parent().unwrap_or(&self.git_dir)).await?;
            io::Result::Ok(partial.persist(&path)?)
        };
        added.await.map_err(|error| error.to_string())?;
        Ok(path)
    }
}

async fn copy_checked(
    pointer: &Pointer,
    from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut from = from.take(pointer.size.saturating_add(1));
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 256 << 10]);
    loop {
        let count = tokio::time::timeout(STALL_LIMIT, from.read(&mut buffer)).await??;
        if count == 0 {
            break;
        }
        hash.update(&buffer[..count]);
        to.write_all(&buffer[..count]).await?;
    }
    if from.limit() != 1 || format!("{:x}", hash.finalize()) != pointer.oid {
        return Err(io::Error::other("the content does not match its hash"));
    }
    to.flush().await
}
