use clap::Args;
use futures_util::{StreamExt, TryStreamExt};
use outboard_client::{
    EndReason, Event, EventKind, EventRange, Problem, SessionInfo, Update, WaitingOn,
};
use serde_json::json;

use crate::backend::Backend;
use crate::failure::Failure;
use crate::terminal::{self, Line, Style, fit, format};
use crate::turn::{Detail, EventFormatter};

#[derive(Args)]
pub(super) struct Show {
    id: String,
    /// Only the last so many events; 0 for none
    #[arg(short = 'n', long, value_name = "COUNT")]
    tail: Option<usize>,
    /// Show all of each tool's output, and the model's reasoning
    #[arg(short, long)]
    verbose: bool,
}

impl Show {
    pub(super) async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        let (info, count) =
            (backend.find_session(&self.id).await?, self.tail.unwrap_or(usize::MAX));
        let session = backend.client.get_session(&info.id);
        let events = session.all_events(EventRange::Before(info.last_seq + 1), count.min(1000));
        let mut events: Vec<_> = events.take(count).try_collect().await?;
        events.reverse();
        if json {
            let mut report = json!(info);
            report["events"] = json!(events);
            return terminal::print_json(&report);
        }
        let detail = if self.verbose { Detail::Full } else { Detail::Brief };
        let (mut formatter, mut lines) = (EventFormatter::new(&info.id, detail), header(&info));
        for event in events {
            let message = message_lines(&event);
            lines.extend(formatter.format(&info.id, &Update::Event(Box::new(event))));
            lines.extend(message);
        }
        terminal::print_lines(lines)
    }
}

fn header(info: &SessionInfo) -> Vec<Line> {
    let effort = info.effort.map(|effort| format!(", effort {}", format::name(&effort)));
    let last_turn = info.last_turn.as_ref();
    let ended = last_turn.map(|it| format!("turn {}, {}", it.turn, ending(it.reason, &it.error)));
    let wait = info.model_wait.as_ref();
    let wait = wait.map(|it| format!("since {:.19}Z: {}", it.since.to_string(), it.error.message));
    let inherited = info.inherited.as_ref().map(|inherited| {
        let source = inherited.session.as_deref().unwrap_or("another session");
        format!("{source}, which had used {}", format::usage(&inherited.usage))
    });
    let fields = [
        ("Session", Some(info.id.clone())),
        ("Title", info.title.clone()),
        ("Parent", info.parent.clone()),
        ("Fork of", inherited),
        ("Status", Some(format::name(&info.status))),
        ("Ended", ended),
        ("Waiting", wait),
        ("Model", Some(info.model.clone() + &effort.unwrap_or_default())),
        ("Sandbox", Some(format!("{}, {}", info.sandbox.id, info.sandbox.state))),
        ("MCP", info.mcp_unavailable.values().cloned().reduce(|all, one| all + "; " + &one)),
        ("Usage", Some(format::usage(&info.total_usage))),
        ("Created", Some(format!("{:.19}Z", info.created_at.to_string()))),
    ];
    let line = |(name, value): (&str, Option<String>)| {
        Some(Line::new(Style::DIM, &format!("{name:9}")).then(Style::PLAIN, &fit(&value?, 1024)))
    };
    fields.into_iter().filter_map(line).collect()
}

/// The lines for the events that [`EventFormatter`] leaves to its caller.
fn message_lines(event: &Event) -> Vec<Line> {
    match &event.kind {
        EventKind::UserMessage { text, attachments, .. } => {
            let images =
                attachments.iter().map(|it| format!("[image, {}×{}]", it.width, it.height));
            let lines = text.lines().map(str::to_owned).chain(images);
            let quoted = lines.map(|line| Line::new(Style::ACCENT, "> ").then(Style::BOLD, &line));
            [Line::default()].into_iter().chain(quoted).collect()
        }
        EventKind::AgentMessage { text, .. } if !text.trim().is_empty() => {
            vec![Line::new(Style::PLAIN, text.trim())]
        }
        EventKind::ToolWaiting { name, on: WaitingOn::Approval, .. } => {
            vec![Line::note(&format!("{name} asked for approval"))]
        }
        EventKind::TurnEnded { reason, error, .. } if *reason != EndReason::Done => {
            vec![Line::new(Style::WARN, &format!("· {}", ending(*reason, error)))]
        }
        _ => Vec::new(),
    }
}

fn ending(reason: EndReason, error: &Option<Problem>) -> String {
    let cause = error.as_ref().map(|error| format!(": {}", error.message));
    format::name(&reason) + &cause.unwrap_or_default()
}
