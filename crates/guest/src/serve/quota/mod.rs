//! Enforces a sandbox's `disk_mb`, and its share of a disk that is nearly full.
//!
//! It needs no privilege and no particular file system. One thread watches while anything runs, and stops writers at a
//! limit. A command that starts near a limit also has the kernel ask that thread before it creates a file or opens one
//! for writing, so that it gets an error instead.

mod enforcer;
mod open_files;
mod storage;
mod usage;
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

use self::enforcer::Enforcer;
pub(super) use self::open_files::descriptors;
pub use self::storage::Storage;
use self::storage::{FILE_BYTES, Location, stat, stat_open};
pub(super) use self::storage::{TMPFS, bytes_of};
use super::worker::Worker;
use crate::jail::linux::calls::{Action, Call, Listener};
use crate::jail::linux::reserved::Reserved;
use crate::protocol::{DiskLimit, Fault};

/// A command that is refused this many times in a row is killed, as it would otherwise try until its timeout.
const MAX_REFUSALS: u32 = 1000;
/// A full sandbox may truncate a file of this size, since that frees space.
const WORTH_EMPTYING: i64 = 1 << 20;

pub(super) struct Quota {
    pub storage: Option<&'static Storage>,
    /// Taken before `enforcer`, so that a long walk cannot starve other threads of that lock.
    fairness: Mutex<()>,
    /// Present once the backend has given the cap.
    enforcer: Mutex<Option<Enforcer>>,
    /// Wakes the thread that watches.
    wakeup: OwnedFd,
    /// Has the seccomp filter for writes, so that the commands that it starts inherit it.
    spawner: OnceLock<Worker>,
    /// The guest's own threads call [`Self::admit`] before they write, so their system calls are allowed.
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
        // Elsewhere it would see, and signal, processes that are not the sandbox's.
        let storage = storage.filter(|_| std::process::id() == 1);
        let quota: &Self = Box::leak(Box::new(Self {
            storage: storage.map(|it| &*Box::leak(Box::new(it))),
            fairness: Mutex::default(),
            enforcer: Mutex::default(),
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
        self.lock().get_or_insert_with(|| Enforcer::new(storage, cap_mb)).usage.cap_mb = cap_mb;
        self.wake();
        Ok(())
    }

    /// Near a limit, returns the thread that must start the next command.
    pub(super) fn prepare_launch(&self) -> Option<&Worker> {
        let is_near_limit = self.lock().as_mut()?.before_launch();
        self.spawner.get().filter(|_| is_near_limit)
    }

    /// Wakes the watching thread, which sleeps while nothing runs.
    pub(super) fn wake(&self) {
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
    }

    /// Checks that the guest itself may add `bytes` to a file.
    pub(super) fn admit(&self, file: &File, bytes: usize) -> io::Result<()> {
        self.admit_at(|| stat_open(file).ok(), bytes)
    }

    /// The same, for a file or a folder that need not exist yet.
    pub(super) fn admit_path(&self, path: &Path, bytes: usize) -> io::Result<()> {
        self.admit_at(|| path.ancestors().find_map(|path| stat(path).ok()), bytes)
    }

    fn admit_at(&self, file: impl FnOnce() -> Option<Statx>, bytes: usize) -> io::Result<()> {
        let mut enforcer = self.lock();
        let Some(enforcer) = enforcer.as_mut() else { return Ok(()) };
        let bytes = (bytes as i64).max(FILE_BYTES);
        if enforcer.tick_interval().is_none() {
            self.wake();
        }
        if enforcer.try_reserve(bytes) {
            return Ok(());
        }
        let location = file().and_then(|file| enforcer.usage.storage.location_of(&file));
        let refusal = |limit: DiskLimit| io::Error::new(io::ErrorKind::StorageFull, limit.advice());
        location.map_or(Ok(()), |location| enforcer.admit(location, bytes).map_err(refusal))
    }

    /// How often a limit has been hit.
    pub(super) fn limit_hits(&self) -> u64 {
        self.lock().as_ref().map_or(0, |enforcer| enforcer.limit_hits.0)
    }

    /// The limit that has been hit since [`Self::limit_hits`] was `before`.
    pub(super) fn hit_since(&self, before: u64) -> Option<DiskLimit> {
        let mut enforcer = self.lock();
        let enforcer = enforcer.as_mut()?;
        enforcer.after_command();
        enforcer.limit_hits.1.filter(|_| enforcer.limit_hits.0 > before)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Enforcer>> {
        let _fairness = self.fairness.lock().unwrap_or_else(PoisonError::into_inner);
        self.enforcer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, listeners: &[Listener], reserved: Option<&Reserved>) -> ! {
        let (mut ticked_at, mut refusals) = (Instant::now(), Refusals::default());
        let sources = listeners.iter().map(AsFd::as_fd).chain([self.wakeup.as_fd()]);
        let mut polled: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        loop {
            let interval = self.lock().as_mut().and_then(|enforcer| {
                if enforcer.tick_interval().is_some_and(|it| ticked_at.elapsed() >= it) {
                    enforcer.tick();
                    ticked_at = Instant::now();
                }
                enforcer.tick_interval()
            });
            let left = interval.map(|interval| interval.saturating_sub(ticked_at.elapsed()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            if poll(&mut polled, timeout.as_ref()).is_err() {
                continue;
            }
            let is_ready = |index: &usize| polled[*index].revents().contains(PollFlags::IN);
            for index in (0..polled.len()).filter(is_ready) {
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
        let mut enforcer = self.lock();
        let Some(enforcer) = enforcer.as_mut() else { return Ok(()) };
        if !enforcer.try_reserve(bytes) {
            let Some((location, bytes)) = space_needed(call, bytes, enforcer.usage.storage) else {
                return Ok(());
            };
            if enforcer.admit(location, bytes).is_err() {
                count_refusal(call, refusals);
                return Err(Errno::NOSPC);
            }
        }
        *refusals = Refusals::default();
        Ok(())
    }
}

/// Where a call could use space, and how much. `None` if it uses none, or that is unknown.
fn space_needed(call: &Call, bytes: i64, storage: &Storage) -> Option<(Location, i64)> {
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
            let frees_space = truncates && bytes_of(&file) >= WORTH_EMPTYING;
            (can_grow && !frees_space).then_some((file, bytes))?
        }
        (Action::Open { creates: true, .. } | Action::Create, Err(Errno::NOENT)) => {
            (stat(path.parent()?).ok()?, bytes)
        }
        _ => return None,
    };
    Some((storage.location_of(&file)?, bytes))
}

fn count_refusal(call: &Call, refusals: &mut Refusals) {
    let caller = Pid::from_raw(call.thread as i32);
    let group = caller.and_then(|caller| rustix::process::getpgid(Some(caller)).ok());
    *refusals = (group, if group == refusals.0 { refusals.1 + 1 } else { 1 });
    if let Some(group) = group.filter(|group| refusals.1 >= MAX_REFUSALS && !group.is_init()) {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
}
