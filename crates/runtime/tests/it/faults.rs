//! The faults that hit a node or the database as a whole. Those of single requests are in `process.rs` and `model.rs`.

use std::sync::Arc;
use std::time::Duration;

use outboard_store::ClusterEvent;
use tokio::time::{sleep, timeout};

use crate::node::{Node, Nodes};
use crate::world::{Period, World};

/// After this long without a heartbeat, a cluster takes a node for dead.
const SILENCE: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// Injects one fault after another, until the world is calm.
pub(crate) async fn inject(world: Arc<World>, nodes: Nodes) {
    while world.calm.run_until_cancelled(next_moment(&world)).await.is_some() {
        let Some(node) = world.pick(nodes.lock().clone()) else { continue };
        let Ok(_only_fault) = node.fault.try_lock() else { continue };
        let (process, is_cluster) = (&node.process, world.scenario.is_cluster);
        match world.random(0..9) {
            0 | 1 => kill(&node, &nodes).await,
            2 => shut_down(&node, &nodes).await,
            3 | 4 => silence(&node, "freeze", &process.frozen).await,
            5 if is_cluster => silence(&node, "partition", &process.partitioned).await,
            6 => disable_store(&world, "outage", &world.outage).await,
            7 => disable_store(&world, "full disk", &world.disk_full).await,
            _ => {
                if let Some((sandbox, guest)) = world.pick(world.guests.lock().iter_mut()) {
                    world.log("reboot", sandbox);
                    guest.reboot();
                }
            }
        }
    }
}

/// Most moments are idle, so a fault waits until something has just happened.
async fn next_moment(world: &World) {
    sleep(world.millis(200..3000)).await;
    world.activity.notified().await;
    world.sleep(world.millis(0..2)).await;
}

async fn kill(node: &Node, nodes: &Nodes) {
    let (process, world) = (&node.process, &node.process.world);
    process.log("kill", "the process ends");
    process.killed.cancel();
    // In a data folder, its lock on a file goes with it.
    let delay = if world.scenario.is_cluster { SILENCE } else { Duration::ZERO };
    let found_dead = async {
        sleep(delay).await;
        world.database.remove_node(process.id);
    };
    tokio::join!(found_dead, replace(node, nodes));
}

async fn shut_down(node: &Node, nodes: &Nodes) {
    node.process.log("shutdown", "begins");
    close(node).await;
    node.process.killed.cancel();
    replace(node, nodes).await;
}

pub(crate) async fn close(node: &Node) {
    let is_closed = timeout(CLOSE_TIMEOUT, node.close()).await.is_ok();
    node.process.world.check(is_closed, || format!("{} does not close", node.process));
}

async fn replace(node: &Node, nodes: &Nodes) {
    let world = &node.process.world;
    nodes.lock().retain(|other| other.process.id != node.process.id);
    sleep(world.millis(0..1000)).await;
    let next = Node::start(world).await;
    nodes.lock().push(next);
}

/// Keeps a node from the database, perhaps for so long that it loses its leases and comes back to find them taken.
async fn silence(node: &Node, kind: &'static str, fault: &Period) {
    let (process, world) = (&node.process, &node.process.world);
    let duration = world.millis(if world.scenario.is_cluster { 3000..9000 } else { 100..2000 });
    process.log(kind, format_args!("{duration:?}"));
    fault.begin(duration);
    if timeout(SILENCE, fault.end()).await.is_err() {
        process.log("taken for dead", "its leases are free");
        world.database.remove_node(process.id);
        fault.end().await;
    }
    process.log("back", kind);
    world.database.broadcast(None, &ClusterEvent::Gap);
    // Until its next heartbeat.
    sleep(world.millis(0..1000)).await;
    world.database.restore_node(process.id);
}

async fn disable_store(world: &World, kind: &'static str, fault: &Period) {
    let duration = world.millis(50..2500);
    world.log(kind, format_args!("{duration:?}"));
    fault.begin(duration);
    fault.end().await;
    world.database.broadcast(None, &ClusterEvent::Gap);
}
