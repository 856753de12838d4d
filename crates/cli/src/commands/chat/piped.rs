//! A conversation with no screen to draw on: each line is a message, and is answered as `run` would.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read};

use futures_util::TryStreamExt;
use outboard::{EventKind, Status, Update};

use super::command::Command;
use super::conversation::Conversation;
use super::{MAX_MESSAGE_BYTES, note};
use crate::client::News;
use crate::failure::Failure;
use crate::terminal::{self, Screen, Style};
use crate::turn::{Detail, Format, Interrupt, Narrator, PortUrls, Turn, View};

pub(super) async fn converse(
    mut conversation: Conversation<'_>,
    prompt: Option<String>,
    urls: &mut PortUrls,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let cancelled = || Failure::silent(Failure::CANCELLED);
    conversation.place.iter().for_each(|line| Screen::default().line(line));
    if prompt.is_some() && !io::stdin().is_terminal() {
        let advice = "each line of stdin is a message of its own; `outboard run` sends them as one";
        Screen::default().line(&note(advice));
    }
    let mut lines = VecDeque::from_iter(prompt);
    let (client, info) = (conversation.client, conversation.info.clone());
    if info.status != Status::Idle && !client.is_server() {
        // Left as it is, an interrupted turn would take the first line as a steer.
        client.resume(&info.id).await?;
        watch(&mut conversation, Turn::latest(client, info).await?, urls, interrupt).await?;
    }
    loop {
        let Some(line) = lines.pop_front() else {
            let read = interrupt.unless(tokio::task::spawn_blocking(read_lines)).await;
            lines = read.ok_or_else(cancelled)?.map_err(Failure::failed)??;
            if lines.is_empty() {
                return Ok(());
            }
            continue;
        };
        let outcome = match Command::parse(&line) {
            Some(Ok(Command::Exit)) => return Ok(()),
            Some(Ok(command)) => {
                interrupt.unless(obey(&mut conversation, command)).await.ok_or_else(cancelled)?
            }
            Some(Err(advice)) => Err(Failure::usage(advice)),
            None if line.trim().is_empty() => Ok(()),
            None => ask(&mut conversation, &line, urls, interrupt).await,
        };
        match outcome {
            // A person can try again. A script's later lines would build on what did not happen.
            Err(failure) if io::stdin().is_terminal() && !failure.is_silent() => {
                failure.report();
            }
            outcome => outcome?,
        }
    }
}

async fn ask(
    conversation: &mut Conversation<'_>,
    text: &str,
    urls: &mut PortUrls,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let client = conversation.client;
    let mut turn = Turn::coming(client, client.info(&conversation.info.id).await?).await?;
    let choice = std::mem::take(&mut conversation.choice);
    turn.message = Some(conversation.say(text, choice).await?);
    watch(conversation, turn, urls, interrupt).await?;
    conversation.info = client.info(&conversation.info.id).await?;
    Ok(())
}

async fn watch(
    conversation: &mut Conversation<'_>,
    turn: Turn,
    urls: &mut PortUrls,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let mut view = View::new(&conversation.info.id, Format::Progress(Detail::Brief));
    let Conversation { client, approver, .. } = conversation;
    turn.watch(*client, &mut view, approver, urls, interrupt).await?.into_result()
}

async fn obey(conversation: &mut Conversation<'_>, command: Command) -> Result<(), Failure> {
    let is_compaction = command == Command::Compact;
    let is_choice = matches!(command, Command::Model(Some(_)) | Command::Effort(_));
    let (client, id) = (conversation.client, conversation.info.id.clone());
    let before = client.info(&id).await?.last_seq;
    for line in conversation.obey(command).await? {
        if is_choice {
            Screen::default().line(&line);
        } else {
            terminal::write_stdout(line.painted(Style::on_stdout).as_bytes())?;
        }
    }
    let (mut feed, mut narrator) = (client.follow(&id, before), Narrator::new(&id, Detail::Brief));
    while is_compaction && let Some(news) = feed.try_next().await? {
        let News::Update(update) = news else { continue };
        narrator.tell(&id, &update).iter().for_each(|line| Screen::default().line(line));
        let Update::Event(event) = update else { continue };
        match event.kind {
            EventKind::CompactionFailed { error, .. } if error.code != "nothing_to_compact" => {
                return Err(Failure::failed("the conversation was not compacted"));
            }
            EventKind::ContextCompacted { .. } | EventKind::CompactionFailed { .. } => break,
            _ => {}
        }
    }
    Ok(())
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
