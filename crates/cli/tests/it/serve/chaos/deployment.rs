//! All the parts of a run.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outboard_testkit::{PostgresServer, supplied};
use tokio::sync::Mutex;

use super::backends::Backends;
use super::checks::SessionRecord;
use super::command_log::CommandLog;
use super::daemon::Daemon;
use super::disk::Disk;
use super::model::Model;
use super::plan::{Plan, Store};

/// In memory, and seen by nothing outside the run.
pub(super) const ROOT: &str = "/run/chaos";

pub(super) struct Deployment {
    pub plan: Plan,
    pub logs: PathBuf,
    pub model: Model,
    pub command_log: CommandLog,
    pub backends: Backends,
    pub daemon: Daemon,
    /// Holds the data folders.
    pub disk: Disk,
    pub database: Option<Database>,
    pub outages: Outages,
    /// The sandbox of each guest or harness that was killed.
    pub faulted: RefCell<Vec<String>>,
    /// How many sessions have been begun.
    pub sessions: Cell<usize>,
    /// How many requests were answered with "the disk is full".
    pub refusals: Cell<usize>,
    /// Those of this round.
    pub records: RefCell<Vec<SessionRecord>>,
    /// What the backends did in this round that they never should.
    pub anomalies: RefCell<Vec<String>>,
    random: RefCell<fastrand::Rng>,
}

pub(super) struct Database {
    pub server: Arc<PostgresServer>,
    pub disk: Disk,
}

#[derive(Default)]
pub(super) struct Outages {
    pub disk: Outage,
    pub docker: Outage,
    pub database: Outage,
    pub model: Outage,
}

/// Lets one fault at a time at a part, and tells whether any did within some span.
#[derive(Default)]
pub(super) struct Outage {
    turn: Mutex<()>,
    /// Odd while it lasts.
    changes: Cell<u32>,
}

impl Deployment {
    pub(super) async fn start(plan: Plan, logs: PathBuf) -> Self {
        let root = Path::new(ROOT);
        let (model, disk) = (Model::start(plan.seed).await, Disk::mount(root.join("data"), 96));
        let daemon = Daemon::start(&plan, &logs).await;
        let database = (plan.store == Store::Postgres).then(|| {
            let (disk, bin) =
                (Disk::mount(root.join("database"), 256), supplied("OUTBOARD_TEST_POSTGRES_BIN"));
            let settings = "shared_buffers = 16MB\nmin_wal_size = 32MB\nmax_wal_size = 32MB";
            let server = PostgresServer::create_in(&disk.path, bin.as_ref(), settings).unwrap();
            Database { server: Arc::new(server), disk }
        });
        let deployment = Self {
            backends: Backends::new(plan.store),
            command_log: CommandLog::new(),
            random: RefCell::new(fastrand::Rng::with_seed(plan.seed)),
            outages: Outages::default(),
            faulted: RefCell::default(),
            sessions: Cell::default(),
            refusals: Cell::default(),
            records: RefCell::default(),
            anomalies: RefCell::default(),
            plan,
            logs,
            model,
            daemon,
            disk,
            database,
        };
        deployment.backends.start_all(&deployment).await;
        deployment
    }

    pub(super) fn pick(&self, range: Range<usize>) -> usize {
        self.random.borrow_mut().usize(range)
    }

    pub(super) fn choose<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.borrow_mut().choice(items.into_iter().collect::<Vec<_>>())
    }

    pub(super) async fn pause(&self, milliseconds: Range<usize>) {
        tokio::time::sleep(Duration::from_millis(self.pick(milliseconds) as u64)).await;
    }

    /// Adds to `faults.log`, with the time of day as the backends' logs have it.
    pub(super) fn note(&self, what: impl Display) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let [hours, minutes, seconds] = [(3600, 24), (60, 60), (1, 60)]
            .map(|(unit, most): (u64, u64)| now.as_secs() / unit % most);
        let time = format!("{hours:02}:{minutes:02}:{seconds:02}.{:03}", now.subsec_millis());
        writeln!(append_to(&self.logs.join("faults.log")), "{time} {what}").unwrap();
    }

    pub(super) fn record_anomaly(&self, what: String) {
        let mut anomalies = self.anomalies.borrow_mut();
        if !anomalies.contains(&what) {
            self.note(&what);
            anomalies.push(what);
        }
    }
}

impl Outage {
    /// Runs `fault` on what `find_target` finds, when no other fault is at this part.
    pub(super) async fn during<A, T>(
        &self,
        find_target: impl Future<Output = A>,
        fault: impl AsyncFnOnce(A) -> T,
    ) -> T {
        let _turn = self.turn.lock().await;
        let target = find_target.await;
        self.changes.update(|changes| changes + 1);
        let outcome = fault(target).await;
        self.changes.update(|changes| changes + 1);
        outcome
    }

    /// The function tells whether there has been one at any time since this call.
    pub(super) fn watch(&self) -> impl Fn() -> bool {
        let before = self.changes.get();
        move || before % 2 == 1 || self.changes.get() != before
    }
}

pub(super) fn append_to(path: &Path) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}
