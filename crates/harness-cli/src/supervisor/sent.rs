//! Which lines a process has been sent.

use std::collections::{HashMap, HashSet};

/// The harness's output decides when lines get another name, and each try may wait in memory.
const MAX_TRIES: u32 = 4;

#[derive(Default)]
pub(super) struct Sent {
    names: HashSet<String>,
    /// By the part of a name that is before its first dot.
    tries: HashMap<String, u32>,
}

impl Sent {
    /// Returns false if the name is known, or is one try too many.
    pub(super) fn insert(&mut self, name: String) -> bool {
        if self.names.contains(&name) {
            return false;
        }
        if let Some((message, _)) = name.split_once('.') {
            let tries = self.tries.entry(message.to_owned()).or_default();
            if *tries == MAX_TRIES {
                return false;
            }
            *tries += 1;
        }
        self.names.insert(name)
    }
}

#[cfg(test)]
mod tests {
    use outboard_engine::MessageRef;
    use outboard_models::Api;

    use super::*;
    use crate::codex::Codex;
    use crate::fuzz::model;
    use crate::protocol::{Instruction, Launch, Protocol, ProtocolState};

    #[test]
    fn a_steer_is_sent_to_four_turns_of_codex_at_most_and_can_still_start_its_own() {
        let model = model(Api::Responses);
        let launch = Launch { model, effort: None, instructions: "", session: "c" };
        let mut sent = Sent::default();
        let mut sends = |uuid: &str, turn: Option<&str>| {
            let memory =
                ProtocolState { thread: None, is_ready: true, turn: turn.map(str::to_owned) };
            let offer = MessageRef { id: "a", text: "Hello.", images: &[] };
            let mut all =
                Codex.write(&memory, &launch, Instruction::Take(vec![(uuid.to_owned(), offer)]));
            sent.insert(all.remove(0).name)
        };
        let outcomes = ["1", "1", "2", "3.a", "4", "5", "6.a"].map(|turn| sends("u", Some(turn)));
        assert_eq!(outcomes, [true, false, true, true, true, false, false]);
        assert!(sends("v", Some("6.a")));
        assert!(sends("u", None));
        assert!(!sends("u", None));
    }
}
