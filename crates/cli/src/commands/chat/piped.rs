//! A chat with no screen to draw on: each line is a message, and is answered as `run` would.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read};

use outboard_client::{ErrorCode, EventKind, Status, Update};

use super::command::Command;
use super::conversation::Conversation;
use crate::commands::MAX_MESSAGE_BYTES;
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::terminal;
use crate::turn::{Detail, EventFormatter, Format, Turn, View};

pub(super) async fn run(
    chat: &mut Conversation<'_>,
    prompt: Option<String>,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    chat.workspace.iter().for_each(terminal::eprint_line);
    if prompt.is_some() && !io::stdin().is_terminal() {
        terminal::note(
            "each line of stdin is a message of its own; `outboard run` sends them as one",
        );
    }
    if chat.info.status != Status::Idle && !chat.backend.is_server() {
        // Otherwise the first line would steer the interrupted turn.
        chat.session.resume().await?;
        let turn = Turn::open_or_last(&chat.session, chat.info.clone()).await?;
        watch(chat, turn, interrupt).await?;
    }
    let mut lines = VecDeque::from_iter(prompt);
    loop {
        if lines.is_empty() {
            let read = interrupt.abortable(tokio::task::spawn_blocking(read_lines)).await?;
            lines = read.map_err(Failure::failed)??;
        }
        let Some(line) = lines.pop_front() else { return Ok(()) };
        let outcome = match Command::parse(&line) {
            Some(Ok(Command::Exit)) => return Ok(()),
            Some(Ok(command)) => interrupt.abortable(run_command(chat, command)).await?,
            Some(Err(advice)) => Err(Failure::usage(advice)),
            None if line.trim().is_empty() => Ok(()),
            None => ask(chat, &line, interrupt).await,
        };
        match outcome {
            // A person can try again. A script's later lines would build on what did not happen.
            Err(failure) if io::stdin().is_terminal() && !failure.is_silent() => {
                _ = failure.report()
            }
            outcome => outcome?,
        }
    }
}

async fn ask(
    chat: &mut Conversation<'_>,
    text: &str,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let mut turn = Turn::open_or_next(&chat.session, chat.session.info().await?).await?;
    let choice = std::mem::take(&mut chat.choice);
    turn.message = Some(chat.send(text, choice).await?);
    watch(chat, turn, interrupt).await?;
    chat.info = chat.session.info().await?;
    Ok(())
}

async fn watch(
    chat: &mut Conversation<'_>,
    turn: Turn,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let mut view = View::new(chat.session.id(), Format::Progress(Detail::Brief));
    turn.watch(chat.backend, &mut view, &mut chat.approver, &mut chat.urls, interrupt).await?.result
}

async fn run_command(chat: &mut Conversation<'_>, command: Command) -> Result<(), Failure> {
    match command {
        Command::Model(Some(_)) | Command::Effort(_) => {
            chat.run(command).await?.iter().for_each(terminal::eprint_line);
            Ok(())
        }
        Command::Compact => compact(chat).await,
        _ => terminal::print_lines(chat.run(command).await?),
    }
}

async fn compact(Conversation { session, .. }: &Conversation<'_>) -> Result<(), Failure> {
    let mut follower = session.follow(session.info().await?.last_seq);
    let mut formatter = EventFormatter::new(session.id(), Detail::Brief);
    session.compact().await?;
    loop {
        let update = follower.next().await?;
        formatter.format(session.id(), &update).iter().for_each(terminal::eprint_line);
        let Update::Event(event) = update else { continue };
        match event.kind {
            EventKind::CompactionFailed { error, .. }
                if error.error_code() != ErrorCode::NothingToCompact =>
            {
                return Err(Failure::failed("the conversation was not compacted"));
            }
            EventKind::ContextCompacted { .. } | EventKind::CompactionFailed { .. } => {
                return Ok(());
            }
            _ => {}
        }
    }
}

/// The next line, or all of them if the input is UTF-16, whose lines do not end at a byte. None at the end.
fn read_lines() -> Result<VecDeque<String>, Failure> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Failure::usage(format!("cannot read a message from stdin: {cause}"))
    };
    let (mut input, mut bytes) =
        (io::stdin().lock().take(MAX_MESSAGE_BYTES as u64 + 3), Vec::new());
    input.read_until(b'\n', &mut bytes).map_err(|cause| unreadable(&cause))?;
    if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        input.read_to_end(&mut bytes).map_err(|cause| unreadable(&cause))?;
    }
    if input.limit() == 0 {
        return Err(unreadable(&"it is over 4 MiB; show large files with --dir or --mount"));
    }
    let text = outboard::input::decode_text(&bytes).map_err(|cause| unreadable(&cause))?;
    Ok(text.lines().map(str::to_owned).collect())
}
