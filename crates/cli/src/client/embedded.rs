//! Sessions in this process.

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use outboard::sandbox::{Progress, SandboxConfig};
use outboard::{
    Error, Event, EventRange, Message, ModelInfo, NewSession, Outboard, Page, SessionFilter,
    SessionInfo, SessionUpdate,
};
use parking_lot::Mutex;
use std::sync::Arc;

use super::sandboxes::Handle;
use super::sandboxes::embedded::Opened;
use super::{AgentSummary, Answer, Client, Feed, Leave, News};
use crate::failure::Failure;
use crate::settings::Settings;

pub(super) struct Embedded {
    outboard: Outboard,
    progress: Arc<Mutex<Option<Progress>>>,
}

impl Embedded {
    pub(super) async fn open(settings: &Settings) -> Result<Self, Failure> {
        let progress = Arc::new(Mutex::new(None));
        let latest = progress.clone();
        let builder =
            settings.builder().on_sandbox_progress(move |_, now| *latest.lock() = Some(now));
        Ok(Self { outboard: builder.open().await?, progress })
    }
}

#[async_trait]
impl Client for Embedded {
    async fn create(&self, new: NewSession) -> Result<String, Error> {
        Ok(self.outboard.session(new).await?.id().to_owned())
    }

    async fn list(&self, filter: SessionFilter) -> Result<Page<SessionInfo>, Error> {
        self.outboard.sessions(filter).await
    }

    async fn info(&self, id: &str) -> Result<SessionInfo, Error> {
        self.outboard.get_session(id).await?.info().await
    }

    async fn agent(&self, id: &str) -> Result<AgentSummary, Error> {
        Ok(AgentSummary::of(&self.outboard.get_session(id).await?.agent().await?))
    }

    async fn update(&self, id: &str, update: SessionUpdate) -> Result<(), Error> {
        self.outboard.get_session(id).await?.update(update).await
    }

    async fn send(&self, id: &str, message: Message) -> Result<String, Error> {
        self.outboard.get_session(id).await?.send(message).await
    }

    async fn answer(&self, id: &str, call: &str, answer: Answer) -> Result<(), Error> {
        let answer = match answer {
            Answer::Approve => outboard::Answer::approve(),
            Answer::Deny(reason) => outboard::Answer::deny(reason.as_deref()),
            Answer::Error(text) => outboard::Answer::error(text),
        };
        self.outboard.get_session(id).await?.answer(call, answer).await
    }

    async fn cancel(&self, id: &str) -> Result<(), Error> {
        self.outboard.get_session(id).await?.cancel().await
    }

    async fn compact(&self, id: &str) -> Result<(), Error> {
        self.outboard.get_session(id).await?.compact().await
    }

    async fn resume(&self, id: &str) -> Result<(), Error> {
        self.outboard.get_session(id).await?.resume().await
    }

    async fn events(
        &self,
        id: &str,
        which: EventRange,
        limit: usize,
    ) -> Result<Page<Event>, Error> {
        self.outboard.get_session(id).await?.events(which, limit).await
    }

    fn follow(&self, id: &str, after: u64) -> Feed {
        let (outboard, id) = (self.outboard.clone(), id.to_owned());
        let opened = stream::once(async move {
            let follower = outboard.get_session(&id).await?.follow(after);
            Ok::<_, Error>(stream::try_unfold(follower, |mut follower| async move {
                Ok::<_, Error>(Some((News::Update(follower.next().await?), follower)))
            }))
        });
        opened.try_flatten().boxed()
    }

    async fn diff(&self, id: &str) -> Result<outboard::Diff, Error> {
        self.outboard.get_session(id).await?.diff_with_warnings().await
    }

    async fn push(
        &self,
        id: &str,
        branch: &str,
        message: Option<&str>,
    ) -> Result<outboard::Pushed, Error> {
        self.outboard.get_session(id).await?.push_with_warnings(branch, message).await
    }

    async fn fork(&self, id: &str, sandbox: SandboxConfig) -> Result<SessionInfo, Error> {
        self.outboard.get_session(id).await?.fork_with(sandbox).await?.info().await
    }

    async fn delete(&self, id: &str) -> Result<(), Error> {
        self.outboard.delete_session(id).await
    }

    async fn sandbox(&self, id: &str) -> Result<Box<dyn Handle>, Error> {
        let sandbox = self.outboard.get_session(id).await?.sandbox().await?;
        Ok(Box::new(Opened(sandbox, self.outboard.clone())))
    }

    async fn models(&self) -> Result<Vec<ModelInfo>, Error> {
        Ok(self.outboard.models())
    }

    fn is_server(&self) -> bool {
        false
    }

    fn has_awake_sandbox(&self) -> bool {
        self.outboard.sandboxes().awake_count() > 0
    }

    fn take_progress(&self) -> Option<Progress> {
        self.progress.lock().take()
    }

    async fn close(&self, sandboxes: Leave) {
        if sandboxes == Leave::AsTheyAre {
            return self.outboard.close().await;
        }
        // With no server, nothing else would ever honour `delete_after_seconds`.
        if let Err(error) = self.outboard.sandboxes().expire().await {
            tracing::warn!(%error, "an expired sandbox was not deleted");
        }
        self.outboard.shut_down().await;
    }
}
