//! Scripts: what the stand-in answers.

use crate::{Answer, Conversation};

/// Decides each answer. A script that looks only at the conversation replays alike after a retry or a crash.
///
/// It is a closure `|conversation: &Conversation| -> Answer`, a list of [`Steps`], or one [`Answer`] for every request.
pub trait Script: Send + Sync + 'static {
    /// The answer to this request.
    fn answer(&self, conversation: &Conversation) -> Answer;
}

/// A fixed list of replies for each user message.
///
/// The newest user text that contains a cue picks the list, and the number of replies since that text picks the step.
/// Other user texts, such as notices that the client adds, change nothing.
#[derive(Clone, Debug)]
#[must_use]
pub struct Steps {
    lists: Vec<(String, Vec<Answer>)>,
    summary: Answer,
    otherwise: Answer,
}

impl Steps {
    /// A script that answers "Done." to everything.
    pub fn new() -> Self {
        Self {
            lists: Vec::new(),
            summary: Answer::text("A scripted summary."),
            otherwise: Answer::text("Done."),
        }
    }

    /// Gives these replies, in order, after a user text that contains `cue`. Of two in one text, the first wins.
    pub fn on(mut self, cue: &str, steps: impl IntoIterator<Item = Answer>) -> Self {
        self.lists.push((cue.to_owned(), steps.into_iter().collect()));
        self
    }

    /// The reply to a request for a summary.
    pub fn summary(self, summary: Answer) -> Self {
        Self { summary, ..self }
    }

    /// The reply when there is no cue, or its list has run out.
    pub fn otherwise(self, otherwise: Answer) -> Self {
        Self { otherwise, ..self }
    }
}

impl Default for Steps {
    fn default() -> Self {
        Self::new()
    }
}

impl Script for Steps {
    fn answer(&self, conversation: &Conversation) -> Answer {
        if conversation.is_summary_request() {
            return self.summary.clone();
        }
        let newest =
            self.lists.iter().rev().max_by_key(|(cue, _)| conversation.find_user_text(cue));
        newest
            .and_then(|(cue, steps)| steps.get(conversation.replies_since(cue)?))
            .unwrap_or(&self.otherwise)
            .clone()
    }
}

impl Script for Answer {
    fn answer(&self, _: &Conversation) -> Answer {
        self.clone()
    }
}

impl<F: Fn(&Conversation) -> Answer + Send + Sync + 'static> Script for F {
    fn answer(&self, conversation: &Conversation) -> Answer {
        self(conversation)
    }
}
