//! Starts a command in the background, and gives it what is piped in.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use outboard_client::ErrorKind;
use outboard_client::sandbox::{Network, Process};
use tokio::task::spawn_blocking;

use super::exec::{CommandLine, Invocation, NO_SUCH_PROGRAM};
use super::note;
use crate::backend::Backend;
use crate::commands::sandbox_flags::variables;
use crate::commands::stdin;
use crate::failure::Failure;
use crate::shell_word::shell_word;
use crate::terminal;

/// The pause before input is offered again to a process whose buffer is full.
const INPUT_RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Spawn {
    #[command(flatten)]
    invocation: Invocation,
    /// Leave stdin unread
    #[arg(short, long)]
    no_stdin: bool,
}

impl Spawn {
    pub(super) async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        let Invocation { id, command: CommandLine { words, cwd }, env } = &self.invocation;
        let (sandbox, env) = (backend.find_sandbox(id).await?, variables(env)?);
        // A shell starts the process, so a missing program would only show in its log.
        let program = &words[0];
        let mut probe =
            sandbox.exec_args(["sh", "-c", r#"command -v -- "$0" || exit 127"#, program]);
        let mut spawn =
            sandbox.spawn(&Vec::from_iter(words.iter().map(|it| shell_word(it))).join(" "));
        if let Some(cwd) = cwd {
            (probe, spawn) = (probe.cwd(cwd), spawn.cwd(cwd));
        }
        for (name, value) in &env {
            (probe, spawn) = (probe.env(name, value), spawn.env(name, value));
        }
        let probed = probe.await?;
        probed.notes.iter().for_each(|text| note(text));
        if probed.exit_code == NO_SUCH_PROGRAM {
            note(&format!(
                "there is no program {program:?}; for a shell, write -- sh -c 'COMMAND'"
            ));
            return Err(Failure::silent(NO_SUCH_PROGRAM as u8));
        }

        let process = spawn.await?;
        terminal::show(json, &process.info().await?, process.id())?;
        let uses_proxy = |network| !matches!(network, Some(Network::None | Network::Direct));
        if !backend.is_server() && uses_proxy(sandbox.info().await?.config.network) {
            note(
                "with no server, it reaches the web only while `exec` or `forward` runs; \
                 `outboard serve` lifts that",
            );
        }
        if self.no_stdin || io::stdin().is_terminal() { Ok(()) } else { send_stdin(&process).await }
    }
}

async fn send_stdin(process: &Process) -> Result<(), Failure> {
    if !spawn_blocking(stdin::becomes_readable).await.map_err(Failure::failed)? {
        let seconds = stdin::TIMEOUT.as_secs();
        note(&format!("stdin was silent for {seconds} s, so it is skipped; -n skips it at once"));
        return Ok(());
    }
    let incomplete = |error| Failure::failed(format!("some of stdin was not passed on: {error}"));
    let mut total = 0;
    loop {
        let bytes = spawn_blocking(stdin::read).await.map_err(Failure::failed)?;
        let bytes =
            bytes.map_err(|cause| Failure::failed(format!("cannot read stdin: {cause}")))?;
        if bytes.is_empty() {
            break;
        }
        while let Err(error) = process.input(&bytes).await {
            if error.kind() != ErrorKind::TooLarge {
                return Err(incomplete(error));
            }
            tokio::time::sleep(INPUT_RETRY_PAUSE).await;
        }
        total += bytes.len();
    }
    // With no input, as from /dev/null, the process's stdin stays open, since some servers exit at its end.
    if total > 0 {
        match process.close_input().await {
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(incomplete(error)),
            _ => note(&format!(
                "the process was given {total} bytes from stdin; -n leaves it unread"
            )),
        }
    }
    Ok(())
}
