//! Users, who share all sessions and send each request to any node, and what they were told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use outboard_api::{Error, ErrorCode};
use outboard_engine::{Answer, CallId, Inbound, InboxItem, WaitingOn, WhenBusy};
use outboard_models::ToolResult;
use outboard_runtime::{IdempotencyKey, Submission, clock::now, from_store};
use outboard_store::{Receipt, Status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::history::History;
use crate::node::{Node, Nodes};
use crate::tools::SECRET;
use crate::world::World;

const REQUESTS_PER_USER: usize = 20;
const ATTEMPTS_WITH_KEY: usize = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Users {
    world: Arc<World>,
    nodes: Nodes,
    pub messages: Mutex<Vec<Message>>,
    /// Each with its session, and whether it is a result.
    accepted_answers: Mutex<BTreeSet<(String, CallId, bool)>>,
}

/// A message, with all attempts to send it.
pub(crate) struct Message {
    pub session: String,
    /// Unique. It is also the idempotency key, if there is one.
    pub text: String,
    pub when_busy: WhenBusy,
    pub sent_at: Instant,
    pub acknowledged_at: Option<Instant>,
    /// The ids of the attempts that were told that they had no effect.
    pub refused_ids: Vec<String>,
}

enum Outcome {
    Accepted,
    Refused,
    /// It may have had its effect, or have it later.
    Unknown,
}

impl Users {
    pub(crate) fn new(world: Arc<World>, nodes: Nodes) -> Arc<Self> {
        let (messages, accepted_answers) = Default::default();
        Arc::new(Self { world, nodes, messages, accepted_answers })
    }

    /// The requests of one user.
    pub(crate) async fn send_requests(self: Arc<Self>) {
        let world = &self.world;
        for _ in 0..REQUESTS_PER_USER {
            world.sleep(world.millis(0..1200)).await;
            let Some(session) = &self.pick_session().filter(|_| world.chance(92)) else {
                self.send_message(&format!("root-{}", world.next_id()), true).await;
                continue;
            };
            match world.random(0..20) {
                0..3 => _ = self.submit("cancel", session, Inbound::Cancel).await,
                3 => _ = self.submit("compact", session, Inbound::Compact).await,
                4 => {
                    self.request(
                        "delete",
                        session,
                        |node| async move { node.delete(session).await },
                    )
                    .await;
                }
                5 => self.resume(session).await,
                _ => self.send_message(session, false).await,
            }
        }
    }

    /// Answers waiting calls and, once faults stop, resumes parked sessions. It never returns.
    pub(crate) async fn unblock_sessions(self: Arc<Self>) {
        let world = &self.world;
        loop {
            world.sleep(world.millis(0..700)).await;
            let waiting = world.pick(waiting_calls(&world.history.lock()));
            if let Some((session, call, on)) = waiting {
                self.answer(&session, call, on).await;
            }
            let sessions = world.database.tables.lock().sessions.clone();
            for session in sessions.iter().filter(|it| it.row.status == Status::Failed) {
                if world.calm.is_cancelled() {
                    self.resume(&session.row.id).await;
                }
            }
        }
    }

    /// A root, and now and then a subagent.
    fn pick_session(&self) -> Option<String> {
        let (history, any_depth) = (self.world.history.lock(), self.world.chance(20));
        let journals = history.journals.iter();
        let live = journals.filter(|(_, it)| !it.is_deleted && (any_depth || it.parent.is_none()));
        self.world.pick(live.map(|(id, _)| id.clone()))
    }

    async fn send_message(&self, session: &str, creates_session: bool) {
        let world = &self.world;
        let (text, has_key) =
            (format!("m{}", world.next_id()), !creates_session && world.chance(50));
        let when_busy = if world.chance(50) { WhenBusy::Steer } else { WhenBusy::Queue };
        let only_if_idle = world.chance(10);
        let (sent_at, mut acknowledged_at, mut refused_ids) = (Instant::now(), None, Vec::new());
        for attempt in 0..if has_key { ATTEMPTS_WITH_KEY } else { 1 } {
            let id = format!("{text}.{attempt}");
            let (images, model, effort) = Default::default();
            let body = Inbound::Message { text: text.clone(), images, when_busy, model, effort };
            let item = InboxItem { id: id.clone(), body };
            let (submission, key) = (Submission { item, only_if_idle, key: None }, &text);
            let outcome = self.request(&id, session, |node| async move {
                match (creates_session, has_key) {
                    (true, _) => node.create(session, submission).await,
                    (_, true) => submit_with_key(&node, session, submission, key).await,
                    _ => node.runtime.submit(session, submission, Vec::new()).await,
                }
            });
            match outcome.await {
                Outcome::Accepted => {
                    acknowledged_at = Some(Instant::now());
                    let stored = &world.history.lock().stored_items;
                    let is_stored =
                        (0..=attempt).any(|it| stored.contains(&format!("{text}.{it}")));
                    world.check(is_stored, || format!("{text} was acknowledged before its commit"));
                    break;
                }
                Outcome::Refused => refused_ids.push(id),
                Outcome::Unknown => {}
            }
            sleep(world.millis(0..300)).await;
        }
        let session = session.to_owned();
        let message = Message { session, text, when_busy, sent_at, acknowledged_at, refused_ids };
        self.messages.lock().push(message);
    }

    async fn answer(&self, session: &str, call: CallId, on: WaitingOn) {
        let answer = match on {
            WaitingOn::Client => Answer::Result(ToolResult::text(SECRET)),
            WaitingOn::Approval if self.world.chance(80) => Answer::Approve,
            WaitingOn::Approval => Answer::Deny { reason: None },
        };
        let send = || async {
            let body = Inbound::Answer { call, answer: answer.clone() };
            if let Outcome::Accepted =
                self.submit(&format!("answer to {call}"), session, body).await
            {
                let answered = (session.to_owned(), call, on == WaitingOn::Client);
                let is_first = self.accepted_answers.lock().insert(answered);
                self.world.check(is_first, || format!("{session}.{call} took two answers"));
            }
        };
        if self.world.chance(30) {
            self.world.log("two answers at once", format_args!("{session:.10} {call}"));
            tokio::join!(send(), send());
        } else {
            send().await;
        }
    }

    async fn resume(&self, session: &str) {
        let resume = |node: Arc<Node>| async move {
            node.runtime.mailboxes.resume(session, Vec::new(), true).await
        };
        self.request("resume", session, resume).await;
    }

    async fn submit(&self, what: &str, session: &str, body: Inbound) -> Outcome {
        let item = InboxItem { id: format!("i{}", self.world.next_id()), body };
        let submission = Submission { item, only_if_idle: false, key: None };
        let submit = |node: Arc<Node>| async move {
            node.runtime.submit(session, submission, Vec::new()).await
        };
        self.request(what, session, submit).await
    }

    async fn request<F: Future<Output = Result<(), Error>>>(
        &self,
        what: &str,
        session: &str,
        send: impl FnOnce(Arc<Node>) -> F,
    ) -> Outcome {
        let Some(node) = self.world.pick(self.nodes.lock().clone()) else {
            return Outcome::Refused;
        };
        let process = node.process.clone();
        process.log("request", format_args!("{session:.10} {what}"));
        let answer = timeout(REQUEST_TIMEOUT, process.serve(send(node))).await.ok().flatten();
        let answer = answer.map(|answer| answer.map_err(|error| error.error_code()));
        let (kind, outcome) = match answer {
            Some(Ok(())) => ("accepted", Outcome::Accepted),
            None | Some(Err(ErrorCode::Store | ErrorCode::Interrupted)) => {
                ("no clear answer", Outcome::Unknown)
            }
            Some(Err(_)) => ("refused", Outcome::Refused),
        };
        let code =
            answer.and_then(Result::err).map(|code| format!(" ({code})")).unwrap_or_default();
        process.log(kind, format_args!("{session:.10} {what}{code}"));
        outcome
    }
}

/// Does nothing if the key is stored already.
async fn submit_with_key(
    node: &Node,
    session: &str,
    submission: Submission,
    key: &str,
) -> Result<(), Error> {
    if node.runtime.store.rows.receipt(key).await.map_err(from_store)?.is_some() {
        node.process.log("repeated key", key);
        return Ok(());
    }
    let receipt = Receipt { key: key.into(), fingerprint: key.into(), outcome: None, at: now().0 };
    let key = Some(IdempotencyKey { receipt, lock: Box::new(()) });
    node.runtime.submit(session, Submission { key, ..submission }, Vec::new()).await
}

/// Leaves out a subagent's task once its parent's call is closed. Nobody would answer for it, so it must be cancelled.
fn waiting_calls(history: &History) -> Vec<(String, CallId, WaitingOn)> {
    let mut calls = Vec::new();
    for (id, journal) in history.journals.iter().filter(|(_, journal)| !journal.is_deleted) {
        let parent = journal.parent.as_ref().map(|parent| &history.journals[parent]);
        let is_abandoned = parent.is_some_and(|it| it.closed_calls.contains(&it.subagents[id]));
        if !is_abandoned || journal.records.last().is_some_and(|record| record.turn > 1) {
            calls.extend(journal.waiting_calls.iter().map(|(call, on)| (id.clone(), *call, *on)));
        }
    }
    calls
}
