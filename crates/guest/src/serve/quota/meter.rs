//! Decides when to measure, which writes to refuse, and which writers to stop.

use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;

use super::gauge::{Gauge, Room};
use super::open_files::{OpenFiles, Paused};
use super::storage::{FILE_BYTES, Place, Storage};
use crate::protocol::DiskLimit;
use crate::serve::family::{KernelTimes, has_children, signal};

/// The fastest writer that is expected. The next look comes before that could use up the room.
const BYTES_PER_MILLISECOND: i64 = 4 << 20;
/// For how long a sandbox counts as busy after a write, and how often a quiet one is looked at.
const SECOND: Duration = Duration::from_secs(1);
/// The entries that a walk looks at before it lets a waiting call go on.
const SLICE: usize = 256;
/// A sandbox with fewer entries is measured before its first write. A larger one is once it has grown a little.
const FIRST_SLICE: usize = 2048;
const LITTLE_BYTES: i64 = 1 << 20;
/// A sandbox grows by no more than this before it has been measured, nor once it is full.
const MUCH_BYTES: i64 = 16 << 20;
/// With less room than this a sandbox is near a limit.
const NEAR_BYTES: i64 = 128 << 20;
/// The time that a larger neighbour gets to stop its own writer.
const NEIGHBOURS_TIME: Duration = Duration::from_millis(250);

pub(super) struct Meter {
    pub gauge: Gauge,
    files: OpenFiles,
    /// Nothing runs that could write.
    is_idle: bool,
    has_tried_walk: bool,
    /// Whether it may have written since the last walk began.
    is_dirty: bool,
    wrote_at: Instant,
    /// When the open files were last looked at, how long that took, and [`Gauge::taken`] then.
    last_scan: (Instant, Duration, i64),
    waited_at: Option<Instant>,
    /// What it used when it was found to be full.
    full_at: Option<i64>,
    /// As they were then, or else after the last walk.
    kernel_times: KernelTimes,
    /// Whether the last walk found more than the one before.
    is_growing: bool,
    /// Whether a command has ended since the last walk. What the next finds may then be nobody's doing who still runs.
    has_command_ended: bool,
    /// How often a limit has been hit, and which was the last.
    pub strikes: (u64, Option<DiskLimit>),
}

impl Meter {
    pub(super) fn new(storage: &'static Storage, cap_mb: Option<u32>) -> Self {
        Self {
            gauge: Gauge::new(storage, cap_mb),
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
            strikes: (0, None),
        }
    }

    /// Notes that a command is about to start, and says whether the sandbox is near a limit.
    pub(super) fn note_launch(&mut self) -> bool {
        self.expect(0);
        let may_be_far = self.gauge.most_room(Place::Own).in_small_files >= NEAR_BYTES;
        if self.margin() < NEAR_BYTES && may_be_far {
            // A long walk goes on in the background, for the next command.
            self.walk(FIRST_SLICE);
        }
        self.margin() < NEAR_BYTES
    }

    /// Notes that a write is about to be made, and says whether it fits wherever it goes.
    pub(super) fn expect(&mut self, bytes: i64) -> bool {
        self.note_write();
        if self.gauge.sampled_at.elapsed() > Duration::from_millis(1) {
            self.gauge.sample();
        }
        if !std::mem::replace(&mut self.has_tried_walk, true) && !self.walk(FIRST_SLICE) {
            self.gauge.abandon_walk();
        }
        let fits = [Place::Own, Place::Host].into_iter().all(|it| self.surely_fits(it, bytes));
        if fits {
            self.full_at = None;
            self.gauge.suspect(bytes);
        }
        fits
    }

    /// Decides on a write of which [`Self::expect`] was not sure.
    pub(super) fn admit(&mut self, place: Place, bytes: i64) -> Result<(), DiskLimit> {
        self.gauge.sample();
        if !self.surely_fits(place, bytes) {
            let _paused = self.files.pause();
            let room = self.check(place, bytes);
            if room.bytes < bytes {
                return Err(self.strike(room));
            }
        }
        self.full_at = self.full_at.filter(|_| place != Place::Own);
        self.gauge.suspect(bytes);
        Ok(())
    }

    /// Finds out whether a command that has just ended has filled the sandbox since the last look.
    pub(super) fn catch_up(&mut self) {
        self.has_command_ended = true;
        if self.is_dirty && self.full_at.is_none() {
            self.gauge.sample();
            if self.gauge.least_room(Place::Own).bytes < 0 {
                let _paused = self.files.pause();
                self.check(Place::Own, 0);
            }
        }
    }

    /// Looks at the sandbox.
    pub(super) fn tick(&mut self) {
        let (is_running, taken) = (has_children(), self.gauge.taken());
        if !self.is_idle {
            self.gauge.sample();
        } else if !is_running {
            return;
        }
        if is_running && (self.is_idle || self.gauge.taken() > taken) {
            self.note_write();
        }
        let (scanned_at, took, taken) = self.last_scan;
        let has_grown = self.gauge.taken() - taken > LITTLE_BYTES / 4;
        if has_grown && scanned_at.elapsed() > took * 4 || scanned_at.elapsed() >= SECOND {
            self.scan();
            for place in [Place::Own, Place::Memory, Place::Host] {
                self.stop_writers(place);
            }
        }
        if is_running && self.is_walk_overdue() {
            let _paused = Paused::new(self.kernel_times.busiest_since());
            self.gauge.abandon_walk();
            self.walk(usize::MAX);
        } else if self.gauge.is_walking() || self.is_walk_due() {
            self.walk(SLICE);
        }
        self.is_idle = !is_running && !self.gauge.is_walking() && self.wrote_at.elapsed() > SECOND;
    }

    /// The time until the next look. `None` if none is needed before the next command or write.
    pub(super) fn pause(&self) -> Option<Duration> {
        let is_busy = self.wrote_at.elapsed() < SECOND;
        if self.is_idle && !has_children() {
            return None;
        } else if self.gauge.is_walking() {
            return Some(Duration::ZERO);
        }
        let least = if is_busy { 1 } else { 20 };
        Some(
            Duration::from_millis((self.margin() / BYTES_PER_MILLISECOND).clamp(least, 250) as u64),
        )
    }

    /// What can surely be written, in any way and anywhere.
    fn margin(&self) -> i64 {
        let own = self.gauge.least_room(Place::Own);
        own.in_small_files.min(self.gauge.room(Place::Host).in_small_files)
    }

    fn note_write(&mut self) {
        if std::mem::take(&mut self.is_idle) {
            self.gauge.skip();
            self.files.scanned_at = SystemTime::now();
        }
        (self.is_dirty, self.wrote_at) = (true, Instant::now());
    }

    fn surely_fits(&self, place: Place, bytes: i64) -> bool {
        let is_known = self.gauge.measure.is_some()
            || self.gauge.grown().bytes.saturating_add(bytes) < MUCH_BYTES;
        (is_known || place == Place::Host) && self.gauge.least_room(place).bytes >= bytes
    }

    /// The room in a place, after a walk if that could change whether `bytes` fit.
    fn check(&mut self, place: Place, bytes: i64) -> Room {
        let room = self.gauge.room(place).bytes;
        let is_worth_walking = match room >= bytes {
            // A busy neighbour must not keep it walking all the time.
            true => self.gauge.has_rested(1) || self.gauge.grown_itself() - LITTLE_BYTES > room,
            // What is cut off a growing file must go by a fresh sum.
            false if self.files.growth(place) > 0 => true,
            false => self.gauge.most_room(place).bytes >= bytes || self.gauge.has_rested(4),
        };
        if is_worth_walking && place != Place::Host {
            self.gauge.abandon_walk();
            self.walk(usize::MAX);
        }
        self.wait_for_neighbours(place, bytes);
        self.gauge.room(place)
    }

    /// A disk that a larger sandbox has overfilled has room again as soon as that one's writer has been stopped.
    fn wait_for_neighbours(&mut self, place: Place, bytes: i64) {
        let is_short = |gauge: &Gauge| {
            let room = gauge.room(place);
            room.limit == DiskLimit::Disk && room.bytes < bytes
        };
        let is_small =
            self.gauge.measure.is_none_or(|it| it.used.bytes < self.gauge.total.bytes / 8);
        let has_waited = self.waited_at.is_some_and(|at| at.elapsed() < SECOND * 2);
        if is_short(&self.gauge) && is_small && !has_waited {
            let began = *self.waited_at.insert(Instant::now());
            while is_short(&self.gauge) && began.elapsed() < NEIGHBOURS_TIME {
                std::thread::sleep(Duration::from_millis(5));
                self.gauge.sample();
            }
        }
    }

    fn scan(&mut self) {
        let began = Instant::now();
        let grown = self.files.scan(self.gauge.storage);
        if grown > 0 {
            self.note_write();
        }
        // What a neighbour has deleted meanwhile hides as much from the disk's figures.
        self.gauge.suspect((grown - (self.gauge.taken() - self.last_scan.2)).max(0));
        self.last_scan = (Instant::now(), began.elapsed(), self.gauge.taken());
    }

    fn stop_writers(&mut self, place: Place) {
        if !self.surely_fits(place, FILE_BYTES) && self.files.growth(place) > 0 {
            let _paused = self.files.pause();
            // From here on the files and the sums agree.
            self.scan();
            self.gauge.sample();
            let room = self.check(place, FILE_BYTES);
            if room.bytes < FILE_BYTES {
                self.strike(room);
                self.files.stop(place, -room.bytes);
            }
        }
        if self.surely_fits(place, FILE_BYTES) {
            self.files.settle(place);
        }
    }

    /// Whether a writer of many files may be passing a limit, which no open file shows.
    fn is_walk_overdue(&self) -> bool {
        self.gauge.least_room(Place::Own).bytes < 0
            && self.gauge.grown().bytes > MUCH_BYTES
            && (self.is_growing || self.gauge.has_rested(4))
    }

    /// Walks take at most a tenth of the time near a limit, and far less elsewhere.
    fn is_walk_due(&self) -> bool {
        let grown = self.gauge.grown().bytes;
        let is_near = grown > LITTLE_BYTES
            && (self.gauge.measure.is_none() || grown > self.gauge.room(Place::Own).bytes / 2);
        // A mapped file grows without any call, and a neighbour's deletions can hide that too.
        let is_routine = self.gauge.measure.is_some_and(|it| it.age() > SECOND)
            && (self.is_dirty || grown > LITTLE_BYTES);
        self.is_dirty && is_near && self.gauge.has_rested(10)
            || is_routine && self.gauge.has_rested(200)
    }

    fn walk(&mut self, entries: usize) -> bool {
        let used = |gauge: &Gauge| gauge.measure.map_or(0, |it| it.used.bytes);
        let before = used(&self.gauge);
        if !self.gauge.walk(entries) {
            return false;
        }
        let (used, room) = (used(&self.gauge), self.gauge.room(Place::Own));
        self.is_dirty = self.wrote_at.elapsed() < SECOND;
        self.is_growing = used > before + LITTLE_BYTES;
        let has_command_ended = std::mem::take(&mut self.has_command_ended);
        // The writers of growing files are stopped one by one.
        let unexplained = used - self.files.growth(Place::Own);
        match self.full_at.filter(|_| room.bytes < 0) {
            Some(then) if unexplained <= then + MUCH_BYTES => self.full_at = Some(then.min(used)),
            then => {
                if then.is_some() && !has_command_ended {
                    let busiest = self.kernel_times.busiest_since();
                    busiest.into_iter().for_each(|pid| signal(pid, Signal::KILL));
                }
                if room.bytes < 0 {
                    self.strike(room);
                }
                self.full_at = (room.bytes < 0).then_some(used);
                self.kernel_times = KernelTimes::read();
            }
        }
        true
    }

    fn strike(&mut self, room: Room) -> DiskLimit {
        self.strikes = (self.strikes.0 + 1, Some(room.limit));
        room.limit
    }
}
