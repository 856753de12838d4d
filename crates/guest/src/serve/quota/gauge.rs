//! How much a sandbox uses, and how much more it may.
//!
//! Only a walk tells what it uses. Between walks, all that the disk has lost is taken to be its doing. That costs one
//! system call and errs upwards, so a walk is needed only when the estimate comes near a limit.

use std::ops::{Add, AddAssign, Sub};
use std::time::{Duration, Instant};

use super::open_files;
use super::storage::{FILE_BYTES, Place, Storage};
use super::walk::Walk;
use crate::protocol::DiskLimit;

/// The part of a disk that no sandbox gets: a sixteenth, up to this.
const MOST_RESERVED: Amount = Amount { bytes: 128 << 20, files: 16_384 };
/// A sandbox also leaves half as much free as it uses, up to this. So the largest is stopped first.
const MOST_LEFT: Amount = Amount { bytes: 1 << 30, files: 65_536 };

#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub bytes: i64,
    pub files: i64,
}

/// How many more bytes may be written, or below zero how many too many there are, and which limit says so.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub bytes: i64,
    pub limit: DiskLimit,
    /// The same if it is used for small files, as inodes may run out first.
    pub in_small_files: i64,
}

pub(super) struct Gauge {
    pub storage: &'static Storage,
    pub cap_mb: Option<u32>,
    /// Of the disk. A file system that does not count something has none of it in all.
    pub total: Amount,
    free: Amount,
    in_memory: i64,
    pub sampled_at: Instant,
    /// Every drop and every rise of what is free, added up.
    flow: Flow,
    pub measure: Option<Measure>,
    walk: Option<(Walk, Measure)>,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    taken: Amount,
    freed: Amount,
    /// The bytes of `taken` that are no neighbour's doing.
    own: i64,
}

/// The outcome of a walk.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub used: Amount,
    /// When it began.
    flow: Flow,
    took: Duration,
    ended_at: Instant,
}

impl Gauge {
    pub(super) fn new(storage: &'static Storage, cap_mb: Option<u32>) -> Self {
        let mut gauge = Self {
            storage,
            cap_mb,
            total: Amount::default(),
            free: Amount::default(),
            in_memory: 0,
            sampled_at: Instant::now(),
            flow: Flow::default(),
            measure: None,
            walk: None,
        };
        gauge.skip();
        gauge
    }

    /// Reads what is free.
    pub(super) fn sample(&mut self) {
        self.sampled_at = Instant::now();
        let in_memory = self.storage.bytes_in_memory();
        self.suspect((in_memory - self.in_memory).max(0));
        self.in_memory = in_memory;
        let disk = self.storage.folders.first().map(|it| rustix::fs::fstatvfs(&it.handle));
        let Some(Ok(disk)) = disk else { return };
        let amount = |blocks: u64, files: u64| Amount {
            bytes: blocks.saturating_mul(disk.f_frsize).min(1 << 60) as i64,
            files: files.min(1 << 60) as i64,
        };
        let free = amount(disk.f_bavail, disk.f_ffree);
        self.flow.taken += (self.free - free).as_counted();
        self.flow.freed += (free - self.free).as_counted();
        (self.total, self.free) = (amount(disk.f_blocks, disk.f_files), free);
    }

    /// Like [`Self::sample`], after a time in which the sandbox cannot have written.
    pub(super) fn skip(&mut self) {
        let taken = self.flow.taken;
        self.sample();
        self.flow.taken = taken;
    }

    /// Counts growth that the disk may not show.
    pub(super) fn suspect(&mut self, bytes: i64) {
        self.flow.taken.bytes += bytes;
        self.flow.own += bytes;
    }

    /// All that the sandbox may have written in this boot.
    pub(super) fn taken(&self) -> i64 {
        self.flow.taken.bytes
    }

    /// The most that it has grown since the last walk began.
    pub(super) fn grown(&self) -> Amount {
        self.flow.taken - self.measure.map(|it| it.flow.taken).unwrap_or_default()
    }

    /// The part of that which it has asked for, or was seen to write.
    pub(super) fn grown_itself(&self) -> i64 {
        self.flow.own - self.measure.map_or(0, |it| it.flow.own)
    }

    /// The room that it has if it uses what the last walk found.
    pub(super) fn room(&self, place: Place) -> Room {
        self.room_with(place, Amount::default())
    }

    pub(super) fn least_room(&self, place: Place) -> Room {
        self.room_with(place, self.grown())
    }

    pub(super) fn most_room(&self, place: Place) -> Room {
        let freed = self.measure.map(|it| it.flow.freed - self.flow.freed);
        self.room_with(place, freed.unwrap_or_default())
    }

    fn room_with(&self, place: Place, change: Amount) -> Room {
        let used = (self.measure.map(|it| it.used).unwrap_or_default() + change).at_least_zero();
        let share = |of: fn(Amount) -> i64| {
            let reserve = (of(self.total) / 16).min(of(MOST_RESERVED));
            let spare = of(self.free) - reserve;
            match place {
                _ if of(self.total) == 0 => i64::MAX,
                Place::Memory => i64::MAX,
                // It is not measured, so it leaves a fixed share.
                Place::Host => spare - reserve,
                Place::Own => ((spare - of(used) / 2) / 3 * 2).max(spare - of(MOST_LEFT)),
            }
        };
        let in_inodes = share(|it| it.files).saturating_mul(FILE_BYTES);
        let on_disk = share(|it| it.bytes).min(if in_inodes > 0 { i64::MAX } else { in_inodes });
        let under_cap = self.cap_mb.filter(|_| place != Place::Host).map(|cap| {
            let allowed = (i64::from(cap) << 20) + self.storage.exempt_bytes;
            (allowed - used.bytes - self.in_memory, DiskLimit::Cap(cap))
        });
        let (bytes, limit) =
            under_cap.filter(|it| it.0 <= on_disk).unwrap_or((on_disk, DiskLimit::Disk));
        Room { bytes, limit, in_small_files: bytes.min(in_inodes) }
    }

    /// Whether so many times the length of the last walk have passed since its end.
    pub(super) fn has_rested(&self, times: u32) -> bool {
        self.measure.is_none_or(|it| it.ended_at.elapsed() >= it.took * times)
    }

    pub(super) fn is_walking(&self) -> bool {
        self.walk.is_some()
    }

    /// Goes on with the walk, or begins one, and says whether it has ended. One that fails leaves the estimate as it is.
    pub(super) fn walk(&mut self, entries: usize) -> bool {
        let began = Instant::now();
        let (mut walk, mut measure) = self.walk.take().unwrap_or_else(|| {
            let (used, took) = Default::default();
            (Walk::default(), Measure { used, flow: self.flow, took, ended_at: began })
        });
        let Ok(is_done) = walk.advance(self.storage, entries) else { return false };
        if is_done {
            measure.used = walk.found + open_files::deleted(self.storage);
        }
        (measure.took, measure.ended_at) = (measure.took + began.elapsed(), Instant::now());
        if is_done {
            self.measure = Some(measure);
        } else {
            self.walk = Some((walk, measure));
        }
        is_done
    }

    pub(super) fn abandon_walk(&mut self) {
        self.walk = None;
    }
}

impl Measure {
    pub(super) fn age(self) -> Duration {
        self.ended_at.elapsed()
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

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
