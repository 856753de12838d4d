//! Adds up a sandbox's files, a few at a time.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::storage::{FILE_BYTES, Storage, WANTED, bytes_of, mount_of, stat_open};
use super::usage::Amount;

/// Only folders with subfolders still to come stay open, so it takes a tree made for the purpose to pass this.
const MAX_OPEN_FOLDERS: usize = 512;
/// What a folder beyond that counts for.
const UNSEEN_BYTES: i64 = 64 << 20;

#[derive(Default)]
pub(super) struct Walk {
    pub found: Amount,
    /// How many of the storage's folders have been begun.
    begun: usize,
    mount: u64,
    open: Vec<Level>,
}

/// A folder is read to its end before any subfolder is entered.
struct Level {
    entries: Dir,
    is_read: bool,
    /// The names of subfolders, each after a NUL.
    pending: Vec<u8>,
    _unlocked: Option<Unlocked>,
}

/// A folder that a command has made unreadable, and that its owner can read until this is dropped.
struct Unlocked {
    handle: OwnedFd,
    mode: u32,
}

impl Walk {
    /// Visits up to `entries` entries, and returns whether the walk is complete. After an error the sum is of no use.
    pub(super) fn advance(&mut self, storage: &Storage, entries: usize) -> Result<bool> {
        for _ in 0..entries {
            if self.open.is_empty() {
                let Some(folder) = storage.folders.get(self.begun) else { return Ok(true) };
                self.begun += 1;
                self.mount = mount_of(&stat_open(&folder.handle)?);
                let handle = rustix::io::fcntl_dupfd_cloexec(&folder.handle, 0)?;
                self.open.extend(ignore_vanished(Level::enter(handle))?);
            } else {
                self.step(storage.folders[self.begun - 1].since)?;
            }
        }
        Ok(false)
    }

    fn step(&mut self, since: i64) -> Result<()> {
        let depth = self.open.len();
        let Some(level) = self.open.last_mut() else { return Ok(()) };
        if level.is_read {
            let next = level.enter_next()?;
            if level.pending.is_empty() {
                self.open.pop();
            }
            match next {
                Some(_) if depth >= MAX_OPEN_FOLDERS => self.found.bytes += UNSEEN_BYTES,
                next => self.open.extend(next),
            }
            return Ok(());
        }
        let Some(entry) = ignore_vanished(level.entries.read().transpose())?.flatten() else {
            level.is_read = true;
            return Ok(());
        };
        let name = entry.file_name();
        if name == c"." || name == c".." {
            return Ok(());
        }
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let file = ignore_vanished(rustix::fs::statx(level.entries.fd()?, name, flags, WANTED))?;
        let Some(file) = file.filter(|file| mount_of(file) == self.mount) else { return Ok(()) };
        let mut names = i64::from(file.stx_nlink.max(1));
        if FileType::from_raw_mode(file.stx_mode.into()) == FileType::Directory {
            level.pending.push(0);
            level.pending.extend(name.to_bytes());
            names = 1;
        }
        if file.stx_ctime.tv_sec >= since {
            self.found.bytes += (bytes_of(&file) / names).max(FILE_BYTES);
            self.found.files += 1;
        }
        Ok(())
    }
}

impl Level {
    fn enter(handle: OwnedFd) -> Result<Self> {
        let mode = rustix::fs::fstat(&handle)?.st_mode & 0o7777;
        let is_unlocked = mode & 0o500 != 0o500 && chmod(handle.as_fd(), mode | 0o500).is_ok();
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = rustix::fs::openat(&handle, ".", flags, Mode::empty());
        let _unlocked = is_unlocked.then(|| Unlocked { handle, mode });
        Ok(Self { entries: Dir::new(opened?)?, is_read: false, pending: Vec::new(), _unlocked })
    }

    fn enter_next(&mut self) -> Result<Option<Self>> {
        let Some(start) = memchr::memrchr(0, &self.pending) else { return Ok(None) };
        let name = self.pending.split_off(start);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(self.entries.fd()?, &name[1..], flags, Mode::empty());
        ignore_vanished(handle.and_then(Self::enter))
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        // A command may have given it a new mode meanwhile.
        if rustix::fs::fstat(&self.handle).is_ok_and(|it| it.st_mode & 0o7777 == self.mode | 0o500)
        {
            let _ = chmod(self.handle.as_fd(), self.mode);
        }
    }
}

/// `fchmod` does not take the kind of descriptor that an unreadable folder allows.
fn chmod(handle: BorrowedFd<'_>, mode: u32) -> Result<()> {
    rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::from_raw_mode(mode))
}

/// Commands change the tree during the walk, and an image has folders that neither we nor they can read.
fn ignore_vanished<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(error),
        Err(_) => Ok(None),
    }
}
