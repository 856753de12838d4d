//! What a runner does with its mail.

use outboard_engine::{self as engine, Inbound, InboxItem, Input, Observation};
use outboard_store::Backlog;

use super::admission::{Standing, check_answer};
use super::journal::Waiter;
use super::load::parse_item;
use super::runner::Runner;
use super::supervisor::Desk;
use super::{Mail, Post};
use crate::agent::{date_notice, used_workspace_notice};
use crate::error::from_store;
use crate::{DeltaKind, Error, Timestamp};

impl Runner {
    /// An error ends the runner. Mail that is merely refused gets its error through its `Ack`.
    pub(super) async fn read(&mut self, desk: &mut Desk, mail: Mail) -> Result<(), Error> {
        if !mail.functions().is_empty() {
            desk.functions = mail.functions().to_vec();
            self.tree.adopt(&desk.functions);
        }
        let (result, ack) = match mail {
            Mail::Post(post, ack) => (self.take(desk, *post), ack),
            Mail::Resume { unpark, ack, .. } => {
                if let Some(inbox) = self.parked.take_if(|_| unpark) {
                    self.summary.panics = 0;
                    self.journal.touch();
                    self.feed(desk, Input::Resume { inbox });
                }
                if self.backend.node.is_some() && self.journal.exists() {
                    Box::pin(self.collect(desk)).await?;
                }
                (Ok(()), ack)
            }
            Mail::Refresh { ack, .. } => {
                self.settings = Box::pin(self.backend.settings(&self.seat.root)).await?.into();
                self.feed(desk, Input::Settings(self.settings.for_engine(&self.seat.id)));
                (Ok(()), ack)
            }
            Mail::Stop(ack) => {
                self.interrupt_all();
                if self.seat.parent.is_some() {
                    Box::pin(self.bill_root(desk)).await;
                }
                let _ = ack.send(Ok(()));
                return Err(Error::not_found("session", &self.seat.id));
            }
            Mail::SubagentWaits(child) => {
                self.subagent_waits(desk, child);
                return Ok(());
            }
            Mail::SubagentGoesOn(child, ack) => {
                self.subagent_resumes(desk, &child);
                (Ok(()), ack)
            }
            Mail::Output(call, text) => {
                if self.calls.is_open(call) {
                    self.show(DeltaKind::Output, Some(call.to_string()), text);
                }
                return Ok(());
            }
        };
        match result {
            Ok(()) => self.journal.then(Waiter::Ack(ack)),
            Err(error) => drop(ack.send(Err(error))),
        }
        Ok(())
    }

    fn take(&mut self, desk: &Desk, post: Post) -> Result<(), Error> {
        let standing = Standing {
            is_parked: self.parked.is_some(),
            is_idle: self.engine.status() == engine::Status::Idle,
            awaits_task: self.summary.depth > 0 && self.engine.turn() == 0,
            settings: &self.settings,
            backlog: Backlog { count: self.queued.len(), bytes: self.queued.values().sum() },
        };
        standing.admit(&post)?;
        if let Inbound::Answer { call, answer } = &post.item.body {
            check_answer(&self.engine, *call, answer)?;
        }
        self.journal.promise(&post.item.id, post.ticket);
        self.accept(desk, post.item);
        Ok(())
    }

    /// Takes what nodes have delivered. They have admitted and acknowledged it already.
    async fn collect(&mut self, desk: &Desk) -> Result<(), Error> {
        let Some(node) = self.backend.node.clone() else { return Ok(()) };
        let mut rows = node.cluster().deliveries(&self.seat.id).await.map_err(from_store)?;
        let seen = rows.iter().map(|row| row.id.clone()).collect();
        // The write that removes one may still be under way.
        let collected = std::mem::replace(&mut self.collected, seen);
        rows.retain(|row| !collected.contains(&row.id));
        for row in rows {
            let item = parse_item(row)?;
            self.journal.collect(&item.id);
            self.accept(desk, item);
        }
        Ok(())
    }

    pub(super) fn accept(&mut self, desk: &Desk, mut item: InboxItem) {
        self.queued.insert(item.id.clone(), weight(&item));
        if let Some(parked) = &mut self.parked
            && !matches!(item.body, Inbound::Observed(_) | Inbound::Cancel)
        {
            parked.push(item.clone());
            return self.journal.arrive(item);
        }
        if let Inbound::Message { model, images, .. } = &mut item.body {
            // Prices, limits and abilities follow the config from the next turn on.
            if model.is_none()
                && self.journal.exists()
                && self.engine.status() == engine::Status::Idle
            {
                let current = self.backend.providers.resolve(Some(&self.engine.model().name()));
                *model = current.ok().filter(|current| current != self.engine.model());
            }
            self.feed(desk, Input::Notice(date_notice(Timestamp::now())));
            if self.engine.turn() == 0
                && self.engine.sandbox_state().is_some()
                && self.settings.agent.uses_sandbox()
            {
                self.feed(desk, Input::Notice(used_workspace_notice()));
            }
            let reader = model.as_ref().unwrap_or(self.engine.model());
            if !images.is_empty() && !reader.facts.vision {
                let message = format!(
                    "{} cannot see images, so it does not get those of the message. Choose a model that can.",
                    reader.name()
                );
                let warning = Observation::Warning { code: "images_left_out".into(), message };
                self.feed(desk, Input::Observed(warning));
            }
        }
        if let Inbound::Observed(engine::Observation::Warning { code, message }) = &item.body
            && let Some(notice) = crate::agent::change_notice(code, message)
        {
            self.feed(desk, Input::Notice(notice));
        }
        self.journal.arrive(item.clone());
        self.feed(desk, Input::Inbox(item));
    }
}

/// Roughly the memory that an item holds while it waits.
pub(super) fn weight(item: &InboxItem) -> usize {
    match &item.body {
        Inbound::Message { text, images, .. } => {
            text.len() + images.iter().map(|image| image.data.len()).sum::<usize>()
        }
        _ => 0,
    }
}
