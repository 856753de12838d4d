//! Paying for requests: each has its cost reserved before it is sent, and is counted however it ends.

use std::{
    mem,
    ops::ControlFlow::{self, Break, Continue},
};

use outboard_models::{Model, Reply, Stop, Thinking, Usage};

use crate::{
    Cause, Effect, Engine, Entry, Item, Observation, Output, Prompt, Quote, RequestId, Streamed,
    Timestamp, Totals, TurnError,
    engine::{Asked, InFlight},
    quote::{COST_LIMIT, cost_limit},
};

/// What is known of the cost of the request under way.
#[derive(Default)]
pub(crate) struct Funding {
    /// It is not sent yet, and waits for [`Input::Reserved`](crate::Input::Reserved).
    pub(crate) is_reserving: bool,
    granted: Option<u32>,
    /// The budget lowered its output limit.
    is_capped: bool,
    /// Estimated.
    input: Usage,
    streamed: Usage,
}

impl Engine {
    /// Sets what the request under way has used so far. It is counted if the request gives no reply.
    pub fn set_streamed(&mut self, usage: Usage) {
        self.funding.streamed = usage;
    }

    /// Counts what the request under way has used so far, for a host that is about to drop it and the engine.
    pub fn hang_up(&mut self, now: Timestamp) -> Output {
        self.now = now;
        self.abort_model();
        mem::take(&mut self.output)
    }

    /// Marks a copied journal as a fork's. Of all that it has used so far, only `own` counts from now on.
    pub fn mark_as_fork(&mut self, now: Timestamp, own: Totals) -> Output {
        self.now = now;
        self.emit(Entry::Forked { own });
        mem::take(&mut self.output)
    }

    /// For a request that another harness wrote.
    pub fn quote_relayed(&self, now: Timestamp, prompt: Prompt, max_output: u32) -> Quote {
        let (model, caches) = (self.state.model.clone(), &self.state.caches);
        let (tokens, cached) = match caches.tokens(prompt) {
            Some(tokens) => (tokens, caches.held(&model, prompt.conversation, now)),
            None => (prompt.estimate, 0),
        };
        Quote::new(model, tokens, cached, max_output)
    }

    /// The output limit to send. With a budget it first breaks off to ask the host, whose answer makes the request anew.
    ///
    /// `own_tokens` is the size of a request that is not the conversation.
    pub(crate) fn afford(
        &mut self,
        asked: Asked,
        own_tokens: Option<u64>,
        max_output: u32,
    ) -> ControlFlow<(), u32> {
        let model = self.state.model.clone();
        // The provider's count is forgotten whenever the conversation is rewritten, which misses the cache too.
        let is_extended = own_tokens.is_none()
            && self.state.history.reported.is_some()
            && self.step_trial().is_none();
        let cached = if is_extended { self.state.caches.held(&model, 0, self.now) } else { 0 };
        let tokens = own_tokens.unwrap_or_else(|| self.encoded.size(&self.state).tokens);
        let quote = Quote::new(model, tokens, cached, max_output);

        let granted = self.funding.granted.take();
        self.funding = Funding { input: quote.input, ..Funding::default() };
        match (self.settings.budget, granted) {
            (None, _) => Continue(max_output),
            (_, Some(granted)) => {
                self.funding.is_capped = granted < max_output;
                Continue(granted.min(max_output))
            }
            (_, None) => {
                let id = self.begin_request(max_output, asked);
                let shares = matches!(asked, Asked::Step) && self.may_share();
                self.funding.is_reserving = true;
                self.output.effects.push(Effect::Reserve { id, quote: Quote { shares, ..quote } });
                Break(())
            }
        }
    }

    pub(crate) fn reserved(&mut self, id: RequestId, max_output: Result<u32, TurnError>) {
        let is_reserving = self.funding.is_reserving;
        let Some(InFlight { asked, .. }) = self.request.take_if(|it| is_reserving && it.id == id)
        else {
            return;
        };
        self.funding = Funding { granted: max_output.as_ref().ok().copied(), ..Funding::default() };
        match (max_output, asked) {
            (Err(error), _) => self.cannot_afford(asked, error),
            (Ok(_), Asked::Step) => _ = self.advance_trial().unwrap_or_else(|| self.request_step()),
            (Ok(_), Asked::Summary { cause, .. }) => _ = self.request_summary(cause),
        }
    }

    /// Whether the budget cut this summary off. The start of one must not take the place of the conversation.
    pub(crate) fn is_cut_by_budget(&self, reply: &Reply) -> bool {
        self.funding.is_capped && reply.stop == Stop::Length
    }

    pub(crate) fn drop_cut_summary(&mut self, asked: Asked, reply: &Reply) {
        self.count(reply.usage, "summary");
        let message = "the budget ran out while the conversation was being compacted; raise \
                       `limits.usd_per_session` and send a message to go on";
        self.cannot_afford(asked, TurnError::new(COST_LIMIT, message));
    }

    pub(crate) fn money_limit(&self) -> Option<TurnError> {
        let spent = self.state.totals.cost.saturating_add(self.spent_elsewhere);
        let budget = self.settings.budget.filter(|budget| spent >= *budget)?;
        Some(cost_limit(budget, spent, None))
    }

    /// Providers bill a reply that broke off or was dropped.
    pub(crate) fn count_streamed(&mut self) {
        let Funding { input, streamed, .. } = mem::take(&mut self.funding);
        if let Some(usage) = Streamed::owed(streamed, input) {
            self.count(usage, "interrupted");
        }
    }

    pub(crate) fn count(&mut self, usage: Usage, purpose: &str) {
        self.emit(Entry::Observed(Observation::model_used(&self.state.model, usage, purpose)));
    }

    fn cannot_afford(&mut self, asked: Asked, error: TurnError) {
        if !self.inbox.compactions.is_empty() {
            self.give_up_requested_compaction(error.clone());
        }
        if !matches!(asked, Asked::Summary { cause: Cause::Requested, .. }) {
            self.fail_turn(error);
        }
    }

    /// Whether a lower output limit does no harm that one more step can't mend.
    fn may_share(&self) -> bool {
        let last_stop = self.state.history.items.iter().rev().find_map(|item| match item {
            Item::Reply(reply) => Some(&reply.stop),
            _ => None,
        });
        let was_cut_off = last_stop == Some(&Stop::Length)
            || self.state.turn.is_some_and(|turn| turn.unusable_replies > 0);
        // That allowance follows the output limit, and a change of it misses the cache.
        let thinks_by_tokens =
            self.state.model.facts.thinking == Thinking::Budget && self.state.effort.is_some();
        !was_cut_off && !thinks_by_tokens && self.state.guide.is_none()
    }
}

impl Observation {
    /// A model call that no other record accounts for.
    pub fn model_used(model: &Model, usage: Usage, purpose: &str) -> Self {
        let (cost, purpose) = (model.cost(&usage), Some(purpose.to_owned()));
        Self::ModelUsed { model: model.name(), usage, cost, purpose, prompt: None }
    }
}
