//! Guided sessions: another harness, the *guide*, runs the loop with our model calls and tools.
//!
//! The engine journals, retries, approves and recovers as ever. But it sends a request or runs a call only on a [`GuideCommand`], and the guide writes each request. A guide saves its state now and then, and catches up from there
//! by reading the conversation, so a turn can be cancelled, fail or be cut off without it.

use std::collections::BTreeMap;

use outboard_api::ErrorCode;
use outboard_models::{ToolResult, Transcript};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    CallId, EndReason, Engine, Entry, Item, Mode, Snapshot, TurnError,
    fold::{Outcome, Stage, State},
    history::{Encoded, History},
    mode::ModeState,
};

/// What a guide asks for. One that comes at the wrong moment is dropped.
#[derive(Debug)]
pub enum GuideCommand {
    /// It wants a reply. Limits are checked and notices told, after which [`Guided::may_ask`] holds.
    Prepare,
    /// Send this conversation. `digest` tells it from others, since reasoning is signed over what came before it.
    Ask {
        transcript: Box<Transcript>,
        digest: u64,
    },
    /// Run the last reply's call at this position, and those that may run beside it.
    Run(usize),
    /// It would take steering messages now.
    Steer,
    /// It has nothing more to do. The turn ends, unless steering messages wait.
    Finish,
    Record(GuideEntry),
}

/// What the journal holds for a guide. Indices in the conversation are positions in [`Guided::items`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuideEntry {
    /// The session has a guide.
    Began,
    /// The next reply answers the conversation with this digest.
    Asked { digest: u64 },
    /// What a model wrote for the guide's own use, such as a summary, to the request with this digest.
    #[serde(rename = "aside")]
    SideReply { digest: u64, text: String },
    /// It is done with the items before `through`, and `change` is what they did to its state.
    Saved {
        through: usize,
        change: Option<Value>,
        /// Whether `change` needs none of the earlier ones.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        whole: bool,
        /// Its requests no longer hold anything before this index.
        #[serde(default)]
        forgotten: usize,
    },
    /// The state between two turns, without what the guide has forgotten. Loading can start here.
    Shortened(Box<Snapshot>),
}

/// What a guide's records add up to. Stored in snapshots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guide {
    /// The changes that add up to its state, oldest first.
    pub changes: Vec<Value>,
    /// The first item that those do not cover.
    pub unsaved: usize,
    /// The side replies since then, by their digests.
    #[serde(rename = "asides")]
    pub side_replies: BTreeMap<u64, String>,
    /// For the index of each reply, what it answered.
    pub digests: BTreeMap<usize, u64>,
    /// Where each turn begins.
    pub turns: Vec<usize>,
    /// How far indices have moved down. With it added, an index is a name that never changes.
    pub shift: usize,
    forgotten: usize,
}

/// A guided session during a turn that is not being cancelled.
#[derive(Clone, Copy)]
pub struct Guided<'a> {
    /// The conversation. During a turn it is only added to.
    pub items: &'a [Item],
    /// What was kept for the guide.
    pub guide: &'a Guide,
    /// The model's window, in tokens.
    pub window: u64,
    /// How many requests the provider has found too large since the last reply.
    pub overflows: u32,
    /// Whether [`GuideCommand::Ask`] would be taken.
    pub may_ask: bool,
    state: &'a State,
}

impl<'a> Guided<'a> {
    /// The result of the call at `position` in the reply at `index`, once it has one.
    pub fn result(&self, index: usize, position: usize) -> Option<&'a ToolResult> {
        match self.items.get(index + 1) {
            Some(Item::Results(results)) => results.get(position),
            Some(_) => None,
            None => match &self.state.calls.get(position)?.stage {
                Stage::Finished(result) => Some(result),
                _ => None,
            },
        }
    }
}

impl Engine {
    /// `None` unless the session has a guide, and work for it.
    pub fn guided(&self) -> Option<Guided<'_>> {
        let guide = self.state.mode.guide()?;
        let turn = self.state.turn.filter(|turn| !turn.cancelling)?;
        Some(Guided {
            items: &self.state.history.items,
            guide,
            window: self.known_window().0,
            overflows: turn.overflows,
            may_ask: self.is_at_safe_point()
                && self.state.pending_notices.is_empty()
                && self.limit().is_none(),
            state: &self.state,
        })
    }

    pub(crate) fn handle_guide_command(&mut self, command: GuideCommand) {
        let Some(Guided { may_ask, items, guide, .. }) = self.guided() else { return };
        let asked = guide.digests.get(&items.len()).copied();
        match command {
            GuideCommand::Prepare => {
                self.skip_calls_before(usize::MAX);
                self.prepare();
            }
            GuideCommand::Ask { transcript, digest } if may_ask => {
                if asked != Some(digest) {
                    self.emit(Entry::Guided(GuideEntry::Asked { digest }));
                }
                self.encoded = Encoded::given(*transcript, &self.state.history);
                let _ = self.request_step();
            }
            GuideCommand::Ask { .. } => {}
            GuideCommand::Run(position) => {
                self.skip_calls_before(position);
                self.released = self.state.calls.get(position).map(|call| call.id);
            }
            GuideCommand::Steer => _ = self.steer(),
            GuideCommand::Finish => {
                self.skip_calls_before(usize::MAX);
                if self.is_at_safe_point() && !self.steer() {
                    self.finish_turn();
                }
            }
            GuideCommand::Record(entry) => self.emit(Entry::Guided(entry)),
        }
    }

    /// Drops what the guide has forgotten, once that is more than a snapshot of the rest. So loading costs what the
    /// guide remembers, and snapshots at most double the journal.
    pub(crate) fn shorten_for_guide(&mut self) {
        let Some(guide) = self.state.mode.guide() else { return };
        if !(1..guide.unsaved).contains(&guide.forgotten) {
            return;
        }
        let Some((gone, kept)) = self.state.history.items.split_at_checked(guide.forgotten) else {
            return;
        };
        let standing =
            gone.iter().filter(|item| matches!(item, Item::Notice { standing: true, .. }));
        let items: Vec<_> = standing.chain(kept).cloned().collect();
        let shift = self.state.history.items.len() - items.len();
        let moved = |index: usize| (index >= guide.forgotten).then(|| index - shift);
        let guide = Guide {
            unsaved: guide.unsaved - shift,
            digests: guide
                .digests
                .iter()
                .filter_map(|(index, digest)| Some((moved(*index)?, *digest)))
                .collect(),
            turns: guide.turns.iter().copied().filter_map(moved).collect(),
            shift: guide.shift + shift,
            forgotten: 0,
            ..guide.clone()
        };
        let history = History { items, ..History::default() };
        let state =
            State { history, mode: ModeState::Guided(Box::new(guide)), ..self.state.clone() };
        if stored_size(&gone) > stored_size(&state) {
            self.emit(Entry::Guided(GuideEntry::Shortened(Box::new(Snapshot(state)))));
        }
    }

    /// Whether a guide has yet to ask for this call.
    pub(crate) fn awaits_guide(&self, call: CallId) -> bool {
        self.mode() == Mode::Guided && self.released < Some(call)
    }

    fn prepare(&mut self) {
        if !self.is_at_safe_point() {
            return;
        }
        if let Some(limit) = self.limit() {
            let _ = self.end_turn(EndReason::Limit, Some(limit));
            return;
        }
        // A guide is never shown an empty reply.
        if self.state.turn.is_some_and(|turn| turn.outcome == Outcome::Empty) {
            self.nudge(Outcome::Empty);
        }
        self.send_notices();
    }

    fn finish_turn(&mut self) {
        match self.state.turn.map(|turn| turn.outcome) {
            Some(Outcome::CutOff | Outcome::Paused) => self.fail_turn(TurnError::new(
                ErrorCode::OutputLimit,
                "the model's reply was cut off, and the harness stopped there; send a message to go on",
            )),
            _ => _ = self.end_turn(EndReason::Done, None),
        }
    }

    fn steer(&mut self) -> bool {
        let may = self.inbox.has_steering() && self.is_at_safe_point() && self.limit().is_none();
        if may {
            self.send_notices();
            self.take_steering();
        }
        may
    }

    /// Closes the calls before `position` that the guide went past.
    fn skip_calls_before(&mut self, position: usize) {
        let earlier = self.state.calls.iter().take(position);
        let unasked = earlier.filter(|call| call.stage == Stage::New).map(|call| call.id);
        for call in unasked.collect::<Vec<_>>() {
            if !self.work.contains_key(&call) {
                self.refuse(call, "The harness passed over this call, so nothing was run.");
            }
        }
    }

    fn is_at_safe_point(&self) -> bool {
        let is_pausing = self.state.retry.is_some_and(|retry| retry.due > self.now);
        let is_asking = self.request.is_some() || self.state.probe.is_some();
        !is_asking && !is_pausing && self.state.calls.is_empty()
    }

    fn limit(&self) -> Option<TurnError> {
        self.step_limit(self.step()).or_else(|| self.money_limit())
    }
}

impl State {
    pub(crate) fn apply_guide_entry(&mut self, entry: &GuideEntry) {
        if self.mode.has_no_guide() {
            self.mode = ModeState::Guided(Box::default());
        }
        let ModeState::Guided(guide) = &mut self.mode else { return };
        match entry {
            GuideEntry::Began => {}
            GuideEntry::Asked { digest } => {
                guide.digests.insert(self.history.items.len(), *digest);
            }
            GuideEntry::SideReply { digest, text } => {
                _ = guide.side_replies.insert(*digest, text.clone())
            }
            GuideEntry::Shortened(snapshot) => self.restore(snapshot),
            GuideEntry::Saved { through, change, whole, forgotten } => {
                (guide.unsaved, guide.forgotten) = (*through, *forgotten);
                if *whole {
                    guide.changes.clear();
                }
                guide.changes.extend(change.clone());
                guide.side_replies.clear();
            }
        }
    }
}

fn stored_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
