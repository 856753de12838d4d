//! Finding a guest that is already running: after a broken connection, or in a new process.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hyper_util::client::proxy::matcher::Matcher;
use jiff::Timestamp;
use outboard_driver::{Cap, Connection, machine::Machine};
use outboard_guest::protocol::{ANONYMOUS, Hello, Request};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Instance, status::Run};
use crate::egress::{Egress, Policy};
use crate::link::Link;
use crate::record::Disk;
use crate::{Error, Network, Result, SandboxRecord, State};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The delays between attempts to reach a guest.
const RETRY_DELAYS_MS: [u64; 6] = [20, 100, 400, 1000, 2000, 4000];

impl Instance {
    /// The machine of the running guest, if there is one. Never starts a sandbox.
    pub(crate) async fn running(self: &Arc<Self>) -> Result<Option<Arc<dyn Machine>>> {
        let has_run = {
            let status = self.status.lock();
            if let Some(run) = status.usable() {
                return Ok(Some(run.machine.clone()));
            }
            if status.booting {
                return Ok(None);
            }
            status.run.is_some()
        };
        self.manager.check_not_detached()?;
        if !has_run && !self.load().await?.state.is_running() {
            return Ok(None);
        }
        self.transition(|this| async move { this.reconnect().await }).await
    }

    /// Makes the record and this process agree with what really runs. A guest that has died leaves it asleep.
    pub(super) async fn reconnect(self: &Arc<Self>) -> Result<Option<Arc<dyn Machine>>> {
        let known = self.set_stopping(false);
        self.changed.notify_one();
        if let Some(machine) = known.as_ref().filter(|machine| !machine.is_closed()) {
            return Ok(Some(machine.clone()));
        }
        let record = self.record().await?;
        if !record.state.is_running() {
            return Ok(None);
        }
        // It is unknown how far a dead process got with creating or provisioning, so that starts again.
        let is_worth_finding = known.is_some() || record.disk >= Disk::Provisioned;
        let found = if is_worth_finding { self.find_guest(&record).await? } else { None };
        let Some(machine) = found else {
            // The write fails if another process has taken over, and then the sandbox must be left alone.
            self.update(|_| {}).await?;
            self.shut_down().await?;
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
        let slot = self.end_run().await.or_else(|| self.manager.free_slot());
        self.begin_run(machine.clone(), slot).await?;
        Ok(Some(machine))
    }

    /// `None` if no guest runs, or if it is of no use: it does not answer, or speaks another version.
    async fn find_guest(&self, record: &SandboxRecord) -> Result<Option<Arc<dyn Machine>>> {
        let (driver, target) = (self.driver()?, self.target(record));
        let mut delays = RETRY_DELAYS_MS.into_iter();
        loop {
            let if_last_attempt = match self.as_owner(driver.connect(&target)).await {
                Ok(None) | Err(Error::Lost) => return Ok(None),
                Ok(Some(connection)) => match self.handshake(connection).await {
                    Ok(machine) => return Ok(Some(machine)),
                    Err(error @ Error::Owned(_)) => return Err(error),
                    Err(error) => {
                        tracing::warn!(sandbox = self.id, %error, "the guest did not answer");
                        let Error::Disconnected(_) = error else { return Ok(None) };
                        Ok(None)
                    }
                },
                Err(error @ Error::Owned(_)) => return Err(error),
                Err(error) => Err(error),
            };
            let Some(delay) = delays.next() else { return if_last_attempt };
            tokio::time::sleep(Duration::from_millis(delay)).await;
            self.manager.check_not_detached()?;
        }
    }

    pub(super) async fn handshake(&self, connection: Connection) -> Result<Arc<dyn Machine>> {
        let (lease, env) = {
            let claim = self.claimed().await?;
            (claim.lease, super::instance::command_env(&claim.record.config))
        };
        let handshake = async {
            let machine: Arc<dyn Machine> = match connection {
                Connection::Pipe(pipe) => {
                    let network = &self.settings().network;
                    let hello = Hello { lease, env, proxy: *network != Network::Direct };
                    let egress =
                        Egress::new(Policy::of(network)?).with_upstream(Matcher::from_env());
                    Arc::new(Link::connect(pipe, hello, egress, self.gateway.sink()).await?)
                }
                Connection::Direct(machine) => {
                    machine.ask(&Request::SetEnv(env)).await.map(|()| machine)?
                }
            };
            self.limit_disk(&*machine).await.map(|()| machine)
        };
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Err(Error::Owned(_))) => Err(Error::Owned(self.id.clone())),
            Ok(outcome) => outcome,
            Err(_) => Err(Error::StartFailed(format!(
                "its guest did not answer within {HANDSHAKE_TIMEOUT:?}"
            ))),
        }
    }

    pub(super) async fn limit_disk(&self, machine: &dyn Machine) -> Result<()> {
        if self.profile().disk_mb != Cap::Adjustable {
            return Ok(());
        }
        match machine.ask(&Request::LimitDisk(self.settings().disk_mb)).await {
            // The guest of an earlier release refuses it. Its commands go on, and the cap holds from the next boot.
            Err(Error::Failed(_)) if !machine.is_closed() => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn begin_run(
        self: &Arc<Self>,
        machine: Arc<dyn Machine>,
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
        // This process cannot collect anonymous operations. It does not release them either: their caller may be
        // alive, and would run them again.
        let operations = machine.welcome().operations.iter();
        let uncollected = operations.filter(|name| !name.starts_with(ANONYMOUS)).cloned().collect();
        let awake_for = Duration::try_from(Timestamp::now().duration_since(record.changed_at))
            .unwrap_or_default();

        let mut status = self.status.lock();
        self.manager.check_not_detached()?;
        status.run = Some(Run {
            machine,
            idle_since: Instant::now(),
            ready: record.state == State::Awake,
            is_stopping: false,
            outdated: false,
            working: record.is_working(),
            uncollected,
            awake_deadline: Instant::now() + self.settings().max_awake.saturating_sub(awake_for),
            listeners,
            slot,
            _supervisor: self.supervise(),
        });
        status.booting = false;
        self.reset_idle_timer(&mut status);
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
