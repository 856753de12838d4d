//! What the user sees of a turn.

use std::io::{self, IsTerminal};
use std::time::Instant;

use outboard::sandbox::Progress;
use outboard_client::{DeltaKind, EndReason, EventKind, Update};

use super::{Detail, EventFormatter};
use crate::failure::Failure;
use crate::terminal::{self, Line, Sanitizer, Screen, Style, format, plain};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    /// The session's stored events on stdout, and no progress.
    Json,
    /// The answer alone.
    Quiet,
    /// The answer on stdout, and progress on stderr.
    Progress(Detail),
}

pub(crate) struct View {
    pub(super) screen: Screen,
    pub(super) formatter: EventFormatter,
    format: Format,
    root: String,
    reply: Reply,
    started: Instant,
    /// The last step of a slow sandbox start that was shown.
    start_activity: String,
}

impl View {
    pub(crate) fn new(root: &str, format: Format) -> Self {
        let detail = if let Format::Progress(detail) = format { detail } else { Detail::Brief };
        Self {
            screen: Screen::default(),
            formatter: EventFormatter::new(root, detail),
            format,
            root: root.to_owned(),
            reply: Reply::new(format != Format::Quiet && io::stdout().is_terminal()),
            started: Instant::now(),
            start_activity: String::new(),
        }
    }

    pub(super) fn show(
        &mut self,
        session: &str,
        update: &Update,
        is_past: bool,
    ) -> Result<(), Failure> {
        let event = if let Update::Event(event) = update { Some(event) } else { None };
        let (kind, is_root) = (event.map(|event| &event.kind), session == self.root);
        let lines = self.formatter.format(session, update);
        if self.format == Format::Json {
            let event = event.filter(|event| is_root && event.kind != EventKind::Unknown);
            return event.map_or(Ok(()), terminal::print_json);
        }
        if is_past {
            self.formatter.forget_heading();
        } else if self.format != Format::Quiet || matches!(kind, Some(EventKind::Warning { .. })) {
            lines.iter().for_each(|line| self.screen.line(line));
        }
        match (update, kind) {
            _ if !is_root => {}
            (Update::Delta(delta), _) if delta.kind == DeltaKind::Text => {
                self.reply.delta(&mut self.screen, &delta.text)?;
            }
            (_, Some(EventKind::AgentMessage { text, calls, unfinished, .. })) => {
                if !text.trim().is_empty() {
                    self.show_interim_text();
                }
                self.reply.message(&mut self.screen, text, *unfinished, is_past)?;
                if !calls.is_empty() {
                    self.show_interim_text();
                }
            }
            (_, Some(EventKind::ModelRetrying { .. } | EventKind::HarnessRestarted { .. }))
                if self.reply.discard_deltas() =>
            {
                self.note("the unfinished text above is void");
            }
            (_, Some(EventKind::TurnStarted { .. })) => {
                self.show_interim_text();
                self.reply = Reply::new(self.reply.is_live);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, reason: EndReason) -> Result<(), Failure> {
        terminal::clear_status();
        match reason {
            EndReason::Done => self.reply.print_answer(&mut self.screen)?,
            _ => self.show_interim_text(),
        }
        self.screen.end_answer()
    }

    /// Refreshes the status line.
    pub(super) fn tick(&mut self, progress: Option<Progress>) {
        if let Some(progress) = progress {
            self.formatter.activity = format::progress(&progress);
            if progress.activity != self.start_activity {
                self.note(&progress.activity);
            }
            self.start_activity = progress.activity;
        }
        if let Format::Progress(_) = self.format {
            let cost = format::cost(&self.formatter.usage).map(|cost| format!(" · {cost}"));
            let (seconds, cost) = (self.started.elapsed().as_secs(), cost.unwrap_or_default());
            self.screen.status(&format!("{seconds} s{cost} · {}", self.formatter.activity));
        }
    }

    /// Shows a note if progress is shown.
    pub(crate) fn note(&mut self, text: &str) {
        self.progress(&Line::note(text));
    }

    /// Shows a warning in every format.
    pub(super) fn warn(&mut self, text: &str) {
        self.screen.line(&Line::warning(text));
    }

    fn show_interim_text(&mut self) {
        let line = self.reply.take_interim_text().map(|text| Line::new(Style::PLAIN, text));
        line.iter().for_each(|line| self.progress(line));
    }

    fn progress(&mut self, line: &Line) {
        if let Format::Progress(_) = self.format {
            self.screen.line(line);
        }
    }
}

/// Prints the model's text. Deltas may be missed or discarded, so only stored messages count.
///
/// A terminal gets every reply as it streams. A pipe can take nothing back, so it gets only the answer.
#[derive(Default)]
struct Reply {
    is_live: bool,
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
    fn new(is_live: bool) -> Self {
        Self { is_live, ..Self::default() }
    }

    fn delta(&mut self, screen: &mut Screen, text: &str) -> Result<(), Failure> {
        if !self.is_live {
            return Ok(());
        }
        self.streamed.push_str(text);
        screen.answer(&self.sanitizer.push(text))
    }

    /// Handles a stored message. One from the past is remembered and not shown.
    fn message(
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
    fn discard_deltas(&mut self) -> bool {
        self.sanitizer = Sanitizer::default();
        !std::mem::take(&mut self.streamed).is_empty()
    }

    /// The latest text, if it has not been shown. It is for text that turns out not to be the answer.
    fn take_interim_text(&mut self) -> Option<&str> {
        let is_due = !self.is_on_stdout && !self.is_on_stderr && !self.continues;
        self.is_on_stderr |= is_due;
        Some(self.text.trim()).filter(|text| is_due && !text.is_empty())
    }

    /// The turn is done, so the latest text is its answer.
    fn print_answer(&self, screen: &mut Screen) -> Result<(), Failure> {
        if self.is_on_stdout { Ok(()) } else { screen.answer(&plain(&self.text)) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_harness_that_restarts_discards_its_live_text() {
        let mut view = View::new("ses", Format::Quiet);
        view.reply = Reply::new(true);
        // A control character counts as streamed, and prints nothing.
        view.reply.delta(&mut view.screen, "\x07").unwrap();
        let restarted = json!({
            "seq": 5,
            "at": "2026-01-02T03:04:05.678901Z",
            "session": "ses",
            "turn": 1,
            "type": "harness.restarted",
            "attempt": 1,
            "wait_ms": 250,
            "error": {"code": "harness_failed", "message": "it died"},
        });
        let event = serde_json::from_value(restarted).unwrap();
        view.show("ses", &Update::Event(event), false).unwrap();
        assert!(
            !view.reply.discard_deltas(),
            "the text was still taken for the start of the reply"
        );
    }
}
