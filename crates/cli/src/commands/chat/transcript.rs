//! The conversation as lines: those that are final, and those that still change.

use outboard::{DeltaKind, EndReason, EventKind, Update};

use super::markdown::Reply;
use super::{note, warning};
use crate::terminal::{Line, Style};
use crate::turn::{Detail, Narrator, trouble};

/// The most lines of a user's message that are shown again.
const ECHOED_LINES: usize = 20;

pub(super) struct Transcript {
    root: String,
    narrator: Narrator,
    reply: Reply,
    /// Final, and not yet on the screen.
    done: Vec<Line>,
    /// Whether the last line was about a call, so that the next such line needs no gap before it.
    is_narrating: bool,
}

impl Transcript {
    pub(super) fn new(root: &str) -> Self {
        Self {
            root: root.to_owned(),
            narrator: Narrator::new(root, Detail::Compact),
            reply: Reply::default(),
            done: Vec::new(),
            is_narrating: false,
        }
    }

    /// An update from the past only brings it up to date.
    pub(super) fn hear(&mut self, session: &str, update: &Update, is_past: bool, columns: usize) {
        let told = self.narrator.tell(session, update);
        if is_past {
            self.narrator.forget_shown();
            return self.expect_gap();
        }
        self.narrate(told, columns);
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
                self.end_reply(columns);
                let images = attachments.iter().map(|_| "\n[an image]");
                self.show(said(
                    &(text.clone() + &images.collect::<String>()),
                    ECHOED_LINES,
                    columns,
                ));
            }
            EventKind::AgentMessage { text, calls, unfinished, .. } => {
                let correction = self.reply.confirm(text);
                self.narrate(Vec::from_iter(correction), columns);
                if !unfinished || !calls.is_empty() {
                    self.end_reply(columns);
                }
            }
            EventKind::ModelRetrying { .. } | EventKind::HarnessRestarted { .. } => {
                let correction = self.reply.void();
                self.narrate(Vec::from_iter(correction), columns);
            }
            EventKind::TurnEnded { reason, error, .. } => {
                self.end_reply(columns);
                let ending = match reason {
                    EndReason::Done => return,
                    EndReason::Cancelled => note("cancelled"),
                    _ => warning(&trouble(*reason, error.as_ref())),
                };
                self.narrate(vec![ending], columns);
            }
            _ => {}
        }
    }

    pub(super) fn expect_gap(&mut self) {
        self.reply.expect_gap();
    }

    /// What a subagent is called on the screen.
    pub(super) fn number_of(&self, session: &str) -> Option<usize> {
        self.narrator.number_of(session)
    }

    /// Adds a block of lines as they are, after a gap.
    pub(super) fn show(&mut self, lines: Vec<Line>) {
        if !lines.is_empty() {
            self.add([Line::default()].into_iter().chain(lines).collect());
        }
    }

    /// Adds lines about calls and other goings-on, which stand together.
    pub(super) fn narrate(&mut self, lines: Vec<Line>, columns: usize) {
        if !lines.is_empty() {
            self.done.extend((!self.is_narrating).then(Line::default));
            let (lead, indent) = (Line::default(), Line::new(Style::PLAIN, "  "));
            self.done.extend(lines.iter().flat_map(|line| line.wrapped(columns, &lead, &indent)));
            self.is_narrating = true;
        }
    }

    pub(super) fn end_reply(&mut self, columns: usize) {
        let rest = self.reply.finish(columns);
        self.add(rest);
    }

    /// The lines that have become final since the last call, and all those that may yet change.
    pub(super) fn advance(&mut self, columns: usize) -> (Vec<Line>, Vec<Line>) {
        let (settled, mut live) = self.reply.advance(columns);
        self.add(settled);
        let running = self.narrator.running();
        live.extend((!running.is_empty() && !self.is_narrating).then(Line::default));
        live.extend(running);
        (std::mem::take(&mut self.done), live)
    }

    fn add(&mut self, lines: Vec<Line>) {
        self.is_narrating &= lines.is_empty();
        self.done.extend(lines);
    }
}

/// What the user said, in at most `most` rows and one that counts the rest.
pub(super) fn said(text: &str, most: usize, columns: usize) -> Vec<Line> {
    let text = text.trim();
    let start = &text[..text.floor_char_boundary(most * columns * 4)];
    let (lead, indent) = (Line::new(Style::ACCENT, "> "), Line::new(Style::PLAIN, "  "));
    let mut rows = Line::new(Style::BOLD, start).wrapped(columns, &lead, &indent);
    if rows.len() > most || start.len() < text.len() {
        rows.truncate(most);
        rows.push(Line::new(
            Style::DIM,
            &format!("  … {} characters in all", text.chars().count()),
        ));
    }
    rows
}
