//! Reading and changing files in a folder where a hostile program may swap any of them for a link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};

const MAX_LINKS: usize = 40;
const NO_FOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// All that decides where a path leads.
pub(super) struct Resolution {
    /// The real path, or else that of the first part that is missing or cannot be entered.
    pub end: PathBuf,
    /// The symbolic links that were followed.
    pub links: Vec<PathBuf>,
    /// The folders that were left again by `..`.
    pub left: Vec<PathBuf>,
}

pub(super) fn resolve(path: &Path) -> Resolution {
    let mut found = Resolution { end: "/".into(), links: Vec::new(), left: Vec::new() };
    let mut rest = path.to_owned();
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return found };
        let mut next = parts.as_path().to_owned();
        match part {
            Component::RootDir => found.end = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
            Component::ParentDir => {
                found.left.push(found.end.clone());
                found.end.pop();
            }
            Component::Normal(name) => {
                found.end.push(name);
                match fs::symlink_metadata(&found.end) {
                    Ok(file) if file.is_dir() => {}
                    Ok(file) if file.is_symlink() && found.links.len() < MAX_LINKS => {
                        let Ok(target) = fs::read_link(&found.end) else { return found };
                        found.links.push(found.end.clone());
                        found.end.pop();
                        next = target.join(next);
                    }
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        found.end.pop();
                        return found;
                    }
                    _ => return found,
                }
            }
        }
        rest = next;
    }
}

/// Distinguishes a file from another that has taken its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    /// Inode numbers are soon used again. Not every file system records this time.
    pub born: Option<(i64, u32)>,
}

impl Identity {
    #[cfg(target_os = "linux")]
    pub(super) fn of(path: &Path) -> Option<Self> {
        use rustix::fs::{CWD, StatxFlags, statx};
        let wanted = StatxFlags::INO | StatxFlags::BTIME;
        let file = statx(CWD, path, NO_FOLLOW, wanted).ok()?;
        let has_birth = file.stx_mask & StatxFlags::BTIME.bits() != 0;
        let born = has_birth.then_some((file.stx_btime.tv_sec, file.stx_btime.tv_nsec));
        Some(Self { inode: file.stx_ino, born })
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn of(path: &Path) -> Option<Self> {
        let file = rustix::fs::lstat(path).ok()?;
        let born = Some((file.st_birthtime, file.st_birthtime_nsec as u32));
        Some(Self { inode: file.st_ino, born })
    }
}

pub(super) fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// The content of a regular file, unless it has more than `most` bytes. Never waits for a FIFO.
pub(super) fn read(path: &Path, most: u64) -> Option<Vec<u8>> {
    // Merely opening a device can do something.
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= most)?;
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Renames a file to `NAME.disabled`, and puts `replacement` in its place. Follows no link beneath `top`.
pub(super) fn disable(top: &Path, path: &Path, replacement: Option<&[u8]>) -> io::Result<()> {
    let (folder, name) = open_parent(top, path)?;
    let before = folder.metadata()?;
    if before.mode() & 0o200 == 0 {
        folder.set_permissions(fs::Permissions::from_mode(before.mode() | 0o200))?;
    }
    let mut disabled = name.to_owned();
    disabled.push(".disabled");
    if rustix::fs::statat(&folder, &disabled, NO_FOLLOW).is_ok() {
        disabled.push(format!("-{}", uuid::Uuid::now_v7().simple()));
    }
    rustix::fs::renameat(&folder, name, &folder, &disabled)?;
    let Some(replacement) = replacement else { return Ok(()) };
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file =
        File::from(rustix::fs::openat(&folder, name, flags, Mode::from_raw_mode(0o644))?);
    // Only root can, and only root needs to.
    let _ = std::os::unix::fs::fchown(&file, Some(before.uid()), Some(before.gid()));
    file.write_all(replacement)
}

/// Lets its owner list and enter a folder again. Follows no link beneath `top`.
pub(super) fn make_listable(top: &Path, path: &Path) -> io::Result<()> {
    let mode = fs::symlink_metadata(path)?.mode() & 0o7777 | 0o500;
    if path == top {
        return fs::set_permissions(path, fs::Permissions::from_mode(mode));
    }
    let (parent, name) = open_parent(top, path)?;
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;
        let folder = rustix::fs::openat(&parent, name, FOLDER | OFlags::PATH, Mode::empty())?;
        let folder = (format!("/proc/self/fd/{}", folder.as_raw_fd()), folder);
        fs::set_permissions(&folder.0, fs::Permissions::from_mode(mode))
    }
    #[cfg(not(target_os = "linux"))]
    Ok(rustix::fs::chmodat(&parent, name, Mode::from_raw_mode(mode as _), NO_FOLLOW)?)
}

fn open_parent<'a>(top: &Path, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
    let within = path.strip_prefix(top).ok();
    let (parent, name) =
        within.and_then(Path::parent).zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let mut folder = rustix::fs::open(top, FOLDER, Mode::empty())?;
    for step in parent {
        folder = rustix::fs::openat(&folder, step, FOLDER, Mode::empty())?;
    }
    Ok((folder.into(), name))
}
