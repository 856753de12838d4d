//! One node's [`Store`]. As in the real ones, a writer commits in groups, and reads do not wait for it.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_store::{
    Change, ChangeQueue, ChangedIds, Cluster, ClusterEvent, Commit, Entry, Error, Lease,
    LoadedSession, Page, Receipt, SandboxQuery, SandboxRow, SessionQuery, SessionRow, Span, Status,
    Store, Write,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::{Access, Database, Link, NodeId, Session, Tables};

pub(crate) struct Connection {
    pub(super) database: Arc<Database>,
    pub(super) node: NodeId,
    pub(super) link: Arc<dyn Link>,
    jobs: mpsc::UnboundedSender<Job>,
    own_writes: Arc<ChangeQueue>,
    pub(super) events: Mutex<Option<mpsc::UnboundedReceiver<ClusterEvent>>>,
}

type Job = (Task, oneshot::Sender<Result<(), Error>>);

enum Task {
    Write(Write),
    Claim(String),
    Close,
}

impl Connection {
    pub(crate) fn open(database: Arc<Database>, node: NodeId, link: Arc<dyn Link>) -> Arc<Self> {
        let ((jobs, queue), (listener, events)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        database.listeners.lock().insert(node, listener);
        let (own_writes, events) = (Arc::default(), Mutex::new(Some(events)));
        let connection = Arc::new(Self { database, node, link, jobs, own_writes, events });
        tokio::spawn(connection.clone().run_writer(queue));
        connection
    }

    async fn run_writer(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut group = Vec::new();
        while queue.recv_many(&mut group, usize::MAX).await > 0 {
            let close = group.iter().position(|(task, _)| matches!(task, Task::Close));
            let refused = group.split_off(close.unwrap_or(group.len()));
            let results = self.commit(&group).await;
            for (index, (_, done)) in group.drain(..).enumerate() {
                let _ = done.send(results.clone().and_then(|results| results[index].clone()));
            }
            if !refused.is_empty() {
                return queue.close();
            }
        }
    }

    async fn commit(&self, group: &[Job]) -> Result<Vec<Result<(), Error>>, Error> {
        self.link.request(Access::Write).await?;
        let results = group.iter().map(|(task, _)| self.apply(task)).collect();
        self.database.notify_watchers(self.node);
        self.link.response(Access::Write).await?;
        Ok(results)
    }

    fn apply(&self, task: &Task) -> Result<(), Error> {
        let mut tables = self.database.tables.lock();
        match task {
            Task::Write(write) => {
                let result = tables.write(self.node, write);
                self.link.observe(write, &result, &tables);
                self.own_writes.add(created_by(write));
                result
            }
            Task::Claim(sandbox) => tables.claim(self.node, sandbox),
            Task::Close => Ok(()),
        }
    }

    fn submit(&self, task: Task) -> Commit {
        let (done, result) = oneshot::channel();
        let _ = self.jobs.send((task, done));
        Commit(result)
    }

    pub(super) async fn read<T>(&self, query: impl FnOnce(&Tables) -> T) -> Result<T, Error> {
        if self.jobs.is_closed() {
            return Err(Error::Closed);
        }
        self.link.request(Access::Read).await?;
        let found = query(&self.database.tables.lock());
        self.link.response(Access::Read).await?;
        Ok(found)
    }

    pub(super) async fn select<T>(
        &self,
        map: impl Fn(&Tables, &Session) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        self.read(|db| db.sessions.iter().filter_map(|session| map(db, session)).collect()).await
    }

    async fn read_span(&self, session: &str, span: Span) -> Result<Vec<Entry>, Error> {
        self.read(|db| Some(db.session(session)?.entries(span))).await?.ok_or(Error::Missing)
    }

    async fn held_lease(&self, sandbox: &str) -> Result<Option<Lease>, Error> {
        let node = self.node;
        self.read(|db| db.check_claim(node, sandbox).map(|()| db.lease_held_by(node, sandbox)))
            .await?
    }
}

#[async_trait]
impl Store for Connection {
    fn id(&self) -> &str {
        "simulated"
    }

    fn write(&self, write: Write) -> Commit {
        self.submit(Task::Write(write))
    }

    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn claim(&self, sandbox: &str) -> Result<Lease, Error> {
        if let Some(lease) = self.held_lease(sandbox).await? {
            return Ok(lease);
        }
        self.submit(Task::Claim(sandbox.to_owned())).await?;
        self.held_lease(sandbox).await?.ok_or(Error::Owned)
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRow>, Error> {
        self.read(|db| db.session(id).map(Session::to_row)).await
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Page<SessionRow>, Error> {
        let numbered = |_: &_, it: &Session| matches(&query, it).then(|| (it.number, it.to_row()));
        let mut found = self.select(numbered).await?;
        let page: Vec<_> = found.drain(found.len().saturating_sub(query.limit)..).rev().collect();
        let next = page.last().filter(|_| !found.is_empty()).map(|(number, _)| *number);
        Ok(Page { rows: page.into_iter().map(|(_, row)| row).collect(), next })
    }

    async fn tree(&self, sandbox: &str) -> Result<Vec<SessionRow>, Error> {
        self.select(|_, it| (it.row.sandbox == sandbox).then(|| it.to_row())).await
    }

    async fn settings(&self, root: &str) -> Result<Option<String>, Error> {
        self.read(|db| db.session(root)?.settings.clone()).await
    }

    async fn load(&self, id: &str) -> Result<Option<LoadedSession>, Error> {
        self.read(|db| {
            let session = db.session(id)?;
            Some(LoadedSession {
                row: session.to_row(),
                settings: db.session(&session.row.root)?.settings.clone()?,
                entries: session
                    .entries(Span::After { seq: session.snapshot - 1, limit: usize::MAX }),
                inbox: session.inbox.clone(),
                lease: db.lease_held_by(self.node, &session.row.sandbox),
            })
        })
        .await
    }

    async fn entries(&self, session: &str, span: Span) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut bytes) = (self.read_span(session, span).await?, 0);
        entries.retain(|entry| {
            let fits = bytes < Span::BYTES;
            bytes += entry.body.len();
            fits
        });
        entries.sort_by_key(|entry| entry.seq);
        Ok(entries)
    }

    async fn sizes(&self, session: &str, span: Span) -> Result<Vec<usize>, Error> {
        Ok(self.read_span(session, span).await?.iter().map(|entry| entry.body.len()).collect())
    }

    async fn unfinished(&self) -> Result<Vec<String>, Error> {
        self.select(|_, Session { row, inbox, .. }| match row.status {
            Status::Running | Status::Deleting => Some(row.id.clone()),
            Status::Idle if !inbox.is_empty() => Some(row.id.clone()),
            _ => None,
        })
        .await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>, Error> {
        self.read(|db| Some(db.receipts.get(key)?.0.clone())).await
    }

    async fn sandbox(&self, id: &str) -> Result<Option<SandboxRow>, Error> {
        self.read(|db| Some(db.sandboxes.get(id)?.row.clone())).await
    }

    async fn sandboxes(&self, query: SandboxQuery) -> Result<Vec<SandboxRow>, Error> {
        let rows = self.read(|db| db.sandboxes.clone()).await?.into_values().map(|it| it.row);
        Ok(match query {
            SandboxQuery::All { after, limit } => {
                rows.filter(|row| Some(&row.id) > after.as_ref()).take(limit).collect()
            }
            SandboxQuery::Active => rows.filter(|row| row.active).collect(),
            SandboxQuery::Due(time) => {
                rows.filter(|row| row.expires_at.is_some_and(|at| at <= time)).collect()
            }
        })
    }

    fn own_writes(&self) -> &Arc<ChangeQueue> {
        &self.own_writes
    }

    fn foreign_writes(&self) -> watch::Receiver<()> {
        let (sender, receiver) = watch::channel(());
        self.database.watchers.lock().push((self.node, sender));
        receiver
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        self.database.is_cluster.then_some(self)
    }

    async fn close(&self) {
        let _ = self.submit(Task::Close).await;
        self.database.remove_node(self.node);
    }
}

/// Less than the real stores report, since only lists read it and the runtime has none.
fn created_by(write: &Write) -> ChangedIds {
    let mut created = ChangedIds::default();
    for change in &write.changes {
        match change {
            Change::CreateSession(new) => created.sessions.insert(new.id.clone()),
            Change::CreateSandbox(row) => created.sandboxes.insert(row.id.clone()),
            _ => false,
        };
    }
    created
}

fn matches(query: &SessionQuery, Session { number, row, last_reason, .. }: &Session) -> bool {
    row.status != Status::Deleting
        && query.status.is_none_or(|status| status == row.status)
        && (query.parent.is_none() || query.parent == row.parent)
        && !(query.roots_only && row.parent.is_some())
        && query.metadata.iter().all(|label| row.metadata.contains(label))
        && (query.last_reason.is_none() || query.last_reason == *last_reason)
        && query.created_after.is_none_or(|time| row.created_at > time)
        && query.after.is_none_or(|after| *number < after)
}
