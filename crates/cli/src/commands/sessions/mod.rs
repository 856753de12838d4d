//! `outboard sessions`.

mod show;

use std::io::{self, IsTerminal};

use clap::{Args, Subcommand};
use outboard_client::sandbox::{Kind, SandboxConfig, State};
use outboard_client::{
    Diff, EndReason, ErrorCode, ErrorKind, Session, SessionFilter, SessionUpdate, Status,
    Timestamp, Warning,
};
use serde_json::json;

use super::{delete_all, parse_value};
use crate::backend::{Backend, is_id, last};
use crate::failure::Failure;
use crate::settings::{Settings, variable};
use crate::terminal::{self, Line, format};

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
    List(List),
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
        Backend::with(&settings, async |backend| self.action.run(backend, self.json).await).await
    }
}

impl Action {
    async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        match self {
            Self::List(list) => list.run(backend, json).await,
            Self::Show(show) => show.run(backend, json).await,
            Self::Diff { id } => show_diff(find_to_wake(backend, &id).await?.diff().await?, json),
            Self::Push { id, branch, message, new_token } => {
                let session = find_to_wake(backend, &id).await?;
                // The variable is read only on request, since it may be meant for another host.
                if new_token {
                    let unset =
                        || Failure::usage("--new-token needs a token in OUTBOARD_REPO_TOKEN");
                    let token = variable("OUTBOARD_REPO_TOKEN").ok_or_else(unset)?;
                    session.update(SessionUpdate::default().repo_token(token)).await?;
                }
                let pushed =
                    session.push(&branch, message.as_deref()).await.inspect_err(|error| {
                        if !new_token && error.error_code() == ErrorCode::RepoDenied {
                            terminal::warn(
                                "to push with the token in OUTBOARD_REPO_TOKEN, add --new-token",
                            );
                        }
                    })?;
                let mut report = json!({"branch": branch, "commit": pushed.commit});
                report_warnings(&pushed.warnings, &mut report);
                terminal::show(json, &report, &format!("Pushed {} to {branch}.", pushed.commit))
            }
            Self::Fork { id, sandbox, image } => {
                let mut changes = SandboxConfig::default();
                (changes.kind, changes.image) = (sandbox, image);
                let fork = find_to_wake(backend, &id).await?.fork_with(changes).await?;
                // Otherwise it would count as started from its source's folder.
                let label = |update: SessionUpdate, (key, value)| update.metadata(key, value);
                let labels = last::labels().into_iter().fold(SessionUpdate::default(), label);
                if let Err(error) = fork.update(labels).await {
                    tracing::warn!(%error, "the fork was not labelled with this folder");
                }
                terminal::show(json, &fork.info().await?, fork.id())
            }
            Self::Delete { ids } => delete(backend, &ids, json).await,
        }
    }
}

/// Finds a session for an action that wakes its sandbox. One that was awake already is left so, since it may be in use.
async fn find_to_wake(backend: &Backend, name: &str) -> Result<Session, Failure> {
    let info = backend.find_session(name).await?;
    if info.status != Status::Running && info.sandbox.state != State::Awake {
        backend.sleep_on_close();
    }
    Ok(backend.client.get_session(&info.id))
}

fn show_diff(Diff { patch, warnings, .. }: Diff, json: bool) -> Result<(), Failure> {
    let mut report = json!({});
    let shown = if json {
        let invalid = "the patch is not UTF-8, so JSON cannot hold it; leave out --json";
        report["patch"] = str::from_utf8(&patch).map_err(|_| Failure::failed(invalid))?.into();
        Ok(())
    } else if io::stdout().is_terminal() {
        terminal::print_lines(String::from_utf8_lossy(&patch).lines().map(Line::of_patch))
    } else {
        terminal::write_stdout(&patch)
    };
    report_warnings(&warnings, &mut report);
    if json { terminal::print_json(&report) } else { shown }
}

/// Adds them to a JSON report, and prints them on stderr, so that stdout can stay a patch.
fn report_warnings(warnings: &[Warning], report: &mut serde_json::Value) {
    for warning in warnings {
        terminal::write_stderr(&terminal::plain(&format!("warning: {warning}\n")));
    }
    if !warnings.is_empty() {
        report["warnings"] = json!(warnings);
    }
}

async fn delete(backend: &Backend, names: &[String], json: bool) -> Result<(), Failure> {
    // Whether there was such a session. A subagent's has gone with its parent's.
    let delete = async |id: &str| match backend.client.get_session(id).delete().await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    };
    // A mistyped id is found before anything is deleted.
    let mut ids = Vec::new();
    for name in names.iter().map(|name| name.trim()) {
        ids.push(match backend.find_session(name).await {
            Ok(info) => info.id,
            // A session whose deletion failed is no longer shown. A server retries that by itself.
            Err(_) if !backend.is_server() && is_id(name) && delete(name).await? => name.to_owned(),
            Err(unknown) => return Err(unknown),
        });
    }
    delete_all(&ids, json, async |id: &str| delete(id).await.map(drop)).await
}

#[derive(Args)]
struct List {
    /// Only those that are idle, running, waiting or failed
    #[arg(long, value_parser = parse_value::<Status>)]
    status: Option<Status>,
    /// Only those whose last turn ended with done, cancelled, limit or error
    #[arg(long, value_name = "REASON", value_parser = parse_value::<EndReason>)]
    last_turn: Option<EndReason>,
    /// Only those made after this time, such as 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = parse_value::<Timestamp>)]
    created_after: Option<Timestamp>,
    /// List this session's subagents
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// How many, up to 1000
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 30)]
    limit: usize,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

impl List {
    async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        let mut filter = SessionFilter::default();
        (filter.status, filter.after, filter.limit) = (self.status, self.after, Some(self.limit));
        (filter.last_turn, filter.created_after) = (self.last_turn, self.created_after);
        match self.parent {
            Some(parent) => filter.parent = Some(backend.find_session(&parent).await?.id),
            None => filter.roots_only = true,
        }
        let page = backend.client.sessions(filter).await?;
        if json || page.data.is_empty() {
            return terminal::show(json, &page, "No sessions.");
        }
        let rows = page.data.iter().map(|info| {
            [
                info.id.clone(),
                format::name(&info.status),
                info.last_turn.as_ref().map_or_else(|| "-".into(), |it| format::name(&it.reason)),
                info.sandbox.state.to_string(),
                info.total_usage.cost_usd.map_or_else(|| "-".into(), format::dollars),
                format::ago(Timestamp::now().since(info.updated_at)),
                info.title.clone().unwrap_or_default(),
            ]
        });
        let headings = ["ID", "STATUS", "ENDED", "SANDBOX", "COST", "ACTIVE", "TITLE"];
        terminal::print_table(headings, rows)?;
        page.next.map_or(Ok(()), |next| terminal::print(&format!("For more, add --after {next}")))
    }
}
