//! What a provider's prompt cache is likely to hold, so that a request is not quoted a price that it won't pay.

use std::collections::BTreeMap;

use outboard_models::{Api, Model, Usage};
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Every provider that caches at all caches a prompt of this many tokens.
const ALWAYS_CACHED: u64 = 4096;
const MAX_CONVERSATIONS: usize = 16;

/// A request's prompt, as its sender knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    /// The same for requests that extend each other. Another harness has several conversations, and the engine has 0.
    pub conversation: u64,
    /// Its tokens, by the sender's own estimate.
    pub estimate: u64,
}

/// The last request of each recent conversation. Stored in snapshots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Caches(BTreeMap<u64, Sent>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Sent {
    at: Timestamp,
    /// By the provider's count.
    tokens: u64,
    estimate: u64,
    is_cached: bool,
}

impl Caches {
    pub(crate) fn record(&mut self, model: &Model, prompt: Prompt, usage: &Usage, at: Timestamp) {
        // Only Messages reports cache writes. Other APIs are assumed to cache until a request misses.
        let could_have_read =
            self.0.get(&prompt.conversation).is_some_and(|last| last.tokens >= ALWAYS_CACHED);
        let is_cached = usage.prompt_tokens() > usage.input_tokens
            || model.api != Api::Messages && !could_have_read;
        let sent = Sent { at, tokens: usage.prompt_tokens(), estimate: prompt.estimate, is_cached };
        self.0.insert(prompt.conversation, sent);
        if self.0.len() > MAX_CONVERSATIONS
            && let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, sent)| sent.at)
        {
            self.0.remove(&oldest);
        }
    }

    /// How many tokens at the start of that conversation the cache still holds.
    pub(crate) fn cached_tokens(&self, model: &Model, conversation: u64, now: Timestamp) -> u64 {
        let minutes = if model.api == Api::Responses { 30 } else { 5 };
        let is_held = |sent: &&Sent| sent.is_cached && now < sent.at.after_ms(minutes * 60_000);
        self.0.get(&conversation).filter(is_held).map_or(0, |sent| sent.tokens)
    }

    /// The provider's last count plus what was added since; `None` if this prompt does not extend the last.
    pub(crate) fn tokens(&self, prompt: Prompt) -> Option<u64> {
        let last = self.0.get(&prompt.conversation)?;
        Some(last.tokens.saturating_add(prompt.estimate.checked_sub(last.estimate)?))
    }
}
