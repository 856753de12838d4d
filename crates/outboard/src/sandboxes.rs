//! Joins the sandbox library to the store, the journals and the repositories.

use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use outboard_engine::{Inbound, Observation};
use outboard_repo::{Origin, Warning};
use outboard_sandbox::unstable::{Provisioner, Records, SandboxRecord, ownership};
use outboard_sandbox::{self as sandbox, Observer, Progress, Sandbox, SandboxEvent};
use outboard_store::{
    self as store, Change, InboxRow, Lease, SandboxQuery, SandboxRow, SessionRow, Status, Store,
    Write,
};

use crate::agent::Settings;
use crate::backend::Backend;
use crate::cluster::{Node, OUTAGE_PAUSE};
use crate::error::from_store;
use crate::runtime::{Post, to_stored};
use crate::{Error, ErrorKind};

/// Hears how a slow start is going.
pub(crate) type OnProgress = Box<dyn Fn(&str, Progress) + Send + Sync>;

pub(crate) struct Bridge {
    pub store: Arc<dyn Store>,
    pub node: Option<Arc<Node>>,
    pub backend: OnceLock<Weak<Backend>>,
    pub on_progress: Option<OnProgress>,
}

impl Bridge {
    fn backend(&self) -> sandbox::Result<Arc<Backend>> {
        self.backend.get().and_then(Weak::upgrade).ok_or(sandbox::Error::Detached)
    }

    /// Waits for a store that is away or full, so that its trouble fails no start and no command.
    async fn patiently<T, F: Future<Output = Result<T, store::Error>>>(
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

    /// A turn waits for the store in any case, while a request is better told. A node tells it beforehand.
    async fn can_wait(&self, sandbox: &str) -> bool {
        if self.backend().is_ok_and(|backend| backend.is_deleting(sandbox)) {
            return false;
        }
        if self.node.is_some() {
            return true;
        }
        let (Ok(backend), Ok(tree)) = (self.backend(), self.store.tree(sandbox).await) else {
            return false;
        };
        let is_in_turn = tree
            .iter()
            .any(|row| row.status == Status::Running && backend.runners.is_live(&row.id));
        backend.stats.lock().store_failures += u64::from(is_in_turn);
        is_in_turn
    }

    async fn pause(&self) -> sandbox::Result<()> {
        let pausing = self.backend()?.pausing.clone();
        let waited = pausing.run_until_cancelled(tokio::time::sleep(OUTAGE_PAUSE)).await;
        waited.ok_or(sandbox::Error::Detached)
    }

    async fn write(&self, id: &str, number: u64, change: Option<Change>) -> sandbox::Result<()> {
        let write = Write::fenced(Lease { sandbox: id.to_owned(), number }, Vec::from_iter(change));
        self.patiently(id, || self.store.write(write.clone())).await
    }

    async fn row(&self, record: &SandboxRecord) -> sandbox::Result<SandboxRow> {
        let Some(node) = &self.node else { return row_of(record, None) };
        let sandboxes = self.backend()?.sandboxes.clone();
        row_of(record, self.patiently(record.id(), || node.place_of(record, &sandboxes)).await?)
    }

    async fn query(&self, query: SandboxQuery) -> sandbox::Result<Vec<SandboxRecord>> {
        Ok(readable(&self.rows(query).await?).collect())
    }

    async fn rows(&self, query: SandboxQuery) -> sandbox::Result<Vec<SandboxRow>> {
        self.store.sandboxes(query).await.map_err(|error| refusal("", error))
    }

    /// The sessions that share a sandbox, the root first.
    async fn users_of(&self, sandbox: &str) -> sandbox::Result<Vec<SessionRow>> {
        let mut tree = self.patiently(sandbox, || self.store.tree(sandbox)).await?;
        tree.retain(|row| row.status != Status::Deleting);
        Ok(tree)
    }

    /// Tells the session that is the `owner`, or else the root.
    async fn tell_users(
        &self,
        sandbox: &str,
        observation: Observation,
        owner: Option<String>,
    ) -> sandbox::Result<()> {
        let users = self.users_of(sandbox).await?;
        if let (Observation::Warning { message, .. }, []) = (&observation, &users[..]) {
            self.backend()?.unheard_warnings.add(sandbox, message);
        }
        let owner = users.iter().find(|row| Some(&row.id) == owner.as_ref());
        // A subagent that has finished takes no more steps, so its root hears of its processes too.
        let is_enough = owner.is_some_and(|row| row.parent.is_none() || row.status != Status::Idle);
        // What was lost may be the work of any subagent that is still at it.
        let is_warning = matches!(observation, Observation::Warning { .. });
        let at_work = users.iter().skip(1).filter(|row| is_warning && row.status != Status::Idle);
        for session in owner.into_iter().chain(users.first().filter(|_| !is_enough)).chain(at_work)
        {
            while let Err(error) = self.tell(session, observation.clone()).await {
                match error.code() {
                    "store" | "disk_full" if self.can_wait(sandbox).await => self.pause().await?,
                    _ if error.kind() == ErrorKind::NotFound => break,
                    _ => return Err(sandbox::Error::Store(error)),
                }
            }
        }
        Ok(())
    }

    async fn tell(&self, session: &SessionRow, observation: Observation) -> Result<(), Error> {
        let (backend, item) = (self.backend()?, Inbound::Observed(observation));
        // Loading a session goes on with its turn, and a look at its sandbox has not asked for that.
        let is_unattended = session.status == Status::Running
            && !backend.runners.is_live(&session.id)
            && backend.upkeep.get().is_none();
        if !is_unattended {
            match backend.post(&session.id, Post::new(item.clone())).await {
                Err(error) if error.code() == "closing" => {}
                told => return told,
            }
        }
        let item = InboxRow { body: to_stored(&item), id: Post::new(item).item.id };
        let enqueue = Change::Enqueue { session: session.id.clone(), item };
        self.store.write(Write::new(vec![enqueue])).await.map_err(from_store)
    }
}

#[async_trait]
impl Records for Bridge {
    async fn insert(&self, record: &SandboxRecord) -> sandbox::Result<()> {
        let write = Write::new(vec![Change::CreateSandbox(self.row(record).await?)]);
        self.store.write(write).await.map_err(|error| refusal(record.id(), error))
    }

    async fn load(&self, id: &str) -> sandbox::Result<Option<SandboxRecord>> {
        self.patiently(id, || self.store.sandbox(id)).await?.as_ref().map(record_of).transpose()
    }

    async fn claim(&self, id: &str) -> sandbox::Result<u64> {
        let backend = self.backend();
        let claim = || async {
            match &backend {
                Ok(backend) => backend.claim(id).await,
                // A temporary sandbox may be deleted after its backend has gone.
                Err(_) => self.store.claim(id).await,
            }
        };
        let lease = self.patiently(id, claim).await?;
        if let Some(node) = &self.node {
            node.tenures.end_those_before(&lease).await;
        }
        Ok(lease.number)
    }

    /// The store frees a lease by itself once nothing under it is at work.
    fn release(&self, _: &str, _: u64) {}

    async fn confirm(&self, id: &str, lease: u64) -> sandbox::Result<()> {
        if self.node.is_some() { self.write(id, lease, None).await } else { Ok(()) }
    }

    async fn save(&self, record: &SandboxRecord, lease: u64) -> sandbox::Result<()> {
        self.write(record.id(), lease, Some(Change::SaveSandbox(self.row(record).await?))).await
    }

    /// A session outlives its sandbox, and gets a fresh one under the same id.
    async fn remove(&self, id: &str, lease: u64) -> sandbox::Result<()> {
        let Some(record) = self.load(id).await? else { return Ok(()) };
        if self.users_of(id).await?.is_empty() {
            self.backend().iter().for_each(|backend| drop(backend.unheard_warnings.take(id)));
            let delete = Change::DeleteSandbox { id: id.to_owned() };
            return match self.write(id, lease, Some(delete)).await {
                // A first try went through, and its answer was lost.
                Err(sandbox::Error::NotFound(_)) => Ok(()),
                outcome => outcome,
            };
        }
        let renewed = record.renewed();
        self.save(&renewed, lease).await?;
        match renewed.state() {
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
        self.query(SandboxQuery::Active).await
    }

    async fn due(&self, now: jiff::Timestamp) -> sandbox::Result<Vec<SandboxRecord>> {
        self.query(SandboxQuery::Due(now.as_microsecond().cast_unsigned())).await
    }
}

#[async_trait]
impl Observer for Bridge {
    async fn observe(&self, sandbox: &str, event: SandboxEvent) -> sandbox::Result<()> {
        let (observation, owner) = match event {
            SandboxEvent::State(state) => {
                tracing::info!(sandbox, %state, "sandbox changed state");
                (Observation::SandboxState { state: state.to_string() }, None)
            }
            SandboxEvent::ProcessStarted { owner, .. }
            | SandboxEvent::ProcessExited { owner, .. }
                if owner.as_deref() == Some(crate::harness::OWNER) =>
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
        self.tell_users(sandbox, observation, owner).await
    }

    fn progress(&self, sandbox: &str, progress: Progress) {
        self.on_progress.iter().for_each(|tell| tell(sandbox, progress.clone()));
    }
}

#[async_trait]
impl Provisioner for Bridge {
    async fn provision(
        &self,
        sandbox: &Sandbox,
        seed: &serde_json::Value,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        if seed.is_null() {
            return Ok(());
        }
        let origin: Origin = serde_json::from_value(seed.clone())?;
        let backend = self.backend()?;
        let root = self.users_of(sandbox.id()).await?.into_iter().next();
        let mut repo = None;
        if let Some(root) = root.filter(|_| origin.commit().is_some())
            && let Some(stored) =
                self.patiently(sandbox.id(), || self.store.settings(&root.id)).await?
        {
            repo = Settings::parse(&stored)?.agent.repo;
        }
        for warning in backend.workspaces.provision(&origin, repo.as_ref(), sandbox).await? {
            self.tell_users(sandbox.id(), observation_of(warning), None).await?;
        }
        Ok(())
    }
}

/// The row of a sandbox that this backend is about to make.
pub(crate) async fn placed_row(
    backend: &Backend,
    record: &SandboxRecord,
) -> Result<SandboxRow, Error> {
    let place = match &backend.node {
        Some(node) => node.place_of(record, &backend.sandboxes).await.map_err(from_store)?,
        None => None,
    };
    let mut record = record.clone();
    ownership(&backend.sandboxes).mark(&mut record);
    Ok(row_of(&record, place)?)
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

pub(crate) fn from_repo(error: outboard_repo::Error) -> Error {
    let kind = match error {
        outboard_repo::Error::Sandbox(error) => return error.into(),
        outboard_repo::Error::TooLarge { .. } => ErrorKind::TooLarge,
        _ if matches!(error.code(), "git_missing" | "workspace_failed") => ErrorKind::Dependency,
        _ if matches!(error.code(), "push_rejected" | "push_incomplete" | "nothing_to_push") => {
            ErrorKind::Conflict
        }
        _ if error.is_bad_input() => ErrorKind::Invalid,
        _ => ErrorKind::Dependency,
    };
    Error::new(kind, error.code(), error.to_string())
}
