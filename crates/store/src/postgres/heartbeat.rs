//! Marks this node as alive, and removes dead nodes: see `migrations/001-nodes.sql`.
//!
//! It has a thread and a connection of its own, so that a busy node is not taken for a dead one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::node::Node;
use super::payload::LEFT;
use super::pool::{Pool, RETRY_INTERVAL};
use crate::job::Job;
use crate::{Commit, Error, Result};

const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Heartbeat(mpsc::UnboundedSender<Job<Command>>);

enum Command {
    Beat,
    Leave,
}

impl Heartbeat {
    pub(super) fn start(node: &Arc<Node>) -> Result<Self> {
        let (commands, queue) = mpsc::unbounded_channel();
        // A disk that stalls must not make nodes look dead.
        let pool = Pool::new(node, 1, "SET synchronous_commit = off");
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(serve(pool, queue)),
            Err(cause) => tracing::error!("cannot start the heartbeat: {cause}"),
        };
        std::thread::Builder::new()
            .name("outboard-heartbeat".into())
            .spawn(run)
            .map_err(|cause| Error::Database(format!("cannot start the heartbeat: {cause}")))?;
        Ok(Self(commands))
    }

    /// Beats now, which also stores the node's address and places.
    pub(super) fn beat(&self) -> Commit {
        Job::submit(Command::Beat, |job| self.0.send(job))
    }

    /// Frees this node's leases. If the database is unreachable, they are freed when it is found dead.
    pub(super) async fn leave(&self) {
        let _ = Job::submit(Command::Leave, |job| self.0.send(job)).await;
    }
}

async fn serve(pool: Pool, mut commands: mpsc::UnboundedReceiver<Job<Command>>) {
    let node = &pool.node;
    let (mut is_first, mut is_unreachable) = (true, false);
    let leave = loop {
        let pause = if is_unreachable { 2 * RETRY_INTERVAL } else { PERIOD };
        let reply = match tokio::time::timeout(pause, commands.recv()).await {
            Ok(Some(job)) if matches!(job.task, Command::Beat) => Some(job),
            Ok(last) => break last,
            Err(_) => None,
        };
        let sql = "SELECT pg_notify($3, dead || $4) FROM beat($1, $2) AS dead";
        let (me, first) = (node.caller(), std::mem::take(&mut is_first));
        let result = pool.run(Instant::now(), sql, &[&me, &first, &node.channel, &LEFT]).await;
        let result = result.map(|_| node.record_beat()).map_err(Error::from);
        match (&result, std::mem::replace(&mut is_unreachable, result.is_err())) {
            (Err(error), false) => tracing::warn!("{} is unreachable: {error}", node.endpoint),
            (Ok(()), true) => tracing::info!("{} is reachable again", node.endpoint),
            _ => {}
        }
        if let Some(reply) = reply {
            reply.finish(result);
        }
    };
    drop(commands);
    let sql = "WITH gone AS (DELETE FROM nodes WHERE id = $1 RETURNING id)
        SELECT pg_notify($2, id || $3) FROM gone";
    let _ = pool.run(Instant::now(), sql, &[&node.id, &node.channel, &LEFT]).await;
    drop(leave);
}
