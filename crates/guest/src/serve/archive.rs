//! A whole folder as a tar stream, for forks. The image needs no `tar`.

use std::error::Error;
use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures_lite::future::block_on;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use tar::{Archive, Builder, Header, HeaderMode};

use super::quota::Quota;
use super::{Guest, Response, files};
use crate::mux::{MAX_FRAME, Stream};
use crate::protocol::{Fault, Reply, Root};

pub(super) async fn pack(
    guest: &Guest,
    root: Root,
    without: Vec<String>,
    stream: &Stream,
) -> Response {
    let (folder, sink) = (locate(guest, &root), ChunkWriter(stream.clone()));
    let job = move || {
        let mut archive = Builder::new(BufWriter::with_capacity(MAX_FRAME, sink));
        let mut pending = vec![PathBuf::new()];
        while let Some(name) = pending.pop() {
            let path = folder.join(&name);
            // Toolchains are mounted into the home folder, and the copy gets its own.
            let is_mounted = root == Root::Home && path != folder && is_mount_point(&path);
            if is_mounted || without.iter().any(|part| name == Path::new(part)) {
                continue;
            }
            // The folders above a mount exist already in the copy, and may belong to root.
            let is_there =
                path == folder || without.iter().any(|part| Path::new(part).starts_with(&name));
            let appended = append(&mut archive, &path, &name, is_there, &mut pending);
            files::if_exists(appended)
                .map_err(|error| Fault::io("copy", &path.to_string_lossy(), &error))?;
        }
        let sent = archive.into_inner().and_then(|mut writer| writer.flush());
        sent.map(|()| Reply::Done)
            .map_err(|error| Fault::io("copy", &folder.to_string_lossy(), &error))
    };
    guest.archive_worker.run(job).await
}

/// Entries cannot land outside the folder, and lose their set-id bits.
pub(super) async fn unpack(guest: &Guest, root: Root, stream: &Stream) -> Response {
    let (folder, quota, stream) = (locate(guest, &root), guest.quota, stream.clone());
    let job = move || {
        let mut source = QuotaReader { stream, quota, folder: &folder };
        let unpacked = Archive::new(&mut source).unpack(&folder);
        let unpacked = unpacked.and_then(|()| io::copy(&mut source, &mut io::sink()));
        unpacked.map(|_| Reply::Done).map_err(|error| {
            let mut fault = Fault::io("unpack into", &folder.to_string_lossy(), &error);
            if let Some(cause) = std::iter::successors(error.source(), |&it| it.source()).last() {
                fault.message += &format!(": {cause}");
            }
            fault
        })
    };
    guest.archive_worker.run(job).await
}

fn locate(guest: &Guest, root: &Root) -> PathBuf {
    match root {
        Root::Workspace => guest.workspace.clone(),
        Root::Home => guest.home.clone(),
        Root::Folder(path) => guest.resolve(path),
    }
}

/// Adds one entry, and a folder's children to `pending`. Pipes, sockets and devices are left out.
fn append(
    archive: &mut Builder<impl Write>,
    path: &Path,
    name: &Path,
    is_there: bool,
    pending: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
    header.set_mode(metadata.mode() & 0o777);
    if metadata.is_dir() {
        for child in fs::read_dir(path)? {
            pending.push(name.join(child?.file_name()));
        }
        if !is_there {
            archive.append_data(&mut header, name, io::empty())?;
        }
    } else if metadata.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(path)?)?;
    } else if metadata.is_file() {
        // Exactly the size in the header, even if the file changes meanwhile.
        let content = files::open(path)?.0.chain(io::repeat(0)).take(metadata.len());
        archive.append_data(&mut header, name, content)?;
    }
    Ok(())
}

fn is_mount_point(path: &Path) -> bool {
    rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Fails once the archive would exceed the disk quota.
struct QuotaReader<'a> {
    stream: Stream,
    quota: &'a Quota,
    folder: &'a Path,
}

impl Read for QuotaReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = block_on(self.stream.read(buffer))?;
        self.quota.admit_path(self.folder, count).map(|()| count)
    }
}

/// Sends what is written as `Chunk` replies.
struct ChunkWriter(Stream);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(MAX_FRAME)];
        block_on(self.0.send(&Reply::Chunk(chunk.to_vec())))?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
