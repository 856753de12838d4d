//! Whether a session takes a submission. Its runner and its rows are judged by the same rules.

use outboard_api::{Error, ErrorCode};
use outboard_engine::{Answer, AnswerError, CallId, Engine, Inbound};
use outboard_store::Backlog;

use crate::{AgentConfig, Hooks, Submission};

/// How much may wait in one session's inbox.
const MAX_QUEUED: usize = 1000;
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// The id of the message that gives a subagent its task.
pub(crate) const TASK: &str = "msg_task";

pub(crate) struct AdmissionState<'a> {
    pub agent: &'a dyn AgentConfig,
    pub hooks: &'a Hooks,
    pub is_parked: bool,
    pub is_idle: bool,
    /// It is a subagent whose first turn has not begun.
    pub awaits_task: bool,
    pub backlog: Backlog,
}

impl AdmissionState<'_> {
    /// An answer must pass [`check_answer`] as well.
    pub(crate) fn admit(&self, submission: &Submission) -> Result<(), Error> {
        let Submission { item, only_if_idle, .. } = submission;
        match &item.body {
            Inbound::Observed(_) | Inbound::Cancel => return Ok(()),
            _ if self.is_parked => return Err(parked()),
            Inbound::Answer { .. } => return Ok(()),
            Inbound::Message { .. } if self.awaits_task && item.id != TASK => {
                let message = "this subagent has not been given its task yet; wait until it runs";
                return Err(Error::from_code(ErrorCode::Busy, message));
            }
            Inbound::Message { model, .. } => {
                self.hooks.check_mode(self.agent.mode())?;
                model.iter().try_for_each(|model| self.agent.check_model(model))?;
            }
            Inbound::Compact => self.agent.check_compaction()?,
        }
        if *only_if_idle && !self.is_idle {
            return Err(busy());
        }
        if self.backlog.count >= MAX_QUEUED || self.backlog.bytes >= MAX_QUEUED_BYTES {
            let message = format!(
                "the session's queue is full ({MAX_QUEUED} messages or {} MiB); wait until it has taken some",
                MAX_QUEUED_BYTES >> 20
            );
            return Err(Error::from_code(ErrorCode::QueueFull, message));
        }
        Ok(())
    }
}

pub(crate) fn check_answer(engine: &Engine, call: CallId, answer: &Answer) -> Result<(), Error> {
    engine.check_answer(call, answer).map_err(|problem| match problem {
        AnswerError::NotWaiting | AnswerError::AlreadyApproved => {
            Error::from_code(ErrorCode::NotWaiting, problem.to_string())
        }
        _ => Error::invalid(problem.to_string()),
    })
}

pub fn not_waiting() -> Error {
    Error::from_code(ErrorCode::NotWaiting, AnswerError::NotWaiting.to_string())
}

pub fn busy() -> Error {
    let advice = "wait for it to end, or send with `when_busy` set to steer or queue";
    Error::from_code(ErrorCode::Busy, format!("the session is in a turn; {advice}"))
}

pub(crate) fn parked() -> Error {
    let message = "the session kept panicking and is parked; see the backend's log, then resume it";
    Error::from_code(ErrorCode::SessionFailed, message)
}
