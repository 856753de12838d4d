//! How much a sandbox uses, and how much more it may.
//!
//! Only a walk of its folders measures that. Between walks, every drop in the disk's free space is charged to it.
//! That costs one system call and errs upwards, so a walk is needed only when the estimate comes near a limit.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

use super::open_files;
use super::storage::{FILE_BYTES, Location, Storage};
use super::walk::Walk;
use crate::protocol::DiskLimit;

/// The part of a disk that no sandbox gets: a sixteenth, up to this.
const MAX_RESERVED: Amount = Amount { bytes: 128 << 20, files: 16_384 };
/// A sandbox also leaves half as much free as it uses, up to this. So the largest is stopped first.
const MAX_LEFT_FREE: Amount = Amount { bytes: 1 << 30, files: 65_536 };

#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub bytes: i64,
    pub files: i64,
}

/// How many more bytes may be written, or below zero how many too many there are, and the limit that applies.
#[derive(Clone, Copy)]
pub(super) struct Headroom {
    pub bytes: i64,
    pub limit: DiskLimit,
    /// The same if it is used for small files, as inodes may run out first.
    pub in_small_files: i64,
}

pub(super) struct Usage {
    pub storage: &'static Storage,
    pub cap_mb: Option<u32>,
    /// Of the disk. 0 for what the file system does not count.
    pub total: Amount,
    free: Amount,
    in_memory: i64,
    pub sampled_at: Instant,
    /// Every drop and every rise of the free space, added up.
    flow: Flow,
    pub measurement: Option<Measurement>,
    walk: Option<(Walk, Measurement)>,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    taken: Amount,
    freed: Amount,
    /// The bytes of `taken` that this sandbox is known to have written.
    own: i64,
}

/// The outcome of a walk.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub used: Amount,
    /// As it was when the walk began.
    flow: Flow,
    took: Duration,
    pub ended_at: Instant,
}

impl Usage {
    pub(super) fn new(storage: &'static Storage, cap_mb: Option<u32>) -> Self {
        let mut usage = Self {
            storage,
            cap_mb,
            total: Amount::default(),
            free: Amount::default(),
            in_memory: 0,
            sampled_at: Instant::now(),
            flow: Flow::default(),
            measurement: None,
            walk: None,
        };
        usage.resync();
        usage
    }

    /// Reads the disk's free space.
    pub(super) fn sample(&mut self) {
        self.sampled_at = Instant::now();
        let in_memory = self.storage.bytes_in_memory();
        self.assume_written((in_memory - self.in_memory).max(0));
        self.in_memory = in_memory;
        let disk = self.storage.folders.first().map(|it| rustix::fs::fstatvfs(&it.handle));
        let Some(Ok(disk)) = disk else { return };
        let amount = |blocks: u64, files: u64| Amount {
            bytes: blocks.saturating_mul(disk.f_frsize).min(1 << 60) as i64,
            files: files.min(1 << 60) as i64,
        };
        let free = amount(disk.f_bavail, disk.f_ffree);
        self.flow.taken = self.flow.taken + (self.free - free).as_counted();
        self.flow.freed = self.flow.freed + (free - self.free).as_counted();
        (self.total, self.free) = (amount(disk.f_blocks, disk.f_files), free);
    }

    /// Like [`Self::sample`], after a time in which the sandbox cannot have written.
    pub(super) fn resync(&mut self) {
        let taken = self.flow.taken;
        self.sample();
        self.flow.taken = taken;
    }

    /// Counts growth that the disk may not show.
    pub(super) fn assume_written(&mut self, bytes: i64) {
        self.flow.taken.bytes += bytes;
        self.flow.own += bytes;
    }

    /// All that the sandbox may have written in this boot.
    pub(super) fn taken(&self) -> i64 {
        self.flow.taken.bytes
    }

    /// The most that it has grown since the last walk began.
    pub(super) fn grown(&self) -> Amount {
        self.flow.taken - self.measurement.map(|it| it.flow.taken).unwrap_or_default()
    }

    /// The part of that which it has asked for, or was seen to write.
    pub(super) fn grown_itself(&self) -> i64 {
        self.flow.own - self.measurement.map_or(0, |it| it.flow.own)
    }

    /// The headroom if it uses what the last walk found.
    pub(super) fn headroom(&self, location: Location) -> Headroom {
        self.headroom_with(location, Amount::default())
    }

    pub(super) fn min_headroom(&self, location: Location) -> Headroom {
        self.headroom_with(location, self.grown())
    }

    pub(super) fn max_headroom(&self, location: Location) -> Headroom {
        let freed = self.measurement.map(|it| it.flow.freed - self.flow.freed);
        self.headroom_with(location, freed.unwrap_or_default())
    }

    fn headroom_with(&self, location: Location, change: Amount) -> Headroom {
        let used =
            (self.measurement.map(|it| it.used).unwrap_or_default() + change).at_least_zero();
        let share = |of: fn(Amount) -> i64| {
            let reserve = (of(self.total) / 16).min(of(MAX_RESERVED));
            let spare = of(self.free) - reserve;
            match location {
                _ if of(self.total) == 0 => i64::MAX,
                Location::Memory => i64::MAX,
                // It is not measured, so it leaves a fixed share.
                Location::Host => spare - reserve,
                Location::Own => ((spare - of(used) / 2) / 3 * 2).max(spare - of(MAX_LEFT_FREE)),
            }
        };
        let in_inodes = share(|it| it.files).saturating_mul(FILE_BYTES);
        let on_disk = share(|it| it.bytes).min(if in_inodes > 0 { i64::MAX } else { in_inodes });
        let under_cap = self.cap_mb.filter(|_| location != Location::Host).map(|cap| {
            let allowed = (i64::from(cap) << 20) + self.storage.exempt_bytes;
            (allowed - used.bytes - self.in_memory, DiskLimit::Cap(cap))
        });
        let (bytes, limit) =
            under_cap.filter(|it| it.0 <= on_disk).unwrap_or((on_disk, DiskLimit::Disk));
        Headroom { bytes, limit, in_small_files: bytes.min(in_inodes) }
    }

    /// Whether the time since the last walk is at least `times` its duration.
    pub(super) fn has_waited_walks(&self, times: u32) -> bool {
        self.measurement.is_none_or(|it| it.ended_at.elapsed() >= it.took * times)
    }

    pub(super) fn is_walking(&self) -> bool {
        self.walk.is_some()
    }

    /// Continues or starts a walk, and returns whether it has ended. One that fails leaves the estimate as it is.
    pub(super) fn walk(&mut self, entries: usize) -> bool {
        let began = Instant::now();
        let (mut walk, mut measurement) = self.walk.take().unwrap_or_else(|| {
            let (used, took) = Default::default();
            (Walk::default(), Measurement { used, flow: self.flow, took, ended_at: began })
        });
        let Ok(is_done) = walk.advance(self.storage, entries) else { return false };
        if !is_done {
            measurement.took += began.elapsed();
            self.walk = Some((walk, measurement));
            return false;
        }
        let used = walk.found + open_files::deleted(self.storage);
        let (took, ended_at) = (measurement.took + began.elapsed(), Instant::now());
        self.measurement = Some(Measurement { used, took, ended_at, ..measurement });
        true
    }

    pub(super) fn abandon_walk(&mut self) {
        self.walk = None;
    }
}

impl Amount {
    /// An empty file takes no block, and still counts.
    fn as_counted(self) -> Self {
        Self { bytes: self.bytes.max(self.files.saturating_mul(FILE_BYTES)), ..self }
            .at_least_zero()
    }

    fn at_least_zero(self) -> Self {
        Self { bytes: self.bytes.max(0), files: self.files.max(0) }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, files: self.files + other.files }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, files: self.files - other.files }
    }
}
