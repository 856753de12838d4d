//! From the journal's records to public events. One record gives at most one event, with its `seq`.

use outboard_api::{self as api, Attachment, Event, EventKind, Problem, ToolCall};
use outboard_models::{Image, Stop};
use serde_json::{Map, Value};

use crate::{CallId, Cause, Entry, Observation, Record, Totals, TurnError, WaitingOn};

/// The event that a record of `session` stands for, unless it is only for the engine.
pub fn event_of(session: &str, Record { seq, at, turn, entry }: Record) -> Option<Event> {
    let kind = match entry {
        Entry::Created { model, .. } => EventKind::session_created(model.name()),
        Entry::TurnStarted => EventKind::turn_started(),
        Entry::UserMessage { id, text, images } => {
            EventKind::user_message(id, text, attachments(seq, &images))
        }
        Entry::Replied { step, reply, cost } => {
            let calls = reply.calls().enumerate().map(|(index, call)| {
                let input = call.input().unwrap_or_else(|_| Value::Object(Map::new()));
                ToolCall::new(CallId::new(seq, index).to_string(), call.name.clone(), input)
            });
            let (text, reasoning, calls) = (reply.text(), reply.reasoning(), calls.collect());
            let usage = reply.usage.with_cost(cost);
            let unfinished = matches!(reply.stop, Stop::Length | Stop::Pause | Stop::WindowFull);
            EventKind::agent_message(step, text, reasoning, calls, reply.model, usage, unfinished)
        }
        Entry::Retrying { attempt, delay_ms, error, .. } => {
            EventKind::model_retrying(attempt, delay_ms, error.into())
        }
        Entry::Held { error, .. } => EventKind::model_waiting(error.into()),
        Entry::HarnessRestarted { attempt, delay_ms, error } => {
            EventKind::harness_restarted(attempt, delay_ms, error.into())
        }
        Entry::Overflowed { error, .. }
        | Entry::Refused { error, .. }
        | Entry::Dropped { error, .. }
        | Entry::SummaryFailed { error, .. } => EventKind::model_retrying(1, 0, error.into()),
        Entry::CallWaiting { call, name, input, on, .. } => {
            let on = match on {
                WaitingOn::Approval => api::WaitingOn::Approval,
                WaitingOn::Client => api::WaitingOn::Client,
            };
            EventKind::tool_waiting(call.to_string(), name, input, on)
        }
        Entry::CallApproved { call } => EventKind::tool_approved(call.to_string()),
        Entry::CallStarted { call, name, input, .. } => {
            EventKind::tool_started(call.to_string(), name, input)
        }
        Entry::CallFinished { call, name, result } => {
            let images = attachments(seq, result.images.iter().chain(&result.attachments));
            EventKind::tool_finished(call.to_string(), name, result.output, result.is_error, images)
        }
        Entry::Compacted(compaction) => {
            let reason = match compaction.cause {
                Cause::Window => "window",
                Cause::Size => "size",
                Cause::Overflow => "overflow",
                Cause::Requested => "requested",
            };
            EventKind::context_compacted(
                reason.into(),
                compaction.summary,
                compaction.tokens_before,
                compaction.tokens_after,
                compaction.usage.with_cost(compaction.cost),
            )
        }
        Entry::CompactionFailed { error } => EventKind::compaction_failed(error.into()),
        Entry::TurnEnded { reason, error } => EventKind::turn_ended(reason, error.map(Into::into)),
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
        | Entry::Supervised { .. } => return None,
    };
    let at = api::Timestamp::from_unix_micros(at.0);
    Some(Event::new(seq, at, session.to_owned(), turn, kind))
}

fn observed(observation: Observation) -> Option<EventKind> {
    Some(match observation {
        Observation::SandboxState { state } => {
            EventKind::sandbox_state(serde_json::from_value(state.into()).ok()?)
        }
        Observation::ProcessStarted { process, command } => {
            EventKind::process_started(process, command)
        }
        Observation::ProcessExited { process, command, exit_code } => {
            EventKind::process_exited(process, command, exit_code)
        }
        Observation::Warning { code, message } => EventKind::warning(code, message),
        Observation::ModelRetrying { attempt, delay_ms, error } => {
            EventKind::model_retrying(attempt, delay_ms, error.into())
        }
        Observation::ModelWaiting { error } => EventKind::model_waiting(error.into()),
        Observation::SubagentStarted { call, child } => {
            EventKind::subagent_started(call.to_string(), child)
        }
        Observation::SubagentWaiting { call, child } => {
            EventKind::subagent_waiting(call.to_string(), child)
        }
        Observation::SubagentFinished { call, child } => {
            EventKind::subagent_finished(call.to_string(), child)
        }
        Observation::McpState { server, error } => {
            EventKind::mcp_state(server, error.is_none(), error)
        }
        Observation::ModelUsed { model, usage, cost, purpose, .. } => {
            EventKind::model_used(model, purpose?, usage.with_cost(cost))
        }
        Observation::SubagentResumed { .. } => return None,
    })
}

fn attachments<'a>(seq: u64, images: impl IntoIterator<Item = &'a Image>) -> Vec<Attachment> {
    let attachment = |(index, image): (usize, &Image)| {
        let id = format!("att_{seq}_{index}");
        Attachment::new(id, image.media_type.clone(), image.width, image.height, image.note.clone())
    };
    images.into_iter().enumerate().map(attachment).collect()
}

impl From<TurnError> for Problem {
    fn from(TurnError { code, message }: TurnError) -> Self {
        Self::new(code, message)
    }
}

impl From<&Totals> for api::Usage {
    fn from(totals: &Totals) -> Self {
        totals.usage.with_cost((!totals.unpriced).then_some(totals.cost))
    }
}
