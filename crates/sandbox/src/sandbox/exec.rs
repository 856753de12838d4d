use std::{io::Cursor, time::Duration};

use futures_util::{StreamExt, future::BoxFuture};
use outboard_api::unstable::{check_variable, require};
use outboard_driver::machine::Reader;
use outboard_guest::protocol::{self, Command, Outcome, Reply, Request, Stdin};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::{Sandbox, operation::Operation, operation::unresponsive, output};
use crate::{Channel, Error, ExecOutput, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer timeouts count as none, which keeps arithmetic on instants from overflowing.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);
/// How long after a timeout a guest may stay silent before it counts as unresponsive.
const GRACE: Duration = Duration::from_secs(30);
/// Input up to this size travels with the command, so that it survives a broken connection.
const MAX_INLINE_INPUT: usize = 16 << 20;

type Writer<'a> = Box<dyn AsyncWrite + Send + Unpin + 'a>;
type OnOutput<'a> = Box<dyn FnMut(Channel, &[u8]) + Send + 'a>;

/// A command that runs when it is awaited. Dropping that future stops the command and its children.
#[must_use = "the command only runs when this is awaited"]
pub struct Exec<'a> {
    sandbox: Sandbox,
    request: protocol::Exec,
    stdin: Option<Reader>,
    on_output: Option<OnOutput<'a>>,
    /// One for each channel.
    writers: [Option<Writer<'a>>; 2],
    /// How much of each channel has been emitted.
    passed: [usize; 2],
}

impl Sandbox {
    /// Runs a command in a new shell: bash where there is one, else sh.
    ///
    /// A command that fails is not an error until its output is [checked](ExecOutput::check).
    pub fn exec<'a>(&self, command: impl Into<String>) -> Exec<'a> {
        Exec::new(self, Command::shell(command))
    }

    /// Runs a program with these arguments, and no shell to read anything into them.
    pub fn exec_args<'a>(
        &self,
        arguments: impl IntoIterator<Item = impl Into<String>>,
    ) -> Exec<'a> {
        Exec::new(self, Command::argv(arguments))
    }
}

impl<'a> Exec<'a> {
    fn new(sandbox: &Sandbox, command: Command) -> Self {
        let (sandbox, request) = (sandbox.clone(), protocol::Exec::new(command));
        let (stdin, on_output, writers, passed) = Default::default();
        Self { sandbox, request, stdin, on_output, writers, passed }.timeout(DEFAULT_TIMEOUT)
    }

    /// Stops it after this long: TERM, then KILL within 2 s. Default: 120 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout_ms =
            (timeout <= LONGEST_TIMEOUT).then_some(timeout.as_millis() as u64);
        self
    }

    /// Lets it run for as long as it takes.
    pub fn no_timeout(self) -> Self {
        self.timeout(Duration::MAX)
    }

    /// Starts it in this folder instead of the workspace.
    pub fn cwd(mut self, folder: impl Into<String>) -> Self {
        self.request.command.cwd = Some(folder.into());
        self
    }

    /// Adds a variable for this command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.command.env.push((name.into(), value.into()));
        self
    }

    /// Gives it this input. Default: none, so that nothing waits for a person.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        let input = input.into();
        if input.len() > MAX_INLINE_INPUT {
            return self.stdin_from(Cursor::new(input));
        }
        (self.request.stdin, self.stdin) = (Stdin::Bytes(input), None);
        self
    }

    /// Streams its input from a reader. Such a command cannot be rejoined if the connection breaks.
    pub fn stdin_from(mut self, input: impl AsyncRead + Send + Unpin + 'static) -> Self {
        self.request.stdin = Stdin::Stream;
        self.stdin = Some(Box::new(input));
        self
    }

    /// Sends stderr to stdout, in the order written.
    pub fn merge_output(mut self) -> Self {
        self.request.merge = true;
        self
    }

    /// Keeps this much of each output, half from the start and half from the end. Default: 1 MiB; at most 64 MiB.
    pub fn keep_bytes(mut self, bytes: u32) -> Self {
        self.request.keep_bytes = bytes;
        self
    }

    /// Writes output that is too long to keep to a [file](super::Captured::spill) in the sandbox.
    pub fn spill(mut self) -> Self {
        self.request.spill = true;
        self
    }

    /// Calls this with each piece of output as it comes. A piece may end inside a character.
    pub fn on_output(mut self, on_output: impl FnMut(Channel, &[u8]) + Send + 'a) -> Self {
        self.request.live = true;
        self.on_output = Some(Box::new(on_output));
        self
    }

    /// Copies all of stdout to a writer as it comes. The command waits for a slow one.
    pub fn stdout_to(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.request.live = true;
        self.writers[Channel::Stdout as usize] = Some(Box::new(writer));
        self
    }

    /// Copies all of stderr to a writer as it comes.
    pub fn stderr_to(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.request.live = true;
        self.writers[Channel::Stderr as usize] = Some(Box::new(writer));
        self
    }

    async fn run(mut self) -> Result<ExecOutput> {
        check_command(&self.request.command)?;
        let mut operation = self.sandbox.begin().await?;
        let is_repeatable = self.stdin.is_none();
        let mut has_reconnected = false;
        let outcome = loop {
            let cause = match self.send_and_wait(&mut operation).await {
                Err(Error::Disconnected(cause)) => cause,
                outcome => break outcome?,
            };
            has_reconnected = true;
            operation.reconnect(cause.clone()).await?;
            if !is_repeatable {
                return Err(Error::Disconnected(format!(
                    "{cause}; the command's input was cut short"
                )));
            }
        };
        if has_reconnected && self.has_missed_output(&outcome) {
            let why = "the command has ended, but some of its output was lost";
            return Err(Error::Disconnected(why.into()));
        }
        Ok(output::exec_output(outcome, &self.request.command, &self.sandbox.instance))
    }

    /// A rejoin brings only the output that was kept, and a writer was promised all.
    fn has_missed_output(&self, outcome: &Outcome) -> bool {
        let [stdout, stderr] = self.writers.each_ref().map(Option::is_some);
        stdout && outcome.stdout.dropped > 0 || stderr && outcome.stderr.dropped > 0
    }

    /// Sends the command, or joins it, and follows it to its end.
    async fn send_and_wait(&mut self, operation: &mut Operation) -> Result<Outcome> {
        let deadline =
            self.request.timeout_ms.map(|timeout| Instant::now() + Duration::from_millis(timeout));
        let request = Request::Exec(self.request.clone());
        let started =
            operation.machine.stream(&request, Some(&operation.op_id), self.stdin.take()).await;
        drop(request);
        let mut events = match started {
            Ok(events) => events,
            Err(error) => return operation.finish(Err(error)).await,
        };
        // A rejoin begins with the kept output again.
        let mut repeated = self.passed.map(|passed| passed.min(self.request.keep_bytes as usize));
        loop {
            let event = match deadline.map(|deadline| deadline.max(Instant::now()) + GRACE) {
                Some(at) => timeout_at(at, events.next()).await.map_err(|_| unresponsive())?,
                None => events.next().await,
            };
            match event.unwrap_or(Err(Error::OutcomeUnknown)) {
                Ok(Reply::Output(channel, bytes)) => {
                    let known = repeated[channel as usize].min(bytes.len());
                    repeated[channel as usize] -= known;
                    if known < bytes.len() {
                        self.emit(output::channel(channel), &bytes[known..]).await?;
                    }
                }
                Ok(Reply::Exited(outcome)) => return operation.finish(Ok(outcome)).await,
                Ok(_) => return operation.finish(Err(operation.machine.unexpected_reply())).await,
                Err(error) => return operation.finish(Err(error)).await,
            }
        }
    }

    async fn emit(&mut self, channel: Channel, bytes: &[u8]) -> Result<()> {
        self.passed[channel as usize] = self.passed[channel as usize].saturating_add(bytes.len());
        if let Some(on_output) = &mut self.on_output {
            on_output(channel, bytes);
        }
        let Some(writer) = &mut self.writers[channel as usize] else { return Ok(()) };
        let written = async { writer.write_all(bytes).await.and(writer.flush().await) }.await;
        written.map_err(|error| {
            Error::Failed(format!("could not pass on the command's output: {error}"))
        })
    }
}

impl<'a> IntoFuture for Exec<'a> {
    type Output = Result<ExecOutput>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// Refuses what no sandbox could run, before one is started for it.
pub(super) fn check_command(command: &Command) -> Result<()> {
    let words = match &command.program {
        protocol::Program::Shell(text) => std::slice::from_ref(text),
        protocol::Program::Argv(arguments) => arguments,
    };
    let has_nul = words.iter().chain(&command.cwd).any(|text| text.contains('\0'));
    require(!words.is_empty(), || "the command has no program; give at least one argument".into())?;
    require(!has_nul, || {
        "the command or its `cwd` holds a NUL byte; send such data on stdin".into()
    })?;
    command.env.iter().try_for_each(|(name, value)| check_variable(name, value))
}
