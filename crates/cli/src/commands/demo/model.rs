//! A stand-in for a model, so that the demo needs no key: fixed replies over Chat Completions, on loopback.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::script;

/// The time between words, so that there is streaming to see.
const PACE: Duration = Duration::from_millis(12);

pub(crate) struct ScriptedModel {
    port: u16,
    first_request: Arc<Mutex<Option<Instant>>>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl ScriptedModel {
    pub(crate) async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let (port, first_request) = (listener.local_addr()?.port(), Arc::default());
        let routes = Router::new().route("/v1/chat/completions", post(complete));
        let server = axum::serve(listener, routes.with_state(Arc::clone(&first_request)));
        Ok(Self {
            port,
            first_request,
            _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
        })
    }

    /// An `outboard.toml` that makes it the default model.
    pub(crate) fn settings(&self) -> String {
        format!(
            "model = 'scripted/demo'\nproviders.scripted.base_url = 'http://127.0.0.1:{}/v1'\n",
            self.port
        )
    }

    /// When the first request since the last call arrived.
    pub(super) fn take_first_request(&self) -> Option<Instant> {
        self.first_request.lock().take()
    }
}

async fn complete(
    State(first_request): State<Arc<Mutex<Option<Instant>>>>,
    Json(request): Json<Value>,
) -> impl IntoResponse {
    first_request.lock().get_or_insert_with(Instant::now);
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let newest = |role: &str| messages.iter().rposition(|message| message["role"] == role);
    let is_prompt = |text: &&str| !text.starts_with("<notice>");
    let mut said =
        messages.iter().enumerate().rev().filter(|(_, message)| message["role"] == "user");
    let (asked_at, prompt) = said
        .find_map(|(at, message)| Some((at, texts(message).rfind(is_prompt)?)))
        .unwrap_or_default();
    let result = newest("tool")
        .filter(|at| *at > asked_at)
        .map(|at| texts(&messages[at]).collect::<String>());
    let reply = script::reply(prompt, result.as_deref());

    let chunk = |delta: Value, finish: Option<&str>| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
        )
    };
    let words = reply.text.split_inclusive(' ').map(|word| chunk(json!({"content": word}), None));
    let mut chunks: Vec<_> = words.collect();
    if let Some(command) = reply.command {
        let function =
            json!({"name": "exec", "arguments": json!({"command": command}).to_string()});
        let call = json!({"index": 0, "id": format!("call_{}", messages.len()), "type": "function", "function": function});
        chunks.push(chunk(json!({"tool_calls": [call]}), None));
    }
    let finish = if reply.command.is_some() { "tool_calls" } else { "stop" };
    chunks.push(chunk(json!({}), Some(finish)) + "data: [DONE]\n\n");
    let paced = stream::iter(chunks).then(|chunk| async {
        tokio::time::sleep(PACE).await;
        Ok::<_, Infallible>(chunk)
    });
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(paced))
}

/// A message's content is a string or a list of parts.
fn texts(message: &Value) -> impl DoubleEndedIterator<Item = &str> {
    let parts = message["content"].as_array().into_iter().flatten();
    message["content"].as_str().into_iter().chain(parts.filter_map(|part| part["text"].as_str()))
}
