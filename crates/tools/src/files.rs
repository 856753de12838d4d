//! `read_file`, `write_file` and `edit_file`.

use outboard_sandbox::{EntryKind, LineRange, Lines, Result, Sandbox};
use tokio::io::AsyncReadExt;

use crate::ToolOutput;
use crate::input::Input;
use crate::output::{CONTENT_BYTES, Page};
use crate::text::{self, count, shown};

const DEFAULT_LINES: u32 = 2000;
/// One minified line must not crowd out the rest. A line that is asked for alone may fill the result.
const LINE_BYTES: u32 = 2000;
const MAX_IMAGE_BYTES: u64 = 32 << 20;

pub(crate) async fn read(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let path = input.text("path");
    let first = input.integer("offset").unwrap_or(1).max(1);
    let limit = input.integer("limit").map_or(DEFAULT_LINES, |limit| limit as u32);
    let page_bytes = CONTENT_BYTES as u32;
    let range = LineRange::new(first, limit).max_bytes(page_bytes);
    match sandbox
        .read_lines(path, range.max_line_bytes(if limit == 1 { page_bytes } else { LINE_BYTES }))
        .await
    {
        Ok(lines) if lines.binary => read_binary(sandbox, path, lines.size).await,
        Ok(lines) => Ok(numbered(&lines, first, limit)),
        Err(error) if error.is_bad_input() && !error.is_not_found() => {
            list(sandbox, path, first, limit).await.map_err(|_| error)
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
    let next = first + page.lines() as u64;
    let was_cut = window.lines[..page.lines()].iter().any(|line| line.cut > 0);
    let cut = was_cut.then(|| match limit {
        1 => "The line is cut. To see a part of it, use grep, or `cut -b` in a command.".to_owned(),
        _ => "Long lines are cut. To see more of one, read it alone, with limit 1.".to_owned(),
    });
    let goes_on = window.more || page.lines() < window.lines.len();
    let more = goes_on
        .then(|| format!("Lines {first}-{}{of_total}. To go on, use offset {next}.", next - 1));
    page.with_notes(cut.into_iter().chain(more))
}

async fn read_binary(sandbox: &Sandbox, path: &str, size: u64) -> Result<ToolOutput> {
    let read = async |length| {
        let mut bytes = Vec::new();
        let mut file = sandbox.open_range(path, 0, Some(length)).await?.take(length);
        let read = file.read_to_end(&mut bytes).await;
        read.map(|_| bytes).map_err(|error| {
            outboard_sandbox::Error::Failed(format!("cannot read {path:?}: {error}"))
        })
    };
    let format = match read(12).await?[..] {
        [0x89, b'P', b'N', b'G', ..] => "PNG",
        [0xff, 0xd8, 0xff, ..] => "JPEG",
        [b'G', b'I', b'F', b'8', ..] => "GIF",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P'] => "WebP",
        _ => {
            return Ok(ToolOutput::error(format!(
                "Error: {path:?} is a binary file of {}, not text or a PNG, JPEG, GIF or WebP image. Inspect or \
                 convert it with a command, such as `od -c`.",
                count(size, "byte")
            )));
        }
    };
    Ok(if size > MAX_IMAGE_BYTES {
        ToolOutput::error(format!(
            "Error: {path:?} is an image of {size} bytes, over 32 MiB. Make a smaller copy to view."
        ))
    } else {
        ToolOutput::new(format!("[{format} image, {size} bytes]"))
            .with_image(read(MAX_IMAGE_BYTES).await?)
    })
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
    let (total, next) = (listing.items.len() as u64, first + page.lines() as u64);
    let over = if listing.truncated { "over " } else { "" };
    let go_on =
        if next <= total { format!(" To go on, use offset {next}.") } else { String::new() };
    Ok(page.with_notes([format!("This is a folder with {over}{}.{go_on}", count(total, "item"))]))
}

pub(crate) async fn write(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let path = input.text("path");
    let written = sandbox.write_file(path, input.text("content")).await?;
    let verb = if written.created { "Created" } else { "Replaced" };
    Ok(ToolOutput::new(format!("{verb} {} ({}).", text::path(path), count(written.bytes, "byte"))))
}

pub(crate) async fn edit(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let path = input.text("path");
    let edited = sandbox
        .edit_file(path, input.text("old"), input.text("new"))
        .all(input.flag("all"))
        .await?;
    let (path, line) = (text::path(path), edited.line);
    Ok(ToolOutput::new(match edited.replacements {
        1 => format!("Edited {path} at line {line}."),
        places => format!("Edited {path} in {places} places, the first at line {line}."),
    }))
}
