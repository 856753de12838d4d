//! Which session `last` means to `run` and `chat`, which go on to work in that session's folder.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::{StreamExt, stream};
use outboard::{Error, EventKind, EventRange, SessionFilter, SessionInfo, Timestamp};

use super::Client;

/// The label that holds the folder from which a command started the session.
const STARTED_IN: &str = "outboard.started_in";
/// Sessions can't be listed by `dir`, so only this many of the newest are searched by it.
const PAGE: usize = 1000;
const LOOKUPS_AT_ONCE: usize = 16;

/// The working folder, which the system gives without symbolic links, as a session's `dir` is stored.
pub(crate) fn here() -> Option<PathBuf> {
    std::env::current_dir().ok()
}

/// The labels of a session that is started from the working folder.
pub(crate) fn labels() -> BTreeMap<String, String> {
    let label = |folder: PathBuf| (STARTED_IN.to_owned(), folder.to_string_lossy().into_owned());
    here().map(label).into_iter().collect()
}

/// The folder from which the session was started, if that is known and is not the working folder.
pub(crate) fn started_elsewhere(info: &SessionInfo) -> Option<&str> {
    let folder = info.metadata.get(STARTED_IN)?;
    (labels().get(STARTED_IN) != Some(folder)).then_some(folder)
}

/// The most recently used session that was started from the working folder; else that of those which work in it.
pub(crate) async fn of_this_folder(client: &dyn Client) -> Result<Option<SessionInfo>, Error> {
    let Some(here) = here() else { return Ok(None) };
    let roots = SessionFilter::default().roots_only().limit(PAGE);
    let mut filter = roots.clone();
    filter.metadata = labels();
    let mut started_here = Vec::new();
    loop {
        let page = client.list(filter.clone()).await?;
        started_here.extend(page.data);
        let Some(next) = page.next else { break };
        filter = filter.after(next);
    }
    let best = most_recently_used(client, started_here).await?;

    // One without the label, from the API or an older release, counts as started from its `dir`.
    let mut others = client.list(roots).await?.data;
    if let Some((used, _)) = &best {
        others.retain(|info| !info.metadata.contains_key(STARTED_IN) && info.updated_at > *used);
    }
    let (mut started_here, mut working_here) = (Vec::from_iter(best.map(|it| it.1)), Vec::new());
    for (info, dir) in with_dirs(client, others).await {
        if dir == here && !info.metadata.contains_key(STARTED_IN) {
            started_here.push(info);
        } else if here.starts_with(dir) {
            working_here.push(info);
        }
    }
    let candidates = if started_here.is_empty() { working_here } else { started_here };
    Ok(most_recently_used(client, candidates).await?.map(|(_, info)| info))
}

/// Those that have a `dir`. One that can't be read, as when it has just been deleted, is passed over.
async fn with_dirs(client: &dyn Client, all: Vec<SessionInfo>) -> Vec<(SessionInfo, PathBuf)> {
    let lookups = all.into_iter().map(|info| async move {
        let dir = client.agent(&info.id).await.ok()?.sandbox.dir?;
        Some((info, dir))
    });
    let found: Vec<_> = stream::iter(lookups).buffered(LOOKUPS_AT_ONCE).collect().await;
    found.into_iter().flatten().collect()
}

async fn most_recently_used(
    client: &dyn Client,
    mut all: Vec<SessionInfo>,
) -> Result<Option<(Timestamp, SessionInfo)>, Error> {
    all.sort_by_key(|info| Reverse(info.updated_at));
    let mut best: Option<(Timestamp, SessionInfo)> = None;
    for info in all {
        let to_beat = best.as_ref().map(|(used, _)| *used);
        if Some(info.updated_at) <= to_beat {
            break;
        }
        let used = last_used(client, &info).await?;
        if Some(used) > to_beat {
            best = Some((used, info));
        }
    }
    Ok(best)
}

/// `updated_at` also moves when an idle sandbox goes to sleep, or wakes for a diff.
async fn last_used(client: &dyn Client, info: &SessionInfo) -> Result<Timestamp, Error> {
    let mut before = info.last_seq + 1;
    loop {
        let page = client.events(&info.id, EventRange::Before(before), 20).await?;
        let used = page.data.iter().rfind(|event| {
            matches!(
                event.kind,
                EventKind::UserMessage { .. }
                    | EventKind::AgentMessage { .. }
                    | EventKind::TurnEnded { .. }
            )
        });
        match (used, page.data.first(), page.next) {
            // A fork's events are older than it is.
            (Some(event), ..) => return Ok(event.at.max(info.created_at)),
            (None, Some(oldest), Some(_)) => before = oldest.seq,
            _ => return Ok(info.created_at),
        }
    }
}
