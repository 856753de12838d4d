//! `sessions diff` and `sessions push`. Warnings go to stderr, so that stdout stays a patch.

use std::io::{self, IsTerminal};

use outboard::{Diff, Pushed, SessionUpdate, Warning};
use serde::Serialize;

use crate::client::Client;
use crate::failure::Failure;
use crate::settings::variable;
use crate::terminal::{self, Line, Report, Style};

pub(super) fn show_diff(Diff { patch, warnings, .. }: Diff, as_json: bool) -> Result<(), Failure> {
    if as_json && str::from_utf8(&patch).is_err() {
        return Err(Failure::failed(
            "the patch is not UTF-8, so JSON cannot hold it; leave out --json",
        ));
    }
    let shown = if as_json || io::stdout().is_terminal() {
        terminal::show(
            &Patch { patch: &String::from_utf8_lossy(&patch), warnings: &warnings },
            as_json,
        )
    } else {
        terminal::write_stdout(&patch)
    };
    warn(&warnings);
    shown
}

/// The variable is read only on request, since it may be meant for another host than the session's.
pub(super) async fn push(
    client: &dyn Client,
    id: &str,
    branch: &str,
    message: Option<&str>,
    has_new_token: bool,
) -> Result<Pushed, Failure> {
    if has_new_token {
        let token = variable("OUTBOARD_REPO_TOKEN")
            .ok_or_else(|| Failure::usage("--new-token needs a token in OUTBOARD_REPO_TOKEN"))?;
        client.update(id, SessionUpdate::default().repo_token(token)).await?;
    }
    let pushed = client.push(id, branch, message).await;
    if !has_new_token && pushed.as_ref().is_err_and(|error| error.code() == "repo_denied") {
        terminal::warn("to push with the token in OUTBOARD_REPO_TOKEN, add --new-token");
    }
    Ok(pushed?)
}

pub(super) fn show_push(branch: String, pushed: Pushed, as_json: bool) -> Result<(), Failure> {
    warn(&pushed.warnings);
    terminal::show(&Branch { branch, pushed }, as_json)
}

fn warn(warnings: &[Warning]) {
    for warning in warnings {
        terminal::write_stderr(&terminal::plain(&format!("warning: {warning}\n")));
    }
}

#[derive(Serialize)]
struct Patch<'a> {
    patch: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [Warning],
}

impl Report for Patch<'_> {
    fn text(&self) -> String {
        self.patch.lines().map(|line| Line::of_patch(line).painted(Style::on_stdout)).collect()
    }
}

#[derive(Serialize)]
struct Branch {
    branch: String,
    #[serde(flatten)]
    pushed: Pushed,
}

impl Report for Branch {
    fn text(&self) -> String {
        terminal::plain(&format!("Pushed {} to {}.\n", self.pushed.commit, self.branch))
    }
}
