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
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub(super) const MODEL: &str = "scripted/demo";

/// What the model says, and how fast.
#[derive(Clone, Copy)]
pub(super) struct Script {
    pub reply: fn(&Request) -> Reply,
    /// The time to the first word.
    pub latency: Duration,
    /// The time between words, so that there is streaming to see.
    pub pace: Duration,
}

/// What a script needs to know of a request.
pub(super) struct Request {
    /// The user's newest text.
    pub prompt: String,
    /// How many replies there have been since.
    pub step: usize,
    /// The results of the last of those replies' calls.
    pub results: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Reply {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<Call>,
    /// What the results of its calls must hold for its scenario to go on.
    pub expects: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct Call {
    name: String,
    input: Value,
}

impl Reply {
    pub(super) fn say(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(super) fn exec(text: &str, command: &str) -> Self {
        let call = Call { name: "exec".into(), input: json!({"command": command}) };
        Self { calls: vec![call], ..Self::say(text) }
    }
}

type FirstRequest = Arc<Mutex<Option<Instant>>>;

pub(super) struct ScriptedModel {
    pub base_url: String,
    first_request: FirstRequest,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl ScriptedModel {
    pub(super) async fn start(script: Script) -> io::Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let base_url = format!("http://{}/v1", listener.local_addr()?);
        let first_request = FirstRequest::default();
        let routes = Router::new().route("/v1/chat/completions", post(complete));
        let server = axum::serve(listener, routes.with_state((script, Arc::clone(&first_request))));
        let _server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));
        Ok(Self { base_url, first_request, _server })
    }

    /// When the first request since the last call arrived.
    pub(super) fn take_first_request(&self) -> Option<Instant> {
        self.first_request.lock().take()
    }
}

async fn complete(
    State((script, first_request)): State<(Script, FirstRequest)>,
    Json(request): Json<Value>,
) -> impl IntoResponse {
    first_request.lock().get_or_insert_with(Instant::now);
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let reply = (script.reply)(&parse_request(messages));

    let parts = [("reasoning_content", &reply.reasoning), ("content", &reply.text)];
    let words = parts
        .into_iter()
        .flat_map(|(field, text)| text.split_inclusive(' ').map(move |word| json!({field: word})));
    let calls = reply.calls.iter().enumerate().map(|(index, Call { name, input })| {
        let id = format!("call_{}_{index}", messages.len());
        let function = json!({"name": name, "arguments": input.to_string()});
        json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
    });
    let choice = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    let mut chunks: Vec<_> = words.chain(calls).map(choice).collect();
    let finish = if reply.calls.is_empty() { "stop" } else { "tool_calls" };
    chunks.push(json!({
        "choices": [{"index": 0, "delta": {}, "finish_reason": finish}],
        "usage": {"prompt_tokens": request.to_string().len() / 4, "completion_tokens": chunks.len()},
    }));

    let lines: Vec<_> = chunks.iter().map(Value::to_string).chain(["[DONE]".into()]).collect();
    let paced = stream::iter(lines).then(move |line| async move {
        tokio::time::sleep(script.pace).await;
        Ok::<_, Infallible>(format!("data: {line}\n\n"))
    });
    tokio::time::sleep(script.latency).await;
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(paced))
}

fn parse_request(messages: &[Value]) -> Request {
    // The backend's notices also have the user's role.
    let is_prompt =
        |text: &&str| !["<notice>", "The images of the tool"].iter().any(|it| text.starts_with(it));
    let mut from_user =
        messages.iter().enumerate().rev().filter(|(_, message)| message["role"] == "user");
    let (prompt_at, prompt) = from_user
        .find_map(|(at, message)| Some((at, texts(message).rfind(is_prompt)?)))
        .unwrap_or_default();
    let mut parsed = Request { prompt: prompt.to_owned(), step: 0, results: Vec::new() };
    for message in &messages[prompt_at..] {
        if message["role"] == "assistant" {
            parsed.step += 1;
            parsed.results.clear();
        } else if message["role"] == "tool" {
            parsed.results.push(texts(message).collect());
        }
    }
    parsed
}

/// A message's content is a string or a list of parts.
fn texts(message: &Value) -> impl DoubleEndedIterator<Item = &str> {
    let parts = message["content"].as_array().into_iter().flatten();
    message["content"].as_str().into_iter().chain(parts.filter_map(|part| part["text"].as_str()))
}
