//! Clients that follow a session from its start, and reconnect to any node when their stream ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_api::{Error, ErrorKind, Event, Update};
use outboard_engine::event_of;
use outboard_runtime::Follower;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::node::{Node, Nodes};
use crate::world::World;

pub(crate) struct Followers {
    world: Arc<World>,
    nodes: Nodes,
    /// By session, the `seq` of the last event that its follower has seen, until that learns of its deletion.
    positions: Mutex<BTreeMap<String, u64>>,
}

impl Followers {
    pub(crate) fn new(world: Arc<World>, nodes: Nodes) -> Arc<Self> {
        Arc::new(Self { world, nodes, positions: Mutex::default() })
    }

    /// Follows more and more sessions, until they are deleted.
    pub(crate) async fn run(self: Arc<Self>) {
        let (world, mut tasks) = (&self.world, JoinSet::new());
        while !world.calm.is_cancelled() {
            sleep(world.millis(0..2500)).await;
            let session = world.pick(world.history.lock().journals.keys().cloned());
            if let Some(session) = session.filter(|it| !self.positions.lock().contains_key(it)) {
                self.positions.lock().insert(session.clone(), 0);
                tasks.spawn(self.clone().follow(session));
            }
        }
        tasks.join_all().await;
    }

    /// A session whose follower has yet to see its last event, or its deletion.
    pub(crate) fn lagging(&self) -> Option<String> {
        let mut positions = self.positions.lock().clone().into_iter();
        let lagging = positions.find(|(session, seen)| {
            let is_deleted = self.world.history.lock().journals[session].is_deleted;
            is_deleted || self.stored_event_after(session, *seen).is_some()
        });
        lagging.map(|(session, seen)| format!("the follower of {session} is stuck at {seen}"))
    }

    async fn follow(self: Arc<Self>, session: String) {
        loop {
            sleep(self.world.millis(1..300)).await;
            let Some(node) = self.world.pick(self.nodes.lock().clone()) else { continue };
            node.process.log("follow", format_args!("{session:.10}"));
            let Some(Err(error)) = node.process.serve(self.read_stream(&node, &session)).await
            else {
                continue;
            };
            node.process.log("stream ends", format_args!("{session:.10} ({})", error.code()));
            if error.kind() == ErrorKind::NotFound {
                let is_deleted = self.world.history.lock().journals[&session].is_deleted;
                self.world.check(is_deleted, || format!("a follower did not find {session}"));
                self.positions.lock().remove(&session);
                return;
            }
        }
    }

    async fn read_stream(&self, node: &Node, session: &str) -> Result<(), Error> {
        let mut seen = self.positions.lock()[session];
        let mut follower = Follower::new(node.runtime.store.clone(), session.to_owned(), seen);
        loop {
            let update = follower.next().await?;
            node.process.scheduled().await;
            let Update::Event(event) = update else { continue };
            let expected = self.stored_event_after(session, seen);
            self.world.check(expected.as_ref() == Some(&*event), || {
                format!("after {seen}, a follower saw {event:?}, but the journal has {expected:?}")
            });
            seen = event.seq;
            self.positions.lock().insert(session.to_owned(), seen);
        }
    }

    fn stored_event_after(&self, session: &str, seq: u64) -> Option<Event> {
        let history = self.world.history.lock();
        let mut records = history.journals[session].records.iter().skip(seq as usize);
        records.find_map(|record| event_of(session, record.clone()))
    }
}
