//! Every route, declared once.

mod catalog;
mod commands;
mod events;
mod files;
mod live_output;
mod messages;
mod processes;
mod proxy;
mod sandboxes;
mod sessions;
mod status;
mod stdin;
mod unknown_sandboxes;
mod work;

use std::sync::LazyLock;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};

pub(crate) use self::live_output::ExecEvent;
pub(crate) use self::stdin::Inputs;
use crate::app::Shared;
use crate::error::ApiError;
use crate::forward::forward;
use crate::front::front;
use crate::openapi::Verb::{
    Any, Delete, Get, Patch, Post, PostAttended, PostHarmless, PostWithKey, Put,
};
use crate::openapi::{Api, Document, Routes};
use crate::unread::close_if_unread;

pub(crate) static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let mut document = Document::default();
    declare(&mut document);
    format!("{:#}\n", document.finish())
});

pub(crate) fn router(app: &Shared) -> Router {
    let mut routes = Routes { app, router: Router::new() };
    declare(&mut routes);
    let router = routes.router.merge(crate::console::router());
    let router = router.method_not_allowed_fallback(wrong_method).fallback(no_route);
    let router = match app.outboard.cluster().is_some() {
        true => router.layer(from_fn_with_state(app.clone(), forward)),
        false => router,
    };
    router
        .layer(from_fn_with_state(app.clone(), front))
        .layer(from_fn(close_if_unread))
        .with_state(app.clone())
}

#[rustfmt::skip]
fn declare(api: &mut impl Api) {
    api.route(Get, "/healthz", status::health, "getHealth", "Says that the server is up");
    api.route(Get, "/readyz", status::readiness, "getReadiness", "Says whether the server can store; 503 if not");
    api.route(Get, "/openapi.json", status::openapi, "getOpenApi", "This document");
    api.route(Get, "/metrics", status::metrics, "getMetrics", "Prometheus metrics");
    api.route(Get, "/v1/agents", catalog::agents, "listAgents", "The configured agents, without their secrets");
    api.route(Get, "/v1/models", catalog::models, "listModels", "The catalog of models");
    api.route(Get, "/v1/mcp", catalog::mcp, "listMcpServers", "Asks each configured MCP server for its tools");
    api.route(Get, "/v1/tools", catalog::tools, "listTools", "The sandbox tools, for a loop of your own");

    api.route(PostWithKey, "/v1/sessions", sessions::create, "createSession", "Makes a session; no sandbox starts");
    api.route(Get, "/v1/sessions", sessions::list, "listSessions", "Lists sessions, newest first, at once or as a stream; `metadata.KEY=VALUE` filters by label");
    api.route(Get, "/v1/sessions/{id}", sessions::get, "getSession", "Where a session stands");
    api.route(Patch, "/v1/sessions/{id}", sessions::update, "updateSession", "Changes what is mentioned, and keeps the rest");
    api.route(Delete, "/v1/sessions/{id}", sessions::delete, "deleteSession", "Deletes a session, its subagents and its sandbox");
    api.route(Get, "/v1/sessions/{id}/agent", sessions::agent, "getSessionAgent", "A session's settings, without their secrets");
    api.route(PostWithKey, "/v1/sessions/{id}/messages", messages::send, "sendMessage", "Sends a message; it is on disk when this answers");
    api.route(PostHarmless, "/v1/sessions/{id}/cancel", messages::cancel, "cancelTurn", "Ends the open turn, with its commands and subagents");
    api.route(PostHarmless, "/v1/sessions/{id}/compact", messages::compact, "compactSession", "Has the conversation summarised at the next safe point");
    api.route(PostHarmless, "/v1/sessions/{id}/resume", messages::resume, "resumeSession", "Revives a failed session, or goes on with an interrupted turn");
    api.route(PostHarmless, "/v1/sessions/{id}/calls/{call}", messages::answer, "answerCall", "Approves, denies or gives the result of a waiting call");
    api.route(Get, "/v1/sessions/{id}/events", events::read, "listEvents", "Events as a list, a long poll, or a stream of `Event` and `Delta`");
    api.route(Get, "/v1/sessions/{id}/attachments/{attachment}", events::attachment, "getAttachment", "An image of a message or a tool result");
    api.route(Get, "/v1/sessions/{id}/diff", work::diff, "getDiff", "The workspace's changes, as a patch for `git apply`");
    api.route(Post, "/v1/sessions/{id}/push", work::push, "pushWork", "Pushes the work to a branch of `repo`");
    api.route(Post, "/v1/sessions/{id}/fork", work::fork, "forkSession", "Makes a session with a copy of the conversation and the files");

    api.route(Post, "/v1/sandboxes", sandboxes::create, "createSandbox", "Records a sandbox, which starts when it is first used");
    api.route(Get, "/v1/sandboxes", sandboxes::list, "listSandboxes", "Lists sandboxes, those of sessions too, oldest first");
    api.route(Get, "/v1/sandboxes/{id}", sandboxes::get, "getSandbox", "A sandbox's state and settings");
    api.route(Patch, "/v1/sandboxes/{id}", sandboxes::update, "updateSandbox", "Changes what is mentioned, and keeps the rest");
    api.route(Delete, "/v1/sandboxes/{id}", sandboxes::delete, "deleteSandbox", "Deletes a sandbox and its files; a session gets a fresh one");
    api.route(PostHarmless, "/v1/sandboxes/{id}/sleep", sandboxes::sleep, "sleepSandbox", "Ends its processes and keeps its files");
    api.route(PostAttended, "/v1/sandboxes/{id}/exec", commands::exec, "exec", "Runs a command to its end; as a stream of `ExecEvent`, its output is live and exact");
    api.route(PostAttended, "/v1/sandboxes/{id}/stdin/{input}", stdin::send, "sendStdin", "Sends the next piece of input to the running `exec` that has this `stdin_id`");
    api.route(PostAttended, "/v1/sandboxes/{id}/tools/{name}", commands::call_tool, "callTool", "Runs a tool call of a model of your own");
    api.route(Get, "/v1/sandboxes/{id}/files", files::read, "readFile", "A file's bytes");
    api.route(Put, "/v1/sandboxes/{id}/files", files::write, "writeFile", "Writes a file whole or not at all, and makes its folders");
    api.route(Get, "/v1/sandboxes/{id}/dir", files::list, "listFolder", "Lists a folder, by name");
    api.route(Post, "/v1/sandboxes/{id}/processes", processes::spawn, "spawnProcess", "Starts a background process");
    api.route(Get, "/v1/sandboxes/{id}/processes", processes::list, "listProcesses", "Lists running and past processes, oldest first");
    api.route(Get, "/v1/sandboxes/{id}/processes/{process}", processes::get, "getProcess", "Whether a process still runs");
    api.route(Delete, "/v1/sandboxes/{id}/processes/{process}", processes::stop, "stopProcess", "Ends a process and its children");
    api.route(Post, "/v1/sandboxes/{id}/processes/{process}/input", processes::input, "sendProcessInput", "Writes to a process's standard input");
    api.route(Get, "/v1/sandboxes/{id}/processes/{process}/output", processes::output, "getProcessOutput", "A process's output, at once or as a stream");
    api.route(Get, "/v1/sandboxes/{id}/daemons", processes::daemons, "listDaemons", "The first ten programs that commands have left running, which a sleep ends");
    api.route(Post, "/v1/sandboxes/{id}/ports", sandboxes::open_port, "openPort", "A URL for a port, on an origin of its own");
    api.route(Any, "/v1/sandboxes/{id}/ports/{port}/{*path}", proxy::forward, "proxyPort", "Passes HTTP, by any method, and WebSocket to a port");

    api.route(Get, "/v1/unknown-sandboxes", unknown_sandboxes::list, "listUnknownSandboxes", "Lists the sandboxes that a restore, a copy or a move has parted from the store");
    api.route(PostHarmless, "/v1/unknown-sandboxes/{id}/adopt", unknown_sandboxes::adopt, "adoptSandbox", "Makes an unknown sandbox this store's");
    api.route(PostHarmless, "/v1/unknown-sandboxes/{id}/delete", unknown_sandboxes::delete, "deleteUnknownSandbox", "Deletes an unknown sandbox and its files");
}

async fn no_route(uri: Uri) -> ApiError {
    ApiError::not_found(format!("there is no route {}; /openapi.json lists them", uri.path()))
}

async fn wrong_method() -> ApiError {
    let message = "this route does not take that method; the `Allow` header lists those it does";
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
