//! Guided sessions: another harness runs the loop, with our model calls and tools.
//!
//! The engine journals, retries, approves and recovers as in a native session. But it sends a request or runs a call
//! only on a [`GuidedCommand`], and the harness writes each request. The harness saves its state now and then, and
//! catches up from there by reading the conversation, so a turn can be cancelled or fail while no harness runs.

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

/// What a harness asks for. One that comes at the wrong moment is dropped.
#[derive(Debug)]
pub enum GuidedCommand {
    /// Check the limits and add pending notices, after which [`Guided::may_ask`] holds.
    Prepare,
    /// Send this conversation. `digest` identifies it, since reasoning is signed over what came before it.
    Ask { transcript: Box<Transcript>, digest: u64 },
    /// Run the last reply's call at this position, and those that may run beside it.
    Run(usize),
    /// Add the steering messages to the conversation.
    Steer,
    /// End the turn, unless steering messages wait.
    Finish,
    /// Journal this.
    Record(GuidedEntry),
}

/// What the journal holds for a harness. Indices in the conversation are positions in [`Guided::items`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuidedEntry {
    /// Marks the session as guided.
    Began,
    /// The next reply answers the conversation with this digest.
    Asked { digest: u64 },
    /// What a model wrote for the harness's own use, such as a summary, to the request with this digest.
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
    /// The state between two turns, without what the harness has forgotten. Loading can start here.
    Shortened(Box<Snapshot>),
}

/// What a harness's records add up to. Stored in snapshots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuidedState {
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
    /// How many items were dropped from the start. An index plus this is stable for the life of the session.
    pub shift: usize,
    forgotten: usize,
}

/// A guided session during a turn that is not being cancelled.
#[derive(Clone, Copy)]
pub struct Guided<'a> {
    /// The conversation. During a turn it is only added to.
    pub items: &'a [Item],
    pub saved: &'a GuidedState,
    /// The model's window, in tokens.
    pub window: u64,
    /// How many requests the provider has found too large since the last reply.
    pub overflows: u32,
    /// Whether [`GuidedCommand::Ask`] would be taken.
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
    pub fn guided(&self) -> Option<Guided<'_>> {
        let saved = self.state.mode.guided()?;
        let turn = self.state.turn.filter(|turn| !turn.cancelling)?;
        Some(Guided {
            items: &self.state.history.items,
            saved,
            window: self.known_window().0,
            overflows: turn.overflows,
            may_ask: self.is_at_safe_point()
                && self.state.pending_notices.is_empty()
                && self.limit().is_none(),
            state: &self.state,
        })
    }

    pub(crate) fn handle_guided_command(&mut self, command: GuidedCommand) {
        let Some(Guided { may_ask, items, saved, .. }) = self.guided() else { return };
        let asked = saved.digests.get(&items.len()).copied();
        match command {
            GuidedCommand::Prepare => {
                self.skip_calls_before(usize::MAX);
                self.prepare();
            }
            GuidedCommand::Ask { transcript, digest } if may_ask => {
                if asked != Some(digest) {
                    self.emit(Entry::Guided(GuidedEntry::Asked { digest }));
                }
                self.encoded = Encoded::given(*transcript, &self.state.history);
                let _ = self.request_step();
            }
            GuidedCommand::Ask { .. } => {}
            GuidedCommand::Run(position) => {
                self.skip_calls_before(position);
                self.released = self.state.calls.get(position).map(|call| call.id);
            }
            GuidedCommand::Steer => _ = self.steer(),
            GuidedCommand::Finish => {
                self.skip_calls_before(usize::MAX);
                if self.is_at_safe_point() && !self.steer() {
                    self.finish_turn();
                }
            }
            GuidedCommand::Record(entry) => self.emit(Entry::Guided(entry)),
        }
    }

    /// Drops what the harness has forgotten, once that is more than a snapshot of the rest. So loading costs what the
    /// harness remembers, and snapshots at most double the journal.
    pub(crate) fn drop_forgotten_items(&mut self) {
        let Some(saved) = self.state.mode.guided() else { return };
        let all = &self.state.history.items;
        if !(1..saved.unsaved).contains(&saved.forgotten) || saved.forgotten > all.len() {
            return;
        }
        let (gone, kept) = all.split_at(saved.forgotten);
        let items: Vec<_> =
            gone.iter().filter(|it| it.is_standing()).chain(kept).cloned().collect();
        let shift = all.len() - items.len();
        let moved = |index: usize| (index >= saved.forgotten).then(|| index - shift);
        let saved = GuidedState {
            unsaved: saved.unsaved - shift,
            digests: saved.digests.iter().filter_map(|(at, it)| Some((moved(*at)?, *it))).collect(),
            turns: saved.turns.iter().copied().filter_map(moved).collect(),
            shift: saved.shift + shift,
            forgotten: 0,
            ..saved.clone()
        };
        let history = History { items, ..History::default() };
        let state =
            State { history, mode: ModeState::Guided(Box::new(saved)), ..self.state.clone() };
        if stored_size(&gone) > stored_size(&state) {
            self.emit(Entry::Guided(GuidedEntry::Shortened(Box::new(Snapshot(state)))));
        }
    }

    /// Whether a harness has yet to ask for this call.
    pub(crate) fn awaits_harness(&self, call: CallId) -> bool {
        self.mode() == Mode::Guided && self.released < Some(call)
    }

    fn prepare(&mut self) {
        if !self.is_at_safe_point() {
            return;
        }
        if let Some(limit) = self.limit() {
            return self.fail_turn(limit);
        }
        // A harness is never shown an empty reply.
        if self.state.turn.is_some_and(|turn| turn.outcome == Outcome::Empty) {
            self.ask_to_continue(Outcome::Empty);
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

    /// Closes the calls before `position` that the harness skipped.
    fn skip_calls_before(&mut self, position: usize) {
        let earlier = self.state.calls.iter().take(position);
        let skipped =
            earlier.filter(|it| it.stage == Stage::New && !self.work.contains_key(&it.id));
        for call in skipped.map(|call| call.id).collect::<Vec<_>>() {
            self.refuse(call, "The harness passed over this call, so nothing was run.");
        }
    }

    fn is_at_safe_point(&self) -> bool {
        let is_pausing = self.state.retry.is_some_and(|retry| retry.due > self.now);
        let is_asking = self.request.is_some() || self.state.probe.is_some();
        !is_asking && !is_pausing && self.state.calls.is_empty()
    }
}

impl State {
    pub(crate) fn apply_guided_entry(&mut self, entry: &GuidedEntry) {
        if self.mode.is_not_guided() {
            self.mode = ModeState::Guided(Box::default());
        }
        let ModeState::Guided(saved) = &mut self.mode else { return };
        match entry {
            GuidedEntry::Began => {}
            GuidedEntry::Asked { digest } => {
                _ = saved.digests.insert(self.history.items.len(), *digest)
            }
            GuidedEntry::SideReply { digest, text } => {
                _ = saved.side_replies.insert(*digest, text.clone())
            }
            GuidedEntry::Shortened(snapshot) => self.restore(snapshot),
            GuidedEntry::Saved { through, change, whole, forgotten } => {
                (saved.unsaved, saved.forgotten) = (*through, *forgotten);
                if *whole {
                    saved.changes.clear();
                }
                saved.changes.extend(change.clone());
                saved.side_replies.clear();
            }
        }
    }
}

fn stored_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
