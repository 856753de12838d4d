//! A client of Outboard's HTTP API that knows only JSON, and panics at whatever surprises it.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::gate::TIMEOUT;

/// Sends requests with a token. A session or a sandbox is named by its path, such as `/v1/sessions/ses_1`.
#[derive(Clone, Debug)]
pub struct Client {
    /// `http://HOST:PORT`.
    pub url: String,
    /// The bearer token.
    pub token: String,
    /// For requests without the token.
    pub http: reqwest::Client,
}

/// A whole answer.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

/// An open stream of server-sent events.
#[derive(Debug)]
pub struct EventStream {
    response: Response,
    unread: Vec<u8>,
}

impl Client {
    /// A client of the server at `url`.
    pub fn new(url: impl Into<String>, token: impl Into<String>) -> Self {
        #[allow(deprecated, reason = "it never speaks TLS, but reqwest demands a provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT);
        Self { url: url.into(), token: token.into(), http: http.build().expect("a plain client") }
    }

    /// A request to finish yourself, and to send with [`Reply::to`].
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let method = Method::from_bytes(method.as_bytes()).expect("a method");
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// Sends a GET.
    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request("GET", path)).await
    }

    /// Sends a POST.
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request("POST", path).json(&body)).await
    }

    /// Sends a DELETE.
    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request("DELETE", path)).await
    }

    /// Makes something in `collection`, and returns its path.
    pub async fn create(&self, collection: &str, body: Value) -> String {
        let made = self.post(collection, body).await.json(201);
        format!("{collection}/{}", made["id"].as_str().expect("an id"))
    }

    /// The path of a session's sandbox.
    pub async fn sandbox_of(&self, session: &str) -> String {
        let session = self.get(session).await.json(200);
        format!("/v1/sandboxes/{}", session["sandbox"]["id"].as_str().expect("an id"))
    }

    /// A session's first thousand events.
    pub async fn events(&self, session: &str) -> Vec<Value> {
        self.get(&format!("{session}/events")).await.list()
    }

    /// Waits for a session's first event that has all the fields of `pattern`.
    pub async fn event(&self, session: &str, pattern: Value) -> Value {
        let found =
            async { self.stream(&format!("{session}/events"), None).await.until(&pattern).await };
        match timeout(TIMEOUT / 2, found).await {
            Ok(event) => event,
            Err(_) => panic!("no {pattern} in {:#}", Value::from(self.events(session).await)),
        }
    }

    /// Asks again until the body has `words`, for what no event announces.
    pub async fn poll(&self, path: &str, words: &str) -> Reply {
        let asking = async {
            loop {
                let reply = self.get(path).await;
                if reply.status == 200 && reply.text().contains(words) {
                    return reply;
                }
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(TIMEOUT, asking).await.unwrap_or_else(|_| panic!("{path} never had {words:?}"))
    }

    /// Opens an event stream.
    pub async fn stream(&self, path: &str, last_id: Option<u64>) -> EventStream {
        let response = self.ask_for_stream(path, last_id).await.expect("a stream");
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{response:?}");
        EventStream { response, unread: Vec::new() }
    }

    /// Like [`Self::stream`], for a server that may be down.
    pub async fn try_stream(&self, path: &str, last_id: Option<u64>) -> Option<EventStream> {
        let response = self.ask_for_stream(path, last_id).await.ok()?;
        (response.status() == 200).then(|| EventStream { response, unread: Vec::new() })
    }

    async fn ask_for_stream(&self, path: &str, last_id: Option<u64>) -> reqwest::Result<Response> {
        let request = self.request("GET", path).header("accept", "text/event-stream");
        last_id.into_iter().fold(request, |it, id| it.header("last-event-id", id)).send().await
    }
}

impl Reply {
    /// Sends a request, which must get an answer.
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.expect("an answer")
    }

    /// Sends a request to a server that may be down.
    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, body: response.bytes().await? })
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Asserts the status, and reads the body.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_slice(&self.body).expect("JSON")
    }

    /// The items of a list.
    #[track_caller]
    pub fn list(&self) -> Vec<Value> {
        self.json(200)["data"].as_array().expect("a list").clone()
    }

    /// Asserts an error of the API's shape, with `words` in its code or its message.
    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) {
        let error = &self.json(status)["error"];
        let said = error["code"].as_str().zip(error["message"].as_str());
        let has_words = said.is_some_and(|(code, text)| code == words || text.contains(words));
        assert!(has_words, "no {words:?} in {error}");
    }
}

impl EventStream {
    /// The next block of lines, comments included; `None` at a clean end.
    pub async fn block(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                return Some(
                    String::from_utf8(self.unread.drain(..end + 2).collect()).expect("UTF-8"),
                );
            }
            self.unread.extend(self.response.chunk().await.expect("an unbroken stream")?);
        }
    }

    /// The next event's id and data.
    pub async fn next(&mut self) -> Option<(Option<u64>, Value)> {
        loop {
            if let Some(event) = parse(&self.block().await?) {
                return Some(event);
            }
        }
    }

    /// Like [`Self::next`], but a stream that breaks just ends, and a comment is a null.
    pub async fn next_if_unbroken(&mut self) -> Option<(Option<u64>, Value)> {
        while !self.unread.windows(2).any(|pair| pair == b"\n\n") {
            self.unread.extend(self.response.chunk().await.ok()??);
        }
        Some(parse(&self.block().await?).unwrap_or_default())
    }

    /// Reads on to an event that has all the fields of `pattern`.
    pub async fn until(&mut self, pattern: &Value) -> Value {
        let fields = pattern.as_object().expect("an object");
        while let Some((_, event)) = self.next().await {
            if fields.iter().all(|(name, value)| event[name] == *value) {
                return event;
            }
        }
        panic!("the stream ended without {pattern}");
    }
}

fn parse(block: &str) -> Option<(Option<u64>, Value)> {
    let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
    let id = field("id: ").map(|id| id.parse().expect("a number"));
    Some((id, serde_json::from_str(field("data: ")?).expect("JSON")))
}
