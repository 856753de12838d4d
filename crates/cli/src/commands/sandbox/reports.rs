//! What the commands print.

use outboard::sandbox::{ProcessInfo, SandboxInfo};
use serde::Serialize;

use crate::terminal::{self, Report, figures, plain};

/// Something new. As text it is only its id, for `$(…)`.
#[derive(Serialize)]
pub(super) struct Made<T>(pub T);

#[derive(Serialize)]
pub(super) struct Listing<T> {
    pub data: Vec<T>,
}

#[derive(Serialize)]
pub(super) struct Log {
    output: String,
}

impl Log {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { output: String::from_utf8_lossy(bytes).into_owned() }
    }
}

impl Report for Log {
    fn text(&self) -> String {
        plain(&self.output)
    }
}

impl Report for Made<SandboxInfo> {
    fn text(&self) -> String {
        plain(&self.0.id) + "\n"
    }
}

impl Report for Made<ProcessInfo> {
    fn text(&self) -> String {
        plain(&self.0.id) + "\n"
    }
}

impl Report for SandboxInfo {
    fn text(&self) -> String {
        format!("{}: {}\n", plain(&self.id), self.state)
    }
}

impl Report for ProcessInfo {
    fn text(&self) -> String {
        format!("{}: {}\n", plain(&self.id), figures::process(self))
    }
}

impl Report for Listing<SandboxInfo> {
    fn text(&self) -> String {
        if self.data.is_empty() {
            return "No sandboxes.\n".into();
        }

        let rows = self.data.iter().map(|info| {
            [
                info.id.clone(),
                info.kind.to_string(),
                info.state.to_string(),
                figures::ago(info.created_at.elapsed().unwrap_or_default()),
                info.config.image.clone().unwrap_or_else(|| "-".into()),
                info.workspace.clone(),
            ]
        });
        terminal::table(["ID", "KIND", "STATE", "CREATED", "IMAGE", "WORKSPACE"], rows)
    }
}

impl Report for Listing<ProcessInfo> {
    fn text(&self) -> String {
        if self.data.is_empty() {
            return "No processes.\n".into();
        }
        let row =
            |info: &ProcessInfo| [info.id.clone(), figures::process(info), info.command.clone()];
        terminal::table(["ID", "STATUS", "COMMAND"], self.data.iter().map(row))
    }
}
