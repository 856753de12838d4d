//! From the journal's records to public events. One record gives at most one event, with its `seq`.

use outboard_engine::{self as engine, CallId, Cause, Entry, Observation, Record, TurnError};
use outboard_models::{Image, Stop};
use outboard_store::Span;
use serde_json::{Map, Value};

use super::{Attachment, EndReason, Event, EventKind, Problem, ToolCall, WaitingOn};
use crate::backend::Backend;
use crate::error::from_store;
use crate::runtime::parse_record;
use crate::{Error, Timestamp, Usage};

pub(crate) fn event_of(session: &str, Record { seq, at, turn, entry }: Record) -> Option<Event> {
    let kind = match entry {
        Entry::Created { model, .. } => EventKind::SessionCreated { model: model.name() },
        Entry::TurnStarted => EventKind::TurnStarted {},
        Entry::UserMessage { id, text, images } => {
            EventKind::UserMessage { id, text, attachments: attachments(seq, &images) }
        }
        Entry::Replied { step, reply, cost } => {
            let calls = reply.calls().enumerate().map(|(index, call)| ToolCall {
                id: CallId::new(seq, index).to_string(),
                name: call.name.clone(),
                input: call.input().unwrap_or_else(|_| Value::Object(Map::new())),
            });
            EventKind::AgentMessage {
                step,
                text: reply.text(),
                reasoning: reply.reasoning(),
                calls: calls.collect(),
                usage: Usage::of(&reply.usage, cost),
                unfinished: matches!(reply.stop, Stop::Length | Stop::Pause | Stop::WindowFull),
                model: reply.model,
            }
        }
        Entry::Retrying { attempt, delay_ms, error, .. } => {
            EventKind::ModelRetrying { attempt, wait_ms: delay_ms, error: problem(error) }
        }
        Entry::Held { error, .. } => EventKind::ModelWaiting { error: problem(error) },
        Entry::HarnessRestarted { attempt, delay_ms, error } => {
            EventKind::HarnessRestarted { attempt, wait_ms: delay_ms, error: problem(error) }
        }
        Entry::Overflowed { error, .. }
        | Entry::Refused { error, .. }
        | Entry::Dropped { error, .. }
        | Entry::SummaryFailed { error, .. } => {
            EventKind::ModelRetrying { attempt: 1, wait_ms: 0, error: problem(error) }
        }
        Entry::CallWaiting { call, name, input, on } => {
            let on = if on == engine::WaitingOn::Approval {
                WaitingOn::Approval
            } else {
                WaitingOn::Client
            };
            EventKind::ToolWaiting { call: call.to_string(), name, input, on }
        }
        Entry::CallApproved { call } => EventKind::ToolApproved { call: call.to_string() },
        Entry::CallStarted { call, name, .. } => {
            EventKind::ToolStarted { call: call.to_string(), name }
        }
        Entry::CallFinished { call, name, result } => EventKind::ToolFinished {
            call: call.to_string(),
            name,
            attachments: attachments(seq, &[result.images, result.attachments].concat()),
            output: result.output,
            is_error: result.is_error,
        },
        Entry::Compacted(compaction) => EventKind::ContextCompacted {
            reason: String::from(match compaction.cause {
                Cause::Window => "window",
                Cause::Size => "size",
                Cause::Overflow => "overflow",
                Cause::Requested => "requested",
            }),
            tokens_before: compaction.tokens_before,
            tokens_after: compaction.tokens_after,
            usage: Usage::of(&compaction.usage, compaction.cost),
            summary: compaction.summary,
        },
        Entry::CompactionFailed { error } => EventKind::CompactionFailed { error: problem(error) },
        Entry::TurnEnded { reason, error } => {
            EventKind::TurnEnded { reason: EndReason::of(reason), error: error.map(problem) }
        }
        Entry::Observed(observation) => observed(observation)?,
        Entry::ModelChanged { .. }
        | Entry::Notice(_)
        | Entry::NoticesTold
        | Entry::Summarised { .. }
        | Entry::ToolsChanged { .. }
        | Entry::Forked { .. }
        | Entry::Cancelling
        | Entry::TimedOut { .. }
        | Entry::Guided(_)
        | Entry::Relayed { .. } => {
            return None;
        }
    };
    Some(Event {
        seq,
        at: Timestamp(at.0),
        session: session.to_owned(),
        turn,
        inherited: false,
        kind,
    })
}

/// The image that an [`Attachment::id`] names.
pub(crate) async fn attachment_of(
    backend: &Backend,
    session: &str,
    id: &str,
) -> Result<Image, Error> {
    let missing = || Error::not_found("attachment", id);
    let (seq, index) =
        id.strip_prefix("att_").and_then(|place| place.split_once('_')).ok_or_else(missing)?;
    let (seq, index): (u64, usize) =
        seq.parse().ok().zip(index.parse().ok()).ok_or_else(missing)?;
    let span = Span::After { seq: seq.checked_sub(1).ok_or_else(missing)?, limit: 1 };
    let entry = backend
        .store
        .entries(session, span)
        .await
        .map_err(from_store)?
        .pop()
        .ok_or_else(missing)?;
    let images = match parse_record(&entry.body)?.entry {
        Entry::UserMessage { images, .. } => images,
        Entry::CallFinished { result, .. } => [result.images, result.attachments].concat(),
        _ => Vec::new(),
    };
    images.into_iter().nth(index).ok_or_else(missing)
}

fn observed(observation: Observation) -> Option<EventKind> {
    Some(match observation {
        Observation::SandboxState { state } => {
            EventKind::SandboxState { state: serde_json::from_value(state.into()).ok()? }
        }
        Observation::ProcessStarted { process, command } => {
            EventKind::ProcessStarted { process, command }
        }
        Observation::ProcessExited { process, command, exit_code } => {
            EventKind::ProcessExited { process, command, exit_code }
        }
        Observation::Warning { code, message } => EventKind::Warning { code, message },
        Observation::ModelRetrying { attempt, delay_ms, error } => {
            EventKind::ModelRetrying { attempt, wait_ms: delay_ms, error: problem(error) }
        }
        Observation::ModelWaiting { error } => EventKind::ModelWaiting { error: problem(error) },
        Observation::SubagentStarted { call, child } => {
            EventKind::SubagentStarted { call: call.to_string(), child }
        }
        Observation::SubagentWaiting { call, child } => {
            EventKind::SubagentWaiting { call: call.to_string(), child }
        }
        Observation::SubagentFinished { call, child } => {
            EventKind::SubagentFinished { call: call.to_string(), child }
        }
        Observation::McpState { server, error } => {
            EventKind::McpState { server, available: error.is_none(), error }
        }
        Observation::ModelUsed { model, usage, cost, purpose, .. } => {
            EventKind::ModelUsed { model, purpose: purpose?, usage: Usage::of(&usage, cost) }
        }
        Observation::SubagentResumed { .. } => return None,
    })
}

fn attachments(seq: u64, images: &[Image]) -> Vec<Attachment> {
    let attachment = |(index, image): (usize, &Image)| Attachment {
        id: format!("att_{seq}_{index}"),
        media_type: image.media_type.clone(),
        width: image.width,
        height: image.height,
        note: image.note.clone(),
    };
    images.iter().enumerate().map(attachment).collect()
}

fn problem(TurnError { code, message }: TurnError) -> Problem {
    Problem { code, message }
}
