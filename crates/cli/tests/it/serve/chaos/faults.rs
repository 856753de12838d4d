//! Each fault waits until there is work for it to hit, takes effect, and puts the part back in order.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use outboard_testkit::{Answer, Gate, Point, PostgresServer};
use rustix::process::Signal;
use tokio::time::timeout;

use super::super::until;
use super::deployment::Deployment;
use super::disk::Disk;
use super::model::ProviderFault;
use super::plan::Fault;
use super::processes::{self, Home, Process, signal};
use super::user::{Harness, Profile, User};
use crate::test_env::in_time;

/// A word for each thing that a fault hit.
pub(super) type Hit = Vec<String>;

pub(super) async fn inject(deployment: &Deployment, fault: Fault) -> Hit {
    deployment.pause(0..400).await;
    let injected = async {
        match fault {
            Fault::KillBackend
            | Fault::TerminateBackend
            | Fault::FreezeBackend
            | Fault::FreezePastLease => at_backend(deployment, fault).await,
            Fault::KillGuest => kill(deployment, fault, |process| process.is_guest).await,
            Fault::KillHarness => kill(deployment, fault, Process::is_harness).await,
            Fault::FillDataDisk | Fault::FillDatabaseDisk => fill(deployment, fault).await,
            Fault::RestartDocker => {
                let restart = async |hit| {
                    deployment.daemon.restart().await;
                    hit
                };
                deployment
                    .outages
                    .docker
                    .during(find_target(deployment, fault, |home| home.in_docker), restart)
                    .await
            }
            Fault::RestartDatabase | Fault::CrashDatabase => {
                restart_database(deployment, fault).await
            }
            Fault::BreakStream | Fault::StallStream | Fault::SilenceStream => {
                corrupt_stream(deployment, fault).await
            }
            Fault::LimitRate | Fault::ModelOutage | Fault::LongModelOutage => {
                fail_provider(deployment, fault).await
            }
            Fault::FillFromSandbox => fill_from_sandbox(deployment).await,
        }
    };
    // Users give up first, and their records say more.
    let hit = timeout(5 * deployment.plan.stall_limit, injected).await;
    deployment.note(format_args!("{fault:?} is over"));
    hit.unwrap_or_else(|_| {
        deployment.record_anomaly(format!("{fault:?} found no work to hit"));
        Hit::new()
    })
}

/// Waits until a command runs in such a sandbox, and names all that do.
async fn find_target(
    deployment: &Deployment,
    fault: Fault,
    is_target: impl Fn(&Home) -> bool,
) -> Hit {
    loop {
        let hit = commands(&processes::all(), &is_target);
        if !hit.is_empty() {
            deployment.note(format_args!("{fault:?} hits {hit:?}"));
            return hit;
        }
        deployment.pause(20..60).await;
    }
}

fn commands(processes: &[Process], is_target: impl Fn(&Home) -> bool) -> Hit {
    let describe = |process: &Process| {
        let ((role, _), home) = (process.command.as_ref()?, process.home().filter(&is_target)?);
        Some(format!("{role} commands{}", if home.in_docker { " in Docker" } else { "" }))
    };
    processes.iter().filter_map(describe).collect()
}

async fn at_backend(deployment: &Deployment, fault: Fault) -> Hit {
    let (backend, mut process, sessions) = loop {
        let backend = deployment.choose(&deployment.backends.all).unwrap();
        if let Ok(process) = backend.process.try_lock()
            && let Some(sessions @ 1..) = backend.live_sessions().await
            && !commands(&processes::all(), |_| true).is_empty()
        {
            break (backend, process, sessions);
        }
        deployment.pause(20..60).await;
    };
    deployment.note(format_args!("{fault:?} hits {}, with {sessions} sessions", backend.name));
    let process = process.as_mut().unwrap();
    let pid = process.id().unwrap();
    match fault {
        Fault::KillBackend => process.kill().await.unwrap(),
        Fault::TerminateBackend => {
            signal(pid, Signal::TERM);
            let status = in_time(process.wait()).await.unwrap();
            if !status.success() {
                deployment.record_anomaly(format!("SIGTERM ended {} with {status}", backend.name));
            }
        }
        _ => {
            signal(pid, Signal::STOP);
            deployment
                .pause(if fault == Fault::FreezeBackend { 100..1500 } else { 5000..8000 })
                .await;
            signal(pid, Signal::CONT);
        }
    }
    if matches!(fault, Fault::KillBackend | Fault::TerminateBackend) {
        *process = backend.start(deployment).await;
    }
    vec!["sessions at work".to_owned(); sessions]
}

/// Most victims have a command running. The others may be starting, thinking or going to sleep.
async fn kill(deployment: &Deployment, fault: Fault, is_target: fn(&Process) -> bool) -> Hit {
    let needs_command = deployment.pick(0..4) > 0;
    loop {
        let all = processes::all();
        let victims = all.iter().filter(|process| is_target(process)).filter_map(|process| {
            let home = process.home()?;
            let hit = commands(&all, |other| *other == home);
            (!needs_command || !hit.is_empty()).then_some((process.pid, home, hit))
        });
        if let Some((pid, home, hit)) = deployment.choose(victims) {
            signal(pid, Signal::KILL);
            deployment.note(format_args!("{fault:?} hits {} with {hit:?}", home.sandbox));
            deployment.faulted.borrow_mut().push(home.sandbox);
            return if hit.is_empty() { vec!["between commands".to_owned()] } else { hit };
        }
        deployment.pause(20..60).await;
    }
}

async fn fill(deployment: &Deployment, fault: Fault) -> Hit {
    let database = deployment.database.as_ref().filter(|_| fault == Fault::FillDatabaseDisk);
    let (disk, outage) = match database {
        Some(database) => (&database.disk, &deployment.outages.database),
        None => (&deployment.disk, &deployment.outages.disk),
    };
    let holds_store = database.is_some() || deployment.database.is_none();
    let (mut users, before) = (Vec::new(), deployment.refusals.get());
    let fill = async |hit: Hit| {
        let is_full = Cell::new(true);
        let keep_full = async {
            hold_full(deployment, disk, holds_store).await;
            if database.is_some() {
                at_database(deployment, PostgresServer::revive).await;
            }
            is_full.set(false);
        };
        // A store has spare room in its own files, which large messages use up.
        let press = async {
            while holds_store && is_full.get() && deployment.refusals.get() == before {
                let mut user =
                    User::new(deployment, Profile { harness: Harness::Native, in_docker: false });
                let noise: String =
                    std::iter::repeat_with(fastrand::alphanumeric).take(1 << 18).collect();
                let is_ok = user.open(&format!("read {noise}")).await;
                users.push((user, is_ok));
            }
        };
        tokio::join!(keep_full, press);
        hit
    };
    let mut hit = outage
        .during(find_target(deployment, fault, |home| holds_store || !home.in_docker), fill)
        .await;
    if holds_store {
        hit.extend(vec!["requests refused".to_owned(); deployment.refusals.get() - before]);
    }
    join_all(users.into_iter().map(|(user, is_ok)| user.finish(is_ok))).await;
    hit
}

async fn hold_full(deployment: &Deployment, disk: &Disk, holds_store: bool) {
    let before = deployment.refusals.get();
    let meanwhile = async {
        // There may be no backend to refuse anything, since none starts on a full disk.
        let refused = until(async || !holds_store || deployment.refusals.get() > before);
        let _ = timeout(Duration::from_secs(3), refused).await;
        deployment.pause(300..1500).await;
    };
    disk.full_while(deployment.pick(0..2) == 0, meanwhile).await;
    deployment.note("the disk has room again");
}

/// This is no outage of the disk, so it excuses nothing in any other session.
async fn fill_from_sandbox(deployment: &Deployment) -> Hit {
    let in_docker = deployment.pick(0..3) == 0;
    let task = deployment.choose(["fillbytes", "fillinodes"]).unwrap();
    // Docker's volumes are not on a small disk, so only a cap stops those.
    let disk_mb = (in_docker || deployment.pick(0..2) == 0).then_some(8);
    deployment.note(format_args!("a sandbox does {task}, with the cap {disk_mb:?}"));
    let mut user = User::new(deployment, Profile { harness: Harness::Native, in_docker });
    user.disk_mb = disk_mb;
    let is_ok = user.open(task).await;
    user.finish(is_ok).await;
    vec![format!("{task} up to {}", if disk_mb.is_some() { "its cap" } else { "the reserve" })]
}

async fn restart_database(deployment: &Deployment, fault: Fault) -> Hit {
    let restart = async |hit| {
        let is_crash = fault == Fault::CrashDatabase;
        at_database(
            deployment,
            if is_crash { PostgresServer::crash } else { PostgresServer::stop },
        )
        .await;
        // Now and then for longer than a call waits for it.
        deployment.pause(if deployment.pick(0..5) == 0 { 4000..5000 } else { 0..1000 }).await;
        at_database(deployment, PostgresServer::start).await;
        hit
    };
    deployment.outages.database.during(find_target(deployment, fault, |_| true), restart).await
}

async fn at_database(deployment: &Deployment, act: fn(&PostgresServer)) {
    let server = deployment.database.as_ref().unwrap().server.clone();
    tokio::task::spawn_blocking(move || act(&server)).await.unwrap();
}

async fn corrupt_stream(deployment: &Deployment, fault: Fault) -> Hit {
    let points = [Point::BeforeHeaders, Point::BeforeContent, Point::Midway, Point::BeforeEnd];
    let (point, way, gate) =
        (deployment.choose(points).unwrap(), deployment.pick(0..4), Gate::new());
    let held = gate.clone();
    let corrupt = move |answer: Answer| match (fault, way) {
        (Fault::SilenceStream, _) => answer.stall(point),
        (Fault::StallStream, 0) => answer.hold(point, &held).reset(point),
        (Fault::StallStream, _) => answer.hold(point, &held),
        (_, 0) => answer.cut(point),
        (_, 1) => answer.reset(point),
        (_, 2) => answer.stream_error(point),
        _ => Answer::status(503),
    };
    let caller = deployment.model.corrupt(corrupt).await;
    deployment.note(format_args!("{fault:?} hits {caller} at {point:?}, in way {way}"));
    if fault == Fault::StallStream {
        deployment.pause(300..2000).await;
        gate.open();
    }
    vec![format!("{caller} requests")]
}

async fn fail_provider(deployment: &Deployment, fault: Fault) -> Hit {
    let (provider_fault, milliseconds) = match fault {
        Fault::LimitRate => {
            let retry_after = deployment.choose([None, Some(1), Some(2)]).unwrap();
            (
                ProviderFault::RateLimit { per_second: deployment.pick(1..5), retry_after },
                1000..3000,
            )
        }
        _ => {
            let status = deployment.choose([500, 503, 529]).unwrap();
            let is_long = fault == Fault::LongModelOutage;
            (ProviderFault::Outage { status }, if is_long { 65_000..80_000 } else { 500..2000 })
        }
    };
    let strike =
        async |_| deployment.model.with_fault(provider_fault, deployment.pause(milliseconds)).await;
    let refused =
        deployment.outages.model.during(find_target(deployment, fault, |_| true), strike).await;
    refused.into_iter().map(|caller| format!("{caller} requests")).collect()
}
