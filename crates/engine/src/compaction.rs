//! When to compact, and how an attempt ends. `summary.rs` has the words, and `tail.rs` what is kept.

use std::{
    mem,
    ops::ControlFlow::{Break, Continue},
};

use outboard_models::{
    Effort, Failure, FailureKind, Reply, RequestOptions, Stop, Transcript, Usage,
};

use crate::{
    Cause, Compaction, Engine, Entry, Snapshot, TurnError,
    engine::Asked,
    fold::State,
    history::{self, History, Item},
    summary::{self, BYTES_PER_TOKEN},
    tail,
    turn::Flow,
};

/// How many times one step may overflow, with less sent each time.
const MAX_OVERFLOWS: u32 = 5;
/// How many attempts may give no summary.
const MAX_FAILED_SUMMARIES: u32 = 3;
/// Halving the summariser's input stops here.
const LEAST_INPUT_BYTES: u64 = 512;

impl Engine {
    /// Why to compact before the next step, if at all. An estimate alone never fails a turn: what cannot be made
    /// smaller is sent, and the provider decides.
    pub(crate) fn reason_to_compact(&mut self) -> Option<Cause> {
        if !self.inbox.compactions.is_empty() && !self.can_compact() {
            self.give_up_requested_compaction(nothing_to_compact());
        }
        let turn = self.state.turn?;
        let cause = if turn.window_full {
            Cause::Overflow
        } else if !self.inbox.compactions.is_empty() {
            Cause::Requested
        } else if turn.compacted {
            return None;
        } else if self.encoded.transcript(&self.state).is_too_large() {
            Cause::Size
        } else if self.encoded.size(&self.state).tokens > self.window().threshold() {
            Cause::Window
        } else {
            return None;
        };
        self.can_compact().then_some(cause)
    }

    pub(crate) fn compact_between_turns(&mut self) -> Flow {
        match self.money_limit().or_else(|| (!self.can_compact()).then(nothing_to_compact)) {
            Some(error) => self.give_up_requested_compaction(error),
            None => return self.request_summary(Cause::Requested),
        }
        Continue(())
    }

    /// Whether there is more than the last summary to summarise, or that one is too long for the window.
    fn can_compact(&self) -> bool {
        tail::summarisable(&self.state).iter().any(|item| match item {
            Item::Summary(text) => text.len() as u64 / BYTES_PER_TOKEN > self.window().0 / 2,
            Item::Notice { .. } => false,
            Item::User { .. } | Item::Reply(_) | Item::Results(_) => true,
        })
    }

    /// Asks at the end of the conversation, where the provider has it cached, if there is room. Otherwise sends the
    /// conversation as plain text cut to fit, with no tools to call and no images to refuse.
    pub(crate) fn request_summary(&mut self, cause: Cause) -> Flow {
        let window = self.window();
        let prompt = summary::prompt(window.summary());
        let prompt_tokens = prompt.len() as u64 / BYTES_PER_TOKEN;
        let room = self.room().saturating_sub(prompt_tokens);
        let fits =
            room >= window.summary() / 2 && !self.encoded.transcript(&self.state).is_too_large();
        let (items, trouble) = (tail::summarisable(&self.state), self.state.summary_trouble);

        let mut effort = self.state.effort;
        let (mut transcript, max_output, input_bytes) =
            if fits && cause != Cause::Overflow && trouble.is_none() {
                (history::encode(&self.state, items), room.min(window.summary() * 2), None)
            } else {
                let room = (window.0 - window.0 / 8)
                    .saturating_sub(window.summary() + prompt_tokens)
                    * BYTES_PER_TOKEN;
                let limit = trouble
                    .map_or(room, |trouble| trouble.input_bytes.min(room))
                    .max(LEAST_INPUT_BYTES);
                let text = summary::plain_text(items, usize::try_from(limit).unwrap_or(usize::MAX));
                let mut transcript = Transcript::new(&self.state.model, summary::SYSTEM, &[]);
                transcript.push_user(&text, &[]);
                // Reasoning counts against the output limit, and there is no cache here for a change of effort to miss.
                effort = effort.map(|effort| effort.min(Effort::Low));
                // The provider may have counted more than was estimated, so the output shrinks with the input.
                let max_output = window.summary().min((limit / BYTES_PER_TOKEN).max(256));
                (transcript, max_output, Some(limit.min(text.len() as u64)))
            };
        transcript.push_user(&prompt, &[]);
        let max_output = self.output_limit(max_output);
        let request = transcript.request(&RequestOptions {
            max_output,
            effort,
            cache_key: &self.settings.session,
        });
        self.call_model(request, max_output, Asked::Summary { cause, input_bytes });
        Break(())
    }

    /// `sent` is the size of the plain text, if that form was used.
    pub(crate) fn summarised(
        &mut self,
        cause: Cause,
        sent: Option<u64>,
        result: Result<Reply, Failure>,
    ) {
        // No request comes near this, and unlike the largest `u64` it survives any JSON reader.
        let no_limit = u64::from(u32::MAX);
        let same_limit = self.state.summary_trouble.map_or(no_limit, |trouble| trouble.input_bytes);
        let unanswered = |error, input_bytes, window| {
            let (usage, cost) = (Usage::default(), None);
            Entry::SummaryFailed { error, input_bytes, window, usage, cost }
        };
        let error = match result {
            Ok(reply) => {
                let (text, usage, cost) =
                    (reply.text(), reply.usage, self.state.model.cost(&reply.usage));
                if !text.trim().is_empty()
                    && reply.calls().next().is_none()
                    && !matches!(reply.stop, Stop::Refused)
                {
                    return self.compact(cause, text, usage, cost);
                }
                let error = TurnError::new("no_summary", "the model did not write a summary");
                self.emit(Entry::SummaryFailed {
                    error: error.clone(),
                    input_bytes: same_limit,
                    window: None,
                    usage,
                    cost,
                });
                if self
                    .state
                    .summary_trouble
                    .is_some_and(|trouble| trouble.failures < MAX_FAILED_SUMMARIES)
                {
                    return;
                }
                error
            }
            Err(failure) => match failure.kind {
                FailureKind::Transient { retry_after_ms } => {
                    match self.retry(None, retry_after_ms, failure.into()) {
                        Ok(()) => return,
                        Err(error) => error,
                    }
                }
                FailureKind::Overflow { window }
                    if sent.is_none_or(|bytes| bytes > LEAST_INPUT_BYTES) =>
                {
                    let input_bytes = sent.map_or(no_limit, |bytes| bytes / 2);
                    return self.emit(unanswered(
                        failure.into(),
                        input_bytes,
                        self.smaller_window(window),
                    ));
                }
                // Plain text leaves out whatever was refused in the conversation.
                FailureKind::Fatal if sent.is_none() => {
                    return self.emit(unanswered(failure.into(), no_limit, None));
                }
                _ => failure.into(),
            },
        };
        let message = format!("the conversation could not be compacted: {}", error.message);
        let error = TurnError::new("compaction_failed", message);
        if !self.inbox.compactions.is_empty() {
            self.give_up_requested_compaction(error.clone());
        }
        if cause != Cause::Requested {
            self.fail_turn(error);
        }
    }

    fn compact(&mut self, cause: Cause, summary: String, usage: Usage, cost: Option<u64>) {
        let window = self.window();
        let tokens_before = self.encoded.size(&self.state).tokens;
        let told: Vec<_> =
            self.state.told.iter().filter(|notice| notice.standing).cloned().collect();
        let mut items: Vec<_> = told
            .iter()
            .map(|notice| Item::Notice { text: notice.text.clone(), standing: true })
            .collect();
        items.push(Item::Summary(summary::handover(
            &summary,
            window.summary(),
            &self.state.processes,
        )));

        // The tail takes at most half of what is left, so that some steps fit before the next compaction.
        let left = window
            .threshold()
            .saturating_sub(history::encode(&self.state, &items).estimated_tokens());
        let halvings = self.state.turn.map_or(0, |turn| turn.overflows.saturating_sub(1).min(16));
        items.extend(tail::keep(&self.state, window.tail().min(left / 2) >> halvings));

        let mut state = State {
            history: History { items, ..History::default() },
            told,
            retry: None,
            summary_trouble: None,
            ..self.state.clone()
        };
        state.totals.add(&usage, cost);
        if let Some(turn) = &mut state.turn {
            (turn.compacted, turn.window_full) = (true, false);
        }
        let tokens_after = history::encode(&state, &state.history.items).estimated_tokens();
        let snapshot = Snapshot(state);
        let compaction =
            Compaction { cause, summary, tokens_before, tokens_after, usage, cost, snapshot };
        self.emit(Entry::Compacted(Box::new(compaction)));
        self.consume_requests_to_compact();
    }

    /// A step's request did not fit. `named` is the window that the provider's error gave.
    pub(crate) fn overflowed(&mut self, named: Option<u32>, max_output: u32, error: TurnError) {
        let tokens = self.encoded.size(&self.state).tokens;
        let asked = tokens.saturating_add(max_output.into());
        // With no figure given, all that is known is that the window is smaller than what seemed to fit.
        let guess = (asked <= self.window().0)
            .then(|| u32::try_from(asked / 4 * 3).unwrap_or(u32::MAX).max(1024));
        let window = self.smaller_window(named.or(guess));
        self.emit(Entry::Overflowed { step: self.state.next_step(), window, error: error.clone() });

        let less_output_may_fit = window.is_some_and(|window| tokens < window.into());
        if self.state.turn.is_some_and(|turn| turn.overflows > MAX_OVERFLOWS)
            || !(less_output_may_fit || self.can_compact())
        {
            let message = format!(
                "the instructions, tools and newest message (about {tokens} tokens) do not fit the model's context \
                 window, and compaction cannot make them; send less, or choose a `model` with a larger window ({})",
                error.message
            );
            self.fail_turn(TurnError::new("context_overflow", message));
        }
    }

    fn smaller_window(&self, window: Option<u32>) -> Option<u32> {
        window.filter(|window| (1..self.window().0).contains(&u64::from(*window)))
    }

    pub(crate) fn give_up_requested_compaction(&mut self, error: TurnError) {
        self.emit(Entry::CompactionFailed { error });
        self.consume_requests_to_compact();
    }

    fn consume_requests_to_compact(&mut self) {
        mem::take(&mut self.inbox.compactions).into_iter().for_each(|id| self.consume(id));
    }
}

fn nothing_to_compact() -> TurnError {
    TurnError::new("nothing_to_compact", "there is nothing to summarise yet")
}
