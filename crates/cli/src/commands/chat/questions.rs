//! Calls that wait for the user's approval, which are asked about one at a time.

use std::collections::VecDeque;

use outboard::{Event, EventKind};

use crate::client::Answer;
use crate::terminal::{Line, Style};
use crate::turn::{Approver, choices};

/// How much of a question is said again above its prompt.
const REMINDER_ROWS: usize = 4;

pub(super) struct Question {
    pub session: String,
    pub call: String,
    pub tool: String,
    /// Who asks what.
    pub text: Vec<Line>,
    /// An answer to it was not delivered, so it is asked even if its tool is trusted.
    pub is_repeated: bool,
}

/// How far the first question has got.
#[derive(Default)]
struct Asking {
    is_shown: bool,
    /// Something else has appeared beneath it.
    is_displaced: bool,
    /// It has been on the screen with nothing typed. What was typed sooner is no answer.
    is_put: bool,
}

pub(super) struct Questions {
    approver: Approver,
    waiting: VecDeque<Question>,
    asking: Asking,
}

impl Questions {
    pub(super) fn new(approver: Approver) -> Self {
        Self { approver, waiting: VecDeque::new(), asking: Asking::default() }
    }

    pub(super) fn add(&mut self, question: Question) {
        self.waiting.push_back(question);
    }

    /// Withdraws those that `event` has settled, such as by an answer from another client.
    pub(super) fn hear(&mut self, event: &Event) {
        self.withdraw(|question| {
            question.session == event.session
                && match &event.kind {
                    EventKind::ToolApproved { call, .. }
                    | EventKind::ToolStarted { call, .. }
                    | EventKind::ToolFinished { call, .. } => *call == question.call,
                    kind => matches!(kind, EventKind::TurnEnded { .. }),
                }
        });
    }

    fn withdraw(&mut self, is_settled: impl Fn(&Question) -> bool) {
        if self.waiting.front().is_some_and(&is_settled) {
            self.asking = Asking::default();
        }
        self.waiting.retain(|question| !is_settled(question));
    }

    /// The first, if it is about a tool that the user always allows.
    pub(super) fn take_trusted(&mut self) -> Option<Question> {
        self.waiting
            .pop_front_if(|question| !question.is_repeated && self.approver.trusts(&question.tool))
    }

    /// The text of the first, once.
    pub(super) fn unshown(&mut self) -> Option<Vec<Line>> {
        let question = self.waiting.front()?;
        (!std::mem::replace(&mut self.asking.is_shown, true)).then(|| question.text.clone())
    }

    /// The lines that ask for the first's answer. Once other lines have come between, they say again
    /// what it is about, or the user could take it for a question about those.
    pub(super) fn put(
        &mut self,
        is_typing: bool,
        is_displaced: bool,
        columns: usize,
    ) -> Option<Vec<Line>> {
        let question = self.waiting.front()?;
        self.asking.is_put |= !is_typing;
        self.asking.is_displaced |= is_displaced;
        let mut lines = Vec::new();
        if self.asking.is_displaced {
            let mut rows = question.text.iter().flat_map(|line| line.rows(columns));
            lines.extend(rows.by_ref().take(REMINDER_ROWS));
            lines.extend(rows.next().map(|_| Line::new(Style::DIM, "  … all of it is above")));
        }
        let prompt = match self.asking.is_put {
            true => choices(&question.tool),
            false => "A call waits for your answer: first send or clear what you are typing".into(),
        };
        lines.push(Line::new(Style::WARN, &prompt));
        Some(lines)
    }

    pub(super) fn is_put(&self) -> bool {
        self.asking.is_put
    }

    /// The first and its answer, if `typed` is one.
    pub(super) fn answer(&mut self, typed: &str) -> Option<(Question, Answer)> {
        let answer = self.approver.read(&self.waiting.front()?.tool, typed)?;
        self.asking = Asking::default();
        Some((self.waiting.pop_front()?, answer))
    }
}
