//! Finding a guest that is already running: after a cut pipe, or in a new process.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use outboard_guest::protocol::ANONYMOUS;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Cell, status::Run};
use crate::{
    Error, Result, SandboxRecord, State, drivers::Connection, linked, machine::Live, record::Disk,
};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// The pauses between attempts to reach a guest.
const PAUSES_MS: [u64; 6] = [20, 100, 400, 1000, 2000, 4000];

impl Cell {
    /// The machine of the running guest, if there is one. Never starts a sandbox.
    pub(crate) async fn running(self: &Arc<Self>) -> Result<Option<Live>> {
        let is_attached = {
            let status = self.status.lock();
            if let Some(run) = status.usable() {
                return Ok(Some(run.machine.clone()));
            }
            if status.booting {
                return Ok(None);
            }
            status.run.is_some()
        };
        self.fleet.check_attached()?;
        if !is_attached && !self.load().await?.state.is_running() {
            return Ok(None);
        }
        self.transition(|cell| async move { cell.attach().await }).await
    }

    /// Makes the record and this process agree with what really runs. A guest that has died leaves it asleep.
    pub(super) async fn attach(self: &Arc<Self>) -> Result<Option<Live>> {
        let known = self.status.lock().run.as_mut().map(|run| {
            run.leaving = false;
            run.machine.clone()
        });
        self.changed.notify_one();
        if let Some(machine) = known.as_ref().filter(|machine| !machine.is_closed()) {
            return Ok(Some(machine.clone()));
        }
        let record = self.record().await?;
        if !record.state.is_running() {
            return Ok(None);
        }
        // Nobody can tell how far a dead process had come with creating or provisioning, so that begins again.
        let is_worth_finding = known.is_some() || record.disk >= Disk::Provisioned;
        let found = if is_worth_finding { self.find_guest(&record).await? } else { None };
        let Some(machine) = found else {
            // The write fails if another process has taken over, and then the sandbox must be left alone.
            self.update(|_| {}).await?;
            self.wind_down().await?;
            return Ok(None);
        };
        let boot = &machine.welcome().boot;
        if record.boot.as_ref() != Some(boot) {
            self.end_processes(None).await?;
            self.update(|record| record.boot = Some(boot.clone())).await?;
        }
        if let Some(run) =
            self.status.lock().run.as_mut().filter(|run| run.machine.welcome().boot == *boot)
        {
            run.machine = machine.clone();
            return Ok(Some(machine));
        }
        let slot = self.end_run().await.or_else(|| self.fleet.free_slot());
        self.begin_run(machine.clone(), slot).await?;
        Ok(Some(machine))
    }

    /// `None` if no guest runs, or if it is of no use: it does not answer, or speaks another version.
    async fn find_guest(&self, record: &SandboxRecord) -> Result<Option<Live>> {
        let (driver, target) = (self.driver()?, self.target(record));
        let mut pauses = PAUSES_MS.into_iter();
        loop {
            let out_of_attempts = match self.as_owner(driver.connect(&target)).await {
                Ok(None) | Err(Error::Lost) => return Ok(None),
                Ok(Some(connection)) => match self.greet(connection).await {
                    Ok(machine) => return Ok(Some(machine)),
                    Err(error @ Error::Owned(_)) => return Err(error),
                    Err(error) => {
                        tracing::warn!(sandbox = self.id, %error, "the guest did not answer");
                        if !matches!(error, Error::Disconnected(_)) {
                            return Ok(None);
                        }
                        Ok(None)
                    }
                },
                Err(error @ Error::Owned(_)) => return Err(error),
                Err(error) => Err(error),
            };
            let Some(pause) = pauses.next() else { return out_of_attempts };
            tokio::time::sleep(Duration::from_millis(pause)).await;
            self.fleet.check_attached()?;
        }
    }

    pub(super) async fn greet(&self, connection: Connection) -> Result<Live> {
        let (lease, env) = {
            let mut claim = self.claim.lock().await;
            let claim = self.owned(&mut claim)?;
            (claim.lease, super::cell::command_env(&claim.record.config))
        };
        let greeting = async {
            let (settings, gateway) = (self.settings(), self.gateway.door());
            let machine = linked::open(connection, lease, env, &settings.network, gateway).await?;
            self.limit_disk(&machine).await.map(|()| machine)
        };
        match tokio::time::timeout(GREETING_TIMEOUT, greeting).await {
            Ok(Err(Error::Owned(_))) => Err(Error::Owned(self.id.clone())),
            Ok(outcome) => outcome,
            Err(_) => Err(Error::StartFailed(format!(
                "its guest did not answer within {GREETING_TIMEOUT:?}"
            ))),
        }
    }

    pub(super) async fn limit_disk(&self, machine: &Live) -> Result<()> {
        let settings = self.settings();
        if settings.kind.has_disk_quota() {
            machine.limit_disk(settings.disk_mb).await
        } else {
            Ok(())
        }
    }

    pub(super) async fn begin_run(
        self: &Arc<Self>,
        machine: Live,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        let record = self.record().await?;
        let mut listeners = BTreeMap::new();
        for (&port, &host_port) in &record.ports {
            match self.listen(port, host_port).await {
                Ok(listener) => drop(listeners.insert(port, listener)),
                Err(error) => {
                    tracing::warn!(sandbox = self.id, port, %error, "a port's URL could not be restored")
                }
            }
        }
        // Nobody here can ask for those without a name. They are not released either: their caller may be alive,
        // and would run them again.
        let operations = machine.welcome().operations.iter();
        let uncollected = operations.filter(|name| !name.starts_with(ANONYMOUS)).cloned().collect();
        let awake_for = Duration::try_from(Timestamp::now().duration_since(record.changed_at))
            .unwrap_or_default();

        let mut status = self.status.lock();
        self.fleet.check_attached()?;
        status.run = Some(Run {
            machine,
            ready: record.state == State::Awake,
            leaving: false,
            outdated: false,
            working: record.is_working(),
            uncollected,
            overdue: Instant::now() + self.settings().max_awake.saturating_sub(awake_for),
            listeners,
            slot,
            _supervisor: self.supervise(),
        });
        status.booting = false;
        self.note_use(&mut status);
        Ok(())
    }

    /// Closes the pipe and the ports, and hands back the slot. The guest goes on.
    pub(super) async fn end_run(&self) -> Option<OwnedSemaphorePermit> {
        let run = self.status.lock().run.take()?;
        drop(run._supervisor);
        run.machine.close();
        for listener in run.listeners.into_values() {
            listener.close().await;
        }
        run.slot
    }
}
