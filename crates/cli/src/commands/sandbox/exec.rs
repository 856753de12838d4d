//! Runs a command as if it were this process: with its input, its output and its exit code.

use std::io;
use std::time::Duration;

use clap::Args;
use outboard::{Error, ErrorKind};
use tokio::io::AsyncWriteExt;

use super::note;
use super::outlet::Outlet;
use crate::client::sandboxes::{Command, Ended, Exec, Handle, Sink, Source};
use crate::commands::sandbox_flags::variables;
use crate::failure::Failure;
use crate::terminal::{self, figures};

/// The codes of timeout(1) and of shells.
const TIMED_OUT: u8 = 124;
const TERMINATED: u8 = 143;
const NOT_A_PROGRAM: i32 = 126;
pub(super) const NO_SUCH_PROGRAM: i32 = 127;

/// A command for a sandbox that exists.
#[derive(Args)]
pub(super) struct Invocation {
    pub id: String,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<String>,
    /// Start in this folder instead of the workspace
    #[arg(long, value_name = "PATH")]
    cwd: Option<String>,
    /// Set a variable, or pass on yours of that name (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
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

impl Invocation {
    pub(super) fn command(&self) -> Result<Command, Failure> {
        Ok(Command { words: self.words.clone(), cwd: self.cwd.clone(), env: variables(&self.env)? })
    }
}

impl ExecFlags {
    pub(super) async fn run(
        &self,
        sandbox: &dyn Handle,
        command: Command,
        json: bool,
    ) -> Result<(), Failure> {
        let is_shell_line = matches!(&command.words[..], [only] if only.contains(' '));
        let stdin = self.stdin();
        let (mut stdout, mut stderr) = (Outlet::stdout(), Outlet::stderr());
        let sinks = (!json).then_some((&mut stdout as Sink<'_>, &mut stderr as Sink<'_>));
        let outcome = sandbox.exec(Exec { command, timeout: self.timeout, stdin }, sinks).await;
        let _ = (stdout.shutdown().await, stderr.shutdown().await);
        let mut ended = match outcome {
            Ok(ended) => ended,
            Err(error) => match not_started(&error) {
                Some(ended) => ended,
                None => return Err(stderr.or_gone(stdout.or_gone(error.into()))),
            },
        };
        if is_shell_line && ended.exit_code == NO_SUCH_PROGRAM {
            ended
                .notes
                .push("no shell reads the command; for one, write -- sh -c 'COMMAND'".into());
        }
        if json {
            terminal::write_stdout(terminal::json_line(&ended)?.as_bytes())?;
        } else {
            self.explain(&ended);
        }
        match u8::try_from(ended.exit_code).unwrap_or(u8::MAX) {
            _ if ended.timed_out => Err(Failure::silent(TIMED_OUT)),
            // It may have caught the signal and exited with 0, but it has not finished.
            0 if ended.interrupted => Err(Failure::silent(TERMINATED)),
            0 => Ok(()),
            code => Err(Failure::silent(code)),
        }
    }

    /// A background job that read the keyboard would be stopped.
    fn stdin(&self) -> Option<Source> {
        let is_background = || {
            let foreground = rustix::termios::tcgetpgrp(io::stdin());
            foreground.is_ok_and(|group| group != rustix::process::getpgrp())
        };
        let is_keyboard = io::IsTerminal::is_terminal(&io::stdin());
        let is_left = self.no_stdin || (is_keyboard && is_background());
        (!is_left).then(|| Box::new(tokio::io::stdin()) as Source)
    }

    fn explain(&self, ended: &Ended) {
        ended.notes.iter().for_each(|text| note(text));
        if let Some(limit) = self.timeout.filter(|_| ended.timed_out) {
            let limit = figures::duration(limit);
            note(&format!("the command was stopped after {limit}; raise --timeout"));
        }
        if ended.interrupted {
            note("the command was stopped from outside, as by `outboard sandbox sleep`");
        }
    }
}

/// The end that a shell gives a program that it cannot start. Through a server there is one in between.
fn not_started(error: &Error) -> Option<Ended> {
    let why = error.to_string();
    let is_program = why.starts_with("there is no program") || why.starts_with("cannot run");
    let exit_code =
        if error.kind() == ErrorKind::NotFound { NO_SUCH_PROGRAM } else { NOT_A_PROGRAM };
    is_program.then(|| Ended { exit_code, notes: vec![why], ..Ended::default() })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let time = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a number of seconds above 0")
}
