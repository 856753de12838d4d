//! A session's engine, and what must be stored in step with it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use outboard_api::{Delta, DeltaKind};
use outboard_engine::{CallId, Effect, Engine, Entry, Input, Output};
use outboard_store::{Change, Lease};

use crate::journal::{Committed, Journal};
use crate::tasks::{TaskEvent, Tasks};
use crate::tree::{SUBAGENT, Tree};
use crate::{Functions, Hooks, ModelAccount, Reservation, SessionIds, Summary, clock::now};

/// The most of one command's output that is shown live. Its result still has the end.
const LIVE_OUTPUT: usize = 4 << 20;

/// All of it can be rebuilt from the store. Tool executors and harnesses see only the public methods.
pub struct SessionState {
    pub(crate) ids: SessionIds,
    pub(crate) engine: Engine,
    pub(crate) journal: Journal,
    pub(crate) summary: Summary,
    pub(crate) tasks: Tasks,
    pub(crate) tree: Arc<Tree>,
    pub(crate) hooks: Arc<Hooks>,
    /// The size of each item in the inbox.
    pub(crate) backlog: HashMap<String, usize>,
    /// Those that the engine has yet to get, each with the money that stays reserved until the engine has counted its cost.
    inputs: VecDeque<(Input, Option<Reservation>)>,
    /// The step that deltas belong to, and how many its reply has had, followed or not.
    pub(crate) step: u32,
    pub(crate) deltas: u32,
}

/// What one input led to, apart from the records that are now on their way to the store.
pub(crate) struct Step {
    /// The calls that got their result, each with whether it is named like a subagent's.
    pub closed: Vec<(CallId, bool)>,
    pub effects: Vec<Effect>,
    pub ended_turn: bool,
}

impl SessionState {
    pub fn ids(&self) -> &SessionIds {
        &self.ids
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn lease(&self) -> &Lease {
        &self.journal.lease
    }

    /// Whether the session's creation is on disk.
    pub fn is_stored(&self) -> bool {
        self.journal.exists()
    }

    /// Resolves once all that the engine has emitted so far is on disk.
    pub fn committed(&mut self) -> Committed {
        self.journal.committed()
    }

    /// Those that a handle on any session of its tree last brought along.
    pub fn functions(&self) -> Functions {
        self.tree.functions()
    }

    pub fn model_account(&self) -> ModelAccount {
        let settings = self.engine.settings();
        ModelAccount {
            session: self.ids.clone(),
            retry_seconds: settings.retry_seconds,
            budget: self.tree.budget(settings.budget),
            hooks: self.hooks.clone(),
            events: Arc::downgrade(&self.tasks.queue),
        }
    }

    /// Takes a call's output as it is printed, for the session's followers.
    pub fn output_sink(&self, call: CallId) -> impl FnMut(&str) + Send + Sync + use<> {
        let (store, session) = (self.journal.store.clone(), self.ids.id.clone());
        let queue = self.tasks.queue.clone();
        // A hook may be about to remove some of it.
        let mut left = if self.hooks.changes_results() { 0 } else { LIVE_OUTPUT };
        move |text| {
            if left > 0 && store.feeds.is_followed(&session) {
                left = left.saturating_sub(text.len());
                queue.push(TaskEvent::Output(call, text.to_owned()));
            }
        }
    }

    pub(crate) fn new(
        ids: SessionIds,
        engine: Engine,
        journal: Journal,
        summary: Summary,
        tree: Arc<Tree>,
        hooks: Arc<Hooks>,
    ) -> Self {
        let (tasks, backlog, inputs) = Default::default();
        let step = engine.step();
        Self { ids, engine, journal, summary, tasks, tree, hooks, backlog, inputs, step, deltas: 0 }
    }

    /// Queues an input for [`Self::next_step`].
    pub(crate) fn push(&mut self, input: Input) {
        self.inputs.push_back((input, None));
    }

    /// Queues an input that carries the cost of a request.
    pub(crate) fn push_cost(&mut self, input: Input, reservation: Option<Reservation>) {
        self.inputs.push_back((input, reservation));
    }

    /// Gives the engine the oldest pending input, and journals what it emits.
    pub(crate) fn next_step(&mut self) -> Option<Step> {
        let (input, _until_counted) = self.inputs.pop_front()?;
        let mut output = self.metered(|engine| engine.handle(now(), input));
        output.consumed.iter().for_each(|id| _ = self.backlog.remove(id));
        let (mut closed, mut ended_turn) = (Vec::new(), false);
        for record in &output.records {
            self.summary.apply(record);
            match &record.entry {
                Entry::TurnEnded { .. } => ended_turn = true,
                // A harness that calls its model itself starts replies unannounced.
                Entry::TurnStarted | Entry::Replied { .. } | Entry::HarnessRestarted { .. } => {
                    self.deltas = 0
                }
                Entry::CallFinished { call, name, .. } => closed.push((*call, name == SUBAGENT)),
                _ => {}
            }
        }
        self.journal.add(&mut output);
        Some(Step { closed, effects: output.effects, ended_turn })
    }

    /// Counts what the engine's request has used so far, since the runner is about to drop it.
    pub(crate) fn abandon_request(&mut self) {
        let mut output = self.metered(|engine| engine.abandon_request(now()));
        self.journal.add(&mut output);
    }

    pub(crate) fn show(&mut self, kind: DeltaKind, call: Option<CallId>, text: String) {
        if text.is_empty() {
            return;
        }
        let index = call.is_none().then_some(self.deltas);
        self.deltas = self.deltas.saturating_add(index.is_some().into());
        if self.journal.store.feeds.is_followed(&self.ids.id) {
            let call = call.map(|call| call.to_string());
            self.journal.show(Delta::new(self.engine.turn(), self.step, call, kind, index, text));
        }
    }

    pub(crate) fn end_model_wait(&mut self) {
        if self.summary.model_wait.take().is_some() {
            self.journal.touch();
        }
    }

    /// For a subagent, the change that adds its new usage to the totals of `session` and of those above that.
    pub(crate) fn new_usage(&mut self, session: fn(&SessionIds) -> &String) -> Option<Change> {
        self.ids.parent.as_ref()?;
        let amounts = self.summary.grow(&self.engine);
        (!amounts.is_empty())
            .then(|| Change::AddTotals { session: session(&self.ids).clone(), amounts })
    }

    /// Keeps the engine and the ledger of its tree in step.
    fn metered(&mut self, step: impl FnOnce(&mut Engine) -> Output) -> Output {
        let spent = self.engine.usage().cost;
        self.engine.set_spent_elsewhere(self.tree.ledger.spent().saturating_sub(spent));
        let output = step(&mut self.engine);
        self.tree.ledger.spend(self.engine.usage().cost - spent);
        output
    }
}
