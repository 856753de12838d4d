use clap::Args;
use outboard::{EndReason, Event, EventKind, EventRange, SessionInfo, Update};
use serde::Serialize;

use crate::client::{self, Client};
use crate::failure::Failure;
use crate::terminal::{Line, Report, Style, figures, fit};
use crate::turn::{Detail, Narrator};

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

#[derive(Serialize)]
pub(super) struct Transcript {
    #[serde(flatten)]
    info: SessionInfo,
    events: Vec<Event>,
    #[serde(skip)]
    detail: Detail,
}

impl Show {
    pub(super) async fn fetch(self, client: &dyn Client) -> Result<Transcript, Failure> {
        let info = client::find(client, &self.id).await?;
        let (mut events, mut before) = (Vec::new(), info.last_seq + 1);
        while let wanted @ 1.. = self.tail.unwrap_or(usize::MAX).saturating_sub(events.len()) {
            let page =
                client.events(&info.id, EventRange::Before(before), wanted.min(1000)).await?;
            let oldest = page.next.and(page.data.first().map(|event| event.seq));
            events.extend(page.data.into_iter().rev());
            let Some(oldest) = oldest else { break };
            before = oldest;
        }
        events.reverse();
        Ok(Transcript {
            info,
            events,
            detail: if self.verbose { Detail::Full } else { Detail::Brief },
        })
    }
}

impl Report for Transcript {
    fn text(&self) -> String {
        let info = &self.info;
        let effort = info.effort.map(|effort| format!(", effort {}", figures::word(&effort)));
        let ended = info.last_turn.as_ref().map(|last| {
            let cause = last.error.as_ref().map(|error| format!(": {}", error.message));
            format!(
                "turn {}, {}{}",
                last.turn,
                figures::word(&last.reason),
                cause.unwrap_or_default()
            )
        });
        let wait = info
            .model_wait
            .as_ref()
            .map(|wait| format!("since {:.19}Z: {}", wait.since.to_string(), wait.error.message));
        let inherited = info.inherited.as_ref().map(|inherited| {
            let source = inherited.session.as_deref().unwrap_or("another session");
            format!("{source}, which had used {}", figures::usage(&inherited.usage))
        });
        let outages = info.mcp_unavailable.values().cloned().reduce(|all, one| all + "; " + &one);
        let fields = [
            ("Session", Some(info.id.clone())),
            ("Title", info.title.clone()),
            ("Parent", info.parent.clone()),
            ("Fork of", inherited),
            ("Status", Some(figures::word(&info.status))),
            ("Ended", ended),
            ("Waiting", wait),
            ("Model", Some(info.model.clone() + &effort.unwrap_or_default())),
            ("Sandbox", Some(format!("{}, {}", info.sandbox.id, info.sandbox.state))),
            ("MCP", outages),
            ("Usage", Some(figures::usage(&info.total_usage))),
            ("Created", Some(format!("{:.19}Z", info.created_at.to_string()))),
        ];
        let field = |(name, value): (&str, Option<String>)| {
            Some(
                Line::new(Style::DIM, &format!("{name:9}")).then(Style::PLAIN, &fit(&value?, 1024)),
            )
        };
        let mut lines: Vec<_> = fields.into_iter().filter_map(field).collect();

        let mut narrator = Narrator::new(&info.id, self.detail);
        for event in &self.events {
            lines.extend(narrator.tell(&info.id, &Update::Event(Box::new(event.clone()))));
            match &event.kind {
                EventKind::UserMessage { text, attachments, .. } => {
                    lines.push(Line::default());
                    let images = attachments
                        .iter()
                        .map(|image| format!("[image, {}×{}]", image.width, image.height));
                    let said = text.lines().map(str::to_owned).chain(images);
                    lines.extend(
                        said.map(|line| Line::new(Style::ACCENT, "> ").then(Style::BOLD, &line)),
                    );
                }
                EventKind::AgentMessage { text, .. } if !text.trim().is_empty() => {
                    lines.push(Line::new(Style::PLAIN, text.trim()));
                }
                EventKind::ToolWaiting { name, on: outboard::WaitingOn::Approval, .. } => {
                    lines.push(Line::new(Style::DIM, &format!("· {name} asked for approval")));
                }
                EventKind::TurnEnded { reason, error, .. } if *reason != EndReason::Done => {
                    let why = error
                        .as_ref()
                        .map(|problem| format!(": {}", problem.message))
                        .unwrap_or_default();
                    lines
                        .push(Line::new(Style::WARN, &format!("· {}{why}", figures::word(reason))));
                }
                _ => {}
            }
        }
        lines.iter().map(|line| line.painted(Style::on_stdout)).collect()
    }
}
