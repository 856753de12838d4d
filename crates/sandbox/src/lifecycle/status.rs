//! What keeps a sandbox awake.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use outboard_driver::machine::Machine;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Instance, Origin, ports::Listener};
use crate::{Result, SandboxRecord};

const KEEP_RESULTS: Duration = Duration::from_secs(600);

pub(super) type PendingWake = Shared<BoxFuture<'static, Result<Arc<dyn Machine>>>>;

/// The state of a sandbox that is not stored.
#[derive(Default)]
pub(super) struct Status {
    pub run: Option<Run>,
    /// The wake under way, which all callers share.
    pub waking: Option<PendingWake>,
    /// Cancelled to take that wake out of the queue for a slot.
    pub cancel_wait: CancellationToken,
    /// That wake has found no guest, and is starting one.
    pub booting: bool,
    pub unstored: Option<Result<SandboxRecord>>,
    /// A handle in this process will delete it.
    pub temporary: bool,
    pub origin: Option<Origin>,
    /// How many holds there are, by reason.
    holds: [usize; 3],
}

/// One boot, while this process is connected to it. Dropping it leaves the guest running.
pub(super) struct Run {
    pub machine: Arc<dyn Machine>,
    pub idle_since: Instant,
    /// It has been provisioned and set up.
    pub ready: bool,
    /// It is about to sleep, so callers must take the transition lock.
    pub is_stopping: bool,
    /// Its caps have changed in a way that takes a new boot.
    pub outdated: bool,
    /// A background process keeps it awake.
    pub working: bool,
    /// Named operations whose results have not been released.
    pub uncollected: HashSet<String>,
    /// When `max_awake_seconds` is up.
    pub awake_deadline: Instant,
    pub listeners: BTreeMap<u16, Listener>,
    pub slot: Option<OwnedSemaphorePermit>,
    pub _supervisor: AbortOnDropHandle<()>,
}

/// Keeps a sandbox from falling asleep by itself.
pub(crate) struct Hold {
    instance: Arc<Instance>,
    reason: Reason,
}

#[derive(Clone, Copy)]
pub(crate) enum Reason {
    /// Someone is waiting for an operation. Nothing overrides this.
    Call,
    /// A stream is open. `max_awake_seconds` overrides this.
    Stream,
    /// It waits in a pool. `max_awake_seconds` overrides this, and so does another sandbox that needs its slot.
    Spare,
}

impl Status {
    /// The run, if operations may be sent to it right now.
    pub(super) fn usable(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| !run.is_stopping && !run.machine.is_closed())
    }

    fn is_held(&self, reason: Reason) -> bool {
        self.holds[reason as usize] > 0
    }

    fn run_without_callers(&self) -> Option<&Run> {
        let has_callers = self.is_held(Reason::Call) || self.waking.is_some();
        self.run.as_ref().filter(|run| !run.is_stopping && !has_callers)
    }

    /// Since when nothing would be lost by putting it to sleep.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let run = self.run_without_callers()?;
        (!run.working && run.uncollected.is_empty() && !self.is_held(Reason::Stream))
            .then_some(run.idle_since)
    }

    pub(super) fn must_restart(&self) -> bool {
        self.run_without_callers().is_some_and(|run| run.outdated && run.uncollected.is_empty())
    }

    /// When it falls asleep, if nothing changes.
    pub(super) fn sleeps_at(&self, instance: &Instance) -> Option<Instant> {
        let run = self.run_without_callers()?;
        if self.must_restart() {
            return Some(run.idle_since);
        }
        let in_use = run.working || self.is_held(Reason::Stream) || self.is_held(Reason::Spare);
        let at = if in_use {
            run.awake_deadline
        } else {
            run.awake_deadline.min(run.idle_since + instance.settings().idle)
        };
        let keep_results = instance.manager.options.keep_results.unwrap_or(KEEP_RESULTS);
        Some(if run.uncollected.is_empty() { at } else { at.max(run.idle_since + keep_results) })
    }
}

impl Instance {
    pub(crate) fn hold(self: &Arc<Self>, reason: Reason) -> Hold {
        self.status.lock().holds[reason as usize] += 1;
        Hold { instance: self.clone(), reason }
    }

    /// The machine, if the sandbox is awake and set up.
    pub(crate) fn ready(&self) -> Option<Arc<dyn Machine>> {
        self.status.lock().usable().filter(|run| run.ready).map(|run| run.machine.clone())
    }

    pub(crate) fn is_awake(&self) -> bool {
        self.status.lock().run.is_some()
    }

    /// Whether this process has it awake, or is waking it.
    pub(super) fn is_awake_or_waking(&self) -> bool {
        let status = self.status.lock();
        status.run.is_some() || status.waking.is_some()
    }

    /// Records that the guest is about to hold a result that its caller must release.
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
            self.reset_idle_timer(&mut status);
        }
    }

    /// Starts the idle time afresh, after something that kept the sandbox awake has ended.
    pub(super) fn reset_idle_timer(&self, status: &mut Status) {
        status.run.iter_mut().for_each(|run| run.idle_since = Instant::now());
        if !status.is_held(Reason::Call) {
            self.changed.notify_one();
            self.manager.became_idle.notify_waiters();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut status = self.instance.status.lock();
        status.holds[self.reason as usize] -= 1;
        if status.waking.is_some() && !status.is_held(Reason::Call) {
            status.cancel_wait.cancel();
        }
        self.instance.reset_idle_timer(&mut status);
    }
}
