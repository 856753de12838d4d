//! Runs a command as if it were this process: with its input, its output and its exit code.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use outboard_client::sandbox::{Exec, ExecOutput, Sandbox};
use outboard_client::{Error, ErrorCode};
use tokio::io::AsyncWriteExt;

use super::note;
use super::output::Output;
use crate::backend::Backend;
use crate::commands::sandbox_flags::variables;
use crate::failure::Failure;
use crate::shell_word::shell_word;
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

impl CommandLine {
    /// The words, quoted so that a shell reads nothing into them.
    pub(super) fn quoted(&self) -> String {
        Vec::from_iter(self.words.iter().map(|word| shell_word(word))).join(" ")
    }

    pub(super) fn exec<'a>(&self, backend: &Backend, sandbox: &Sandbox) -> Exec<'a> {
        // A server may be older than this command, and take only a line for its shell.
        let exec = match backend.is_server() {
            true => sandbox.exec(&self.quoted()),
            false => sandbox.exec_args(&self.words),
        };
        self.cwd.iter().fold(exec.no_timeout(), |exec, cwd| exec.cwd(cwd))
    }
}

impl Invocation {
    pub(super) fn with_env<'a>(&self, exec: Exec<'a>) -> Result<Exec<'a>, Failure> {
        Ok(variables(&self.env)?.iter().fold(exec, |exec, (name, value)| exec.env(name, value)))
    }
}

impl ExecFlags {
    pub(super) async fn run(
        &self,
        exec: Exec<'static>,
        command: &CommandLine,
        json: bool,
    ) -> Result<(), Failure> {
        let (mut stdout, mut stderr) = (Output::stdout(), Output::stderr());
        let mut exec = self.timeout.into_iter().fold(exec, Exec::timeout);
        if !self.no_stdin && !is_background_job() {
            exec = exec.stdin_from(tokio::io::stdin());
        }
        let exec = if json { exec } else { exec.stdout_to(&mut stdout).stderr_to(&mut stderr) };
        let outcome = exec.await.or_else(as_shell_failure);
        let _ = (stdout.shutdown().await, stderr.shutdown().await);
        let mut output = outcome
            .map_err(|error| stderr.unless_broken_pipe(stdout.unless_broken_pipe(error.into())))?;
        if output.exit_code == NO_SUCH_PROGRAM
            && matches!(&command.words[..], [it] if it.contains(' '))
        {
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
