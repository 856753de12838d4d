//! When to compact, and the state that follows. `summariser.rs` gets the summary, and `tail.rs` picks what is kept.

use std::{mem, ops::ControlFlow::Continue};

use outboard_api::ErrorCode;
use outboard_models::Usage;

use crate::{
    Cause, Compaction, Engine, Entry, Snapshot, TurnError,
    fold::State,
    history::{self, History, Item},
    summary::{self, BYTES_PER_TOKEN},
    tail,
    turn::Flow,
};

/// How many times one step may overflow, with less sent each time.
const MAX_OVERFLOWS: u32 = 5;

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
        } else if self.nears_window() {
            Cause::Window
        } else {
            return None;
        };
        self.can_compact().then_some(cause)
    }

    pub(crate) fn compact_between_turns(&mut self) -> Flow {
        match self.cost_limit().or_else(|| (!self.can_compact()).then(nothing_to_compact)) {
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

    /// Whether the conversation is near the window, and not merely because of what no compaction removes.
    fn nears_window(&mut self) -> bool {
        let (window, tokens) = (self.window(), self.encoded.size(&self.state).tokens);
        tokens > window.threshold()
            && tokens > self.tokens_of(&self.standing_items()) + window.0 / 10
    }

    fn standing_items(&self) -> Vec<Item> {
        let standing = self.state.sent_notices.iter().filter(|notice| notice.standing);
        standing.map(|notice| Item::Notice { text: notice.text.clone(), standing: true }).collect()
    }

    pub(crate) fn tokens_of(&self, items: &[Item]) -> u64 {
        history::encode(&self.state, items).estimated_tokens()
    }

    /// The conversation as it would be after a compaction.
    pub(crate) fn shortened(&self, summary: &str) -> Vec<Item> {
        let window = self.window();
        let summary = summary::replacement(summary, window.summary(), &self.state.processes);
        let mut items = self.standing_items();
        items.push(Item::Summary(summary));
        let budget = window.tail(self.tokens_of(&items)) >> self.halvings();
        items.extend(tail::keep(&self.state, budget));
        items
    }

    /// Replaces the conversation with `items`. The window that a probe assumed is kept from here on.
    pub(crate) fn compact(
        &mut self,
        cause: Cause,
        summary: String,
        items: Vec<Item>,
        usage: Usage,
        cost: Option<u64>,
    ) {
        let tokens_before = self.encoded.size(&self.state).tokens;
        let tokens_after = self.tokens_of(&items);

        let history = History { items, ..History::default() };
        let mut state = State { history, ..self.state.clone() };
        state.sent_notices.retain(|notice| notice.standing);
        state.totals.add(&usage, cost);
        if state.probe.is_some() {
            state.learned_window = u32::try_from(self.window().0).ok();
        }
        state.forget_failures();
        if let Some(turn) = &mut state.turn {
            (turn.compacted, turn.window_full) = (true, false);
        }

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
            self.fail_turn(TurnError::new(ErrorCode::ContextOverflow, message));
        }
    }

    pub(crate) fn smaller_window(&self, window: Option<u32>) -> Option<u32> {
        window.filter(|window| (1..self.window().0).contains(&u64::from(*window)))
    }

    /// Does nothing unless a compaction was requested.
    pub(crate) fn give_up_requested_compaction(&mut self, error: TurnError) {
        if !self.inbox.compactions.is_empty() {
            self.emit(Entry::CompactionFailed { error });
            self.consume_requests_to_compact();
        }
    }

    fn consume_requests_to_compact(&mut self) {
        mem::take(&mut self.inbox.compactions).into_iter().for_each(|id| self.consume(id));
    }
}

fn nothing_to_compact() -> TurnError {
    TurnError::new(ErrorCode::NothingToCompact, "there is nothing to summarise yet")
}
