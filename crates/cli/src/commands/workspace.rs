//! What `run` and `chat` say of a session's workspace: where it is, and what ends with the command.

use outboard::{Error, EventKind, EventRange, SessionInfo, ToolGroup};

use super::agent_flags::AgentFlags;
use crate::client::{self, AgentSummary, Client, last};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{self, fit};
use crate::turn::PortUrls;

const MOST_NAMED: usize = 3;

/// Finds the session that `--session` names, says if it works in another folder, and applies the other flags.
pub(super) async fn reopen(
    client: &dyn Client,
    name: &str,
    flags: &AgentFlags,
) -> Result<(SessionInfo, AgentSummary), Failure> {
    let is_last = name.trim() == "last";
    let mut info = match is_last {
        true => match last::of_this_folder(client).await? {
            Some(info) => info,
            None => client::newest(client).await?,
        },
        false => client::find(client, name).await?,
    };
    if let Some(update) = flags.update()? {
        client.update(&info.id, update).await?;
        info = client.info(&info.id).await?;
    }
    let agent = client.agent(&info.id).await?;
    match (&agent.sandbox.dir, last::started_elsewhere(&info)) {
        (Some(dir), _) if last::here().as_ref() != Some(dir) => {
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
pub(super) fn describe(agent: &AgentSummary, is_new: bool, settings: &Settings) -> Option<String> {
    if agent.groups().iter().all(|group| *group == ToolGroup::Subagents) {
        return None;
    }
    // A `dir` that holds the data folder is refused, as is a relative one on another machine.
    let can_work_here = !settings.has_distant_server()
        && last::here().is_some_and(|here| !settings.data_dir.starts_with(here));
    let place = match (&agent.sandbox.dir, &agent.repo) {
        (Some(dir), _) => dir.display().to_string(),
        (None, Some(repo)) => format!("a checkout of {}", repo.url),
        (None, None) if !is_new => "the session's own, and not this folder".into(),
        (None, None) if can_work_here => {
            "new and empty; to work in this folder, add --dir .".into()
        }
        (None, None) => "new and empty; to work in a folder, add --dir PATH".into(),
    };
    Some(format!("the workspace is {place}"))
}

/// Tells what the sandbox's sleep ends, once no turn is open. With no server, it sleeps now.
pub(super) async fn leave(client: &dyn Client, info: &SessionInfo, urls: &PortUrls) {
    if let Err(error) = try_leave(client, info, urls).await {
        tracing::warn!(%error, "could not tell what ends with the sandbox");
    }
}

async fn try_leave(client: &dyn Client, info: &SessionInfo, urls: &PortUrls) -> Result<(), Error> {
    let may_end = if client.is_server() { !urls.0.is_empty() } else { client.has_awake_sandbox() };
    if !may_end {
        return Ok(());
    }
    let sandbox = client.sandbox(&info.id).await?;
    let running = sandbox.processes().await?.into_iter().filter(|process| process.running);
    let commands: Vec<_> = running.map(|it| format!("`{}`", fit(&it.command, 60))).collect();
    if client.is_server() {
        if commands.is_empty() {
            terminal::warn(&format!(
                "no background process keeps the sandbox awake, so its sleep will close {}; \
                 to keep a server running, have the agent start it with `spawn`",
                some_of(&urls.0)
            ));
        }
        return Ok(());
    }

    let ends = (!commands.is_empty()).then(|| format!("ends {}", some_of(&commands)));
    let closes = (!urls.0.is_empty()).then(|| format!("closes {}", some_of(&urls.0)));
    let losses = Vec::from_iter(ends.into_iter().chain(closes)).join(" and ");
    if !losses.is_empty() {
        terminal::warn(&format!(
            "the sandbox sleeps now, which {losses}\n  \
             Servers and other background processes keep running while `outboard chat` is open, \
             or with `outboard serve` and OUTBOARD_URL."
        ));
    }
    sandbox.sleep().await?;
    for event in client.events(&info.id, EventRange::After(info.last_seq), 1000).await?.data {
        if let EventKind::Warning { message, .. } = event.kind {
            terminal::warn(&message);
        }
    }
    Ok(())
}

fn some_of(names: &[String]) -> String {
    let (named, rest) = names.split_at(names.len().min(MOST_NAMED));
    let more = (!rest.is_empty()).then(|| format!("{} more", rest.len()));
    Vec::from_iter(named.iter().cloned().chain(more)).join(", ")
}
