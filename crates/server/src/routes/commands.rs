//! Commands and tool calls that the caller waits for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard::sandbox::{Error, Sandbox};
use outboard::tools::{CallOptions, Toolbox};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::exec_stream::{self, ExitStatus};
use super::stdin;
use crate::app::App;
use crate::error::{Result, invalid};
use crate::request::{IdempotencyKey, Json, SubId, WantsStream};
use crate::response::{JsonOrStream, Reply};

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
        (None, Some(id)) => exec.stdin_from(stdin::open(&app, sandbox.id(), id)?),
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
    if let Some(error @ (Error::Detached | Error::Owned(_) | Error::Records(_) | Error::Store(_))) =
        output.cause
    {
        return Err(error.into());
    }
    let images = output.images.iter().map(|file| BASE64_STANDARD.encode(file)).collect();
    Ok(Reply(ToolOutput { output: output.text, is_error: output.is_error, images }))
}
