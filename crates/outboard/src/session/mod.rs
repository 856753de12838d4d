//! A session: one conversation, with its journal and its sandbox.

mod attachment;
mod create;
mod delete;
mod fork;
mod message;
mod update;
mod work;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use outboard_engine::Inbound;
use outboard_runtime::{Functions, PageLimits, PageMemory, SessionIds, Submission, read_events};
use outboard_sandbox::Sandbox;
use outboard_store as store;
use tokio::time::timeout;

use crate::idempotency::{self, Lookup};
use crate::{Agent, Answer, EndReason, Error, ErrorCode, ErrorKind, Event, EventKind, EventRange};
use crate::{Follower, Message, Page, SessionInfo, Tool, info, list, secrets};
use crate::{agent::Settings, backend::Backend};

pub(crate) use self::create::create;
pub(crate) use self::delete::{delete, is_being_deleted};
pub(crate) use self::message::check_length;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A handle on one conversation. It is cheap, and a turn goes on whether or not one is kept.
///
/// A method that changes the session returns once the change is on disk.
#[derive(Clone)]
pub struct Session {
    backend: Arc<Backend>,
    ids: SessionIds,
    functions: Functions,
    /// `ask` reads the events after this `seq`.
    last_answer: Arc<AtomicU64>,
}

impl Session {
    pub(crate) fn new(
        backend: &Arc<Backend>,
        ids: SessionIds,
        functions: Functions,
        seq: u64,
    ) -> Self {
        Self { backend: backend.clone(), ids, functions, last_answer: Arc::new(seq.into()) }
    }

    /// Its id, by which [`Outboard::get_session`](crate::Outboard::get_session) finds it again.
    pub fn id(&self) -> &str {
        &self.ids.id
    }

    /// Supplies a function that the session was made with, to a handle from [`Outboard::get_session`](crate::Outboard::get_session).
    ///
    /// Functions can't be stored. One from [`Builder::tool`](crate::Builder::tool) is always at hand.
    #[must_use]
    pub fn with_tool(mut self, tool: Tool) -> Self {
        self.functions.push(Arc::new(tool));
        self
    }

    /// Sends a message, waits for the end of its turn, and returns the model's answer.
    ///
    /// A turn that fails, reaches a limit or is cancelled gives an error of the kind
    /// [`Turn`](crate::ErrorKind::Turn). Dropping the future does not cancel the turn.
    pub async fn ask(&self, message: impl Into<Message>) -> Result<String, Error> {
        let last_answer = self.last_answer.load(Relaxed);
        let (sent, is_repeat) = self.deliver(message.into()).await?;
        // A repeated message may have been answered long ago.
        let after = if is_repeat { 0 } else { last_answer };
        let mut follower = self.follow(after);
        while !matches!(follower.next_event().await?.kind, EventKind::UserMessage { id, .. } if id == sent)
        {
        }
        let turn = follower.next_turn_end().await?;
        self.last_answer.fetch_max(turn.seq, Relaxed);
        match (turn.reason, turn.error) {
            (EndReason::Done, _) => Ok(turn.text),
            (_, Some(problem)) => Err(Error::new(ErrorKind::Turn, problem.code, problem.message)),
            (_, None) => Err(Error::from_code(ErrorCode::Cancelled, "the turn was cancelled")),
        }
    }

    /// Sends a message, and returns its id without waiting for the answer.
    pub async fn send(&self, message: impl Into<Message>) -> Result<String, Error> {
        Ok(self.deliver(message.into()).await?.0)
    }

    /// The message's id, and whether it had been sent before.
    async fn deliver(&self, message: Message) -> Result<(String, bool), Error> {
        check_length(&message)?;
        if message.idempotency_key.is_none() {
            return self.deliver_once(message).await;
        }
        Box::pin(idempotency::retry_if_key_taken(|| self.deliver_once(message.clone()))).await
    }

    async fn deliver_once(&self, message: Message) -> Result<(String, bool), Error> {
        let mut key = None;
        if let Some(name) = &message.idempotency_key {
            let fingerprint = message::fingerprint(&message);
            let request = [self.id().as_bytes(), fingerprint.as_bytes()];
            match idempotency::look_up(&self.backend, name, &request).await? {
                Lookup::New(new) => key = Some(new),
                Lookup::Done(id) => return Ok((String::from_utf8_lossy(&id).into_owned(), true)),
            }
        }
        let submission =
            Submission { key, ..message::into_submission(message, &self.backend).await? };
        let id = submission.item.id.clone();
        self.submit(submission).await.map(|()| (id, false))
    }

    /// Ends the open turn, if there is one, with its commands and subagents. `turn.ended` follows
    /// once they have stopped. Messages that are still waiting then start the next turn.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.backend.store.rows.open_reserve(&self.ids.sandbox);
        self.submit(Submission::new(Inbound::Cancel)).await
    }

    /// Asks for the conversation to be summarised at the next safe point. `context.compacted` or
    /// `context.compaction_failed` follows.
    pub async fn compact(&self) -> Result<(), Error> {
        self.submit(Submission::new(Inbound::Compact)).await
    }

    /// Answers the call that a `tool.waiting` event named. A second answer is a conflict.
    pub async fn answer(&self, call: &str, answer: Answer) -> Result<(), Error> {
        let call = call.parse().map_err(|_| Error::not_found("call", call))?;
        let answer = message::engine_answer(answer)?;
        self.submit(Submission::new(Inbound::Answer { call, answer })).await
    }

    /// Goes on with a turn that was interrupted, and revives a session that is `failed`.
    pub async fn resume(&self) -> Result<(), Error> {
        self.backend.mailboxes().resume(self.id(), self.functions.clone(), true).await
    }

    /// Waits until the session is not running, and returns where it then stands.
    pub async fn wait(&self) -> Result<SessionInfo, Error> {
        loop {
            let row = self.backend.store.session(self.id()).await?;
            if row.status != store::Status::Running {
                return info::info_of(&self.backend.store, row).await;
            }
            let mut follower = self.follow(row.head);
            let may_be_over = async {
                while !matches!(
                    follower.next_event().await?.kind,
                    EventKind::TurnEnded { .. }
                        | EventKind::ToolWaiting { .. }
                        | EventKind::SubagentWaiting { .. }
                        | EventKind::ToolFinished { .. }
                        | EventKind::ContextCompacted { .. }
                        | EventKind::CompactionFailed { .. }
                ) {}
                Ok::<_, Error>(())
            };
            match self.backend.store.placement.is_shared() {
                false => may_be_over.await?,
                // A delivery counts as running until it is collected, which no event announces.
                true => timeout(POLL_INTERVAL, may_be_over).await.unwrap_or(Ok(()))?,
            }
        }
    }

    /// Where it stands.
    pub async fn info(&self) -> Result<SessionInfo, Error> {
        info::info_of(&self.backend.store, self.backend.store.session(self.id()).await?).await
    }

    /// The agent that it was made from, with later changes and without secrets.
    pub async fn agent(&self) -> Result<Agent, Error> {
        let agent = Settings::load(&self.backend.store, &self.ids.root).await?.agent;
        Ok(agent.sandbox(self.sandbox().await?.info().await?.config).redacted())
    }

    /// Reads up to `limit` stored events; 1000 at most. The page's `next` is a `seq` to go on from.
    pub async fn events(&self, which: EventRange, limit: usize) -> Result<Page<Event>, Error> {
        events_within(self, which, limit, None).await
    }

    /// Follows its events after the `seq` given (0 for all), past and future.
    pub fn follow(&self, after: u64) -> Follower {
        follow_within(self, after, None)
    }

    /// Its sandbox. Getting the handle starts nothing.
    pub async fn sandbox(&self) -> Result<Sandbox, Error> {
        Ok(self.backend.services.sandboxes.get(&self.ids.sandbox).await?)
    }

    /// Deletes it, its subagents and its sandbox. A `dir` is never touched.
    pub async fn delete(&self) -> Result<(), Error> {
        delete(&self.backend, self.id()).await
    }

    async fn submit(&self, mut submission: Submission) -> Result<(), Error> {
        if matches!(submission.item.body, Inbound::Message { .. } | Inbound::Answer { .. }) {
            let secrets =
                secrets::load(&self.backend.store, &self.backend.services.sandboxes, &self.ids)
                    .await?;
            secrets::mask_inbound(&secrets, &mut submission.item.body);
        }
        self.backend.runtime.submit(self.id(), submission, self.functions.clone()).await
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.ids.id).finish_non_exhaustive()
    }
}

/// Like [`Session::events`], but asks `memory` before it loads any.
pub async fn events_within(
    session: &Session,
    which: EventRange,
    limit: usize,
    memory: Option<&dyn PageMemory>,
) -> Result<Page<Event>, Error> {
    let limits =
        PageLimits { events: list::check_limit(limit)?, bytes: store::Span::BYTES, memory };
    read_events(&session.backend.store, session.id(), which, limits).await
}

/// Like [`Session::follow`], but asks `memory` before it loads any events.
pub fn follow_within(session: &Session, seq: u64, memory: Option<Arc<dyn PageMemory>>) -> Follower {
    let follower = Follower::new(session.backend.store.clone(), session.ids.id.clone(), seq);
    follower.with(Box::new(session.backend.clone()), memory)
}
