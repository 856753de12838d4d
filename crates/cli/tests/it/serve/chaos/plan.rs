//! What a run consists of.

use std::path::PathBuf;
use std::time::Duration;

use super::user::{Harness, Profile};
use crate::test_env::TIMEOUT;

pub(super) struct Plan {
    pub store: Store,
    pub seed: u64,
    pub binary: PathBuf,
    /// What takes longer is stuck, or has leaked.
    pub stall_limit: Duration,
    /// How many, in a long run. The short one has a round of each sort.
    faults: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Store {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillBackend,
    TerminateBackend,
    FreezeBackend,
    /// For long enough that the other nodes take over, which makes the thaw the hard case.
    FreezePastLease,
    KillGuest,
    KillHarness,
    FillDataDisk,
    FillDatabaseDisk,
    RestartDocker,
    RestartDatabase,
    CrashDatabase,
    BreakStream,
    StallStream,
    /// Until the backend gives up on it.
    SilenceStream,
    LimitRate,
    ModelOutage,
    /// For over a minute.
    LongModelOutage,
    /// An agent writes for as long as it can.
    FillFromSandbox,
}

/// How often each fault comes in the two sorts of round, which take turns. In the second no backend
/// restarts, since that would set a stuck session going again and close leaked descriptors.
const MIX: [(Fault, [usize; 2]); 17] = [
    (Fault::KillBackend, [8, 0]),
    (Fault::TerminateBackend, [1, 0]),
    (Fault::FreezeBackend, [1, 2]),
    (Fault::FreezePastLease, [0, 1]),
    (Fault::KillGuest, [3, 5]),
    (Fault::KillHarness, [1, 3]),
    (Fault::FillDataDisk, [1, 1]),
    (Fault::FillDatabaseDisk, [0, 1]),
    (Fault::RestartDocker, [1, 1]),
    (Fault::RestartDatabase, [0, 1]),
    (Fault::CrashDatabase, [1, 1]),
    (Fault::BreakStream, [2, 4]),
    (Fault::StallStream, [1, 2]),
    (Fault::SilenceStream, [0, 1]),
    (Fault::LimitRate, [1, 1]),
    (Fault::ModelOutage, [1, 1]),
    (Fault::FillFromSandbox, [1, 1]),
];
/// All work stands still in a long outage, so few rounds have one. An odd number gives it to both sorts.
const ROUNDS_PER_LONG_OUTAGE: usize = 5;

impl Plan {
    pub(super) fn from_environment(store: Store) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let binary = variable("OUTBOARD_CHAOS_BINARY");
        Self {
            store,
            seed: variable("OUTBOARD_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()),
            binary: binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_outboard")).into(),
            stall_limit: variable("OUTBOARD_CHAOS_PATIENCE")
                .map_or(TIMEOUT, |seconds| Duration::from_secs(seconds.parse().unwrap())),
            faults: variable("OUTBOARD_CHAOS_FAULTS").map(|faults| faults.parse().unwrap()),
        }
    }

    /// Only a long run has what takes long to prepare, or needs a machine that answers in time.
    pub(super) fn is_long(&self) -> bool {
        self.faults.is_some()
    }

    pub(super) fn rounds(&self) -> Vec<Vec<Fault>> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut left = self.faults.unwrap_or(usize::MAX);
        let round = |number: usize| {
            let mix = MIX.iter().filter(|(fault, _)| self.has(*fault));
            let repeated = |(fault, times): &(Fault, [usize; 2])| vec![*fault; times[number % 2]];
            let mut faults: Vec<_> = mix.flat_map(repeated).collect();
            // In the long run, calm comes half as often.
            faults = faults.repeat(if self.is_long() { 2 } else { 1 });
            if self.is_long() && number.is_multiple_of(ROUNDS_PER_LONG_OUTAGE) {
                faults.push(Fault::LongModelOutage);
            }
            random.shuffle(&mut faults);
            faults.truncate(left);
            left -= faults.len();
            faults
        };
        let numbers = 0..if self.is_long() { usize::MAX } else { 2 };
        numbers.map(round).take_while(|faults| !faults.is_empty()).collect()
    }

    fn has(&self, fault: Fault) -> bool {
        use Fault::{CrashDatabase, FillDatabaseDisk, FreezePastLease, RestartDatabase};
        match fault {
            FreezePastLease | FillDatabaseDisk | RestartDatabase | CrashDatabase => {
                self.store == Store::Postgres
            }
            Fault::SilenceStream => self.is_long(),
            _ => true,
        }
    }

    /// One for each user. They all work at once, each on one session after another.
    pub(super) fn profiles(&self) -> Vec<Profile> {
        let (local, docker) = if self.is_long() { (10, 4) } else { (6, 2) };
        let native = |in_docker| Profile { harness: Harness::Native, in_docker };
        let mut profiles = [vec![native(false); local], vec![native(true); docker]].concat();
        // Only from a container can a harness pass to another node.
        let in_docker = self.is_long() && self.store == Store::Postgres;
        profiles.extend(
            [Harness::ClaudeCode, Harness::Codex].map(|harness| Profile { harness, in_docker }),
        );
        profiles
    }
}

#[test]
fn a_run_has_as_many_faults_as_were_asked_for_and_the_short_one_has_every_kind() {
    let faults = |seed, faults| {
        Plan { seed, faults, ..Plan::from_environment(Store::Postgres) }.rounds().concat()
    };
    assert_eq!(faults(1, Some(1000)).len(), 1000);
    assert_eq!(faults(1, Some(1000)), faults(1, Some(1000)));
    assert_ne!(faults(1, Some(1000)), faults(2, Some(1000)));
    let absent = MIX.iter().map(|(fault, _)| *fault).filter(|it| !faults(1, None).contains(it));
    assert_eq!(absent.collect::<Vec<_>>(), [Fault::SilenceStream]);
    assert!(faults(1, Some(100)).contains(&Fault::LongModelOutage));
}
