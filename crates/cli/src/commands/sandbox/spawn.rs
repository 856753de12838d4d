//! Starts a command in the background, and gives it what is piped in.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use outboard::ErrorKind;
use outboard::sandbox::Network;
use tokio::task::spawn_blocking;

use super::exec::{Invocation, NO_SUCH_PROGRAM};
use super::note;
use super::reports::Made;
use crate::client::sandboxes::{Command, Exec, Handle, Sandboxes, find};
use crate::commands::stdin;
use crate::failure::Failure;
use crate::terminal;

/// Between offers of input to a process that has not yet read what it has.
const INPUT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Spawn {
    #[command(flatten)]
    invocation: Invocation,
    /// Leave stdin unread
    #[arg(short, long)]
    no_stdin: bool,
}

impl Spawn {
    pub(super) async fn run(self, all: &dyn Sandboxes, json: bool) -> Result<(), Failure> {
        let sandbox = find(all, &self.invocation.id).await?;
        require_program(&*sandbox, self.invocation.command()?).await?;
        let process = sandbox.spawn(self.invocation.command()?).await?;
        let id = process.id.clone();
        terminal::show(&Made(process), json)?;
        if let Some(sandbox) = sandbox.embedded()
            && let network = sandbox.info().await?.config.network
            && !matches!(network, Some(Network::None | Network::Direct))
        {
            note(
                "with no server, it reaches the web only while `exec` or `forward` runs; \
                 `outboard serve` lifts that",
            );
        }
        if self.no_stdin || io::stdin().is_terminal() {
            return Ok(());
        }
        pass_on_stdin(&*sandbox, &id).await
    }
}

/// A shell starts the process, so a missing program would only show in its log.
async fn require_program(sandbox: &dyn Handle, command: Command) -> Result<(), Failure> {
    let program = command.words.first().cloned().unwrap_or_default();
    let words = ["sh", "-c", r#"command -v -- "$0" || exit 127"#, &program].map(str::to_owned);
    let exec = Exec { command: Command { words: words.into(), ..command }, ..Exec::default() };
    let ended = sandbox.exec(exec, None).await?;
    ended.notes.iter().for_each(|text| note(text));
    if ended.exit_code == NO_SUCH_PROGRAM {
        note(&format!("there is no program {program:?}; for a shell, write -- sh -c 'COMMAND'"));
        return Err(Failure::silent(NO_SUCH_PROGRAM as u8));
    }
    Ok(())
}

async fn pass_on_stdin(sandbox: &dyn Handle, process: &str) -> Result<(), Failure> {
    if !spawn_blocking(stdin::speaks_soon).await.map_err(Failure::failed)? {
        let seconds = stdin::PATIENCE.as_secs();
        note(&format!("stdin was silent for {seconds} s, so it is skipped; -n skips it at once"));
        return Ok(());
    }
    let mut total = 0;
    loop {
        let bytes = spawn_blocking(stdin::read).await.map_err(Failure::failed)?;
        let bytes =
            bytes.map_err(|cause| Failure::failed(format!("cannot read stdin: {cause}")))?;
        // Without input, as from /dev/null, the process's own stays open: some servers exit at its end.
        if bytes.is_empty() && total == 0 {
            return Ok(());
        }
        loop {
            match sandbox.process_input(process, &bytes).await {
                Ok(()) => break,
                Err(error) if error.kind() == ErrorKind::TooLarge => {
                    tokio::time::sleep(INPUT_PAUSE).await;
                }
                Err(error) if bytes.is_empty() && error.kind() == ErrorKind::Invalid => break,
                Err(error) => {
                    return Err(Failure::failed(format!(
                        "some of stdin was not passed on: {error}"
                    )));
                }
            }
        }
        if bytes.is_empty() {
            note(&format!("the process was given {total} bytes from stdin; -n leaves it unread"));
            return Ok(());
        }
        total += bytes.len();
    }
}
