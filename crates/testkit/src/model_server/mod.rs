//! The stand-in for all four model APIs, on loopback.

mod account;
mod ollama;
mod playback;
mod service;

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

use crate::gate::TIMEOUT;
use crate::listener::Listener;
use crate::rules::{Key, Rules};
use crate::{Conversation, Refusal, Script};
pub use account::Account;
use service::{Log, Service};

/// Serves Messages, Responses, Chat Completions and Gemini at one URL, until dropped. It also serves them at the paths
/// of Amazon Bedrock, Azure and Vertex AI.
///
/// ```
/// # use outboard_testkit::{Answer, Conversation, ModelServer};
/// # use serde_json::json;
/// # async fn test() {
/// let model = ModelServer::start(|conversation: &Conversation| match conversation.replies() {
///     0 => Answer::call("exec", json!({"command": "uname"})),
///     _ => Answer::echo(),
/// })
/// .await;
/// // Run the program with `model.env()`, then:
/// model.assert_sound();
/// # }
/// ```
pub struct ModelServer {
    listener: Listener,
    log: watch::Sender<Log>,
}

/// The settings of a [`ModelServer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelServerBuilder {
    rules: Rules,
    account: Vec<Account>,
    ollama_window: Option<u64>,
    keep_requests: bool,
}

/// A request that was accepted. It derefs to its [`Conversation`].
#[derive(Clone, Debug)]
pub struct Request {
    /// With the query.
    pub path: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    /// As sent.
    pub body: Bytes,
    /// As understood.
    pub conversation: Arc<Conversation>,
}

impl ModelServer {
    /// The only key that it takes, unless built with another rule.
    pub const KEY: &str = "stand-in-key-7f3a9c";

    /// Starts with the default settings: no context window, and every request kept.
    pub async fn start(script: impl Script) -> Self {
        Self::builder().start(script).await
    }

    /// For other settings.
    pub fn builder() -> ModelServerBuilder {
        let rules = Rules { key: Key::Only(Self::KEY.to_owned()), context_window: None };
        ModelServerBuilder { rules, account: Vec::new(), ollama_window: None, keep_requests: true }
    }

    /// `http://127.0.0.1:PORT`. Responses and Chat Completions are under `/v1`.
    pub fn url(&self) -> String {
        self.listener.url()
    }

    /// The variables that point a client at this server, for all four APIs.
    pub fn env(&self) -> Vec<(String, String)> {
        let providers = [
            ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""),
            ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
            ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", ""),
            ("OUTBOARD_COMPAT_API_KEY", "OUTBOARD_COMPAT_BASE_URL", "/v1"),
        ];
        let pairs = providers.into_iter();
        pairs
            .flat_map(|(key, url, path)| {
                [(key.into(), Self::KEY.into()), (url.into(), self.url() + path)]
            })
            .collect()
    }

    /// The requests that it accepted, oldest first, whatever the script then did with them.
    pub fn requests(&self) -> Vec<Request> {
        self.log.borrow().requests.clone()
    }

    /// The newest request that it accepted. Panics if there is none.
    #[track_caller]
    pub fn last_request(&self) -> Request {
        let log = self.log.borrow();
        log.last
            .clone()
            .unwrap_or_else(|| panic!("no request was accepted; refused: {:?}", log.refusals))
    }

    /// How many requests it accepted.
    pub fn request_count(&self) -> usize {
        self.log.borrow().accepted
    }

    /// What its rules refused, overflows included. Errors that the script asked for are not among them.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.log.borrow().refusals.clone()
    }

    /// The indexes of the accepted requests that did not extend the one before. For one conversation at a time.
    pub fn rewrites(&self) -> Vec<usize> {
        self.log.borrow().rewrites.clone()
    }

    /// How many clients hung up before their response had ended.
    pub fn hangups(&self) -> usize {
        self.log.borrow().hangups
    }

    /// Panics if a request was refused for anything but its size, or had reasoning dropped for a changed prefix.
    #[track_caller]
    pub fn assert_sound(&self) {
        let refusals: Vec<Refusal> =
            self.refusals().into_iter().filter(|refusal| !refusal.is_overflow()).collect();
        assert!(refusals.is_empty(), "the stand-in refused requests: {refusals:#?}");
        let dropped = self.log.borrow().dropped_reasoning;
        assert!(
            dropped == 0,
            "the stand-in dropped {dropped} blocks of reasoning whose prefix had changed"
        );
    }

    /// Waits until it has accepted `count` requests in all, and returns those that it keeps.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        self.wait(&format!("{count} requests"), |log| log.accepted >= count).await;
        self.requests()
    }

    /// Waits for the first request, earlier ones included, of which `wanted` holds.
    pub async fn wait_for_request(&self, wanted: impl Fn(&Conversation) -> bool) -> Request {
        let mut found = None;
        self.wait("a matching request", |log| {
            found = log.requests.iter().chain(&log.last).find(|request| wanted(request)).cloned();
            found.is_some()
        })
        .await;
        found.expect("the wait ends only with a match")
    }

    /// Waits until `count` clients in all have hung up before their response had ended.
    pub async fn wait_for_hangups(&self, count: usize) {
        self.wait(&format!("{count} hang-ups"), |log| log.hangups >= count).await;
    }

    async fn wait(&self, what: &str, done: impl FnMut(&Log) -> bool) {
        let mut log = self.log.subscribe();
        let came = tokio::time::timeout(TIMEOUT, log.wait_for(done)).await.is_ok();
        assert!(
            came,
            "waited in vain for {what}; accepted {}, refused {:?}",
            self.request_count(),
            self.refusals()
        );
    }
}

impl ModelServerBuilder {
    /// Refuses a prompt that, together with its output limit, has more tokens than this.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.rules.context_window = Some(tokens);
        self
    }

    /// Refuses what providers refuse such an account.
    pub fn account(mut self, account: Account) -> Self {
        self.account.push(account);
        self
    }

    /// Is an Ollama with this context window. It takes a prompt that it would cut, and lists that among its refusals.
    pub fn ollama(self, window: u64) -> Self {
        Self { ollama_window: Some(window), ..self.key(Key::Optional) }
    }

    /// Takes other keys than [`ModelServer::KEY`].
    pub fn key(mut self, key: Key) -> Self {
        self.rules.key = key;
        self
    }

    /// Whether to keep every request, or only the newest. Counts, refusals and rewrites are always kept.
    pub fn keep_requests(self, keep_requests: bool) -> Self {
        Self { keep_requests, ..self }
    }

    /// Starts the server.
    pub async fn start(self, script: impl Script) -> ModelServer {
        self.start_blocking(script)
    }

    /// Starts the server from a test that has no runtime.
    pub fn start_blocking(self, script: impl Script) -> ModelServer {
        let log = watch::Sender::<Log>::default();
        let service = Arc::new(Service::new(self, Box::new(script), log.clone()));
        ModelServer {
            listener: Listener::start(Ipv4Addr::LOCALHOST, move |request| {
                service.clone().serve(request)
            }),
            log,
        }
    }
}

impl Request {
    /// The body as JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).expect("an accepted body is JSON")
    }

    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }
}

impl std::ops::Deref for Request {
    type Target = Conversation;

    fn deref(&self) -> &Conversation {
        &self.conversation
    }
}
