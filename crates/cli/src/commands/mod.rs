//! The command line: a module for each command.

mod agent_flags;
mod chat;
mod demo;
mod doctor;
mod mcp;
mod run;
mod sandbox;
mod sandbox_flags;
mod serve;
mod sessions;
mod stdin;
mod store;
mod workspace;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use outboard_client::Error;
use serde_json::json;

use crate::failure::Failure;
use crate::settings::{Flags, Settings};
use crate::terminal;

/// The most that a session takes in one message.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// Agents that answer at once, and start a sandbox only when a tool needs one.
#[derive(Parser)]
#[command(name = "outboard", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

const AFTER_HELP: &str = "New here? `outboard demo` needs no key and takes a few seconds.";

// Only the flags of the command that is run are built.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Ask an agent something, and see its turn through
    Run(Box<run::Run>),
    /// Talk with an agent, and steer it while it works
    Chat(Box<chat::Chat>),
    /// List, read, diff, push, fork and delete sessions
    Sessions(sessions::Sessions),
    /// Run commands, copy files and open ports in sandboxes, with no agent
    Sandbox(Box<sandbox::Sandbox>),
    /// Serve a sandbox's tools to an MCP client, on stdio
    Mcp(Box<mcp::Mcp>),
    /// See Outboard at work, with a scripted model and no key
    Demo(demo::Demo),
    /// Serve the HTTP API and the web console
    Serve(serve::Serve),
    /// Move sessions from SQLite to PostgreSQL
    Store(store::Store),
    /// Check keys, settings and sandboxes, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Print a shell's completion script
    #[command(after_help = "Example: source <(outboard completions bash)")]
    Completions {
        /// By default, the one in $SHELL
        shell: Option<Shell>,
    },
}

impl Cli {
    /// Whether the command runs for a long time, on every core, with logs as its output.
    pub(crate) fn is_service(&self) -> bool {
        matches!(self.command, Command::Serve(_))
    }

    /// Whether its stderr is that of another program, which wants no line for each request.
    pub(crate) fn is_private_server(&self) -> bool {
        matches!(&self.command, Command::Serve(serve) if serve.private)
    }

    pub(crate) async fn run(self) -> Result<(), Failure> {
        let (has_flags, has_url) = (!self.flags.as_typed().is_empty(), self.flags.url.is_some());
        let settings = || Settings::load(self.flags);
        match self.command {
            Command::Run(run) => run.run(settings()?).await,
            Command::Chat(chat) => chat.run(settings()?).await,
            Command::Sessions(sessions) => sessions.run(settings()?).await,
            Command::Demo(_) if has_flags => Err(Failure::usage(
                "the demo has settings and a data folder of its own; leave out those flags",
            )),
            Command::Demo(demo) => demo.run().await,
            // OUTBOARD_URL is ignored, since a shell may have it set for the server's clients.
            Command::Serve(_) if has_url => Err(Failure::usage(
                "--url names a server to be a client of; to say where this one listens, use --listen HOST:PORT",
            )),
            Command::Serve(serve) => serve.run(settings()?).await,
            Command::Sandbox(sandbox) => sandbox.run(settings()?).await,
            Command::Mcp(mcp) => mcp.run(settings()?).await,
            Command::Store(store) => store.run(settings()?).await,
            Command::Doctor(doctor) => doctor.run(settings()).await,
            Command::Completions { shell } => print_completions(shell),
        }
    }
}

fn print_completions(shell: Option<Shell>) -> Result<(), Failure> {
    let unknown = || Failure::usage("name the shell: bash, elvish, fish, powershell or zsh");
    let (shell, mut script) = (shell.or_else(Shell::from_env).ok_or_else(unknown)?, Vec::new());
    clap_complete::generate(shell, &mut Cli::command(), "outboard", &mut script);
    terminal::write_stdout(&script)
}

/// Reads a flag's value as the API would, so that an error suggests the nearest valid one.
fn parse_value<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Error> {
    outboard_client::from_json(text.into())
}

/// Deletes sessions or sandboxes in order, each once. If one fails, those before it are still reported.
async fn delete_all(
    ids: &[String],
    json: bool,
    delete: impl AsyncFn(&str) -> Result<(), Error>,
) -> Result<(), Failure> {
    let (mut deleted, mut outcome) = (Vec::new(), Ok(()));
    for id in ids {
        if outcome.is_ok() && !deleted.contains(&id) {
            outcome = delete(id).await.map(|()| deleted.push(id));
        }
    }
    if !deleted.is_empty() {
        let text: String = deleted.iter().map(|id| format!("Deleted {id}.\n")).collect();
        terminal::show(json, &json!({"deleted": deleted}), text.trim_end())?;
    }
    Ok(outcome?)
}
