//! Whether a session takes a post, judged by its runner or, in a cluster, from its rows.

use outboard_engine::{Answer, AnswerError, CallId, Engine, Inbound};
use outboard_store::Backlog;

use super::supervisor::parked;
use super::{Post, subagent};
use crate::agent::Settings;
use crate::harness::fx;
use crate::{Error, ErrorKind};

/// How much may wait in one session's inbox.
const MAX_QUEUED: usize = 1000;
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// Where a session stands.
pub(crate) struct Standing<'a> {
    pub is_parked: bool,
    pub is_idle: bool,
    /// It is a subagent whose first turn has not begun.
    pub awaits_task: bool,
    pub settings: &'a Settings,
    pub backlog: Backlog,
}

impl Standing<'_> {
    /// An answer must pass [`check_answer`] as well.
    pub(crate) fn admit(&self, post: &Post) -> Result<(), Error> {
        match &post.item.body {
            Inbound::Observed(_) | Inbound::Cancel => return Ok(()),
            _ if self.is_parked => return Err(parked()),
            Inbound::Answer { .. } => return Ok(()),
            Inbound::Message { .. } if self.awaits_task && post.item.id != subagent::TASK => {
                return Err(Error::conflict(
                    "busy",
                    "this subagent has not been given its task yet; wait until it runs",
                ));
            }
            Inbound::Message { model: Some(model), .. } => self.settings.check_model(model)?,
            Inbound::Compact if self.settings.is_fx() => return Err(fx::cannot_compact()),
            Inbound::Compact => self.settings.require_native("`compact`")?,
            Inbound::Message { .. } => {}
        }
        if post.only_if_idle && !self.is_idle {
            return Err(busy());
        }
        if self.backlog.count >= MAX_QUEUED || self.backlog.bytes >= MAX_QUEUED_BYTES {
            let message = format!(
                "the session's queue is full ({MAX_QUEUED} messages or {} MiB); wait until it has taken some",
                MAX_QUEUED_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::TooMany, "queue_full", message));
        }
        Ok(())
    }
}

pub(crate) fn check_answer(engine: &Engine, call: CallId, answer: &Answer) -> Result<(), Error> {
    engine.check_answer(call, answer).map_err(|problem| match problem {
        AnswerError::NotWaiting | AnswerError::AlreadyApproved => {
            Error::conflict("not_waiting", problem.to_string())
        }
        _ => Error::invalid(problem.to_string()),
    })
}

pub(crate) fn not_waiting() -> Error {
    Error::conflict("not_waiting", AnswerError::NotWaiting.to_string())
}

pub(crate) fn busy() -> Error {
    let advice = "wait for it to end, or send with `when_busy` set to steer or queue";
    Error::conflict("busy", format!("the session is in a turn; {advice}"))
}
