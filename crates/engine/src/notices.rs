//! What the model is told besides messages and results, and what is only observed.

use crate::{Engine, Entry, Mode, Notice, Observation, fold::Outcome, summary::shorten};

/// The most of a process's command that is repeated to the model.
pub(crate) const COMMAND_BYTES: usize = 300;

impl Notice {
    pub(crate) fn replaces(&self, other: &Self) -> bool {
        self.key.is_some() && self.key == other.key
    }
}

impl Engine {
    /// The notices that are told again after each compaction, oldest first.
    pub fn standing_notices(&self) -> impl Iterator<Item = &Notice> {
        self.state
            .sent_notices
            .iter()
            .chain(&self.state.pending_notices)
            .filter(|notice| notice.standing)
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        // Another harness has its own ways to tell its model where it is.
        if self.mode() == Mode::Supervised {
            return;
        }
        let mut newest_first = self.state.pending_notices.iter().chain(&self.state.sent_notices);
        let last = newest_first.find(|known| notice.replaces(known) || **known == notice);
        if last != Some(&notice) && !notice.text.trim().is_empty() {
            self.emit(Entry::Notice(notice));
        }
    }

    /// A notice of the engine's own, marked so that the model does not take it for the user's words.
    pub(crate) fn add_notice(&mut self, text: &str) {
        self.notify(Notice {
            key: None,
            text: format!("<notice>{text}</notice>"),
            standing: false,
        });
    }

    /// Gives the model something to answer after a reply that stopped early: providers refuse a request that ends
    /// with the model's own message.
    pub(crate) fn nudge(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::CutOff => self.add_notice(
                "Your reply was cut off at the output limit. Go on from where it stopped.",
            ),
            Outcome::Paused => {
                self.add_notice("Your reply was paused. Go on from where it stopped.")
            }
            Outcome::Empty => self
                .add_notice("Your reply was empty. Go on with the task, or say that it is done."),
            Outcome::Done | Outcome::Open | Outcome::Refused => {}
        }
    }

    pub(crate) fn send_notices(&mut self) {
        if !self.state.pending_notices.is_empty() {
            self.emit(Entry::NoticesTold);
        }
    }

    pub(crate) fn observe(&mut self, observation: Observation) {
        // A crash can keep a process out of its sandbox's record, and then nobody else reports its end.
        if matches!(&observation, Observation::SandboxState { state } if state == "asleep") {
            for running in self.state.processes.clone() {
                let (process, command) = (running.id, running.command);
                self.observe(Observation::ProcessExited { process, command, exit_code: None });
            }
        }
        let notice = match &observation {
            Observation::SandboxState { state } if self.sandbox_state() == Some(state) => return,
            Observation::McpState { server, error }
                if self.state.mcp_unavailable.get(server) == error.as_ref() =>
            {
                return;
            }
            Observation::ProcessExited { process, .. } if self.state.exited.contains(process) => {
                return;
            }
            Observation::ProcessStarted { process, .. }
                if self.state.processes.iter().any(|known| known.id == *process) =>
            {
                return;
            }
            Observation::SandboxState { state } if state == "lost" => {
                Some("The sandbox was lost, and its files and processes with it.".to_owned())
            }
            Observation::ProcessExited { process, command, exit_code } => {
                let how = exit_code
                    .map_or("was ended".to_owned(), |code| format!("exited with code {code}"));
                Some(format!(
                    "Background process {process} {how}. Its command: {}",
                    shorten(command, COMMAND_BYTES)
                ))
            }
            Observation::Warning { message, .. } => Some(message.clone()),
            _ => None,
        };
        self.emit(Entry::Observed(observation));
        if let Some(notice) = notice {
            self.add_notice(&notice);
        }
    }
}
