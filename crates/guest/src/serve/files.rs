//! Reading, writing and listing files.

use std::collections::BinaryHeap;
use std::fs::{self, File, FileType, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use futures_lite::future::yield_now;

use super::operations::{Operation, interrupted};
use super::quota::Quota;
use super::replace::{self, Replacement};
use super::runtime::unless;
use super::worker::{Deadline, Limited};
use super::{Guest, Response};
use crate::mux::{MAX_FRAME, Stream};
use crate::protocol::{
    Edit, Entry, EntryKind, Fault, FaultKind, MAX_FOUND_ITEMS, ReadLines, Reply, Save, Written,
};
use crate::search::Results;
use crate::{names, text};

/// An edit holds the file in memory three times.
const MAX_EDITED_BYTES: u64 = 32 << 20;

pub(super) async fn read(
    guest: &Guest,
    path: &str,
    offset: u64,
    length: Option<u64>,
    stream: &Stream,
) -> Response {
    let copy = async {
        let (mut file, metadata) = open(&guest.resolve(path))?;
        // A file that grows meanwhile is sent at the size announced. Those in /proc claim to be empty.
        let size = if metadata.len() == 0 { u64::MAX } else { metadata.len() };
        file.seek(SeekFrom::Start(offset.min(size)))?;
        let mut file = file.take(length.unwrap_or(u64::MAX).min(size.saturating_sub(offset)));
        stream.send(&Reply::Entry(entry(path.as_ref(), &metadata))).await?;
        loop {
            let mut chunk = vec![0; file.limit().min(MAX_FRAME as u64 - 16) as usize];
            match file.read(&mut chunk)? {
                0 => return Ok(Reply::Done),
                count => chunk.truncate(count),
            }
            stream.send(&Reply::Chunk(chunk)).await?;
        }
    };
    copy.await.map_err(|error| Fault::io("read", path, &error))
}

pub(super) async fn write(
    guest: &Guest,
    id: Option<String>,
    path: &str,
    mode: Option<u32>,
    stream: &Stream,
) -> Response {
    let failed = |error| Fault::io("write", path, &error);
    let receive = async |operation: &Operation| {
        let target = guest.resolve(path);
        guest.quota.admit_path(&target, 0).map_err(failed)?;
        let mut replacement = Replacement::begin(target, mode).map_err(failed)?;
        let mut written = Written { bytes: 0, created: replacement.is_new() };
        let mut buffer = vec![0; MAX_FRAME];
        loop {
            match unless(operation.interruption(), stream.read(&mut buffer)).await {
                _ if operation.is_interrupted() => return Err(interrupted()),
                None | Some(Err(_)) => return Ok(None),
                Some(Ok(0)) => break,
                Some(Ok(count)) => {
                    guest.quota.admit(&replacement.file, count).map_err(failed)?;
                    replacement.file.write_all(&buffer[..count]).map_err(failed)?;
                    written.bytes += count as u64;
                    yield_now().await;
                }
            }
        }
        // Replacing a large file can take long. The poll loop does only the small ones, which spares them a thread.
        if written.bytes < 1 << 20 {
            replacement.commit().map_err(failed)?;
        } else {
            guest.file_worker.run(|| Ok(replacement.commit())).await?.map_err(failed)?;
        }
        Ok(Some(Reply::Written(written)))
    };
    guest.operations.attempt(id, async |operation| receive(operation).await.transpose()).await
}

pub(super) async fn edit(guest: &Guest, request: Edit) -> Response {
    let (path, quota) = (guest.resolve(&request.path), guest.quota);
    let job = move || {
        let failed = |error| Fault::io("edit", &request.path, &error);
        let content = read_up_to(&path, MAX_EDITED_BYTES + 1).map_err(failed)?;
        if content.len() as u64 > MAX_EDITED_BYTES {
            let advice = "too large to edit; use a command such as `sed -i`";
            let message = format!("{:?} is over 32 MiB, {advice}", request.path);
            return Err(Fault::new(FaultKind::TooLarge, message));
        }
        let (content, edited) = text::edit(&content, &request)?;
        replace_within_quota(quota, path, &content).map_err(failed)?;
        Ok(Reply::Edited(edited))
    };
    guest.file_worker.run(job).await
}

pub(super) async fn save(guest: &Guest, request: Save) -> Response {
    let (path, quota) = (guest.resolve(&request.path), guest.quota);
    let job = move || {
        let failed = |error| Fault::io("write", &request.path, &error);
        // The start of a larger file shows its encoding and line ends.
        let before = if_exists(read_up_to(&path, MAX_EDITED_BYTES + 1)).map_err(failed)?;
        let (content, saved) = text::save(before.as_deref(), &request.path, &request.text)?;
        replace_within_quota(quota, path, &content).map_err(failed)?;
        Ok(Reply::Saved(saved))
    };
    guest.file_worker.run(job).await
}

pub(super) fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    open(path)?.0.take(limit).read_to_end(&mut content)?;
    Ok(content)
}

pub(super) fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn replace_within_quota(quota: &Quota, path: PathBuf, content: &[u8]) -> io::Result<()> {
    quota.admit_path(&path, content.len())?;
    replace::save(&path, content)
}

pub(super) async fn lines(guest: &Guest, request: ReadLines, caller: Stream) -> Response {
    let path = guest.resolve(&request.path);
    let job = move || {
        let deadline = Deadline::new(caller);
        let window = open(&path).and_then(|(file, metadata)| {
            text::lines(Limited(&deadline, file), metadata.len(), &request)
        });
        window.map(Reply::Lines).map_err(|error| Fault::io("read", &request.path, &error))
    };
    guest.file_worker.run(job).await
}

pub(super) fn stat(guest: &Guest, path: &str) -> Response {
    let metadata =
        fs::metadata(guest.resolve(path)).map_err(|error| Fault::io("look at", path, &error))?;
    Ok(Reply::Entry(entry(path.as_ref(), &metadata)))
}

pub(super) async fn make_dir(guest: &Guest, path: &str) -> Response {
    let folder = guest.resolve(path);
    let failed = |error| Fault::io("make the folder", path, &error);
    if !folder.is_dir() {
        guest.quota.admit_path(&folder, 0).map_err(failed)?;
    }
    fs::create_dir_all(folder).map(|()| Reply::Done).map_err(failed)
}

pub(super) async fn remove(guest: &Guest, path: String, recursive: bool) -> Response {
    if Path::new(&path).file_name().is_none() {
        return Err(Fault::invalid(format!("cannot remove {path:?}: the path must end in a name")));
    }
    // Without a final slash, a link to a folder is the link.
    let target: PathBuf = guest.resolve(&path).components().collect();
    let job = move || {
        let removed = fs::symlink_metadata(&target).and_then(|metadata| match metadata.is_dir() {
            true if recursive => fs::remove_dir_all(&target),
            true => fs::remove_dir(&target),
            false => fs::remove_file(&target),
        });
        removed.map(|()| Reply::Done).map_err(|error| Fault::io("remove", &path, &error))
    };
    guest.file_worker.run(job).await
}

pub(super) async fn list(guest: &Guest, path: String, limit: u32) -> Response {
    let folder = guest.resolve(&path);
    let job = move || {
        let failed = |error| Fault::io("list", &path, &error);
        // Only the first names in order are held, and one more to show that there are more.
        let mut names = BinaryHeap::new();
        for found in fs::read_dir(&folder).map_err(failed)?.flatten() {
            names.push(found.file_name());
            if names.len() > (limit as usize).min(MAX_FOUND_ITEMS) + 1 {
                names.pop();
            }
        }
        let mut results = Results::new(limit);
        for name in names.into_sorted_vec() {
            let found = if_exists(folder.join(&name).symlink_metadata()).map_err(failed)?;
            if let Some(metadata) = found {
                let entry = entry(name.as_ref(), &metadata);
                results.add(entry.name.len(), entry);
            }
        }
        Ok(Reply::Listing(results.found))
    };
    guest.file_worker.run(job).await
}

/// See [`names::locate`].
pub(super) fn locate(path: PathBuf) -> PathBuf {
    let names_in = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name()).collect()
    };
    names::locate(path, |path| path.symlink_metadata().is_ok(), names_in)
}

/// Opens a regular file. A pipe or a device is refused without waiting on it.
pub(super) fn open(path: &Path) -> io::Result<(File, Metadata)> {
    require_regular(fs::metadata(path)?)?;
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = require_regular(file.metadata()?)?;
    Ok((file, metadata))
}

pub(super) fn require_regular(metadata: Metadata) -> io::Result<Metadata> {
    let (kind, cause) = match kind(metadata.file_type()) {
        EntryKind::File => return Ok(metadata),
        EntryKind::Directory => (io::ErrorKind::IsADirectory, "it is a directory"),
        _ => (io::ErrorKind::InvalidInput, "it is a pipe, socket or device, not a regular file"),
    };
    Err(io::Error::new(kind, cause))
}

pub(super) fn kind(file_type: FileType) -> EntryKind {
    match file_type {
        kind if kind.is_file() => EntryKind::File,
        kind if kind.is_dir() => EntryKind::Directory,
        kind if kind.is_symlink() => EntryKind::Symlink,
        _ => EntryKind::Other,
    }
}

fn entry(path: &Path, metadata: &Metadata) -> Entry {
    let (seconds, nanoseconds) = (metadata.mtime(), metadata.mtime_nsec());
    Entry {
        name: names::display(path.file_name().map_or(path, Path::new)).into_owned(),
        kind: kind(metadata.file_type()),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        modified_ms: seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000),
    }
}
