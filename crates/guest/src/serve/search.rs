//! Finding files on the disk, by content and by name.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use super::worker::Deadline;
use super::{Guest, files};
use crate::mux::Stream;
use crate::protocol::{EntryKind, Fault, Glob, Grep, Reply};
use crate::search::{self, FileSystem};

pub(super) async fn grep(guest: &Guest, request: Grep, caller: Stream) -> Result<Reply, Fault> {
    run(guest, caller, move |disk| search::grep(disk, &request).map(Reply::Matches)).await
}

pub(super) async fn glob(guest: &Guest, request: Glob, caller: Stream) -> Result<Reply, Fault> {
    run(guest, caller, move |disk| search::glob(disk, &request).map(Reply::Paths)).await
}

async fn run(
    guest: &Guest,
    caller: Stream,
    search: impl FnOnce(&Disk) -> Result<Reply, Fault> + Send + 'static,
) -> Result<Reply, Fault> {
    let (workspace, home) = (guest.workspace.clone(), guest.home.clone());
    let job = move || search(&Disk { workspace, home, deadline: Deadline::new(caller) });
    guest.search_worker.run(job).await
}

struct Disk {
    workspace: PathBuf,
    home: PathBuf,
    deadline: Deadline,
}

impl FileSystem for Disk {
    fn workspace(&self) -> &Path {
        &self.workspace
    }

    fn home(&self) -> &Path {
        &self.home
    }

    fn locate(&self, path: PathBuf) -> PathBuf {
        files::locate(path)
    }

    fn kind(&self, path: &Path) -> io::Result<EntryKind> {
        fs::metadata(path).map(|metadata| files::kind(metadata.file_type()))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, EntryKind)>> {
        let entries = fs::read_dir(folder)?.flatten();
        Ok(entries
            .filter_map(|it| Some((it.file_name(), files::kind(it.file_type().ok()?))))
            .collect())
    }

    fn open(&self, path: &Path) -> io::Result<(impl Read + Seek, u64)> {
        files::open(path).map(|(file, metadata)| (self.deadline.limit(file), metadata.len()))
    }

    fn should_stop(&self) -> bool {
        self.deadline.has_passed()
    }
}
