//! Starting a sandbox and making it ready.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio_util::sync::CancellationToken;

use super::{Cell, Reason, detached};
use crate::sandbox::secrets::find_secrets;
use crate::{
    Error, Result, Sandbox, SandboxRecord, State, drivers::Target, last_use, machine::Live,
    record::Disk,
};

const SETUP: &str = "setup";
const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The sandbox whose files a fork starts with, in place of the provisioner's.
#[derive(Clone)]
pub(crate) struct Origin {
    pub sandbox: Sandbox,
    /// The copy holds the effects of the fork's `setup` already.
    pub covers_setup: bool,
}

impl Cell {
    /// The machine of a sandbox that is ready, starting it if need be. The caller must have a [`Reason::Call`] hold.
    pub(crate) async fn wake(self: &Arc<Self>) -> Result<Live> {
        loop {
            if let Some(machine) = self.ready() {
                return Ok(machine);
            }
            match self.join_wake().await {
                // That wake left the queue before this caller had joined it, or made way for a sleep or a deletion.
                Err(Error::Interrupted) => {}
                Err(Error::Lost) => {
                    self.transition(|cell| async move {
                        cell.update(|record| record.untold_loss = false).await
                    })
                    .await?;
                    return Err(Error::Lost);
                }
                outcome => return outcome,
            }
        }
    }

    /// Begins a wake whose failure, a loss above all, is left for the next caller to find.
    pub(crate) fn wake_early(self: &Arc<Self>) {
        if self.ready().is_none() {
            let (hold, waking) = (self.hold(Reason::Call), self.join_wake());
            tokio::spawn(waking.map(|_| drop(hold)));
        }
    }

    pub(crate) fn set_origin(&self, origin: Option<Origin>) {
        self.status.lock().origin = origin;
    }

    fn join_wake(self: &Arc<Self>) -> Shared<BoxFuture<'static, Result<Live>>> {
        let mut status = self.status.lock();
        if let Some(waking) = &status.waking {
            return waking.clone();
        }
        status.patience = CancellationToken::new();
        let (cell, patience) = (self.clone(), status.patience.clone());
        let waking = detached(async move {
            // A task of its own, so that the lines below also follow a panic in the provisioner.
            let outcome = detached(cell.clone().start_and_prepare(patience)).await;
            let mut status = cell.status.lock();
            status.waking = None;
            cell.note_use(&mut status);
            outcome
        });
        status.waking.insert(waking.boxed().shared()).clone()
    }

    async fn start_and_prepare(self: Arc<Self>, patience: CancellationToken) -> Result<Live> {
        let starting = self.transition(|cell| async move {
            let machine = cell.clone().attach_or_start(patience).await?;
            let record = cell.record().await?;
            if record.state == State::Starting {
                cell.begin_boot(&machine).await?;
            }
            let is_ready = record.disk == Disk::Ready && !record.root_is_new;
            if is_ready {
                cell.become_ready().await?;
            }
            Ok((machine, is_ready))
        });
        let (machine, is_ready) = starting.await?;
        if is_ready {
            return Ok(machine);
        }
        // This takes no turn, so that its commands can reconnect, and a deletion need not wait for them.
        let Err(error) = self.prepare(machine.welcome().boot.clone()).await else {
            return Ok(machine);
        };
        self.fleet.check_attached()?;
        self.load().await?;
        let error = match error {
            // These pass, and the next use goes on from here.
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

    async fn attach_or_start(self: Arc<Self>, patience: CancellationToken) -> Result<Live> {
        if let Some(machine) = self.attach().await? {
            // A provisioner that failed in passing, or panicked, has left half its work.
            if self.record().await?.disk >= Disk::Provisioned {
                return Ok(machine);
            }
            self.stop().await?;
        }
        self.reclaim_files().await?;
        let before = self.record().await?;
        if before.untold_loss {
            return Err(Error::Lost);
        }
        self.status.lock().booting = true;
        self.enter(State::Starting, |_| {}).await?;
        let error = match self.start(&before, &patience).await {
            Ok(machine) => return Ok(machine),
            Err(error) => error,
        };
        // A loss is announced only once.
        let unstarted = if before.state == State::Lost { State::None } else { before.state };
        let clean_up = match error {
            // Whoever comes next finds what was started.
            Error::Owned(_) | Error::Detached => Ok(()),
            Error::Interrupted => self.enter(unstarted, |_| {}).await,
            Error::Lost => self.mark_lost(&before).await,
            _ => match self.wind_down().await {
                // What could not be reached has made nothing.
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
        patience: &CancellationToken,
    ) -> Result<Live> {
        let driver = self.driver()?;
        let is_fork = self.status.lock().origin.is_some();
        // A fork holds its origin awake, so it could wait for ever for that one's slot.
        let slot =
            if is_fork { self.fleet.free_slot() } else { Some(self.fleet.slot(patience).await?) };
        self.fleet.note_kind(self.settings().kind).await;
        let progress = |progress| {
            if let Some(observer) = &self.fleet.observer {
                observer.progress(&self.id, progress);
            }
        };
        self.sweep_neighbours().await?;
        let layout = self.git_layout(record.config.git_writable == Some(true)).await?;
        let target = Target { layout, ..self.target(record) };
        let started = self.as_owner(driver.start(&target, &progress)).await?;
        let greeting = self.greet(started.connection).await;
        self.update(|record| {
            record.instance = started.instance;
            if let Some(root) = started.root.filter(|_| !self.settings().read_only) {
                let is_other = record.root.as_ref().map_or(root.is_unused, |old| *old != root.id);
                record.root_is_new = record.disk == Disk::Ready && (record.root_is_new || is_other);
                record.root = Some(root.id);
            }
            record.disk = record.disk.max(Disk::Created);
            record.boot = greeting.as_ref().ok().map(|machine| machine.welcome().boot.clone());
        })
        .await?;
        let machine = greeting.map_err(|error| match error {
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
        last_use::remove(&self.fleet.site, record.name()).await;
        self.enter(State::Lost, |record| {
            (record.disk, record.instance, record.untold_loss) = (Disk::Absent, None, true);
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
            } else if let Some(provisioner) = &self.fleet.provisioner {
                let outcome = provisioner.provision(&sandbox, &record.seed).await;
                outcome.map_err(|error| Error::SetupFailed(error.to_string()))?;
            }
            if setup.is_some() {
                self.update(|record| record.disk = Disk::Provisioned).await?;
            }
        }
        let run =
            |setup| sandbox.once(SETUP, &boot).exec(setup).merge_output().timeout(SETUP_TIMEOUT);
        let output = match setup {
            Some(setup) => Some(run(setup).await?),
            None => None,
        };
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
        self.transition(|cell| async move {
            if cell.status.lock().run.as_ref().is_none_or(|run| run.machine.welcome().boot != boot)
            {
                return Err(Error::OutcomeUnknown);
            }
            cell.become_ready().await
        })
        .await?;
        if setup.is_some() {
            self.release(SETUP);
        }
        Ok(())
    }
}
