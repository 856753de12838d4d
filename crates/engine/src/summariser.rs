//! Requests a summary from the model, with a smaller request after each failure.

use outboard_api::ErrorCode;
use outboard_models::{Effort, Failure, FailureKind, Reply, Stop, Transcript, Usage};

use crate::{
    Cause, Engine, Entry, TurnError,
    engine::RequestKind,
    history,
    probe::UNEXPLAINED,
    summary::{self, BYTES_PER_TOKEN},
    tail,
    turn::Flow,
};

/// How many attempts may give no summary.
const MAX_FAILURES: u32 = 3;
/// Halving the plain text stops here.
const LEAST_INPUT_BYTES: u64 = 512;
const OUT_OF_BUDGET: &str = "the budget ran out while the conversation was being compacted; raise \
    `limits.usd_per_session` and send a message to go on";

/// How the conversation is shown to the summariser.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// As it is, so that the provider's cache serves it.
    Cached,
    /// As one text cut to fit, with no tools to call and no images to refuse.
    Plain { bytes: u64 },
}

impl Engine {
    pub(crate) fn request_summary(&mut self, cause: Cause) -> Flow {
        let allowance = self.window().summary();
        let prompt = summary::prompt(allowance);
        let prompt_tokens = prompt.len() as u64 / BYTES_PER_TOKEN;
        let tokens_left = self.tokens_left().saturating_sub(prompt_tokens);
        let fits = cause != Cause::Overflow
            && tokens_left >= allowance / 2
            && !self.encoded.transcript(&self.state).is_too_large();

        let (mut transcript, max_output, form) = if fits && self.state.summary_failures.count == 0 {
            let transcript = history::encode(&self.state, tail::summarisable(&self.state));
            (transcript, tokens_left.min(allowance * 2), Form::Cached)
        } else {
            self.plain_transcript(prompt_tokens)
        };
        transcript.push_user(&prompt, &[]);
        // Reasoning counts against the output limit, but a change of effort would miss the cache.
        let most_effort = if form == Form::Cached { Effort::Max } else { Effort::Low };
        let effort = self.state.effort.map(|effort| effort.min(most_effort));
        let kind = RequestKind::Summary { cause, form };
        self.send_request(kind, Some(&transcript), effort, self.output_limit(max_output))
    }

    /// The conversation in plain form, and the output limit that goes with it.
    fn plain_transcript(&self, prompt_tokens: u64) -> (Transcript, u64, Form) {
        let window = self.window();
        let tokens_left =
            (window.0 - window.0 / 8).saturating_sub(window.summary() + prompt_tokens);
        let most = self.state.summary_failures.input_bytes.unwrap_or(u64::MAX);
        let limit = (tokens_left * BYTES_PER_TOKEN).min(most).max(LEAST_INPUT_BYTES);
        let bytes = usize::try_from(limit).unwrap_or(usize::MAX);
        let text = summary::plain_text(tail::summarisable(&self.state), bytes);
        let mut transcript = Transcript::new(&self.state.model, summary::SYSTEM, &[]);
        transcript.push_user(&text, &[]);
        // The window may be smaller than is known, so the output shrinks with the input.
        let max_output = window.summary().min((limit / BYTES_PER_TOKEN).max(256));
        (transcript, max_output, Form::Plain { bytes: limit.min(text.len() as u64) })
    }

    pub(crate) fn summarised(&mut self, cause: Cause, form: Form, result: Result<Reply, Failure>) {
        let outcome = match result {
            // The start of a summary must not take the place of the conversation.
            Ok(reply) if self.request_cost.is_capped && reply.stop == Stop::Length => {
                self.count(reply.usage, "summary");
                let error = TurnError::new(ErrorCode::CostLimit, OUT_OF_BUDGET);
                return self.give_up_summary(cause, error);
            }
            Ok(reply) => self.take_summary(cause, form, &reply),
            Err(failure) => self.summary_failed(form, failure),
        };
        let Err(TurnError { message, .. }) = outcome else { return };
        let refusal = self.step_probe().map(|probe| probe.error.clone());
        let message = format!("the conversation could not be compacted: {message}");
        let error = TurnError::new(ErrorCode::CompactionFailed, message);
        self.give_up_requested_compaction(error.clone());
        self.give_up_summary(cause, refusal.unwrap_or(error));
    }

    /// The turn fails too, unless it could go on without the summary.
    pub(crate) fn give_up_summary(&mut self, cause: Cause, error: TurnError) {
        self.give_up_requested_compaction(error.clone());
        if cause != Cause::Requested {
            self.fail_turn(error);
        }
    }

    /// Compacts or plans another attempt, or says why there will be none.
    fn take_summary(&mut self, cause: Cause, form: Form, reply: &Reply) -> Result<(), TurnError> {
        let (text, usage, cost) = (reply.text(), reply.usage, self.state.model.cost(&reply.usage));
        let finished = match reply.stop {
            Stop::Refused => false,
            // The plain form has more tokens left. After that, most of a summary is better than none.
            Stop::Length | Stop::WindowFull | Stop::Pause => form != Form::Cached,
            Stop::Done | Stop::Calls => true,
        };
        if finished && !text.trim().is_empty() && reply.calls().next().is_none() {
            if self.step_probe().is_some() {
                // It is paid for whether or not it is kept.
                self.count(usage, "summary");
                self.emit(Entry::Summarised { summary: text });
            } else {
                let items = self.shortened(&text);
                self.compact(cause, text, items, usage, cost);
            }
            return Ok(());
        }
        let advice = "the model did not write a summary; try again, or change `model`";
        let error = TurnError::new(ErrorCode::NoSummary, advice);
        self.count(usage, "summary");
        self.emit(failed(error.clone(), self.state.summary_failures.input_bytes, None));
        if self.state.summary_failures.count < MAX_FAILURES { Ok(()) } else { Err(error) }
    }

    /// Plans another attempt, or says why there will be none.
    fn summary_failed(&mut self, form: Form, failure: Failure) -> Result<(), TurnError> {
        let (input_bytes, window) = match (failure.kind, form) {
            (FailureKind::Overflow { window }, Form::Cached) => (None, window),
            (FailureKind::Overflow { window }, Form::Plain { bytes })
                if bytes > LEAST_INPUT_BYTES =>
            {
                (Some(bytes / 2), window)
            }
            (FailureKind::Fatal, Form::Plain { bytes }) if failure.error_code() == UNEXPLAINED => {
                return self.summary_refused(bytes, failure.into());
            }
            // The plain form leaves out whatever was refused in the conversation.
            (FailureKind::Fatal, Form::Cached) => (None, None),
            _ => return Err(failure.into()),
        };
        self.emit(failed(failure.into(), input_bytes, self.smaller_window(window)));
        Ok(())
    }
}

/// The attempt's usage is in a record of its own.
fn failed(error: TurnError, input_bytes: Option<u64>, window: Option<u32>) -> Entry {
    Entry::SummaryFailed { error, input_bytes, window, usage: Usage::default(), cost: None }
}
