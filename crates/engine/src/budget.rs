//! Sends requests under the cost budget: each has its cost reserved first, and is counted however it ends.

use std::{mem, ops::ControlFlow::Break};

use outboard_models::{Effort, Model, RequestOptions, Stop, Thinking, Transcript, Usage};

use crate::{
    Effect, Engine, Entry, Item, Mode, Notice, Observation, Output, Preview, Prompt, Purpose,
    Quote, RequestId, Streamed, Timestamp, Totals, TurnError,
    engine::{InFlight, RequestKind},
    quote::cost_limit,
    summariser::Form,
    turn::Flow,
};

/// What is known of the cost of the request under way.
#[derive(Default)]
pub(crate) struct RequestCost {
    /// It is not sent yet, and waits for [`Input::Reserved`](crate::Input::Reserved).
    pub(crate) is_reserving: bool,
    granted: Option<u32>,
    /// The budget lowered its output limit.
    pub(crate) is_capped: bool,
    /// Estimated.
    input: Usage,
    streamed: Usage,
}

impl Engine {
    /// Sets what the request under way has used so far. It is counted if the request gives no reply.
    pub fn set_streamed(&mut self, usage: Usage) {
        self.request_cost.streamed = usage;
    }

    /// Counts what the request under way has used so far, for a host that is about to drop it and the engine.
    pub fn abandon_request(&mut self, now: Timestamp) -> Output {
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
    pub fn quote_harness_request(&self, now: Timestamp, prompt: Prompt, max_output: u32) -> Quote {
        let (model, caches) = (self.state.model.clone(), &self.state.caches);
        let (tokens, cached) = match caches.tokens(prompt) {
            Some(tokens) => (tokens, caches.cached_tokens(&model, prompt.conversation, now)),
            None => (prompt.estimate, 0),
        };
        Quote::new(model, tokens, cached, max_output)
    }

    /// Sends `transcript`, or else the conversation. With a budget or a check it first asks the host, whose answer
    /// leads here again.
    pub(crate) fn send_request(
        &mut self,
        kind: RequestKind,
        transcript: Option<&Transcript>,
        effort: Option<Effort>,
        max_output: u32,
    ) -> Flow {
        let model = self.state.model.clone();
        let is_plain = matches!(kind, RequestKind::Summary { form: Form::Plain { .. }, .. });
        // The provider's count is forgotten whenever the conversation is rewritten, which misses the cache too.
        let is_extended =
            !is_plain && self.state.history.reported.is_some() && self.step_probe().is_none();
        let cached =
            if is_extended { self.state.caches.cached_tokens(&model, 0, self.now) } else { 0 };
        let tokens = match transcript.filter(|_| is_plain) {
            Some(transcript) => transcript.estimated_tokens(),
            None => self.encoded.size(&self.state).tokens,
        };
        let quote = Quote::new(model.clone(), tokens, cached, max_output);
        let granted = self.request_cost.granted.take();
        let is_reserving =
            granted.is_none() && (self.settings.budget.is_some() || self.settings.checks_requests);
        let is_capped = granted.is_some_and(|granted| granted < max_output);
        self.request_cost =
            RequestCost { input: quote.input, is_reserving, is_capped, ..RequestCost::default() };

        let max_output = max_output.min(granted.unwrap_or(u32::MAX));
        // However a request that was sent ends, a record is made, so no two share a head.
        let (id, made_at) = (RequestId(self.head), self.now);
        self.request =
            Some(InFlight { id, max_output, kind, made_at, hold: None, shortened: None });
        let purpose = match kind {
            RequestKind::Step => Purpose::Step { step: self.state.next_step() },
            RequestKind::Summary { .. } => Purpose::Summary,
        };
        let shares = is_reserving && purpose != Purpose::Summary && self.may_share();
        let options = RequestOptions { max_output, effort, cache_key: &self.settings.session };
        let mut encode =
            || transcript.unwrap_or_else(|| self.encoded.transcript(&self.state)).request(&options);
        self.output.effects.push(if is_reserving {
            let preview = || Box::new(Preview { request: encode(), purpose });
            let preview = self.settings.checks_requests.then(preview);
            Effect::Reserve { id, quote: Quote { shares, ..quote }, preview }
        } else {
            Effect::CallModel { id, model, request: encode(), purpose }
        });
        Break(())
    }

    pub(crate) fn add_request_note(&mut self, id: RequestId, text: &str) {
        let Some(request) = self.request.as_ref().filter(|it| it.id == id) else { return };
        // The transcript of any other request is fixed by now.
        let joins = matches!(request.kind, RequestKind::Step)
            && self.mode() == Mode::Native
            && self.state.probe.is_none();
        // With a key, a note that is repeated at each step or retry is sent once.
        self.notify(Notice { key: Some("note".into()), ..Notice::tagged(text) });
        if joins {
            self.send_notices();
        }
    }

    pub(crate) fn reserved(&mut self, id: RequestId, max_output: Result<u32, TurnError>) {
        let is_awaited =
            |request: &mut InFlight| self.request_cost.is_reserving && request.id == id;
        let Some(InFlight { kind, .. }) = self.request.take_if(is_awaited) else { return };
        self.request_cost =
            RequestCost { granted: max_output.as_ref().ok().copied(), ..RequestCost::default() };
        match (max_output, kind) {
            (Err(error), RequestKind::Summary { cause, .. }) => self.give_up_summary(cause, error),
            (Err(error), RequestKind::Step) => self.fail(error),
            (Ok(_), RequestKind::Step) => {
                _ = self.advance_probe().unwrap_or_else(|| self.request_step())
            }
            (Ok(_), RequestKind::Summary { cause, .. }) => _ = self.request_summary(cause),
        }
    }

    pub(crate) fn cost_limit(&self) -> Option<TurnError> {
        let spent = self.state.totals.cost.saturating_add(self.spent_elsewhere);
        let budget = self.settings.budget.filter(|budget| spent >= *budget)?;
        Some(cost_limit(budget, spent, None))
    }

    /// Providers bill a reply that broke off or was dropped.
    pub(crate) fn count_streamed(&mut self) {
        let RequestCost { input, streamed, .. } = mem::take(&mut self.request_cost);
        if let Some(usage) = Streamed::owed(streamed, input) {
            self.count(usage, "interrupted");
        }
    }

    pub(crate) fn count(&mut self, usage: Usage, purpose: &str) {
        self.emit(Entry::Observed(Observation::model_used(&self.state.model, usage, purpose)));
    }

    /// Whether the step can take a lower output limit, at the cost of one more step at worst.
    fn may_share(&self) -> bool {
        let last_stop =
            self.state.history.items.iter().rev().find_map(Item::as_reply).map(|it| &it.stop);
        let was_cut_off = last_stop == Some(&Stop::Length)
            || self.state.turn.is_some_and(|turn| turn.unusable_replies > 0);
        // A thinking budget follows the output limit, and a change of it misses the cache.
        let thinks_by_tokens =
            self.state.model.facts.thinking == Thinking::Budget && self.state.effort.is_some();
        !was_cut_off && !thinks_by_tokens && self.mode() == Mode::Native
    }
}

impl Observation {
    /// A model call that no other record accounts for.
    pub fn model_used(model: &Model, usage: Usage, purpose: &str) -> Self {
        let (cost, purpose) = (model.cost(&usage), Some(purpose.to_owned()));
        Self::ModelUsed { model: model.name(), usage, cost, purpose, prompt: None }
    }
}
