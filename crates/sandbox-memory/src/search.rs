//! Runs `grep` and `glob` on the files in memory.

use std::ffi::OsString;
use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use outboard_driver::{Error, Result, machine::fault_error};
use outboard_guest::protocol::{EntryKind, Fault, Found, Glob, Grep, Match};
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
