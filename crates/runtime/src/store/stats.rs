use outboard_api::Usage;
use outboard_engine::{EndReason, Entry, Observation};

/// What one backend is doing, and has done since it was opened.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Sessions in memory now. An idle one is not.
    pub live_sessions: u64,
    /// Sandboxes awake now.
    pub awake_sandboxes: u64,
    /// Requests that are open to providers now.
    pub open_model_requests: u64,
    /// Requests that are held back now, because a provider is failing or at its `max_concurrent`.
    pub queued_model_requests: u64,
    /// Sessions made, subagents included.
    pub sessions_created: u64,
    /// Turns that the model finished.
    pub turns_done: u64,
    /// Turns that were cancelled.
    pub turns_cancelled: u64,
    /// Turns that reached a limit.
    pub turns_limited: u64,
    /// Turns that failed.
    pub turns_failed: u64,
    /// Replies of models.
    pub steps: u64,
    /// Model calls that were tried again.
    pub model_retries: u64,
    /// Tool calls that got their result.
    pub tool_calls: u64,
    /// Those of them whose result was an error.
    pub tool_errors: u64,
    /// Conversations replaced by a summary.
    pub compactions: u64,
    /// Panics, each of which ended one turn.
    pub panics: u64,
    /// Writes to the store that failed.
    pub store_failures: u64,
    /// Times that a followed list of sessions was read again.
    pub list_rereads: u64,
    /// Tokens and cost of model calls.
    pub usage: Usage,
}

impl Stats {
    pub(crate) fn count(&mut self, entry: &Entry) {
        match entry {
            Entry::Created { .. } => self.sessions_created += 1,
            Entry::TurnEnded { reason: EndReason::Done, .. } => self.turns_done += 1,
            Entry::TurnEnded { reason: EndReason::Cancelled, .. } => self.turns_cancelled += 1,
            Entry::TurnEnded { reason: EndReason::Limit, .. } => self.turns_limited += 1,
            Entry::TurnEnded { reason: EndReason::Error, .. } => self.turns_failed += 1,
            Entry::Retrying { .. } | Entry::Observed(Observation::ModelRetrying { .. }) => {
                self.model_retries += 1
            }
            Entry::Replied { reply, cost, .. } => {
                self.steps += 1;
                self.usage.accumulate(&reply.usage.with_cost(*cost));
            }
            Entry::Compacted(compaction) => {
                self.compactions += 1;
                self.usage.accumulate(&compaction.usage.with_cost(compaction.cost));
            }
            Entry::Observed(Observation::ModelUsed { usage, cost, purpose: Some(_), .. }) => {
                self.usage.accumulate(&usage.with_cost(*cost));
            }
            Entry::CallFinished { result, .. } => {
                self.tool_calls += 1;
                self.tool_errors += u64::from(result.is_error);
            }
            _ => {}
        }
    }
}
