//! Disk space that the store reserves, in a file that it truncates when a write does not fit.
//!
//! Any write may use the first quarter, which carries the store through a moment in which the disk is full. Erasing
//! may use the second, since it frees space. The rest is for cancelling and deleting.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use crate::job::{Job, Task};
use crate::{Change, Error, Result};

const FILE: &str = "reserve";
/// The reserve is a sixteenth of the disk, up to this.
const MAX_BYTES: u64 = 16 << 20;
/// The first amount that is released for a write. It doubles until the write fits.
pub(super) const FIRST_STEP: u64 = 64 << 10;
/// For how long the writes that follow from a cancel or a deletion may use it.
const URGENT_FOR: Duration = Duration::from_secs(10);
const REFILL_EVERY: Duration = Duration::from_secs(1);

/// What the space is for. The value is how many quarters of the reserve must remain.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Ordinary = 3,
    Erasing = 2,
    Urgent = 0,
}

pub(super) struct Reserve {
    folder: PathBuf,
    /// The sandboxes whose writes are urgent, and since when.
    urgent: Mutex<HashMap<String, Instant>>,
    refilled_at: Mutex<Option<Instant>>,
}

/// The disk and the reserve, in bytes.
struct Usage {
    free: u64,
    held: u64,
    target: u64,
}

impl Reserve {
    pub(super) fn new(folder: &Path) -> Self {
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        Self { folder, urgent: Mutex::default(), refilled_at: Mutex::default() }
    }

    pub(super) fn open_to(&self, sandbox: &str) {
        let mut urgent = self.urgent.lock();
        urgent.retain(|_, since| since.elapsed() < URGENT_FOR);
        urgent.insert(sandbox.to_owned(), Instant::now());
    }

    pub(super) fn purpose_of(&self, job: &Job) -> Purpose {
        let deletes = |change: &Change| {
            matches!(change, Change::DeleteSession { .. } | Change::DeleteSandbox { .. })
        };
        let sandbox = match &job.task {
            Task::Write(write) if write.changes.iter().any(deletes) => return Purpose::Urgent,
            Task::Write(write) => write.lease.as_ref().map(|lease| &lease.sandbox),
            Task::Claim(sandbox) => Some(sandbox),
            Task::Stop => None,
        };
        match sandbox.and_then(|it| self.urgent.lock().get(it).copied()) {
            Some(since) if since.elapsed() < URGENT_FOR => Purpose::Urgent,
            _ => Purpose::Ordinary,
        }
    }

    /// Frees up to `bytes`. Returns false if `purpose` may take no more.
    pub(super) fn release(&self, bytes: u64, purpose: Purpose) -> bool {
        let Some(Usage { held, target, .. }) = self.usage() else { return false };
        let kept = target / 4 * purpose as u64;
        let size = held.saturating_sub(bytes).max(kept);
        held > kept && self.open().and_then(|file| file.set_len(size)).is_ok()
    }

    /// Grows the file again, as far as the disk allows. It is cheap to call often.
    pub(super) fn refill(&self) {
        let mut refilled_at = self.refilled_at.lock();
        if refilled_at.is_some_and(|at| at.elapsed() < REFILL_EVERY) {
            return;
        }
        *refilled_at = Some(Instant::now());
        let Some(usage) = self.usage() else { return };
        let size = usage.target.min(usage.held + usage.free.saturating_sub(usage.margin()));
        if size > usage.held
            && let Ok(file) = self.open()
            && let Err(error) = rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size)
        {
            tracing::debug!(%error, "cannot hold a reserve on the disk");
        }
    }

    /// Fails if the disk has no free space beyond the reserve.
    pub(super) fn check(&self) -> Result<()> {
        match self.usage() {
            Some(it) if it.free + it.held < it.target + it.margin() / 2 => Err(Error::Full),
            _ => Ok(()),
        }
    }

    fn usage(&self) -> Option<Usage> {
        let disk = rustix::fs::statvfs(&self.folder).ok()?;
        // A copy of the folder may have made the file sparse.
        let held =
            self.folder.join(FILE).metadata().map_or(0, |it| it.len().min(it.blocks() * 512));
        let [free, total] =
            [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        Some(Usage { free, held, target: (total / 16).min(MAX_BYTES) })
    }

    fn open(&self) -> std::io::Result<File> {
        let path = self.folder.join(FILE);
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
    }
}

impl Usage {
    /// What a refill leaves free.
    fn margin(&self) -> u64 {
        self.target.min(1 << 20)
    }
}
