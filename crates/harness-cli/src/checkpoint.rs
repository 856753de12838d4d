//! What the journal holds of a harness, so that any backend can go on where another stopped.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::protocol::ProtocolState;

/// Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checkpoint {
    /// The turn that `restarts` and the run's phase belong to.
    pub turn: u32,
    pub restarts: u32,
    pub run: Option<Run>,
    #[serde(rename = "memory")]
    pub protocol: ProtocolState,
}

/// One process of the harness.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub boot: String,
    pub process: String,
    /// The model and effort that it was started with.
    pub setup: String,
    /// All of its output before this is in the journal.
    pub offset: u64,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// It may have been sent the turn's first message.
    Offered,
    Working,
    /// It ended its turn normally, and can take the next.
    Resting,
    /// Its turn ended or went on without it, so it must be stopped.
    Abandoned,
}

impl Checkpoint {
    pub(crate) fn begin(&mut self, turn: u32) {
        (self.turn, self.restarts) = (turn, 0);
        if self.engaged().is_some() {
            self.abandon();
        }
    }

    /// A process that seems dead may only be out of reach, so it is stopped again before the next starts.
    pub(crate) fn abandon(&mut self) {
        if let Some(run) = &mut self.run {
            run.phase = Phase::Abandoned;
        }
    }

    /// The process that has been given work in this turn.
    pub(crate) fn engaged(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| matches!(run.phase, Phase::Offered | Phase::Working))
    }
}

/// The same UUID for the same name, on any backend.
pub(crate) fn uuid_of(name: &str) -> String {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&Sha256::digest(name)[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_checkpoint_is_read_and_its_process_is_not_given_another_turn() {
        let stored = json!({"turn": 2, "restarts": 1,
            "run": {"boot": "b", "process": "p1-b", "setup": "a/b ", "offset": 7, "phase": "working"},
            "memory": {"thread": "t", "is_ready": true, "turn": null}});
        let mut checkpoint: Checkpoint = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(checkpoint), stored);
        assert!(checkpoint.engaged().is_some());
        checkpoint.begin(3);
        assert_eq!((checkpoint.restarts, checkpoint.run.unwrap().phase), (0, Phase::Abandoned));
    }

    #[test]
    fn a_process_that_was_taken_for_dead_gets_no_work_and_is_still_known_in_the_next_turn() {
        let run =
            json!({"boot": "b", "process": "p1-b", "setup": "", "offset": 7, "phase": "working"});
        let mut checkpoint: Checkpoint = serde_json::from_value(json!({"run": run})).unwrap();
        checkpoint.abandon();
        assert!(checkpoint.engaged().is_none());
        checkpoint.begin(1);
        let run = checkpoint.run.unwrap();
        assert_eq!((run.process.as_str(), run.phase), ("p1-b", Phase::Abandoned));
    }
}
