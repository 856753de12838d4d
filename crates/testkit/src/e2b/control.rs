//! The control plane. A create that is sent twice makes two sandboxes, unless both have the same `Idempotency-Key`.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::{Duration, SystemTime},
};

use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};

use super::{API_KEY, Fault, cloud::Cloud, envd::text, machine::Machine};

const TEMPLATES: [&str; 3] = ["base", "python", "old"];
/// The limit of E2B's smallest plan.
const LONGEST_SECONDS: u64 = 3600;

type Answer = Result<Response, Response>;
type Field = (&'static str, fn(&Value) -> bool);

const TIMEOUT: Field = ("timeout", Value::is_u64);
const MEMORY: Field = ("memory", Value::is_boolean);
const CREATE_FIELDS: &[Field] = &[
    ("templateID", Value::is_string),
    TIMEOUT,
    ("cpuCount", |count| count.as_u64().is_some_and(|count| count >= 1)),
    ("memoryMB", |size| size.as_u64().is_some_and(|size| size >= 128)),
    ("autoPause", Value::is_boolean),
    ("autoPauseMemory", Value::is_boolean),
    ("autoResume", Value::is_object),
    ("allow_internet_access", Value::is_boolean),
    ("network", |network| check(network, &[("allowPublicTraffic", Value::is_boolean)]).is_ok()),
    ("metadata", is_map_of_strings),
    ("envVars", is_map_of_strings),
];

pub(super) fn routes(cloud: &Arc<Cloud>) -> Router<Arc<Cloud>> {
    Router::new()
        .route("/v2/sandboxes", post(create).get(list))
        .route("/v2/sandboxes/{id}/connect", post(connect))
        .route("/sandboxes/{id}", get(show).delete(delete))
        .route("/sandboxes/{id}/pause", post(pause))
        .route("/sandboxes/{id}/timeout", post(set_timeout))
        .route_layer(middleware::from_fn_with_state(cloud.clone(), gateway))
}

pub(super) async fn unknown_route(State(cloud): State<Arc<Cloud>>, request: Request) -> Response {
    error(404, cloud.refuse(format!("no route {} {}", request.method(), request.uri().path())))
}

pub(super) fn error(status: u16, message: impl ToString) -> Response {
    let body = Json(json!({"code": status, "message": message.to_string()}));
    (StatusCode::from_u16(status).expect("a real status"), body).into_response()
}

/// Checks the key, and applies the fault that a test has queued.
async fn gateway(State(cloud): State<Arc<Cloud>>, request: Request, next: Next) -> Response {
    let operation =
        match (request.method(), request.uri().path().rsplit('/').next().unwrap_or_default()) {
            (&Method::POST, "sandboxes") => "create",
            (&Method::POST, action) => action,
            (&Method::DELETE, _) => "delete",
            (_, "sandboxes") => "list",
            _ => "get",
        }
        .to_owned();
    let fault =
        cloud.faults.lock().get_mut(operation.as_str()).and_then(|faults| faults.pop_front());
    let has_key = text(request.headers(), "x-api-key") == Some(API_KEY);
    // A client that hangs up does not stop what it asked for.
    let work = tokio::spawn(async move {
        let response = match fault {
            _ if !has_key => error(401, "Invalid API key"),
            None => next.run(request).await,
            Some(Fault::Refused(status)) => error(status, "Request failed"),
            Some(Fault::RateLimited) => {
                ([(header::RETRY_AFTER, "1")], error(429, "Rate limit exceeded")).into_response()
            }
            Some(Fault::AnswerLost) => {
                next.run(request).await;
                error(504, "Gateway timeout")
            }
        };
        cloud.count(&operation);
        response
    });
    work.await.expect("handlers do not panic")
}

fn coded_error(status: StatusCode, code: &str, message: &str) -> Response {
    let body = json!({"code": status.as_u16(), "message": message, "error_code": code});
    (status, Json(body)).into_response()
}

async fn create(
    State(cloud): State<Arc<Cloud>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Answer {
    let key = text(&headers, "idempotency-key");
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if key.is_some_and(|key| !(1..=255).contains(&key.len()) || !key.bytes().all(is_allowed)) {
        return Err(error(400, cloud.refuse("Idempotency-Key is not valid")));
    }
    if let Some(machine) = key.and_then(|key| cloud.created.lock().get(key).cloned()) {
        if machine.request != request {
            let (status, why) = (StatusCode::UNPROCESSABLE_ENTITY, "the key is another request's");
            return Err(coded_error(status, "idempotency_request_mismatch", why));
        }
        return Ok((StatusCode::CREATED, Json(with_token(&machine))).into_response());
    }
    let lifetime = read(&request, CREATE_FIELDS).map_err(|why| error(400, cloud.refuse(why)))?;
    let template = request["templateID"]
        .as_str()
        .ok_or_else(|| error(400, cloud.refuse("templateID is required")))?;
    if !TEMPLATES.contains(&template) {
        return Err(error(404, format!("template '{template}' not found")));
    }
    let cpus = request["cpuCount"].as_u64().unwrap_or(2);
    let memory = request["memoryMB"].as_u64().unwrap_or(512);
    let is_offered = cpus <= 8 && (512..=8192).contains(&memory) && memory % 128 == 0;
    if (cpus, memory) != (2, 512) && !(template == "python" && is_offered) {
        return Err(error(400, format!("template '{template}' does not offer this size")));
    }
    if cloud.is_full() {
        return Err(full());
    }
    let booted = Machine::boot(request, lifetime).await;
    let machine =
        Arc::new(booted.map_err(|why| error(500, format!("the stand-in could not boot: {why}")))?);
    cloud.add(machine.clone());
    cloud.created.lock().extend(key.map(|key| (key.to_owned(), machine.clone())));
    Ok((StatusCode::CREATED, Json(with_token(&machine))).into_response())
}

async fn connect(
    State(cloud): State<Arc<Cloud>>,
    Path(id): Path<String>,
    Json(request): Json<Value>,
) -> Answer {
    let lifetime =
        read(&request, &[TIMEOUT, MEMORY]).map_err(|why| error(400, cloud.refuse(why)))?;
    let machine = cloud.machine(&id).ok_or_else(|| missing(&id))?;
    let with_memory = request["memory"] != false;
    if with_memory && machine.was_unresponsive.load(Ordering::SeqCst) {
        let code = "sandbox_snapshot_guest_agent_unresponsive";
        return Err(coded_error(StatusCode::CONFLICT, code, "resume it with memory: false"));
    }
    if machine.is_paused() && cloud.is_full() {
        return Err(full());
    }
    machine.was_unresponsive.store(false, Ordering::SeqCst);
    let was_paused = machine.resume(lifetime, with_memory).await;
    let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(with_token(&machine))).into_response())
}

async fn pause(
    State(cloud): State<Arc<Cloud>>,
    Path(id): Path<String>,
    Json(request): Json<Value>,
) -> Answer {
    read(&request, &[MEMORY]).map_err(|why| error(400, cloud.refuse(why)))?;
    let machine = cloud.machine(&id).ok_or_else(|| missing(&id))?;
    if !machine.pause(request["memory"] != false).await {
        return Err(error(
            409,
            format!("Error pausing sandbox - sandbox '{id}' is already paused"),
        ));
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Counts from now, so it can shorten a lifetime. A paused sandbox is not found.
async fn set_timeout(
    State(cloud): State<Arc<Cloud>>,
    Path(id): Path<String>,
    Json(request): Json<Value>,
) -> Answer {
    let lifetime = read(&request, &[TIMEOUT]).map_err(|why| error(400, cloud.refuse(why)))?;
    let machine =
        cloud.machine(&id).filter(|machine| !machine.is_paused()).ok_or_else(|| missing(&id))?;
    machine.end.send_modify(|end| *end = end.map(|_| SystemTime::now() + lifetime));
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn show(State(cloud): State<Arc<Cloud>>, Path(id): Path<String>) -> Answer {
    let machine = cloud.machine(&id).ok_or_else(|| missing(&id))?;
    Ok(Json(with_token(&machine)).into_response())
}

async fn delete(State(cloud): State<Arc<Cloud>>, Path(id): Path<String>) -> Answer {
    cloud.machine(&id).ok_or_else(|| missing(&id))?;
    cloud.remove(&id);
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Pages hold two at most, so that a client that ignores `X-Next-Token` misses some.
async fn list(
    State(cloud): State<Arc<Cloud>>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Response {
    let known = ["metadata", "state", "limit", "nextToken"];
    if let Some(name) = query.keys().find(|name| !known.contains(&name.as_str())) {
        return error(400, cloud.refuse(format!("the parameter {name} is not modelled")));
    }
    let pairs = query.get("metadata").into_iter().flat_map(|filter| filter.split('&'));
    let wanted: Vec<_> = pairs.filter_map(|pair| pair.split_once('=')).collect();
    let after = query.get("nextToken").map_or("", String::as_str);
    let mut found = cloud.machines();
    found.retain(|machine| {
        machine.id.as_str() > after
            && wanted.iter().all(|(key, value)| machine.request["metadata"][key] == *value)
            && query.get("state").is_none_or(|states| states.contains(state(machine)))
    });
    found.sort_by(|a, b| a.id.cmp(&b.id));
    let page = Json(found.iter().take(2).map(|machine| describe(machine)).collect::<Vec<_>>());
    match &found[..] {
        [_, last, _, ..] => ([("x-next-token", last.id.as_str())], page).into_response(),
        _ => page.into_response(),
    }
}

fn describe(machine: &Machine) -> Value {
    let time =
        |at: SystemTime| jiff::Timestamp::try_from(at).expect("the clock is sane").to_string();
    let asked = |field, default: Value| machine.request.get(field).cloned().unwrap_or(default);
    json!({
        "sandboxID": machine.id,
        "templateID": machine.request["templateID"],
        "clientID": "stand-in",
        "envdVersion": if machine.takes_raw_uploads() { "0.6.13" } else { "0.5.6" },
        "envdUnresponsiveAtPause": machine.was_unresponsive.load(Ordering::SeqCst),
        "state": state(machine),
        "startedAt": time(machine.started),
        "endAt": time(machine.end.borrow().unwrap_or(machine.started)),
        "expiresAt": null,
        "pausedRetentionSeconds": null,
        "cpuCount": asked("cpuCount", json!(2)),
        "memoryMB": asked("memoryMB", json!(512)),
        "diskSizeMB": 10240,
        "metadata": asked("metadata", json!({})),
    })
}

fn with_token(machine: &Machine) -> Value {
    let mut description = describe(machine);
    description["envdAccessToken"] = machine.token.as_str().into();
    description["domain"] = Value::Null;
    description
}

fn state(machine: &Machine) -> &'static str {
    if machine.is_paused() { "paused" } else { "running" }
}

/// Checks a body, and returns the lifetime that it asks for.
fn read(body: &Value, fields: &[Field]) -> Result<Duration, String> {
    check(body, fields)?;
    match body["timeout"].as_u64().unwrap_or(300) {
        seconds @ ..=LONGEST_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => Err("Timeout cannot be greater than 1 hours".to_owned()),
    }
}

fn check(body: &Value, fields: &[Field]) -> Result<(), String> {
    for (name, value) in body.as_object().ok_or("the body must be an object")? {
        let (_, is_valid) =
            fields.iter().find(|field| field.0 == name).ok_or(format!("{name} is not modelled"))?;
        if !is_valid(value) {
            return Err(format!("{name} cannot be {value}"));
        }
    }
    Ok(())
}

fn is_map_of_strings(value: &Value) -> bool {
    value.as_object().is_some_and(|map| map.values().all(Value::is_string))
}

fn missing(id: &str) -> Response {
    error(404, format!("Sandbox \"{id}\" doesn't exist or you don't have access to it"))
}

fn full() -> Response {
    error(429, "you have reached the maximum number of concurrent E2B sandboxes")
}
