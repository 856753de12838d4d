//! What a runner does with the commands in its mailbox.

use outboard_api::Error;
use outboard_engine::{Inbound, InboxItem, Input, Observation, Status};
use outboard_store::{Backlog, Change};

use super::Runner;
use crate::admission::{AdmissionState, check_answer};
use crate::command::{Action, Command};
use crate::stored::{from_store, parse_item};
use crate::{Host, Submission, journal::AfterCommit, mailbox::Mailbox};

impl Runner {
    /// An error ends the runner. A command that is merely refused gets its error through its `ack`.
    pub(super) async fn handle_command(
        &mut self,
        Command { action, functions, ack }: Command,
        mailbox: &mut Mailbox,
    ) -> Result<(), Error> {
        let Self { state, calls, .. } = self;
        if !functions.is_empty() {
            state.tree.set_functions(&functions);
            mailbox.functions = functions;
        }
        match action {
            Action::Submit(submission) => {
                if let Err(error) = self.submit(*submission) {
                    let _ = ack.send(Err(error));
                    return Ok(());
                }
            }
            Action::Resume { unpark } => Box::pin(self.resume(unpark)).await?,
            Action::ReloadSettings => Box::pin(self.reload_settings()).await?,
            Action::SubagentWaiting(child) => calls.subagents.handle_waiting(child, state),
            Action::SubagentResumed(child) => {
                calls.subagents.handle_resumed(&child, state);
                // Only a write shows that this runner still has the lease, and so knows what is stored.
                state.journal.touch();
            }
            Action::Stop => {
                Box::pin(self.stop()).await;
                let _ = ack.send(Ok(()));
                return Err(Error::not_found("session", &mailbox.session));
            }
        }
        self.run_engine();
        self.state.journal.then(AfterCommit::Ack(ack));
        Ok(())
    }

    fn submit(&mut self, submission: Submission) -> Result<(), Error> {
        let state = &mut self.state;
        let admission = AdmissionState {
            agent: &*self.agent,
            hooks: &state.hooks,
            is_parked: self.parked.is_some(),
            is_idle: state.engine.status() == Status::Idle,
            awaits_task: state.summary.depth > 0 && state.engine.turn() == 0,
            backlog: Backlog { count: state.backlog.len(), bytes: state.backlog.values().sum() },
        };
        admission.admit(&submission)?;
        if let Inbound::Answer { call, answer } = &submission.item.body {
            check_answer(&state.engine, *call, answer)?;
        }
        state.journal.add_submission(&submission.item.id, submission.key);
        self.accept(submission.item);
        Ok(())
    }

    /// Stores an item that has been admitted, and gives it to the engine.
    pub(super) fn accept(&mut self, mut item: InboxItem) {
        let state = &mut self.state;
        state.backlog.insert(item.id.clone(), size_of_item(&item));
        if let Some(parked) = &mut self.parked
            && !matches!(item.body, Inbound::Observed(_) | Inbound::Cancel)
        {
            parked.push(item.clone());
            return state.journal.enqueue(item);
        }
        for notice in self.agent.notices(&item.body, &state.engine) {
            state.push(Input::Notice(notice));
        }
        if let Inbound::Message { model, images, .. } = &mut item.body {
            let current = state.engine.model();
            // Prices, limits and abilities follow the config from the next turn on.
            if model.is_none() && state.is_stored() && state.engine.status() == Status::Idle {
                let configured = self.runtime.models.find_model(&current.name());
                *model = configured.ok().filter(|it| it != current);
            }
            let reader = model.as_ref().unwrap_or(current);
            if !images.is_empty() && !reader.facts.vision {
                let message = format!(
                    "{} cannot see images, so it does not get those of the message. Choose a model that can.",
                    reader.name()
                );
                let warning = Observation::Warning { code: "images_left_out".into(), message };
                state.push(Input::Observed(warning));
            }
        }
        state.journal.enqueue(item.clone());
        self.feed(Input::Inbox(item));
    }

    /// Also accepts what other backends have admitted and left in the store.
    async fn resume(&mut self, unpark: bool) -> Result<(), Error> {
        if let Some(inbox) = self.parked.take_if(|_| unpark) {
            self.state.summary.panics = 0;
            self.state.journal.touch();
            self.feed(Input::Resume { inbox });
        }
        if !self.state.is_stored() {
            return Ok(());
        }
        let session = self.state.ids.id.clone();
        let rows = self.runtime.store.placement.deliveries(&session).await.map_err(from_store)?;
        let ids = rows.iter().map(|row| row.id.clone()).collect();
        // The write that removes one may still be under way.
        let seen = std::mem::replace(&mut self.seen_deliveries, ids);
        for row in rows.into_iter().filter(|row| !seen.contains(&row.id)) {
            let removal = Change::DeleteDelivery { session: session.clone(), id: row.id.clone() };
            self.state.journal.also(removal);
            self.accept(parse_item(row)?);
        }
        Ok(())
    }

    async fn reload_settings(&mut self) -> Result<(), Error> {
        let Self { state, agent, calls, runtime, .. } = self;
        *agent = runtime.agents.clone().load(&runtime.store.settings(&state.ids.root).await?)?;
        calls.executor = agent.clone().tools(&state.ids);
        state.push(Input::Settings(state.hooks.enable_in(agent.engine_settings(&state.ids.id))));
        Ok(())
    }

    async fn stop(&mut self) {
        self.calls.interrupt_all(&mut self.state);
        if self.state.ids.parent.is_some() {
            self.abandon_requests();
        }
        // A subagent that is being deleted takes no more records, so its last call goes straight on its root's bill.
        if let Some(usage) = self.state.new_usage(|ids| &ids.root) {
            // The root may be going too.
            let _ = self.runtime.store.write(None, vec![usage]).await;
        }
    }
}

/// Roughly the memory that an item holds while it waits.
pub(super) fn size_of_item(item: &InboxItem) -> usize {
    let Inbound::Message { text, images, .. } = &item.body else { return 0 };
    text.len() + images.iter().map(|image| image.data.len()).sum::<usize>()
}
