//! envd's process service, over Connect-RPC with JSON, and the proxy in front of it.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    body::{Body, Bytes},
    extract::{Path, Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::prelude::*;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    io::StreamReader,
};

use super::{
    API_KEY,
    cloud::Cloud,
    control::error,
    files,
    machine::{Machine, User},
    process::Process,
};

const STREAM_TYPE: &str = "application/connect+json";
const LAST_FRAME: u8 = 2;

pub(super) fn routes(cloud: &Arc<Cloud>) -> Router<Arc<Cloud>> {
    Router::new()
        .route("/health", get(async || StatusCode::NO_CONTENT))
        .route("/files", get(files::download).post(files::upload))
        .route("/process.Process/{method}", post(call))
        .route_layer(middleware::from_fn_with_state(cloud.clone(), proxy))
}

/// Finds the sandbox that a request is for, and checks its token.
async fn proxy(State(cloud): State<Arc<Cloud>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    if headers.values().any(|value| value == API_KEY) {
        return error(400, cloud.refuse("the API key was sent to a sandbox"));
    }
    let (Some(id), Some("49983")) =
        (text(headers, "e2b-sandbox-id"), text(headers, "e2b-sandbox-port"))
    else {
        return error(400, cloud.refuse("E2b-Sandbox-Id and E2b-Sandbox-Port: 49983 are required"));
    };
    let Some(machine) = cloud.machine(id).filter(|machine| !machine.is_paused()) else {
        return error(502, "The sandbox was not found");
    };
    if text(headers, "x-access-token") != Some(&machine.token) {
        return error(
            401,
            cloud.refuse("unauthorized access, please provide a valid access token"),
        );
    }
    request.extensions_mut().insert(machine);
    next.run(request).await
}

enum Failure {
    /// The client's mistake.
    Malformed(String),
    NotFound,
    Failed(io::Error),
}

enum Reply {
    One(Value),
    Events(mpsc::Receiver<Value>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

async fn call(
    State(cloud): State<Arc<Cloud>>,
    Extension(machine): Extension<Arc<Machine>>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    cloud.count(&method);
    let streams = matches!(method.as_str(), "Start" | "Connect" | "StreamInput");
    let content_type = if streams { STREAM_TYPE } else { "application/json" };
    if text(&headers, "content-type") != Some(content_type)
        || text(&headers, "connect-protocol-version") != Some("1")
    {
        return error(
            415,
            cloud.refuse(format!("{method} takes {content_type} and Connect-Protocol-Version: 1")),
        );
    }
    let reply = if streams {
        call_streaming(&machine, &method, &headers, body).await
    } else {
        call_unary(&machine, &method, body).await.map(Reply::One)
    };
    let body = match reply {
        Ok(Reply::One(message)) if !streams => return Json(message).into_response(),
        Ok(Reply::One(message)) => {
            Body::from([frame(0, &message), frame(LAST_FRAME, &json!({}))].concat())
        }
        Ok(Reply::Events(events)) => event_stream(&machine, &headers, events),
        Err(failure) => {
            let (status, code, message) = match failure {
                Failure::Malformed(why) => {
                    (StatusCode::BAD_REQUEST, "invalid_argument", cloud.refuse(why))
                }
                Failure::NotFound => {
                    (StatusCode::NOT_FOUND, "not_found", "process not found".to_owned())
                }
                Failure::Failed(why) => {
                    (StatusCode::INTERNAL_SERVER_ERROR, "internal", why.to_string())
                }
            };
            let failure = json!({"code": code, "message": message});
            if !streams {
                return (status, Json(failure)).into_response();
            }
            // A stream fails under status 200.
            Body::from(frame(LAST_FRAME, &json!({"error": failure})))
        }
    };
    ([(header::CONTENT_TYPE, STREAM_TYPE)], body).into_response()
}

async fn call_unary(machine: &Machine, method: &str, body: Body) -> Result<Value, Failure> {
    let body = axum::body::to_bytes(body, 4 << 20)
        .await
        .map_err(|why| Failure::Failed(io::Error::other(why)))?;
    let request: Value = serde_json::from_slice(&body).map_err(malformed)?;
    match method {
        "List" => {
            let running = machine.processes().into_iter().filter(|process| process.is_running());
            let rows: Vec<_> = running
                .map(|it| json!({"pid": it.pid, "tag": it.tag, "config": it.config}))
                .collect();
            return Ok(if rows.is_empty() { json!({}) } else { json!({"processes": rows}) });
        }
        "SendInput" => {
            // Calls that overlap have no order among them.
            for _ in 0..fastrand::u8(..16) {
                tokio::task::yield_now().await;
            }
            write(&*running(machine, &request)?, &request).await?;
        }
        "CloseStdin" => running(machine, &request)?.close_stdin().await,
        "SendSignal" => {
            let signal = match request["signal"].as_str() {
                Some("SIGNAL_SIGKILL") => "KILL",
                Some("SIGNAL_SIGTERM") => "TERM",
                _ => return Err(malformed("invalid signal")),
            };
            // To the one process, not its group.
            machine.signal(signal, running(machine, &request)?.pid.into()).await;
        }
        _ => return Err(malformed(format!("{method} is not modelled"))),
    }
    Ok(json!({}))
}

async fn call_streaming(
    machine: &Arc<Machine>,
    method: &str,
    headers: &HeaderMap,
    body: Body,
) -> Result<Reply, Failure> {
    let codec = LengthDelimitedCodec::builder().length_field_offset(1).new_codec();
    let bytes =
        StreamReader::new(body.into_data_stream().map(|chunk| chunk.map_err(io::Error::other)));
    let mut messages = FramedRead::new(bytes, codec).map(|message| {
        serde_json::from_slice::<Value>(&message.map_err(malformed)?).map_err(malformed)
    });
    let first = messages.next().await.ok_or_else(|| malformed("the request has no frame"))??;
    match method {
        "Start" => {
            let deadline = number(headers, "connect-timeout-ms").map(Duration::from_millis);
            let request = serde_json::from_value(first).map_err(malformed)?;
            let events = Process::start(machine.clone(), user(headers)?, request, deadline).await;
            events.map(Reply::Events).map_err(Failure::Failed)
        }
        "Connect" => Ok(Reply::Events(select(machine.processes(), &first)?.listen())),
        _ => {
            let process = running(machine, &first["start"])?;
            while let Some(message) = messages.next().await.transpose()? {
                if message.get("keepalive").is_none() {
                    write(&process, &message["data"]).await?;
                }
            }
            Ok(Reply::One(json!({})))
        }
    }
}

fn event_stream(machine: &Machine, headers: &HeaderMap, events: mpsc::Receiver<Value>) -> Body {
    let keepalive = Duration::from_secs(number(headers, "keepalive-ping-interval").unwrap_or(90));
    Body::from_stream(stream::unfold(
        Some((events, machine.stream_cut())),
        move |state| async move {
            let (mut events, cut) = state?;
            let event = tokio::select! {
                biased;
                () = cut.cancelled() => return Some((Err(io::Error::other("the stream was cut")), None)),
                event = events.recv() => event,
                () = sleep(keepalive) => Some(json!({"keepalive": {}})),
            };
            Some(match event {
                Some(event) => (Ok(frame(0, &json!({"event": event}))), Some((events, cut))),
                None => (Ok(frame(LAST_FRAME, &json!({}))), None),
            })
        },
    ))
}

async fn write(process: &Process, request: &Value) -> Result<(), Failure> {
    let encoded =
        request["input"]["stdin"].as_str().ok_or_else(|| malformed("input.stdin is required"))?;
    process
        .write(&BASE64_STANDARD.decode(encoded).map_err(malformed)?)
        .await
        .map_err(Failure::Failed)
}

fn running(machine: &Machine, request: &Value) -> Result<Arc<Process>, Failure> {
    select(
        machine.processes().into_iter().filter(|process| process.is_running()).collect(),
        request,
    )
}

/// Among processes with the same tag, the choice is arbitrary.
fn select(mut processes: Vec<Arc<Process>>, request: &Value) -> Result<Arc<Process>, Failure> {
    match Selector::deserialize(&request["process"]).map_err(malformed)? {
        Selector::Pid(pid) => processes.retain(|process| process.pid == pid),
        Selector::Tag(tag) => processes.retain(|process| process.tag.as_ref() == Some(&tag)),
    }
    fastrand::choice(processes).ok_or(Failure::NotFound)
}

fn user(headers: &HeaderMap) -> Result<User, Failure> {
    let Some(authorization) = text(headers, "authorization") else { return Ok(User::Plain) };
    let encoded = authorization
        .strip_prefix("Basic ")
        .ok_or_else(|| malformed("Authorization must be Basic"))?;
    let name = BASE64_STANDARD.decode(encoded).map_err(malformed)?;
    let user = String::from_utf8_lossy(&name).strip_suffix(':').and_then(User::named);
    user.ok_or_else(|| Failure::Failed(io::Error::other("invalid username")))
}

fn frame(flag: u8, message: &Value) -> Bytes {
    let json = message.to_string();
    let length = u32::try_from(json.len()).expect("events are small");
    [&[flag][..], &length.to_be_bytes(), json.as_bytes()].concat().into()
}

fn malformed(why: impl ToString) -> Failure {
    Failure::Malformed(why.to_string())
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    text(headers, name)?.parse().ok()
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
