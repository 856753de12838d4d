//! The command line: a module for each command.

mod agent_flags;
mod chat;
mod completions;
mod delete;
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

use clap::{Parser, Subcommand};

use crate::failure::Failure;
use crate::settings::{Flags, Settings};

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
    Completions(completions::Completions),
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
        let settings = || Settings::load(&self.flags);
        match self.command {
            Command::Run(run) => run.run(settings()?).await,
            Command::Chat(chat) => chat.run(settings()?).await,
            Command::Sessions(sessions) => sessions.run(settings()?).await,
            Command::Demo(_) if self.flags.are_given() => Err(Failure::usage(
                "the demo has settings and a data folder of its own; leave out those flags",
            )),
            Command::Demo(demo) => demo.run().await,
            // OUTBOARD_URL is ignored, since a shell may have it set for the server's clients.
            Command::Serve(_) if self.flags.has_url() => Err(Failure::usage(
                "--url names a server to be a client of; to say where this one listens, use --listen HOST:PORT",
            )),
            Command::Serve(serve) => serve.run(settings()?).await,
            Command::Sandbox(sandbox) => sandbox.run(settings()?).await,
            Command::Mcp(mcp) => mcp.run(settings()?).await,
            Command::Store(store) => store.run(settings()?).await,
            Command::Doctor(doctor) => doctor.run(settings()).await,
            Command::Completions(completions) => completions.run(),
        }
    }
}

/// Reads a flag's value as the API would, so that an error suggests the nearest valid one.
fn parse_value<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, outboard_client::Error> {
    outboard_client::from_json(text.into())
}
