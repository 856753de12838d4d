use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use jiff::Timestamp;
use tokio::sync::{Mutex, Notify};

use super::{Fleet, detached, gateway::Backlog, git::GitWatch, status::Status};
use crate::{
    Error, Kind, Result, SandboxConfig, SandboxEvent, SandboxRecord, State,
    config::Resolved,
    drivers::{Driver, Target},
    last_use,
    record::{Disk, Lifetime},
    secrets::Secrets,
};

/// One sandbox, as this process knows it. It lives while the sandbox is awake or has a handle.
///
/// Locks are taken in the order of the fields.
pub(crate) struct Cell {
    pub id: String,
    pub fleet: Arc<Fleet>,
    pub workspace: String,
    pub gateway: Arc<Backlog>,
    /// Present if it has a `dir`.
    pub git: Option<Arc<GitWatch>>,
    /// Held while the sandbox changes state, so that calls to its driver never overlap.
    pub(super) turn: Mutex<()>,
    /// Present while this process owns the sandbox. Held across a write and its event, which keeps events in order.
    pub(super) claim: Mutex<Option<Claim>>,
    pub(super) status: parking_lot::Mutex<Status>,
    /// Tells the supervisor that the time to sleep may have changed.
    pub(super) changed: Notify,
    /// Those of the record, as it was last read by its owner.
    settings: parking_lot::Mutex<Arc<Resolved>>,
    /// That of the latest claim.
    lease: parking_lot::Mutex<u64>,
    /// Only grows, since a value that has been replaced may still be in a file or a log.
    pub secrets: parking_lot::Mutex<Secrets>,
    /// Whether a model that works here has been shown the mask in place of a secret.
    pub has_masked: AtomicBool,
    /// Of the credential files that `secrets` has been filled from.
    pub credentials_digest: parking_lot::Mutex<u64>,
}

/// Ownership of a record, with the record as it is stored.
pub(super) struct Claim {
    pub record: SandboxRecord,
    pub lease: u64,
    fleet: Arc<Fleet>,
}

impl Cell {
    pub(super) fn new(fleet: Arc<Fleet>, record: &SandboxRecord) -> Self {
        Self {
            id: record.id.clone(),
            secrets: fleet.secrets.clone().into(),
            has_masked: AtomicBool::new(false),
            credentials_digest: Default::default(),
            git: GitWatch::of(&fleet.site, record),
            fleet,
            settings: Arc::new(Resolved::new(&record.config)).into(),
            workspace: record.config.workspace().to_owned(),
            gateway: Arc::default(),
            turn: Mutex::default(),
            claim: Mutex::default(),
            status: parking_lot::Mutex::new(Status::new()),
            changed: Notify::new(),
            lease: Default::default(),
        }
    }

    /// Makes this a temporary sandbox, whose record is stored, or whose error is raised, at its first use.
    pub(crate) fn defer(&self, record: Result<SandboxRecord>) {
        let mut status = self.status.lock();
        (status.unstored, status.temporary) = (Some(record), true);
    }

    pub(crate) fn settings(&self) -> Arc<Resolved> {
        self.settings.lock().clone()
    }

    pub(super) fn adopt_settings(&self, config: &SandboxConfig) {
        *self.settings.lock() = Arc::new(Resolved::new(config));
    }

    pub(super) fn learn_secrets(&self, env: &BTreeMap<String, String>) {
        let mut secrets = self.secrets.lock();
        env.iter().for_each(|(name, value)| secrets.add_named(name, value));
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.status.lock().temporary
    }

    /// The record as it is stored, whoever owns it.
    pub(crate) async fn load(&self) -> Result<SandboxRecord> {
        if let Some(record) = self.status.lock().unstored.clone() {
            return record;
        }
        let record = self.fleet.records.load(&self.id).await?;
        record
            .filter(|record| record.lifetime != Lifetime::Deleting)
            .ok_or_else(|| self.not_found())
    }

    pub(crate) async fn keep(self: &Arc<Self>) -> Result<()> {
        self.transition(|cell| async move {
            cell.update(|record| {
                record.lifetime = Lifetime::Kept;
                record.touch(record.changed_at);
            })
            .await?;
            cell.status.lock().temporary = false;
            Ok(())
        })
        .await
    }

    /// Runs a change of state as the owner: alone, and to its end even if the caller goes away.
    pub(super) async fn transition<T, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.exclusively(|cell| async move {
            cell.fleet.check_attached()?;
            cell.own().await?;
            if cell.record().await?.lifetime == Lifetime::Deleting {
                return Err(cell.not_found());
            }
            cell.check_not_foreign().await?;
            work(cell).await
        })
        .await
    }

    /// Takes this sandbox's turn, and afterwards lets go of a sandbox that is not awake.
    pub(super) async fn exclusively<T, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let cell = self.clone();
        detached(async move {
            let _turn = cell.turn.lock().await;
            let outcome = work(cell.clone()).await;
            let mut claim = cell.claim.lock().await;
            let mut status = cell.status.lock();
            status.booting = false;
            if matches!(outcome, Err(Error::Owned(_))) {
                (status.run, *claim) = (None, None);
            } else if status.run.is_none() && !status.temporary {
                *claim = None;
            }
            outcome
        })
        .await
    }

    pub(super) async fn own(&self) -> Result<()> {
        let mut claim = self.claim.lock().await;
        if claim.is_some() {
            return Ok(());
        }
        let records = self.fleet.records.clone();
        let unstored = self.status.lock().unstored.clone();
        if let Some(record) = unstored {
            let mut record = record?;
            self.fleet.site.ownership().mark(&mut record);
            records.insert(&record).await?;
            self.status.lock().unstored = None;
        }
        let lease = records.claim(&self.id).await?;
        let loaded =
            records.load(&self.id).await.and_then(|record| record.ok_or_else(|| self.not_found()));
        let mut record = loaded.inspect_err(|_| records.release(&self.id, lease))?;
        self.learn_secrets(&record.config.env);
        // The record may name no location, or one whose names have partly changed.
        let ownership = self.fleet.site.ownership();
        let (has_moved, needs_mark) = (ownership.has_moved(&record), ownership.needs_mark(&record));
        ownership.hand_over(&mut record, ownership);
        self.adopt_settings(&record.config);
        *claim = Some(Claim { record, lease, fleet: self.fleet.clone() });
        *self.lease.lock() = lease;
        drop(claim);
        self.catch_up(has_moved).await?;
        if needs_mark { self.update(|_| {}).await } else { Ok(()) }
    }

    /// The record, as its owner.
    pub(super) async fn record(&self) -> Result<SandboxRecord> {
        Ok(self.owned(&mut *self.claim.lock().await)?.record.clone())
    }

    pub(super) async fn update(&self, change: impl FnOnce(&mut SandboxRecord)) -> Result<()> {
        self.owned(&mut *self.claim.lock().await)?.save(change).await
    }

    /// Stores a new state along with other changes, and then announces it.
    pub(super) async fn enter(
        &self,
        state: State,
        change: impl FnOnce(&mut SandboxRecord),
    ) -> Result<()> {
        let mut claim = self.claim.lock().await;
        self.owned(&mut claim)?
            .save(|record| {
                (record.state, record.renewed) = (state, false);
                record.touch(Timestamp::now());
                change(record);
            })
            .await?;
        self.fleet.tell(&self.id, SandboxEvent::State(state)).await;
        Ok(())
    }

    pub(super) fn owned<'a>(&self, claim: &'a mut Option<Claim>) -> Result<&'a mut Claim> {
        claim
            .as_mut()
            .ok_or_else(|| self.fleet.check_attached().err().unwrap_or(Error::OutcomeUnknown))
    }

    pub(super) fn driver(&self) -> Result<Arc<dyn Driver>> {
        self.fleet.driver(self.settings().kind)
    }

    pub(super) fn target(&self, record: &SandboxRecord) -> Target {
        Target {
            id: record.name().to_owned(),
            settings: Resolved::clone(&self.settings()),
            layout: None,
            fresh: record.disk == Disk::Absent,
            instance: record.instance.clone(),
            lease: *self.lease.lock(),
        }
    }

    pub(super) fn not_found(&self) -> Error {
        Error::NotFound(self.id.clone())
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        let mut cells = self.fleet.cells.lock();
        // A successor may have taken the place already.
        if cells.get(&self.id).is_some_and(|cell| cell.strong_count() == 0) {
            cells.remove(&self.id);
        }
    }
}

impl Claim {
    /// Changes nothing in memory unless it has been stored.
    pub(super) async fn save(&mut self, change: impl FnOnce(&mut SandboxRecord)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.fleet.records.save(&record, self.lease).await?;
        if record.changed_at != self.record.changed_at
            && matches!(record.state, State::Awake | State::Asleep)
            && record.lifetime == Lifetime::Kept
            && record.config.kind != Some(Kind::Memory)
        {
            last_use::write(&self.fleet.site, &record).await;
        }
        self.record = record;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.fleet.records.release(&self.record.id, self.lease);
    }
}

/// The variables that the guest is given for commands.
pub(super) fn command_env(config: &SandboxConfig) -> Vec<(String, String)> {
    let mut env = config.env.clone();
    // Husky fails all of `npm install` if it cannot write its hooks, and no commit here would run them.
    if config.dir.is_some() && config.git_writable != Some(true) {
        env.entry("HUSKY".into()).or_insert("0".into());
    }
    env.into_iter().collect()
}
