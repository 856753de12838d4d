//! `outboard store`.

use clap::{Args, Subcommand};
use outboard::StoreCopy;

use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{self, Report};

#[derive(Args)]
pub(crate) struct Store {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Copy the data folder's sessions into the empty database at OUTBOARD_DATABASE_URL
    Copy,
}

impl Store {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        if settings.url.is_some() {
            return Err(Failure::usage(
                "this works on a data folder, and not through a server; unset OUTBOARD_URL or --url",
            ));
        }
        match self.action {
            Action::Copy => terminal::show(&settings.builder().copy_store().await?, self.json),
        }
    }
}

impl Report for StoreCopy {
    fn text(&self) -> String {
        let Self { sessions, entries, sandboxes, .. } = self;
        format!(
            "Copied to {}. Sessions: {sessions}. Journal entries: {entries}. Sandboxes: {sandboxes}.\n\
             Keep the database URL set from now on, and keep the data folder: it has local sandboxes' files.\n",
            terminal::plain(&self.location)
        )
    }
}
