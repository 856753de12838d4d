//! The one seam between commands and sessions, which run either in this process or in a server.

mod agent;
mod embedded;
mod http;
pub(crate) mod last;
mod remote;
pub(crate) mod sandboxes;
mod sse;
mod stream;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use outboard::sandbox::{Progress, SandboxConfig};
use outboard::{
    Error, Event, EventRange, Message, ModelInfo, NewSession, Page, SessionFilter, SessionInfo,
    SessionUpdate, Update,
};

pub(crate) use self::agent::AgentSummary;
use self::embedded::Embedded;
use self::http::Http;
use self::remote::Remote;
use self::sandboxes::Handle;
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;

/// What commands do with sessions. The methods are those of [`outboard::Session`].
#[async_trait]
pub(crate) trait Client: Send + Sync {
    /// Returns the new session's id.
    async fn create(&self, new: NewSession) -> Result<String, Error>;
    async fn list(&self, filter: SessionFilter) -> Result<Page<SessionInfo>, Error>;
    async fn info(&self, id: &str) -> Result<SessionInfo, Error>;
    async fn agent(&self, id: &str) -> Result<AgentSummary, Error>;
    async fn update(&self, id: &str, update: SessionUpdate) -> Result<(), Error>;
    /// Returns the message's id.
    async fn send(&self, id: &str, message: Message) -> Result<String, Error>;
    async fn answer(&self, id: &str, call: &str, answer: Answer) -> Result<(), Error>;
    async fn cancel(&self, id: &str) -> Result<(), Error>;
    async fn compact(&self, id: &str) -> Result<(), Error>;
    async fn resume(&self, id: &str) -> Result<(), Error>;
    async fn events(&self, id: &str, which: EventRange, limit: usize)
    -> Result<Page<Event>, Error>;
    /// Every event after `after`, once and in order. It ends only after an error.
    fn follow(&self, id: &str, after: u64) -> Feed;
    async fn diff(&self, id: &str) -> Result<outboard::Diff, Error>;
    async fn push(
        &self,
        id: &str,
        branch: &str,
        message: Option<&str>,
    ) -> Result<outboard::Pushed, Error>;
    async fn fork(&self, id: &str, sandbox: SandboxConfig) -> Result<SessionInfo, Error>;
    async fn delete(&self, id: &str) -> Result<(), Error>;
    async fn sandbox(&self, id: &str) -> Result<Box<dyn Handle>, Error>;
    async fn models(&self) -> Result<Vec<ModelInfo>, Error>;

    /// Whether turns and sandboxes go on when this process ends, and other clients can reach them.
    fn is_server(&self) -> bool;

    /// Whether this process has a sandbox awake, which [`Leave::Asleep`] would put to sleep.
    fn has_awake_sandbox(&self) -> bool {
        false
    }

    /// What a slow sandbox start has reported since the last call.
    fn take_progress(&self) -> Option<Progress> {
        None
    }

    /// Ends this process's part. A server looks after its own sandboxes.
    async fn close(&self, _sandboxes: Leave) {}
}

pub(crate) type Feed = BoxStream<'static, Result<News, Error>>;

pub(crate) enum News {
    Update(Update),
    /// The server is out of reach, and is being tried again.
    Disconnected,
    Reconnected,
}

/// The answer to a waiting call.
pub(crate) enum Answer {
    Approve,
    Deny(Option<String>),
    /// A client tool could not be carried out.
    Error(String),
}

/// How to leave the sandboxes that this process has awake.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leave {
    Asleep,
    /// An interrupted turn may still want its commands.
    AsTheyAre,
}

/// A client of the server that the settings name, or else a backend in this process.
pub(crate) async fn open(settings: &Settings) -> Result<Box<dyn Client>, Failure> {
    Ok(match &settings.url {
        Some(url) => Box::new(Remote(Http::new(url, settings)?)),
        None => Box::new(Embedded::open(settings).await?),
    })
}

/// The session that the user means by an id, or by `last`.
pub(crate) async fn find(client: &dyn Client, name: &str) -> Result<SessionInfo, Failure> {
    let name = name.trim();
    if name == "last" {
        let info = newest(client).await?;
        if let Some(folder) = last::started_elsewhere(&info) {
            terminal::warn(&format!("the newest session was started in another folder: {folder}"));
        }
        return Ok(info);
    }
    let unknown = || {
        Failure::usage(format!(
            "there is no session {name:.80?}; `outboard sessions list` shows them"
        ))
    };
    if !is_id(name) {
        return Err(unknown());
    }
    client.info(name).await.map_err(|error| match error.kind() {
        outboard::ErrorKind::NotFound => unknown(),
        _ => error.into(),
    })
}

pub(crate) async fn newest(client: &dyn Client) -> Result<SessionInfo, Failure> {
    let none = || Failure::usage("there are no sessions yet; start one with `outboard run`");
    client.list(SessionFilter::default().roots_only().limit(1)).await?.data.pop().ok_or_else(none)
}

/// Whether `text` is safe as a segment of a URL's path, as all ids are.
pub(crate) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}
