//! `outboard run`.

mod prompt;

use std::time::{Duration, Instant};

use clap::Args;
use outboard_client::{Agent, EndReason, Message, Status};
use tokio::time::sleep;

use self::prompt::Prompt;
use super::agent_flags::AgentFlags;
use super::workspace;
use crate::backend::Backend;
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::settings::Settings;
use crate::terminal::format;
use crate::turn::{Approver, Detail, Format, PortUrls, Turn, View, show_preparing};

/// After Ctrl-C, a message that is nearly stored is waited for, so that its turn can be cancelled.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  outboard run \"What is new in Python 3.13?\"
  outboard run --dir . \"Fix the failing test\"
  git diff | outboard run \"Review this\"
  outboard run --session last \"Now add a changelog entry\"

Exit codes: 0 done, 1 the turn failed or hit a limit, 2 bad usage or settings, 130 cancelled.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Run {
    #[command(flatten)]
    prompt: Prompt,
    /// Print the session's stored events, one a line, in place of the answer and progress
    #[arg(long, conflicts_with_all = ["quiet", "verbose"])]
    json: bool,
    /// Show no progress
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    /// Show all of each tool's output, and the model's reasoning
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    flags: AgentFlags,
}

impl Run {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        let message = self.prompt.read(self.flags.session.is_some())?;
        if message.is_none() && (self.flags.model.is_some() || self.flags.effort.is_some()) {
            return Err(Failure::usage(
                "--model and --effort apply from a session's next message; give a prompt too",
            ));
        }
        let interrupt = Interrupt::listen()?;
        Backend::with(&settings, async |backend| {
            self.run_turn(backend, &settings, message, &interrupt).await
        })
        .await
    }

    async fn run_turn(
        &self,
        backend: &Backend,
        settings: &Settings,
        message: Option<Message>,
        interrupt: &Interrupt,
    ) -> Result<(), Failure> {
        let started = Instant::now();
        let (turn, agent, remark) = tokio::select! {
            started = self.start_turn(backend, settings, message) => started?,
            () = async { interrupt.wait().await; sleep(GRACE_PERIOD).await } => return Err(Failure::cancelled()),
            never = show_preparing(), if !self.json && !self.quiet => match never {},
        };
        let id = turn.session.clone();
        let mut view = View::new(&id, self.format());
        view.note(&format!("session {id}{remark}"));
        if let Some(place) = workspace::describe(&agent, self.flags.session.is_none(), settings) {
            view.note(&place);
        }
        self.flags.warn_of_narrower_rules(&agent);
        let (mut approver, mut urls) = (Approver::new(&agent), PortUrls::default());
        let end = turn.watch(backend, &mut view, &mut approver, &mut urls, interrupt).await?;

        let outcome = match end.reason {
            EndReason::Done => "done",
            EndReason::Cancelled => "cancelled",
            EndReason::Limit => "reached a limit",
            _ => "failed",
        };
        let mut summary = format!("{outcome} in {}", format::duration(started.elapsed()));
        if let Ok(info) = backend.client.get_session(&id).info().await {
            // It is running if a queued message has begun the next turn.
            if info.status != Status::Running {
                workspace::release(backend, &info, &urls).await;
            }
            let scope = if info.turn > 1 { "session so far: " } else { "" };
            summary += &format!(" · {} · {scope}{}", info.model, format::usage(&info.total_usage));
        } else {
            backend.sleep_on_close();
        }
        view.note(&summary);
        let flags = settings.flags.as_typed();
        view.note(&format!("to go on: outboard run{flags} --session {id} \"…\""));
        end.result
    }

    /// Starts, joins or resumes the turn. The text says which, unless it simply started.
    async fn start_turn(
        &self,
        backend: &Backend,
        settings: &Settings,
        message: Option<Message>,
    ) -> Result<(Turn, Agent, &'static str), Failure> {
        let Some(name) = &self.flags.session else {
            let mut new = self.flags.new_session(settings)?;
            new.message = message;
            // The reply may already be streaming, so the agent is fetched only if it is not known here.
            let known = new.base.is_none().then(|| new.agent.redacted());
            let session = backend.client.session(new).await?;
            let agent = match known {
                Some(agent) => agent,
                None => session.agent().await?,
            };
            return Ok((Turn::first(session.id()), agent, ""));
        };
        let (info, agent) = workspace::reopen(backend, name, &self.flags).await?;
        let (session, status) = (backend.client.get_session(&info.id), info.status);
        let Some(mut message) = message else {
            if info.turn == 0 {
                return Err(Failure::usage("the session has had no turn yet; give it a prompt"));
            }
            let turn = Turn::open_or_last(&session, info).await?;
            if status == Status::Idle {
                return Ok((turn, agent, ": its last turn has already ended, as follows"));
            }
            session.resume().await?;
            return Ok((turn, agent, ": finishing its open turn"));
        };
        (message.model, message.effort) = (self.flags.model.clone(), self.flags.effort);
        let changes_model = message.model.as_ref().is_some_and(|model| *model != info.model)
            || message.effort.is_some_and(|effort| Some(effort) != info.effort);
        let mut turn = Turn::open_or_next(&session, info).await?;
        turn.message = Some(session.send(message).await?);
        let remark = match status {
            Status::Idle => "",
            _ if changes_model => ": waiting for its open turn to end",
            _ => ": joining its open turn",
        };
        Ok((turn, agent, remark))
    }

    fn format(&self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self { quiet: true, .. } => Format::Quiet,
            Self { verbose: true, .. } => Format::Progress(Detail::Full),
            _ => Format::Progress(Detail::Brief),
        }
    }
}
