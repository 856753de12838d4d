//! Applies the session's `limits` to a harness's requests.

use std::sync::Arc;

use outboard_engine::{Prompt, Quote, TurnError};
use outboard_models::{Api, Usage};
use outboard_runtime::{CostBudget, Reservation};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use super::{Gateway, meter};
use crate::process::Event;

/// Messages takes no smaller `budget_tokens`, and that must leave tokens for an answer.
const LEAST_THINKING: u32 = 1024;

/// The supervisor's permission for a request: the turn has a step left for it.
pub(crate) struct Admission {
    pub quote: Quote,
    pub budget: CostBudget,
    /// The supervisor counts its clones as the requests under way.
    pub step: Arc<()>,
}

/// What a request holds until its usage has been counted.
pub(crate) struct Allowance {
    pub prompt: Prompt,
    /// Estimated.
    pub input: Usage,
    _step: Arc<()>,
    _reservation: Reservation,
}

impl Gateway {
    /// Waits for the budget if need be, and lowers the request's output limit to what that pays for.
    pub(super) async fn allowance(&self, request: &mut Value) -> Result<Allowance, String> {
        let field =
            if self.model.api == Api::Messages { "max_tokens" } else { "max_output_tokens" };
        let asked = request[field].as_u64().map(|it| u32::try_from(it).unwrap_or(u32::MAX));
        let max_output = asked.unwrap_or(self.model.facts.max_output);
        let prompt =
            Prompt { conversation: conversation_of(request), estimate: meter::estimate(request) };

        let (answer, decision) = oneshot::channel();
        let _ = self.events.send(Event::MayCall { prompt, max_output, answer });
        let refuse = |limit: TurnError| {
            let message = limit.message.clone();
            let _ = self.events.send(Event::Refused(limit));
            message
        };
        let Admission { mut quote, budget, step } =
            decision.await.map_err(|_| "the turn is over")?.map_err(refuse)?;
        let thinking = request["thinking"]["budget_tokens"].as_u64();
        if thinking.is_some() {
            quote.min_output = 2 * LEAST_THINKING;
        }
        let input = quote.input;
        let reservation = budget.reserve(quote).await.map_err(refuse)?;

        let granted = reservation.max_output();
        if granted < max_output {
            request[field] = granted.into();
            if thinking.is_some_and(|tokens| tokens >= granted.into()) {
                request["thinking"]["budget_tokens"] = (granted / 2).into();
            }
        }
        Ok(Allowance { prompt, input, _step: step, _reservation: reservation })
    }
}

/// A harness and each of its subagents have a conversation of their own, identified by its first message.
fn conversation_of(request: &Value) -> u64 {
    let items = request["messages"].as_array().or(request["input"].as_array());
    let mut digest = Sha256::new();
    if let Some(first) = items.into_iter().flatten().find(|item| item["role"] == "user") {
        // A cache mark turns a text into a list, and moves on with each request.
        let blocks = first["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
        let texts = blocks.chain([&first["content"]]).filter_map(Value::as_str);
        texts.for_each(|text| digest.update(text));
    }
    digest.finalize().iter().take(6).fold(1, |number, byte| number << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_conversation_keeps_its_number_as_it_grows_and_its_cache_mark_moves() {
        let of = |messages: Value| conversation_of(&json!({"messages": messages}));
        let marked = json!([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]);
        let first = of(json!([{"role": "user", "content": marked}]));
        assert_eq!(
            first,
            of(json!([{"role": "user", "content": "a"}, {"role": "user", "content": "b"}]))
        );
        assert_ne!(first, of(json!([{"role": "user", "content": "b"}])));
    }
}
