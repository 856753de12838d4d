//! Holds a sandbox to its `disk_mb`, and to its share of a disk that is nearly full.
//!
//! It needs no privilege and no particular file system. One thread watches while anything runs, and stops writers at a
//! limit. A command that starts near a limit also has the kernel ask that thread before it creates a file or opens one
//! for writing, so that it gets an error instead.

mod gauge;
mod meter;
mod open_files;
mod storage;
mod walk;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::{FileType, Statx};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use self::meter::Meter;
pub(super) use self::open_files::descriptors;
pub use self::storage::Storage;
pub(super) use self::storage::bytes_of;
use self::storage::{FILE_BYTES, Place, stat, stat_open};
use super::worker::Worker;
use crate::jail::{Action, Call, Listener, Reserved};
use crate::protocol::{DiskLimit, Fault};

/// A command that is refused so often in a row is killed, as it would otherwise try until its timeout.
const MOST_REFUSALS: u32 = 1000;
/// A full sandbox may empty a file of this size, since that makes room.
const WORTH_EMPTYING: i64 = 1 << 20;

pub(super) struct Quota {
    pub storage: Option<&'static Storage>,
    /// Taken before `meter`, so that a long walk cannot keep others from that.
    turn: Mutex<()>,
    /// Present once the backend has given the cap.
    meter: Mutex<Option<Meter>>,
    /// Wakes the thread that watches.
    wakeup: OwnedFd,
    /// Starts the commands whose writes are asked about, since they inherit its filter.
    spawner: OnceLock<Worker>,
    /// Ours ask before they write, so their calls pass.
    own_threads: OnceLock<Vec<u32>>,
}

/// The process group that was refused last, and how often in a row.
type Refusals = (Option<Pid>, u32);

impl Quota {
    /// Also makes creating the `reserved` paths fail with `EROFS`. Call it before any other thread starts.
    pub(super) fn start(
        storage: Option<Storage>,
        reserved: &[PathBuf],
    ) -> io::Result<&'static Self> {
        let quota: &Self = Box::leak(Box::new(Self {
            // Elsewhere it would see, and signal, processes that are not the sandbox's.
            storage: storage
                .filter(|_| std::process::id() == 1)
                .map(|it| &*Box::leak(Box::new(it))),
            turn: Mutex::default(),
            meter: Mutex::default(),
            wakeup: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            spawner: OnceLock::new(),
            own_threads: OnceLock::new(),
        }));
        let reserved = Reserved::new(reserved)?;
        if quota.storage.is_none() && reserved.is_none() {
            return Ok(quota);
        }
        let has_reserved = reserved.is_some();
        // Started first, so that no filter applies to it.
        let (sender, receiver) = mpsc::channel::<[Option<Listener>; 2]>();
        std::thread::Builder::new().spawn(move || {
            if let Ok(listeners) = receiver.recv() {
                quota.watch(&Vec::from_iter(listeners.into_iter().flatten()), reserved.as_ref());
            }
        })?;
        let listeners = if has_reserved {
            [Listener::for_writes()?, None]
        } else {
            // A thread can have only one listener, inherited or its own.
            let spawner = Worker::start()?;
            let writes =
                quota.spawner.get_or_init(|| spawner).run_blocking(Listener::for_writes)?;
            [writes, Listener::for_allocations()?]
        };
        sender.send(listeners).map_err(io::Error::other)?;
        Ok(quota)
    }

    /// Sets the cap in MiB. Without one the sandbox is still held to its share of the disk.
    pub(super) fn limit(&self, cap_mb: Option<u32>) -> Result<(), Fault> {
        let storage =
            self.storage.ok_or_else(|| Fault::invalid("this sandbox has no `disk_mb`"))?;
        // Not `Fault::io`, whose kind the backend could take for that of an unknown request.
        let threads = fs::read_dir("/proc/self/task")
            .map_err(|error| Fault::invalid(format!("cannot set `disk_mb`: {error}")))?;
        let ids = threads.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        self.own_threads.get_or_init(|| ids.collect());
        self.lock().get_or_insert_with(|| Meter::new(storage, cap_mb)).gauge.cap_mb = cap_mb;
        self.wake();
        Ok(())
    }

    /// Near a limit, returns the thread that must start the next command.
    pub(super) fn prepare_launch(&self) -> Option<&Worker> {
        let is_near_limit = self.lock().as_mut()?.note_launch();
        self.spawner.get().filter(|_| is_near_limit)
    }

    /// Has the watching go on, which ends whenever nothing runs.
    pub(super) fn wake(&self) {
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
    }

    /// Asks whether this process may add so much to a file.
    pub(super) fn admit(&self, file: &File, bytes: usize) -> io::Result<()> {
        self.admit_at(|| stat_open(file).ok(), bytes)
    }

    /// The same, for a file or a folder that need not exist yet.
    pub(super) fn admit_path(&self, path: &Path, bytes: usize) -> io::Result<()> {
        self.admit_at(|| path.ancestors().find_map(|path| stat(path).ok()), bytes)
    }

    fn admit_at(&self, file: impl FnOnce() -> Option<Statx>, bytes: usize) -> io::Result<()> {
        let mut meter = self.lock();
        let (Some(meter), bytes) = (meter.as_mut(), (bytes as i64).max(FILE_BYTES)) else {
            return Ok(());
        };
        if meter.pause().is_none() {
            self.wake();
        }
        if meter.expect(bytes) {
            return Ok(());
        }
        let place = file().and_then(|file| meter.gauge.storage.place_of(&file));
        let refusal = |limit: DiskLimit| io::Error::new(io::ErrorKind::StorageFull, limit.advice());
        place.map_or(Ok(()), |place| meter.admit(place, bytes).map_err(refusal))
    }

    /// How often a limit has been hit.
    pub(super) fn strikes(&self) -> u64 {
        self.lock().as_ref().map_or(0, |meter| meter.strikes.0)
    }

    /// The limit that has been hit since [`Self::strikes`] was `before`.
    pub(super) fn struck_since(&self, before: u64) -> Option<DiskLimit> {
        let mut meter = self.lock();
        let meter = meter.as_mut()?;
        meter.catch_up();
        meter.strikes.1.filter(|_| meter.strikes.0 > before)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Meter>> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, listeners: &[Listener], reserved: Option<&Reserved>) -> ! {
        let (mut looked_at, mut refusals) = (Instant::now(), Refusals::default());
        let sources = listeners.iter().map(AsFd::as_fd).chain([self.wakeup.as_fd()]);
        let mut polled: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        loop {
            let pause = self.lock().as_mut().and_then(|meter| {
                if meter.pause().is_some_and(|pause| looked_at.elapsed() >= pause) {
                    meter.tick();
                    looked_at = Instant::now();
                }
                meter.pause()
            });
            let left = pause.map(|pause| pause.saturating_sub(looked_at.elapsed()));
            if poll(&mut polled, left.and_then(|it| Timespec::try_from(it).ok()).as_ref()).is_err()
            {
                continue;
            }
            for index in
                (0..polled.len()).filter(|it| polled[*it].revents().contains(PollFlags::IN))
            {
                let Some(listener) = listeners.get(index) else {
                    let _ = rustix::io::read(&self.wakeup, &mut [0_u8; 8]);
                    continue;
                };
                listener.answer(|call| match reserved {
                    Some(reserved) if reserved.forbids(call) => Err(Errno::ROFS),
                    _ => self.decide(call, &mut refusals),
                });
            }
        }
    }

    fn decide(&self, call: &Call, refusals: &mut Refusals) -> Result<(), Errno> {
        let bytes = match call.action() {
            Action::Rename | Action::Deallocate => return Ok(()),
            Action::Allocate { length, .. } => length.min(1 << 60) as i64,
            Action::Open { .. } | Action::Create => FILE_BYTES,
        };
        if self.own_threads.get().is_none_or(|ours| ours.contains(&call.thread)) {
            return Ok(());
        }
        let mut meter = self.lock();
        let Some(meter) = meter.as_mut() else { return Ok(()) };
        if !meter.expect(bytes) {
            let Some((place, bytes)) = need_of(call, bytes, meter.gauge.storage) else {
                return Ok(());
            };
            if meter.admit(place, bytes).is_err() {
                count_refusal(call, refusals);
                return Err(Errno::NOSPC);
            }
        }
        *refusals = Refusals::default();
        Ok(())
    }
}

/// Where a call could take room, and how much. `None` if it takes none, or there is no telling.
fn need_of(call: &Call, bytes: i64, storage: &Storage) -> Option<(Place, i64)> {
    let path = call.path(call.memory().as_ref())?;
    let (file, bytes) = match (call.action(), stat(&path)) {
        (Action::Allocate { offset, length }, Ok(file)) => {
            let end = offset.saturating_add(length).min(1 << 60) as i64;
            (file, Some(bytes.min(end - bytes_of(&file))).filter(|bytes| *bytes > 0)?)
        }
        (Action::Open { truncates, .. }, Ok(file)) => {
            // Opening a folder for writing makes a file without a name.
            let kind = FileType::from_raw_mode(file.stx_mode.into());
            let can_grow = matches!(kind, FileType::RegularFile | FileType::Directory);
            let makes_room = truncates && bytes_of(&file) >= WORTH_EMPTYING;
            (can_grow && !makes_room).then_some((file, bytes))?
        }
        (Action::Open { creates: true, .. } | Action::Create, Err(Errno::NOENT)) => {
            (stat(path.parent()?).ok()?, bytes)
        }
        _ => return None,
    };
    Some((storage.place_of(&file)?, bytes))
}

fn count_refusal(call: &Call, refusals: &mut Refusals) {
    let caller = Pid::from_raw(call.thread as i32);
    let group = caller.and_then(|caller| rustix::process::getpgid(Some(caller)).ok());
    *refusals = (group, if group == refusals.0 { refusals.1 + 1 } else { 1 });
    if let Some(group) = group.filter(|group| refusals.1 >= MOST_REFUSALS && !group.is_init()) {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
}
