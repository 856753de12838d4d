//! What keeps a sandbox awake.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures_util::future::{BoxFuture, Shared};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Cell, Origin, ports::Listener};
use crate::{Result, SandboxRecord, machine::Live};

/// What is known of a sandbox only in memory.
pub(super) struct Status {
    pub run: Option<Run>,
    /// The wake under way, which all callers share.
    pub waking: Option<Shared<BoxFuture<'static, Result<Live>>>>,
    /// Cancelled to take that wake out of the queue for a slot.
    pub patience: CancellationToken,
    /// That wake has found no guest, and is starting one.
    pub booting: bool,
    pub unstored: Option<Result<SandboxRecord>>,
    /// A handle in this process will delete it.
    pub temporary: bool,
    pub origin: Option<Origin>,
    /// How many holds there are, by reason.
    holds: [usize; 3],
    idle_since: Instant,
}

/// One boot, while this process is attached to it. Dropping it leaves the guest running.
pub(super) struct Run {
    pub machine: Live,
    /// It has been provisioned and set up.
    pub ready: bool,
    /// It is about to sleep, so callers must take a turn.
    pub leaving: bool,
    /// Its caps have changed in a way that takes a new boot.
    pub outdated: bool,
    /// A background process keeps it awake.
    pub working: bool,
    /// Named operations whose results have not been released.
    pub uncollected: HashSet<String>,
    /// When `max_awake_seconds` is up.
    pub overdue: Instant,
    pub listeners: BTreeMap<u16, Listener>,
    pub slot: Option<OwnedSemaphorePermit>,
    pub _supervisor: AbortOnDropHandle<()>,
}

/// Keeps a sandbox from falling asleep by itself.
pub(crate) struct Hold {
    cell: Arc<Cell>,
    reason: Reason,
}

#[derive(Clone, Copy)]
pub(crate) enum Reason {
    /// Someone is waiting for an operation. Nothing overrides this.
    Call,
    /// A stream is open. `max_awake_seconds` overrides this.
    Stream,
    /// It waits in a pool. So does the need for its slot.
    Spare,
}

impl Status {
    pub(super) fn new() -> Self {
        Self {
            run: None,
            waking: None,
            patience: CancellationToken::new(),
            booting: false,
            unstored: None,
            temporary: false,
            origin: None,
            holds: [0; 3],
            idle_since: Instant::now(),
        }
    }

    /// The run, if operations may be sent to it right now.
    pub(super) fn usable(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| !run.leaving && !run.machine.is_closed())
    }

    fn is_held(&self, reason: Reason) -> bool {
        self.holds[reason as usize] > 0
    }

    fn unattended(&self) -> Option<&Run> {
        self.run
            .as_ref()
            .filter(|run| !run.leaving && !self.is_held(Reason::Call) && self.waking.is_none())
    }

    /// Since when nothing would be lost by putting it to sleep.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let run = self.unattended()?;
        (!run.working && run.uncollected.is_empty() && !self.is_held(Reason::Stream))
            .then_some(self.idle_since)
    }

    pub(super) fn must_restart(&self) -> bool {
        self.unattended().is_some_and(|run| run.outdated && run.uncollected.is_empty())
    }

    /// When it falls asleep, if nothing changes.
    pub(super) fn sleeps_at(&self, cell: &Cell) -> Option<Instant> {
        let run = self.unattended()?;
        if self.must_restart() {
            return Some(self.idle_since);
        }
        let in_use = run.working || self.is_held(Reason::Stream) || self.is_held(Reason::Spare);
        let at = if in_use {
            run.overdue
        } else {
            run.overdue.min(self.idle_since + cell.settings().idle)
        };
        Some(if run.uncollected.is_empty() {
            at
        } else {
            at.max(self.idle_since + cell.fleet.keep_results)
        })
    }
}

impl Cell {
    pub(crate) fn hold(self: &Arc<Self>, reason: Reason) -> Hold {
        self.status.lock().holds[reason as usize] += 1;
        Hold { cell: self.clone(), reason }
    }

    /// The machine, if the sandbox is awake and set up.
    pub(crate) fn ready(&self) -> Option<Live> {
        self.status.lock().usable().filter(|run| run.ready).map(|run| run.machine.clone())
    }

    pub(crate) fn is_awake(&self) -> bool {
        self.status.lock().run.is_some()
    }

    /// Whether this process has it awake, or is waking it.
    pub(super) fn is_attended(&self) -> bool {
        let status = self.status.lock();
        status.run.is_some() || status.waking.is_some()
    }

    /// Notes that the guest is about to hold a result that its caller must release.
    pub(crate) fn expect_result(&self, operation: &str) {
        if let Some(run) = &mut self.status.lock().run {
            run.uncollected.insert(operation.to_owned());
        }
    }

    pub(crate) fn uncollected(&self, prefix: &str) -> Vec<String> {
        let status = self.status.lock();
        let all = status.run.iter().flat_map(|run| &run.uncollected);
        all.filter(|operation| operation.starts_with(prefix)).cloned().collect()
    }

    pub(crate) fn release(&self, operation: &str) {
        let mut status = self.status.lock();
        let Some(run) = &mut status.run else { return };
        run.machine.release(operation);
        if run.uncollected.remove(operation) {
            self.note_use(&mut status);
        }
    }

    /// Starts the idle time afresh, after something that kept the sandbox awake has ended.
    pub(super) fn note_use(&self, status: &mut Status) {
        status.idle_since = Instant::now();
        if !status.is_held(Reason::Call) {
            self.changed.notify_one();
            self.fleet.became_idle.notify_waiters();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut status = self.cell.status.lock();
        status.holds[self.reason as usize] -= 1;
        if status.waking.is_some() && !status.is_held(Reason::Call) {
            status.patience.cancel();
        }
        self.cell.note_use(&mut status);
    }
}
