//! Opens what is beneath a `dir` without following any link, whatever the agent does to it meanwhile.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::tree::{Kind, Listing};

const ENTRIES_LIMIT: usize = 100_000;
/// Without `NONBLOCK`, opening a named pipe would wait for a writer.
const FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

pub(super) fn list(root: &Path, folder: &str) -> io::Result<Listing> {
    let folder = open(root, folder, OFlags::DIRECTORY)?;
    let mut listing = Listing::new();
    for entry in Dir::read_from(&folder)?.take(ENTRIES_LIMIT) {
        let entry = entry?;
        let Ok(name) = entry.file_name().to_str() else { continue };
        let file_type = match entry.file_type() {
            FileType::Unknown => rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
            known => known,
        };
        let kind = match file_type {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            _ => continue,
        };
        listing.insert(name.to_owned(), kind);
    }
    Ok(listing)
}

pub(super) fn read(root: &Path, path: &str, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::from(open(root, path, OFlags::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn link_target(root: &Path, path: &str) -> io::Result<Vec<u8>> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    Ok(rustix::fs::readlinkat(open(root, folder, OFlags::DIRECTORY)?, name, Vec::new())?
        .into_bytes())
}

/// Opens one part of the path at a time, since `NOFOLLOW` applies only to the last.
fn open(root: &Path, path: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
    let root = rustix::fs::open(root, FLAGS | OFlags::DIRECTORY, Mode::empty())?;
    let path = if path.is_empty() { "." } else { path };
    let last = path.matches('/').count();
    path.split('/').enumerate().try_fold(root, |folder, (index, part)| {
        let flags = if index == last { flags } else { OFlags::DIRECTORY };
        match part {
            ".." => Err(Errno::XDEV),
            _ => rustix::fs::openat(folder, part, FLAGS | OFlags::NOFOLLOW | flags, Mode::empty()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opening_refuses_links_and_parents() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("root");
        std::fs::create_dir_all(root.join("real")).unwrap();
        std::fs::write(root.join("real/file"), "").unwrap();
        std::os::unix::fs::symlink("real", root.join("folder-link")).unwrap();
        std::os::unix::fs::symlink("real/file", root.join("link")).unwrap();
        for path in ["real/file", "folder-link/file", "link", "../root/real/file", "/"] {
            assert_eq!(open(&root, path, OFlags::empty()).is_ok(), path == "real/file", "{path}");
        }
    }
}
