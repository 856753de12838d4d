//! One backend: a real runtime, and in short what the `outboard` crate does around it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use outboard_api::Error;
use outboard_runtime::{
    PendingSession, Placement, Runtime, SessionIds, SessionStore, Shutdown, SingleNode, Submission,
    clock::now, from_store,
};
use outboard_store::{
    self as store, Change, Lease, NewSession, SandboxRow, SessionRow, Status, Store,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::agent::{self, Agent};
use crate::guest::GuestClient;
use crate::model::RandomModel;
use crate::process::Process;
use crate::store::Connection;
use crate::world::World;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The nodes whose processes exist.
pub(crate) type Nodes = Arc<Mutex<Vec<Arc<Node>>>>;

pub(crate) struct Node {
    pub process: Arc<Process>,
    pub runtime: Arc<Runtime>,
    /// Held by the fault that is stopping it.
    pub fault: tokio::sync::Mutex<()>,
    pub agent: Arc<Agent>,
    deleting: tokio::sync::Mutex<()>,
}

impl Node {
    pub(crate) async fn start(world: &Arc<World>) -> Arc<Self> {
        let process = Process::new(world);
        let rows: Arc<dyn Store> =
            Connection::open(world.database.clone(), process.id, process.clone());
        let member = match world.scenario.is_cluster {
            true => Some(outboard_cluster::Node::new(&rows, process.to_string()).await.unwrap()),
            false => None,
        };
        let placement: Arc<dyn Placement> = match &member {
            Some(member) => member.clone(),
            None => Arc::new(SingleNode(rows.clone())),
        };
        let agent = Arc::new(Agent(GuestClient::new(process.clone(), placement.clone())));
        let runtime = outboard_runtime::start(
            SessionStore::new(rows, placement),
            Shutdown::default(),
            Arc::new(RandomModel(process.clone())),
            agent.clone(),
            Arc::new(agent::hooks(&process)),
        );
        if let Some(member) = member {
            member.start(&runtime, Weak::new(), Arc::default());
            // The others embed the library, so idle leases move to and from them.
            if world.chance(70) {
                member.serve_at("http://node.invalid").await.unwrap();
            }
        }
        process.log("start", "ready");
        let (fault, deleting) = Default::default();
        let node = Arc::new(Self { process, runtime, fault, agent, deleting });
        node.runtime.mailboxes.shutdown.spawn(node.clone().run_upkeep());
        node
    }

    pub(crate) async fn create(&self, id: &str, message: Submission) -> Result<(), Error> {
        let (root, sandbox) = (id.to_owned(), format!("sandbox-{id}"));
        let sandbox_row = SandboxRow {
            id: sandbox.clone(),
            state: "none".into(),
            active: false,
            expires_at: None,
            place: None,
            body: "{}".into(),
        };
        let session_row = NewSession {
            id: root.clone(),
            parent: None,
            root: root.clone(),
            sandbox: sandbox.clone(),
            title: None,
            metadata: Vec::new(),
            settings: Some("{}".into()),
            at: now().0,
        };
        let session = PendingSession {
            lease: Lease::first(&sandbox),
            ids: SessionIds { id: root.clone(), parent: None, root, sandbox },
            agent: self.agent.clone(),
            setup: agent::setup(),
            changes: vec![Change::CreateSandbox(sandbox_row), Change::CreateSession(session_row)],
            key: None,
            warnings: Vec::new(),
        };
        self.runtime.mailboxes.create(session, Some(message), Vec::new()).await
    }

    /// The steps of `outboard`'s `session::delete`, but for the sandbox.
    pub(crate) async fn delete(&self, id: &str) -> Result<(), Error> {
        let _lock = self.deleting.lock().await;
        let Runtime { store, mailboxes, .. } = &*self.runtime;
        let row = store.rows.session(id).await.map_err(from_store)?;
        let row = row.ok_or_else(|| Error::not_found("session", id))?;
        let lease = store.placement.claim(&row.sandbox).await.map_err(from_store)?;
        let members = loop {
            let members = self.with_subagents(&row).await?;
            let unmarked = members.iter().filter(|member| member.status != Status::Deleting);
            let marks = Vec::from_iter(unmarked.map(|member| Change::SetStatus {
                session: member.id.clone(),
                status: Status::Deleting,
                summary: member.summary.clone(),
            }));
            if marks.is_empty() {
                break members;
            }
            store.write(Some(lease.clone()), marks).await?;
        };
        for member in members.iter().filter(|member| mailboxes.is_live(&member.id)) {
            let _ = mailboxes.stop(&member.id).await;
        }
        match &row.parent {
            Some(parent) => mailboxes.subagent_resumed(parent, id).await?,
            None => self.runtime.forget(id),
        }
        let deletions = members.iter().map(|it| Change::DeleteSession { session: it.id.clone() });
        store.write(None, deletions.collect()).await?;
        members.iter().for_each(|member| store.feeds.reset(&member.id));
        Ok(())
    }

    pub(crate) async fn close(&self) {
        let Runtime { store, mailboxes, .. } = &*self.runtime;
        mailboxes.shutdown.closing.cancel();
        mailboxes.shutdown.pause().await;
        store.rows.close().await;
        store.feeds.reset_all();
    }

    async fn with_subagents(&self, row: &SessionRow) -> Result<Vec<SessionRow>, Error> {
        let mut members: Vec<SessionRow> = Vec::new();
        for it in self.runtime.store.rows.tree(&row.sandbox).await.map_err(from_store)? {
            if it.id == row.id || members.iter().any(|above| it.parent.as_ref() == Some(&above.id))
            {
                members.push(it);
            }
        }
        Ok(members)
    }

    /// The loop of `outboard`'s `upkeep`, which takes over what other backends have left unfinished.
    async fn run_upkeep(self: Arc<Self>) {
        let Runtime { store, mailboxes, .. } = &*self.runtime;
        let mut departures = store.placement.departures();
        loop {
            let mut unfinished = store.rows.unfinished().await.unwrap_or_default();
            unfinished.retain(|id| !mailboxes.is_live(id));
            join_all(unfinished.iter().map(|id| self.resume(id))).await;
            match &mut departures {
                Some(departures) => drop(timeout(UPKEEP_INTERVAL, departures.changed()).await),
                None => sleep(UPKEEP_INTERVAL).await,
            }
        }
    }

    async fn resume(&self, id: &str) -> Result<(), Error> {
        let rows = &self.runtime.store.rows;
        let Ok(Some(row)) = rows.session(id).await else { return Ok(()) };
        match rows.claim(&row.sandbox).await {
            Err(store::Error::Owned) => Ok(()),
            _ if row.status == Status::Deleting => self.delete(id).await,
            _ => self.runtime.mailboxes.wake(id).await,
        }
    }
}
