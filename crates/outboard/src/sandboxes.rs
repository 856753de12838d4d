//! Joins the sandbox library to the store, the journals and the repositories.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use outboard_engine::{Inbound, Observation};
use outboard_repo::{Origin, Warning, Workspaces};
use outboard_runtime::{OUTAGE_PAUSE, Runtime, SessionStore, Submission, from_store};
use outboard_sandbox::unstable::{Provisioner, Records, SandboxRecord};
use outboard_sandbox::{self as sandbox, Observer, Progress, Sandbox, SandboxEvent};
use outboard_store::{
    self as store, Change, Lease, SandboxQuery, SandboxRow, SessionRow, Status, Write,
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorCode, ErrorKind, agent::Settings, locks::Locks};

const MAX_WARNINGS: usize = 8;

/// Is told how a slow start is going.
pub(crate) type OnProgress = Box<dyn Fn(&str, Progress) + Send + Sync>;

pub(crate) struct SandboxRecords {
    store: Arc<SessionStore>,
    workspaces: Workspaces,
    on_progress: Option<OnProgress>,
    /// It owns the sandboxes, which own this.
    pub runtime: OnceLock<Weak<Runtime>>,
    /// Set once this backend resumes sessions unasked.
    pub is_recovering: OnceLock<()>,
    deleting: Locks,
    /// Those of sandboxes that have no session, and so no events to carry them.
    warnings: Mutex<HashMap<String, Vec<String>>>,
}

impl SandboxRecords {
    pub(crate) fn new(
        store: Arc<SessionStore>,
        workspaces: Workspaces,
        on_progress: Option<OnProgress>,
    ) -> Arc<Self> {
        let (runtime, is_recovering, deleting, warnings) = Default::default();
        let records =
            Self { store, workspaces, on_progress, runtime, is_recovering, deleting, warnings };
        Arc::new(records)
    }

    /// For as long as the result is held, the sandbox's writes may use the store's reserve, and none of them waits for
    /// a store that is unreachable.
    pub(crate) async fn begin_deleting(&self, sandbox: &str) -> impl Send + use<> {
        let lock = self.deleting.take(sandbox.to_owned()).await;
        let (store, sandbox) = (self.store.rows.clone(), sandbox.to_owned());
        store.open_reserve(&sandbox);
        // Removing many files outlasts one opening.
        let keep_open = async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                store.open_reserve(&sandbox);
            }
        };
        (lock, AbortOnDropHandle::<()>::new(tokio::spawn(keep_open)))
    }

    pub(crate) fn take_warnings(&self, sandbox: &str) -> Vec<String> {
        self.warnings.lock().remove(sandbox).unwrap_or_default()
    }

    fn keep_warning(&self, sandbox: &str, message: &str) {
        let mut all = self.warnings.lock();
        let kept = all.entry(sandbox.to_owned()).or_default();
        kept.retain(|earlier| earlier != message);
        kept.push(message.to_owned());
        kept.drain(..kept.len().saturating_sub(MAX_WARNINGS));
    }

    fn runtime(&self) -> sandbox::Result<Arc<Runtime>> {
        self.runtime.get().and_then(Weak::upgrade).ok_or(sandbox::Error::Detached)
    }

    /// Waits for a store that is unreachable or full, so that this fails no start and no command.
    async fn retry<T, F: Future<Output = Result<T, store::Error>>>(
        &self,
        id: &str,
        attempt: impl Fn() -> F,
    ) -> sandbox::Result<T> {
        loop {
            match attempt().await {
                Err(store::Error::Database(_) | store::Error::Full) if self.can_wait(id).await => {
                    self.pause().await?
                }
                outcome => return outcome.map_err(|error| refusal(id, error)),
            }
        }
    }

    /// A turn waits for the store in any case, while a request should fail at once. In a cluster it has failed earlier.
    async fn can_wait(&self, sandbox: &str) -> bool {
        if self.deleting.is_taken(sandbox) {
            return false;
        }
        if self.store.placement.is_shared() {
            return true;
        }
        let (Ok(runtime), Ok(tree)) = (self.runtime(), self.store.rows.tree(sandbox).await) else {
            return false;
        };
        let mut running = tree.iter().filter(|row| row.status == Status::Running);
        let is_in_turn = running.any(|row| runtime.mailboxes.is_live(&row.id));
        self.store.stats.lock().store_failures += u64::from(is_in_turn);
        is_in_turn
    }

    async fn pause(&self) -> sandbox::Result<()> {
        let pausing = self.runtime()?.mailboxes.shutdown.pausing.clone();
        let waited = pausing.run_until_cancelled(tokio::time::sleep(OUTAGE_PAUSE)).await;
        waited.ok_or(sandbox::Error::Detached)
    }

    async fn write(&self, id: &str, number: u64, change: Option<Change>) -> sandbox::Result<()> {
        let write = Write::fenced(Lease { sandbox: id.to_owned(), number }, Vec::from_iter(change));
        self.retry(id, || self.store.rows.write(write.clone())).await
    }

    async fn row(&self, record: &SandboxRecord) -> sandbox::Result<SandboxRow> {
        let row = &row_of(record, None)?;
        let place = || async move {
            let mut row = row.clone();
            self.store.placement.place(&mut row).await.map(|()| row)
        };
        self.retry(record.id(), place).await
    }

    async fn rows(&self, query: SandboxQuery) -> sandbox::Result<Vec<SandboxRow>> {
        self.store.rows.sandboxes(query).await.map_err(|error| refusal("", error))
    }

    /// The sessions that share a sandbox, the root first.
    async fn sessions_of(&self, sandbox: &str) -> sandbox::Result<Vec<SessionRow>> {
        let mut tree = self.retry(sandbox, || self.store.rows.tree(sandbox)).await?;
        tree.retain(|row| row.status != Status::Deleting);
        Ok(tree)
    }

    /// Tells the session that is the `owner`, or else the root.
    async fn notify_sessions(
        &self,
        sandbox: &str,
        observation: Observation,
        owner: Option<String>,
    ) -> sandbox::Result<()> {
        let sessions = self.sessions_of(sandbox).await?;
        if let (Observation::Warning { message, .. }, []) = (&observation, &sessions[..]) {
            self.keep_warning(sandbox, message);
        }
        let owner = sessions.iter().find(|row| Some(&row.id) == owner.as_ref());
        // A subagent that has finished takes no more steps, so its root is told of its processes too.
        let is_enough = owner.is_some_and(|row| row.parent.is_none() || row.status != Status::Idle);
        // What was lost may be the work of any subagent that is still at it.
        let is_warning = matches!(observation, Observation::Warning { .. });
        let at_work =
            sessions.iter().skip(1).filter(|row| is_warning && row.status != Status::Idle);
        let root = sessions.first().filter(|_| !is_enough);
        for session in owner.into_iter().chain(root).chain(at_work) {
            while let Err(error) = self.notify(session, observation.clone()).await {
                match error.error_code() {
                    ErrorCode::Store | ErrorCode::DiskFull if self.can_wait(sandbox).await => {
                        self.pause().await?
                    }
                    _ if error.kind() == ErrorKind::NotFound => break,
                    _ => return Err(sandbox::Error::Store(error)),
                }
            }
        }
        Ok(())
    }

    async fn notify(&self, session: &SessionRow, observation: Observation) -> Result<(), Error> {
        let (runtime, item) = (self.runtime()?, Inbound::Observed(observation));
        // Loading a session goes on with its turn, and a look at its sandbox has not asked for that.
        let stays_unloaded = session.status == Status::Running
            && !runtime.mailboxes.is_live(&session.id)
            && self.is_recovering.get().is_none();
        if !stays_unloaded {
            let submission = Submission::new(item.clone());
            match runtime.mailboxes.submit(&session.id, submission, Vec::new()).await {
                Err(error) if error.error_code() == ErrorCode::Closing => {}
                outcome => return outcome,
            }
        }
        let enqueue =
            Change::Enqueue { session: session.id.clone(), item: Submission::new(item).row() };
        self.store.write(None, vec![enqueue]).await
    }
}

#[async_trait]
impl Records for SandboxRecords {
    async fn insert(&self, record: &SandboxRecord) -> sandbox::Result<()> {
        let write = Write::new(vec![Change::CreateSandbox(self.row(record).await?)]);
        self.store.rows.write(write).await.map_err(|error| refusal(record.id(), error))
    }

    async fn load(&self, id: &str) -> sandbox::Result<Option<SandboxRecord>> {
        self.retry(id, || self.store.rows.sandbox(id)).await?.as_ref().map(record_of).transpose()
    }

    async fn claim(&self, id: &str) -> sandbox::Result<u64> {
        let lease = self.retry(id, || self.store.placement.claim(id)).await?;
        if let Some(holders) = self.store.placement.lease_holders() {
            holders.end_those_before(&lease).await;
        }
        Ok(lease.number)
    }

    /// The store frees a lease by itself once nothing under it is at work.
    fn release(&self, _: &str, _: u64) {}

    async fn confirm(&self, id: &str, lease: u64) -> sandbox::Result<()> {
        if self.store.placement.is_shared() { self.write(id, lease, None).await } else { Ok(()) }
    }

    async fn save(&self, record: &SandboxRecord, lease: u64) -> sandbox::Result<()> {
        self.write(record.id(), lease, Some(Change::SaveSandbox(self.row(record).await?))).await
    }

    /// A session outlives its sandbox, and gets a fresh one under the same id.
    async fn remove(&self, id: &str, lease: u64) -> sandbox::Result<()> {
        let Some(record) = self.load(id).await? else { return Ok(()) };
        if self.sessions_of(id).await?.is_empty() {
            self.take_warnings(id);
            let delete = Change::DeleteSandbox { id: id.to_owned() };
            return match self.write(id, lease, Some(delete)).await {
                // A first try went through, and its answer was lost.
                Err(sandbox::Error::NotFound(_)) => Ok(()),
                outcome => outcome,
            };
        }
        let replacement = record.replacement();
        self.save(&replacement, lease).await?;
        match replacement.state() {
            sandbox::State::None => Ok(()),
            state => self.observe(id, SandboxEvent::State(state)).await,
        }
    }

    async fn list(&self, after: Option<&str>, limit: usize) -> sandbox::Result<Vec<SandboxRecord>> {
        let (mut records, mut after) = (Vec::new(), after.map(str::to_owned));
        // A short page would be taken for the last.
        loop {
            let wanted = limit - records.len();
            let mut rows = self.rows(SandboxQuery::All { after, limit: wanted }).await?;
            records.extend(readable(&rows));
            if records.len() == limit || rows.len() < wanted {
                return Ok(records);
            }
            after = rows.pop().map(|row| row.id);
        }
    }

    async fn active(&self) -> sandbox::Result<Vec<SandboxRecord>> {
        Ok(readable(&self.rows(SandboxQuery::Active).await?).collect())
    }

    async fn due(&self, now: jiff::Timestamp) -> sandbox::Result<Vec<SandboxRecord>> {
        let due = SandboxQuery::Due(now.as_microsecond().cast_unsigned());
        Ok(readable(&self.rows(due).await?).collect())
    }
}

#[async_trait]
impl Observer for SandboxRecords {
    async fn observe(&self, sandbox: &str, event: SandboxEvent) -> sandbox::Result<()> {
        let (observation, owner) = match event {
            SandboxEvent::State(state) => {
                tracing::info!(sandbox, %state, "sandbox changed state");
                (Observation::SandboxState { state: state.to_string() }, None)
            }
            SandboxEvent::ProcessStarted { owner, .. }
            | SandboxEvent::ProcessExited { owner, .. }
                if owner.as_deref() == Some(outboard_harness_cli::OWNER) =>
            {
                return Ok(());
            }
            SandboxEvent::ProcessStarted { process, command, owner, .. } => {
                (Observation::ProcessStarted { process, command }, owner)
            }
            SandboxEvent::ProcessExited { process, command, exit_code, owner, .. } => {
                (Observation::ProcessExited { process, command, exit_code }, owner)
            }
            SandboxEvent::Warning { code, message, .. } => {
                (Observation::Warning { code: code.to_owned(), message }, None)
            }
            _ => return Ok(()),
        };
        self.notify_sessions(sandbox, observation, owner).await
    }

    fn progress(&self, sandbox: &str, progress: Progress) {
        self.on_progress.iter().for_each(|notify| notify(sandbox, progress.clone()));
    }
}

#[async_trait]
impl Provisioner for SandboxRecords {
    async fn provision(
        &self,
        sandbox: &Sandbox,
        seed: &serde_json::Value,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        if seed.is_null() {
            return Ok(());
        }
        let origin: Origin = serde_json::from_value(seed.clone())?;

        let root = self.sessions_of(sandbox.id()).await?.into_iter().next();
        let mut repo = None;
        if let Some(root) = root.filter(|_| origin.commit().is_some())
            && let Some(stored) =
                self.retry(sandbox.id(), || self.store.rows.settings(&root.id)).await?
        {
            repo = Settings::parse(&stored)?.agent.repo;
        }
        for warning in self.workspaces.provision(&origin, repo.as_ref(), sandbox).await? {
            self.notify_sessions(sandbox.id(), observation_of(warning), None).await?;
        }
        Ok(())
    }
}

pub(crate) fn row_of(record: &SandboxRecord, place: Option<String>) -> sandbox::Result<SandboxRow> {
    Ok(SandboxRow {
        id: record.id().to_owned(),
        state: record.state().to_string(),
        active: record.is_active(),
        expires_at: record.expires_at().map(|time| time.as_microsecond().cast_unsigned()),
        place,
        body: serde_json::to_string(record)
            .map_err(|cause| sandbox::Error::Invalid(cause.to_string()))?,
    })
}

/// A record of a later release is left to that release, and must not hold up the others.
fn readable(rows: &[SandboxRow]) -> impl Iterator<Item = SandboxRecord> {
    rows.iter().filter_map(|row| {
        let skip = |error: &_| tracing::debug!(sandbox = row.id, %error, "skipping a record");
        record_of(row).inspect_err(skip).ok()
    })
}

pub(crate) fn record_of(row: &SandboxRow) -> sandbox::Result<SandboxRecord> {
    serde_json::from_str(&row.body)
        .map_err(|cause| sandbox::Error::Records(format!("{}: {cause}", row.id)))
}

fn refusal(id: &str, error: store::Error) -> sandbox::Error {
    match error {
        store::Error::Owned | store::Error::Fenced => sandbox::Error::Owned(id.to_owned()),
        store::Error::Missing => sandbox::Error::NotFound(id.to_owned()),
        other => sandbox::Error::Store(from_store(other)),
    }
}

pub(crate) fn observation_of(Warning { code, message, .. }: Warning) -> Observation {
    Observation::Warning { code, message }
}
