//! Runs a command as if it were this process: with its input, its output and its exit code.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use outboard_client::sandbox::{ExecOutput, Sandbox};
use outboard_client::{Error, ErrorCode};

use super::note;
use super::output::Output;
use crate::backend::Backend;
use crate::commands::sandbox_flags::variables;
use crate::failure::Failure;
use crate::terminal::{self, format};

/// The codes of timeout(1) and of shells.
const TIMED_OUT: u8 = 124;
const TERMINATED: u8 = 143;
const NOT_A_PROGRAM: i32 = 126;
pub(super) const NO_SUCH_PROGRAM: i32 = 127;

#[derive(Args)]
pub(super) struct CommandLine {
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub words: Vec<String>,
    /// Start in this folder instead of the workspace
    #[arg(long, value_name = "PATH")]
    pub cwd: Option<String>,
}

// A command for a sandbox that exists.
#[derive(Args)]
pub(super) struct Invocation {
    pub id: String,
    #[command(flatten)]
    pub command: CommandLine,
    /// Set a variable, or pass on yours of that name (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
}

#[derive(Args)]
pub(super) struct ExecFlags {
    /// Stop the command after this long, and exit with 124 [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Give the command no input, and leave stdin unread
    #[arg(short, long)]
    no_stdin: bool,
}

impl ExecFlags {
    pub(super) async fn run(
        &self,
        backend: &Backend,
        sandbox: &Sandbox,
        CommandLine { words, cwd }: &CommandLine,
        env: &[String],
        json: bool,
    ) -> Result<(), Failure> {
        let (env, mut stdout, mut stderr) = (variables(env)?, Output::stdout(), Output::stderr());
        // The client's `Exec` and the library's have the same methods, but no trait in common.
        macro_rules! exec_in {
            ($sandbox:expr) => {{
                let mut exec =
                    $sandbox.exec_args(words).timeout(self.timeout.unwrap_or(Duration::MAX));
                exec = cwd.iter().fold(exec, |exec, cwd| exec.cwd(cwd));
                exec = env.iter().fold(exec, |exec, (name, value)| exec.env(name, value));
                if !self.no_stdin && !is_background_job() {
                    exec = exec.stdin_from(tokio::io::stdin());
                }
                if json { exec } else { exec.stdout_to(stdout.writer()).stderr_to(stderr.writer()) }
            }};
        }
        let outcome = match &backend.local {
            None => exec_in!(sandbox).await,
            // The API would wrap every byte in base64 and JSON, which slows a pipe.
            Some(outboard) => {
                let local = outboard.sandboxes().get(sandbox.id()).await?;
                let outcome = exec_in!(local).await.map_err(Error::from);
                outcome.map(|mut output| {
                    outboard.add_sandbox_warnings(sandbox.id(), &mut output.notes);
                    output.into()
                })
            }
        };
        stdout.finish().await;
        stderr.finish().await;
        let mut output = outcome
            .or_else(as_shell_failure)
            .map_err(|error| stderr.unless_broken_pipe(stdout.unless_broken_pipe(error.into())))?;
        if output.exit_code == NO_SUCH_PROGRAM && matches!(&words[..], [it] if it.contains(' ')) {
            let advice = "no shell reads the command; for one, write -- sh -c 'COMMAND'";
            output.notes.push(advice.into());
        }
        if json {
            terminal::print_json(&output)?;
        } else {
            self.explain(&output);
        }
        match u8::try_from(output.exit_code).unwrap_or(u8::MAX) {
            _ if output.timed_out => Err(Failure::silent(TIMED_OUT)),
            // It may have caught the signal and exited with 0, but it has not finished.
            0 if output.interrupted => Err(Failure::silent(TERMINATED)),
            0 => Ok(()),
            code => Err(Failure::silent(code)),
        }
    }

    fn explain(&self, output: &ExecOutput) {
        output.notes.iter().for_each(|text| note(text));
        if let Some(limit) = self.timeout.filter(|_| output.timed_out).map(format::duration) {
            note(&format!("the command was stopped after {limit}; raise --timeout"));
        }
        if output.interrupted {
            note("the command was stopped from outside, as by `outboard sandbox sleep`");
        }
    }
}

/// The system stops a background job that reads from the terminal.
fn is_background_job() -> bool {
    let foreground = rustix::termios::tcgetpgrp(io::stdin());
    io::stdin().is_terminal() && foreground.is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Gives a program that cannot start the exit code that a shell would.
fn as_shell_failure(error: Error) -> Result<ExecOutput, Error> {
    // A wrong --cwd has the same codes, so only the message shows that the program is at fault.
    let message = error.to_string();
    if !message.starts_with("there is no program") && !message.starts_with("cannot run") {
        return Err(error);
    }
    let mut output = ExecOutput::default();
    output.notes.push(message);
    output.exit_code = match error.error_code() {
        ErrorCode::FileNotFound => NO_SUCH_PROGRAM,
        _ => NOT_A_PROGRAM,
    };
    Ok(output)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let time = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a number of seconds above 0")
}
