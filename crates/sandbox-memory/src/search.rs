//! Searches the files in memory.

use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::{collections::VecDeque, ffi::OsString};

use outboard_driver::{Error, Result, machine::fault_error};
use outboard_guest::protocol::{
    CredentialFile, Credentials, EntryKind, Fault, Found, Glob, Grep, MAX_CREDENTIAL_FILE_BYTES,
    MAX_CREDENTIAL_FILES, Match, is_credential_file, is_package_folder,
};
use outboard_guest::search::{self, FileSystem};
use tokio_util::sync::CancellationToken;

use super::disk::{self, Disk, HOME, WORKSPACE, run_now};

pub(super) async fn grep(disk: &Disk, request: Grep) -> Result<Found<Match>> {
    run(disk, move |files| search::grep(files, &request)).await
}

pub(super) async fn glob(disk: &Disk, request: Glob) -> Result<Found<String>> {
    run(disk, move |files| search::glob(files, &request)).await
}

async fn run<T: Send + 'static>(
    disk: &Disk,
    search: impl FnOnce(&Files) -> std::result::Result<T, Fault> + Send + 'static,
) -> Result<T> {
    let files = Files { disk: disk.clone(), stop: CancellationToken::new() };
    let _stops_when_dropped = files.stop.clone().drop_guard();
    let found = tokio::task::spawn_blocking(move || search(&files)).await;
    found.map_err(|error| Error::Failed(error.to_string()))?.map_err(fault_error)
}

struct Files {
    disk: Disk,
    stop: CancellationToken,
}

impl FileSystem for Files {
    fn workspace(&self) -> &Path {
        WORKSPACE.as_ref()
    }

    fn home(&self) -> &Path {
        HOME.as_ref()
    }

    fn locate(&self, path: PathBuf) -> PathBuf {
        self.disk.locate(path)
    }

    fn kind(&self, path: &Path) -> io::Result<EntryKind> {
        run_now(self.disk.files.stat(path)).map(|metadata| disk::kind(&metadata))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, EntryKind)>> {
        let entries = run_now(self.disk.files.read_dir(folder))?;
        Ok(entries.into_iter().map(|it| (it.name.into(), disk::kind(&it.metadata))).collect())
    }

    fn open(&self, path: &Path) -> io::Result<(impl Read + Seek, u64)> {
        if self.kind(path)? != EntryKind::File {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let content = run_now(self.disk.files.read_file(path))?;
        let size = content.len() as u64;
        Ok((Cursor::new(content), size))
    }

    fn should_stop(&self) -> bool {
        self.stop.is_cancelled()
    }
}

/// The files that usually hold credentials.
pub(super) async fn credentials(disk: &Disk) -> Credentials {
    let (mut files, mut folders) =
        (Vec::new(), VecDeque::from([WORKSPACE, HOME].map(String::from)));
    while let Some(folder) = folders.pop_front() {
        let holds_packages = folder.rsplit('/').next().is_some_and(is_package_folder);
        for entry in disk.list(&folder).await.unwrap_or_default() {
            let path = format!("{folder}/{}", entry.name);
            if entry.kind == EntryKind::Directory {
                folders.extend((!holds_packages).then_some(path));
            } else if (is_credential_file(&entry.name) || path.ends_with("/.git/config"))
                && files.len() < MAX_CREDENTIAL_FILES
                && let Ok(bytes) = disk.read(&path).await
                && bytes.len() <= MAX_CREDENTIAL_FILE_BYTES
            {
                files.push(CredentialFile { name: entry.name, bytes });
            }
        }
        tokio::task::yield_now().await;
    }
    // Nothing is sent over a pipe here, so a digest would save nothing.
    Credentials { digest: 0, files }
}
