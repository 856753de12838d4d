//! When the git guard checks a `dir`: at each boot, around each operation, while processes run, and at the end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use outboard_driver::Context;
use outboard_guest::protocol::Request;
use parking_lot::Mutex;

use super::{Instance, try_ask};
use crate::git_guard::{Guard, Layout, Warning};
use crate::{Error, Result, SandboxRecord};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// In a very large folder the pause grows, so that checking takes at most this share of the time.
const PAUSE_PER_CHECK: u32 = 20;
/// A named operation skips its own check if one was made this recently.
const CHECK_TTL: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NOTES: usize = 3;

/// The guard of a sandbox's `dir`, and what runs in that sandbox.
pub(crate) struct GitWatch {
    guard: Mutex<Guard>,
    operations: Mutex<Operations>,
    is_git_writable: AtomicBool,
    /// False once a boot is known to show nothing but `dir`.
    may_show_more: AtomicBool,
}

#[derive(Default)]
struct Operations {
    open: usize,
    /// How many there have been.
    begun: u64,
    checked_at: Option<Instant>,
    /// Warnings for the result of a command that is running.
    notes: Vec<String>,
    /// Warnings of sweeps that the observer has not received yet.
    unreported: Vec<Warning>,
}

/// Held while an operation may change `dir`.
pub(crate) struct WriteGuard(Arc<GitWatch>);

impl GitWatch {
    pub(super) fn of(context: &Context, record: &SandboxRecord) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            guard: Mutex::new(Guard::new(context, &record.id, record.config.dir.as_ref()?)),
            operations: Mutex::default(),
            is_git_writable: (record.config.git_writable == Some(true)).into(),
            may_show_more: true.into(),
        }))
    }

    pub(crate) fn is_git_writable(&self) -> bool {
        self.is_git_writable.load(Ordering::Relaxed)
    }

    /// Whether an operation that only reads could come across a file that should have been hidden.
    pub(crate) fn may_show_more(&self) -> bool {
        self.may_show_more.load(Ordering::Relaxed)
    }

    fn add_note(&self, note: String) {
        let notes = &mut self.operations.lock().notes;
        notes.drain(..notes.len().saturating_sub(MAX_NOTES - 1));
        notes.push(note);
    }

    pub(crate) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.operations.lock().notes)
    }

    /// Makes the last sweep where no runtime is left.
    pub(super) fn finish_blocking(&self, sandbox: &str) {
        let mut guard = self.guard.lock();
        for (_, message) in or_warning(guard.stopped()) {
            tracing::warn!(sandbox, "{message}");
        }
        guard.remove_state();
    }

    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Guard, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let watch = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&mut watch.guard.lock(), &watch));
        task.await.map_err(|why| Error::Failed(format!("the check of `dir` ended early: {why}")))?
    }

    /// Changes whenever an operation begins. `None` while one is open.
    fn idle_mark(&self) -> Option<u64> {
        let operations = self.operations.lock();
        (operations.open == 0).then_some(operations.begun)
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        self.0.operations.lock().open -= 1;
    }
}

impl Instance {
    /// The mounts for the boot that is about to begin.
    pub(super) async fn git_layout(&self, git_writable: bool) -> Result<Option<Layout>> {
        let Some(watch) = &self.git else { return Ok(None) };
        watch.is_git_writable.store(git_writable, Ordering::Relaxed);
        let preparing = watch.with(move |guard, _| {
            let mut warnings = Vec::new();
            Ok((guard.prepare(git_writable, &mut warnings), warnings))
        });
        let (layout, warnings) = preparing.await?;
        self.warn_of_git(warnings).await;
        let layout = layout?;
        watch.may_show_more.store(!layout.outside.is_empty(), Ordering::Relaxed);
        Ok(Some(layout))
    }

    /// Puts an awake sandbox to sleep if its mounts are out of date, so that the caller wakes it with new ones.
    pub(crate) async fn check_git(self: &Arc<Self>) -> Result<()> {
        let Some(watch) = &self.git else { return Ok(()) };
        if self.running().await?.is_some() {
            let git_writable = self.load().await?.config.git_writable == Some(true);
            watch.is_git_writable.store(git_writable, Ordering::Relaxed);
            self.stop_if_outdated(Some(git_writable)).await?;
        }
        watch.operations.lock().checked_at = Some(Instant::now());
        Ok(())
    }

    /// Like [`Self::check_git`], for a named operation, which may be running already and must then be left to end.
    pub(crate) async fn check_git_if_idle(self: &Arc<Self>) -> Result<()> {
        let Some(watch) = &self.git else { return Ok(()) };
        let is_fresh =
            watch.operations.lock().checked_at.take().is_some_and(|at| at.elapsed() < CHECK_TTL);
        if is_fresh || watch.with(|guard, _| Ok(guard.is_active())).await? {
            return Ok(());
        }
        self.check_git().await
    }

    /// Records that what changes in `dir` from now on may be the sandbox's work.
    pub(crate) async fn begin_writing(&self) -> Result<Option<WriteGuard>> {
        let Some(watch) = &self.git else { return Ok(None) };
        {
            let mut operations = watch.operations.lock();
            (operations.open, operations.begun) = (operations.open + 1, operations.begun + 1);
            operations.checked_at = None;
        }
        let writing = WriteGuard(watch.clone());
        watch.with(|guard, _| guard.set_active(true)).await.map(|()| Some(writing))
    }

    /// Disarms what an operation has made.
    pub(crate) async fn end_writing(&self, writing: WriteGuard) {
        drop(writing);
        let warnings = self.sweep_git().await;
        self.warn_of_git(warnings).await;
    }

    /// Disarms what the sandbox has made. The caller passes the warnings on.
    pub(crate) async fn sweep_git(&self) -> Vec<Warning> {
        let Some(watch) = &self.git else { return Vec::new() };
        let mark = watch.idle_mark();
        let machine = self.status.lock().usable().map(|run| run.machine.clone());
        let is_active = match machine.filter(|_| mark.is_some()) {
            Some(machine) => try_ask(&*machine, &Request::Active, REPLY_TIMEOUT).await,
            None => None,
        };
        let sweeping = watch.with(move |guard, watch| {
            let warnings = guard.sweep()?;
            watch.operations.lock().unreported.extend_from_slice(&warnings);
            if is_active == Some(false) && watch.idle_mark() == mark && guard.is_active() {
                guard.set_active(false)?;
            }
            Ok(warnings)
        });
        or_warning(sweeping.await)
    }

    /// Sweeps, and adds the warnings that a concurrent sweep has not reported yet. Those may be reported twice.
    pub(crate) async fn sweep_git_and_take_warnings(&self) -> Vec<Warning> {
        let Some(watch) = &self.git else { return Vec::new() };
        let mut warnings = self.sweep_git().await;
        let mut unreported = std::mem::take(&mut watch.operations.lock().unreported);
        unreported.retain(|warning| !warnings.contains(warning));
        warnings.append(&mut unreported);
        warnings
    }

    /// Makes the last sweep of a boot, whose processes must all have ended.
    pub(super) async fn finish_git(&self, is_deleted: bool) {
        let Some(watch) = &self.git else { return };
        let finishing = watch.with(move |guard, watch| {
            let warnings = guard.stopped();
            watch.operations.lock().unreported.extend(warnings.iter().flatten().cloned());
            if is_deleted {
                guard.remove_state();
            }
            warnings
        });
        self.log_and_warn_of_git(or_warning(finishing.await)).await;
    }

    /// Also logs them, since no command's result carries them, and there may be no session.
    pub(super) async fn log_and_warn_of_git(&self, warnings: Vec<Warning>) {
        warnings.iter().for_each(|(_, message)| tracing::warn!(sandbox = self.id, "{message}"));
        self.warn_of_git(warnings).await;
    }

    /// Checks for as long as the sandbox is awake, whenever something runs in it.
    pub(super) async fn watch_git(self: &Arc<Self>) {
        let Some(watch) = &self.git else { return };
        let mut pause = CHECK_EVERY;
        loop {
            tokio::time::sleep(pause).await;
            let (this, watch, began) = (self.clone(), watch.clone(), Instant::now());
            // A task of its own, since stopping the sandbox aborts this one.
            let checking = super::detached(async move {
                if watch.with(|guard, _| Ok(guard.is_active())).await? {
                    this.stop_if_outdated(None).await?;
                    this.warn_of_git(this.sweep_git().await).await;
                }
                Ok(())
            });
            if let Err(error) = checking.await {
                tracing::debug!(sandbox = self.id, %error, "could not check `dir`");
            }
            pause = (began.elapsed() * PAUSE_PER_CHECK).clamp(CHECK_EVERY, 10 * CHECK_EVERY);
        }
    }

    pub(super) async fn warn_of_git(&self, warnings: Vec<Warning>) {
        let Some(watch) = &self.git else { return };
        for (code, message) in warnings {
            watch.add_note(message.clone());
            self.warn(code, &message).await;
            watch.operations.lock().unreported.retain(|(_, unreported)| *unreported != message);
        }
    }

    async fn stop_if_outdated(self: &Arc<Self>, git_writable: Option<bool>) -> Result<()> {
        let boot = |this: &Instance| this.ready().map(|machine| machine.welcome().boot.clone());
        let Some((watch, checked)) = self.git.as_ref().zip(boot(self)) else { return Ok(()) };
        let checking = watch.with(move |guard, watch| {
            let mut warnings = Vec::new();
            // What cannot be checked cannot be trusted. The next boot reports the cause in full.
            let why = guard.check(&mut warnings).unwrap_or_else(|error| Some(error.to_string()));
            watch.operations.lock().unreported.extend_from_slice(&warnings);
            let is_changed = git_writable.is_some() && git_writable != guard.is_git_writable().ok();
            Ok((why.or(is_changed.then(|| "`git_writable` had changed".into())), warnings))
        });
        let (why, warnings) = checking.await?;
        self.warn_of_git(warnings).await;
        let Some(why) = why else { return Ok(()) };
        self.transition(move |this| async move {
            if boot(&this) != Some(checked) {
                return Ok(());
            }
            let message = format!("The sandbox was restarted, which ends its processes and empties /tmp, because {why}.");
            this.warn("sandbox_restarted", &message).await;
            this.stop().await
        })
        .await
    }
}

fn or_warning(outcome: Result<Vec<Warning>>) -> Vec<Warning> {
    outcome.unwrap_or_else(|error| {
        vec![("git_unsafe", format!("Look before you run git there: Outboard {error}."))]
    })
}
