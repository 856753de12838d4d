//! Finding files on the disk, by content and by name.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use super::worker::{Deadline, Limited};
use super::{Guest, files};
use crate::mux::Stream;
use crate::protocol::{EntryKind, Fault};
use crate::search::FileSystem;

pub(super) async fn run<T: Send + 'static>(
    guest: &Guest,
    caller: &Stream,
    search: impl FnOnce(&Disk) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let (workspace, home, caller) = (guest.workspace.clone(), guest.home.clone(), caller.clone());
    let job = move || search(&Disk { workspace, home, deadline: Deadline::new(caller) });
    guest.search_worker.run(job).await
}

pub(super) struct Disk {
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
        let entry = |it: fs::DirEntry| Some((it.file_name(), files::kind(it.file_type().ok()?)));
        Ok(fs::read_dir(folder)?.flatten().filter_map(entry).collect())
    }

    fn open(&self, path: &Path) -> io::Result<(impl Read + Seek, u64)> {
        files::open(path).map(|(file, metadata)| (Limited(&self.deadline, file), metadata.len()))
    }

    fn should_stop(&self) -> bool {
        self.deadline.has_passed()
    }
}
