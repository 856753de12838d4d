//! `outboard sandbox unknown`.

use clap::{Args, Subcommand};
use outboard_client::sandbox::{Kind, Sandboxes, UnknownFilter, UnknownReason, UnknownSandboxes};
use serde_json::json;

use super::note;
use crate::commands::delete_all;
use crate::failure::Failure;
use crate::terminal;

#[derive(Args)]
pub(super) struct Unknown {
    #[command(subcommand)]
    action: Option<Action>,
    /// Look only at this kind, even if the data folder has never used it
    #[arg(long, global = true, value_name = "KIND")]
    kind: Option<Kind>,
    /// Include the sandboxes of other stores, which may be in use
    #[arg(long, global = true)]
    other_stores: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List them, which is the default
    #[command(alias = "ls")]
    List,
    /// Make them this store's; no other store may use them afterwards
    Adopt {
        #[arg(required_unless_present = "all", value_name = "ID")]
        ids: Vec<String>,
        /// All that are listed
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
    /// Delete them and their files
    #[command(alias = "rm")]
    Delete {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

impl Unknown {
    pub(super) async fn run(self, sandboxes: &Sandboxes, json: bool) -> Result<(), Failure> {
        let mut filter = UnknownFilter::default().other_stores(self.other_stores);
        filter.kind = self.kind;
        let found = sandboxes.unknown(&filter).await?;
        found.failures.iter().for_each(|failure| note(failure));
        let mut outcome = if found.failures.is_empty() { Ok(()) } else { Err(Failure::silent(1)) };
        let ids = match self.action.unwrap_or(Action::List) {
            Action::List if json => return terminal::print_json(&found).and(outcome),
            Action::List => return print(&found).and(outcome),
            Action::Delete { ids } => {
                let delete = async |id: &str| sandboxes.delete_unknown(id, &filter).await;
                return delete_all(&select(&found, &ids)?, json, delete).await;
            }
            Action::Adopt { all: true, .. } => found.data.into_iter().map(|it| it.id).collect(),
            Action::Adopt { ids, .. } => {
                outcome = Ok(());
                select(&found, &ids)?
            }
        };
        // One that fails does not keep the others from being adopted.
        let mut adopted = Vec::new();
        for id in ids {
            match sandboxes.adopt(&id, &filter).await {
                Ok(sandbox) => adopted.push(sandbox.id().to_owned()),
                Err(error) => {
                    note(&format!("{id} was not adopted: {error}"));
                    outcome = Err(Failure::silent(1));
                }
            }
        }
        let lines: String = adopted.iter().map(|id| format!("Adopted {id}.\n")).collect();
        let text = if adopted.is_empty() { "Nothing was adopted." } else { lines.trim_end() };
        terminal::show(json, &json!({"adopted": adopted}), text).and(outcome)
    }
}

/// The ids that were named, each once. A mistyped one is found before anything is changed.
fn select(found: &UnknownSandboxes, names: &[String]) -> Result<Vec<String>, Failure> {
    let mut ids = Vec::new();
    for id in names.iter().map(|name| name.trim().to_owned()) {
        if !found.data.iter().any(|sandbox| sandbox.id == id) {
            return Err(Failure::usage(format!(
                "there is no unknown sandbox {id:?}; `outboard sandbox unknown` shows them, \
                 and with --other-stores those of other stores"
            )));
        }
        ids.extend((!ids.contains(&id)).then_some(id));
    }
    Ok(ids)
}

fn print(found: &UnknownSandboxes) -> Result<(), Failure> {
    let rows = found.data.iter().map(|sandbox| {
        let why = match sandbox.reason {
            UnknownReason::NoRecord => "this store has no record of it",
            UnknownReason::CopiedStore => "this store has been copied or moved",
            _ => "another store made it",
        };
        [sandbox.id.clone(), sandbox.kind.to_string(), why.to_owned()]
    });
    if found.data.is_empty() {
        let kinds = Vec::from_iter(found.searched.iter().map(|kind| kind.as_str())).join(", ");
        terminal::print(&format!(
            "No unknown sandboxes. Searched: {kinds}; --kind names another."
        ))?;
    } else {
        terminal::print_table(["ID", "KIND", "WHY"], rows)?;
    }
    match found.of_other_stores {
        0 => Ok(()),
        count => terminal::print(&format!(
            "Made by other stores, or by this one before it was moved: {count}; --other-stores lists them."
        )),
    }
}
