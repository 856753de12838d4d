//! The engine's state, its entry point and its queries.

use std::{collections::BTreeMap, mem};

use outboard_models::{Effort, Failure, Model, Reply, ToolList, ToolSpec};
use serde_json::Value;

use crate::{
    CallId, Cause, Checked, Effect, Entry, GuidedEntry, Hold, Input, Item, Mode, Notice, Output,
    Record, RequestId, Settings, Timestamp, Totals, TurnError,
    budget::RequestCost,
    calls::Work,
    fold::{Stage, State},
    history::Encoded,
    inbox::Inbox,
    summariser::Form,
    tools::ToolSearch,
};

/// One session's loop.
///
/// Make one with [`create`](Self::create) or [`load`](Self::load), then call [`handle`](Self::handle) for all that
/// happens. Unless it is [`Status::Running`], it may be dropped as soon as its last output is stored.
pub struct Engine {
    /// The fold of the journal. Only `emit` changes it; the other fields can be lost at any time.
    pub(crate) state: State,
    pub(crate) head: u64,
    pub(crate) settings: Settings,
    pub(crate) spent_elsewhere: u64,
    pub(crate) request_cost: RequestCost,
    pub(crate) tool_search: ToolSearch,
    pub(crate) inbox: Inbox,
    pub(crate) encoded: Encoded,
    pub(crate) request: Option<InFlight>,
    /// The calls that the host is working on.
    pub(crate) work: BTreeMap<CallId, Work>,
    /// What the host's check decided of each call that has not started, and the input that it gave.
    pub(crate) checks: BTreeMap<CallId, (Checked, Option<Value>)>,
    /// The last call that a guided session's harness has asked to run.
    pub(crate) released: Option<CallId>,
    /// When to stop waiting for cancelled calls.
    pub(crate) abandon_at: Option<Timestamp>,
    /// When the clock of retries last started again, after a restart or a [`Hold::Busy`].
    pub(crate) resumed_at: Timestamp,
    pub(crate) now: Timestamp,
    pub(crate) output: Output,
}

#[derive(Clone, Debug)]
pub struct Setup {
    /// The rendered system prompt, fixed for the session's life.
    pub system: String,
    /// The tools that the model is offered at first.
    pub tools: ToolList,
    pub model: Model,
    /// `None` leaves it to the provider.
    pub effort: Option<Effort>,
    /// Sent ahead of the first message.
    pub notices: Vec<Notice>,
}

/// What a session is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Nothing, and its inbox is empty.
    Idle,
    /// A turn or a compaction.
    Running,
    /// Its turn cannot go on until a call is answered. Messages may wait in its inbox.
    Waiting,
}

/// The request that is under way.
pub(crate) struct InFlight {
    pub(crate) id: RequestId,
    pub(crate) max_output: u32,
    pub(crate) kind: RequestKind,
    pub(crate) made_at: Timestamp,
    pub(crate) hold: Option<Hold>,
    /// What a probe sent in place of the conversation.
    pub(crate) shortened: Option<Vec<Item>>,
}

#[derive(Clone, Copy)]
pub(crate) enum RequestKind {
    Step,
    Summary { cause: Cause, form: Form },
}

impl Engine {
    /// Begins a [native](Mode::Native) session.
    pub fn create(now: Timestamp, settings: Settings, setup: Setup) -> (Self, Output) {
        Self::create_in(Mode::Native, now, settings, setup)
    }

    pub fn create_in(
        mode: Mode,
        now: Timestamp,
        settings: Settings,
        setup: Setup,
    ) -> (Self, Output) {
        let Setup { system, tools, model, effort, notices } = setup;
        let mut engine = Self::with_state(settings, State::new(model.clone()), 0);
        engine.now = now;
        engine.emit(Entry::Created { system, tools, model, effort });
        notices.into_iter().for_each(|notice| engine.notify(notice));
        match mode {
            Mode::Native => {}
            Mode::Guided => engine.emit(Entry::Guided(GuidedEntry::Began)),
            Mode::Supervised => engine.emit(Entry::checkpoint(Value::Null)),
        }
        let output = mem::take(&mut engine.output);
        (engine, output)
    }

    /// Takes one input, and goes as far as it can without another.
    pub fn handle(&mut self, now: Timestamp, input: Input) -> Output {
        self.now = now;
        match input {
            Input::Resume { inbox } => {
                self.resumed_at = now;
                inbox.into_iter().for_each(|item| self.accept(item));
            }
            Input::Inbox(item) => self.accept(item),
            Input::Observed(observation) => self.observe(observation),
            Input::Notice(notice) => self.notify(notice),
            Input::ToolsFound(tools) => self.tools_found(tools),
            Input::RequestNote { request, text } => self.add_request_note(request, &text),
            Input::Reserved { request, max_output } => self.reserved(request, max_output),
            Input::ModelFinished { request, result } => {
                if let Some(sent) = self.request.take_if(|sent| sent.id == request) {
                    self.model_finished(sent, result);
                }
            }
            Input::ModelHeld { request, hold } => self.handle_hold(request, hold),
            Input::CallChecked { call, check } => self.call_checked(call, check),
            Input::SandboxReady { call, boot } => self.sandbox_ready(call, boot),
            Input::CallFinished { call, result } => self.call_finished(call, result),
            Input::Supervised(event) => self.handle_harness_event(event),
            Input::Guided(command) => self.handle_guided_command(command),
            Input::Settings(settings) => {
                self.settings = settings;
                // The request is then quoted again, under the new budget.
                if self.request_cost.is_reserving {
                    self.abort_model();
                }
            }
            Input::Fail { code, message } => self.fail(TurnError { code, message }),
            Input::Tick => {}
        }
        while self.advance().is_continue() {}
        mem::take(&mut self.output)
    }

    /// When to send [`Input::Tick`].
    pub fn deadline(&self) -> Option<Timestamp> {
        let retry = self.state.retry.map(|retry| retry.due).filter(|due| *due > self.now);
        let wait = self.abandon_at.or(retry).or_else(|| self.end_of_hold());
        wait.into_iter().chain(self.turn_deadline()).min()
    }

    pub fn status(&self) -> Status {
        let calls = &self.state.calls;
        let parked = calls.iter().any(|call| matches!(call.stage, Stage::Waiting(_)));
        let busy = !self.work.is_empty()
            || calls.iter().any(|call| matches!(call.stage, Stage::Started { .. }));
        match &self.state.turn {
            None if self.inbox.compactions.is_empty() && !self.awaits_tools() => Status::Idle,
            Some(turn) if parked && !busy && !turn.cancelling => Status::Waiting,
            _ => Status::Running,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The turn under way, else the last one; 0 before the first.
    pub fn turn(&self) -> u32 {
        self.state.turns
    }

    /// How many replies the turn under way has had; 0 between turns. Open calls belong to this step.
    pub fn step(&self) -> u32 {
        self.state.turn.map_or(0, |turn| turn.steps)
    }

    /// The `seq` of the last record.
    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn model(&self) -> &Model {
        &self.state.model
    }

    pub fn effort(&self) -> Option<Effort> {
        self.state.effort
    }

    pub fn system(&self) -> &str {
        &self.state.system
    }

    pub fn tools(&self) -> &[ToolSpec] {
        &self.state.tools
    }

    /// What this session has used, summaries included and subagents not.
    pub fn usage(&self) -> &Totals {
        &self.state.totals
    }

    /// The sandbox's state, as last observed.
    pub fn sandbox_state(&self) -> Option<&str> {
        self.state.sandbox.as_deref()
    }

    /// Sets what the rest of its tree of subagents has spent, which counts against the budget.
    pub fn set_spent_elsewhere(&mut self, nano_dollars: u64) {
        self.spent_elsewhere = nano_dollars;
    }

    pub(crate) fn with_state(settings: Settings, state: State, head: u64) -> Self {
        Self {
            state,
            head,
            settings,
            spent_elsewhere: 0,
            request_cost: RequestCost::default(),
            tool_search: ToolSearch::default(),
            inbox: Inbox::default(),
            encoded: Encoded::default(),
            request: None,
            work: BTreeMap::new(),
            checks: BTreeMap::new(),
            released: None,
            abandon_at: None,
            resumed_at: Timestamp::default(),
            now: Timestamp::default(),
            output: Output::default(),
        }
    }

    /// Journals an entry and applies it, just as a replay would.
    pub(crate) fn emit(&mut self, entry: Entry) {
        self.head += 1;
        let turn = self.state.turns.saturating_add(matches!(entry, Entry::TurnStarted).into());
        let record = Record { seq: self.head, at: self.now, turn, entry };
        self.state.apply(&record);
        self.output.records.push(record);
    }

    pub(crate) fn model_finished(&mut self, sent: InFlight, result: Result<Reply, Failure>) {
        let result = match result {
            Ok(reply) => Ok(reply),
            Err(failure) => {
                self.count_streamed();
                let Err(failure) = self.retry(&sent, failure) else { return };
                Err(failure)
            }
        };
        match (sent.kind, result) {
            (RequestKind::Summary { cause, form }, result) => self.summarised(cause, form, result),
            (RequestKind::Step, Err(failure)) => self.step_failed(&sent, failure),
            (RequestKind::Step, Ok(reply)) => match sent.shortened {
                Some(items) => self.probe_succeeded(items, reply),
                None => self.replied(reply),
            },
        }
    }

    pub(crate) fn abort_model(&mut self) {
        if let Some(InFlight { id, .. }) = self.request.take() {
            self.count_streamed();
            self.output.effects.push(Effect::AbortModel { id });
        }
    }
}
