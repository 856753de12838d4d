use clap::Args;
use outboard::{EndReason, Page, SessionFilter, SessionInfo, Status, Timestamp};

use crate::client::{self, Client};
use crate::failure::Failure;
use crate::terminal::{self, Report, figures};

#[derive(Args)]
pub(super) struct List {
    /// Only those that are idle, running, waiting or failed
    #[arg(long, value_parser = |name: &str| outboard::input::from_json::<Status>(name.into()))]
    status: Option<Status>,
    /// Only those whose last turn ended with done, cancelled, limit or error
    #[arg(long, value_name = "REASON", value_parser = |name: &str| outboard::input::from_json::<EndReason>(name.into()))]
    last_turn: Option<EndReason>,
    /// Only those made after this time, such as 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = |text: &str| outboard::input::from_json::<Timestamp>(text.into()))]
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
    pub(super) async fn fetch(self, client: &dyn Client) -> Result<Page<SessionInfo>, Failure> {
        let mut filter = SessionFilter::default();
        (filter.status, filter.after, filter.limit) = (self.status, self.after, Some(self.limit));
        (filter.last_turn, filter.created_after) = (self.last_turn, self.created_after);
        match self.parent {
            Some(parent) => filter.parent = Some(client::find(client, &parent).await?.id),
            None => filter.roots_only = true,
        }
        Ok(client.list(filter).await?)
    }
}

impl Report for Page<SessionInfo> {
    fn text(&self) -> String {
        if self.data.is_empty() {
            return "No sessions.\n".into();
        }
        let rows = self.data.iter().map(|info| {
            [
                info.id.clone(),
                figures::word(&info.status),
                info.last_turn.as_ref().map_or_else(|| "-".into(), |it| figures::word(&it.reason)),
                info.sandbox.state.to_string(),
                info.total_usage.cost_usd.map_or_else(|| "-".into(), figures::dollars),
                figures::ago(Timestamp::now().since(info.updated_at)),
                info.title.clone().unwrap_or_default(),
            ]
        });
        let table =
            terminal::table(["ID", "STATUS", "ENDED", "SANDBOX", "COST", "ACTIVE", "TITLE"], rows);
        let more = self
            .next
            .as_ref()
            .map(|next| format!("For more, add --after {}\n", terminal::plain(next)));
        table + &more.unwrap_or_default()
    }
}
