//! Prints the model's text. Deltas may be missed or discarded, so only stored messages count.

use crate::failure::Failure;
use crate::terminal::{Line, Sanitizer, Screen, plain};

/// A terminal gets every reply as it streams. A pipe can take nothing back, so it gets only the answer.
#[derive(Default)]
pub(super) struct Reply {
    pub is_live: bool,
    /// The present step's deltas, which are on the screen.
    streamed: String,
    sanitizer: Sanitizer,
    /// The latest text: the answer, if the turn ends now.
    text: String,
    continues: bool,
    is_on_stdout: bool,
    is_on_stderr: bool,
}

impl Reply {
    pub(super) fn new(is_live: bool) -> Self {
        Self { is_live, ..Self::default() }
    }

    pub(super) fn delta(&mut self, screen: &mut Screen, text: &str) -> Result<(), Failure> {
        if !self.is_live {
            return Ok(());
        }
        self.streamed.push_str(text);
        screen.answer(&self.sanitizer.push(text))
    }

    /// Handles a stored message. One from the past is remembered and not shown.
    pub(super) fn message(
        &mut self,
        screen: &mut Screen,
        text: &str,
        is_unfinished: bool,
        is_past: bool,
    ) -> Result<(), Failure> {
        let is_shown = self.is_live && !is_past;
        if !std::mem::replace(&mut self.continues, is_unfinished) && !text.trim().is_empty() {
            (self.text, self.is_on_stdout, self.is_on_stderr) = (String::new(), true, is_past);
        }
        self.text.push_str(text);
        self.is_on_stdout &= is_shown;
        if !is_shown {
            return Ok(());
        }
        let rest = text.strip_prefix(&std::mem::take(&mut self.streamed)).unwrap_or_else(|| {
            screen.line(&Line::note("the text above had a gap; here is the whole reply"));
            self.sanitizer = Sanitizer::default();
            text
        });
        screen.answer(&self.sanitizer.push(rest))?;
        if is_unfinished {
            return Ok(());
        }
        self.sanitizer = Sanitizer::default();
        screen.end_answer()
    }

    /// Forgets the step's deltas, and says whether any had been shown.
    pub(super) fn discard_deltas(&mut self) -> bool {
        self.sanitizer = Sanitizer::default();
        !std::mem::take(&mut self.streamed).is_empty()
    }

    /// The latest text, if it has not been shown. It is for text that turns out not to be the answer.
    pub(super) fn take_interim_text(&mut self) -> Option<&str> {
        let is_due = !self.is_on_stdout && !self.is_on_stderr && !self.continues;
        self.is_on_stderr |= is_due;
        Some(self.text.trim()).filter(|text| is_due && !text.is_empty())
    }

    /// The turn is done, so the latest text is its answer.
    pub(super) fn print_answer(&self, screen: &mut Screen) -> Result<(), Failure> {
        if self.is_on_stdout { Ok(()) } else { screen.answer(&plain(&self.text)) }
    }
}
