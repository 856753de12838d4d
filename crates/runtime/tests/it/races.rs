//! Races that have been found, each played step by step. The simulation's invariants judge them.

use std::sync::Arc;
use std::time::Duration;

use outboard_engine::{Answer, Inbound, WhenBusy};
use outboard_runtime::{SUBAGENT, Submission};
use tokio::time::{sleep, timeout};

use crate::final_checks::unfinished_work;
use crate::node::{Node, Nodes};
use crate::world::World;

/// Seeds that give each kind of store.
const CLUSTER: u64 = 0;
const DATA_FOLDER: u64 = 1;
const ROOT: &str = "root";
const SANDBOX: &str = "sandbox-root";
const LONG: Duration = Duration::from_secs(60);

#[test]
fn a_runner_that_was_still_loading_when_its_node_won_the_lease_back_repeats_no_command() {
    play(CLUSTER, &["exec"], async |world| {
        let first = start_turn(world).await;
        wait_for(world, "call runs").await;
        kill(&first);

        let slow = Node::start(world).await;
        slow.process.slow_to_load.begin(LONG);
        sleep(Duration::from_secs(5)).await;
        assert!(slow.runtime.mailboxes.is_live(ROOT));
        world.database.remove_node(slow.process.id);

        let third = Node::start(world).await;
        wait_for(world, "rejoined command").await;
        sleep(Duration::from_secs(5)).await;
        kill(&third);

        world.database.restore_node(slow.process.id);
        slow.agent.0.request(SANDBOX, |_| ()).await.unwrap();
        sleep(LONG).await;
    });
}

#[test]
fn a_parent_whose_runner_lost_the_lease_does_not_wait_for_ever_for_an_answered_subagent() {
    play(CLUSTER, &[SUBAGENT, "write", "deploy"], async |world| {
        let frozen = start_turn(world).await;
        wait_for(world, "call runs").await;
        frozen.process.frozen.begin(Duration::from_secs(10));
        world.database.remove_node(frozen.process.id);

        let second = Node::start(world).await;
        wait_for(world, "subagent waits").await;
        kill(&second);
        wait_for(world, "fenced write").await;
        assert!(frozen.runtime.mailboxes.is_live(ROOT));

        world.database.restore_node(frozen.process.id);
        assert!(approve(&frozen).await);
        world.wait_until_none(|| unfinished_work(world, &Nodes::default())).await;
    });
}

#[test]
fn a_subagent_does_not_fail_because_it_was_loaded_under_an_older_lease_than_its_parent() {
    play(DATA_FOLDER, &[SUBAGENT, "deploy"], async |world| {
        let (first, second) = (start_turn(world).await, Node::start(world).await);
        wait_for(world, "subagent waits").await;
        sleep(Duration::from_secs(5)).await;

        first.process.slow_to_load.begin(Duration::from_secs(5));
        let take_lease = async {
            sleep(Duration::from_secs(1)).await;
            second.runtime.store.rows.claim(SANDBOX).await.unwrap();
        };
        assert!(!tokio::join!(approve(&first), take_lease).0);
        sleep(LONG).await;
        assert_eq!(world.history.lock().journals[ROOT].closed_calls.len(), 0);

        assert!(approve(&first).await);
        world.wait_until_none(|| unfinished_work(world, &Nodes::default())).await;
    });
}

/// Plays `story` with no random faults, and a model that makes these calls.
fn play(seed: u64, calls: &[&'static str], story: impl AsyncFnOnce(&Arc<World>)) {
    let report = World::run(seed, async |world| {
        world.calm.cancel();
        world.scripted_calls.lock().extend(calls);
        story(world).await;
    });
    report.assert_sound(usize::MAX, "");
}

async fn start_turn(world: &Arc<World>) -> Arc<Node> {
    let node = Node::start(world).await;
    let (text, when_busy) = ("Go.".into(), WhenBusy::Queue);
    let message = Inbound::Message { text, images: vec![], when_busy, model: None, effort: None };
    node.create(ROOT, Submission::new(message)).await.unwrap();
    node
}

/// Approves the one call that waits, and returns whether that was accepted.
async fn approve(node: &Node) -> bool {
    let waiting = node
        .process
        .world
        .history
        .lock()
        .journals
        .iter()
        .find_map(|(id, journal)| Some((id.clone(), *journal.waiting_calls.keys().next()?)));
    let (session, call) = waiting.unwrap();
    let answer = Submission::new(Inbound::Answer { call, answer: Answer::Approve });
    node.runtime.submit(&session, answer, Vec::new()).await.is_ok()
}

/// Waits until the trace has a line of this kind.
async fn wait_for(world: &World, kind: &str) {
    while !world.report.lock().kinds.contains(kind) {
        timeout(LONG, world.activity.notified()).await.expect(kind);
    }
}

/// Its leases are free at once.
fn kill(Node { process, .. }: &Node) {
    process.killed.cancel();
    process.world.database.remove_node(process.id);
}
