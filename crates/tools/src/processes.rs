//! Background processes and ports.
//!
//! Each result gives the offset to read from next. So reading changes nothing, and may be repeated.

use std::{ops::Range, time::Duration};

use outboard_sandbox::{Error, Process, ProcessOutput, Result, Sandbox};
use tokio::time::timeout;

use crate::ToolOutput;
use crate::input::Input;
use crate::output::{CONTENT_BYTES, Page, annotate};
use crate::shell::exit_code;
use crate::text::{count, excerpt, readable};

/// A command that fails at once, or a quick answer to input, is shown now: that saves the model a step.
const EARLY_EXIT: Duration = Duration::from_millis(200);
const QUICK_ANSWER: Duration = Duration::from_millis(500);
/// How much output is shown when a process starts or stops.
const TAIL_BYTES: u32 = 2048;

pub(crate) async fn spawn(
    sandbox: &Sandbox,
    input: &Input<'_>,
    owner: Option<String>,
) -> Result<ToolOutput> {
    let mut spawn = sandbox.spawn(input.text("command"));
    if let Some(owner) = owner {
        spawn = spawn.owner(owner);
    }
    let process = spawn.await?;
    let has_failed = matches!(timeout(EARLY_EXIT, process.wait()).await, Ok(Ok(info)) if info.exit_code != Some(0));
    let started = format!("Started process {}", process.id());
    // The process has started even if its output cannot be read.
    let text = with_output(started, process.tail(TAIL_BYTES).await.ok(), None);
    Ok(if has_failed { ToolOutput::error(text) } else { ToolOutput::new(text) })
}

pub(crate) async fn list(sandbox: &Sandbox) -> Result<ToolOutput> {
    let mut processes = sandbox.processes().await?;
    processes.sort_by_key(|process| !process.running);
    let page = Page::of(processes.iter().map(|process| {
        let state = state(process.running, process.exit_code);
        format!("{}\t{state}\t{}", process.id, excerpt(&process.command, 200))
    }));
    let note = match processes.len() - page.lines {
        _ if processes.is_empty() => Some("No background processes".to_owned()),
        0 => None,
        more => Some(format!("And {more} more")),
    };
    Ok(page.with_notes(note))
}

pub(crate) async fn output(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let process = sandbox.process(input.text("id"));
    let output = match input.integer("offset") {
        Some(offset) => process.output(offset).await?,
        None => process.tail(CONTENT_BYTES as u32).await?,
    };
    Ok(ToolOutput::new(describe(&output, input.integer("offset"))))
}

pub(crate) async fn input(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let (process, text) = (sandbox.process(input.text("id")), input.text("text"));
    // If this fails, the input itself gives a more exact error.
    let before = process.tail(0).await.map_or(0, |output| output.total);
    process.input(text).await?;
    wait_for_output(&process, before).await;
    let no_newline = if text.ends_with('\n') { "" } else { ", with no newline at the end" };
    let sent = format!("Sent {}{no_newline}", count(text.len() as u64, "byte"));
    Ok(ToolOutput::new(with_output(sent, process.output(before).await.ok(), Some(before))))
}

async fn wait_for_output(process: &Process, offset: u64) {
    let mut outputs = process.follow(offset);
    let is_silent = |output: ProcessOutput| output.running && output.bytes.is_empty();
    let has_output =
        async { while outputs.next().await.is_some_and(|it| it.is_ok_and(is_silent)) {} };
    let _ = timeout(QUICK_ANSWER, has_output).await;
}

pub(crate) async fn stop(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let process = sandbox.process(input.text("id"));
    process.stop().await?;
    let stopped = format!("Process {} has stopped", process.id());
    Ok(ToolOutput::new(with_output(stopped, process.tail(TAIL_BYTES).await.ok(), None)))
}

pub(crate) async fn port_url(sandbox: &Sandbox, input: &Input<'_>) -> Result<ToolOutput> {
    let port = input.integer("port").unwrap_or_default() as u16;
    let url = sandbox.port_url(port).await?;
    let is_closed = matches!(sandbox.connect(port).await, Err(Error::PortClosed(_)));
    let note = is_closed
        .then(|| format!("Nothing listens on port {port} yet. The URL works once something does."));
    Ok(ToolOutput::new(annotate(url, note)))
}

fn with_output(heading: String, output: Option<ProcessOutput>, from: Option<u64>) -> String {
    match output {
        Some(output) => format!("{heading}\n{}", describe(&output, from)),
        None => heading,
    }
}

/// Output from the offset `from`, or else the latest, with what is missing on either side and the process's state.
fn describe(output: &ProcessOutput, from: Option<u64>) -> String {
    let (text, shown) = fitting(&output.bytes, from.is_some());
    let [start, next] = [shown.start, shown.end].map(|at| output.offset.saturating_add(at as u64));
    let mut page = match (start.saturating_sub(from.unwrap_or(0)), from) {
        (0, _) => String::new(),
        (bytes, None) => format!(
            "[{bytes} earlier bytes are left out. For the oldest, use process_output with offset 0.]\n"
        ),
        (bytes, Some(_)) => format!("[{bytes} earlier bytes are no longer kept.]\n"),
    };
    page += match from {
        _ if !text.trim().is_empty() => &text,
        None | Some(0) => "[No output]",
        Some(_) => "[No new output]",
    };
    let next_step = match output.total.saturating_sub(next) {
        0 if output.running => format!(" For newer output, use process_output with offset {next}."),
        0 => String::new(),
        more => format!(" For the next {more} bytes, use process_output with offset {next}."),
    };
    annotate(page, [format!("Process {}.{next_step}", state(output.running, output.exit_code))])
}

/// As much of the start, or of the end, as fits in a result once it is text, and which bytes that is.
fn fitting(bytes: &[u8], from_start: bool) -> (String, Range<usize>) {
    let is_boundary = |at: &usize| bytes.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
    let boundary = |at: usize| (at..at + 4).find(is_boundary).unwrap_or(at);
    let mut length = bytes.len().min(CONTENT_BYTES);
    loop {
        let range = if from_start {
            0..boundary(length)
        } else {
            boundary(bytes.len() - length)..bytes.len()
        };
        let text = readable(&bytes[range.clone()]);
        if text.len() <= CONTENT_BYTES {
            return (text, range);
        }
        length = length * 3 / 4;
    }
}

fn state(running: bool, code: Option<i32>) -> String {
    match code {
        _ if running => "running".to_owned(),
        Some(code) => format!("exited with code {}", exit_code(code)),
        None => "ended when the sandbox stopped".to_owned(),
    }
}
