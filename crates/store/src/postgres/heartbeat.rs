//! Shows that this node lives, and finds the nodes that don't: see `migrations/001-nodes.sql`.
//!
//! It has a thread and a connection of its own, so that a busy node is not taken for a dead one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::node::Node;
use super::payload::LEFT;
use super::pool::{Pool, RETRY};
use crate::{Commit, Error};

const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Heartbeat {
    orders: mpsc::UnboundedSender<(Order, Done)>,
}

type Done = oneshot::Sender<Result<(), Error>>;

enum Order {
    Beat,
    Leave,
}

impl Heartbeat {
    pub(super) fn start(node: &Arc<Node>) -> Result<Self, Error> {
        let (orders, queue) = mpsc::unbounded_channel();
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
        Ok(Self { orders })
    }

    /// Beats now, which also stores what the node has announced.
    pub(super) fn beat(&self) -> Commit {
        self.order(Order::Beat)
    }

    /// Frees this node's leases. If the database is away, they are freed when it is found dead.
    pub(super) async fn leave(&self) {
        let _ = self.order(Order::Leave).await;
    }

    fn order(&self, order: Order) -> Commit {
        let (done, result) = oneshot::channel();
        let _ = self.orders.send((order, done));
        Commit(result)
    }
}

async fn serve(pool: Pool, mut orders: mpsc::UnboundedReceiver<(Order, Done)>) {
    let node = &pool.node;
    let (mut is_first, mut is_away) = (true, false);
    let leaver = loop {
        let pause = if is_away { 2 * RETRY } else { PERIOD };
        let asker = match tokio::time::timeout(pause, orders.recv()).await {
            Ok(Some((Order::Beat, done))) => Some(done),
            Ok(last) => break last,
            Err(_) => None,
        };
        let sql = "SELECT pg_notify($3, dead || $4) FROM beat($1, $2) AS dead";
        let (me, first) = (node.caller(), std::mem::take(&mut is_first));
        let beaten = pool.run(Instant::now(), sql, &[&me, &first, &node.channel, &LEFT]).await;
        let beaten = beaten.map(|_| node.note_beat()).map_err(Error::from);
        match (&beaten, std::mem::replace(&mut is_away, beaten.is_err())) {
            (Err(error), false) => tracing::warn!("{} is away: {error}", node.endpoint),
            (Ok(()), true) => tracing::info!("{} is back", node.endpoint),
            _ => {}
        }
        if let Some(asker) = asker {
            let _ = asker.send(beaten);
        }
    };
    drop(orders);
    let sql = "WITH gone AS (DELETE FROM nodes WHERE id = $1 RETURNING id)
        SELECT pg_notify($2, id || $3) FROM gone";
    let _ = pool.run(Instant::now(), sql, &[&node.id, &node.channel, &LEFT]).await;
    drop(leaver);
}
