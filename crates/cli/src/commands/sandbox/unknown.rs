//! `outboard sandbox unknown`.

use clap::{Args, Subcommand};
use outboard::sandbox::{Kind, UnknownFilter, UnknownReason, UnknownSandboxes};
use serde::Serialize;

use super::note;
use crate::client::{is_id, sandboxes::Sandboxes};
use crate::commands::deleted::delete_all;
use crate::failure::Failure;
use crate::terminal::{self, Report, plain};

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

#[derive(Serialize)]
struct Adopted {
    adopted: Vec<String>,
}

impl Unknown {
    pub(super) async fn run(self, sandboxes: &dyn Sandboxes, json: bool) -> Result<(), Failure> {
        let mut filter = UnknownFilter::default().other_stores(self.other_stores);
        filter.kind = self.kind;
        let found = sandboxes.unknown(&filter).await?;
        found.failures.iter().for_each(|failure| note(failure));
        let is_whole = found.failures.is_empty();
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                terminal::show(&found, json)?;
                if is_whole { Ok(()) } else { Err(Failure::silent(1)) }
            }
            Action::Adopt { all: true, .. } => {
                let ids = found.data.into_iter().map(|sandbox| sandbox.id).collect();
                adopt(sandboxes, ids, &filter, json).await?;
                if is_whole { Ok(()) } else { Err(Failure::silent(1)) }
            }
            Action::Adopt { ids, .. } => {
                adopt(sandboxes, listed(&found, &ids)?, &filter, json).await
            }
            Action::Delete { ids } => {
                let delete = async |id: &str| sandboxes.delete_unknown(id, &filter).await;
                delete_all(&listed(&found, &ids)?, json, delete).await
            }
        }
    }
}

/// A mistyped id is found before anything is changed.
fn listed(found: &UnknownSandboxes, names: &[String]) -> Result<Vec<String>, Failure> {
    let mut ids = Vec::new();
    for id in names.iter().map(|name| name.trim().to_owned()) {
        if !is_id(&id) || !found.data.iter().any(|sandbox| sandbox.id == id) {
            return Err(Failure::usage(format!(
                "there is no unknown sandbox {id:?}; `outboard sandbox unknown` shows them, \
                 and with --other-stores those of other stores"
            )));
        }
        ids.extend((!ids.contains(&id)).then_some(id));
    }
    Ok(ids)
}

/// One that fails does not keep the others from being adopted.
async fn adopt(
    sandboxes: &dyn Sandboxes,
    ids: Vec<String>,
    filter: &UnknownFilter,
    json: bool,
) -> Result<(), Failure> {
    let (mut adopted, mut outcome) = (Vec::new(), Ok(()));
    for id in ids {
        match sandboxes.adopt(&id, filter).await {
            Ok(info) => adopted.push(info.id),
            Err(error) => {
                note(&format!("{id} was not adopted: {error}"));
                outcome = Err(Failure::silent(1));
            }
        }
    }
    terminal::show(&Adopted { adopted }, json).and(outcome)
}

impl Report for Adopted {
    fn text(&self) -> String {
        if self.adopted.is_empty() {
            return "Nothing was adopted.\n".into();
        }
        self.adopted.iter().map(|id| format!("Adopted {}.\n", plain(id))).collect()
    }
}

impl Report for UnknownSandboxes {
    fn text(&self) -> String {
        let rows = self.data.iter().map(|sandbox| {
            let why = match sandbox.reason {
                UnknownReason::NoRecord => "this store has no record of it",
                UnknownReason::CopiedStore => "this store has been copied or moved",
                _ => "another store made it",
            };
            [sandbox.id.clone(), sandbox.kind.to_string(), why.to_owned()]
        });
        let mut text = if self.data.is_empty() {
            let kinds: Vec<_> = self.searched.iter().map(|kind| kind.as_str()).collect();
            format!("No unknown sandboxes. Searched: {}; --kind names another.\n", kinds.join(", "))
        } else {
            terminal::table(["ID", "KIND", "WHY"], rows)
        };
        if self.of_other_stores > 0 {
            text += &format!(
                "Made by other stores, or by this one before it was moved: {}; --other-stores lists them.\n",
                self.of_other_stores
            );
        }
        text
    }
}
