use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use outboard_api::unstable::lenient;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::request::Request;
use crate::sandbox::Sandboxes;
use crate::session::message_json;
use crate::transport::Transport;
use crate::{
    Agent, ClientTool, Error, McpServerInfo, ModelInfo, NewSession, Page, Result, Session,
    SessionFilter, SessionInfo, sse,
};

/// A client of one server. Clones share its connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Arc<Transport>,
    pub(crate) retry_timeout: Duration,
}

impl Client {
    /// A client of the server at `url`, such as `http://127.0.0.1:7700`. No request is made yet.
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let transport = Arc::new(Transport::http(url.parse()?, token)?);
        Ok(Self { transport, retry_timeout: Duration::from_secs(120) })
    }

    /// A client of the server at `OUTBOARD_URL`, with the token in `OUTBOARD_TOKEN`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            value.ok_or_else(|| Error::invalid(format!("set {name}, or use `Client::new`")))
        };
        Self::new(&variable("OUTBOARD_URL")?, &variable("OUTBOARD_TOKEN")?)
    }

    /// Sets how long a request or a follower waits for an unavailable server: two minutes by default.
    ///
    /// A server that has never responded is waited for less than a second.
    #[must_use]
    pub fn retry_timeout(self, retry_timeout: Duration) -> Self {
        Self { retry_timeout, ..self }
    }

    /// Makes a session, from an [`Agent`] or a [`NewSession`]. No sandbox is started.
    pub async fn session(&self, new: impl Into<NewSession>) -> Result<Session> {
        let NewSession { base, agent, message, title, metadata, idempotency_key, .. } = new.into();
        agent.limits.iter().try_for_each(crate::Limits::check)?;
        if !agent.functions.is_empty() {
            let message = "a server cannot call a function of this process; use a `client_tool`";
            return Err(Error::invalid(message));
        }
        let mut body = serde_json::to_value(agent).map_err(|e| Error::invalid(e.to_string()))?;
        body["message"] = message.as_ref().map(message_json).into();
        (body["agent"], body["title"], body["metadata"]) =
            (base.into(), title.into(), json!(metadata));
        let key = idempotency_key.or(message.and_then(|message| message.idempotency_key));
        let request = self.request(Method::POST, &["sessions"]).idempotency_key(key);
        Ok(self.get_session(&request.json(&body).fetch::<Created>().await?.id))
    }

    /// A handle on the session with this id. No request is made, so a wrong id shows at its first use.
    pub fn get_session(&self, id: &str) -> Session {
        Session { client: self.clone(), id: id.to_owned() }
    }

    /// One page of sessions, newest first.
    pub async fn sessions(&self, filter: SessionFilter) -> Result<Page<SessionInfo>> {
        self.list_sessions(filter).fetch().await
    }

    /// All sessions that match, newest first. They are fetched as needed, `filter.limit` at a time.
    pub fn all_sessions(
        &self,
        mut filter: SessionFilter,
    ) -> BoxStream<'static, Result<SessionInfo>> {
        let start = filter.after.take();
        let pages = self.list_sessions(filter).pages("after", start);
        pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
    }

    /// One page of sessions, and then that page again whenever it changes.
    pub fn follow_sessions(
        &self,
        filter: SessionFilter,
    ) -> BoxStream<'static, Result<Page<SessionInfo>>> {
        sse::subscribe_json(self.list_sessions(filter))
    }

    /// All sandboxes: those of sessions, and those made on their own.
    pub fn sandboxes(&self) -> Sandboxes {
        Sandboxes { client: self.clone() }
    }

    /// The server's catalog of models.
    pub async fn models(&self) -> Result<Vec<ModelInfo>> {
        self.request(Method::GET, &["models"]).list().await
    }

    /// The server's configured agents by name, without their secrets.
    pub async fn agents(&self) -> Result<BTreeMap<String, Agent>> {
        let agents: Vec<Value> = self.request(Method::GET, &["agents"]).list().await?;
        let named = |agent: Value| {
            Ok((agent["name"].as_str().unwrap_or_default().to_owned(), self.lenient(agent)?))
        };
        agents.into_iter().map(named).collect()
    }

    /// Asks each of the server's MCP servers for its tools.
    pub async fn mcp_servers(&self) -> Result<Vec<McpServerInfo>> {
        self.lenient(Value::Array(self.request(Method::GET, &["mcp"]).list().await?))
    }

    /// The definitions of the tools that [`Sandbox::call_tool`](crate::sandbox::Sandbox::call_tool) runs.
    pub async fn tools(&self) -> Result<Vec<ClientTool>> {
        self.lenient(Value::Array(self.request(Method::GET, &["tools"]).list().await?))
    }

    /// Fails at once if the server is unreachable, or cannot store anything now.
    pub async fn check_ready(&self) -> Result<()> {
        Request::new(self, Method::GET, &["readyz"]).send_once().await.map(drop)
    }

    fn list_sessions(&self, filter: SessionFilter) -> Request {
        let labels =
            filter.metadata.iter().map(|(key, value)| (format!("metadata.{key}"), &**value));
        self.request(Method::GET, &["sessions"]).query(labels.collect()).query(json!({
            "status": filter.status,
            "parent": filter.parent,
            "roots_only": filter.roots_only,
            "last_turn": filter.last_turn,
            "created_after": filter.created_after,
            "after": filter.after,
            "limit": filter.limit,
        }))
    }

    /// A request for a path under `/v1`.
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> Request {
        Request::new(self, method, &[&["v1"], path].concat())
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|cause| self.transport.bad_response(&cause))
    }

    /// Reads settings, which would otherwise refuse the fields that a newer server adds.
    pub(crate) fn lenient<T: DeserializeOwned>(&self, value: Value) -> Result<T> {
        lenient(value).map_err(|cause| self.transport.bad_response(&cause))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("server", &self.transport.origin()).finish_non_exhaustive()
    }
}

/// The id in the response to a request that makes something.
#[derive(Deserialize)]
pub(crate) struct Created {
    pub id: String,
}
