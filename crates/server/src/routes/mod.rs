//! The table of routes, from which both the router and the OpenAPI document are made.

mod catalog;
mod commands;
mod events;
mod exec_stream;
mod files;
mod messages;
mod ports;
mod processes;
mod sandboxes;
mod sessions;
mod status;
mod workspace;

use std::sync::LazyLock;

pub(crate) use self::commands::StdinRegistry;
pub(crate) use self::exec_stream::ExecEvent;
use crate::router::Kind::*;
use crate::router::Route;

#[rustfmt::skip]
pub(crate) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| vec![
    Route::new(Get, "/healthz", status::health, "getHealth", "Says that the server is up"),
    Route::new(Get, "/readyz", status::readiness, "getReadiness", "Says whether the server can store; 503 if not"),
    Route::new(Get, "/openapi.json", status::openapi, "getOpenApi", "This document"),
    Route::new(Get, "/metrics", status::metrics, "getMetrics", "Prometheus metrics"),
    Route::new(Get, "/v1/agents", catalog::agents, "listAgents", "The configured agents, without their secrets"),
    Route::new(Get, "/v1/models", catalog::models, "listModels", "The catalog of models"),
    Route::new(Get, "/v1/mcp", catalog::mcp, "listMcpServers", "Asks each configured MCP server for its tools"),
    Route::new(Get, "/v1/tools", catalog::tools, "listTools", "The sandbox tools, for a loop of your own"),

    Route::new(PostTransactional, "/v1/sessions", sessions::create, "createSession", "Makes a session; no sandbox starts"),
    Route::new(Get, "/v1/sessions", sessions::list, "listSessions", "Lists sessions, newest first, at once or as a stream"),
    Route::new(Get, "/v1/sessions/{id}", sessions::get, "getSession", "A session's status and usage"),
    Route::new(Patch, "/v1/sessions/{id}", sessions::update, "updateSession", "Changes the given fields, and keeps the rest"),
    Route::new(Delete, "/v1/sessions/{id}", sessions::delete, "deleteSession", "Deletes a session, its subagents and its sandbox"),
    Route::new(Get, "/v1/sessions/{id}/agent", sessions::agent, "getSessionAgent", "A session's settings, without their secrets"),
    Route::new(PostTransactional, "/v1/sessions/{id}/messages", messages::send, "sendMessage", "Sends a message; it is on disk when this answers"),
    Route::new(PostIdempotent, "/v1/sessions/{id}/cancel", messages::cancel, "cancelTurn", "Ends the open turn, with its commands and subagents"),
    Route::new(PostIdempotent, "/v1/sessions/{id}/compact", messages::compact, "compactSession", "Has the conversation summarised at the next safe point"),
    Route::new(PostIdempotent, "/v1/sessions/{id}/resume", messages::resume, "resumeSession", "Revives a failed session, or goes on with an interrupted turn"),
    Route::new(PostIdempotent, "/v1/sessions/{id}/calls/{call}", messages::answer, "answerCall", "Approves, denies or gives the result of a waiting call"),
    Route::new(Get, "/v1/sessions/{id}/events", events::read, "listEvents", "Events as a list, a long poll, or a stream of `Event` and `Delta`"),
    Route::new(Get, "/v1/sessions/{id}/attachments/{attachment}", events::attachment, "getAttachment", "An image of a message or a tool result"),
    Route::new(Get, "/v1/sessions/{id}/diff", workspace::diff, "getDiff", "The workspace's changes, as a patch for `git apply`"),
    Route::new(Post, "/v1/sessions/{id}/push", workspace::push, "pushWork", "Pushes the work to a branch of `repo`"),
    Route::new(Post, "/v1/sessions/{id}/fork", workspace::fork, "forkSession", "Makes a session with a copy of the conversation and the files"),

    Route::new(Post, "/v1/sandboxes", sandboxes::create, "createSandbox", "Records a sandbox, which starts when it is first used"),
    Route::new(Get, "/v1/sandboxes", sandboxes::list, "listSandboxes", "Lists sandboxes, those of sessions too, oldest first"),
    Route::new(Get, "/v1/sandboxes/{id}", sandboxes::get, "getSandbox", "A sandbox's state and settings"),
    Route::new(Patch, "/v1/sandboxes/{id}", sandboxes::update, "updateSandbox", "Changes the given fields, and keeps the rest"),
    Route::new(Delete, "/v1/sandboxes/{id}", sandboxes::delete, "deleteSandbox", "Deletes a sandbox and its files; a session gets a fresh one"),
    Route::new(PostIdempotent, "/v1/sandboxes/{id}/sleep", sandboxes::sleep, "sleepSandbox", "Ends its processes and keeps its files"),
    Route::new(PostCancellable, "/v1/sandboxes/{id}/exec", commands::exec, "exec", "Runs a command to its end; as a stream of `ExecEvent`, its output is live and exact"),
    Route::new(PostCancellable, "/v1/sandboxes/{id}/stdin/{input}", commands::send_stdin, "sendStdin", "Sends the next piece of input to the running `exec` that has this `stdin_id`"),
    Route::new(PostCancellable, "/v1/sandboxes/{id}/tools/{name}", commands::call_tool, "callTool", "Runs a tool call of a model of your own"),
    Route::new(Get, "/v1/sandboxes/{id}/files", files::read, "readFile", "A file's bytes"),
    Route::new(Put, "/v1/sandboxes/{id}/files", files::write, "writeFile", "Writes a file whole or not at all, and makes its folders"),
    Route::new(Get, "/v1/sandboxes/{id}/dir", files::list, "listFolder", "Lists a folder, by name"),
    Route::new(Post, "/v1/sandboxes/{id}/processes", processes::spawn, "spawnProcess", "Starts a background process"),
    Route::new(Get, "/v1/sandboxes/{id}/processes", processes::list, "listProcesses", "Lists running and past processes, oldest first"),
    Route::new(Get, "/v1/sandboxes/{id}/processes/{process}", processes::get, "getProcess", "Whether a process still runs"),
    Route::new(Delete, "/v1/sandboxes/{id}/processes/{process}", processes::stop, "stopProcess", "Ends a process and its children"),
    Route::new(Post, "/v1/sandboxes/{id}/processes/{process}/input", processes::input, "sendProcessInput", "Writes to a process's standard input"),
    Route::new(Get, "/v1/sandboxes/{id}/processes/{process}/output", processes::output, "getProcessOutput", "A process's output, at once or as a stream"),
    Route::new(Get, "/v1/sandboxes/{id}/daemons", processes::daemons, "listDaemons", "The first ten programs that commands have left running, which a sleep ends"),
    Route::new(Post, "/v1/sandboxes/{id}/ports", sandboxes::open_port, "openPort", "A URL for a port, on an origin of its own"),
    Route::new(Any, "/v1/sandboxes/{id}/ports/{port}/{*path}", ports::proxy_request, "proxyPort", "Passes HTTP, by any method, and WebSocket to a port"),

    Route::new(Get, "/v1/unknown-sandboxes", sandboxes::list_unknown, "listUnknownSandboxes", "Lists the sandboxes that a restore, a copy or a move has separated from the store"),
    Route::new(PostIdempotent, "/v1/unknown-sandboxes/{id}/adopt", sandboxes::adopt, "adoptSandbox", "Makes an unknown sandbox this store's"),
    Route::new(PostIdempotent, "/v1/unknown-sandboxes/{id}/delete", sandboxes::delete_unknown, "deleteUnknownSandbox", "Deletes an unknown sandbox and its files"),
]);
