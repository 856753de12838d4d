//! The JSON-RPC envelope, and the sessions that are open.

use std::collections::BTreeMap;

use bytes::Bytes;
use outboard_engine::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::agent::{self, Agent};
use crate::answer::Answer;
use crate::error::{Code, Error, Result, require};
use crate::methods;
use crate::params::Params;
use crate::session::Session;

/// Rises only when a host written for the last one would break.
const PROTOCOL: u32 = 1;

/// Any number of sessions behind one JSON-RPC entry point.
#[derive(Default)]
pub struct Instance {
    sessions: BTreeMap<String, Session>,
    /// Numbers model requests across sessions, so that late bytes never match a restored session's request.
    requests: u64,
}

/// What a call returns.
#[derive(Debug, Default)]
pub struct Response {
    /// The JSON-RPC response.
    pub json: Vec<u8>,
    /// The body of its `call_model` effect, if it has one. The parts share the session's buffer.
    pub body: Vec<Bytes>,
}

#[derive(Serialize)]
struct Envelope {
    jsonrpc: &'static str,
    id: Value,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
enum Outcome {
    #[serde(rename = "result")]
    Session(Box<Answer>),
    #[serde(rename = "result")]
    Other(Value),
    #[serde(rename = "error")]
    Error(Error),
}

impl Instance {
    /// Runs one request. `payload` holds the bytes that go with it: a journal, or part of a model's response.
    pub fn call(&mut self, request: &[u8], payload: &[u8]) -> Response {
        let mut id = Value::Null;
        let mut outcome = read(request, &mut id)
            .and_then(|(method, params)| self.dispatch(&method, params, payload))
            .unwrap_or_else(Outcome::Error);
        let body = match &mut outcome {
            Outcome::Session(answer) => std::mem::take(&mut answer.body),
            _ => Vec::new(),
        };
        let json = serde_json::to_vec(&Envelope { jsonrpc: "2.0", id, outcome });
        Response { json: json.expect("every key is a string"), body }
    }

    fn dispatch(&mut self, name: &str, mut params: Params, payload: &[u8]) -> Result<Outcome> {
        require(
            payload.is_empty() || matches!(name, "restore" | "model_data" | "model_refused"),
            format_args!(
                "`{name:.64}` takes no payload; pass `outboard_call` the request's length in bytes"
            ),
        )?;
        let answer = match name {
            "describe" => {
                params.finish()?;
                let about = json!({"protocol": PROTOCOL, "version": env!("CARGO_PKG_VERSION")});
                return Ok(Outcome::Other(about));
            }
            "close" => {
                let id: String = params.required("session")?;
                params.finish()?;
                self.sessions.remove(&id).ok_or_else(|| not_open(&id))?;
                return Ok(Outcome::Other(json!({})));
            }
            "open" | "restore" => {
                let (id, now) = session_and_time(&mut params)?;
                if self.sessions.contains_key(&id) {
                    let problem = format!("the session `{id}` is open already; `close` it first");
                    return Err(Code::AlreadyOpen.error(problem));
                }
                let agent = Agent::read(&id, &mut params)?;
                let (session, answer) = if name == "open" {
                    let setup = agent::setup(&agent, params)?;
                    Session::open(now, agent, setup)
                } else {
                    let with_history = params.or_default("history")?;
                    params.finish()?;
                    Session::restore(now, agent, payload, with_history, &mut self.requests)?
                };
                self.sessions.insert(id, session);
                answer
            }
            _ => {
                methods::check_name(name)?;
                let (id, now) = session_and_time(&mut params)?;
                let session = self.sessions.get_mut(&id).ok_or_else(|| not_open(&id))?;
                let mut answer = Answer::default();
                let input = methods::read(name, session, now, params, payload, &mut answer)?;
                session.advance(now, input, &mut self.requests, answer)
            }
        };
        Ok(Outcome::Session(Box::new(answer)))
    }
}

/// The method and params of a request. `id` is set as soon as it is known.
fn read(request: &[u8], id: &mut Value) -> Result<(String, Params)> {
    let request = outboard_text::parse_json(request)
        .map_err(|error| Code::NotJson.error(format!("the request is not JSON: {error}")))?;
    let Value::Object(mut request) = request else {
        return Err(Code::NotARequest.error("a request is one JSON object; there are no batches"));
    };
    *id = request
        .swap_remove("id")
        .filter(|id| id.is_number() || id.is_string())
        .ok_or_else(|| Code::NotARequest.error("a request needs a number or a string as `id`"))?;
    match (request.swap_remove("jsonrpc"), request.swap_remove("method")) {
        (Some(version), Some(Value::String(method))) if version == "2.0" => {
            Ok((method, Params::new(request.swap_remove("params"))?))
        }
        _ => Err(Code::NotARequest.error(r#"a request needs "jsonrpc": "2.0" and a `method`"#)),
    }
}

/// Which session a call is for, and when it is made.
fn session_and_time(params: &mut Params) -> Result<(String, Timestamp)> {
    /// In the 23rd century. Microseconds or nanoseconds of today are above it.
    const LATEST_MS: u64 = 9_000_000_000_000;
    let (id, now): (String, u64) = (params.required("session")?, params.required("now")?);
    // It is sent as the key of the prompt cache, which providers limit.
    require((1..=64).contains(&id.len()), "`session` must be 1 to 64 bytes long")?;
    require(now < LATEST_MS, "`now` must be Unix time in milliseconds")?;
    Ok((id, Timestamp(now * 1000)))
}

fn not_open(id: &str) -> Error {
    Code::UnknownSession.error(format!("no session `{id}` is open; `open` or `restore` it"))
}
