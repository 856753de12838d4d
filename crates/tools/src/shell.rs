//! `exec`.

use std::time::Duration;

use outboard_sandbox::{Ability, Captured, Result, Sandbox};

use crate::ToolOutput;
use crate::input::Input;
use crate::output::{CONTENT_BYTES, annotate, ends};
use crate::text::{excerpt, readable};
use crate::toolbox::OnOutput;

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
/// With these, the notes fit beside the content.
const MAX_NOTES: usize = 4;
const NOTE_BYTES: usize = 300;

pub(crate) async fn exec(
    sandbox: &Sandbox,
    input: &Input<'_>,
    on_output: Option<OnOutput>,
    has_spawn: bool,
) -> Result<ToolOutput> {
    let seconds = input.integer("timeout_seconds").unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let mut exec = sandbox.exec(input.text("command")).timeout(Duration::from_secs(seconds));
    exec = exec.merge_output().keep_bytes(CONTENT_BYTES as u32).spill();
    if let Some(cwd) = input.optional_text("cwd") {
        exec = exec.cwd(crate::paths::expand(sandbox, cwd).await?);
    }
    if let Some(mut on_output) = on_output {
        // A chunk may end inside a character.
        let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        exec = exec.on_output(move |_, chunk| {
            let most = decoder.max_utf8_buffer_length(chunk.len()).unwrap_or_default();
            let mut text = String::with_capacity(most);
            let _ = decoder.decode_to_string(chunk, &mut text, false);
            if !text.is_empty() {
                on_output(&text);
            }
        });
    }
    let output = exec.await?;

    let ending = if output.timed_out {
        let can_spawn = has_spawn && sandbox.supports(Ability::Processes);
        let or_spawn = if can_spawn { ", or use spawn if it is meant to keep running" } else { "" };
        format!("Timed out after {seconds} s and was stopped. Raise timeout_seconds{or_spawn}.")
    } else if output.interrupted {
        "Interrupted before it finished. What it had done by then stays done.".to_owned()
    } else {
        format!("Exit code {}", exit_code(output.exit_code))
    };
    let mut printed = transcript(&output.stdout);
    if printed.trim().is_empty() {
        printed = "[No output]".to_owned();
    }
    let notes = output.notes.iter().take(MAX_NOTES).map(|note| excerpt(note, NOTE_BYTES));
    let text = annotate(printed, notes.chain([ending]));
    Ok(if output.success() { ToolOutput::new(text) } else { ToolOutput::error(text) })
}

/// The code, with its meaning where a program that ends this way prints nothing.
pub(crate) fn exit_code(code: i32) -> String {
    let signal = match code {
        134 => "SIGABRT",
        137 => "SIGKILL",
        139 => "SIGSEGV",
        141 => "SIGPIPE",
        143 => "SIGTERM",
        _ => return code.to_string(),
    };
    format!("{code} ({signal})")
}

fn transcript(output: &Captured) -> String {
    let (head, tail) = (readable(output.head()), readable(output.tail()));
    // Text can be longer than the bytes it came from, so even output that was kept whole may not fit.
    let whole = output.dropped() == 0;
    if whole && head.len() <= CONTENT_BYTES {
        return head;
    }
    let (start, end) = ends(&head, if whole { &head } else { &tail }, CONTENT_BYTES);
    let total = output.dropped().saturating_add((output.head().len() + output.tail().len()) as u64);
    let rest = match output.spill().map(|file| (file, excerpt(&file.path, NOTE_BYTES))) {
        Some((file, path)) if file.complete => format!("All of it is in {path}"),
        Some((file, path)) => format!("The first {} are in {path}", file.bytes),
        None => "To see it, send the output to a file".to_owned(),
    };
    format!("{start}\n[The middle of {total} bytes of output is left out here. {rest}]\n{end}")
}
