//! Commands and tool calls that the caller waits for, and the input that it sends to a running command.

use std::collections::{BTreeMap, HashMap};
use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use outboard::sandbox::Error::{Detached, Owned, Records, Store};
use outboard::sandbox::Sandbox;
use outboard::tools::{CallOptions, Toolbox};
use outboard::{Error, ErrorCode};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::io::AsyncRead;
use tokio::sync::mpsc::{self, Sender};
use tokio_util::io::StreamReader;

use super::exec_stream::{self, ExitStatus};
use crate::app::App;
use crate::error::{Result, invalid, not_found};
use crate::request::{Id, IdempotencyKey, Json, SubId, WantsStream};
use crate::response::{ACCEPTED, Accepted, JsonOrStream, Reply};

/// A command to run to its end.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    command: Command,
    /// When it gets TERM, and KILL within two more seconds; 120 by default.
    #[schemars(extend("exclusiveMinimum" = 0))]
    timeout_seconds: Option<f64>,
    /// Where it starts; the workspace by default.
    cwd: Option<String>,
    /// Variables for this command.
    env: Option<BTreeMap<String, String>>,
    /// Its input; none by default.
    stdin: Option<String>,
    /// In place of `stdin`: a name of your choice, under which its input is posted while it runs.
    stdin_id: Option<String>,
}

/// A line for a new shell (bash where there is one, else sh), or a program and its arguments with no shell.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
enum Command {
    Shell(String),
    Arguments(#[schemars(length(min = 1))] Vec<String>),
}

/// What a command wrote, and how it ended. Bytes that are not UTF-8 are replaced.
#[derive(Serialize, JsonSchema)]
pub(super) struct ExecOutput {
    /// Up to 1 MiB: its start and its end.
    stdout: String,
    /// Likewise.
    stderr: String,
    /// Whether output was left out.
    truncated: bool,
    #[serde(flatten)]
    exit: ExitStatus,
}

/// A tool's input, as `/v1/tools` describes it.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ToolInput(Map<String, Value>);

/// What to give the model.
#[derive(Serialize, JsonSchema)]
pub(super) struct ToolOutput {
    /// At most 32 KiB.
    output: String,
    /// Whether the call failed; wrong input is such a failure too.
    is_error: bool,
    /// Image files, in base64.
    images: Vec<String>,
}

pub(super) async fn exec(
    app: Arc<App>,
    sandbox: Sandbox,
    IdempotencyKey(key): IdempotencyKey,
    WantsStream(wants_stream): WantsStream,
    Json(body): Json<Exec>,
) -> Result<JsonOrStream<ExecOutput>> {
    let mut exec = match body.command {
        Command::Shell(line) => sandbox.exec(line),
        Command::Arguments(all) if all.is_empty() => return Err(invalid("`command` is empty")),
        Command::Arguments(all) => sandbox.exec_args(all),
    };
    if let Some(seconds) = body.timeout_seconds {
        if seconds <= 0.0 {
            return Err(invalid("`timeout_seconds` must be more than 0"));
        }
        exec = exec.timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    if let Some(folder) = body.cwd {
        exec = exec.cwd(folder);
    }
    exec = match (body.stdin, body.stdin_id) {
        (Some(_), Some(_)) => return Err(invalid("give `stdin` or `stdin_id`, not both")),
        (Some(input), None) => exec.stdin(input),
        (None, Some(id)) => exec.stdin_from(open_stdin(&app, sandbox.id(), id)?),
        (None, None) => exec,
    };
    for (name, value) in body.env.unwrap_or_default() {
        exec = exec.env(name, value);
    }
    if wants_stream {
        if key.is_some() {
            return Err(invalid(
                "a stream is not kept, so it cannot be repeated; leave out `Idempotency-Key` or `Accept`",
            ));
        }
        return exec_stream::run(&app, sandbox.id(), exec).await.map(JsonOrStream::Stream);
    }
    let mut output = exec.await?;
    app.outboard.add_sandbox_warnings(sandbox.id(), &mut output.notes);
    Ok(JsonOrStream::Json(ExecOutput {
        stdout: output.stdout.to_string(),
        stderr: output.stderr.to_string(),
        truncated: output.truncated(),
        exit: output.into(),
    }))
}

pub(super) async fn call_tool(
    sandbox: Sandbox,
    SubId(name): SubId,
    Json(ToolInput(input)): Json<ToolInput>,
) -> Result<Reply<ToolOutput>> {
    let output = Toolbox::all().call(&sandbox, &name, input.into(), CallOptions::new()).await;
    // The caller can act on these errors of the backend, and a model cannot.
    if let Some(error @ (Detached | Owned(_) | Records(_) | Store(_))) = output.cause {
        return Err(error.into());
    }
    let images = output.images.iter().map(|file| BASE64_STANDARD.encode(file)).collect();
    Ok(Reply(ToolOutput { output: output.text, is_error: output.is_error, images }))
}

/// The inputs of running commands, by sandbox and `stdin_id`. An empty piece is the end of one.
#[derive(Default)]
pub(crate) struct StdinRegistry(Mutex<HashMap<(String, String), Sender<Bytes>>>);

/// The next piece of a command's input.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StdinPiece {
    /// Its bytes, in base64.
    data: Option<String>,
    /// Whether this is the end of the input.
    close: Option<bool>,
}

/// A reader of what is posted under this id, from now until it is dropped.
fn open_stdin(app: &App, sandbox: &str, id: String) -> Result<impl AsyncRead + Unpin + use<>> {
    let (key, (sender, mut pieces)) = ((sandbox.to_owned(), id), mpsc::channel(1));
    let mut inputs = app.stdin.0.lock();
    inputs.retain(|_, input| !input.is_closed());
    if inputs.contains_key(&key) {
        let message = "another command has this `stdin_id`; use a UUID";
        return Err(Error::from_code(ErrorCode::Busy, message));
    }
    inputs.insert(key, sender);
    let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx));
    Ok(StreamReader::new(pieces.take_while(|piece| ready(!piece.is_empty())).map(io::Result::Ok)))
}

/// Responds once the piece is queued for the command, so that a slow command slows its sender.
pub(super) async fn send_stdin(
    app: Arc<App>,
    Id(sandbox): Id,
    SubId(id): SubId,
    Json(StdinPiece { data, close }): Json<StdinPiece>,
) -> Result<Accepted> {
    let bytes = decode(&data.unwrap_or_default())?;
    let unknown = || not_found("no running command of this sandbox has that `stdin_id`");
    let input = app.stdin.0.lock().get(&(sandbox, id)).cloned();
    let input = input.filter(|input| !input.is_closed()).ok_or_else(unknown)?;
    let piece = (!bytes.is_empty()).then(|| Bytes::from(bytes));
    for piece in piece.into_iter().chain((close == Some(true)).then(Bytes::new)) {
        input.send(piece).await.map_err(|_| unknown())?;
    }
    Ok(ACCEPTED)
}

pub(super) fn decode(data: &str) -> Result<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(data);
    bytes.map_err(|cause| invalid(format!("`data` is not base64: {cause}")))
}
