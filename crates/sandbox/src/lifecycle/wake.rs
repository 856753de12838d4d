//! Starting a sandbox and making it ready.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use outboard_driver::machine::Machine;
use tokio_util::sync::CancellationToken;

use super::{Instance, Reason, detached, status::PendingWake};
use crate::record::Disk;
use crate::sandbox::secrets::find_secrets;
use crate::{Error, Result, Sandbox, SandboxRecord, State, host_folders, last_use};

const SETUP: &str = "setup";
const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

type WakeResult = Result<Arc<dyn Machine>>;

/// The sandbox whose files a fork starts with, in place of the provisioner's.
#[derive(Clone)]
pub(crate) struct Origin {
    pub sandbox: Sandbox,
    /// The copy holds the effects of the fork's `setup` already.
    pub covers_setup: bool,
}

impl Instance {
    /// The machine of a sandbox that is ready, starting it if need be. The caller must have a [`Reason::Call`] hold.
    pub(crate) async fn wake(self: &Arc<Self>) -> Result<Arc<dyn Machine>> {
        loop {
            if let Some(machine) = self.ready() {
                return Ok(machine);
            }
            match self.join_wake().await {
                // That wake was cancelled: its callers were gone before this one joined, or a sleep or a deletion came.
                Err(Error::Interrupted) => {}
                Err(Error::Lost) => {
                    self.transition(|this| async move {
                        this.update(|record| record.unreported_loss = false).await
                    })
                    .await?;
                    return Err(Error::Lost);
                }
                outcome => return outcome,
            }
        }
    }

    /// Begins a wake in the background. If it fails, or the files are lost, the next caller gets that error.
    pub(crate) fn wake_early(self: &Arc<Self>) {
        if self.ready().is_none() {
            let (hold, waking) = (self.hold(Reason::Call), self.join_wake());
            tokio::spawn(waking.map(|_| drop(hold)));
        }
    }

    pub(crate) fn set_origin(&self, origin: Option<Origin>) {
        self.status.lock().origin = origin;
    }

    fn join_wake(self: &Arc<Self>) -> PendingWake {
        let mut status = self.status.lock();
        if let Some(waking) = &status.waking {
            return waking.clone();
        }
        status.cancel_wait = CancellationToken::new();
        let (this, cancel_wait) = (self.clone(), status.cancel_wait.clone());
        let waking = detached(async move {
            // A task of its own, so that the lines below also follow a panic in the provisioner.
            let outcome = detached(this.clone().start_and_prepare(cancel_wait)).await;
            let mut status = this.status.lock();
            status.waking = None;
            this.reset_idle_timer(&mut status);
            outcome
        });
        status.waking.insert(waking.boxed().shared()).clone()
    }

    async fn start_and_prepare(self: Arc<Self>, cancel: CancellationToken) -> WakeResult {
        let starting = self.transition(|this| async move {
            let machine = this.clone().reconnect_or_start(cancel).await?;
            let record = this.record().await?;
            if record.state == State::Starting {
                this.begin_boot(&*machine).await?;
            }
            let is_ready = record.disk == Disk::Ready && !record.root_is_new;
            if is_ready {
                this.become_ready().await?;
            }
            Ok((machine, is_ready))
        });
        let (machine, is_ready) = starting.await?;
        if is_ready {
            return Ok(machine);
        }
        // This runs without the transition lock, so that its commands can reconnect, and a deletion need not wait for them.
        let Err(error) = self.prepare(machine.welcome().boot.clone()).await else {
            return Ok(machine);
        };
        self.manager.check_not_detached()?;
        self.load().await?;
        let error = match error {
            // These are transient, and the next use continues from here.
            Error::Records(_) | Error::Store(_) | Error::Owned(_) | Error::Disconnected(_) => {
                return Err(error);
            }
            // The caller's own operation has not been sent, so its outcome is not in doubt.
            Error::OutcomeUnknown | Error::Interrupted => {
                Error::SetupFailed("it stopped before it was ready".into())
            }
            error => error,
        };
        Err(error.after_clean_up(self.sleep().await))
    }

    async fn become_ready(&self) -> Result<()> {
        if self.record().await?.state != State::Awake {
            self.enter(State::Awake, |record| {
                (record.disk, record.root_is_new) = (Disk::Ready, false);
                record.unreported_boot = record.boot.clone();
            })
            .await?;
        }
        if let Some(run) = &mut self.status.lock().run {
            run.ready = true;
        }
        Ok(())
    }

    async fn reconnect_or_start(self: Arc<Self>, cancel: CancellationToken) -> WakeResult {
        if let Some(machine) = self.reconnect().await? {
            // The provisioner had a transient failure or a panic, and left its work half done.
            if self.record().await?.disk >= Disk::Provisioned {
                return Ok(machine);
            }
            self.stop().await?;
        }
        self.reclaim_files().await?;
        let before = self.record().await?;
        if before.unreported_loss {
            return Err(Error::Lost);
        }
        self.status.lock().booting = true;
        self.enter(State::Starting, |_| {}).await?;
        let error = match self.start(&before, &cancel).await {
            Ok(machine) => return Ok(machine),
            Err(error) => error,
        };
        // A loss is reported only once.
        let unstarted = if before.state == State::Lost { State::None } else { before.state };
        let clean_up = match error {
            // Whoever comes next finds what was started.
            Error::Owned(_) | Error::Detached => Ok(()),
            Error::Interrupted => self.enter(unstarted, |_| {}).await,
            Error::Lost => self.mark_lost(&before).await,
            _ => match self.shut_down().await {
                // A service that could not be reached has created nothing.
                Err(Error::Unavailable(_)) if matches!(error, Error::Unavailable(_)) => {
                    self.enter(unstarted, |_| {}).await
                }
                outcome => outcome,
            },
        };
        Err(error.after_clean_up(clean_up))
    }

    async fn start(
        self: &Arc<Self>,
        record: &SandboxRecord,
        cancel: &CancellationToken,
    ) -> WakeResult {
        let driver = self.driver()?;
        let is_fork = self.status.lock().origin.is_some();
        // A fork holds its origin awake, so it could wait for ever for that one's slot.
        let slot = match is_fork {
            true => self.manager.free_slot(),
            false => Some(self.manager.slot(cancel).await?),
        };
        self.manager.mark_kind_used(self.settings().kind).await;
        self.sweep_overlapping().await?;
        let mut target = self.target(record);
        host_folders::check(&self.manager.context, &target.settings)?;
        if let Some(layout) = self.git_layout(record.config.git_writable == Some(true)).await? {
            target.dir_mounts = layout.mounts();
            target.reserved_paths = layout.reserved.into_iter().collect();
        }
        if let Some(observer) = self.manager.options.observer.clone() {
            let id = self.id.clone();
            target.on_progress = Arc::new(move |progress| observer.progress(&id, progress));
        }
        let started = self.as_owner(driver.start(&target)).await?;
        let handshake = self.handshake(started.connection).await;
        self.update(|record| {
            record.driver_data = started.driver_data;
            if let Some(root) = started.root.filter(|_| !self.settings().read_only) {
                let is_other = record.root.as_ref().map_or(root.is_unused, |old| *old != root.id);
                record.root_is_new = record.disk == Disk::Ready && (record.root_is_new || is_other);
                record.root = Some(root.id);
            }
            record.disk = record.disk.max(Disk::Created);
            record.boot = handshake.as_ref().ok().map(|machine| machine.welcome().boot.clone());
        })
        .await?;
        let machine = handshake.map_err(|error| match error {
            Error::Disconnected(cause) => {
                Error::StartFailed(format!("its guest did not answer: {cause}"))
            }
            error => error,
        })?;
        self.begin_run(machine.clone(), slot).await?;
        Ok(machine)
    }

    async fn mark_lost(&self, record: &SandboxRecord) -> Result<()> {
        self.as_owner(self.driver()?.destroy(&self.target(record))).await?;
        last_use::remove(&self.manager.context, record.name()).await;
        self.enter(State::Lost, |record| {
            (record.disk, record.driver_data, record.unreported_loss) = (Disk::Absent, None, true);
            record.was_lost = true;
        })
        .await
    }

    /// Provisions and sets up a new disk, or sets up a new root. After a crash, `setup` is rejoined rather than run again.
    async fn prepare(self: &Arc<Self>, boot: String) -> Result<()> {
        let record = self.record().await?;
        let sandbox = Sandbox::preparing(self.clone(), boot.clone());
        let is_new = record.disk < Disk::Ready || record.root_is_new;
        let mut setup = record.config.setup.as_ref().filter(|_| is_new);
        if record.disk == Disk::Created {
            let origin = self.status.lock().origin.clone();
            if let Some(origin) = origin {
                origin.sandbox.copy_files_to(&sandbox).await?;
                setup = setup.filter(|_| !origin.covers_setup);
            } else if let Some(provisioner) = &self.manager.options.provisioner {
                let outcome = provisioner.provision(&sandbox, &record.seed).await;
                outcome.map_err(|error| Error::SetupFailed(error.to_string()))?;
            }
            if setup.is_some() {
                self.update(|record| record.disk = Disk::Provisioned).await?;
            }
        }
        let run = |setup| sandbox.once(SETUP, &boot).exec(setup).merge_output();
        let running = setup.map(|setup| run(setup).timeout(SETUP_TIMEOUT).into_future());
        let output = OptionFuture::from(running).await.transpose()?;
        match output {
            // The user's files are there, so even a failure must not lock them out.
            output if record.root_is_new => self.warn_of_new_root(output.as_ref()).await,
            Some(output) if !output.success() => {
                let how = find_secrets(&sandbox).await?.mask(&output.describe()).into_owned();
                return Err(Error::SetupFailed(format!("`setup` {how}")));
            }
            _ => {}
        }
        self.warn_if_lfs_is_missing(&sandbox).await;
        self.transition(|this| async move {
            if this.status.lock().run.as_ref().is_none_or(|run| run.machine.welcome().boot != boot)
            {
                return Err(Error::OutcomeUnknown);
            }
            this.become_ready().await
        })
        .await?;
        if setup.is_some() {
            self.release(SETUP);
        }
        Ok(())
    }
}
