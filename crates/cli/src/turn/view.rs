//! What the user sees of a turn.

use std::io::{self, IsTerminal};
use std::time::Instant;

use outboard::sandbox::Progress;
use outboard::{DeltaKind, EndReason, EventKind, Update};

use super::reply::Reply;
use super::{Detail, Narrator};
use crate::failure::Failure;
use crate::terminal::{self, Line, Screen, Style, figures};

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
    format: Format,
    root: String,
    screen: Screen,
    reply: Reply,
    narrator: Narrator,
    started: Instant,
    /// What the sandbox's slow start was last said to be doing.
    starting: String,
}

impl View {
    pub(crate) fn new(root: &str, format: Format) -> Self {
        let detail = if let Format::Progress(detail) = format { detail } else { Detail::Brief };
        Self {
            format,
            root: root.to_owned(),
            screen: Screen::default(),
            reply: Reply::new(format != Format::Quiet && io::stdout().is_terminal()),
            narrator: Narrator::new(root, detail),
            started: Instant::now(),
            starting: String::new(),
        }
    }

    pub(crate) fn show(
        &mut self,
        session: &str,
        update: &Update,
        is_past: bool,
    ) -> Result<(), Failure> {
        let mut lines = self.narrator.tell(session, update);
        if is_past {
            lines.clear();
            self.narrator.forget_shown();
        }
        let is_root = session == self.root;
        match update {
            Update::Event(event) if self.format == Format::Json => {
                let is_wanted = is_root && event.kind != EventKind::Unknown;
                return if is_wanted {
                    terminal::write_stdout(terminal::json_line(event)?.as_bytes())
                } else {
                    Ok(())
                };
            }
            Update::Event(event) if matches!(event.kind, EventKind::Warning { .. }) => {
                lines.drain(..).for_each(|line| self.insist(&line));
            }
            _ if !is_root || self.format == Format::Json => {}
            Update::Delta(delta) if delta.kind == DeltaKind::Text => {
                lines.drain(..).for_each(|line| self.progress(&line));
                self.reply.delta(&mut self.screen, &delta.text)?;
            }
            Update::Event(event) => match &event.kind {
                EventKind::AgentMessage { text, calls, unfinished, .. } => {
                    lines.drain(..).for_each(|line| self.progress(&line));
                    if !text.trim().is_empty() {
                        self.aside();
                    }
                    self.reply.message(&mut self.screen, text, *unfinished, is_past)?;
                    if !calls.is_empty() {
                        self.aside();
                    }
                }
                EventKind::ModelRetrying { .. } | EventKind::HarnessRestarted { .. }
                    if self.reply.void() =>
                {
                    lines.push(Line::new(Style::DIM, "· the unfinished text above is void"));
                }
                EventKind::TurnStarted { .. } => {
                    self.aside();
                    self.reply =
                        Reply::new(self.format != Format::Quiet && io::stdout().is_terminal());
                }
                _ => {}
            },
            _ => {}
        }
        lines.iter().for_each(|line| self.progress(line));
        Ok(())
    }

    pub(crate) fn finish(&mut self, reason: EndReason) -> Result<(), Failure> {
        terminal::clear_status();
        if reason == EndReason::Done {
            return self.reply.deliver(&mut self.screen);
        }
        self.aside();
        self.screen.end_answer()
    }

    /// Refreshes the status line.
    pub(crate) fn tick(&mut self, progress: Option<Progress>) {
        if let Some(progress) = progress {
            self.narrator.activity = figures::progress(&progress);
            let activity = progress.activity;
            if activity != self.starting {
                self.progress(&Line::new(Style::DIM, &format!("· {activity}")));
            }

            self.starting = activity;
        }
        if let Format::Progress(_) = self.format {
            let cost = figures::cost(&self.narrator.spent)
                .map(|cost| format!(" · {cost}"))
                .unwrap_or_default();
            let seconds = self.started.elapsed().as_secs();
            self.screen.status(&format!("{seconds} s{cost} · {}", self.narrator.activity));
        }
    }

    /// Shows a line if progress is shown.
    pub(crate) fn progress(&mut self, line: &Line) {
        if let Format::Progress(_) = self.format {
            self.screen.line(line);
        }
    }

    /// Shows a line in every format.
    pub(crate) fn insist(&mut self, line: &Line) {
        self.screen.line(line);
    }

    /// Says, in every format, something that the user should know.
    pub(crate) fn remark(&mut self, text: &str) {
        self.insist(&Line::new(Style::WARN, &format!("! {text}")));
    }

    /// What a subagent is called on the screen.
    pub(super) fn number_of(&self, session: &str) -> Option<usize> {
        self.narrator.number_of(session)
    }

    fn aside(&mut self) {
        if let Some(line) = self.reply.aside().map(|text| Line::new(Style::PLAIN, text)) {
            self.progress(&line);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_harness_that_restarts_voids_its_live_text() {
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
        assert!(!view.reply.void(), "the text was still taken for the start of the reply");
    }
}
