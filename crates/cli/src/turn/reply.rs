//! The model's words. Deltas may be missed or made void, so only stored messages count.

use crate::failure::Failure;
use crate::terminal::{Cleaner, Line, Screen, Style, plain};

/// A terminal gets every reply as it streams. A pipe can take nothing back, so it gets only the answer.
#[derive(Default)]
pub(super) struct Reply {
    is_live: bool,
    /// The present step's deltas, which are on the screen.
    streamed: String,
    cleaner: Cleaner,
    /// The latest words: the answer, if the turn ends now.
    text: String,
    continues: bool,
    is_on_stdout: bool,
    is_narrated: bool,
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
        screen.answer(&self.cleaner.push(text))
    }

    /// Takes a stored message. One from the past is remembered and not shown.
    pub(super) fn message(
        &mut self,
        screen: &mut Screen,
        text: &str,
        is_unfinished: bool,
        is_past: bool,
    ) -> Result<(), Failure> {
        let is_shown = self.is_live && !is_past;
        if !std::mem::replace(&mut self.continues, is_unfinished) && !text.trim().is_empty() {
            (self.text, self.is_on_stdout, self.is_narrated) = (String::new(), true, is_past);
        }
        self.text.push_str(text);
        self.is_on_stdout &= is_shown;
        if !is_shown {
            return Ok(());
        }
        let rest = text.strip_prefix(&std::mem::take(&mut self.streamed)).unwrap_or_else(|| {
            screen.line(&Line::new(
                Style::DIM,
                "· the text above had a gap; here is the whole reply",
            ));
            self.cleaner = Cleaner::default();
            text
        });
        screen.answer(&self.cleaner.push(rest))?;
        if is_unfinished {
            return Ok(());
        }
        self.cleaner = Cleaner::default();
        screen.end_answer()
    }

    /// Forgets the step's deltas, and says whether any had been shown.
    pub(super) fn void(&mut self) -> bool {
        self.cleaner = Cleaner::default();
        !std::mem::take(&mut self.streamed).is_empty()
    }

    /// The latest words, once, if stdout has not had them. For when they prove not to be the answer.
    pub(super) fn aside(&mut self) -> Option<&str> {
        let is_due = !self.is_on_stdout && !self.is_narrated && !self.continues;
        self.is_narrated |= is_due;
        Some(self.text.trim()).filter(|text| is_due && !text.is_empty())
    }

    /// The turn is done, so the latest words are its answer.
    pub(super) fn deliver(&mut self, screen: &mut Screen) -> Result<(), Failure> {
        if !self.is_on_stdout {
            screen.answer(&plain(&self.text))?;
        }
        screen.end_answer()
    }
}
