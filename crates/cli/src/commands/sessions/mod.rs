//! `outboard sessions`.

mod list;
mod show;
mod work;

use clap::{Args, Subcommand};
use outboard::sandbox::{Kind, SandboxConfig, State};
use outboard::{ErrorKind, SessionInfo, SessionUpdate, Status};
use serde::Serialize;

use super::deleted::delete_all;
use crate::client::{self, Client, Leave, last};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{self, Report};

#[derive(Args)]
#[command(after_help = "Wherever an ID is wanted, `last` means the newest session.")]
pub(crate) struct Sessions {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List sessions, newest first
    #[command(alias = "ls")]
    List(list::List),
    /// Show where a session stands, and its conversation
    Show(show::Show),
    /// Print a session's changes to its files, as a patch that `git apply` takes
    Diff { id: String },
    /// Push a session's work to a branch of its repository, never by force
    Push {
        id: String,
        /// The branch to make or advance
        #[arg(short, long)]
        branch: String,
        /// The message of the commit that takes what is uncommitted
        #[arg(short, long)]
        message: Option<String>,
        /// First give the session the token in OUTBOARD_REPO_TOKEN
        #[arg(long)]
        new_token: bool,
    },
    /// Copy a session, with its files, and print the copy's id
    Fork {
        id: String,
        /// Give the copy another kind of sandbox
        #[arg(long, value_name = "KIND")]
        sandbox: Option<Kind>,
        /// Give the copy another image
        #[arg(long)]
        image: Option<String>,
    },
    /// Delete sessions with their subagents and sandboxes; a --dir is never touched
    #[command(alias = "rm")]
    Delete {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

impl Sessions {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        let client = client::open(&settings).await?;
        let mut leave = Leave::AsTheyAre;
        let outcome = self.act(&*client, &mut leave).await;
        client.close(leave).await;
        outcome
    }

    async fn act(self, client: &dyn Client, leave: &mut Leave) -> Result<(), Failure> {
        // For the actions that wake the sandbox. One that was awake may run a turn's commands or a server.
        let mut waking = async |name: &str| {
            let info = client::find(client, name).await?;
            if info.status != Status::Running && info.sandbox.state != State::Awake {
                *leave = Leave::Asleep;
            }
            Ok::<_, Failure>(info.id)
        };
        match self.action {
            Action::List(list) => terminal::show(&list.fetch(client).await?, self.json),
            Action::Show(show) => terminal::show(&show.fetch(client).await?, self.json),
            Action::Diff { id } => {
                work::show_diff(client.diff(&waking(&id).await?).await?, self.json)
            }
            Action::Push { id, branch, message, new_token } => {
                let id = waking(&id).await?;
                let pushed =
                    work::push(client, &id, &branch, message.as_deref(), new_token).await?;
                work::show_push(branch, pushed, self.json)
            }
            Action::Fork { id, sandbox, image } => {
                let mut changes = SandboxConfig::default();
                (changes.kind, changes.image) = (sandbox, image);
                let copy = client.fork(&waking(&id).await?, changes).await?.id;
                // Or it would count as started from its source's folder.
                let label = |update: SessionUpdate, (key, value)| update.metadata(key, value);
                let labels = last::labels().into_iter().fold(SessionUpdate::default(), label);
                if let Err(error) = client.update(&copy, labels).await {
                    tracing::warn!(%error, "the fork was not labelled with this folder");
                }
                terminal::show(&Forked(client.info(&copy).await?), self.json)
            }
            Action::Delete { ids } => {
                // A mistyped id is found before anything is deleted.
                let mut deleted = Vec::new();
                for name in &ids {
                    let id = match client::find(client, name).await {
                        Ok(info) => info.id,
                        Err(unknown) => finish_deleting(client, name.trim(), unknown).await?,
                    };
                    deleted.extend((!deleted.contains(&id)).then_some(id));
                }
                let delete = async |id: &str| match client.delete(id).await {
                    // It went with its parent.
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                    outcome => outcome,
                };
                delete_all(&deleted, self.json, delete).await
            }
        }
    }
}

/// A session whose deletion failed is out of sight, and only a server would see to it unasked.
async fn finish_deleting(
    client: &dyn Client,
    id: &str,
    unknown: Failure,
) -> Result<String, Failure> {
    if client.is_server() {
        return Err(unknown);
    }
    match client.delete(id).await {
        Ok(()) => Ok(id.to_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(unknown),
        Err(error) => Err(error.into()),
    }
}

#[derive(Serialize)]
struct Forked(SessionInfo);

impl Report for Forked {
    fn text(&self) -> String {
        terminal::plain(&self.0.id) + "\n"
    }
}
