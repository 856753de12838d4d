//! Group commit: one thread drains the queue into one transaction, syncs once, and then answers.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{oneshot, watch};

use super::changes;
use super::eraser::Eraser;
use super::presence::Presence;
use super::reserve::{FIRST_STEP, Purpose, Reserve};
use crate::{ChangeQueue, ChangedIds, Commit, Error, Write};

/// Bounds how long the first write of a group waits for the last.
const GROUP: usize = 512;

/// SQLite can't notify, so this is how often we look for other processes' commits.
const LOOK_OUT: Duration = Duration::from_millis(200);

/// For how long a failed commit counts against the store, if none succeeds meanwhile.
const FAILURE_LASTS: Duration = Duration::from_secs(10);

pub(super) struct Writer {
    pub(super) health: Arc<Health>,
    jobs: Sender<Job>,
    foreign_writes: watch::Sender<()>,
    pub(super) own_writes: Arc<ChangeQueue>,
}

pub(super) struct Health {
    pub reserve: Reserve,
    failure: Mutex<Option<(Instant, Error)>>,
}

struct Job {
    task: Task,
    done: oneshot::Sender<Result<(), Error>>,
}

enum Task {
    Write(Write),
    Claim(String),
    Stop,
}

impl Job {
    fn write(&self) -> Option<&Write> {
        if let Task::Write(write) = &self.task { Some(write) } else { None }
    }
}

impl Health {
    pub(super) fn check(&self) -> Result<(), Error> {
        match &*self.failure.lock() {
            Some((at, error)) if at.elapsed() < FAILURE_LASTS => Err(error.clone()),
            _ => self.reserve.check(),
        }
    }
}

impl Writer {
    pub(super) fn start(
        connection: Connection,
        presence: Presence,
        reserve: Reserve,
    ) -> Result<Self, Error> {
        let health = Arc::new(Health { reserve, failure: Mutex::default() });
        let shared = health.clone();
        let (jobs, queue) = mpsc::channel();
        let foreign_writes = watch::Sender::new(());
        let lookout = Lookout::new(&connection, foreign_writes.clone());
        let own_writes = Arc::<ChangeQueue>::default();
        let written = own_writes.clone();
        std::thread::Builder::new()
            .name("outboard-store".into())
            .spawn(move || serve(connection, presence, &queue, lookout, &written, &shared))
            .map_err(|cause| Error::Database(format!("cannot start its writer: {cause}")))?;
        Ok(Self { health, jobs, foreign_writes, own_writes })
    }

    pub(super) fn foreign_writes(&self) -> watch::Receiver<()> {
        self.foreign_writes.subscribe()
    }

    pub(super) fn write(&self, write: Write) -> Commit {
        self.submit(Task::Write(write))
    }

    pub(super) fn claim(&self, sandbox: &str) -> Commit {
        self.submit(Task::Claim(sandbox.to_owned()))
    }

    pub(super) async fn stop(&self) {
        let _ = self.submit(Task::Stop).await;
    }

    fn submit(&self, task: Task) -> Commit {
        let (done, result) = oneshot::channel();
        // A stopped writer drops the job, which `Commit` reports as `Closed`.
        let _ = self.jobs.send(Job { task, done });
        Commit(result)
    }
}

fn serve(
    connection: Connection,
    presence: Presence,
    queue: &Receiver<Job>,
    mut lookout: Lookout,
    written: &ChangeQueue,
    health: &Health,
) {
    let mut stop = None;
    let mut eraser = Eraser::new(&connection);
    while stop.is_none() {
        health.reserve.refill();
        lookout.look(&connection);
        eraser.step_if_due(&connection, &health.reserve);
        let first = match queue.recv_timeout(LOOK_OUT.min(eraser.time_to_next_step())) {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        let mut group = Vec::new();
        for job in std::iter::once(first).chain(queue.try_iter()).take(GROUP) {
            if matches!(job.task, Task::Stop) {
                stop = Some(job.done);
                break;
            }
            if let Task::Write(write) = &job.task {
                eraser.notice(write);
            }
            group.push(job);
        }
        if !group.is_empty() {
            let changed = ChangedIds::by(group.iter().filter_map(Job::write));
            settle(&connection, &presence, health, group);
            written.add(changed);
        }
    }
    // First, so that erasing holds up no takeover.
    drop(presence);
    eraser.finish(&connection, &health.reserve);
    // Whoever asked for the stop hears of it only once the files are let go.
    drop(connection);
    drop(stop);
}

fn settle(connection: &Connection, presence: &Presence, health: &Health, group: Vec<Job>) {
    let (reserve, mut step) = (&health.reserve, FIRST_STEP);
    let is_urgent = |job: &Job| match &job.task {
        Task::Write(write) => reserve.is_urgent(write),
        Task::Claim(sandbox) => reserve.is_open_to(sandbox),
        Task::Stop => false,
    };
    let purpose = |job| if is_urgent(job) { Purpose::Urgent } else { Purpose::Ordinary };
    let outcome = loop {
        let outcome = commit(connection, presence, &group);
        if outcome.is_err() && !connection.is_autocommit() {
            let _ = run(connection, "ROLLBACK");
        }
        match (&outcome, &group[..]) {
            (Err(Error::Full), [job]) if reserve.release(step, purpose(job)) => step *= 2,
            _ => break outcome,
        }
    };
    match &outcome {
        Ok(_) => *health.failure.lock() = None,
        Err(error @ Error::Database(_)) => {
            *health.failure.lock() = Some((Instant::now(), error.clone()))
        }
        Err(_) => {}
    }
    match outcome {
        Ok(results) => {
            for (job, result) in group.into_iter().zip(results) {
                let _ = job.done.send(result);
            }
        }
        // A write that does not fit must not take smaller ones down with it, such as the
        // deletions that would make room.
        Err(Error::Full) if group.len() > 1 => {
            group.into_iter().for_each(|job| settle(connection, presence, health, vec![job]));
        }
        Err(error) => {
            for job in group {
                let _ = job.done.send(Err(error.clone()));
            }
        }
    }
}

fn commit(
    connection: &Connection,
    presence: &Presence,
    group: &[Job],
) -> Result<Vec<Result<(), Error>>, Error> {
    let apply = |job: &Job| match &job.task {
        Task::Write(write) => changes::apply(connection, presence.node(), write),
        Task::Claim(sandbox) => changes::claim(connection, presence, sandbox),
        Task::Stop => Ok(()),
    };
    run(connection, "BEGIN IMMEDIATE")?;
    // A savepoint copies each page that it touches, and nearly every group needs none.
    let results = match group.iter().try_for_each(apply) {
        Ok(()) => vec![Ok(()); group.len()],
        Err(error) if group.len() == 1 || ends_transaction(&error) => return Err(error),
        Err(_) => {
            run(connection, "ROLLBACK")?;
            run(connection, "BEGIN IMMEDIATE")?;
            let apart = group.iter().map(|job| undone_if_refused(connection, || apply(job)));
            apart.collect::<Result<_, _>>()?
        }
    };
    run(connection, "COMMIT")?;
    Ok(results)
}

fn undone_if_refused(
    connection: &Connection,
    apply: impl FnOnce() -> Result<(), Error>,
) -> Result<Result<(), Error>, Error> {
    run(connection, "SAVEPOINT job")?;
    let result = apply();
    match &result {
        Ok(()) => {}
        Err(error) if ends_transaction(error) => return Err(error.clone()),
        Err(_) => run(connection, "ROLLBACK TO job")?,
    }
    run(connection, "RELEASE job")?;
    Ok(result)
}

/// After these SQLite may have ended the transaction by itself.
fn ends_transaction(error: &Error) -> bool {
    matches!(error, Error::Full | Error::Database(_))
}

fn run(connection: &Connection, sql: &str) -> Result<(), Error> {
    connection.prepare_cached(sql)?.execute([])?;
    Ok(())
}

/// Watches a number that SQLite changes only when another connection commits.
struct Lookout {
    version: Option<i64>,
    looked: Instant,
    changed: watch::Sender<()>,
}

impl Lookout {
    fn new(connection: &Connection, changed: watch::Sender<()>) -> Self {
        Self { version: Self::version(connection), looked: Instant::now(), changed }
    }

    fn look(&mut self, connection: &Connection) {
        if self.looked.elapsed() < LOOK_OUT {
            return;
        }
        self.looked = Instant::now();
        let version = Self::version(connection);
        if std::mem::replace(&mut self.version, version) != version {
            self.changed.send_replace(());
        }
    }

    fn version(connection: &Connection) -> Option<i64> {
        connection.pragma_query_value(None, "data_version", |row| row.get(0)).ok()
    }
}
