//! `grep` and `glob`.

use outboard_sandbox::{Result, Sandbox};

use crate::ToolOutput;
use crate::input::Input;
use crate::output::Page;
use crate::text::{excerpt, path};

/// More than this is a search to narrow, not to read.
const MOST_MATCHES: u32 = 200;
const MOST_PATHS: u32 = 500;
const MATCH_BYTES: usize = 1000;

pub(crate) async fn grep(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let mut grep = sandbox.grep(input.text("pattern")).limit(MOST_MATCHES);
    if let Some(path) = input.optional_text("path") {
        grep = grep.path(path);
    }
    if let Some(glob) = input.optional_text("glob") {
        grep = grep.glob(glob);
    }
    let found = grep.await?;
    let lines = found
        .items
        .iter()
        .map(|it| format!("{}:{}:{}", path(&it.path), it.line, excerpt(&it.text, MATCH_BYTES)));
    Ok(report(lines, found.truncated, "No matches", "pattern, path or glob"))
}

pub(crate) async fn glob(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let found = sandbox.glob(input.text("pattern")).limit(MOST_PATHS).await?;
    Ok(report(found.items.iter().map(|it| path(it)), found.truncated, "No files match", "pattern"))
}

fn report(
    lines: impl ExactSizeIterator<Item = String>,
    truncated: bool,
    none: &str,
    to_narrow: &str,
) -> ToolOutput {
    let found = lines.len();
    let page = Page::of(lines);
    let note = match page.lines() {
        shown if truncated || shown < found => Some(format!(
            "The search stopped after {shown} results. To see the rest, narrow the {to_narrow}."
        )),
        0 => Some(none.to_owned()),
        _ => None,
    };
    page.with_notes(note)
}
