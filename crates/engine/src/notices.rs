//! Notices, which the model reads besides messages and results, and the observations that cause some of them.

use crate::{
    Engine, Entry, Mode, Notice, Observation,
    fold::{Outcome, State},
    summary::shorten,
};

/// The most of a process's command that is repeated to the model.
pub(crate) const COMMAND_BYTES: usize = 300;

impl Notice {
    /// Tagged, so that the model does not take it for the user's words.
    pub fn tagged(text: &str) -> Self {
        Self { key: None, text: format!("<notice>{text}</notice>"), standing: false }
    }

    pub(crate) fn replaces(&self, other: &Self) -> bool {
        self.key.is_some() && self.key == other.key
    }
}

impl Engine {
    /// The notices that are told again after each compaction, oldest first.
    pub fn standing_notices(&self) -> impl Iterator<Item = &Notice> {
        self.state.sent_notices.iter().chain(&self.state.pending_notices).filter(|it| it.standing)
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        // A supervised harness writes its own prompts.
        if self.mode() == Mode::Supervised {
            return;
        }
        let mut newest_first = self.state.pending_notices.iter().chain(&self.state.sent_notices);
        let last = newest_first.find(|known| notice.replaces(known) || **known == notice);
        if last != Some(&notice) && !notice.text.trim().is_empty() {
            self.emit(Entry::Notice(notice));
        }
    }

    /// Gives the model something to answer after a reply that stopped early: providers refuse a request that ends
    /// with the model's own message.
    pub(crate) fn ask_to_continue(&mut self, outcome: Outcome) {
        let text = match outcome {
            Outcome::CutOff => {
                "Your reply was cut off at the output limit. Go on from where it stopped."
            }
            Outcome::Paused => "Your reply was paused. Go on from where it stopped.",
            Outcome::Empty => "Your reply was empty. Go on with the task, or say that it is done.",
            Outcome::Done | Outcome::Open | Outcome::Refused => return,
        };
        self.notify(Notice::tagged(text));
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
        let State { sandbox, mcp_unavailable, exited, processes, .. } = &self.state;
        let is_repeated = match &observation {
            Observation::SandboxState { state } => sandbox.as_ref() == Some(state),
            Observation::McpState { server, error } => {
                mcp_unavailable.get(server) == error.as_ref()
            }
            Observation::ProcessExited { process, .. } => exited.contains(process),
            Observation::ProcessStarted { process, .. } => {
                processes.iter().any(|it| it.id == *process)
            }
            _ => false,
        };
        let notice = match &observation {
            _ if is_repeated => return,
            Observation::SandboxState { state } if state == "lost" => {
                Some("The sandbox was lost, and its files and processes with it.".to_owned())
            }
            Observation::ProcessExited { process, command, exit_code } => {
                let how = exit_code
                    .map_or("was ended".to_owned(), |code| format!("exited with code {code}"));
                let command = shorten(command, COMMAND_BYTES);
                Some(format!("Background process {process} {how}. Its command: {command}"))
            }
            Observation::Warning { message, .. } => Some(message.clone()),
            _ => None,
        };
        self.emit(Entry::Observed(observation));
        if let Some(notice) = notice {
            self.notify(Notice::tagged(&notice));
        }
    }
}
