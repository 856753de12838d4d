//! The host's side of the loop: inputs to the engine, records to the journal, effects to the world.

use std::collections::{HashMap, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use outboard_engine::{
    self as engine, Effect, EndReason, Engine, Entry, InboxItem, Input, Purpose, RequestId,
};
use outboard_models as models;
use outboard_store::Error::Fenced;
use outboard_store::Status;

use super::budget::Funding;
use super::calls::Calls;
use super::journal::Journal;
use super::model_wait::{Waits, next_wait};
use super::relay::{next_news, next_of_guide};
use super::supervisor::Desk;
use super::tree::Tree;
use super::{Seat, Summary, now, subagent, to_stored};
use crate::agent::Settings;
use crate::backend::Backend;
use crate::cluster::Tenure;
use crate::error::from_store;
use crate::harness::Supervisor;
use crate::harness::fx::Guide;
use crate::models::{CallEvent, GatedCall, Sender};
use crate::{Delta, DeltaKind, Error};

/// One session, while it has work. All of it can be rebuilt from the store.
pub(super) struct Runner {
    pub backend: Arc<Backend>,
    pub seat: Seat,
    pub settings: Arc<Settings>,
    pub engine: Engine,
    pub journal: Journal,
    pub summary: Summary,
    pub calls: Calls,
    /// The size of each item in the inbox.
    pub queued: HashMap<String, usize>,
    /// The deliveries that were there at the last look.
    pub collected: Vec<String>,
    /// The inbox of a failed session, which the engine is not shown.
    pub parked: Option<Vec<InboxItem>>,
    /// Inputs that effects gave rise to at once.
    pub echoes: VecDeque<Input>,
    pub tree: Arc<Tree>,
    /// Set if another harness runs the loop.
    pub harness: Option<Box<Supervisor>>,
    /// Set if fx does.
    pub guide: Option<Box<Guide>>,
    /// Made for the first model call that is not the engine's.
    pub waits: Option<Box<Waits>>,
    pub step: u32,
    /// How many deltas the reply under way has had, followed or not.
    pieces: u32,
    /// A turn has ended, and the sandbox's `dir` must be swept before that is stored.
    needs_sweep: bool,
    request: Option<Box<Request>>,
    pub funding: Funding,
    /// Last, so that it is dropped after the calls.
    tenure: Option<Box<Tenure>>,
}

struct Request {
    id: RequestId,
    call: GatedCall,
    purpose: Purpose,
}

impl Runner {
    pub(super) fn new(
        desk: &Desk,
        seat: Seat,
        settings: Arc<Settings>,
        engine: Engine,
        journal: Journal,
        summary: Summary,
        tree: Arc<Tree>,
    ) -> Box<Self> {
        tree.adopt(&desk.functions);
        if let Some(gate) = desk.backend.providers.gate(engine.model()) {
            gate.recall(&summary.answered_address);
        }
        Box::new(Self {
            backend: desk.backend.clone(),
            calls: Calls::default(),
            queued: HashMap::new(),
            collected: Vec::new(),
            parked: None,
            echoes: VecDeque::new(),
            waits: None,
            pieces: 0,
            needs_sweep: false,
            request: None,
            funding: Funding::None,
            tenure: desk
                .backend
                .node
                .as_ref()
                .map(|node| Box::new(node.tenures.begin(journal.lease()))),
            harness: settings.program().map(|program| {
                Box::new(Supervisor::new(desk.backend.clone(), seat.clone(), program, &engine))
            }),
            guide: (settings.is_fx()).then(|| Box::new(Guide::new(desk.backend.clone()))),
            step: engine.step(),
            seat,
            settings,
            engine,
            journal,
            summary,
            tree,
        })
    }

    /// Returns `Ok` once the session is at rest and off the list of runners.
    pub(super) async fn run(&mut self, desk: &mut Desk) -> Result<(), Error> {
        let pausing = self.backend.pausing.clone();
        let mut pausing = std::pin::pin!(pausing.cancelled());
        loop {
            // Mail first, so that all of it shares one write.
            while let Some(mail) =
                desk.held.take().or_else(|| desk.mailbox.incoming.try_recv().ok())
            {
                self.read(desk, mail).await?;
            }
            // The timer below comes last, so a busy stream or command could keep it from firing.
            if self.engine.deadline().is_some_and(|deadline| deadline <= now()) {
                self.feed(desk, Input::Tick);
            }
            self.relay(desk, None);
            self.guide(desk, None);
            self.hear_callers(desk);
            if std::mem::take(&mut self.needs_sweep) {
                self.sweep_git(desk).await;
            }
            self.ask_before_storing(desk).await;
            self.flush().await?;
            let at_rest = self.status() != Status::Running;
            if at_rest && self.journal.is_settled() {
                self.come_to_rest();
                if self.backend.runners.leave(&self.seat.id, &desk.mailbox) {
                    return Ok(());
                }
            }
            let (is_behind, deadline) = (self.journal.is_behind(), self.engine.deadline());
            tokio::select! {
                biased;
                () = &mut pausing, if !at_rest => {
                    // Commands go on in their sandbox, and the next backend rejoins them.
                    self.hang_up(desk);
                    self.settle(desk).await?;
                    return Err(Error::closed());
                }
                () = Tenure::superseded(&mut self.tenure) => return Err(from_store(Fenced)),
                stored = self.journal.committed(&self.backend) => stored?,
                mail = desk.mailbox.incoming.recv() => desk.held = mail,
                done = self.calls.next() => self.call_done(desk, done),
                Some(news) = next_wait(&mut self.waits) => self.hear_caller(desk, news),
                reserved = self.funding.answer() => self.feed(desk, reserved),
                progress = next_progress(&mut self.request), if !is_behind => {
                    // The reply may end the turn, and many clients read no further than that.
                    if matches!(progress, CallEvent::Finished(_)) {
                        self.sweep_git(desk).await;
                    }
                    self.progressed(desk, progress);
                }
                news = next_news(&mut self.harness), if !is_behind => self.relay(desk, Some(news)),
                news = next_of_guide(&mut self.guide), if !is_behind => {
                    self.hear_callers(desk);
                    self.guide(desk, Some(news));
                }
                () = wait_until(deadline) => self.feed(desk, Input::Tick),
            }
        }
    }

    /// Gives the engine an input, and acts on all that follows from it.
    pub(super) fn feed(&mut self, desk: &Desk, input: Input) {
        self.echoes.push_back(input);
        while let Some(input) = self.echoes.pop_front() {
            let spent = self.engine.usage().cost;
            self.engine.set_spent_elsewhere(self.tree.ledger.spent().saturating_sub(spent));
            let mut output = self.engine.handle(now(), input);
            self.tree.ledger.spend(self.engine.usage().cost - spent);

            for id in &output.consumed {
                self.queued.remove(id);
            }
            let mut closed = Vec::new();
            for record in &output.records {
                self.follow_model_wait(record);
                self.needs_sweep |= matches!(record.entry, Entry::TurnEnded { .. });
                match record.entry {
                    Entry::TurnEnded { reason: EndReason::Done, .. } => self.summary.panics = 0,
                    // Another harness calls its model itself, so its replies start unannounced.
                    Entry::TurnStarted | Entry::Replied { .. } | Entry::HarnessRestarted { .. } => {
                        self.pieces = 0;
                    }
                    Entry::CallFinished { call, ref name, .. } => {
                        closed.push((call, name == subagent::NAME))
                    }
                    _ => {}
                }
            }
            self.journal.add(&mut output);
            for (call, is_subagent) in closed {
                self.call_closed(desk, call, is_subagent);
            }
            output.effects.into_iter().for_each(|effect| self.carry_out(desk, effect));
        }
    }

    /// Waits until all that the engine has emitted is on disk.
    pub(super) async fn settle(&mut self, desk: &Desk) -> Result<(), Error> {
        while !self.journal.is_settled() {
            self.flush().await?;
            self.journal.committed(&desk.backend).await?;
        }
        Ok(())
    }

    pub(super) fn show(&mut self, kind: DeltaKind, call: Option<String>, text: String) {
        if text.is_empty() {
            return;
        }
        let index = call.is_none().then_some(self.pieces);
        self.pieces = self.pieces.saturating_add(index.is_some().into());
        if self.backend.feeds.is_followed(&self.seat.id) {
            self.journal.show(
                &self.backend,
                Delta::new(self.engine.turn(), self.step, call, kind, index, text),
            );
        }
    }

    fn carry_out(&mut self, desk: &Desk, effect: Effect) {
        match effect {
            Effect::FindTools => self.find_tools(),
            Effect::Reserve { id, quote } => self.reserve(id, quote),
            Effect::CallModel { id, model, request, purpose } => {
                if let Purpose::Step { step } = purpose {
                    (self.step, self.pieces) = (step, 0);
                }
                let sender = Sender { root: &self.seat.root, session: &self.seat.id };
                let (bytes, failures) = (request.content_length(), self.engine.failed_attempts());
                let pass = self.backend.providers.enter(sender, &model, bytes, failures);
                let call = GatedCall::new(self.backend.clone(), pass, model, request);
                self.request = Some(Box::new(Request { id, call, purpose }));
            }
            Effect::AbortModel { .. } => (self.request, self.funding) = (None, Funding::None),
            Effect::NeedSandbox { call } => self.wake_for(call),
            Effect::RunCall { call, name, input, boot, resumed } => {
                self.start(desk, call, &name, input, boot, resumed)
            }
            Effect::AbortCall { call } => self.calls.abort(call),
        }
    }

    fn progressed(&mut self, desk: &Desk, progress: CallEvent) {
        let Some(&Request { id, purpose, ref call }) = self.request.as_deref() else { return };
        self.engine.set_streamed(call.streamed());
        if call.is_answered() {
            self.end_model_wait();
        }
        match progress {
            CallEvent::Held(hold) => {
                self.feed(desk, Input::ModelHeld { request: id, hold: Some(hold) })
            }
            CallEvent::Sent => {
                if self.engine.failed_attempts() == 0 {
                    self.end_model_wait();
                }
                self.feed(desk, Input::ModelHeld { request: id, hold: None });
            }
            CallEvent::Finished(result) => {
                self.request = None;
                let _until_counted = std::mem::take(&mut self.funding);
                self.feed(desk, Input::ModelFinished { request: id, result });
            }
            CallEvent::Deltas(_) if purpose == Purpose::Summary => {}
            CallEvent::Deltas(deltas) => deltas.into_iter().for_each(|delta| match delta {
                models::Delta::Text(text) => self.show(DeltaKind::Text, None, text),
                models::Delta::Reasoning(text) => self.show(DeltaKind::Reasoning, None, text),
                models::Delta::CallNamed(name) if self.settings.wakes_for(&name) => {
                    self.wake_early()
                }
                models::Delta::CallNamed(_) => {}
            }),
        }
    }

    /// A person waits for a turn's first request, so it goes out before the write beside it takes a core.
    async fn ask_before_storing(&mut self, desk: &Desk) {
        let Some(request) = self.request.as_deref_mut().filter(|_| self.journal.begins_turn())
        else {
            return;
        };
        match request.call.next().now_or_never() {
            Some(progress) => self.progressed(desk, progress),
            // The connection's own task does the sending.
            None => tokio::task::yield_now().await,
        }
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.keep_parent_ahead().await?;
        if self.seat.parent.is_some()
            && let amounts = self.summary.grow(&self.engine)
            && !amounts.is_empty()
        {
            self.journal
                .also(outboard_store::Change::AddTotals { session: self.seat.id.clone(), amounts });
        }
        let status = self.status();
        self.journal.flush(&self.backend, || {
            self.summary.update(&self.engine);
            let gate = self.backend.providers.gate(self.engine.model());
            if let Some(address) = gate.and_then(|gate| gate.answered_address()) {
                address.clone_into(&mut self.summary.answered_address);
            }
            (status, to_stored(&self.summary))
        });
        Ok(())
    }
}

async fn next_progress(request: &mut Option<Box<Request>>) -> CallEvent {
    match request {
        Some(request) => request.call.next().await,
        None => pending().await,
    }
}

async fn wait_until(deadline: Option<engine::Timestamp>) {
    match deadline {
        Some(deadline) => {
            tokio::time::sleep(Duration::from_micros(deadline.0.saturating_sub(now().0))).await
        }
        None => pending().await,
    }
}
