//! What `read_file` gives for a file that is not text.

use infer::MatcherType;
use outboard_sandbox::{Error, Result, Sandbox};
use tokio::io::AsyncReadExt;

use crate::ToolOutput;
use crate::text::count;

const MAX_IMAGE_BYTES: u64 = 32 << 20;
/// Enough to tell a Word file from other zip archives.
const HEAD_BYTES: u64 = 8192;

pub(crate) async fn read(sandbox: &Sandbox, path: &str, size: u64) -> Result<ToolOutput> {
    let read = async |length| {
        let mut bytes = Vec::new();
        let mut file = sandbox.open_range(path, 0, Some(length)).await?.take(length);
        let read = file.read_to_end(&mut bytes).await;
        read.map(|_| bytes).map_err(|error| Error::Failed(format!("cannot read {path:?}: {error}")))
    };
    let kind = infer::get(read(HEAD_BYTES).await?.trim_ascii_start());
    let format = match kind.map(|kind| kind.extension()) {
        Some("png") => "PNG",
        Some("jpg") => "JPEG",
        Some("gif") => "GIF",
        Some("webp") => "WebP",
        extension => {
            let name = extension.map(|it| format!(" in {} format", it.to_uppercase()));
            return Ok(ToolOutput::error(format!(
                "Error: {path:?} is a binary file of {}{}, not text or a PNG, JPEG, GIF or WebP image. {}",
                count(size, "byte"),
                name.unwrap_or_default(),
                advice(kind)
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

fn advice(kind: Option<infer::Type>) -> &'static str {
    match kind.map(|kind| (kind.extension(), kind.matcher_type())) {
        Some(("pdf", _)) => {
            "Get its text with a command, such as `pdftotext -layout FILE -`, or with Python's pypdf."
        }
        Some(("sqlite", _)) => "Query it with `sqlite3`, or with Python's sqlite3.",
        Some((_, MatcherType::Doc | MatcherType::Book)) => {
            "Convert it with a command, such as `pandoc` or `soffice --convert-to`, or with a Python library."
        }
        Some(("zip", _)) => "List or unpack it with `unzip`.",
        Some(("tar" | "gz" | "bz2" | "xz" | "zst", _)) => {
            "Unpack it with a command, such as `tar -xf` or `zcat`."
        }
        Some((_, MatcherType::Image)) => "To view it, convert it to PNG with a command.",
        _ => "Inspect or convert it with a command, such as `od -c` or `strings`.",
    }
}
