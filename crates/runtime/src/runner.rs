//! The I/O half of a turn: inputs go to the engine, its records to the journal, and its effects to the world.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use outboard_api::Error;
use outboard_engine::{self as engine, Effect, Engine, Inbound, Input};
use outboard_store::{Error::Fenced, Status};

use crate::calls::Calls;
use crate::clock::{now, sleep_until};
use crate::command::{Action, Command, Submission};
use crate::inbox::Inbox;
use crate::journal::AfterCommit;
use crate::lease::LeaseHold;
use crate::mailbox::{Mailbox, Mailboxes};
use crate::request::{ModelSlot, RequestEvent};
use crate::tasks::TaskEvent;
use crate::{AgentConfig, AgentLoader, Call, Harness, Host, SessionState, from_store};

/// One session, while it has work.
pub(crate) struct Runner {
    pub io: EngineIo,
    pub inbox: Inbox,
    pub harness: Option<Box<dyn Harness>>,
    pub agents: Arc<dyn AgentLoader>,
    /// Last, so that it is dropped after the calls.
    pub lease: Option<Box<LeaseHold>>,
}

/// The engine, and what carries out its effects. A harness borrows it as its [`Host`].
pub(crate) struct EngineIo {
    pub state: SessionState,
    pub agent: Arc<dyn AgentConfig>,
    pub model: ModelSlot,
    pub calls: Calls,
    /// A turn has ended, and its tools must clean up before that is stored.
    pub needs_cleanup: bool,
}

impl EngineIo {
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

    fn handle_request_event(&mut self, event: RequestEvent) {
        event.named_tools().for_each(|tool| self.calls.wake_early(tool, &mut self.state));
        self.model.handle(event, &mut self.state);
        self.run_engine();
    }

    fn handle_task_event(&mut self, event: TaskEvent) {
        self.calls.handle(event, &mut self.state);
        self.run_engine();
    }

    fn handle_queued_events(&mut self) {
        while let Some(event) = self.state.tasks.queue.pop() {
            self.handle_task_event(event);
        }
    }

    /// A person waits for a turn's first request, so it goes out before the write beside it takes a core.
    async fn send_before_storing(&mut self) {
        if self.model.is_streaming() && self.state.journal.begins_turn() {
            match self.model.next(true).now_or_never() {
                Some(event) => self.handle_request_event(event),
                // The connection's own task does the sending.
                None => tokio::task::yield_now().await,
            }
        }
    }
}

impl Runner {
    /// Returns `Ok` once the session has nothing to do and its mailbox is removed.
    pub(crate) async fn run(
        &mut self,
        mailbox: &mut Mailbox,
        mailboxes: &Mailboxes,
    ) -> Result<(), Error> {
        let mut pausing = std::pin::pin!(mailboxes.shutdown.pausing.cancelled());
        loop {
            // Commands first, so that all of them share one write.
            while let Some(command) = mailbox.try_next() {
                self.handle_command(command, mailbox).await?;
            }
            // The timer below comes last, so a busy stream or command could keep it from firing.
            if self.io.state.engine.deadline().is_some_and(|deadline| deadline <= now()) {
                self.io.feed(Input::Tick);
            }
            self.advance_harness();
            if std::mem::take(&mut self.io.needs_cleanup) {
                self.clean_up().await;
            }
            self.io.send_before_storing().await;
            self.flush().await?;

            let is_running = self.status() == Status::Running;
            if !is_running && self.io.state.journal.is_flushed() {
                self.io.calls.subagents.before_leaving(&self.io.state);
                if mailboxes.remove_if_empty(mailbox) {
                    return Ok(());
                }
            }

            let EngineIo { state, model, .. } = &mut self.io;
            let (may_read, deadline) = (!state.journal.is_behind(), state.engine.deadline());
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
                stored = state.journal.next_commit() => stored?,
                () = mailbox.ready() => {}
                event = state.tasks.next() => self.io.handle_task_event(event),
                event = model.next(may_read) => {
                    // The reply may end the turn, and many clients read no further than that.
                    if event.is_finished() {
                        self.clean_up().await;
                    }
                    self.io.handle_request_event(event);
                }
                () = harness, if may_read => self.advance_harness(),
                () = sleep_until(deadline) => self.io.feed(Input::Tick),
            }
        }
    }

    /// An error ends the runner. A command that is merely refused gets its error through its `ack`.
    async fn handle_command(
        &mut self,
        command: Command,
        mailbox: &mut Mailbox,
    ) -> Result<(), Error> {
        let (Command { action, functions, ack }, io) = (command, &mut self.io);
        if !functions.is_empty() {
            io.state.tree.set_functions(&functions);
            mailbox.functions = functions;
        }
        match action {
            Action::Submit(submission) => {
                if let Err(error) = self.inbox.submit(*submission, &*io.agent, &mut io.state) {
                    let _ = ack.map(|ack| ack.send(Err(error)));
                    return Ok(());
                }
            }
            Action::Resume { unpark } => Box::pin(self.resume(unpark)).await?,
            Action::ReloadSettings => Box::pin(self.reload_settings()).await?,
            Action::SubagentWaiting(child) => {
                io.calls.subagents.handle_waiting(child, &mut io.state)
            }
            Action::SubagentResumed(child) => {
                io.calls.subagents.handle_resumed(&child, &mut io.state)
            }
            Action::Stop => {
                Box::pin(self.stop()).await;
                let _ = ack.map(|ack| ack.send(Ok(())));
                return Err(Error::not_found("session", &mailbox.session));
            }
        }
        self.io.run_engine();
        ack.into_iter().for_each(|ack| self.io.state.journal.then(AfterCommit::Ack(ack)));
        Ok(())
    }

    async fn resume(&mut self, unpark: bool) -> Result<(), Error> {
        if unpark {
            self.inbox.unpark(&mut self.io.state);
            self.io.run_engine();
        }
        if self.io.state.is_stored() {
            let deliveries = self.inbox.take_deliveries(&mut self.io.state).await?;
            deliveries.into_iter().for_each(|item| self.accept(item));
        }
        Ok(())
    }

    async fn reload_settings(&mut self) -> Result<(), Error> {
        let EngineIo { state, agent, calls, .. } = &mut self.io;
        *agent = self.agents.clone().load(&state.journal.store.settings(&state.ids.root).await?)?;
        calls.executor = agent.clone().tools(&state.ids);
        state.push(Input::Settings(state.hooks.enable_in(agent.engine_settings(&state.ids.id))));
        Ok(())
    }

    async fn stop(&mut self) {
        self.io.calls.interrupt_all(&mut self.io.state);
        if self.io.state.ids.parent.is_some() {
            self.abandon_requests();
        }
        // A subagent that is being deleted takes no more records, so its last call goes straight on its root's bill.
        if let Some(usage) = self.io.state.new_usage(|ids| &ids.root) {
            // The root may be going too.
            let _ = self.io.state.journal.store.write(None, vec![usage]).await;
        }
    }

    fn accept(&mut self, item: engine::InboxItem) {
        self.inbox.accept(item, &*self.io.agent, &mut self.io.state);
        self.io.run_engine();
    }

    fn advance_harness(&mut self) {
        // A cost is journaled ahead of what it bought.
        self.io.handle_queued_events();
        if let Some(harness) = self.harness.as_mut().filter(|_| !self.inbox.is_parked()) {
            harness.advance(&mut self.io);
            self.io.handle_queued_events();
        }
    }

    async fn clean_up(&mut self) {
        let warnings = self.io.calls.executor.before_turn_ends().await;
        warnings
            .into_iter()
            .for_each(|it| self.accept(Submission::new(Inbound::Observed(it)).item));
    }

    /// Counts the model requests that end with this runner.
    fn abandon_requests(&mut self) {
        if let Some(mut harness) = self.harness.take() {
            harness.detach(&mut self.io);
        }
        while let Some(event) = self.io.state.tasks.queue.pop() {
            if matches!(event, TaskEvent::RequestWaiting(_) | TaskEvent::RequestUsed(..)) {
                self.io.handle_task_event(event);
            }
        }
        self.io.state.abandon_request();
    }

    fn status(&self) -> Status {
        match self.io.state.engine.status() {
            _ if self.inbox.is_parked() => Status::Failed,
            engine::Status::Idle => Status::Idle,
            engine::Status::Running if !self.io.calls.only_wait_for_subagents(&self.io.state) => {
                Status::Running
            }
            engine::Status::Running | engine::Status::Waiting => Status::Waiting,
        }
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let status = self.status();
        let EngineIo { state, model, calls, .. } = &mut self.io;
        calls.subagents.keep_parent_ahead(status, state).await?;
        state.flush(status, &*model.client);
        Ok(())
    }

    /// Waits until all that the engine has emitted is on disk.
    pub(crate) async fn flush_all(&mut self) -> Result<(), Error> {
        while !self.io.state.journal.is_flushed() {
            self.flush().await?;
            self.io.state.journal.next_commit().await?;
        }
        Ok(())
    }
}

impl Host for EngineIo {
    fn engine(&self) -> &Engine {
        &self.state.engine
    }

    fn session(&mut self) -> &mut SessionState {
        &mut self.state
    }

    fn feed(&mut self, input: Input) {
        self.state.push(input);
        self.run_engine();
    }
}
