//! Steady traffic to the real binary, and faults while it works. `cargo xtask chaos` makes the run longer.
//!
//! A run has rounds. In each, users work while faults strike, two at a time. Then the faults stop,
//! the users finish and delete their sessions, and the evidence is judged.

mod backends;
mod census;
mod daemon;
mod disk;
mod faults;
mod isolation;
mod judge;
mod model;
mod plan;
mod processes;
mod report;
mod site;
mod user;
mod witness;

use std::cell::{Cell, RefCell};
use std::time::Instant;

use futures_util::future::join_all;

use self::judge::{Check, Evidence};
use self::plan::{Fault, Plan, Store};
use self::report::Report;
use self::site::Site;
use self::user::{Persona, User};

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
    let site = Site::start(plan, logs).await;
    census::prove_that_it_sees(&site).await;

    let (mut report, mut findings, began) = (Report::default(), Vec::new(), Instant::now());
    for (number, faults) in site.plan.rounds().into_iter().enumerate() {
        site.note(format_args!("round {number}"));
        let evidence = round(&site, faults, &mut report).await;
        let found = judge::judge(&evidence);
        report.count(&evidence);
        eprintln!("{store:?}, {:.0?}: {}", began.elapsed(), report.totals());
        if !found.is_empty() {
            let file = site.logs.join(format!("round-{number}.json"));
            std::fs::write(file, serde_json::to_vec_pretty(&evidence).unwrap()).unwrap();
            found.iter().for_each(|finding| eprintln!("round {number}: {finding:?}"));
        }
        // What is stuck or left over would be found again in every later round.
        let is_spoiled = found.iter().any(|(check, _)| matches!(check, Check::Stuck | Check::Leak));
        findings.extend(found);
        if is_spoiled {
            break;
        }
    }
    eprintln!("\n{report}");
    let (seed, logs) = (site.plan.seed, site.logs.display());
    assert!(findings.is_empty(), "{} findings with seed {seed}; see {logs}", findings.len());
    site.model.server.assert_sound();
}

async fn round(site: &Site, faults: Vec<Fault>, report: &mut Report) -> Evidence {
    let (faults, report) = (RefCell::new(faults), RefCell::new(report));
    let is_calm = Cell::new(false);
    let saboteur = async || {
        let next = || faults.borrow_mut().pop();
        while let Some(fault) = next() {
            let hit = faults::strike(site, fault).await;
            report.borrow_mut().add(fault, hit);
        }
    };
    let sabotage = async {
        tokio::join!(saboteur(), saboteur());
        site.note("calm");
        is_calm.set(true);
    };
    let user = async |persona: Persona| {
        while !is_calm.get() {
            if !User::new(site, persona).converse(&is_calm).await {
                return faults.borrow_mut().clear();
            }
        }
    };
    tokio::join!(sabotage, join_all(site.plan.personas().into_iter().map(user)));

    let stories = site.stories.take();
    let is_stuck = stories.iter().any(|story| story.stuck.is_some());
    site.backends.check_alive(site).await;
    for refusal in site.model.server.refusals() {
        site.surprise(format!("the model refused a request: {}", refusal.message));
    }
    Evidence {
        leftovers: if is_stuck { Vec::new() } else { census::once_settled(site).await },
        stories,
        runs: site.witness.take(),
        heard: site.model.take_heard(),
        surprises: site.surprises.take(),
    }
}
