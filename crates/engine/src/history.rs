//! The conversation since the last compaction, and its encoding for the model in use.

use outboard_models::{Image, Reply, ToolResult, Transcript};
use serde::{Deserialize, Serialize};

use crate::{Dropped, fold::State};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct History {
    pub(crate) items: Vec<Item>,
    #[serde(skip)]
    pub(crate) reported: Option<Reported>,
    /// Rises whenever items change other than by being added to.
    #[serde(skip)]
    pub(crate) revision: u64,
}

/// A part of the conversation. Stored in snapshots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Summary(String),
    Notice { text: String, standing: bool },
    User { text: String, images: Vec<Image> },
    Reply(Reply),
    Results(Vec<ToolResult>),
}

/// The provider's own count for a request of the first `items` items.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reported {
    items: usize,
    tokens: u64,
}

impl History {
    pub(crate) fn push_reply(&mut self, reply: &Reply) {
        self.items.push(Item::Reply(reply.clone()));
        if reply.usage.prompt_tokens() > 0 {
            self.reported =
                Some(Reported { items: self.items.len(), tokens: reply.usage.total_tokens() });
        }
    }

    /// Where the items that no reply has followed begin.
    pub(crate) fn unseen_from(&self) -> usize {
        self.items.iter().rposition(|item| item.as_reply().is_some()).map_or(0, |reply| reply + 1)
    }

    /// Whether leaving that out would change anything.
    pub(crate) fn holds(&self, what: Dropped) -> bool {
        let has_images = |item: &Item| item.images().next().is_some();
        match what {
            Dropped::NewImages => self.items[self.unseen_from()..].iter().any(has_images),
            Dropped::AllImages => self.items.iter().any(has_images),
            Dropped::Reasoning => self.items.iter().any(|item| *item != item.without_reasoning()),
        }
    }

    pub(crate) fn leave_out(&mut self, what: Dropped) {
        let from = if what == Dropped::NewImages { self.unseen_from() } else { 0 };
        for item in &mut self.items[from..] {
            match item {
                // Reasoning is signed over all that came before it, so no change to that may keep it.
                Item::Reply(reply) => *reply = reply.without_reasoning(),
                _ if what == Dropped::Reasoning => {}
                Item::User { images, .. } => images.clear(),
                Item::Results(results) => results.iter_mut().for_each(|it| it.images.clear()),
                _ => {}
            }
        }
        self.reported = None;
        self.revision += 1;
    }
}

impl Item {
    pub fn as_reply(&self) -> Option<&Reply> {
        if let Self::Reply(reply) = self { Some(reply) } else { None }
    }

    pub(crate) fn is_standing(&self) -> bool {
        matches!(self, Self::Notice { standing: true, .. })
    }

    pub(crate) fn without_reasoning(&self) -> Self {
        self.as_reply().map_or_else(|| self.clone(), |reply| Self::Reply(reply.without_reasoning()))
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        let (own, results): (&[Image], &[ToolResult]) = match self {
            Self::User { images, .. } => (images, &[]),
            Self::Results(results) => (&[], results),
            _ => (&[], &[]),
        };
        own.iter().chain(results.iter().flat_map(|result| &result.images))
    }

    fn push_to(&self, transcript: &mut Transcript) {
        match self {
            Self::Summary(text) | Self::Notice { text, .. } => transcript.push_user(text, &[]),
            Self::User { text, images } => transcript.push_user(text, images),
            Self::Reply(reply) => transcript.push_reply(reply),
            Self::Results(results) => transcript.push_results(&results.iter().collect::<Vec<_>>()),
        }
    }
}

/// Encodes these items from scratch.
pub(crate) fn encode(state: &State, items: &[Item]) -> Transcript {
    let mut transcript = state.tools.transcript(&state.model, &state.system);
    items.iter().for_each(|item| item.push_to(&mut transcript));
    transcript
}

/// The history as the provider reads it. It is built when first needed and then only added to.
#[derive(Default)]
pub(crate) struct Encoded {
    transcript: Option<Transcript>,
    revision: u64,
    items: usize,
    /// What the estimate was at the point that the provider last counted.
    estimate_when_reported: u64,
}

/// The tokens of the next request.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) tokens: u64,
    /// The part of `tokens` that no provider has counted.
    pub(crate) estimated: u64,
}

impl Encoded {
    /// A probe's or a harness's own request, in the place of `history`. No provider has counted any of it.
    pub(crate) fn given(transcript: Transcript, history: &History) -> Self {
        Self {
            transcript: Some(transcript),
            revision: history.revision,
            items: history.items.len(),
            estimate_when_reported: u64::MAX,
        }
    }

    pub(crate) fn transcript(&mut self, state: &State) -> &Transcript {
        let history = &state.history;
        if self.revision != history.revision {
            *self = Self { revision: history.revision, ..Self::default() };
        }
        let transcript = self.transcript.get_or_insert_with(|| encode(state, &[]));
        for item in &history.items[self.items..] {
            item.push_to(transcript);
            self.items += 1;
            if history.reported.is_some_and(|reported| reported.items == self.items) {
                self.estimate_when_reported = transcript.estimated_tokens();
            }
        }
        transcript
    }

    pub(crate) fn size(&mut self, state: &State) -> Size {
        let estimate = self.transcript(state).estimated_tokens();
        match state.history.reported {
            // Some servers count only what they had not cached, so a count far below the estimate is ignored.
            Some(Reported { tokens, .. }) if tokens >= self.estimate_when_reported / 10 => {
                let estimated = estimate.saturating_sub(self.estimate_when_reported);
                Size { tokens: tokens.saturating_add(estimated), estimated }
            }
            _ => Size { tokens: estimate, estimated: estimate },
        }
    }
}
