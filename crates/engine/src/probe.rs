//! A long request that is refused with an unrecognised error may be too large. A probe finds out: it assumes a smaller
//! window and sends a shortened conversation. The session keeps both only if the provider accepts that request.

use std::ops::ControlFlow::Continue;

use outboard_api::ErrorCode;
use outboard_models::{Reply, Usage};

use crate::{
    Cause, Engine, Entry, Item, Mode, TurnError,
    history::{self, Encoded},
    summary::BYTES_PER_TOKEN,
    tail,
    turn::Flow,
};

/// The code of a refusal whose cause was not recognised.
pub(crate) const UNEXPLAINED: ErrorCode = ErrorCode::RequestRefused;

/// No model finds a request of fewer tokens too long.
const LONG_REQUEST: u64 = 2000;
const LEAST_WINDOW: u64 = 1024;
/// With less than this to summarise, a summary would free nothing.
const LONG_HISTORY: u64 = 1000;
/// A guided harness writes its own summaries, so its probe needs none.
const NO_SUMMARY: &str = "(Left out.)";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Probe {
    /// The first refusal, which is shown if nothing shorter is taken.
    pub(crate) error: TurnError,
    pub(crate) window: u32,
    /// The tokens of the last step that was refused. `None` if only summaries were, and then a summary ends the probe.
    pub(crate) step_tokens: Option<u64>,
    /// Its cost is in the totals already.
    pub(crate) summary: Option<String>,
}

impl Engine {
    /// The probe under way, if it is a step's.
    pub(crate) fn step_probe(&self) -> Option<&Probe> {
        self.state.probe.as_deref().filter(|probe| probe.step_tokens.is_some())
    }

    /// Begins a probe if the step that was refused is long, and else ends the turn.
    pub(crate) fn step_refused(&mut self, max_output: u32, error: TurnError) {
        if self.guided().is_some_and(|guided| guided.overflows > 0) {
            // A probe has shown what these refusals mean.
            return self.overflowed(None, max_output, error);
        }
        let tokens = self.encoded.size(&self.state).tokens;
        if tokens < LONG_REQUEST || tail::weight(tail::summarisable(&self.state)) < LONG_HISTORY {
            return self.fail_turn(error);
        }
        self.try_window(Some(self.state.next_step()), tokens, tokens / 4 * 3, error);
    }

    pub(crate) fn shortened_step_refused(&mut self, items: &[Item], error: TurnError) {
        let tokens = self.tokens_of(items);
        let window = (tokens / 4 * 3).min(self.window().0 / 2);
        self.try_window(Some(self.state.next_step()), tokens, window, error);
    }

    /// Plans to ask for a summary of about half as many bytes, unless these were few.
    pub(crate) fn summary_refused(
        &mut self,
        bytes: u64,
        error: TurnError,
    ) -> Result<(), TurnError> {
        if bytes / BYTES_PER_TOKEN < LONG_HISTORY || self.window().0 <= LEAST_WINDOW {
            return Err(error);
        }
        self.try_window(None, bytes / BYTES_PER_TOKEN, bytes / 4 + 400, error);
        Ok(())
    }

    /// Does the next thing in a step's probe. `None` if there is no such probe.
    pub(crate) fn advance_probe(&mut self) -> Option<Flow> {
        let probe = self.step_probe()?;
        let items = match &probe.summary {
            Some(summary) => self.shortened(summary),
            None if self.mode() == Mode::Guided => self.shortened(NO_SUMMARY),
            None => return Some(self.request_summary(Cause::Overflow)),
        };
        let transcript = history::encode(&self.state, &items);
        if Some(transcript.estimated_tokens()) >= probe.step_tokens {
            self.fail_turn(probe.error.clone());
            return Some(Continue(()));
        }
        self.encoded = Encoded::given(transcript, &self.state.history);
        let flow = self.request_step();
        self.encoded = Encoded::default();
        if let Some(request) = &mut self.request {
            request.shortened = Some(items);
        }
        Some(flow)
    }

    /// The provider took the conversation as `items`.
    pub(crate) fn probe_succeeded(&mut self, items: Vec<Item>, reply: Reply) {
        let Some(Probe { error, window, summary, .. }) = self.step_probe().cloned() else { return };
        if let Some(summary) = summary {
            self.compact(Cause::Overflow, summary, items, Usage::default(), Some(0));
            return self.replied(reply);
        }
        // The harness did not write this request, so it gets an overflow instead, and shortens its history.
        self.count(reply.usage, "harness");
        self.emit(Entry::Overflowed { step: self.state.next_step(), window: Some(window), error });
    }

    fn try_window(&mut self, step: Option<u32>, tokens: u64, window: u64, error: TurnError) {
        // A refused request is repeated once, so that a random refusal does not shrink the window.
        let is_first = self.state.probe.is_none() && !self.state.was_refused();
        if is_first && self.settings.retry_seconds > 0 {
            return self.repeat_refused(step, error);
        }
        let window = window.min(self.window().0 / 4 * 3).max(LEAST_WINDOW);
        let window = u32::try_from(window).unwrap_or(u32::MAX);
        self.emit(Entry::Refused { step, tokens, window, error });
    }
}
