//! What `run` and `chat` say of a session's workspace: where it is, and what ends with the command.

use outboard_client::{Agent, Error, EventKind, EventRange, SessionInfo, ToolGroup};

use super::agent_flags::AgentFlags;
use crate::backend::{Backend, last};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{self, fit};
use crate::turn::PortUrls;

const MAX_LISTED: usize = 3;

/// Finds the session that `--session` names, warns if it works in another folder, and applies the other flags.
pub(super) async fn reopen(
    backend: &Backend,
    name: &str,
    flags: &AgentFlags,
) -> Result<(SessionInfo, Agent), Failure> {
    let is_last = name.trim() == "last";
    let mut info = match is_last {
        true => match last::of_working_dir(&backend.client).await? {
            Some(info) => info,
            None => backend.newest_session().await?,
        },
        false => backend.find_session(name).await?,
    };
    let session = backend.client.get_session(&info.id);
    if let Some(update) = flags.update()? {
        info = session.update(update).await?;
    }
    let agent = session.agent().await?;
    let dir = agent.sandbox.as_ref().and_then(|sandbox| sandbox.dir.as_ref());
    match (dir, last::started_elsewhere(&info)) {
        (Some(dir), _) if last::working_dir().as_ref() != Some(dir) => {
            terminal::warn(&format!("this session works in another folder: {}", dir.display()));
        }
        (None, Some(folder)) if is_last => {
            terminal::warn(&format!("this session was started in another folder: {folder}"));
        }
        _ => {}
    }
    Ok((info, agent))
}

/// Where the agent's files are, unless it has no tool that uses any.
pub(super) fn describe(agent: &Agent, is_new: bool, settings: &Settings) -> Option<String> {
    if agent.tools.as_ref().is_some_and(|all| all.iter().all(|it| *it == ToolGroup::Subagents)) {
        return None;
    }
    // A `dir` that holds the data folder is refused, as is a relative one on another machine.
    let can_work_here = !settings.has_remote_server()
        && last::working_dir().is_some_and(|here| !settings.data_dir.starts_with(here));
    let place = match (agent.sandbox.as_ref().and_then(|it| it.dir.as_ref()), &agent.repo) {
        (Some(dir), _) => &dir.display().to_string(),
        (None, Some(repo)) => &format!("a checkout of {}", repo.url),
        (None, None) if !is_new => "the session's own, and not this folder",
        (None, None) if can_work_here => "new and empty; to work in this folder, add --dir .",
        (None, None) => "new and empty; to work in a folder, add --dir PATH",
    };
    Some(format!("the workspace is {place}"))
}

/// Warns of what the sandbox's sleep will end, once no turn is open. With no server, it sleeps now.
pub(super) async fn release(backend: &Backend, info: &SessionInfo, urls: &PortUrls) {
    backend.sleep_on_close();
    if let Err(error) = warn_of_sleep(backend, info, &urls.0).await {
        tracing::warn!(%error, "could not tell what ends with the sandbox");
    }
}

async fn warn_of_sleep(
    backend: &Backend,
    info: &SessionInfo,
    urls: &[String],
) -> Result<(), Error> {
    let is_awake = backend.local.as_ref().map(|outboard| outboard.sandboxes().awake_count() > 0);
    if !is_awake.unwrap_or(!urls.is_empty()) {
        return Ok(());
    }
    let sandbox = backend.client.sandboxes().get(&info.sandbox.id);
    let running = sandbox.processes().await?.into_iter().filter(|process| process.running);
    let commands: Vec<_> = running.map(|it| format!("`{}`", fit(&it.command, 60))).collect();
    if backend.is_server() {
        if commands.is_empty() {
            terminal::warn(&format!(
                "no background process keeps the sandbox awake, so its sleep will close {}; \
                 to keep a server running, have the agent start it with `spawn`",
                short_list(urls)
            ));
        }
        return Ok(());
    }

    let ends = (!commands.is_empty()).then(|| format!("ends {}", short_list(&commands)));
    let closes = (!urls.is_empty()).then(|| format!("closes {}", short_list(urls)));
    let losses = Vec::from_iter(ends.into_iter().chain(closes)).join(" and ");
    if !losses.is_empty() {
        terminal::warn(&format!(
            "the sandbox sleeps now, which {losses}\n  \
             Servers and other background processes keep running while `outboard chat` is open, \
             or with `outboard serve` and OUTBOARD_URL."
        ));
    }
    sandbox.sleep().await?;
    let session = backend.client.get_session(&info.id);
    for event in session.events(EventRange::After(info.last_seq), 1000).await?.data {
        if let EventKind::Warning { message, .. } = event.kind {
            terminal::warn(&message);
        }
    }
    Ok(())
}

fn short_list(names: &[String]) -> String {
    let (listed, rest) = names.split_at(names.len().min(MAX_LISTED));
    let more = (!rest.is_empty()).then(|| format!("{} more", rest.len()));
    Vec::from_iter(listed.iter().cloned().chain(more)).join(", ")
}
