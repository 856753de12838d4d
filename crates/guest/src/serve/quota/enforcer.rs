//! Decides when to measure, which writes to refuse, and which writers to stop.

use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;

use super::open_files::{OpenFiles, Paused};
use super::storage::{FILE_BYTES, Location, Storage};
use super::usage::{Headroom, Usage};
use crate::protocol::DiskLimit;
use crate::serve::process_tree::{KernelTimes, has_children, signal};

/// The fastest writer that is expected. The next tick comes before that could use up the headroom.
const BYTES_PER_MILLISECOND: i64 = 4 << 20;
/// For how long a sandbox counts as busy after a write, and how often a quiet one is checked.
const SECOND: Duration = Duration::from_secs(1);
/// The entries that a walk looks at before it lets a waiting call go on.
const SLICE: usize = 256;
/// A sandbox with fewer entries is measured before its first write. A larger one is once it has grown a little.
const FIRST_SLICE: usize = 2048;
const SMALL_GROWTH: i64 = 1 << 20;
/// A sandbox grows by no more than this before it has been measured, nor once it is full.
const LARGE_GROWTH: i64 = 16 << 20;
/// With less headroom than this a sandbox is near a limit.
const NEAR_BYTES: i64 = 128 << 20;
/// The time that a larger neighbour gets to stop its own writer.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Enforcer {
    pub usage: Usage,
    files: OpenFiles,
    /// Nothing runs that could write.
    is_idle: bool,
    has_tried_walk: bool,
    /// Whether it may have written since the last walk began.
    is_dirty: bool,
    wrote_at: Instant,
    /// When the open files were last looked at, how long that took, and [`Usage::taken`] then.
    last_scan: (Instant, Duration, i64),
    waited_at: Option<Instant>,
    /// What it used when it was found to be full.
    full_at: Option<i64>,
    /// As they were when it was found to be full, or else after the last walk.
    kernel_times: KernelTimes,
    /// Whether the last walk found more than the one before.
    is_growing: bool,
    /// Whether a command has ended since the last walk. If so, no running process may be to blame for growth.
    has_command_ended: bool,
    /// How often a limit has been hit, and which was the last.
    pub limit_hits: (u64, Option<DiskLimit>),
}

impl Enforcer {
    pub(super) fn new(storage: &'static Storage, cap_mb: Option<u32>) -> Self {
        Self {
            usage: Usage::new(storage, cap_mb),
            files: OpenFiles::new(),
            is_idle: true,
            has_tried_walk: false,
            is_dirty: false,
            wrote_at: Instant::now(),
            last_scan: (Instant::now(), Duration::ZERO, 0),
            waited_at: None,
            full_at: None,
            kernel_times: KernelTimes::default(),
            is_growing: false,
            has_command_ended: false,
            limit_hits: (0, None),
        }
    }

    /// Returns whether the sandbox is near a limit.
    pub(super) fn before_launch(&mut self) -> bool {
        self.try_reserve(0);
        let may_be_far = self.usage.max_headroom(Location::Own).in_small_files >= NEAR_BYTES;
        if self.margin() < NEAR_BYTES && may_be_far {
            // A long walk goes on in the background, for the next command.
            self.walk(FIRST_SLICE);
        }
        self.margin() < NEAR_BYTES
    }

    /// Counts a write and returns true if it fits in every location. Otherwise call [`Self::admit`].
    pub(super) fn try_reserve(&mut self, bytes: i64) -> bool {
        self.record_write();
        if self.usage.sampled_at.elapsed() > Duration::from_millis(1) {
            self.usage.sample();
        }
        if !std::mem::replace(&mut self.has_tried_walk, true) && !self.walk(FIRST_SLICE) {
            self.usage.abandon_walk();
        }
        let fits =
            [Location::Own, Location::Host].into_iter().all(|it| self.certainly_fits(it, bytes));
        if fits {
            self.full_at = None;
            self.usage.assume_written(bytes);
        }
        fits
    }

    /// Decides on a write, after a walk if one is needed.
    pub(super) fn admit(&mut self, location: Location, bytes: i64) -> Result<(), DiskLimit> {
        self.usage.sample();
        if !self.certainly_fits(location, bytes) {
            let _paused = self.files.pause();
            let headroom = self.check(location, bytes);
            if headroom.bytes < bytes {
                return Err(self.record_hit(headroom));
            }
        }
        self.full_at = self.full_at.filter(|_| location != Location::Own);
        self.usage.assume_written(bytes);
        Ok(())
    }

    /// Finds out whether a command that has just ended has filled the sandbox since the last tick.
    pub(super) fn after_command(&mut self) {
        self.has_command_ended = true;
        if self.is_dirty && self.full_at.is_none() {
            self.usage.sample();
            if self.usage.min_headroom(Location::Own).bytes < 0 {
                let _paused = self.files.pause();
                self.check(Location::Own, 0);
            }
        }
    }

    /// Samples the disk, stops writers that are over a limit, and continues any walk.
    pub(super) fn tick(&mut self) {
        let (is_running, taken) = (has_children(), self.usage.taken());
        if !self.is_idle {
            self.usage.sample();
        } else if !is_running {
            return;
        }
        if is_running && (self.is_idle || self.usage.taken() > taken) {
            self.record_write();
        }
        let (scanned_at, took, taken) = self.last_scan;
        let has_grown = self.usage.taken() - taken > SMALL_GROWTH / 4;
        if has_grown && scanned_at.elapsed() > took * 4 || scanned_at.elapsed() >= SECOND {
            self.scan();
            for location in [Location::Own, Location::Memory, Location::Host] {
                self.stop_writers(location);
            }
        }
        if is_running && self.is_walk_overdue() {
            let _paused = Paused::new(self.kernel_times.busiest_since());
            self.usage.abandon_walk();
            self.walk(usize::MAX);
        } else if self.usage.is_walking() || self.is_walk_due() {
            self.walk(SLICE);
        }
        self.is_idle = !is_running && !self.usage.is_walking() && self.wrote_at.elapsed() > SECOND;
    }

    /// `None` if no tick is needed before the next command or write.
    pub(super) fn tick_interval(&self) -> Option<Duration> {
        let is_busy = self.wrote_at.elapsed() < SECOND;
        if self.is_idle && !has_children() {
            return None;
        } else if self.usage.is_walking() {
            return Some(Duration::ZERO);
        }
        let least = if is_busy { 1 } else { 20 };
        let milliseconds = (self.margin() / BYTES_PER_MILLISECOND).clamp(least, 250);
        Some(Duration::from_millis(milliseconds as u64))
    }

    /// What can surely be written, in any way and anywhere.
    fn margin(&self) -> i64 {
        let own = self.usage.min_headroom(Location::Own);
        own.in_small_files.min(self.usage.headroom(Location::Host).in_small_files)
    }

    fn record_write(&mut self) {
        if std::mem::take(&mut self.is_idle) {
            self.usage.resync();
            self.files.scanned_at = SystemTime::now();
        }
        (self.is_dirty, self.wrote_at) = (true, Instant::now());
    }

    fn certainly_fits(&self, location: Location, bytes: i64) -> bool {
        let is_known = self.usage.measurement.is_some()
            || self.usage.grown().bytes.saturating_add(bytes) < LARGE_GROWTH;
        (is_known || location == Location::Host) && self.usage.min_headroom(location).bytes >= bytes
    }

    /// The headroom in a location, after a walk if that could change whether `bytes` fit.
    fn check(&mut self, location: Location, bytes: i64) -> Headroom {
        let headroom = self.usage.headroom(location).bytes;
        let is_worth_walking = match headroom >= bytes {
            // A busy neighbour must not keep it walking all the time.
            true => {
                self.usage.has_waited_walks(1)
                    || self.usage.grown_itself() - SMALL_GROWTH > headroom
            }
            // What is cut off a growing file must be based on a fresh measurement.
            false if self.files.growth(location) > 0 => true,
            false => {
                self.usage.max_headroom(location).bytes >= bytes || self.usage.has_waited_walks(4)
            }
        };
        if is_worth_walking && location != Location::Host {
            self.usage.abandon_walk();
            self.walk(usize::MAX);
        }
        self.wait_for_neighbours(location, bytes);
        self.usage.headroom(location)
    }

    /// A disk that a larger sandbox has overfilled has free space again as soon as that one's writer has been stopped.
    fn wait_for_neighbours(&mut self, location: Location, bytes: i64) {
        let is_short = |usage: &Usage| {
            let headroom = usage.headroom(location);
            headroom.limit == DiskLimit::Disk && headroom.bytes < bytes
        };
        let is_small =
            self.usage.measurement.is_none_or(|it| it.used.bytes < self.usage.total.bytes / 8);
        let has_waited = self.waited_at.is_some_and(|at| at.elapsed() < SECOND * 2);
        if is_short(&self.usage) && is_small && !has_waited {
            let began = *self.waited_at.insert(Instant::now());
            while is_short(&self.usage) && began.elapsed() < NEIGHBOUR_TIMEOUT {
                std::thread::sleep(Duration::from_millis(5));
                self.usage.sample();
            }
        }
    }

    fn scan(&mut self) {
        let began = Instant::now();
        let grown = self.files.scan(self.usage.storage);
        if grown > 0 {
            self.record_write();
        }
        // What a neighbour has deleted meanwhile hides as much from the disk's figures.
        self.usage.assume_written((grown - (self.usage.taken() - self.last_scan.2)).max(0));
        self.last_scan = (Instant::now(), began.elapsed(), self.usage.taken());
    }

    fn stop_writers(&mut self, location: Location) {
        if !self.certainly_fits(location, FILE_BYTES) && self.files.growth(location) > 0 {
            let _paused = self.files.pause();
            // From here on the open files and the measurement agree.
            self.scan();
            self.usage.sample();
            let headroom = self.check(location, FILE_BYTES);
            if headroom.bytes < FILE_BYTES {
                self.record_hit(headroom);
                self.files.stop(location, -headroom.bytes);
            }
        }
        if self.certainly_fits(location, FILE_BYTES) {
            self.files.checkpoint(location);
        }
    }

    /// Whether a writer of many files may be passing a limit, which no open file shows.
    fn is_walk_overdue(&self) -> bool {
        self.usage.min_headroom(Location::Own).bytes < 0
            && self.usage.grown().bytes > LARGE_GROWTH
            && (self.is_growing || self.usage.has_waited_walks(4))
    }

    /// Walks take at most a tenth of the time near a limit, and far less elsewhere.
    fn is_walk_due(&self) -> bool {
        let grown = self.usage.grown().bytes;
        let is_near = grown > SMALL_GROWTH
            && (self.usage.measurement.is_none()
                || grown > self.usage.headroom(Location::Own).bytes / 2);
        // A mapped file grows without any call, and a neighbour's deletions can hide that too.
        let is_routine = self.usage.measurement.is_some_and(|it| it.ended_at.elapsed() > SECOND)
            && (self.is_dirty || grown > SMALL_GROWTH);
        self.is_dirty && is_near && self.usage.has_waited_walks(10)
            || is_routine && self.usage.has_waited_walks(200)
    }

    fn walk(&mut self, entries: usize) -> bool {
        let used = |usage: &Usage| usage.measurement.map_or(0, |it| it.used.bytes);
        let before = used(&self.usage);
        if !self.usage.walk(entries) {
            return false;
        }
        let (used, headroom) = (used(&self.usage), self.usage.headroom(Location::Own));
        self.is_dirty = self.wrote_at.elapsed() < SECOND;
        self.is_growing = used > before + SMALL_GROWTH;
        let has_command_ended = std::mem::take(&mut self.has_command_ended);
        // The writers of growing files are stopped one by one.
        let unexplained = used - self.files.growth(Location::Own);
        match self.full_at.filter(|_| headroom.bytes < 0) {
            Some(then) if unexplained <= then + LARGE_GROWTH => self.full_at = Some(then.min(used)),
            then => {
                if then.is_some() && !has_command_ended {
                    let busiest = self.kernel_times.busiest_since();
                    busiest.into_iter().for_each(|pid| signal(pid, Signal::KILL));
                }
                if headroom.bytes < 0 {
                    self.record_hit(headroom);
                }
                self.full_at = (headroom.bytes < 0).then_some(used);
                self.kernel_times = KernelTimes::read();
            }
        }
        true
    }

    fn record_hit(&mut self, headroom: Headroom) -> DiskLimit {
        self.limit_hits = (self.limit_hits.0 + 1, Some(headroom.limit));
        headroom.limit
    }
}
