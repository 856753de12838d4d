//! One harness process for the length of a turn: starting or rejoining it, and carrying its bytes.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use outboard_api::Error;
use outboard_engine::{Prompt, TurnError};
use outboard_models::{Failure, Usage};
use outboard_runtime::Committed;
use outboard_sandbox::unstable::{
    Secrets, error_output, find_secrets, gateway_port, known_secrets, lossless, trim_output,
};
use outboard_sandbox::{self as sandbox, Awake, Process, Sandbox};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Services;
use crate::checkpoint::{Phase, Run};
use crate::gateway::{Admission, Allowance, Gateway};
use crate::program::MOUNT;
use crate::protocol::Variables;

/// The label of a harness's process, which is no background process of the session's.
pub const OWNER: &str = "harness";

/// What a shell exits with when it finds no such program.
pub(crate) const NOT_FOUND: i32 = 127;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Event {
    /// Output follows from the run's offset.
    Attached { run: Run, is_new: bool },
    /// The next bytes of its stdout.
    Output(Vec<u8>),
    /// What to mask in the output from here on.
    Secrets(Secrets),
    /// The process and its commands are gone, or unreachable.
    Died { exit_code: Option<i32>, cause: String },
    /// Ends the turn, with no restart.
    CannotStart(Error),
    /// The gateway asks whether the model may be called.
    MayCall {
        prompt: Prompt,
        max_output: u32,
        answer: oneshot::Sender<Result<Admission, TurnError>>,
    },
    /// The gateway has refused a request for this limit.
    Refused(TurnError),
    /// A model request is over.
    Used(Used),
    /// A model request has failed, and the gateway does not retry it.
    Failed(Failure),
}

/// What a request through the gateway has used.
pub(crate) struct Used {
    pub usage: Usage,
    /// Whether its reply came to an end.
    pub is_whole: bool,
    pub allowance: Option<Arc<Allowance>>,
}

pub(crate) enum ProcessCommand {
    /// The guest takes each operation only once.
    Send { operation: String, bytes: Vec<u8> },
    /// The guest may drop the output before this offset.
    Trim(u64),
}

pub(crate) struct Job {
    pub services: Arc<Services>,
    pub sandbox: String,
    pub pause: Duration,
    pub previous: Option<Run>,
    /// Whether the previous process has this turn's work, and so must be rejoined.
    pub is_engaged: bool,
    pub setup: String,
    pub script: (&'static str, Variables),
    pub instructions: String,
    pub spawn_operation: String,
    pub gateway: Gateway,
    /// Cancelled once the process has taken the turn's first message.
    pub has_begun: CancellationToken,
}

impl Job {
    /// Dropping it leaves the process running. `kill` gives the grace period after which it is stopped.
    pub(crate) async fn run(
        self,
        stored: Committed,
        commands: UnboundedReceiver<(Committed, ProcessCommand)>,
        kill: oneshot::Receiver<Duration>,
    ) -> Event {
        stored.wait().await;
        sleep(self.pause).await;
        let (sandbox, awake, run, is_new) = match self.attach().await {
            Ok(attached) => attached,
            Err(sandbox::Error::Detached) => pending().await,
            Err(error) => return failed_start(error),
        };
        if run.boot != awake.boot() {
            return sandbox_stopped();
        }
        let _ = self.gateway.events.send(Event::Attached { run: run.clone(), is_new });
        let process = sandbox.process(&run.process);
        let overdue = async {
            match kill.await {
                Ok(grace) => sleep(grace).await,
                Err(_) => pending().await,
            }
        };
        let start_timeout = self.services.providers.idle_timeout;
        let never_began = async {
            if timeout(start_timeout, self.has_begun.cancelled()).await.is_ok() {
                pending().await
            }
        };
        let send_commands = async {
            match send_commands(&sandbox, &run, commands).await {
                // It has exited, and the rest of its output is still to be read.
                Err(error) if error.is_bad_input() => sleep(STOP_TIMEOUT).await,
                outcome => outcome?,
            }
            Ok(None)
        };
        let outcome = tokio::select! {
            outcome = self.read(&process, run.offset) => outcome,
            outcome = send_commands => outcome,
            () = overdue => Ok(None),
            () = never_began => Ok(None),
            never = self.gateway.serve(&sandbox) => match never {},
        };
        if matches!(outcome, Err(sandbox::Error::Detached)) {
            return pending().await;
        }
        // Its commands have sessions of their own, and would outlive it.
        let _ = timeout(STOP_TIMEOUT, process.stop()).await;
        let errors = timeout(STOP_TIMEOUT, error_output(&process)).await;
        let errors = errors.ok().and_then(Result::ok).unwrap_or_default();
        let last = errors.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
        let last = known_secrets(&sandbox).mask(last);
        let last: String = last.chars().filter(|it| !it.is_control()).take(300).collect();
        let mut cause = match &outcome {
            Ok(Some(code)) => format!("it exited with code {code}"),
            Ok(None) if !self.has_begun.is_cancelled() => "it did not take its message".to_owned(),
            Ok(None) => "it was stopped".to_owned(),
            Err(error) => error.to_string(),
        };
        if !last.is_empty() {
            cause += &format!(", having printed {last:?}");
        }
        Event::Died { exit_code: outcome.ok().flatten(), cause }
    }

    async fn attach(&self) -> sandbox::Result<(Sandbox, Awake, Run, bool)> {
        let sandbox = self.services.sandboxes.get(&self.sandbox).await?;
        let awake = sandbox.wake().await?;
        let _ = self.gateway.events.send(Event::Secrets(find_secrets(&sandbox).await?));
        match self.previous.clone() {
            Some(run) if self.is_engaged => return Ok((sandbox, awake, run, false)),
            Some(run) if run.boot == awake.boot() => {
                let process = sandbox.process(&run.process);
                let is_reusable = run.phase == Phase::Resting && run.setup == self.setup;
                if is_reusable && process.info().await.is_ok_and(|info| info.running) {
                    return Ok((sandbox, awake, Run { phase: Phase::Offered, ..run }, false));
                }
                let _ = timeout(STOP_TIMEOUT, process.stop()).await;
            }
            _ => {}
        }
        let instructions = format!("{}/.outboard-instructions", sandbox.home().await?);
        sandbox.write_file(&instructions, self.instructions.clone()).await?;
        let (script, variables) = &self.script;
        let script = format!("PATH=\"{MOUNT}/bin:$PATH\"\n{script}");
        let mut spawn = (sandbox.once(&self.spawn_operation, awake.boot()).spawn(script))
            .env("INSTRUCTIONS", instructions)
            .env("GATEWAY", format!("http://127.0.0.1:{}", gateway_port(&awake)));
        for (name, value) in variables {
            spawn = spawn.env(*name, value);
        }
        let process = lossless(spawn.owner(OWNER).keeps_awake(false)).await?;
        let (boot, process) = (awake.boot().to_owned(), process.id().to_owned());
        let run =
            Run { boot, process, setup: self.setup.clone(), offset: 0, phase: Phase::Offered };
        Ok((sandbox, awake, run, true))
    }

    /// Ends with the exit code, if that is known.
    async fn read(&self, process: &Process, mut offset: u64) -> sandbox::Result<Option<i32>> {
        let (mut outputs, mut exit_code) = (process.follow(offset), None);
        while let Some(output) = outputs.next().await.transpose()? {
            // Once the sandbox has restarted, only the end of the log is left.
            if output.offset != offset {
                break;
            }
            (offset, exit_code) = (output.next_offset(), output.exit_code);
            let _ = self.gateway.events.send(Event::Output(output.bytes));
            // The supervisor takes each piece before it comes back here, so none pile up.
            tokio::task::yield_now().await;
        }
        Ok(exit_code)
    }
}

/// No command is sent before a process is attached, so a restart repeats nothing of this try.
fn failed_start(error: sandbox::Error) -> Event {
    match error {
        sandbox::Error::OutcomeUnknown => sandbox_stopped(),
        error => Event::CannotStart(error.into()),
    }
}

fn sandbox_stopped() -> Event {
    Event::Died { exit_code: None, cause: "its sandbox stopped".into() }
}

async fn send_commands(
    sandbox: &Sandbox,
    run: &Run,
    mut commands: UnboundedReceiver<(Committed, ProcessCommand)>,
) -> sandbox::Result<()> {
    while let Some((stored, command)) = commands.recv().await {
        stored.wait().await;
        match command {
            ProcessCommand::Send { operation, bytes } => {
                sandbox.once(&operation, &run.boot).process(&run.process).input(bytes).await?;
            }
            ProcessCommand::Trim(offset) => {
                trim_output(&sandbox.process(&run.process), offset).await?
            }
        }
    }
    pending().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_that_stops_at_the_start_is_a_death_and_one_that_cannot_start_is_not() {
        let stopped = failed_start(sandbox::Error::OutcomeUnknown);
        assert!(matches!(stopped, Event::Died { exit_code: None, .. }));
        let refused = failed_start(sandbox::Error::StartFailed("no such image".into()));
        assert!(matches!(refused, Event::CannotStart(_)));
    }
}
