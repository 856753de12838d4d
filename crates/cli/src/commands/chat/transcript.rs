//! The conversation as lines: those that are finished, and those that still change.

use outboard_client::{DeltaKind, EndReason, EventKind, Update};

use super::markdown::StreamingReply;
use super::renderer::Size;
use crate::terminal::{Line, Style};
use crate::turn::{Detail, EventFormatter, failure_message};

/// The most rows of a user's message that are shown again.
const MAX_ECHOED_ROWS: usize = 20;

#[derive(Default)]
pub(super) struct Transcript {
    pub formatter: EventFormatter,
    root: String,
    reply: StreamingReply,
    /// Finished, and not yet on the screen.
    finished: Vec<Line>,
    /// Whether the last line was progress, so that more progress needs no blank line before it.
    ends_in_progress: bool,
}

impl Transcript {
    pub(super) fn new(root: &str) -> Self {
        let formatter = EventFormatter::new(root, Detail::Compact);
        Self { formatter, root: root.to_owned(), ..Self::default() }
    }

    /// An update from the past changes the state, and adds no lines.
    pub(super) fn handle_update(&mut self, session: &str, update: &Update, is_past: bool) {
        let progress = self.formatter.format(session, update);
        if is_past {
            self.formatter.forget_heading();
            return self.expect_gap();
        }
        self.add_progress(progress);
        let event = match update {
            _ if session != self.root => return,
            Update::Delta(delta) if delta.kind == DeltaKind::Text => {
                return self.reply.push(&delta.text);
            }
            Update::Event(event) => event,
            _ => return,
        };
        match &event.kind {
            EventKind::UserMessage { text, attachments, .. } => {
                self.end_reply();
                let text = text.clone() + &"\n[an image]".repeat(attachments.len());
                self.add_block(user_message(&text, MAX_ECHOED_ROWS, Size::now().columns));
            }
            EventKind::AgentMessage { text, calls, unfinished, .. } => {
                let correction = self.reply.confirm(text);
                self.add_progress(correction);
                if !unfinished || !calls.is_empty() {
                    self.end_reply();
                }
            }
            EventKind::ModelRetrying { .. } | EventKind::HarnessRestarted { .. } => {
                let correction = self.reply.discard_deltas();
                self.add_progress(correction);
            }
            EventKind::TurnEnded { reason, error, .. } => {
                self.end_reply();
                self.add_progress(match reason {
                    EndReason::Done => None,
                    EndReason::Cancelled => Some(Line::note("cancelled")),
                    _ => Some(Line::warning(&failure_message(*reason, error.as_ref()))),
                });
            }
            _ => {}
        }
    }

    pub(super) fn expect_gap(&mut self) {
        self.reply.expect_gap();
    }

    /// Adds lines as they are, after a blank one.
    pub(super) fn add_block(&mut self, lines: Vec<Line>) {
        if !lines.is_empty() {
            self.add([Line::default()].into_iter().chain(lines).collect());
        }
    }

    /// Adds lines about calls and other events, wrapped, with no blank lines between them.
    pub(super) fn add_progress(&mut self, lines: impl IntoIterator<Item = Line>) {
        for line in lines {
            self.finished.extend((!self.ends_in_progress).then(Line::default));
            let indent = Line::new(Style::PLAIN, "  ");
            self.finished.extend(line.wrapped(Size::now().columns, &Line::default(), &indent));
            self.ends_in_progress = true;
        }
    }

    pub(super) fn end_reply(&mut self) {
        let rest = self.reply.finish(Size::now().columns);
        self.add(rest);
    }

    /// The lines that were finished since the last call, and all those that may yet change.
    pub(super) fn advance(&mut self, columns: usize) -> (Vec<Line>, Vec<Line>) {
        let (finished, mut live) = self.reply.advance(columns);
        self.add(finished);
        let running = self.formatter.running();
        live.extend((!running.is_empty() && !self.ends_in_progress).then(Line::default));
        live.extend(running);
        (std::mem::take(&mut self.finished), live)
    }

    fn add(&mut self, lines: Vec<Line>) {
        self.ends_in_progress &= lines.is_empty();
        self.finished.extend(lines);
    }
}

/// A user's message in at most `max_rows`, and one more that gives its length if it is cut.
pub(super) fn user_message(text: &str, max_rows: usize, columns: usize) -> Vec<Line> {
    let text = text.trim();
    let start = &text[..text.floor_char_boundary(max_rows * columns * 4)];
    let (lead, indent) = (Line::new(Style::ACCENT, "> "), Line::new(Style::PLAIN, "  "));
    let mut rows = Line::new(Style::BOLD, start).wrapped(columns, &lead, &indent);
    if rows.len() > max_rows || start.len() < text.len() {
        let length = text.chars().count();
        rows.truncate(max_rows);
        rows.push(Line::new(Style::DIM, &format!("  … {length} characters in all")));
    }
    rows
}
