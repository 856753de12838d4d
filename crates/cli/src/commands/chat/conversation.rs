//! The chat's session, and the requests to it. They borrow nothing, so they can wait in a queue.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_client::{Client, Effort, Error, Message, Session, SessionInfo, SessionUpdate};

use super::command::{self, Command};
use crate::backend::Backend;
use crate::commands::agent_flags::AgentFlags;
use crate::commands::workspace;
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{Line, Style, fit, format};
use crate::turn::{Approver, PortUrls};

const MAX_PATCH_LINES: usize = 2000;
const LOG_LINES: usize = 40;

pub(super) struct Conversation<'a> {
    pub backend: &'a Backend,
    pub session: Session,
    pub info: SessionInfo,
    pub choice: ModelChoice,
    pub approver: Approver,
    pub urls: PortUrls,
    /// The line that says where the agent works.
    pub workspace: Option<Line>,
}

/// A model and an effort that the user has chosen, to be sent with the next message.
#[derive(Clone, Default)]
pub(super) struct ModelChoice {
    model: Option<String>,
    effort: Option<Effort>,
}

impl ModelChoice {
    /// Restores the choice of a message that was not sent, unless a newer one has been made.
    pub(super) fn restore(&mut self, earlier: Self) {
        self.model = self.model.take().or(earlier.model);
        self.effort = self.effort.or(earlier.effort);
    }
}

impl<'a> Conversation<'a> {
    /// A new session is made at once, so that a missing key or a bad flag is found before anything is typed.
    pub(super) async fn open(
        backend: &'a Backend,
        flags: &AgentFlags,
        settings: &Settings,
    ) -> Result<Self, Failure> {
        let mut choice = ModelChoice::default();
        let (info, agent) = if let Some(name) = &flags.session {
            (choice.model, choice.effort) = (flags.model.clone(), flags.effort);
            workspace::reopen(backend, name, flags).await?
        } else {
            let session = backend.client.session(flags.new_session(settings)?).await?;
            (session.info().await?, session.agent().await?)
        };
        flags.warn_of_narrower_rules(&agent);
        let workspace = workspace::describe(&agent, flags.session.is_none(), settings);
        let workspace = workspace.as_deref().map(Line::note);
        let (session, approver) = (backend.client.get_session(&info.id), Approver::new(&agent));
        Ok(Self { backend, session, info, choice, approver, urls: PortUrls::default(), workspace })
    }

    /// The model and the effort that the next turn gets.
    pub(super) fn model(&self) -> String {
        let model = self.choice.model.as_ref().unwrap_or(&self.info.model);
        match self.choice.effort.or(self.info.effort) {
            Some(effort) => format!("{model} ({})", format::name(&effort)),
            None => model.clone(),
        }
    }

    /// Sends a message, and returns its id. The first one gives the session its title.
    pub(super) fn send(
        &mut self,
        text: &str,
        choice: ModelChoice,
    ) -> BoxFuture<'static, Result<String, Error>> {
        let mut message = Message::new(text);
        (message.model, message.effort) = (choice.model, choice.effort);
        let title = text.trim().lines().next().filter(|_| self.info.title.is_none());
        let (title, session) = (title.map(|line| fit(line, 80)), self.session.clone());
        self.info.title = self.info.title.take().or(title.clone());
        Box::pin(async move {
            let id = session.send(message).await?;
            if let Some(title) = title
                && let Err(error) = session.update(SessionUpdate::default().title(title)).await
            {
                tracing::warn!(%error, "the session was left without a title");
            }
            Ok(id)
        })
    }

    /// Runs a slash command, and returns the lines to show.
    pub(super) fn run(&mut self, command: Command) -> BoxFuture<'static, Result<Vec<Line>, Error>> {
        let session = self.session.clone();
        match command {
            Command::Model(None) => {
                return models(self.backend.client.clone(), self.model()).boxed();
            }
            Command::Model(model) => self.choice.model = model,
            Command::Effort(effort) => self.choice.effort = Some(effort),
            Command::Compact => {
                return async move { session.compact().await.map(|()| vec![]) }.boxed();
            }
            Command::Diff => return diff(session).boxed(),
            Command::Processes => return processes(session).boxed(),
            Command::Output(process) => return output(session, process).boxed(),
            Command::Stop(process) => return stop(session, process).boxed(),
            Command::Help => return ready(Ok(command::help())).boxed(),
            Command::Exit => return ready(Ok(Vec::new())).boxed(),
        }
        let note = Line::note(&format!("the next turn that you start goes to {}", self.model()));
        ready(Ok(vec![note])).boxed()
    }
}

async fn models(client: Client, current: String) -> Result<Vec<Line>, Error> {
    let heading = Line::note(&format!("the model is {current}; /model PROVIDER/ID changes it"));
    let usable = client.models().await?.into_iter().filter(|model| model.available);
    let lines = usable.map(|model| Line::new(Style::PLAIN, &format!("  {}", model.id)));
    Ok([heading].into_iter().chain(lines).collect())
}

async fn diff(session: Session) -> Result<Vec<Line>, Error> {
    let (diff, id) = (session.diff().await?, session.id());
    let patch = String::from_utf8_lossy(&diff.patch);
    let mut rest = patch.lines();
    let mut lines: Vec<_> = rest.by_ref().take(MAX_PATCH_LINES).map(Line::of_patch).collect();
    if let more @ 1.. = rest.count() {
        lines.push(Line::note(&format!("{more} more lines: outboard sessions diff {id}")));
    }
    lines.extend(diff.warnings.iter().map(|warning| Line::warning(&warning.message)));
    Ok(or_note(lines, "no file has changed"))
}

async fn processes(session: Session) -> Result<Vec<Line>, Error> {
    let lines = session.sandbox().await?.processes().await?.into_iter().map(|process| {
        let style = if process.running { Style::GOOD } else { Style::DIM };
        Line::new(Style::BOLD, &format!("{}  ", fit(&process.id, 40)))
            .then(style, &format!("{:16}", format::process(&process)))
            .then(Style::PLAIN, &fit(&process.command, 200))
    });
    Ok(or_note(lines.collect(), "there are no background processes"))
}

async fn output(session: Session, process: String) -> Result<Vec<Line>, Error> {
    let sandbox = session.sandbox().await?;
    let output = sandbox.process(&process).masked_output().await?;
    let older = output.lines().count().saturating_sub(LOG_LINES);
    let last = output.lines().skip(older).map(|line| Line::new(Style::PLAIN, &fit(line, 1000)));
    let hint = format!("earlier lines: outboard sandbox logs {} {process}", sandbox.id());
    let lines = (older > 0).then(|| Line::note(&hint)).into_iter().chain(last);
    Ok(or_note(lines.collect(), "it has printed nothing"))
}

async fn stop(session: Session, process: String) -> Result<Vec<Line>, Error> {
    session.sandbox().await?.process(&process).stop().await?;
    Ok(vec![Line::note(&format!("stopped {process}"))])
}

fn or_note(lines: Vec<Line>, if_empty: &str) -> Vec<Line> {
    if lines.is_empty() { vec![Line::note(if_empty)] } else { lines }
}
