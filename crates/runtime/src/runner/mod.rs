//! The I/O half of a turn: inputs go to the engine, its records to the journal, and its effects to the world.

mod calls;
mod commands;
mod flush;
mod host;
mod load;
mod request;
mod subagent;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use outboard_api::Error;
use outboard_engine::{Effect, InboxItem, Input};
use outboard_store::{Error::Fenced, Status};

pub(crate) use self::load::MAX_PANICS;
pub use self::subagent::SUBAGENT_SPEC;
use self::{calls::Calls, request::ModelSlot, request::RequestEvent};
use crate::clock::{now, sleep_until};
use crate::{AgentConfig, Call, Harness, Host, Runtime, SessionState, from_store};
use crate::{lease::LeaseHold, mailbox::Mailbox, tasks::TaskEvent};

/// One session, while it has work.
pub(crate) struct Runner {
    pub state: SessionState,
    pub calls: Calls,
    model: ModelSlot,
    harness: Option<Box<dyn Harness>>,
    agent: Arc<dyn AgentConfig>,
    runtime: Arc<Runtime>,
    /// The inbox of a failed session, which its engine is not shown.
    parked: Option<Vec<InboxItem>>,
    /// The ids of the deliveries that were in the store when it was last read.
    seen_deliveries: Vec<String>,
    /// A turn has ended, and its tools must clean up before that is stored.
    needs_cleanup: bool,
    /// Last, so that it is dropped after the calls.
    lease: Option<Box<LeaseHold>>,
}

impl Runner {
    /// Returns `Ok` once the session has nothing to do and its mailbox is removed.
    pub(crate) async fn run(&mut self, mailbox: &mut Mailbox) -> Result<(), Error> {
        let mailboxes = self.runtime.mailboxes.clone();
        let mut pausing = std::pin::pin!(mailboxes.shutdown.pausing.cancelled());
        loop {
            // Commands first, so that all of them share one write.
            while let Some(command) = mailbox.try_next() {
                self.handle_command(command, mailbox).await?;
            }
            // The timer below comes last, so a busy stream or command could keep it from firing.
            if self.state.engine.deadline().is_some_and(|deadline| deadline <= now()) {
                self.feed(Input::Tick);
            }
            self.advance_harness();
            if std::mem::take(&mut self.needs_cleanup) {
                self.clean_up().await;
            }
            self.send_before_storing().await;
            self.flush().await?;

            let is_running = self.status() == Status::Running;
            if !is_running && self.state.journal.is_flushed() {
                self.calls.subagents.before_leaving(&self.state);
                if mailboxes.remove_if_empty(mailbox) {
                    return Ok(());
                }
            }

            let may_read = !self.state.journal.is_behind();
            let harness =
                poll_fn(|cx| self.harness.as_mut().map_or(Poll::Pending, |it| it.poll_event(cx)));
            tokio::select! {
                biased;
                () = &mut pausing, if is_running => {
                    // Commands go on in their sandbox, and the next backend rejoins them.
                    self.abandon_requests();
                    return self.flush_all().await.and(Err(Error::closed()));
                }
                () = LeaseHold::superseded(&mut self.lease) => return Err(from_store(Fenced)),
                stored = self.state.journal.next_commit() => stored?,
                () = mailbox.ready() => {}
                event = self.state.tasks.next() => self.handle_task_event(event),
                event = self.model.next(may_read) => {
                    // The reply may end the turn, and many clients read no further than that.
                    if event.is_finished() {
                        self.clean_up().await;
                    }
                    self.handle_request_event(event);
                }
                () = harness, if may_read => self.advance_harness(),
                () = sleep_until(self.state.engine.deadline()) => self.feed(Input::Tick),
            }
        }
    }

    fn handle_request_event(&mut self, event: RequestEvent) {
        event.named_tools().for_each(|tool| self.calls.wake_early(tool, &mut self.state));
        self.model.handle(event, &mut self.state);
        self.run_engine();
    }

    fn handle_task_event(&mut self, event: TaskEvent) {
        self.calls.handle(event, &mut self.state);
        self.run_engine();
    }

    /// Gives the engine its pending inputs, and acts on all that follows from them.
    fn run_engine(&mut self) {
        while let Some(step) = self.state.next_step() {
            self.needs_cleanup |= step.ended_turn;
            for (call, is_subagent) in step.closed {
                self.calls.close(call, is_subagent, &mut self.state);
            }
            step.effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let Self { state, agent, model: slot, calls, .. } = self;
        match effect {
            Effect::Reserve { id, quote, preview } => slot.reserve(id, quote, preview, state),
            Effect::CallModel { id, model, request, purpose } => {
                slot.send(id, model, request, purpose, state)
            }
            Effect::AbortModel { .. } => slot.abort(),
            Effect::FindTools => calls.find_tools(state),
            Effect::CheckCall { call, name, input } => calls.check(call, name, input, state),
            Effect::NeedSandbox { call } => calls.wake(call, state),
            Effect::RunCall { call: id, name, input, boot, resumed } => {
                let abort = calls.abort_token(id);
                calls.run(Call { id, name, input, boot, resumed, abort }, agent, state);
            }
            Effect::AbortCall { call } => calls.abort(call),
        }
    }
}
