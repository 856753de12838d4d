use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::client::Created;
use crate::request::Request;
use crate::sandbox::{Sandbox, SandboxConfig, SandboxUpdate};
use crate::sse;
use crate::{
    Agent, Answer, AttachmentFile, Client, Diff, EndReason, Error, ErrorCode, ErrorKind, Event,
    EventKind, EventRange, Follower, Message, Page, Pushed, Result, SessionInfo, SessionUpdate,
    Status,
};

/// A handle on one conversation. A turn goes on whether or not one is kept.
///
/// A method that changes the session returns once the change is on disk.
#[derive(Debug, Clone)]
pub struct Session {
    pub(crate) client: Client,
    pub(crate) id: String,
}

impl Session {
    /// Its id, by which [`Client::get_session`] finds it again.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Sends a message, waits for the end of its turn, and returns the model's answer.
    ///
    /// A turn that fails, reaches a limit or is cancelled gives an error of the kind [`ErrorKind::Turn`].
    /// Dropping the future does not cancel the turn.
    pub async fn ask(&self, message: impl Into<Message>) -> Result<String> {
        let message = message.into();
        // A message that is sent again may have been answered long ago.
        let after = if message.idempotency_key.is_some() { 0 } else { self.info().await?.last_seq };
        let (sent, mut follower) = (self.send(message).await?, self.follow(after));
        while !matches!(follower.next_event().await?.kind, EventKind::UserMessage { id, .. } if id == sent)
        {
        }
        let (mut answer, mut continues) = (String::new(), false);
        loop {
            match follower.next_event().await?.kind {
                EventKind::AgentMessage { text, unfinished, .. } => {
                    if !std::mem::replace(&mut continues, unfinished) && !text.trim().is_empty() {
                        answer.clear();
                    }
                    answer += &text;
                }
                EventKind::TurnEnded { reason: EndReason::Done, .. } => return Ok(answer),
                EventKind::TurnEnded { error: Some(error), .. } => {
                    return Err(Error::new(ErrorKind::Turn, error.code, error.message));
                }
                EventKind::TurnEnded { .. } => {
                    return Err(Error::from_code(ErrorCode::Cancelled, "the turn was cancelled"));
                }
                _ => {}
            }
        }
    }

    /// Sends a message, and returns its id without waiting for the answer.
    ///
    /// During a turn the message steers it, unless its [`when_busy`](Message::when_busy()) says otherwise.
    pub async fn send(&self, message: impl Into<Message>) -> Result<String> {
        let message = message.into();
        let request = self.request(Method::POST, &["messages"]).json(&message_json(&message));
        Ok(request.idempotency_key(message.idempotency_key).fetch::<Created>().await?.id)
    }

    /// Ends the open turn, if there is one, with its commands and subagents. `turn.ended` follows.
    pub async fn cancel(&self) -> Result<()> {
        self.request(Method::POST, &["cancel"]).send().await.map(drop)
    }

    /// Asks for the conversation to be summarised at the next safe point.
    pub async fn compact(&self) -> Result<()> {
        self.request(Method::POST, &["compact"]).send().await.map(drop)
    }

    /// Goes on with a turn that was interrupted, and revives a session that is `failed`.
    pub async fn resume(&self) -> Result<()> {
        self.request(Method::POST, &["resume"]).send().await.map(drop)
    }

    /// Approves or denies the call that a `tool.waiting` event named, or gives a client tool's result.
    pub async fn answer(&self, call: &str, answer: Answer) -> Result<()> {
        let body = match answer {
            Answer::Approve => json!({"approve": true}),
            Answer::Deny(reason) => json!({"approve": false, "reason": reason}),
            Answer::Output(text) => json!({"output": text}),
            Answer::Error(text) => json!({"output": text, "is_error": true}),
            _ => return Err(Error::invalid("this client cannot send that kind of answer")),
        };
        self.request(Method::POST, &["calls", call]).json(&body).send().await.map(drop)
    }

    /// Waits until the session is not running, and returns its state then.
    pub async fn wait(&self) -> Result<SessionInfo> {
        let mut info = self.info().await?;
        let mut follower = self.follow(info.last_seq);
        while info.status == Status::Running {
            // In a cluster the status can change without an event.
            let event = tokio::time::timeout(Duration::from_secs(1), follower.next_event()).await;
            event.ok().transpose()?;
            info = self.info().await?;
        }
        Ok(info)
    }

    /// Its status, usage and labels.
    pub async fn info(&self) -> Result<SessionInfo> {
        self.request(Method::GET, &[]).fetch().await
    }

    /// The agent that it was made from, with later changes and without secrets.
    pub async fn agent(&self) -> Result<Agent> {
        self.client.lenient(self.request(Method::GET, &["agent"]).fetch().await?)
    }

    /// Changes its title, labels or settings.
    pub async fn update(&self, update: SessionUpdate) -> Result<SessionInfo> {
        update.limits.iter().try_for_each(crate::Limits::check)?;
        let mut limits = json!(update.limits.unwrap_or_default());
        for (name, is_cleared) in [
            ("steps_per_turn", update.clear_steps_per_turn),
            ("seconds_per_turn", update.clear_seconds_per_turn),
            ("usd_per_session", update.clear_usd_per_session),
            ("retry_seconds", update.clear_retry_seconds),
        ] {
            if is_cleared && limits.get(name).is_none() {
                limits[name] = Value::Null;
            }
        }
        let mut sandbox = update.sandbox;
        sandbox.git_writable = update.git_writable.or(sandbox.git_writable);
        if !update.env.is_empty() {
            sandbox.env.get_or_insert_default().extend(update.env);
        }
        // A subagent's session refuses any mention of the settings that belong to its root.
        let body = json!({
            "title": update.title,
            "metadata": update.metadata,
            "limits": Some(limits).filter(|limits| *limits != json!({})),
            "approval": update.approval,
            "repo": update.repo_token.map(|token| json!({"token": token})),
            "sandbox": Some(sandbox).filter(|sandbox| *sandbox != SandboxUpdate::default()),
        });
        self.request(Method::PATCH, &[]).json(&body).fetch().await
    }

    /// Reads up to `limit` stored events, oldest first; 1000 at most.
    pub async fn events(&self, range: EventRange, limit: usize) -> Result<Page<Event>> {
        let (cursor, seq) = cursor_of(range);
        let query = json!({cursor: seq, "limit": limit});
        self.request(Method::GET, &["events"]).query(query).fetch().await
    }

    /// All stored events in `range`, fetched as needed, `page_size` at a time. With `Before`, the newest comes first.
    pub fn all_events(
        &self,
        range: EventRange,
        page_size: usize,
    ) -> BoxStream<'static, Result<Event>> {
        let (cursor, seq) = cursor_of(range);
        let request = self.request(Method::GET, &["events"]).query(json!({"limit": page_size}));
        let pages = request.pages(cursor, Some(seq.to_string())).map_ok(move |mut page| {
            if matches!(range, EventRange::Before(_)) {
                page.reverse();
            }
            stream::iter(page).map(Ok)
        });
        pages.try_flatten().boxed()
    }

    /// Follows its events after the `seq` given (0 for all), past and future.
    pub fn follow(&self, after: u64) -> Follower {
        let request = self.request(Method::GET, &["events"]).query(json!({"after": after}));
        Follower { client: self.client.clone(), source: sse::subscribe(request) }
    }

    /// Reads an image that an event lists.
    pub async fn attachment(&self, id: &str) -> Result<AttachmentFile> {
        let (head, bytes) =
            self.request(Method::GET, &["attachments", id]).send().await?.into_parts();
        let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        Ok(AttachmentFile::new(media_type.unwrap_or_default().to_owned(), bytes))
    }

    /// Its sandbox. Getting the handle starts nothing.
    pub async fn sandbox(&self) -> Result<Sandbox> {
        Ok(self.client.sandboxes().get(&self.info().await?.sandbox.id))
    }

    /// The changes to its workspace since it began, as a patch for `git apply`, and what that leaves out.
    pub async fn diff(&self) -> Result<Diff> {
        let request = self.request(Method::GET, &["diff"]).query(json!({"warn_ignored": true}));
        Ok(Diff::from_bytes(request.send().await?.into_body()))
    }

    /// Pushes its work to `branch` of its `repo`, never by force. Uncommitted work is committed with `message`.
    pub async fn push(&self, branch: &str, message: Option<&str>) -> Result<Pushed> {
        let body = json!({"branch": branch, "message": message});
        self.request(Method::POST, &["push"]).json(&body).fetch().await
    }

    /// Makes a new session with a copy of this one's conversation and files. No turn may be open.
    pub async fn fork(&self) -> Result<Self> {
        self.fork_with(SandboxConfig::default()).await
    }

    /// Like [`Self::fork`], with changes to the sandbox's settings, such as its kind.
    pub async fn fork_with(&self, sandbox: SandboxConfig) -> Result<Self> {
        let body = std::collections::BTreeMap::from([("sandbox", sandbox)]);
        let request = self.request(Method::POST, &["fork"]).json(&body);
        Ok(self.client.get_session(&request.fetch::<Created>().await?.id))
    }

    /// Deletes it, its subagents and its sandbox, or finishes a deletion that failed. A `dir` is never touched.
    pub async fn delete(&self) -> Result<()> {
        self.request(Method::DELETE, &[]).delete().await
    }

    fn request(&self, method: Method, path: &[&str]) -> Request {
        self.client.request(method, &[&["sessions", &self.id], path].concat())
    }
}

fn cursor_of(range: EventRange) -> (&'static str, u64) {
    match range {
        EventRange::Before(seq) => ("before", seq),
        EventRange::After(seq) => ("after", seq),
    }
}

pub(crate) fn message_json(message: &Message) -> Value {
    let images = message.images.iter().map(|image| json!({"data": BASE64_STANDARD.encode(image)}));
    json!({
        "text": message.text,
        "attachments": images.collect::<Value>(),
        "when_busy": message.when_busy,
        "model": message.model,
        "effort": message.effort,
    })
}
