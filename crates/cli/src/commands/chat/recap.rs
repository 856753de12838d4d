//! What is shown first: which session this is, and how its last turns went.

use outboard_client::{Error, EventKind, EventRange};

use super::conversation::Conversation;
use super::markdown;
use super::transcript::user_message;
use crate::terminal::{Line, Style, fit};

const EVENTS: usize = 300;
const TURNS: usize = 3;
/// The rows kept of the last answer, and of all else.
const LAST_ROWS: usize = 20;
const ROWS: usize = 4;

pub(super) async fn recap(chat: &Conversation<'_>, columns: usize) -> Result<Vec<Line>, Error> {
    let Conversation { session, info, workspace, .. } = chat;
    let about = match &info.title {
        Some(title) => fit(title, columns.saturating_sub(11)),
        None => "/help lists the commands and keys".into(),
    };
    let mut lines =
        vec![Line::new(Style::BOLD, "Outboard").then(Style::DIM, &format!(" · {about}"))];
    lines.extend(workspace.iter().flat_map(|line| line.rows(columns)));
    if info.turn == 0 {
        return Ok(lines);
    }
    let events = session.events(EventRange::Before(info.last_seq + 1), EVENTS).await?.data;
    let turns = events.chunk_by(|one, other| one.turn == other.turn);
    let turns: Vec<_> = turns.filter(|events| events[0].turn > 0).collect();
    let turns = &turns[turns.len().saturating_sub(TURNS)..];
    if turns.len() < info.turn as usize {
        lines.push(Line::note(&format!("earlier turns: outboard sessions show {}", info.id)));
    }
    for events in turns {
        let (mut answer, mut calls) = ("", 0);
        for event in *events {
            match &event.kind {
                EventKind::UserMessage { text, .. } => {
                    lines.push(Line::default());
                    lines.extend(user_message(text, ROWS, columns));
                }
                EventKind::AgentMessage { text, .. } if !text.trim().is_empty() => answer = text,
                EventKind::ToolFinished { .. } => calls += 1,
                _ => {}
            }
        }
        if calls > 0 {
            let plural = if calls == 1 { "" } else { "s" };
            lines.extend([Line::default(), Line::note(&format!("{calls} tool call{plural}"))]);
        }
        let max_rows = if events[0].turn == info.turn { LAST_ROWS } else { ROWS };
        let mut rows = markdown::rows(answer, columns).into_iter();
        lines.extend(rows.by_ref().take(1 + max_rows));
        lines.extend(rows.next().map(|_| Line::new(Style::DIM, "…")));
    }
    Ok(lines)
}
