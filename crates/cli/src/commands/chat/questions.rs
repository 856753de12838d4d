//! Calls that wait for the user's approval, which are asked about one at a time.

use std::collections::VecDeque;

use outboard::{Event, EventKind};

use crate::client::Answer;
use crate::terminal::{Line, Style};
use crate::turn::{Approver, choices};

pub(super) struct Question {
    pub session: String,
    pub call: String,
    pub tool: String,
    /// Who asks what. It is empty once it has been shown.
    pub text: Vec<Line>,
}

#[derive(Default)]
pub(super) struct Questions {
    approver: Approver,
    waiting: VecDeque<Question>,
    /// Whether the first has been on the screen with nothing typed. What was typed sooner is no answer.
    is_put: bool,
}

impl Questions {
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

    pub(super) fn withdraw(&mut self, is_settled: impl Fn(&Question) -> bool) {
        self.is_put &= !self.waiting.front().is_some_and(&is_settled);
        self.waiting.retain(|question| !is_settled(question));
    }

    /// The first, if it is about a tool that the user always allows.
    pub(super) fn take_trusted(&mut self) -> Option<Question> {
        self.waiting.pop_front_if(|question| self.approver.trusts(&question.tool))
    }

    /// The text of the first, once, and the line that asks for its answer.
    pub(super) fn put(&mut self, is_typing: bool) -> Option<(Vec<Line>, Line)> {
        let question = self.waiting.front_mut()?;
        self.is_put |= !is_typing;
        let prompt = match self.is_put {
            true => choices(&question.tool),
            false => "A call waits for your answer: first send or clear what you are typing".into(),
        };
        Some((std::mem::take(&mut question.text), Line::new(Style::WARN, &prompt)))
    }

    pub(super) fn is_put(&self) -> bool {
        self.is_put
    }

    /// The first and its answer, if `typed` is one.
    pub(super) fn answer(&mut self, typed: &str) -> Option<(Question, Answer)> {
        let answer = self.approver.read(&self.waiting.front()?.tool, typed)?;
        self.is_put = false;
        Some((self.waiting.pop_front()?, answer))
    }
}
