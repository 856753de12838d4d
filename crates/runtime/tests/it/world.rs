//! What all parts of one run share: its random numbers, its database and guests, and its trace.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use outboard_engine::Timestamp;
use outboard_runtime::clock;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::guest::Guest;
use crate::history::History;
use crate::store::Database;

/// How long the nodes may take to finish all work once faults have stopped.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct World {
    pub scenario: Scenario,
    pub database: Arc<Database>,
    /// By sandbox.
    pub guests: Mutex<BTreeMap<String, Guest>>,
    pub history: Mutex<History>,
    /// The tool that each of the model's next replies calls.
    pub scripted_calls: Mutex<VecDeque<&'static str>>,
    pub disk_full: Period,
    pub outage: Period,
    /// Cancelled when the users have sent all their requests. No fault begins after that.
    pub calm: CancellationToken,
    /// Notified at each line of the trace.
    pub activity: Notify,
    pub report: Mutex<Report>,
    rng: Mutex<Rng>,
    last_id: Mutex<u64>,
    start: Instant,
}

/// What the seed decides before the run begins.
#[derive(Debug)]
pub(crate) struct Scenario {
    /// Nodes on PostgreSQL, or else processes that share a data folder.
    pub is_cluster: bool,
    pub nodes: usize,
    pub has_hooks: bool,
    /// In nano-dollars.
    pub budget: Option<u64>,
    /// In percent, of requests to the store.
    pub store_fault_rate: u32,
    /// In percent, of calls of functions.
    pub panic_rate: u32,
}

/// What a run did.
#[derive(Default)]
pub(crate) struct Report {
    pub trace: Vec<String>,
    /// The kinds of the trace's lines.
    pub kinds: BTreeSet<&'static str>,
    /// The first invariant that was broken. The trace ends there.
    pub violation: Option<String>,
}

/// The time for which a fault lasts.
#[derive(Default)]
pub(crate) struct Period(Mutex<Option<Instant>>);

impl World {
    /// Runs `story` in a new world, on a paused clock.
    pub(crate) fn run(seed: u64, story: impl AsyncFnOnce(&Arc<Self>)) -> Report {
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        tokio.enable_time().start_paused(true).build().unwrap().block_on(async {
            clock::simulate(Timestamp(1_800_000_000_000_000));
            let world = Self::new(seed);
            world.log("scenario", format_args!("{:?}", world.scenario));
            story(&world).await;
            std::mem::take(&mut *world.report.lock())
        })
    }

    fn new(seed: u64) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed);
        let is_cluster = seed.is_multiple_of(2);
        let scenario = Scenario {
            is_cluster,
            nodes: if is_cluster { rng.usize(2..=3) } else { rng.usize(1..=2) },
            has_hooks: rng.u8(..3) == 0,
            budget: [None, None, Some(200_000_000), Some(10_000_000_000)][rng.usize(..4)],
            store_fault_rate: [0, 2, 2, 6][rng.usize(..4)],
            panic_rate: [0, 5, 5, 70][rng.usize(..4)],
        };
        Arc::new(Self {
            scenario,
            database: Database::new(is_cluster),
            guests: Mutex::default(),
            history: Mutex::default(),
            scripted_calls: Mutex::default(),
            disk_full: Period::default(),
            outage: Period::default(),
            calm: CancellationToken::new(),
            activity: Notify::new(),
            report: Mutex::default(),
            rng: Mutex::new(rng),
            last_id: Mutex::default(),
            start: Instant::now(),
        })
    }

    pub(crate) fn random(&self, range: Range<u64>) -> u64 {
        self.rng.lock().u64(range)
    }

    pub(crate) fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random(range))
    }

    pub(crate) fn chance(&self, percent: u32) -> bool {
        self.random(0..100) < percent.into()
    }

    /// Like [`Self::chance`], until faults stop.
    pub(crate) fn fault(&self, percent: u32) -> bool {
        !self.calm.is_cancelled() && self.chance(percent)
    }

    pub(crate) fn pick<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items = Vec::from_iter(items);
        self.rng.lock().choice(items)
    }

    /// Counts from 1.
    pub(crate) fn next_id(&self) -> u64 {
        let mut last = self.last_id.lock();
        *last += 1;
        *last
    }

    /// Sleeps, and then lets a few other tasks go first, since the clock has only milliseconds.
    pub(crate) async fn sleep(&self, duration: Duration) {
        if !duration.is_zero() {
            tokio::time::sleep(duration).await;
        }
        for _ in 0..self.random(0..3) {
            tokio::task::yield_now().await;
        }
    }

    pub(crate) fn log(&self, kind: &'static str, details: impl Display) {
        let mut report = self.report.lock();
        if report.violation.is_none() {
            let seconds = self.start.elapsed().as_secs_f64();
            report.trace.push(format!("{seconds:8.3}  {kind:<20} {details}"));
            report.kinds.insert(kind);
        }
        self.activity.notify_waiters();
    }

    /// Waits until there is no problem. One that lasts is a violation.
    pub(crate) async fn wait_until_none(&self, problem: impl Fn() -> Option<String>) {
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        while let Some(problem) = problem() {
            if Instant::now() >= deadline {
                return self.check(false, || problem);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// An assertion that does not panic, since the runtime would catch that.
    pub(crate) fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            let violation = violation();
            self.report.lock().violation.get_or_insert(violation);
        }
    }
}

impl Report {
    /// Panics with the last `lines` of the trace, if an invariant was broken.
    pub(crate) fn assert_sound(&self, lines: usize, advice: &str) {
        if let Some(violation) = &self.violation {
            let trace = self.trace[self.trace.len().saturating_sub(lines)..].join("\n");
            panic!("{trace}\n\n{violation}\n{advice}");
        }
    }
}

impl Period {
    pub(crate) fn is_active(&self) -> bool {
        self.pending_end().is_some()
    }

    pub(crate) async fn end(&self) {
        while let Some(end) = self.pending_end() {
            tokio::time::sleep_until(end).await;
        }
    }

    pub(crate) fn begin(&self, duration: Duration) {
        let mut end = self.0.lock();
        *end = (*end).max(Some(Instant::now() + duration));
    }

    fn pending_end(&self) -> Option<Instant> {
        self.0.lock().filter(|end| Instant::now() < *end)
    }
}
