//! One run from start to end, and the tests that make runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::followers::Followers;
use crate::node::{Node, Nodes};
use crate::users::Users;
use crate::world::World;
use crate::{faults, final_checks};

const DEFAULT_SEEDS: u64 = 24;
/// Of a failed run's trace, unless its seed was asked for.
const LINES_SHOWN: usize = 80;

/// The kinds of lines that the default seeds must have in their traces, between them.
const EXPECTED: [&str; 29] = [
    "slow write",
    "slow read",
    "failed write",
    "failed read",
    "lost answer",
    "no space",
    "outage",
    "kill",
    "shutdown",
    "freeze",
    "partition",
    "taken for dead",
    "takeover",
    "fenced write",
    "fenced by the guest",
    "reboot",
    "rejoined command",
    "stopped command",
    "unknown outcome",
    "panic",
    "parked session",
    "model retry",
    "cancelled turn",
    "turn at a limit",
    "compaction",
    "subagent waits",
    "hook",
    "repeated key",
    "two answers at once",
];

#[test]
fn random_runs_keep_every_invariant() {
    if let Some(seed) = number_in("OUTBOARD_TEST_SEED") {
        return World::run(seed, simulate).assert_sound(usize::MAX, "");
    }
    let (seeds, mut kinds) = (number_in("OUTBOARD_TEST_SEEDS"), BTreeSet::new());
    for seed in 0..seeds.unwrap_or(DEFAULT_SEEDS) {
        let report = World::run(seed, simulate);
        report.assert_sound(LINES_SHOWN, &format!("OUTBOARD_TEST_SEED={seed} repeats this run."));
        kinds.extend(report.kinds);
    }
    let missing: Vec<_> = EXPECTED.iter().filter(|kind| !kinds.contains(*kind)).collect();
    assert!(missing.is_empty(), "no run had {missing:?}");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..number_in("OUTBOARD_TEST_SEEDS").unwrap_or(4) {
        let (first, second) = (World::run(seed, simulate).trace, World::run(seed, simulate).trace);
        let difference = first.iter().zip(&second).find(|(first, second)| first != second);
        assert_eq!((difference, first.len()), (None, second.len()), "seed {seed}");
    }
}

async fn simulate(world: &Arc<World>) {
    let nodes = Nodes::default();
    for _ in 0..world.scenario.nodes {
        let node = Node::start(world).await;
        nodes.lock().push(node);
    }
    let users = Users::new(world.clone(), nodes.clone());
    let followers = Followers::new(world.clone(), nodes.clone());
    let mut background = JoinSet::new();
    background.spawn(users.clone().unblock_sessions());
    background.spawn(followers.clone().run());

    let faults = JoinSet::from_iter((0..2).map(|_| faults::inject(world.clone(), nodes.clone())));
    JoinSet::from_iter((0..3).map(|_| users.clone().send_requests())).join_all().await;
    world.calm.cancel();
    faults.join_all().await;
    world.log("calm", "all faults have ended");

    let unfinished =
        || final_checks::unfinished_work(world, &nodes).or_else(|| followers.lagging());
    world.wait_until_none(unfinished).await;
    final_checks::check_messages(world, &users.messages.lock());
    final_checks::check_order(world, &users.messages.lock());
    final_checks::check_totals(world);

    // Passes on the panic of a task that has ended.
    while background.try_join_next().map(Result::unwrap).is_some() {}
    background.shutdown().await;
    let last_nodes = std::mem::take(&mut *nodes.lock());
    for node in last_nodes {
        faults::close(&node).await;
        let (process, store) = (node.process.clone(), Arc::downgrade(&node.runtime.store));
        drop(node);
        world
            .wait_until_none(|| store.upgrade().map(|_| format!("{process} has a task left")))
            .await;
    }
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|number| number.parse().expect(variable))
}
