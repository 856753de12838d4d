//! `outboard store`.

use clap::{Args, Subcommand};
use outboard::StoreCopy;

use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;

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
        let Action::Copy = self.action;
        let copy = settings.builder().copy_store().await?;
        let StoreCopy { location, sessions, entries, sandboxes, .. } = &copy;
        let text = format!(
            "Copied to {location}. Sessions: {sessions}. Journal entries: {entries}. Sandboxes: {sandboxes}.\n\
             Keep the database URL set from now on, and keep the data folder: it has local sandboxes' files."
        );
        terminal::show(self.json, &copy, &text)
    }
}
