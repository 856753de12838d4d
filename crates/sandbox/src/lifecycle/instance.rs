use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use jiff::Timestamp;
use outboard_driver::{Driver, Profile, Settings, Target};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, Notify};

use super::{Manager, detached, gateway::Backlog, git::GitWatch, status::Status};
use crate::record::{Disk, Lifetime};
use crate::secrets::Secrets;
use crate::{Ability, Error, Result, SandboxConfig, SandboxEvent, SandboxRecord, State, last_use};

/// One sandbox's state in this process. It lives while the sandbox is awake or has a handle.
///
/// Locks are taken in the order of the fields.
pub(crate) struct Instance {
    pub id: String,
    pub manager: Arc<Manager>,
    pub workspace: String,
    pub gateway: Arc<Backlog>,
    /// Present if it has a `dir`.
    pub git: Option<Arc<GitWatch>>,
    /// Held while the sandbox changes state, so that calls to its driver never overlap.
    pub(super) transition_lock: Mutex<()>,
    /// Present while this process owns the sandbox. Held across a write and its event, which keeps events in order.
    pub(super) claim: Mutex<Option<Claim>>,
    pub(super) status: parking_lot::Mutex<Status>,
    /// Notifies the supervisor that the time to sleep may have changed.
    pub(super) changed: Notify,
    /// The record's settings, as its owner last read them.
    settings: parking_lot::Mutex<Arc<Settings>>,
    /// The lease of the latest claim.
    lease: parking_lot::Mutex<u64>,
    /// Only grows, since a value that has been replaced may still be in a file or a log.
    pub secrets: parking_lot::Mutex<Secrets>,
    /// Whether a model that works here has been shown the mask in place of a secret.
    pub has_masked: AtomicBool,
    /// A digest of the credential files that have been added to `secrets`.
    pub credentials_digest: parking_lot::Mutex<u64>,
}

/// Ownership of a record, with the record as it is stored.
pub(super) struct Claim {
    pub record: SandboxRecord,
    pub lease: u64,
    manager: Arc<Manager>,
}

impl Instance {
    pub(super) fn new(manager: Arc<Manager>, record: &SandboxRecord) -> Self {
        Self {
            id: record.id.clone(),
            secrets: manager.options.secrets.clone().into(),
            has_masked: AtomicBool::new(false),
            credentials_digest: Default::default(),
            git: GitWatch::of(&manager.context, record),
            settings: Arc::new(manager.settings(&record.config)).into(),
            manager,
            workspace: record.config.workspace().to_owned(),
            gateway: Arc::default(),
            transition_lock: Mutex::default(),
            claim: Mutex::default(),
            status: Default::default(),
            changed: Notify::new(),
            lease: Default::default(),
        }
    }

    /// Makes this a temporary sandbox, whose record is stored, or whose error is raised, at its first use.
    pub(crate) fn defer(&self, record: Result<SandboxRecord>) {
        let mut status = self.status.lock();
        (status.unstored, status.temporary) = (Some(record), true);
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    pub(super) fn set_settings(&self, config: &SandboxConfig) {
        *self.settings.lock() = Arc::new(self.manager.settings(config));
    }

    pub(super) fn add_secrets(&self, env: &BTreeMap<String, String>) {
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
        let record = self.manager.records.load(&self.id).await?;
        record.filter(|it| it.lifetime != Lifetime::Deleting).ok_or_else(|| self.not_found())
    }

    pub(crate) async fn keep(self: &Arc<Self>) -> Result<()> {
        self.transition(|this| async move {
            this.update(|record| {
                record.lifetime = Lifetime::Kept;
                record.touch(record.changed_at);
            })
            .await?;
            this.status.lock().temporary = false;
            Ok(())
        })
        .await
    }

    /// Runs a change of state as the owner, under the transition lock, and to its end even if the caller is dropped.
    pub(super) async fn transition<T, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.exclusively(|this| async move {
            this.manager.check_not_detached()?;
            this.own().await?;
            if this.record().await?.lifetime == Lifetime::Deleting {
                return Err(this.not_found());
            }
            this.check_not_foreign().await?;
            work(this).await
        })
        .await
    }

    /// Runs `work` under the transition lock. Afterwards it releases the claim, unless the sandbox is awake or temporary.
    pub(super) async fn exclusively<T, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let this = self.clone();
        detached(async move {
            let _transition = this.transition_lock.lock().await;
            let outcome = work(this.clone()).await;
            let mut claim = this.claim.lock().await;
            let mut status = this.status.lock();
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
        let records = self.manager.records.clone();
        let unstored = self.status.lock().unstored.clone();
        if let Some(record) = unstored {
            let mut record = record?;
            self.manager.ownership().mark(&mut record);
            records.insert(&record).await?;
            self.status.lock().unstored = None;
        }
        let lease = records.claim(&self.id).await?;
        let loaded =
            records.load(&self.id).await.and_then(|record| record.ok_or_else(|| self.not_found()));
        let mut record = loaded.inspect_err(|_| records.release(&self.id, lease))?;
        if !record.has_no_files() {
            // Without its driver, nothing may be changed or deleted.
            self.driver().inspect_err(|_| records.release(&self.id, lease))?;
        }
        self.add_secrets(&record.config.env);
        // The record may name no location, or one whose names have partly changed.
        let ownership = self.manager.ownership();
        let (has_moved, needs_mark) = (ownership.has_moved(&record), ownership.needs_mark(&record));
        ownership.hand_over(&mut record, ownership);
        self.set_settings(&record.config);
        *claim = Some(Claim { record, lease, manager: self.manager.clone() });
        *self.lease.lock() = lease;
        drop(claim);
        self.reconcile(has_moved).await?;
        if needs_mark { self.update(|_| {}).await } else { Ok(()) }
    }

    /// The record, as its owner.
    pub(super) async fn record(&self) -> Result<SandboxRecord> {
        Ok(self.claimed().await?.record.clone())
    }

    pub(super) async fn update(&self, change: impl FnOnce(&mut SandboxRecord)) -> Result<()> {
        self.claimed().await?.save(change).await
    }

    /// Stores a new state along with other changes, and then notifies the observer.
    pub(super) async fn enter(
        &self,
        state: State,
        change: impl FnOnce(&mut SandboxRecord),
    ) -> Result<()> {
        let mut claim = self.claimed().await?;
        let entering = claim.save(|record| {
            (record.state, record.is_replacement) = (state, false);
            record.touch(Timestamp::now());
            change(record);
        });
        entering.await?;
        self.notify(SandboxEvent::State(state)).await;
        Ok(())
    }

    /// Locks the claim. Fails unless this process owns the sandbox.
    pub(super) async fn claimed(&self) -> Result<MappedMutexGuard<'_, Claim>> {
        let claim = MutexGuard::try_map(self.claim.lock().await, Option::as_mut);
        claim.map_err(|_| self.manager.check_not_detached().err().unwrap_or(Error::OutcomeUnknown))
    }

    pub(super) fn driver(&self) -> Result<&dyn Driver> {
        self.manager.driver(self.settings().kind)
    }

    pub(crate) fn profile(&self) -> &Profile {
        self.manager.drivers.profile(self.settings().kind)
    }

    pub(super) fn target(&self, record: &SandboxRecord) -> Target {
        let mut target = Target::new(record.name(), Settings::clone(&self.settings()));
        target.fresh = record.disk == Disk::Absent;
        target.driver_data.clone_from(&record.driver_data);
        target.lease = *self.lease.lock();
        target.location.clone_from(&self.manager.ownership().location.store);
        target
    }

    /// Returns whether the observer accepted the event.
    pub(super) async fn notify(&self, event: SandboxEvent) -> bool {
        let Some(observer) = &self.manager.options.observer else { return true };
        let outcome = observer.observe(&self.id, event).await;
        if let Err(error) = &outcome {
            tracing::warn!(sandbox = self.id, %error, "the observer refused an event");
        }
        outcome.is_ok()
    }

    /// Like [`Self::notify`], for a warning, in which secrets are masked.
    pub(super) async fn warn(&self, code: &'static str, message: &str) -> bool {
        let message = self.secrets.lock().mask(message).into_owned();
        self.notify(SandboxEvent::Warning { code, message }).await
    }

    pub(super) fn not_found(&self) -> Error {
        Error::NotFound(self.id.clone())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let mut instances = self.manager.instances.lock();
        // A new instance may have replaced this one already.
        if instances.get(&self.id).is_some_and(|instance| instance.strong_count() == 0) {
            instances.remove(&self.id);
        }
    }
}

impl Claim {
    /// Changes nothing in memory unless it has been stored.
    pub(super) async fn save(&mut self, change: impl FnOnce(&mut SandboxRecord)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.manager.records.save(&record, self.lease).await?;
        if record.changed_at != self.record.changed_at
            && matches!(record.state, State::Awake | State::Asleep)
            && record.lifetime == Lifetime::Kept
            && self.manager.drivers.profile(record.kind()).supports(Ability::Durability)
        {
            last_use::write(&self.manager.context, &record).await;
        }
        self.record = record;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.manager.records.release(&self.record.id, self.lease);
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
