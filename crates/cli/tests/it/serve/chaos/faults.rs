//! Each fault waits until there is work for it to hit, strikes, and puts the part back in order.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use outboard_testkit::{Answer, Gate, Point, PostgresServer};
use rustix::process::Signal;
use tokio::time::timeout;

use super::super::until;
use super::disk::Disk;
use super::model::Trouble;
use super::plan::Fault;
use super::processes::{self, Home, Process, signal};
use super::site::Site;
use super::user::{Harness, Persona, User};
use crate::rig::patiently;

/// A word for each thing that a fault hit.
pub(super) type Hit = Vec<String>;

pub(super) async fn strike(site: &Site, fault: Fault) -> Hit {
    site.pause(0..400).await;
    let struck = async {
        match fault {
            Fault::KillBackend
            | Fault::TerminateBackend
            | Fault::FreezeBackend
            | Fault::FreezePastLease => at_backend(site, fault).await,
            Fault::KillGuest => kill(site, fault, |process| process.is_guest).await,
            Fault::KillHarness => kill(site, fault, Process::is_harness).await,
            Fault::FillDataDisk | Fault::FillDatabaseDisk => fill(site, fault).await,
            Fault::RestartDocker => {
                let restart = async |hit| {
                    site.daemon.restart().await;
                    hit
                };
                site.outages.docker.during(aim(site, fault, |home| home.in_docker), restart).await
            }
            Fault::RestartDatabase | Fault::CrashDatabase => restart_database(site, fault).await,
            Fault::BreakStream | Fault::StallStream | Fault::SilenceStream => {
                spoil_stream(site, fault).await
            }
            Fault::LimitRate | Fault::ModelOutage | Fault::LongModelOutage => {
                trouble_provider(site, fault).await
            }
            Fault::FillFromSandbox => fill_from_sandbox(site).await,
        }
    };
    // Users give up first, and their stories say more.
    let hit = timeout(5 * site.plan.patience, struck).await;
    site.note(format_args!("{fault:?} is over"));
    hit.unwrap_or_else(|_| {
        site.surprise(format!("{fault:?} found no work to hit"));
        Hit::new()
    })
}

/// Waits until a command runs in such a sandbox, and names all that do.
async fn aim(site: &Site, fault: Fault, is_target: impl Fn(&Home) -> bool) -> Hit {
    loop {
        let hit = commands(&processes::all(), &is_target);
        if !hit.is_empty() {
            site.note(format_args!("{fault:?} hits {hit:?}"));
            return hit;
        }
        site.pause(20..60).await;
    }
}

fn commands(processes: &[Process], is_target: impl Fn(&Home) -> bool) -> Hit {
    let describe = |process: &Process| {
        let ((role, _), home) = (process.command.as_ref()?, process.home().filter(&is_target)?);
        Some(format!("{role} commands{}", if home.in_docker { " in Docker" } else { "" }))
    };
    processes.iter().filter_map(describe).collect()
}

async fn at_backend(site: &Site, fault: Fault) -> Hit {
    let (backend, mut process, sessions) = loop {
        let backend = site.choose(&site.backends.all).unwrap();
        if let Ok(process) = backend.process.try_lock()
            && let Some(sessions @ 1..) = backend.live_sessions().await
            && !commands(&processes::all(), |_| true).is_empty()
        {
            break (backend, process, sessions);
        }
        site.pause(20..60).await;
    };
    site.note(format_args!("{fault:?} hits {}, with {sessions} sessions", backend.name));
    let process = process.as_mut().unwrap();
    let pid = process.id().unwrap();
    match fault {
        Fault::KillBackend => process.kill().await.unwrap(),
        Fault::TerminateBackend => {
            signal(pid, Signal::TERM);
            let status = patiently(process.wait()).await.unwrap();
            if !status.success() {
                site.surprise(format!("SIGTERM ended {} with {status}", backend.name));
            }
        }
        _ => {
            signal(pid, Signal::STOP);
            site.pause(if fault == Fault::FreezeBackend { 100..1500 } else { 5000..8000 }).await;
            signal(pid, Signal::CONT);
        }
    }
    if matches!(fault, Fault::KillBackend | Fault::TerminateBackend) {
        *process = backend.start(site).await;
    }
    vec!["sessions at work".to_owned(); sessions]
}

/// Most victims have a command running. The others may be starting, thinking or going to sleep.
async fn kill(site: &Site, fault: Fault, is_victim: fn(&Process) -> bool) -> Hit {
    let needs_command = site.pick(0..4) > 0;
    loop {
        let all = processes::all();
        let victims = all.iter().filter(|process| is_victim(process)).filter_map(|process| {
            let home = process.home()?;
            let hit = commands(&all, |other| *other == home);
            (!needs_command || !hit.is_empty()).then_some((process.pid, home, hit))
        });
        if let Some((pid, home, hit)) = site.choose(victims) {
            signal(pid, Signal::KILL);
            site.note(format_args!("{fault:?} hits {} with {hit:?}", home.sandbox));
            site.harmed.borrow_mut().push(home.sandbox);
            return if hit.is_empty() { vec!["between commands".to_owned()] } else { hit };
        }
        site.pause(20..60).await;
    }
}

async fn fill(site: &Site, fault: Fault) -> Hit {
    let database = site.database.as_ref().filter(|_| fault == Fault::FillDatabaseDisk);
    let (disk, outage) = match database {
        Some(database) => (&database.disk, &site.outages.database),
        None => (&site.disk, &site.outages.disk),
    };
    let holds_store = database.is_some() || site.database.is_none();
    let (mut users, before) = (Vec::new(), site.refusals.get());
    let fill = async |hit: Hit| {
        let is_full = Cell::new(true);
        let keep_full = async {
            hold_full(site, disk, holds_store).await;
            if database.is_some() {
                at_database(site, PostgresServer::revive).await;
            }
            is_full.set(false);
        };
        // A store has spare room in its own files, which large messages use up.
        let press = async {
            while holds_store && is_full.get() && site.refusals.get() == before {
                let mut user =
                    User::new(site, Persona { harness: Harness::Native, in_docker: false });
                let noise: String =
                    std::iter::repeat_with(fastrand::alphanumeric).take(1 << 18).collect();
                let is_well = user.open(&format!("read {noise}")).await;
                users.push((user, is_well));
            }
        };
        tokio::join!(keep_full, press);
        hit
    };
    let mut hit =
        outage.during(aim(site, fault, |home| holds_store || !home.in_docker), fill).await;
    if holds_store {
        hit.extend(vec!["requests refused".to_owned(); site.refusals.get() - before]);
    }
    join_all(users.into_iter().map(|(user, is_well)| user.finish(is_well))).await;
    hit
}

async fn hold_full(site: &Site, disk: &Disk, holds_store: bool) {
    let before = site.refusals.get();
    let meanwhile = async {
        // There may be no backend to refuse anything, since none starts on a full disk.
        let refused = until(async || !holds_store || site.refusals.get() > before);
        let _ = timeout(Duration::from_secs(3), refused).await;
        site.pause(300..1500).await;
    };
    disk.full_while(site.pick(0..2) == 0, meanwhile).await;
    site.note("the disk has room again");
}

/// This is no outage of the disk, so it excuses nothing in any other session.
async fn fill_from_sandbox(site: &Site) -> Hit {
    let in_docker = site.pick(0..3) == 0;
    let task = site.choose(["fillbytes", "fillinodes"]).unwrap();
    // Docker's volumes are not on a small disk, so only a cap stops those.
    let disk_mb = (in_docker || site.pick(0..2) == 0).then_some(8);
    site.note(format_args!("a sandbox does {task}, with the cap {disk_mb:?}"));
    let mut user = User::new(site, Persona { harness: Harness::Native, in_docker });
    user.disk_mb = disk_mb;
    let is_well = user.open(task).await;
    user.finish(is_well).await;
    vec![format!("{task} up to {}", if disk_mb.is_some() { "its cap" } else { "the reserve" })]
}

async fn restart_database(site: &Site, fault: Fault) -> Hit {
    let restart = async |hit| {
        let is_crash = fault == Fault::CrashDatabase;
        at_database(site, if is_crash { PostgresServer::crash } else { PostgresServer::stop })
            .await;
        // Now and then for longer than a call waits for it.
        site.pause(if site.pick(0..5) == 0 { 4000..5000 } else { 0..1000 }).await;
        at_database(site, PostgresServer::start).await;
        hit
    };
    site.outages.database.during(aim(site, fault, |_| true), restart).await
}

async fn at_database(site: &Site, act: fn(&PostgresServer)) {
    let server = site.database.as_ref().unwrap().server.clone();
    tokio::task::spawn_blocking(move || act(&server)).await.unwrap();
}

async fn spoil_stream(site: &Site, fault: Fault) -> Hit {
    let points = [Point::BeforeHeaders, Point::BeforeContent, Point::Midway, Point::BeforeEnd];
    let (point, way, gate) = (site.choose(points).unwrap(), site.pick(0..4), Gate::new());
    let held = gate.clone();
    let spoil = move |answer: Answer| match (fault, way) {
        (Fault::SilenceStream, _) => answer.stall(point),
        (Fault::StallStream, 0) => answer.hold(point, &held).reset(point),
        (Fault::StallStream, _) => answer.hold(point, &held),
        (_, 0) => answer.cut(point),
        (_, 1) => answer.reset(point),
        (_, 2) => answer.stream_error(point),
        _ => Answer::status(503),
    };
    let caller = site.model.spoil(spoil).await;
    site.note(format_args!("{fault:?} hits {caller} at {point:?}, in way {way}"));
    if fault == Fault::StallStream {
        site.pause(300..2000).await;
        gate.open();
    }
    vec![format!("{caller} requests")]
}

async fn trouble_provider(site: &Site, fault: Fault) -> Hit {
    let (trouble, milliseconds) = match fault {
        Fault::LimitRate => {
            let retry_after = site.choose([None, Some(1), Some(2)]).unwrap();
            (Trouble::RateLimit { per_second: site.pick(1..5), retry_after }, 1000..3000)
        }
        _ => {
            let status = site.choose([500, 503, 529]).unwrap();
            let is_long = fault == Fault::LongModelOutage;
            (Trouble::Outage { status }, if is_long { 65_000..80_000 } else { 500..2000 })
        }
    };
    let strike = async |_| site.model.in_trouble(trouble, site.pause(milliseconds)).await;
    let refused = site.outages.model.during(aim(site, fault, |_| true), strike).await;
    refused.into_iter().map(|caller| format!("{caller} requests")).collect()
}
