//! The session that is talked to. Its requests borrow nothing of it, so they can wait in a queue.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard::{Effort, Error, Message, SessionInfo, SessionUpdate};

use super::command::{self, Command};
use super::note;
use crate::client::Client;
use crate::commands::agent_flags::AgentFlags;
use crate::commands::workspace;
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{Line, Style, figures, fit};
use crate::turn::Approver;

const MAX_PATCH_LINES: usize = 2000;
const LOG_LINES: usize = 40;

pub(super) struct Conversation<'a> {
    pub client: &'a dyn Client,
    pub info: SessionInfo,
    pub choice: Choice,
    pub approver: Approver,
    /// The line that says where the agent works.
    pub place: Option<Line>,
}

/// A model and an effort that wait for a message to go with.
#[derive(Clone, Default)]
pub(super) struct Choice {
    model: Option<String>,
    effort: Option<Effort>,
}

impl Choice {
    /// Takes back those of a message that was not sent, unless newer ones have been made.
    pub(super) fn restore(&mut self, earlier: Self) {
        self.model = self.model.take().or(earlier.model);
        self.effort = self.effort.or(earlier.effort);
    }
}

impl<'a> Conversation<'a> {
    /// A new session is made at once, so that a missing key or a bad flag is found before anything is typed.
    pub(super) async fn open(
        client: &'a dyn Client,
        flags: &AgentFlags,
        settings: &Settings,
    ) -> Result<Self, Failure> {
        let ((info, agent), choice) = match &flags.session {
            Some(name) => {
                let choice = Choice { model: flags.model.clone(), effort: flags.effort };
                (workspace::reopen(client, name, flags).await?, choice)
            }
            None => {
                let id = client.create(flags.new_session(settings)?).await?;
                ((client.info(&id).await?, client.agent(&id).await?), Choice::default())
            }
        };
        flags.warn_of_narrower_rules(&agent);
        let place = workspace::describe(&agent, flags.session.is_none(), settings);
        let place = place.as_deref().map(note);
        Ok(Self { client, info, choice, approver: Approver::new(&agent), place })
    }

    /// The model and the effort that the next turn gets.
    pub(super) fn model(&self) -> String {
        let model = self.choice.model.as_ref().unwrap_or(&self.info.model);
        match self.choice.effort.or(self.info.effort) {
            Some(effort) => format!("{model} ({})", figures::word(&effort)),
            None => model.clone(),
        }
    }

    /// Sends a message, and gives its id.
    pub(super) fn say(
        &mut self,
        text: &str,
        choice: Choice,
    ) -> BoxFuture<'a, Result<String, Error>> {
        let mut message = Message::new(text);
        (message.model, message.effort) = (choice.model, choice.effort);
        let (needs_title, mut update) = (self.info.title.is_none(), SessionUpdate::default());
        update.title = text.trim().lines().next().map(|line| fit(line, 80));
        self.info.title = self.info.title.take().or_else(|| update.title.clone());
        let (client, id) = (self.client, self.info.id.clone());
        Box::pin(async move {
            let sent = client.send(&id, message).await?;
            if needs_title && let Err(error) = client.update(&id, update).await {
                tracing::warn!(%error, "the session was left without a title");
            }
            Ok(sent)
        })
    }

    /// Carries out a command, and gives what there is to show.
    pub(super) fn obey(&mut self, command: Command) -> BoxFuture<'a, Result<Vec<Line>, Error>> {
        let (client, id) = (self.client, self.info.id.clone());
        match command {
            Command::Model(None) => return models(client, self.model()).boxed(),
            Command::Model(model) => self.choice.model = model,
            Command::Effort(effort) => self.choice.effort = Some(effort),
            Command::Compact => {
                return async move { client.compact(&id).await.map(|()| Vec::new()) }.boxed();
            }
            Command::Diff => return diff(client, id).boxed(),
            Command::Processes => return processes(client, id).boxed(),
            Command::Output(process) => return output(client, id, process).boxed(),
            Command::Stop(process) => return stop(client, id, process).boxed(),
            Command::Help => return ready(Ok(command::help())).boxed(),
            Command::Exit => return ready(Ok(Vec::new())).boxed(),
        }
        ready(Ok(vec![note(&format!("the next turn that you start goes to {}", self.model()))]))
            .boxed()
    }
}

async fn models(client: &dyn Client, current: String) -> Result<Vec<Line>, Error> {
    let mut lines = vec![note(&format!("the model is {current}; /model PROVIDER/ID changes it"))];
    let usable = client.models().await?.into_iter().filter(|model| model.available);
    lines.extend(usable.map(|model| Line::new(Style::PLAIN, &format!("  {}", model.id))));
    Ok(lines)
}

async fn diff(client: &dyn Client, id: String) -> Result<Vec<Line>, Error> {
    let diff = client.diff(&id).await?;
    let patch = String::from_utf8_lossy(&diff.patch);
    let mut rest = patch.lines();
    let mut lines: Vec<_> = rest.by_ref().take(MAX_PATCH_LINES).map(Line::of_patch).collect();
    match rest.count() {
        0 if lines.is_empty() && diff.warnings.is_empty() => {
            lines.push(note("no file has changed"))
        }
        0 => {}
        more => lines.push(note(&format!("{more} more lines: outboard sessions diff {id}"))),
    }
    lines.extend(diff.warnings.iter().map(|it| super::warning(&it.message)));
    Ok(lines)
}

async fn processes(client: &dyn Client, id: String) -> Result<Vec<Line>, Error> {
    let all = client.sandbox(&id).await?.processes().await?;
    if all.is_empty() {
        return Ok(vec![note("there are no background processes")]);
    }
    let lines = all.iter().map(|process| {
        let style = if process.running { Style::GOOD } else { Style::DIM };
        Line::new(Style::BOLD, &format!("{}  ", fit(&process.id, 40)))
            .then(style, &format!("{:16}", figures::process(process)))
            .then(Style::PLAIN, &fit(&process.command, 200))
    });
    Ok(lines.collect())
}

async fn output(client: &dyn Client, id: String, process: String) -> Result<Vec<Line>, Error> {
    let sandbox = client.sandbox(&id).await?;
    let output = sandbox.masked_output(&process).await?;
    let older = output.lines().count().saturating_sub(LOG_LINES);
    let last = output.lines().skip(older).map(|line| Line::new(Style::PLAIN, &fit(line, 1000)));
    let earlier = (older > 0)
        .then(|| note(&format!("earlier lines: outboard sandbox logs {} {process}", sandbox.id())));
    let lines: Vec<_> = earlier.into_iter().chain(last).collect();
    Ok(if lines.is_empty() { vec![note("it has printed nothing")] } else { lines })
}

async fn stop(client: &dyn Client, id: String, process: String) -> Result<Vec<Line>, Error> {
    client.sandbox(&id).await?.stop_process(&process).await?;
    Ok(vec![note(&format!("stopped {process}"))])
}
