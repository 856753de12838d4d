//! Commands and tool calls that the caller waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard::sandbox::Error;
use outboard::tools::{CallOptions, Toolbox};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::live_output::{self, Ending};
use super::stdin;
use crate::app::State;
use crate::error::{ApiError, Result};
use crate::reply::{OrStream, Reply};
use crate::request::{InSandbox, Item, Json, Key, WantsStream};

/// A command for a new shell: bash where there is one, else sh.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    /// The command.
    command: String,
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
    ending: Ending,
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
    app: State,
    InSandbox(sandbox): InSandbox,
    Key(key): Key,
    WantsStream(is_streamed): WantsStream,
    Json(body): Json<Exec>,
) -> Result<OrStream<ExecOutput>> {
    let mut exec = sandbox.exec(body.command);
    if let Some(seconds) = body.timeout_seconds {
        if seconds <= 0.0 {
            return Err(ApiError::invalid("`timeout_seconds` must be more than 0"));
        }
        exec = exec.timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    if let Some(folder) = body.cwd {
        exec = exec.cwd(folder);
    }
    exec = match (body.stdin, body.stdin_id) {
        (Some(_), Some(_)) => {
            return Err(ApiError::invalid("give `stdin` or `stdin_id`, not both"));
        }
        (Some(input), None) => exec.stdin(input),
        (None, Some(id)) => exec.stdin_from(stdin::open(&app, sandbox.id(), id)?),
        (None, None) => exec,
    };
    for (name, value) in body.env.unwrap_or_default() {
        exec = exec.env(name, value);
    }
    if is_streamed {
        if key.is_some() {
            return Err(ApiError::invalid(
                "a stream is not kept, so it cannot be repeated; leave out `Idempotency-Key` or `Accept`",
            ));
        }
        return live_output::stream(&app, sandbox.id(), exec).await;
    }
    let mut output = exec.await?;
    app.outboard.add_sandbox_warnings(sandbox.id(), &mut output.notes);
    Ok(OrStream::Once(ExecOutput {
        stdout: output.stdout.to_string(),
        stderr: output.stderr.to_string(),
        truncated: output.truncated(),
        ending: output.into(),
    }))
}

pub(super) async fn call_tool(
    InSandbox(sandbox): InSandbox,
    Item(name): Item,
    Json(ToolInput(input)): Json<ToolInput>,
) -> Result<Reply<ToolOutput>> {
    let output = Toolbox::all().call(&sandbox, &name, input.into(), CallOptions::new()).await;
    // These are the backend's troubles, which the caller can mend and a model cannot.
    if let Some(error @ (Error::Detached | Error::Owned(_) | Error::Records(_) | Error::Store(_))) =
        output.cause
    {
        return Err(error.into());
    }
    let images = output.images.iter().map(|file| BASE64_STANDARD.encode(file));
    Ok(Reply(ToolOutput {
        images: images.collect(),
        output: output.text,
        is_error: output.is_error,
    }))
}
