//! The files that commands have open: which of them grow, and stopping their writers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Mode, OFlags, Statx};
use rustix::process::Signal;

use super::storage::{FILE_BYTES, Location, Storage, bytes_of, stat, stat_open};
use super::usage::Amount;
use crate::serve::process_tree::{other_pids, parent_of, signal};

/// A file that grows by less in a full sandbox, such as a server's log, is left alone.
const TOLERATED_BYTES: i64 = 1 << 20;
/// The clock that stamps files lags behind ours.
const CLOCK_LAG: Duration = Duration::from_millis(20);

type Key = (u32, u32, u64);

/// The files that are open for writing.
pub(super) struct OpenFiles {
    files: BTreeMap<Key, OpenFile>,
    /// A file that was made after this has been written since the last scan.
    pub scanned_at: SystemTime,
}

struct OpenFile {
    location: Location,
    now: Extent,
    /// When the sandbox was last under its limits, or the file was first seen.
    baseline: Extent,
    writers: Vec<i32>,
    /// One of their descriptors.
    path: String,
    /// False for a file that is also read, as a database is.
    is_output: bool,
    was_stopped: bool,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    length: u64,
    bytes: i64,
}

/// Processes that are stopped until this is dropped.
pub(super) struct Paused(Vec<i32>);

pub(in crate::serve) struct Descriptor {
    pub pid: i32,
    number: String,
    pub file: Statx,
}

impl OpenFiles {
    pub(super) fn new() -> Self {
        Self { files: BTreeMap::new(), scanned_at: SystemTime::now() }
    }

    /// Returns by how much they have grown since the last scan.
    pub(super) fn scan(&mut self, storage: &Storage) -> i64 {
        let since = std::mem::replace(&mut self.scanned_at, SystemTime::now());
        let since = since.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(CLOCK_LAG);
        let (before, mut grown) = (std::mem::take(&mut self.files), 0);
        for descriptor in descriptors() {
            let Some(location) = storage.location_of(&descriptor.file) else { continue };
            let Some(flags) = descriptor.flags() else { continue };
            let access @ (libc::O_WRONLY | libc::O_RDWR) = flags & 3 else { continue };
            let file = self.files.entry(key_of(&descriptor.file)).or_insert_with(|| {
                let Statx { stx_size, stx_btime: made, .. } = descriptor.file;
                let now = Extent { length: stx_size, bytes: bytes_of(&descriptor.file) };
                let is_new = Duration::new(made.tv_sec.max(0) as u64, made.tv_nsec) >= since;
                let first = if is_new { Extent::default() } else { now };
                let known = before.get(&key_of(&descriptor.file));
                let (last, baseline) = known.map_or((first, first), |it| (it.now, it.baseline));
                // What a later writer finds in a file may be the finished work of an earlier one.
                let is_known = known.is_some_and(|it| it.writers.contains(&descriptor.pid));
                let appends = flags & libc::O_APPEND != 0;
                let baseline = if appends && !is_known { now } else { baseline };
                grown += (now.bytes - last.bytes).max(0);
                let baseline = if now.bytes < baseline.bytes { now } else { baseline };
                let (writers, path) = (Vec::new(), descriptor.path());
                // A later command may have the same file, or its inode.
                let was_stopped = is_known && known.is_some_and(|it| it.was_stopped);
                OpenFile { location, now, baseline, writers, path, is_output: true, was_stopped }
            });
            file.writers.push(descriptor.pid);
            file.is_output &= access == libc::O_WRONLY;
        }
        grown
    }

    /// Accepts all that has been written in this location so far.
    pub(super) fn checkpoint(&mut self, location: Location) {
        let files = self.files.values_mut().filter(|it| it.location == location);
        files.for_each(|it| it.baseline = it.now);
    }

    /// By how much the growing files in this location have grown.
    pub(super) fn growth(&self, location: Location) -> i64 {
        self.growing().filter(|file| file.location == location).map(OpenFile::growth).sum()
    }

    fn growing(&self) -> impl Iterator<Item = &OpenFile> {
        self.files.values().filter(|file| file.growth() > TOLERATED_BYTES)
    }

    /// Pauses the writers of growing files, which would otherwise run on during a long walk.
    pub(super) fn pause(&self) -> Paused {
        Paused::new(self.growing().flat_map(|file| &file.writers).copied().collect())
    }

    /// Kills the writers of the files that grow in this location.
    ///
    /// Up to `excess` bytes of what they wrote since the last checkpoint are cut off, as a kernel's quota would
    /// have refused them. Otherwise each try would take more from the others on the disk.
    pub(super) fn stop(&mut self, location: Location, mut excess: i64) {
        let is_growing =
            |file: &OpenFile| file.location == location && file.growth() > TOLERATED_BYTES;
        let mut growing: Vec<_> = self.files.iter_mut().filter(|it| is_growing(it.1)).collect();
        growing.sort_by_key(|it| -it.1.growth());
        for (key, file) in growing {
            let may_cut = file.is_output && location != Location::Host;
            let handle = may_cut.then(|| reopen(&file.path, *key)).flatten();
            file.kill_writers();
            let added = file.now.length.saturating_sub(file.baseline.length);
            let cut = added.min(excess.max(0) as u64);
            if let Some(handle) = handle.filter(|_| cut > 0)
                && handle.set_len(file.now.length - cut).is_ok()
            {
                excess -= cut as i64;
                file.now.length -= cut;
                file.now.bytes -= cut as i64;
            }
            file.baseline = file.now;
        }
    }
}

impl OpenFile {
    fn growth(&self) -> i64 {
        self.now.bytes - self.baseline.bytes
    }

    /// The first time, it spares a shell or a harness that has only opened the file for its child.
    fn kill_writers(&mut self) {
        let is_first = !std::mem::replace(&mut self.was_stopped, true);
        let parents: Vec<_> = self.writers.iter().filter_map(|pid| parent_of(*pid)).collect();
        let to_kill = self.writers.iter().filter(|pid| !(is_first && parents.contains(pid)));
        to_kill.for_each(|pid| signal(*pid, Signal::KILL));
    }
}

/// `None` if the descriptor has come to name another file since the scan.
fn reopen(path: &str, key: Key) -> Option<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    stat_open(&handle).ok().filter(|file| key_of(file) == key)?;
    File::options().write(true).open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
}

fn key_of(file: &Statx) -> Key {
    (file.stx_dev_major, file.stx_dev_minor, file.stx_ino)
}

impl Paused {
    pub(super) fn new(pids: Vec<i32>) -> Self {
        pids.iter().for_each(|pid| signal(*pid, Signal::STOP));
        Self(pids)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.iter().for_each(|pid| signal(*pid, Signal::CONT));
    }
}

/// The files that no walk finds, as they have been deleted and are still open.
pub(super) fn deleted(storage: &Storage) -> Amount {
    let is_hidden = |it: &Descriptor| {
        it.file.stx_nlink == 0 && storage.location_of(&it.file) == Some(Location::Own)
    };
    let size = |it: Descriptor| (key_of(&it.file), bytes_of(&it.file).max(FILE_BYTES));
    let sizes: BTreeMap<_, _> = descriptors().filter(is_hidden).map(size).collect();
    Amount { bytes: sizes.values().sum(), files: sizes.len() as i64 }
}

/// The regular files that other processes have open.
pub(in crate::serve) fn descriptors() -> impl Iterator<Item = Descriptor> {
    other_pids().flat_map(|pid| {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            let (number, file) = (entry.file_name().into_string().ok()?, stat(entry.path()).ok()?);
            let is_regular = FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile;
            is_regular.then_some(Descriptor { pid, number, file })
        })
    })
}

impl Descriptor {
    pub(in crate::serve) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.number)
    }

    /// Those that it was opened with.
    fn flags(&self) -> Option<i32> {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.pid, self.number)).ok()?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        i32::from_str_radix(flags.trim(), 8).ok()
    }
}
