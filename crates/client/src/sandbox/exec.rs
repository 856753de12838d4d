use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;

use super::{Base64, Sandbox};
use crate::sse::Connection;
use crate::{Error, ErrorCode, ErrorKind, Problem, Result};

/// How much of an output without a writer is kept.
const KEPT_BYTES: usize = 1 << 20;
const STDIN_CHUNK_BYTES: usize = 64 << 10;
/// How many chunks of stdin are read while a request is in flight, to be sent together in the next.
const STDIN_CHUNKS_AHEAD: usize = 16;

type Reader<'a> = Box<dyn AsyncRead + Send + Unpin + 'a>;
type Writer<'a> = Box<dyn AsyncWrite + Send + Unpin + 'a>;

/// A command, which runs when it is awaited. Dropping the future stops it, and it is never retried.
#[must_use]
pub struct Exec<'a> {
    sandbox: Sandbox,
    body: Value,
    stdin: Option<Reader<'a>>,
    /// For stdout and stderr.
    writers: [Option<Writer<'a>>; 2],
}

/// What a command wrote, and how it ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExecOutput {
    /// Up to 1 MiB, with invalid UTF-8 replaced. It is empty if the output went to a writer.
    #[serde(default)]
    pub stdout: String,
    /// The same for standard error.
    #[serde(default)]
    pub stderr: String,
    /// As a shell reports it: 128 plus the number of a fatal signal.
    pub exit_code: i32,
    /// Whether its timeout stopped it.
    pub timed_out: bool,
    /// Whether `stdout` or `stderr` leaves something out.
    #[serde(default)]
    pub truncated: bool,
    /// Whether it was stopped from outside, as by a sleep.
    pub interrupted: bool,
    /// How long it ran.
    pub elapsed_ms: u64,
    /// What its output may not explain, such as caps that were hit and hosts that were refused.
    pub notes: Vec<String>,
}

impl From<outboard_api::sandbox::ExecOutput> for ExecOutput {
    fn from(output: outboard_api::sandbox::ExecOutput) -> Self {
        Self {
            stdout: output.stdout.to_string(),
            stderr: output.stderr.to_string(),
            exit_code: output.exit_code,
            timed_out: output.timed_out,
            truncated: output.truncated(),
            interrupted: output.interrupted,
            elapsed_ms: output.elapsed.as_millis().try_into().unwrap_or(u64::MAX),
            notes: output.notes,
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum ExecEvent {
    Stdout {
        data: Base64,
    },
    Stderr {
        data: Base64,
    },
    Exit(ExecOutput),
    Error {
        error: Problem,
    },
    #[serde(other)]
    Unknown,
}

impl Sandbox {
    /// A command for a new shell: bash where there is one, else sh.
    pub fn exec<'a>(&self, command: &str) -> Exec<'a> {
        Exec::new(self, command.into())
    }

    /// A program and its arguments, which no shell reads.
    pub fn exec_args<'a>(&self, arguments: impl IntoIterator<Item: Into<String>>) -> Exec<'a> {
        Exec::new(self, arguments.into_iter().map(Into::into).collect())
    }
}

impl<'a> Exec<'a> {
    fn new(sandbox: &Sandbox, command: Value) -> Self {
        let body = json!({"command": command});
        Self { sandbox: sandbox.clone(), body, stdin: None, writers: [None, None] }
    }

    /// Stops it after this long. Default: two minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.body["timeout_seconds"] = timeout.as_secs_f64().into();
        self
    }

    /// Lets it run for as long as it takes.
    pub fn no_timeout(self) -> Self {
        self.timeout(Duration::MAX)
    }

    /// Starts it in this folder instead of the workspace.
    pub fn cwd(mut self, folder: &str) -> Self {
        self.body["cwd"] = folder.into();
        self
    }

    /// Adds a variable for this command.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.body["env"][name] = value.into();
        self
    }

    /// Gives it this input. Default: none.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin_from(std::io::Cursor::new(input.into()))
    }

    /// Streams its input from a reader while it runs.
    pub fn stdin_from(mut self, input: impl AsyncRead + Send + Unpin + 'a) -> Self {
        self.stdin = Some(Box::new(input));
        self
    }

    /// Copies all of stdout to a writer as it comes. The command waits for a slow one.
    pub fn stdout_to(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.writers[0] = Some(Box::new(writer));
        self
    }

    /// Copies all of stderr to a writer as it comes.
    pub fn stderr_to(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.writers[1] = Some(Box::new(writer));
        self
    }

    async fn run(mut self) -> Result<ExecOutput> {
        let Some(input) = self.stdin.take() else { return self.wait().await };
        let (sandbox, id) = (self.sandbox.clone(), uuid::Uuid::new_v4().to_string());
        self.body["stdin_id"] = id.as_str().into();
        // If the input fails, dropping the request stops the command before it takes a part for the whole.
        tokio::select! {
            biased;
            output = self.wait() => output,
            Err(error) = send_stdin(&sandbox, &id, input) => Err(error),
        }
    }

    async fn wait(self) -> Result<ExecOutput> {
        let Self { sandbox, body, mut writers, .. } = self;
        let request = sandbox.request(Method::POST, &["exec"]).json(&body).without_key();
        if writers.iter().all(Option::is_none) {
            return sandbox.client.parse(request.send_once().await?.body());
        }
        let mut events = Connection::open(request).await?;
        let (mut kept, mut truncated) = ([Vec::new(), Vec::new()], false);
        loop {
            let (channel, bytes) =
                match sandbox.client.parse(events.next().await?.data.as_bytes())? {
                    ExecEvent::Stdout { data } => (0, data.0),
                    ExecEvent::Stderr { data } => (1, data.0),
                    ExecEvent::Exit(output) => {
                        let [stdout, stderr] =
                            kept.map(|it| String::from_utf8_lossy(&it).into_owned());
                        return Ok(ExecOutput { stdout, stderr, truncated, ..output });
                    }
                    ExecEvent::Error { error } => {
                        return Err(Error::new(ErrorKind::Dependency, error.code, error.message));
                    }
                    ExecEvent::Unknown => continue,
                };
            let Some(writer) = &mut writers[channel] else {
                kept[channel].extend(bytes);
                truncated |= kept[channel].len() > KEPT_BYTES;
                kept[channel].truncate(KEPT_BYTES);
                continue;
            };
            writer.write_all(&bytes).await.and(writer.flush().await).map_err(|cause| {
                let message = format!("could not pass on the command's output: {cause}");
                Error::from_code(ErrorCode::Failed, message)
            })?;
        }
    }
}

impl<'a> IntoFuture for Exec<'a> {
    type Output = Result<ExecOutput>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// Sends all of `input` to the command that has this `stdin_id`.
async fn send_stdin(sandbox: &Sandbox, id: &str, input: Reader<'_>) -> Result<()> {
    let (sender, mut receiver) = mpsc::channel(STDIN_CHUNKS_AHEAD);
    let read = async move {
        let mut chunks = ReaderStream::with_capacity(input, STDIN_CHUNK_BYTES);
        let unreadable = |cause| Error::invalid(format!("cannot read stdin: {cause}"));
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            let _ = sender.send(chunk).await;
        }
        Ok(())
    };
    let send = async {
        loop {
            let mut chunks = Vec::new();
            receiver.recv_many(&mut chunks, STDIN_CHUNKS_AHEAD).await;
            let (bytes, mut pause) = (chunks.concat(), Duration::from_millis(2));
            // The id is unknown until the command's request has arrived, and once the command reads no more.
            while let Err(error) = sandbox.post_input(&["stdin", id], &bytes).await {
                if error.kind() != ErrorKind::NotFound {
                    return Err(error);
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(1));
            }
            if bytes.is_empty() {
                return Ok(());
            }
        }
    };
    tokio::try_join!(read, send).map(drop)
}
