//! Background processes. Only starting one starts the sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt};
use outboard::Page;
use outboard::sandbox::unstable::{Secrets, find_secrets_if_awake};
use outboard::sandbox::{self, ProcessInfo, Sandbox};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::error::{Result, invalid};
use crate::request::{Json, LastEventId, Paging, Query, SubId, WantsStream};
use crate::response::{ACCEPTED, Accepted, Created, JsonOrStream, Reply, event, event_stream};
use crate::response_budget::ResponseBudget;

/// The most output that one response holds, unless `tail` asks for more.
const PART_BYTES: u32 = 1 << 20;

/// A command to run in the background. It keeps the sandbox awake until it exits.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewProcess {
    /// The command.
    command: String,
    /// Where it starts; the workspace by default.
    cwd: Option<String>,
    /// Variables for this process.
    env: Option<BTreeMap<String, String>>,
}

/// Input for a process.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProcessInput {
    /// Written as it is: end a line with a newline.
    text: Option<String>,
    /// In place of `text`: any bytes, in base64.
    data: Option<String>,
    /// Whether this is the end of its input.
    close: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OutputQuery {
    /// The first byte to give: 0, or the `next` of an earlier answer.
    offset: Option<u64>,
    /// Gives only this many of the last bytes instead.
    tail: Option<u32>,
    /// If true, `output` is the exact bytes, in base64.
    base64: Option<bool>,
}

/// Part of a process's output: stdout and stderr, in the order written.
#[derive(Serialize, JsonSchema)]
pub(super) struct ProcessOutput {
    /// The text. Bytes that are not UTF-8 are replaced, and known secrets are masked.
    output: String,
    /// Where it starts. This is past the offset asked for if older output has been dropped.
    offset: u64,
    /// The offset to ask for next.
    next: u64,
    /// How many bytes the process has written in all.
    total: u64,
    /// Whether it still runs.
    running: bool,
    /// Null while it runs, and if the sandbox stopped before the code was known.
    exit_code: Option<i32>,
}

/// Programs that commands have left running.
#[derive(Serialize, JsonSchema)]
pub(super) struct Daemons {
    /// Their command lines.
    commands: Vec<String>,
}

pub(super) async fn spawn(
    sandbox: Sandbox,
    Json(body): Json<NewProcess>,
) -> Result<Created<ProcessInfo>> {
    let mut spawn = sandbox.spawn(body.command);
    if let Some(folder) = body.cwd {
        spawn = spawn.cwd(folder);
    }
    for (name, value) in body.env.unwrap_or_default() {
        spawn = spawn.env(name, value);
    }
    Ok(Reply(spawn.await?.info().await?))
}

pub(super) async fn list(sandbox: Sandbox, paging: Paging) -> Result<Reply<Page<ProcessInfo>>> {
    paging.page_of(sandbox.processes().await?, |process| &process.id).map(Reply)
}

pub(super) async fn daemons(sandbox: Sandbox) -> Result<Reply<Daemons>> {
    Ok(Reply(Daemons { commands: sandbox.daemons().await? }))
}

pub(super) async fn get(sandbox: Sandbox, SubId(id): SubId) -> Result<Reply<ProcessInfo>> {
    Ok(Reply(sandbox.process(id).info().await?))
}

pub(super) async fn stop(sandbox: Sandbox, SubId(id): SubId) -> Result<Reply<ProcessInfo>> {
    Ok(Reply(sandbox.process(id).stop().await?))
}

pub(super) async fn input(
    sandbox: Sandbox,
    SubId(id): SubId,
    Json(ProcessInput { text, data, close }): Json<ProcessInput>,
) -> Result<Accepted> {
    let (process, close) = (sandbox.process(id), close == Some(true));
    match (text, data) {
        (Some(_), Some(_)) => return Err(invalid("send `text` or `data`, not both")),
        (Some(text), None) => process.input(text).await?,
        (None, Some(data)) => process.input(super::commands::decode(&data)?).await?,
        (None, None) if close => {}
        (None, None) => return Err(invalid("send `text`, or `\"close\": true`, or both")),
    }
    if close
        && let Err(error) = process.close_input().await
        // The text may have been all that it was waiting for.
        && process.info().await?.running
    {
        return Err(error.into());
    }
    Ok(ACCEPTED)
}

pub(super) async fn output(
    app: Arc<App>,
    sandbox: Sandbox,
    SubId(id): SubId,
    Query(query): Query<OutputQuery>,
    WantsStream(wants_stream): WantsStream,
    LastEventId(last_id): LastEventId,
    budget: ResponseBudget,
) -> Result<JsonOrStream<ProcessOutput>> {
    if query.offset.is_some() && query.tail.is_some() {
        return Err(invalid("give `offset` or `tail`, not both"));
    }
    let process = sandbox.process(id);
    let (offset, total) = (last_id.or(query.offset), process.tail(0).await?.total);
    let wanted = total.saturating_sub(offset.unwrap_or_default());
    budget.reserve(wanted.min(query.tail.unwrap_or(PART_BYTES).into())).await?;
    let first = match (offset, query.tail) {
        (None, Some(bytes)) => process.tail(bytes).await?,
        (offset, _) => process.output(offset.unwrap_or_default()).await?,
    };
    let (mut pending, is_exact) = (Vec::new(), query.base64 == Some(true));
    let secrets =
        if is_exact { Secrets::default() } else { find_secrets_if_awake(&sandbox).await? };
    if !wants_stream {
        return Ok(JsonOrStream::Json(ProcessOutput::new(first, &mut pending, is_exact, &secrets)));
    }
    let events = process.follow(first.offset).err_into().map_ok(move |part| {
        let part = ProcessOutput::new(part, &mut pending, is_exact, &secrets);
        event(Some(part.next), &part)
    });
    event_stream(&app, events.boxed()).map(JsonOrStream::Stream)
}

impl ProcessOutput {
    /// Leaves in `pending` the start of a character or a secret whose end is still to come.
    fn new(
        part: sandbox::ProcessOutput,
        pending: &mut Vec<u8>,
        is_exact: bool,
        secrets: &Secrets,
    ) -> Self {
        let (end, offset) = (part.next_offset(), part.offset.saturating_sub(pending.len() as u64));
        let mut bytes = std::mem::take(pending);
        bytes.extend(part.bytes);
        if !is_exact && (part.running || end < part.total) {
            let unfinished = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
            let is_cut = str::from_utf8(unfinished).is_err_and(|error| error.error_len().is_none());
            let length = secrets.unfinished(&bytes).max(if is_cut { unfinished.len() } else { 0 });
            *pending = bytes.split_off(bytes.len() - length);
        }
        Self {
            output: match is_exact {
                true => BASE64_STANDARD.encode(bytes),
                false => secrets.mask(&String::from_utf8_lossy(&bytes)).into_owned(),
            },
            offset,
            next: end.saturating_sub(pending.len() as u64),
            total: part.total,
            running: part.running,
            exit_code: part.exit_code,
        }
    }
}
