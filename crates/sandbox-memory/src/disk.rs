//! A sandbox's files, with the errors that a real disk gives.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bashkit::{Bash, BashBuilder, FileSystem, FileType, FsLimits, InMemoryFs, Metadata};
use futures_util::FutureExt;
use outboard_driver::{Error, FileProblem, Result, machine::fault_error};
use outboard_guest::names;
use outboard_guest::protocol::{Entry, EntryKind, Fault, Written};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Mutex, MutexGuard};

pub(super) const WORKSPACE: &str = "/workspace";
pub(super) const HOME: &str = "/home/sandbox";
const MAX_FILES: u64 = 100_000;

#[derive(Clone)]
pub(super) struct Disk {
    stored: Arc<InMemoryFs>,
    /// The same files as commands see them: links are followed, and there is an `/etc` and a `/usr/bin`.
    pub(super) files: Arc<dyn FileSystem>,
    /// The most that the files hold together.
    pub(super) capacity: u64,
    editing: Arc<Mutex<()>>,
}

impl Disk {
    pub(super) fn new(memory_mb: Option<u32>) -> Self {
        let capacity = memory_mb.map_or(u64::MAX >> 2, |megabytes| u64::from(megabytes) << 20);
        let limits = FsLimits::new().max_total_bytes(capacity).max_file_size(capacity);
        let stored = Arc::new(InMemoryFs::with_limits(
            limits.max_file_count(MAX_FILES).max_dir_count(MAX_FILES),
        ));
        stored.add_dir(WORKSPACE, 0o755);
        stored.add_dir(HOME, 0o755);
        let files = shell_over(&stored).build().fs();
        Self { stored, files, capacity, editing: Arc::default() }
    }

    pub(super) fn shell(&self) -> BashBuilder {
        shell_over(&self.stored)
    }

    /// Serializes edits, so that none undoes another.
    pub(super) async fn editing(&self) -> MutexGuard<'_, ()> {
        self.editing.lock().await
    }

    /// Reads a stream whole, unless the disk could never hold it.
    pub(super) async fn read_to_limit(&self, content: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = content.take(self.capacity + 1).read_to_end(&mut bytes).await;
        match read.map_err(|error| Error::Failed(format!("cannot read the input: {error}")))? as u64
        {
            length if length > self.capacity => Err(self.full("take in more")),
            _ => Ok(bytes),
        }
    }

    pub(super) async fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.files.read_file(&self.absolute(path)).await.map_err(self.failed("read", path))
    }

    pub(super) async fn write(&self, path: &str, content: &[u8]) -> Result<Written> {
        let file = self.absolute(path);
        let before = self.files.stat(&file).await.ok();
        if path.ends_with('/') || before.as_ref().is_some_and(|before| before.file_type.is_dir()) {
            return Err(fault_error(Fault::io("write", path, &ErrorKind::IsADirectory.into())));
        }
        let write = async {
            self.files.mkdir(file.parent().unwrap_or(&file), true).await?;
            self.files.write_file(&file, content).await?;
            let Some(before) = &before else { return Ok(()) };
            self.files.chmod(&file, before.mode).await
        };
        write.await.map_err(self.failed("write", path))?;
        Ok(Written { bytes: content.len() as u64, created: before.is_none() })
    }

    pub(super) async fn stat(&self, path: &str) -> Result<Entry> {
        let file = self.absolute(path);
        let metadata = self.files.stat(&file).await.map_err(self.failed("find", path))?;
        Ok(entry(file.file_name().unwrap_or_default().to_string_lossy().into_owned(), &metadata))
    }

    /// In order of name.
    pub(super) async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        let mut found =
            self.files.read_dir(&self.absolute(path)).await.map_err(self.failed("list", path))?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found.into_iter().map(|found| entry(found.name, &found.metadata)).collect())
    }

    pub(super) fn absolute(&self, path: &str) -> PathBuf {
        self.locate(bashkit::normalize_path(&Path::new(WORKSPACE).join(path)))
    }

    /// See [`names::locate`].
    pub(super) fn locate(&self, path: PathBuf) -> PathBuf {
        let names_in = |folder: &Path| {
            let entries = run_now(self.files.read_dir(folder)).unwrap_or_default();
            entries.into_iter().map(|entry| entry.name.into()).collect()
        };
        names::locate(path, |path| run_now(self.files.stat(path)).is_ok(), names_in)
    }

    pub(super) fn failed(&self, verb: &str, path: &str) -> impl FnOnce(bashkit::Error) -> Error {
        move |error| match io_error(error) {
            error if error.kind() == ErrorKind::StorageFull => {
                self.full(&format!("{verb} {path:?}"))
            }
            error => fault_error(Fault::io(verb, path, &error)),
        }
    }

    fn full(&self, action: &str) -> Error {
        let megabytes = self.capacity >> 20;
        let message = format!(
            "cannot {action}: files may take {megabytes} MiB in all; delete some, or raise `memory_mb`"
        );
        Error::file(FileProblem::NoSpace, message)
    }
}

/// Polls once, since an operation on files in memory never waits.
pub(super) fn run_now<T>(work: impl Future<Output = bashkit::Result<T>>) -> io::Result<T> {
    work.now_or_never().ok_or(ErrorKind::WouldBlock)?.map_err(io_error)
}

/// The interpreter tells most failures apart only by their text.
fn io_error(error: bashkit::Error) -> io::Error {
    let error = match error {
        bashkit::Error::Io(error) => error,
        other => io::Error::other(other.to_string()),
    };
    let text = error.to_string().to_lowercase();
    match error.kind() {
        _ if text.contains("is a directory") => ErrorKind::IsADirectory.into(),
        _ if text.contains("not a directory") => ErrorKind::NotADirectory.into(),
        _ if text.contains("filesystem full") || text.contains("file too large") => {
            ErrorKind::StorageFull.into()
        }
        ErrorKind::NotFound => io::Error::new(ErrorKind::NotFound, "No such file or directory"),
        ErrorKind::Other => io::Error::new(ErrorKind::InvalidInput, error),
        _ => error,
    }
}

pub(super) fn kind(metadata: &Metadata) -> EntryKind {
    match metadata.file_type {
        FileType::File => EntryKind::File,
        FileType::Directory => EntryKind::Directory,
        FileType::Symlink => EntryKind::Symlink,
        FileType::Fifo => EntryKind::Other,
    }
}

fn shell_over(stored: &Arc<InMemoryFs>) -> BashBuilder {
    Bash::builder().fs(stored.clone()).username("sandbox").hostname("sandbox").env("HOME", HOME)
}

fn entry(name: String, metadata: &Metadata) -> Entry {
    let modified_ms =
        metadata.modified.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
    Entry {
        name,
        kind: kind(metadata),
        size: metadata.size,
        mode: metadata.mode & 0o7777,
        modified_ms,
    }
}
