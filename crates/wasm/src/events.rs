//! Records as the events that a host shows.

use std::mem;

use outboard_engine::{CallId, Entry, Record};
use outboard_models::Stop;
use serde_json::{Value, json};

/// Sees each of a session's records once, in order.
#[derive(Default)]
pub(crate) struct Events {
    /// The turn's last reply, joined to the cut-off replies that it goes on from.
    answer: String,
    is_cut_off: bool,
}

impl Events {
    pub(crate) fn of(&mut self, record: &Record) -> Option<Value> {
        let (kind, fields) = match &record.entry {
            Entry::Created { .. } => ("session.created", json!({})),
            Entry::TurnStarted => ("turn.started", json!({})),
            Entry::UserMessage { id, text, .. } => {
                ("user.message", json!({"id": id, "text": text}))
            }
            Entry::Replied { reply, .. } => {
                let text = reply.text();
                let is_cut_off = reply.calls().next().is_none()
                    && matches!(reply.stop, Stop::Length | Stop::Pause | Stop::WindowFull);
                if !mem::replace(&mut self.is_cut_off, is_cut_off) {
                    self.answer.clear();
                }
                self.answer.push_str(&text);
                let calls = reply.calls().enumerate().map(|(index, call)| {
                    let id = CallId::new(record.seq, index);
                    json!({"id": id, "name": call.name, "input": call.input().ok()})
                });
                let fields = json!({
                    "text": text,
                    "reasoning": reply.reasoning(),
                    "calls": calls.collect::<Vec<_>>(),
                    "model": reply.model,
                    "usage": reply.usage,
                });
                ("agent.message", fields)
            }
            Entry::CallWaiting { call, name, input, on } => {
                ("tool.waiting", json!({"call": call, "name": name, "input": input, "on": on}))
            }
            Entry::CallStarted { call, name, .. } => {
                ("tool.started", json!({"call": call, "name": name}))
            }
            Entry::CallFinished { call, name, result } => (
                "tool.finished",
                json!({"call": call, "name": name, "output": result.output, "is_error": result.is_error}),
            ),
            Entry::Retrying { step, delay_ms, error, .. } => {
                ("model.retrying", json!({"step": step, "wait_ms": delay_ms, "error": error}))
            }
            Entry::Overflowed { step, error, .. } | Entry::Dropped { step, error, .. } => {
                ("model.retrying", json!({"step": step, "wait_ms": 0, "error": error}))
            }
            Entry::Refused { step, error, .. } => {
                ("model.retrying", json!({"step": step, "wait_ms": 0, "error": error}))
            }
            Entry::Compacted(it) => (
                "context.compacted",
                json!({"reason": it.cause, "tokens_before": it.tokens_before, "tokens_after": it.tokens_after}),
            ),
            Entry::CompactionFailed { error } => {
                ("context.compaction_failed", json!({"error": error}))
            }
            Entry::TurnEnded { reason, error } => {
                let text = mem::take(self).answer;
                ("turn.ended", json!({"reason": reason, "error": error, "text": text}))
            }
            _ => return None,
        };
        let mut event = json!({"type": kind, "seq": record.seq, "time": record.at.0 / 1000, "turn": record.turn});
        if let (Value::Object(event), Value::Object(fields)) = (&mut event, fields) {
            event.extend(fields);
        }
        Some(event)
    }
}
