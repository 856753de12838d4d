//! Calls that wait for the user's approval, which are asked about one at a time.

use std::collections::VecDeque;

use outboard_client::{Answer, Event, EventKind, Session};

use crate::terminal::{Line, Style};
use crate::turn::{Approver, choices, ends_wait};

/// How much of a question is repeated above its prompt.
const REMINDER_ROWS: usize = 4;

pub(super) struct Question {
    pub session: Session,
    pub call: String,
    pub tool: String,
    pub text: Vec<Line>,
    /// An answer to it was not delivered, so it is asked even if its tool is always allowed.
    pub is_repeated: bool,
}

/// The state of the first question.
#[derive(Default)]
struct Prompt {
    is_shown: bool,
    /// Something else has appeared beneath it.
    is_displaced: bool,
    /// It has been on the screen with nothing typed. What was typed sooner is no answer.
    takes_answer: bool,
}

#[derive(Default)]
pub(super) struct ApprovalQueue {
    pub pending: VecDeque<Question>,
    prompt: Prompt,
}

impl ApprovalQueue {
    /// Removes the questions that `event` has made obsolete, such as by another client's answer.
    pub(super) fn handle_event(&mut self, Event { session, kind, .. }: &Event) {
        let is_obsolete = |question: &Question| {
            question.session.id() == session
                && (ends_wait(kind, &question.call) || matches!(kind, EventKind::TurnEnded { .. }))
        };
        if self.pending.front().is_some_and(is_obsolete) {
            self.prompt = Prompt::default();
        }
        self.pending.retain(|question| !is_obsolete(question));
    }

    /// The first question, if it is about a tool that the user always allows.
    pub(super) fn take_allowed(&mut self, approver: &Approver) -> Option<Question> {
        self.pending.pop_front_if(|it| !it.is_repeated && approver.always_allows(&it.tool))
    }

    /// The text of the first question, unless it has been shown.
    pub(super) fn take_unshown(&mut self) -> Option<Vec<Line>> {
        let question = self.pending.front()?;
        (!std::mem::replace(&mut self.prompt.is_shown, true)).then(|| question.text.clone())
    }

    /// The prompt for the first question. Once other lines have come between, it repeats the
    /// question, or the user could take it for one about those.
    pub(super) fn prompt(
        &mut self,
        is_typing: bool,
        is_displaced: bool,
        columns: usize,
    ) -> Option<Vec<Line>> {
        let question = self.pending.front()?;
        self.prompt.takes_answer |= !is_typing;
        self.prompt.is_displaced |= is_displaced;
        let mut lines = Vec::new();
        if self.prompt.is_displaced {
            let mut rows = question.text.iter().flat_map(|line| line.rows(columns));
            lines.extend(rows.by_ref().take(REMINDER_ROWS));
            lines.extend(rows.next().map(|_| Line::new(Style::DIM, "  … all of it is above")));
        }
        let prompt = match self.prompt.takes_answer {
            true => &choices(&question.tool),
            false => "A call waits for your answer: first send or clear what you are typing",
        };
        lines.push(Line::new(Style::WARN, prompt));
        Some(lines)
    }

    pub(super) fn takes_answer(&self) -> bool {
        self.prompt.takes_answer
    }

    /// The first question and its answer, if `typed` is one.
    pub(super) fn answer(
        &mut self,
        approver: &mut Approver,
        typed: &str,
    ) -> Option<(Question, Answer)> {
        let answer = approver.parse_answer(&self.pending.front()?.tool, typed)?;
        self.prompt = Prompt::default();
        Some((self.pending.pop_front()?, answer))
    }
}
