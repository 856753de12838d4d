//! Steady traffic to the real binary, and faults while it works. `cargo xtask chaos` makes the run longer.
//!
//! A run has rounds. In each, users work while faults are injected, two at a time. Then the faults stop,
//! the users finish and delete their sessions, and the observations are checked.

mod backends;
mod checks;
mod command_log;
mod daemon;
mod deployment;
mod disk;
mod faults;
mod isolation;
mod leaks;
mod model;
mod plan;
mod processes;
mod report;
mod user;

use std::cell::{Cell, RefCell};
use std::time::Instant;

use futures_util::future::join_all;

use self::checks::{Check, Observations};
use self::deployment::Deployment;
use self::plan::{Fault, Plan, Store};
use self::report::Report;
use self::user::{Profile, User};

#[tokio::test]
async fn as_root_on_sqlite_faults_lose_nothing_repeat_nothing_and_leave_nothing() {
    run(Store::Sqlite).await;
}

#[tokio::test]
async fn as_root_on_postgres_faults_lose_nothing_repeat_nothing_and_leave_nothing() {
    run(Store::Postgres).await;
}

async fn run(store: Store) {
    let plan = Plan::from_environment(store);
    let Some(logs) = isolation::enter(&plan).await else { return };
    let deployment = Deployment::start(plan, logs).await;
    leaks::check_detection(&deployment).await;

    let (mut report, mut findings, began) = (Report::default(), Vec::new(), Instant::now());
    for (number, faults) in deployment.plan.rounds().into_iter().enumerate() {
        deployment.note(format_args!("round {number}"));
        let observations = round(&deployment, faults, &mut report).await;
        let found = checks::check_all(&observations);
        report.count(&observations);
        eprintln!("{store:?}, {:.0?}: {}", began.elapsed(), report.totals());
        if !found.is_empty() {
            let file = deployment.logs.join(format!("round-{number}.json"));
            std::fs::write(file, serde_json::to_vec_pretty(&observations).unwrap()).unwrap();
            found.iter().for_each(|finding| eprintln!("round {number}: {finding:?}"));
        }
        // What is stuck or left over would be found again in every later round.
        let is_unusable =
            found.iter().any(|(check, _)| matches!(check, Check::Stuck | Check::Leak));
        findings.extend(found);
        if is_unusable {
            break;
        }
    }
    eprintln!("\n{report}");
    let (seed, logs) = (deployment.plan.seed, deployment.logs.display());
    assert!(findings.is_empty(), "{} findings with seed {seed}; see {logs}", findings.len());
    deployment.model.server.assert_sound();
}

async fn round(deployment: &Deployment, faults: Vec<Fault>, report: &mut Report) -> Observations {
    let (faults, report) = (RefCell::new(faults), RefCell::new(report));
    let faults_are_over = Cell::new(false);
    let saboteur = async || {
        let next = || faults.borrow_mut().pop();
        while let Some(fault) = next() {
            let hit = faults::inject(deployment, fault).await;
            report.borrow_mut().add(fault, hit);
        }
    };
    let sabotage = async {
        tokio::join!(saboteur(), saboteur());
        deployment.note("calm");
        faults_are_over.set(true);
    };
    let user = async |profile: Profile| {
        while !faults_are_over.get() {
            if !User::new(deployment, profile).run(&faults_are_over).await {
                return faults.borrow_mut().clear();
            }
        }
    };
    tokio::join!(sabotage, join_all(deployment.plan.profiles().into_iter().map(user)));

    let records = deployment.records.take();
    let is_stuck = records.iter().any(|record| record.stuck.is_some());
    deployment.backends.check_alive(deployment).await;
    for refusal in deployment.model.server.refusals() {
        deployment.record_anomaly(format!("the model refused a request: {}", refusal.message));
    }
    Observations {
        leftovers: if is_stuck { Vec::new() } else { leaks::find_after_cleanup(deployment).await },
        records,
        runs: deployment.command_log.take(),
        received: deployment.model.take_received(),
        anomalies: deployment.anomalies.take(),
    }
}
