//! Group commit: one thread drains the queue into one transaction, syncs once, and then replies.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;

use super::changes;
use super::eraser::Eraser;
use super::presence::Presence;
use super::reserve::{FIRST_STEP, Reserve};
use crate::job::{Job, Task};
use crate::{ChangeQueue, ChangedIds, Error, Result};

/// Bounds how long the first write of a group waits for the last.
const MAX_GROUP: usize = 512;

/// SQLite can't notify, so this is how often we poll for other processes' commits.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// For how long [`Shared::check`] reports a failed commit, if none succeeds meanwhile.
const FAILURE_LASTS: Duration = Duration::from_secs(10);

/// What the writer's thread shares with the store.
pub(super) struct Shared {
    pub reserve: Reserve,
    pub own_writes: Arc<ChangeQueue>,
    pub foreign_writes: watch::Sender<()>,
    last_failure: Mutex<Option<(Instant, Error)>>,
}

pub(super) fn start(
    db: Connection,
    presence: Presence,
    folder: &Path,
) -> Result<(Sender<Job>, Arc<Shared>)> {
    let reserve = Reserve::new(folder);
    let (own_writes, foreign_writes, last_failure) = Default::default();
    let shared = Arc::new(Shared { reserve, own_writes, foreign_writes, last_failure });
    let (jobs, queue) = mpsc::channel();
    let (data_version, polled_at) = (data_version(&db), Instant::now());
    let committer = Committer { db, presence, shared: shared.clone(), data_version, polled_at };
    std::thread::Builder::new()
        .name("outboard-store".into())
        .spawn(move || committer.run(&queue))
        .map_err(|cause| Error::Database(format!("cannot start its writer: {cause}")))?;
    Ok((jobs, shared))
}

impl Shared {
    pub(super) fn check(&self) -> Result<()> {
        match &*self.last_failure.lock() {
            Some((at, error)) if at.elapsed() < FAILURE_LASTS => Err(error.clone()),
            _ => self.reserve.check(),
        }
    }
}

struct Committer {
    db: Connection,
    presence: Presence,
    shared: Arc<Shared>,
    data_version: Option<i64>,
    polled_at: Instant,
}

impl Committer {
    fn run(mut self, queue: &Receiver<Job>) {
        let mut stop = None;
        let mut eraser = Eraser::new(&self.db);
        while stop.is_none() {
            self.shared.reserve.refill();
            self.poll_foreign_writes();
            eraser.step_if_due(&self.db, &self.shared.reserve);
            let first = match queue.recv_timeout(POLL_INTERVAL.min(eraser.time_to_next_step())) {
                Ok(job) => job,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            let mut group = Vec::new();
            for job in std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP) {
                match &job.task {
                    Task::Write(write) => eraser.schedule_for(write),
                    Task::Claim(_) => {}
                    Task::Stop => {
                        stop = Some(job);
                        break;
                    }
                }
                group.push(job);
            }
            if !group.is_empty() {
                let changed = ChangedIds::by(&group);
                self.commit_and_reply(group);
                self.shared.own_writes.add(changed);
            }
        }
        // First, so that erasing holds up no takeover.
        drop(self.presence);
        eraser.finish(&self.db, &self.shared.reserve);
        // `Store::close` must return only once the files are closed.
        drop(self.db);
        drop(stop);
    }

    fn commit_and_reply(&self, group: Vec<Job>) {
        let (reserve, mut step) = (&self.shared.reserve, FIRST_STEP);
        let outcome = loop {
            let outcome = self.commit(&group);
            if outcome.is_err() && !self.db.is_autocommit() {
                let _ = self.execute("ROLLBACK");
            }
            match (&outcome, &group[..]) {
                (Err(Error::Full), [job]) if reserve.release(step, reserve.purpose_of(job)) => {
                    step *= 2
                }
                _ => break outcome,
            }
        };
        match outcome {
            Ok(results) => {
                *self.shared.last_failure.lock() = None;
                group.into_iter().zip(results).for_each(|(job, result)| job.finish(result));
            }
            // A write that does not fit must not fail smaller ones, such as deletions that would free space.
            Err(Error::Full) if group.len() > 1 => {
                group.into_iter().for_each(|job| self.commit_and_reply(vec![job]));
            }
            Err(error) => {
                if matches!(error, Error::Database(_)) {
                    *self.shared.last_failure.lock() = Some((Instant::now(), error.clone()));
                }
                group.into_iter().for_each(|job| job.finish(Err(error.clone())));
            }
        }
    }

    /// The result of each job, unless the whole transaction fails.
    fn commit(&self, group: &[Job]) -> Result<Vec<Result<()>>> {
        self.execute("BEGIN IMMEDIATE")?;
        // A savepoint copies each page that it touches, and nearly every group needs none.
        let results = match group.iter().try_for_each(|job| self.apply(job)) {
            Ok(()) => vec![Ok(()); group.len()],
            Err(error) if group.len() == 1 || ends_transaction(&error) => return Err(error),
            Err(_) => {
                self.execute("ROLLBACK")?;
                self.execute("BEGIN IMMEDIATE")?;
                group.iter().map(|job| self.apply_in_savepoint(job)).collect::<Result<_, _>>()?
            }
        };
        self.execute("COMMIT")?;
        Ok(results)
    }

    fn apply(&self, job: &Job) -> Result<()> {
        match &job.task {
            Task::Write(write) => changes::apply(&self.db, &self.presence.node, write),
            Task::Claim(sandbox) => changes::claim(&self.db, &self.presence, sandbox),
            Task::Stop => Ok(()),
        }
    }

    fn apply_in_savepoint(&self, job: &Job) -> Result<Result<()>> {
        self.execute("SAVEPOINT job")?;
        let result = self.apply(job);
        match &result {
            Ok(()) => {}
            Err(error) if ends_transaction(error) => return Err(error.clone()),
            Err(_) => self.execute("ROLLBACK TO job")?,
        }
        self.execute("RELEASE job")?;
        Ok(result)
    }

    fn execute(&self, sql: &str) -> Result<()> {
        changes::execute(&self.db, sql, [])
    }

    fn poll_foreign_writes(&mut self) {
        if self.polled_at.elapsed() >= POLL_INTERVAL {
            self.polled_at = Instant::now();
            let version = data_version(&self.db);
            if std::mem::replace(&mut self.data_version, version) != version {
                self.shared.foreign_writes.send_replace(());
            }
        }
    }
}

/// After these SQLite may have ended the transaction by itself.
fn ends_transaction(error: &Error) -> bool {
    matches!(error, Error::Full | Error::Database(_))
}

/// A number that SQLite changes only when another connection commits.
fn data_version(db: &Connection) -> Option<i64> {
    db.pragma_query_value(None, "data_version", |row| row.get(0)).ok()
}
