//! `outboard sandbox`.

mod exec;
mod files;
mod forward;
mod output;
mod spawn;
mod temporary;
mod unknown;

use std::num::NonZeroU16;

use clap::{Args, Subcommand};
use outboard_client::sandbox::{Kind, Process, SandboxInfo};
use parking_lot::Mutex;
use serde_json::json;

use self::exec::{CommandLine, ExecFlags, Invocation};
pub(super) use self::temporary::TemporarySandbox;
use super::delete_all;
use super::sandbox_flags::{ChangeableFlags, SandboxFlags};
use crate::backend::{Backend, is_id};
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::settings::Settings;
use crate::terminal::{self, Line, Screen, Style, format};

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
        #[command(flatten)]
        command: CommandLine,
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
        let backend = open_backend(&settings).await?;
        let mut temporary = None;
        let work = self.action.run(&backend, &settings, self.json, &mut temporary);
        let mut outcome = interrupt.abortable(work).await.flatten();
        terminal::clear_status();
        if let Some(temporary) = temporary {
            outcome = temporary.remove(outcome).await;
        }
        backend.sweep_and_close().await;
        outcome
    }
}

impl Action {
    /// A sandbox that is left in `temporary` is removed however this ends.
    async fn run(
        self,
        backend: &Backend,
        settings: &Settings,
        json: bool,
        temporary: &mut Option<TemporarySandbox>,
    ) -> Result<(), Failure> {
        let sandboxes = backend.client.sandboxes();
        let show_state = |info: SandboxInfo| {
            terminal::show(json, &info, &format!("{}: {}", info.id, info.state))
        };
        match self {
            Self::Run { command, flags, sandbox } => {
                let made = TemporarySandbox::create(backend, sandbox.config(settings)?).await?;
                let sandbox = &temporary.insert(made).sandbox;
                let outcome = flags.run(backend, sandbox, &command, &[], json).await;
                for daemon in sandbox.daemons().await.unwrap_or_default() {
                    note(&format!(
                        "`{}` is still running, and ends with the sandbox; \
                         to keep it, use `outboard sandbox create` and `spawn`",
                        terminal::fit(&daemon, 200)
                    ));
                }
                outcome
            }
            Self::Create(flags) => {
                let config = flags.config(settings)?;
                if let Some(outboard) = &backend.local
                    && config.kind.unwrap_or(outboard.sandboxes().default_kind()) == Kind::Memory
                {
                    return Err(Failure::usage(
                        "a memory sandbox ends with its process; \
                         use `outboard sandbox run`, or keep it in `outboard serve`",
                    ));
                }
                let info = sandboxes.create(config).await?.info().await?;
                terminal::show(json, &info, &info.id)
            }
            Self::List => list(backend, json).await,
            Self::Exec { invocation: Invocation { id, command, env }, flags } => {
                flags.run(backend, &backend.find_sandbox(&id).await?, &command, &env, json).await
            }
            Self::Unknown(unknown) => unknown.run(&sandboxes, json).await,
            Self::Spawn(spawn) => spawn.run(backend, json).await,
            Self::Ps { id } => {
                let all = backend.find_sandbox(&id).await?.processes().await?;
                if json || all.is_empty() {
                    return terminal::show(json, &json!({"data": all}), "No processes.");
                }
                let rows =
                    all.iter().map(|it| [it.id.clone(), format::process(it), it.command.clone()]);
                terminal::print_table(["ID", "STATUS", "COMMAND"], rows)
            }
            Self::Logs { id, process } => {
                let log = find_process(backend, &id, &process).await?.output(0).await?;
                if log.offset > 0 {
                    note(&format!("the first {} bytes are no longer kept", log.offset));
                }
                if json {
                    return terminal::print_json(&json!({"output": log.text()}));
                }
                output::copy_to_stdout(&log.bytes[..], "stdout").await
            }
            Self::Stop { id, process } => {
                let info = find_process(backend, &id, &process).await?.stop().await?;
                terminal::show(json, &info, &format!("{}: {}", info.id, format::process(&info)))
            }
            Self::Put(put) => put.run(backend, json).await,
            Self::Get(get) => get.run(backend, json).await,
            Self::Forward { id, port, to } => {
                forward::run(backend, &id, port.get(), to, json).await?;
                if settings.has_remote_server() {
                    note("the port is opened on the server's machine, and not on this one");
                }
                Ok(())
            }
            Self::Update { id, flags } => {
                show_state(backend.find_sandbox(&id).await?.update(flags.update()?).await?)
            }
            Self::Sleep { id } => show_state(backend.find_sandbox(&id).await?.sleep().await?),
            Self::Delete { mut ids } => {
                // A mistyped id is found before anything is deleted.
                for id in &mut ids {
                    *id = backend.find_sandbox(id).await?.id().to_owned();
                }
                delete_all(&ids, json, async |id: &str| sandboxes.get(id).delete().await).await
            }
        }
    }
}

/// A backend that shows the progress of slow starts on stderr.
pub(super) async fn open_backend(settings: &Settings) -> Result<Backend, Failure> {
    let shown = Mutex::new((Screen::default(), String::new()));
    let opening = Backend::open(settings, move |progress| {
        let (screen, activity) = &mut *shown.lock();
        if *activity != progress.activity {
            activity.clone_from(&progress.activity);
            screen.line(&Line::note(activity));
        }
        if progress.bytes.is_some() {
            screen.status(&format::progress(progress));
        }
    });
    opening.await
}

async fn list(backend: &Backend, json: bool) -> Result<(), Failure> {
    // Otherwise one that has stopped by itself would be listed as awake.
    if let Some(outboard) = &backend.local {
        outboard.sandboxes().sweep().await?;
    }
    let all = backend.client.sandboxes().list().await?;
    if json || all.is_empty() {
        return terminal::show(json, &json!({"data": all}), "No sandboxes.");
    }
    let rows = all.into_iter().map(|info| {
        let created = format::ago(info.created_at.elapsed().unwrap_or_default());
        let image = info.config.image.unwrap_or_else(|| "-".into());
        [info.id, info.kind.to_string(), info.state.to_string(), created, image, info.workspace]
    });
    terminal::print_table(["ID", "KIND", "STATE", "CREATED", "IMAGE", "WORKSPACE"], rows)
}

async fn find_process(backend: &Backend, sandbox: &str, id: &str) -> Result<Process, Failure> {
    let sandbox = backend.find_sandbox(sandbox).await?;
    let unknown = format!("there is no process {id:?}; `outboard sandbox ps` shows them");
    if is_id(id.trim()) { Ok(sandbox.process(id.trim())) } else { Err(Failure::usage(unknown)) }
}

/// A line on stderr that is ours, and not the command's.
fn note(text: &str) {
    let label = Style::WARN.on_stderr("outboard:");
    terminal::write_stderr(&format!("{label} {}\n", terminal::plain(text)));
}
