//! How the context window is shared out. All figures are tokens.

use crate::Engine;

/// The least that every provider takes as an output limit.
const LEAST_OUTPUT: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Window(pub(crate) u64);

impl Window {
    /// Compaction starts above this, while there are still enough tokens to ask for a summary and to write one.
    pub(crate) fn threshold(self) -> u64 {
        self.0 - (self.0 / 5).min(64_000)
    }

    pub(crate) fn summary(self) -> u64 {
        (self.0 / 6).clamp(64, 16_000)
    }

    /// The most that a compaction keeps as it was, when `taken` is in use already.
    pub(crate) fn tail(self, taken: u64) -> u64 {
        // A third of what is left, so that some steps fit before the next compaction. If nothing is left and requests
        // are taken all the same, the real window is larger.
        let left = self.0.checked_sub(taken).unwrap_or(self.0);
        (left / 3).min(self.0 / 5).min(20_000)
    }
}

impl Engine {
    /// The window to fit requests to.
    pub(crate) fn window(&self) -> Window {
        let tried = self.state.probe.as_ref().map_or(u64::MAX, |probe| probe.window.into());
        self.known_window().min(Window(tried))
    }

    pub(crate) fn known_window(&self) -> Window {
        let assumed = self.settings.context_window.unwrap_or(self.state.model.facts.context_window);
        Window(self.state.learned_window.map_or(assumed, |learned| learned.min(assumed)).into())
    }

    /// What is left for the reply, less a margin for what is only estimated.
    pub(crate) fn tokens_left(&mut self) -> u64 {
        let size = self.encoded.size(&self.state);
        self.window().0.saturating_sub(size.tokens.saturating_add(size.estimated / 4 + 32))
    }

    /// The output limit of the next step. Many providers refuse one that could run past the window.
    pub(crate) fn step_output_limit(&mut self) -> u32 {
        let window = self.window().0;
        let wanted = if self.encoded.size(&self.state).tokens < window {
            self.tokens_left().max(window / 32)
        } else {
            // Compaction could not help. If the request is taken anyway, the window is larger than was thought.
            (window / 4).max(1024)
        };
        self.output_limit(wanted.min(self.state.model.facts.max_output.into()) >> self.halvings())
    }

    /// How often to halve the tail and the output limit. A step's first overflow is put down to the length of the
    /// conversation, and later ones to estimates that are too low.
    pub(crate) fn halvings(&self) -> u32 {
        self.state.turn.map_or(0, |turn| turn.overflows.saturating_sub(1).min(16))
    }

    pub(crate) fn output_limit(&self, wanted: u64) -> u32 {
        wanted.max(LEAST_OUTPUT).min(self.state.model.facts.max_output.into()) as u32
    }
}
