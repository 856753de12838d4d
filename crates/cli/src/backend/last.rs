//! Which session `last` means to `run` and `chat`, which go on to work in that session's folder.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::ready;
use std::path::PathBuf;

use futures_util::{StreamExt, TryStreamExt, stream};
use outboard_client::{
    Client, Error, EventKind, EventRange, SessionFilter, SessionInfo, Timestamp,
};

/// The label that holds the folder from which a command started the session.
const STARTED_IN: &str = "outboard.started_in";
/// Sessions can't be listed by `dir`, so only this many of the newest are searched by it.
const PAGE_SIZE: usize = 1000;
const CONCURRENT_LOOKUPS: usize = 16;

/// The system gives it without symbolic links, which is how a session's `dir` is stored.
pub(crate) fn working_dir() -> Option<PathBuf> {
    std::env::current_dir().ok()
}

/// The labels of a session that is started from the working folder.
pub(crate) fn labels() -> BTreeMap<String, String> {
    let label = |folder: PathBuf| (STARTED_IN.to_owned(), folder.to_string_lossy().into_owned());
    working_dir().map(label).into_iter().collect()
}

/// The folder from which the session was started, if that is known and is not the working folder.
pub(crate) fn started_elsewhere(info: &SessionInfo) -> Option<&str> {
    let folder = info.metadata.get(STARTED_IN)?;
    (labels().get(STARTED_IN) != Some(folder)).then_some(folder)
}

/// The most recently used session that was started from the working folder; else that of those which work in it.
pub(crate) async fn of_working_dir(client: &Client) -> Result<Option<SessionInfo>, Error> {
    let Some(here) = working_dir() else { return Ok(None) };
    let roots = SessionFilter::default().roots_only().limit(PAGE_SIZE);
    let mut labelled = roots.clone();
    labelled.metadata = labels();
    let best =
        most_recently_used(client, client.all_sessions(labelled).try_collect().await?).await?;

    // A session without the label, such as one made through the API, counts as started from its `dir`.
    let mut others = client.sessions(roots).await?.data;
    if let Some((used, _)) = &best {
        others.retain(|info| !info.metadata.contains_key(STARTED_IN) && info.updated_at > *used);
    }
    // One that can't be read, as when it has just been deleted, is skipped.
    let with_dir = async |info: SessionInfo| {
        Some((client.get_session(&info.id).agent().await.ok()?.sandbox?.dir?, info))
    };
    let others: Vec<_> =
        stream::iter(others).map(with_dir).buffered(CONCURRENT_LOOKUPS).collect().await;
    let (mut started_here, mut working_here) = (Vec::from_iter(best.map(|it| it.1)), Vec::new());
    for (dir, info) in others.into_iter().flatten() {
        if dir == here && !info.metadata.contains_key(STARTED_IN) {
            started_here.push(info);
        } else if here.starts_with(dir) {
            working_here.push(info);
        }
    }
    let candidates = if started_here.is_empty() { working_here } else { started_here };
    Ok(most_recently_used(client, candidates).await?.map(|(_, info)| info))
}

async fn most_recently_used(
    client: &Client,
    mut all: Vec<SessionInfo>,
) -> Result<Option<(Timestamp, SessionInfo)>, Error> {
    all.sort_by_key(|info| Reverse(info.updated_at));
    let mut best: Option<(Timestamp, SessionInfo)> = None;
    for info in all {
        let best_time = best.as_ref().map(|(used, _)| *used);
        if Some(info.updated_at) <= best_time {
            break;
        }
        let used = last_used(client, &info).await?;
        if Some(used) > best_time {
            best = Some((used, info));
        }
    }
    Ok(best)
}

/// This is not `updated_at`, which also changes when an idle sandbox goes to sleep, or wakes for a diff.
async fn last_used(client: &Client, info: &SessionInfo) -> Result<Timestamp, Error> {
    use EventKind::{AgentMessage, TurnEnded, UserMessage};
    let events = client.get_session(&info.id).all_events(EventRange::Before(info.last_seq + 1), 20);
    let mut uses = events.try_filter(|event| {
        ready(matches!(event.kind, UserMessage { .. } | AgentMessage { .. } | TurnEnded { .. }))
    });
    // A fork's events are older than the fork.
    Ok(uses.try_next().await?.map_or(info.created_at, |event| event.at.max(info.created_at)))
}
