//! A command's output as an event stream: all of it, byte for byte, while the command runs.

use std::future::ready;
use std::io;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, sink, stream};
use outboard::sandbox::{Exec, ExecOutput};
use outboard::{Error, ErrorCode, Problem};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::timeout;
use tokio_util::io::{CopyToBytes, SinkWriter};

use crate::app::App;
use crate::error::{Result, problem};
use crate::response::{event, sse_response};

/// An event of a streamed command. The last is `exit` or `error`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum ExecEvent {
    /// The next bytes of its output.
    Stdout {
        /// In base64.
        data: String,
    },
    /// The next bytes of its error output.
    Stderr {
        /// In base64.
        data: String,
    },
    /// It has ended.
    Exit(ExitStatus),
    /// It could not be started or followed.
    Error {
        /// The cause.
        error: Problem,
    },
}

/// How a command ended.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct ExitStatus {
    /// 128 and the signal's number if a signal ended it.
    exit_code: i32,
    /// Whether `timeout_seconds` ended it.
    timed_out: bool,
    /// Whether it was stopped from outside, as by a sleep.
    interrupted: bool,
    /// How long it ran.
    elapsed_ms: u64,
    /// Limits that were hit and hosts that were refused, each with its setting.
    notes: Vec<String>,
}

/// The command waits for a client that reads slowly, and is stopped if the stream is dropped.
pub(super) async fn run(app: &App, sandbox: &str, exec: Exec<'static>) -> Result<Response> {
    let permit = app.stream_permit()?;
    let (sender, mut receiver) = mpsc::channel(1);
    let run = exec
        .stdout_to(writer(sender.clone(), |data| ExecEvent::Stdout { data }))
        .stderr_to(writer(sender.clone(), |data| ExecEvent::Stderr { data }))
        .into_future();
    let (outboard, sandbox) = (app.outboard.clone(), sandbox.to_owned());
    let run = stream::once(async move {
        let exit = run.await.map(|mut output| {
            outboard.add_sandbox_warnings(&sandbox, &mut output.notes);
            ExecEvent::Exit(output.into())
        });
        let _ = sender.send(exit.map_err(Error::from)).await;
    });
    let received = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    let mut events = stream::select(run.filter_map(|()| ready(None)), received).boxed();

    // The first event is awaited here, so that a command that cannot start gets an error status.
    let first = timeout(app.limits.keep_alive, events.next()).await.ok().flatten().transpose()?;
    let rest = events.take_until(app.draining.clone().cancelled_owned());
    let events = stream::iter(first.map(Ok)).chain(rest).boxed();
    let until_last = stream::unfold(Some(events), async |events| {
        let mut events = events?;
        let next = events.next().await.unwrap_or_else(|| Err(closing()));
        let next = next.unwrap_or_else(|error| ExecEvent::Error { error: problem(&error) });
        let is_output = matches!(next, ExecEvent::Stdout { .. } | ExecEvent::Stderr { .. });
        Some((Ok(event(None, &next)), is_output.then_some(events)))
    });
    Ok(sse_response(app, permit, until_last.boxed()))
}

fn closing() -> Error {
    let message =
        "the server is stopping, so the rest of the output is lost; check what the command did";
    Error::from_code(ErrorCode::Closing, message)
}

fn writer(
    sender: Sender<Result<ExecEvent>>,
    event: fn(String) -> ExecEvent,
) -> impl AsyncWrite + Send + Unpin {
    let pieces = sink::unfold(sender, move |sender, bytes: Bytes| async move {
        let sent = sender.send(Ok(event(BASE64_STANDARD.encode(bytes)))).await;
        sent.map(|()| sender).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
    });
    SinkWriter::new(CopyToBytes::new(Box::pin(pieces)))
}

impl From<ExecOutput> for ExitStatus {
    fn from(output: ExecOutput) -> Self {
        Self {
            exit_code: output.exit_code,
            timed_out: output.timed_out,
            interrupted: output.interrupted,
            elapsed_ms: output.elapsed.as_millis().try_into().unwrap_or(u64::MAX),
            notes: output.notes,
        }
    }
}
