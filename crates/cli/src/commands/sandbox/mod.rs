//! `outboard sandbox`.

mod exec;
mod files;
mod forward;
mod outlet;
mod reports;
mod spawn;
mod unknown;

use std::num::NonZeroU16;

use clap::{Args, Subcommand};
use tokio::io::AsyncWriteExt;

use self::exec::{ExecFlags, Invocation};
use self::outlet::Outlet;
use self::reports::{Listing, Log, Made};
use super::deleted::delete_all;
use super::sandbox_flags::{ChangeableFlags, SandboxFlags};
use crate::client::sandboxes::{self, Command, Sandboxes, find};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{self, Style};
use crate::turn::Interrupt;

#[derive(Args)]
pub(crate) struct Sandbox {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command in a fresh sandbox, which is removed afterwards
    Run {
        /// The program and its arguments, which no shell reads
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        words: Vec<String>,
        /// Start in this folder instead of the workspace
        #[arg(long, value_name = "PATH")]
        cwd: Option<String>,
        #[command(flatten)]
        flags: ExecFlags,
        #[command(flatten)]
        sandbox: SandboxFlags,
    },
    /// Make a sandbox that is kept, and print its id; it starts when it is first used
    Create(SandboxFlags),
    /// Change a sandbox's caps, network or variables
    Update {
        id: String,
        #[command(flatten)]
        flags: ChangeableFlags,
    },
    /// List sandboxes, those of sessions too, oldest first
    #[command(alias = "ls")]
    List,
    /// Run a command in a sandbox, and pass on its input, output and exit code
    Exec {
        #[command(flatten)]
        invocation: Invocation,
        #[command(flatten)]
        flags: ExecFlags,
    },
    /// Start a command in the background, and print its process id
    Spawn(spawn::Spawn),
    /// List a sandbox's background processes
    Ps { id: String },
    /// Print what a background process has written
    Logs { id: String, process: String },
    /// End a background process and its children
    Stop { id: String, process: String },
    /// Copy a file into a sandbox
    Put(files::Put),
    /// Copy a file out of a sandbox
    Get(files::Get),
    /// Open a port of a sandbox on this machine, and print its URL
    Forward {
        id: String,
        /// The port in the sandbox
        port: NonZeroU16,
        /// Listen on this port of 127.0.0.1 instead of a free one
        #[arg(long, value_name = "PORT")]
        to: Option<u16>,
    },
    /// End a sandbox's processes, and keep its workspace and home folder
    Sleep { id: String },
    /// Delete sandboxes and their files; a --dir is never touched
    #[command(alias = "rm")]
    Delete {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// List, adopt or delete the sandboxes that a restore, a copy or a move has parted from the store
    Unknown(unknown::Unknown),
}

impl Sandbox {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        let interrupt = Interrupt::listen()?;
        let opened = sandboxes::open(&settings).await?;
        let cancelled = || Err(Failure::silent(Failure::CANCELLED));
        let mut temporary = None;
        let work = self.act(&*opened, &settings, &mut temporary);
        let mut outcome = interrupt.unless(work).await.unwrap_or_else(cancelled);
        terminal::clear_status();
        if let Some(sandbox) = temporary {
            outcome = sandboxes::remove(&*sandbox, outcome).await;
        }
        opened.close().await;
        outcome
    }

    /// A sandbox that is left in `temporary` is removed however this ends.
    async fn act(
        self,
        all: &dyn Sandboxes,
        settings: &Settings,
        temporary: &mut Option<Box<dyn sandboxes::Handle>>,
    ) -> Result<(), Failure> {
        let json = self.json;
        match self.action {
            Action::Run { words, cwd, flags, sandbox } => {
                let sandbox = temporary.insert(all.temporary(sandbox.config(settings)?).await?);
                let command = Command { words, cwd, ..Command::default() };
                let outcome = flags.run(&**sandbox, command, json).await;
                for daemon in sandbox.daemons().await.unwrap_or_default() {
                    note(&format!(
                        "`{}` is still running, and ends with the sandbox; \
                         to keep it, use `outboard sandbox create` and `spawn`",
                        terminal::fit(&daemon, 200)
                    ));
                }
                outcome
            }
            Action::Create(flags) => {
                terminal::show(&Made(all.create(flags.config(settings)?).await?), json)
            }
            Action::List => terminal::show(&Listing { data: all.list().await? }, json),
            Action::Exec { invocation, flags } => {
                flags.run(&*find(all, &invocation.id).await?, invocation.command()?, json).await
            }
            Action::Unknown(unknown) => unknown.run(all, json).await,
            Action::Spawn(spawn) => spawn.run(all, json).await,
            Action::Ps { id } => {
                terminal::show(&Listing { data: find(all, &id).await?.processes().await? }, json)
            }
            Action::Logs { id, process } => {
                let output = find(all, &id).await?.process_output(checked(&process)?).await?;
                if output.dropped > 0 {
                    note(&format!("the first {} bytes are no longer kept", output.dropped));
                }
                if json {
                    return terminal::show(&Log::of(&output.bytes), json);
                }
                let mut stdout = Outlet::stdout();
                let written = stdout.write_all(&output.bytes).await.and(stdout.shutdown().await);
                written.map_err(|cause| stdout.or_gone(Failure::failed(format!("stdout: {cause}"))))
            }
            Action::Stop { id, process } => {
                terminal::show(&find(all, &id).await?.stop_process(checked(&process)?).await?, json)
            }
            Action::Put(put) => put.run(all, json).await,
            Action::Get(get) => get.run(all, json).await,
            Action::Forward { id, port, to } => {
                forward::run(&*find(all, &id).await?, port.get(), to, json).await?;
                if settings.has_distant_server() {
                    note("the port is opened on the server's machine, and not on this one");
                }
                Ok(())
            }
            Action::Update { id, flags } => {
                terminal::show(&find(all, &id).await?.update(flags.update()?).await?, json)
            }
            Action::Sleep { id } => terminal::show(&find(all, &id).await?.sleep().await?, json),
            Action::Delete { ids } => {
                // A mistyped id is found before anything is deleted.
                let mut deleted = Vec::new();
                for name in &ids {
                    let id = find(all, name).await?.id().to_owned();
                    deleted.extend((!deleted.contains(&id)).then_some(id));
                }
                delete_all(&deleted, json, async |id: &str| all.delete(id).await).await
            }
        }
    }
}

fn checked(process: &str) -> Result<&str, Failure> {
    Some(process.trim()).filter(|id| crate::client::is_id(id)).ok_or_else(|| {
        Failure::usage(format!("there is no process {process:?}; `outboard sandbox ps` shows them"))
    })
}

/// A line on stderr that is ours, and not the command's.
fn note(text: &str) {
    let label = Style::WARN.on_stderr("outboard:");
    terminal::write_stderr(&format!("{label} {}\n", terminal::plain(text)));
}
