//! `grep` and `glob`.

use outboard_sandbox::{Found, Match, Result, Sandbox, SkipReason, Skipped};

use crate::files::NAME_BYTES;
use crate::input::Input;
use crate::output::Page;
use crate::text::{excerpt, path};
use crate::{ToolOutput, paths};

/// More than this is a search to narrow, not to read.
const MAX_MATCHES: u32 = 200;
const MAX_PATHS: u32 = 500;
const MATCH_BYTES: usize = 1000;
/// With these, the few notes that a full page can have fit beside it.
const MAX_NOTES: usize = 10;
const LIST_BYTES: usize = 240;

pub(crate) async fn grep(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let mut grep = sandbox.grep(input.text("pattern")).limit(MAX_MATCHES);
    if let Some(path) = input.optional_text("path") {
        grep = grep.path(paths::expand(sandbox, path).await?);
    }
    if let Some(glob) = input.optional_text("glob") {
        grep = grep.glob(paths::expand(sandbox, glob).await?);
    }
    let found = grep.await?;
    let page =
        Page::of(found.items.iter().map(|it| {
            format!("{}:{}:{}", path(&it.path), it.line, excerpt(&it.text, MATCH_BYTES))
        }));
    let encodings = encodings(&found.items[..page.lines]);
    Ok(report(page, &found, encodings, "No matches", "pattern, path or glob"))
}

pub(crate) async fn glob(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let pattern = paths::expand(sandbox, input.text("pattern")).await?;
    let found = sandbox.glob(pattern).limit(MAX_PATHS).await?;
    let page = Page::of(found.items.iter().map(|it| path(it)));
    Ok(report(page, &found, None, "No files match", "pattern"))
}

fn report<T>(
    page: Page,
    found: &Found<T>,
    encodings: Option<String>,
    none: &str,
    to_narrow: &str,
) -> ToolOutput {
    let is_empty = page.lines == 0;
    let skipped = found.skipped.iter().take(MAX_NOTES).filter_map(|it| skip_note(it, is_empty));
    let mut notes: Vec<_> = encodings.into_iter().chain(skipped).collect();
    let matches = [SkipReason::BinaryMatch, SkipReason::IgnoredMatch, SkipReason::FolderMatch];
    let has_other_matches = found.skipped.iter().any(|it| matches.contains(&it.reason));
    match page.lines {
        shown if found.truncated || shown < found.items.len() => notes.push(format!(
            "The search stopped after {shown} results. To see the rest, narrow the {to_narrow}."
        )),
        0 if notes.is_empty() => notes.push(none.to_owned()),
        0 if !has_other_matches => notes.insert(0, format!("{none} in what was searched")),
        _ => {}
    }
    page.with_notes(notes)
}

fn skip_note(skipped: &Skipped, found_nothing: bool) -> Option<String> {
    const BY_PATH: &str = " To search one, start the path with it.";
    let (what, advice) = match skipped.reason {
        SkipReason::BinaryMatch => {
            ("Binary files that match", " To see the lines, give one as `path`.")
        }
        SkipReason::FolderMatch => ("Folders that match", ""),
        SkipReason::IgnoredMatch => ("Git-ignored files that match", ""),
        SkipReason::Unreadable => ("Could not be read", ""),
        SkipReason::TooLarge => ("Too large to search", " Use a command, such as `grep -a`."),
        SkipReason::Link => ("Links not followed", BY_PATH),
        // Most projects have these, so they would be on every result.
        _ if !found_nothing => return None,
        SkipReason::Missing => ("There is no such folder", ""),
        SkipReason::Filtered => ("No file that was seen matches `glob`, in", ""),
        SkipReason::Ignored => ("Git-ignored, so not searched", BY_PATH),
        SkipReason::Compressed => {
            ("Compressed, so their text was not searched", " Extract it with a command.")
        }
        _ => ("Not searched", ""),
    };
    let paths = list(skipped.paths.iter().map(|it| path(it)), skipped.count);
    Some(format!("{what}: {paths}.{advice}"))
}

fn encodings(matches: &[Match]) -> Option<String> {
    let files = matches.chunk_by(|a, b| a.path == b.path).filter_map(|file| {
        let name = excerpt(file[0].encoding.as_ref()?, NAME_BYTES);
        Some(format!("{} ({name})", path(&file[0].path)))
    });
    let count = files.clone().count() as u64;
    (count > 0).then(|| format!("Not in UTF-8: {}.", list(files, count)))
}

/// As many of `count` items as fit in a note.
fn list(items: impl Iterator<Item = String>, count: u64) -> String {
    let (mut text, mut listed) = (String::new(), 0);
    for item in items {
        if listed > 0 && text.len() + item.len() > LIST_BYTES {
            break;
        }
        text += if listed > 0 { ", " } else { "" };
        text += &excerpt(&item, LIST_BYTES);
        listed += 1;
    }
    match count.saturating_sub(listed) {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}
