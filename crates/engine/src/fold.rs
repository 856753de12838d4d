//! What the journal means: the state that its records add up to.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use outboard_models::{Effort, Model, Reply, Stop, ToolList, ToolResult, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Attempts, CallId, Checked, Dropped, Entry, Notice, Observation, Prompt, Record, Timestamp,
    WaitingOn,
    cache::Caches,
    calls,
    clock::Clock,
    history::{History, Item},
    mode::ModeState,
    probe::{Probe, UNEXPLAINED},
};

/// How many process exits are remembered, to detect a repeated report.
const REMEMBERED_EXITS: usize = 64;

/// A session's whole state just after a compaction, or between the turns of another harness.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Snapshot(pub(crate) State);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub usage: Usage,
    /// Nano-dollars, for the models whose prices are known.
    pub cost: u64,
    /// Whether a model with no known prices was used, so that `cost` falls short.
    pub unpriced: bool,
}

/// Stored in snapshots. The skipped fields are always empty just after a compaction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) system: String,
    pub(crate) tools: ToolList,
    pub(crate) model: Arc<Model>,
    pub(crate) effort: Option<Effort>,
    /// The model's real window, where an overflow showed it to be smaller than was thought.
    pub(crate) learned_window: Option<u32>,
    pub(crate) history: History,
    /// The standing and keyed notices that the model has been told.
    #[serde(rename = "told")]
    pub(crate) sent_notices: Vec<Notice>,
    #[serde(rename = "untold")]
    pub(crate) pending_notices: Vec<Notice>,
    pub(crate) processes: Vec<Process>,
    pub(crate) exited: VecDeque<String>,
    pub(crate) sandbox: Option<String>,
    pub(crate) totals: Totals,
    pub(crate) turns: u32,
    pub(crate) turn: Option<Turn>,
    #[serde(default)]
    pub(crate) clock: Clock,
    #[serde(default)]
    pub(crate) caches: Caches,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) mcp_unavailable: BTreeMap<String, String>,
    /// The last reply's calls, until all have results.
    #[serde(skip)]
    pub(crate) calls: Vec<OpenCall>,
    #[serde(skip)]
    pub(crate) retry: Option<Retry>,
    /// What the provider said of a refusal, until that has ended the turn.
    #[serde(skip)]
    pub(crate) refusal: Option<String>,
    #[serde(skip)]
    pub(crate) summary_failures: SummaryFailures,
    #[serde(skip)]
    pub(crate) probe: Option<Box<Probe>>,
    #[serde(default, rename = "guide", skip_serializing_if = "ModeState::is_not_guided")]
    pub(crate) mode: ModeState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) steps: u32,
    pub(crate) outcome: Outcome,
    pub(crate) unusable_replies: u32,
    /// This and the next two count from the last reply.
    pub(crate) unanswered_messages: usize,
    pub(crate) overflows: u32,
    pub(crate) compacted: bool,
    /// The provider said that the conversation does not fit, and it has not been compacted since.
    pub(crate) window_full: bool,
    pub(crate) cancelling: bool,
}

/// What the conversation's last item calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// There is nothing for the model to answer.
    #[default]
    Done,
    /// With a message, a notice or calls, whose results the model must see.
    Open,
    CutOff,
    Paused,
    Empty,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) id: String,
    pub(crate) command: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OpenCall {
    pub(crate) id: CallId,
    pub(crate) name: String,
    /// Its input, or what to tell the model of why it cannot run.
    pub(crate) input: Result<Value, String>,
    pub(crate) stage: Stage,
    pub(crate) was_approved: bool,
    /// What the host's check decided, once the call has waited.
    pub(crate) checked: Option<Checked>,
    /// Whether that check replaced the model's input.
    pub(crate) is_changed: bool,
    /// It began a subagent, which now waits for an answer.
    pub(crate) subagent_waits: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    New,
    Waiting(WaitingOn),
    Approved,
    Started { boot: Option<String> },
    Finished(ToolResult),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retry {
    /// As they stood at the time `at`.
    pub(crate) attempts: Attempts,
    pub(crate) at: Timestamp,
    pub(crate) due: Timestamp,
    /// Whether an attempt was refused with an unrecognised error.
    pub(crate) was_refused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SummaryFailures {
    pub(crate) count: u32,
    pub(crate) input_bytes: Option<u64>,
}

impl State {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            system: String::new(),
            tools: ToolList::default(),
            model: Arc::new(model),
            effort: None,
            learned_window: None,
            history: History::default(),
            sent_notices: Vec::new(),
            pending_notices: Vec::new(),
            processes: Vec::new(),
            exited: VecDeque::new(),
            sandbox: None,
            totals: Totals::default(),
            turns: 0,
            turn: None,
            clock: Clock::default(),
            caches: Caches::default(),
            mcp_unavailable: BTreeMap::new(),
            calls: Vec::new(),
            retry: None,
            refusal: None,
            summary_failures: SummaryFailures::default(),
            probe: None,
            mode: ModeState::Native,
        }
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        self.turns = record.turn;
        if !self.apply_supervised(record) {
            self.apply_entry(record);
        }
        self.update_clock(record);
    }

    fn apply_entry(&mut self, record: &Record) {
        match &record.entry {
            Entry::Created { system, tools, effort, .. } => {
                (self.system, self.tools, self.effort) = (system.clone(), tools.clone(), *effort);
            }
            Entry::ModelChanged { model, effort } => {
                self.effort = *effort;
                if *model != *self.model {
                    (self.model, self.learned_window) = (Arc::new(model.clone()), None);
                    self.history.leave_out(Dropped::Reasoning);
                    self.caches = Caches::default();
                }
            }
            Entry::ToolsChanged { tools } => {
                self.tools = tools.clone();
                // Reasoning is signed over the tools too.
                self.history.leave_out(Dropped::Reasoning);
            }
            Entry::Forked { own } => self.totals = own.clone(),
            Entry::TurnStarted => {
                if let ModeState::Guided(saved) = &mut self.mode {
                    saved.turns.push(self.history.items.len());
                }
                self.turn = Some(Turn::default());
                self.forget_failures();
            }
            Entry::UserMessage { text, images, .. } => {
                self.history.items.push(Item::User { text: text.clone(), images: images.clone() });
                self.in_turn(|turn| {
                    turn.outcome = Outcome::Open;
                    turn.unanswered_messages += 1;
                });
            }
            Entry::Notice(notice) => {
                self.pending_notices.retain(|held| !notice.replaces(held));
                self.pending_notices.push(notice.clone());
            }
            Entry::NoticesTold => {
                for notice in mem::take(&mut self.pending_notices) {
                    let (text, standing) = (notice.text.clone(), notice.standing);
                    self.history.items.push(Item::Notice { text, standing });
                    self.sent_notices.retain(|earlier| !notice.replaces(earlier));
                    self.sent_notices.extend((standing || notice.key.is_some()).then_some(notice));
                }
                self.in_turn(|turn| turn.outcome = Outcome::Open);
            }
            Entry::Replied { step, reply, cost } => {
                self.totals.add(&reply.usage, *cost);
                self.caches.record(&self.model, Prompt::default(), &reply.usage, record.at);
                self.apply_reply(record.seq, *step, reply);
            }
            Entry::Retrying { attempt, delay_ms, broken, waited_ms, error, .. } => {
                let attempts =
                    Attempts { failed: *attempt, broken: *broken, waited_ms: *waited_ms };
                let due = record.at.after_ms(*delay_ms);
                let was_refused = self.was_refused() || error.error_code() == UNEXPLAINED;
                self.retry = Some(Retry { attempts, at: record.at, due, was_refused });
            }
            Entry::Held { waited_ms, .. } => {
                let earlier = self.retry.map(|retry| retry.attempts).unwrap_or_default();
                let attempts = Attempts { waited_ms: *waited_ms, ..earlier };
                let was_refused = self.was_refused();
                self.retry = Some(Retry { attempts, at: record.at, due: record.at, was_refused });
            }
            Entry::Refused { step, tokens, window, error } => {
                let probe = self.probe.get_or_insert_with(|| {
                    let (error, window) = (error.clone(), *window);
                    Box::new(Probe { error, window, step_tokens: None, summary: None })
                });
                probe.window = *window;
                probe.step_tokens = step.map(|_| *tokens).or(probe.step_tokens);
            }
            Entry::Summarised { summary } => {
                self.retry = None;
                if let Some(probe) = &mut self.probe {
                    probe.summary = Some(summary.clone());
                }
            }
            Entry::Overflowed { window, .. } => {
                self.probe = None;
                self.learned_window = window.or(self.learned_window);
                self.in_turn(|turn| {
                    turn.overflows += 1;
                    turn.window_full = true;
                });
            }
            Entry::Dropped { what, .. } => {
                self.history.leave_out(*what);
                self.retry = None;
            }
            Entry::CallWaiting { call, input, on, checked, .. } => {
                if let Some(open) = self.call_mut(*call).filter(|_| checked.is_some()) {
                    open.is_changed |= open.input.as_ref() != Ok(input);
                    (open.input, open.checked) = (Ok(input.clone()), *checked);
                }
                self.set_stage(*call, Stage::Waiting(*on))
            }
            Entry::CallApproved { call } => self.set_stage(*call, Stage::Approved),
            Entry::CallStarted { call, boot, input, .. } => {
                if let (Some(open), Some(input)) = (self.call_mut(*call), input) {
                    open.input = Ok(input.clone());
                }
                self.set_stage(*call, Stage::Started { boot: boot.clone() })
            }
            Entry::CallFinished { call, result, .. } => self.apply_result(*call, result),
            Entry::Cancelling | Entry::TimedOut { .. } => {
                self.in_turn(|turn| turn.cancelling = true);
                self.retry = None;
            }
            Entry::SummaryFailed { input_bytes, window, usage, cost, .. } => {
                self.summary_failures = SummaryFailures {
                    count: self.summary_failures.count + 1,
                    input_bytes: *input_bytes,
                };
                self.learned_window = window.or(self.learned_window);
                self.totals.add(usage, *cost);
            }
            Entry::Compacted(compaction) => self.restore(&compaction.snapshot),
            Entry::CompactionFailed { .. } => self.forget_failures(),
            Entry::TurnEnded { .. } => {
                (self.turn, self.refusal) = (None, None);
                self.forget_failures();
            }
            Entry::Observed(observation) => self.apply_observation(observation, record.at),
            Entry::Guided(entry) => self.apply_guided_entry(entry),
            Entry::Supervised { .. } | Entry::HarnessRestarted { .. } => {}
        }
    }

    pub(crate) fn restore(&mut self, snapshot: &Snapshot) {
        let revision = self.history.revision + 1;
        *self = snapshot.0.clone();
        self.history.revision = revision;
    }

    pub(crate) fn forget_failures(&mut self) {
        (self.retry, self.summary_failures, self.probe) = Default::default();
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.retry.is_some_and(|retry| retry.was_refused)
    }

    pub(crate) fn next_step(&self) -> u32 {
        self.turn.map_or(0, |turn| turn.steps).saturating_add(1)
    }

    pub(crate) fn call(&self, id: CallId) -> Option<&OpenCall> {
        self.calls.get(id.index()).filter(|call| call.id == id)
    }

    fn call_mut(&mut self, id: CallId) -> Option<&mut OpenCall> {
        self.calls.get_mut(id.index()).filter(|call| call.id == id)
    }

    fn in_turn(&mut self, change: impl FnOnce(&mut Turn)) {
        self.turn.as_mut().map(change);
    }

    fn apply_reply(&mut self, seq: u64, step: u32, reply: &Reply) {
        self.retry = None;
        self.learned_window.take_if(|window| reply.usage.prompt_tokens() > u64::from(*window));
        self.refusal.clone_from(&reply.refusal);
        self.calls = calls::open(seq, reply, &self.tools);
        let empty = self.calls.is_empty() && reply.text().trim().is_empty();
        let outcome = match reply.stop {
            Stop::Refused => Outcome::Refused,
            _ if !self.calls.is_empty() => Outcome::Open,
            Stop::Length | Stop::WindowFull => Outcome::CutOff,
            Stop::Pause => Outcome::Paused,
            _ if empty => Outcome::Empty,
            _ => Outcome::Done,
        };
        let unusable = matches!(outcome, Outcome::CutOff | Outcome::Empty)
            || outcome == Outcome::Open && self.calls.iter().all(|call| call.input.is_err());
        // Providers refuse an empty message, and reasoning that led to nothing.
        if !empty {
            self.history.push_reply(reply);
        }
        self.in_turn(|turn| {
            *turn = Turn {
                steps: step,
                outcome,
                unusable_replies: if unusable { turn.unusable_replies + 1 } else { 0 },
                unanswered_messages: if empty { turn.unanswered_messages } else { 0 },
                window_full: matches!(reply.stop, Stop::WindowFull),
                ..Turn::default()
            };
        });
    }

    fn set_stage(&mut self, id: CallId, stage: Stage) {
        if let Some(call) = self.call_mut(id) {
            call.was_approved |= stage == Stage::Approved;
            call.stage = stage;
        }
    }

    /// Results enter the conversation together, in the order of their calls.
    fn apply_result(&mut self, id: CallId, result: &ToolResult) {
        // Attachments stay in the journal alone, and so out of memory and snapshots.
        let result = ToolResult { attachments: Vec::new(), ..result.clone() };
        self.set_stage(id, Stage::Finished(result));
        if self.call(id).is_some()
            && self.calls.iter().rev().all(|call| matches!(call.stage, Stage::Finished(_)))
        {
            let results =
                mem::take(&mut self.calls).into_iter().filter_map(|call| match call.stage {
                    Stage::Finished(result) => Some(result),
                    _ => None,
                });
            self.history.items.push(Item::Results(results.collect()));
        }
    }

    fn apply_observation(&mut self, observation: &Observation, at: Timestamp) {
        match observation {
            Observation::SandboxState { state } => {
                if matches!(state.as_str(), "asleep" | "lost") {
                    self.processes.clear();
                }
                self.sandbox = Some(state.clone());
            }
            Observation::ProcessStarted { process, command } => {
                self.exited.retain(|id| id != process);
                self.processes.retain(|running| running.id != *process);
                self.processes.push(Process { id: process.clone(), command: command.clone() });
            }
            Observation::ProcessExited { process, .. } => {
                self.processes.retain(|running| running.id != *process);
                self.exited.push_front(process.clone());
                self.exited.truncate(REMEMBERED_EXITS);
            }
            Observation::ModelUsed { usage, cost, prompt, .. } => {
                self.totals.add(usage, *cost);
                if let Some(prompt) = prompt {
                    self.caches.record(&self.model, *prompt, usage, at);
                }
            }
            Observation::McpState { server, error: Some(error) } => {
                self.mcp_unavailable.insert(server.clone(), error.clone());
            }
            Observation::McpState { server, error: None } => {
                self.mcp_unavailable.remove(server);
            }
            Observation::SubagentWaiting { call, .. } | Observation::SubagentResumed { call } => {
                if let Some(open) = self.call_mut(*call) {
                    open.subagent_waits =
                        matches!(observation, Observation::SubagentWaiting { .. });
                }
            }
            Observation::Warning { .. }
            | Observation::ModelRetrying { .. }
            | Observation::ModelWaiting { .. }
            | Observation::SubagentStarted { .. }
            | Observation::SubagentFinished { .. } => {}
        }
    }
}

impl Totals {
    pub fn merge(&mut self, other: &Self) {
        self.add(&other.usage, Some(other.cost));
        self.unpriced |= other.unpriced;
    }

    /// Adds one model call.
    pub fn add(&mut self, usage: &Usage, cost: Option<u64>) {
        self.usage += *usage;
        self.cost = self.cost.saturating_add(cost.unwrap_or(0));
        self.unpriced |= cost.is_none() && *usage != Usage::default();
    }
}
