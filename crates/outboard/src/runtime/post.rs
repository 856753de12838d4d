//! What a runner does with its mail.

use outboard_engine::{self as engine, AnswerError, Inbound, InboxItem, Input};

use super::journal::Waiter;
use super::runner::Runner;
use super::supervisor::{Desk, parked};
use super::{Mail, Post, subagent};
use crate::agent::date_notice;
use crate::{DeltaKind, Error, ErrorKind, Timestamp};

/// How much may wait in one session's inbox.
const MAX_QUEUED: usize = 1000;
const MAX_QUEUED_BYTES: usize = 256 << 20;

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
                (Ok(()), ack)
            }
            Mail::Refresh { ack, .. } => {
                self.settings = Box::pin(self.backend.settings(&self.seat.root)).await?.into();
                self.feed(desk, Input::Settings(self.settings.for_engine(&self.seat.id)));
                (Ok(()), ack)
            }
            Mail::Stop(ack) => {
                self.interrupt_all();
                let _ = ack.send(Ok(()));
                return Err(Error::not_found("session", &self.seat.id));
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
        self.admit(&post)?;
        let Post { mut item, ticket, .. } = post;
        if let Inbound::Message { model, .. } = &mut item.body {
            // Prices, limits and abilities follow the config from the next turn on.
            if model.is_none()
                && self.journal.exists()
                && self.engine.status() == engine::Status::Idle
            {
                let current = self.backend.providers.resolve(Some(&self.engine.model().name()));
                *model = current.ok().filter(|current| current != self.engine.model());
            }
            self.feed(desk, Input::Notice(date_notice(Timestamp::now())));
        }
        self.queued.insert(item.id.clone(), weight(&item));
        self.journal.arrive(item.clone(), ticket);
        self.feed(desk, Input::Inbox(item));
        Ok(())
    }

    fn admit(&self, post: &Post) -> Result<(), Error> {
        match &post.item.body {
            Inbound::Observed(_) | Inbound::Cancel => return Ok(()),
            _ if self.parked.is_some() => return Err(parked()),
            Inbound::Answer { call, answer } => {
                return self.engine.check_answer(*call, answer).map_err(|problem| match problem {
                    AnswerError::NotWaiting => Error::conflict("not_waiting", problem.to_string()),
                    _ => Error::invalid(problem.to_string()),
                });
            }
            Inbound::Message { .. }
                if self.summary.depth > 0
                    && self.engine.turn() == 0
                    && post.item.id != subagent::TASK =>
            {
                return Err(Error::conflict(
                    "busy",
                    "this subagent has not been given its task yet; wait until it runs",
                ));
            }
            Inbound::Message { model: Some(model), .. } => self.settings.check_model(model)?,
            Inbound::Compact => self.settings.require_native("`compact`")?,
            Inbound::Message { .. } => {}
        }
        if post.only_if_idle && self.engine.status() != engine::Status::Idle {
            let advice = "wait for it to end, or send with `when_busy` set to steer or queue";
            return Err(Error::conflict("busy", format!("the session is in a turn; {advice}")));
        }
        if self.queued.len() >= MAX_QUEUED
            || self.queued.values().sum::<usize>() >= MAX_QUEUED_BYTES
        {
            let message = format!(
                "the session's queue is full ({MAX_QUEUED} messages or {} MiB); wait until it has taken some",
                MAX_QUEUED_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::TooMany, "queue_full", message));
        }
        Ok(())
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
