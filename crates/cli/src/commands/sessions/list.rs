use clap::Args;
use outboard_client::{EndReason, SessionFilter, Status, Timestamp};

use crate::backend::Backend;
use crate::commands::parse_value;
use crate::failure::Failure;
use crate::terminal::{self, format};

#[derive(Args)]
pub(super) struct List {
    /// Only those that are idle, running, waiting or failed
    #[arg(long, value_parser = parse_value::<Status>)]
    status: Option<Status>,
    /// Only those whose last turn ended with done, cancelled, limit or error
    #[arg(long, value_name = "REASON", value_parser = parse_value::<EndReason>)]
    last_turn: Option<EndReason>,
    /// Only those made after this time, such as 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = parse_value::<Timestamp>)]
    created_after: Option<Timestamp>,
    /// List this session's subagents
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// How many, up to 1000
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 30)]
    limit: usize,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

impl List {
    pub(super) async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        let mut filter = SessionFilter::default();
        (filter.status, filter.after, filter.limit) = (self.status, self.after, Some(self.limit));
        (filter.last_turn, filter.created_after) = (self.last_turn, self.created_after);
        match self.parent {
            Some(parent) => filter.parent = Some(backend.find_session(&parent).await?.id),
            None => filter.roots_only = true,
        }
        let page = backend.client.sessions(filter).await?;
        if json || page.data.is_empty() {
            return terminal::show(json, &page, "No sessions.");
        }
        let rows = page.data.iter().map(|info| {
            [
                info.id.clone(),
                format::name(&info.status),
                info.last_turn.as_ref().map_or_else(|| "-".into(), |it| format::name(&it.reason)),
                info.sandbox.state.to_string(),
                info.total_usage.cost_usd.map_or_else(|| "-".into(), format::dollars),
                format::ago(Timestamp::now().since(info.updated_at)),
                info.title.clone().unwrap_or_default(),
            ]
        });
        terminal::print_table(
            ["ID", "STATUS", "ENDED", "SANDBOX", "COST", "ACTIVE", "TITLE"],
            rows,
        )?;
        page.next.map_or(Ok(()), |next| terminal::print(&format!("For more, add --after {next}")))
    }
}
