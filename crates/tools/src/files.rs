//! `read_file`, `write_file` and `edit_file`.

use outboard_sandbox::{EntryKind, Error, LineRange, Lines, Result, Sandbox};

use crate::input::Input;
use crate::output::{CONTENT_BYTES, Page};
use crate::text::{self, count, excerpt, shown};
use crate::{ToolOutput, binary, paths};

const DEFAULT_LINES: u32 = 2000;
/// One minified line must not crowd out the rest. A line that is asked for alone may fill the result.
const LINE_BYTES: u32 = 2000;
/// For the name of an encoding, which comes from the sandbox.
pub(crate) const NAME_BYTES: usize = 20;

pub(crate) async fn read(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let path = &paths::expand(sandbox, input.text("path")).await?;
    let first = input.integer("offset").unwrap_or(1).max(1);
    let limit = input.integer("limit").map_or(DEFAULT_LINES, |limit| limit as u32);
    let page_bytes = CONTENT_BYTES as u32;
    let line_bytes = if limit == 1 { page_bytes } else { LINE_BYTES };
    let range = LineRange::new(first, limit).max_bytes(page_bytes).max_line_bytes(line_bytes);
    match sandbox.read_lines(path, range).await {
        Ok(lines) if lines.binary => binary::read(sandbox, path, lines.size).await,
        Ok(lines) => Ok(numbered(&lines, first, limit)),
        Err(error) if error.is_not_found() => {
            let mut output = ToolOutput::from(error);
            if let Some(nearest) = paths::nearest(sandbox, path).await {
                output.text += &format!(". Did you mean {:?}?", excerpt(&nearest, 1000));
            }
            Ok(output)
        }
        Err(error) if error.is_bad_input() => {
            // It may be a folder. If it is one that cannot be listed, that is the error to give.
            let listing = list(sandbox, path, first, limit).await;
            listing.map_err(|other| if matches!(other, Error::Invalid(_)) { error } else { other })
        }
        Err(error) => Err(error),
    }
}

fn numbered(window: &Lines, first: u64, limit: u32) -> ToolOutput {
    let of_total = window.total.map(|total| format!(" of {total}")).unwrap_or_default();
    if window.lines.is_empty() {
        return match window.total {
            Some(total @ 1..) => ToolOutput::error(format!(
                "Error: offset {first} is past the end: the file has {}.",
                count(total, "line")
            )),
            _ => ToolOutput::new("[The file is empty]"),
        };
    }
    let page = Page::of(window.lines.iter().zip(first..).map(|(line, number)| {
        let (text, unshown) = shown(&line.text, CONTENT_BYTES);
        match line.cut.saturating_add(unshown as u64) {
            0 => format!("{number}\t{text}"),
            cut => format!("{number}\t{text}[… {cut} more bytes]"),
        }
    }));
    let next = first + page.lines as u64;
    let lines = &window.lines[..page.lines];
    let cut = lines.iter().any(|line| line.cut > 0).then(|| match limit {
        1 => "The line is cut. To see a part of it, use grep, or `cut -b` in a command.".to_owned(),
        _ => "Long lines are cut. To see more of one, read it alone, with limit 1.".to_owned(),
    });
    let goes_on = window.more || page.lines < window.lines.len();
    let more = goes_on
        .then(|| format!("Lines {first}-{}{of_total}. To go on, use offset {next}.", next - 1));
    let has_controls = lines.iter().any(|line| line.text.contains(|it| it < ' ' && it != '\t'));
    let controls = has_controls
        .then(|| "Control characters are shown as pictures, such as ␀ and ␍.".to_owned());
    page.with_notes([encoding(window), controls, cut, more].into_iter().flatten())
}

fn encoding(window: &Lines) -> Option<String> {
    let Some(name) = window.encoding.as_deref().map(|name| excerpt(name, NAME_BYTES)) else {
        let note = "The file is UTF-8 but for some bytes, which are shown as windows-1252.";
        return window.has_invalid_bytes.then(|| note.into());
    };
    let invalid =
        if window.has_invalid_bytes { ", with � for bytes that are not valid in it" } else { "" };
    Some(format!("Read as {name}{invalid}. Edits and writes keep that encoding."))
}

async fn list(sandbox: &Sandbox, path: &str, first: u64, limit: u32) -> Result<ToolOutput> {
    let listing = sandbox.list_dir(path).await?;
    let entries = listing.items.iter().skip(first as usize - 1).take(limit as usize);
    let page = Page::of(entries.map(|entry| {
        let name = text::path(&entry.name);
        match entry.kind {
            EntryKind::Directory => format!("{name}/"),
            EntryKind::File => format!("{name} ({})", count(entry.size, "byte")),
            EntryKind::Symlink => format!("{name} (link)"),
            _ => format!("{name} (special file)"),
        }
    }));
    let (total, next) = (listing.items.len() as u64, first + page.lines as u64);
    let over = if listing.truncated { "over " } else { "" };
    let go_on =
        if next <= total { format!(" To go on, use offset {next}.") } else { String::new() };
    Ok(page.with_notes([format!("This is a folder with {over}{}.{go_on}", count(total, "item"))]))
}

pub(crate) async fn write(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let path = &paths::expand(sandbox, input.text("path")).await?;
    let saved = sandbox.save_text(path, input.text("content")).await?;
    let verb = if saved.created { "Created" } else { "Replaced" };
    let kept = [
        saved.encoding.map(|name| format!("{} encoding", excerpt(&name, NAME_BYTES))),
        saved.has_mark.then(|| "byte order mark".to_owned()),
        saved.line_ends.map(|name| format!("{} line ends", excerpt(&name, NAME_BYTES))),
    ];
    let kept = match kept.into_iter().flatten().collect::<Vec<_>>().join(" and ") {
        kept if kept.is_empty() => kept,
        kept => format!(" It keeps its {kept}; to change that, use a command."),
    };
    let (path, size) = (text::path(path), count(saved.bytes, "byte"));
    Ok(ToolOutput::new(format!("{verb} {path} ({size}).{kept}")))
}

pub(crate) async fn edit(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let path = &paths::expand(sandbox, input.text("path")).await?;
    let edit = sandbox.edit_file(path, input.text("old"), input.text("new"));
    let edited = edit.all(input.flag("all")).await?;
    let (path, line) = (text::path(path), edited.line);
    Ok(ToolOutput::new(match edited.replacements {
        1 => format!("Edited {path} at line {line}."),
        places => format!("Edited {path} in {places} places, the first at line {line}."),
    }))
}
