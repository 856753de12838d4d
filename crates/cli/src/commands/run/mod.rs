//! `outboard run`.

mod prompt;

use std::time::{Duration, Instant};

use clap::Args;
use outboard::{EndReason, Message, Status};
use tokio::time::sleep;

use self::prompt::Prompt;
use super::agent_flags::AgentFlags;
use super::workspace;
use crate::client::{self, AgentSummary, Client, Leave};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{Line, Style, figures};
use crate::turn::{Approver, Detail, Ending, Format, Interrupt, PortUrls, Turn, View, show_wait};

/// After Ctrl-C, a message that is nearly stored is waited for, so that its turn can be cancelled.
const GRACE: Duration = Duration::from_secs(1);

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
        let client = client::open(&settings).await?;
        let outcome = self.converse(&*client, &settings, message, &interrupt).await;
        // A turn that this process failed to see through may yet be finished by another.
        client.close(outcome.as_ref().map_or(Leave::AsTheyAre, |(_, leave)| *leave)).await;
        outcome?.0.into_result()
    }

    async fn converse(
        &self,
        client: &dyn Client,
        settings: &Settings,
        message: Option<Message>,
        interrupt: &Interrupt,
    ) -> Result<(Ending, Leave), Failure> {
        let started = Instant::now();
        let given_up = async {
            interrupt.arrived().await;
            sleep(GRACE).await;
        };
        let (turn, agent, how) = tokio::select! {
            begun = self.begin(client, settings, message) => begun?,
            () = given_up => return Err(Failure::silent(Failure::CANCELLED)),
            never = show_wait(), if !self.json && !self.quiet => match never {},
        };
        let id = turn.session.clone();
        let mut view = View::new(&id, self.format());
        view.progress(&Line::new(Style::DIM, &format!("· session {id}{how}")));
        if let Some(place) = workspace::describe(&agent, self.flags.session.is_none(), settings) {
            view.progress(&Line::new(Style::DIM, &format!("· {place}")));
        }
        self.flags.warn_of_narrower_rules(&agent);
        let (mut approver, mut urls) = (Approver::new(&agent), PortUrls::default());
        let ending = turn.watch(client, &mut view, &mut approver, &mut urls, interrupt).await?;

        let mut summary =
            format!("· {} in {}", outcome(ending.reason), figures::duration(started.elapsed()));
        let mut leave = Leave::Asleep;
        if let Ok(info) = client.info(&id).await {
            // A message that was queued has begun the next turn.
            if info.status == Status::Running {
                leave = Leave::AsTheyAre;
            } else {
                workspace::leave(client, &info, &urls).await;
            }
            let scope = if info.turn > 1 { "session so far: " } else { "" };
            summary += &format!(" · {} · {scope}{}", info.model, figures::usage(&info.total_usage));
        }
        view.progress(&Line::new(Style::DIM, &summary));
        let flags = &settings.flags_to_repeat;
        view.progress(&Line::new(
            Style::DIM,
            &format!("· to go on: outboard run{flags} --session {id} \"…\""),
        ));
        Ok((ending, leave))
    }

    /// Sets the turn going. The text says how that went, where it is not obvious.
    async fn begin(
        &self,
        client: &dyn Client,
        settings: &Settings,
        message: Option<Message>,
    ) -> Result<(Turn, AgentSummary, &'static str), Failure> {
        let Some(name) = &self.flags.session else {
            let mut new = self.flags.new_session(settings)?;
            new.message = message;
            // The reply may already be streaming, so the session is only asked what is not known here.
            let known = new.base.is_none().then(|| AgentSummary::of(&new.agent));
            let id = client.create(new).await?;
            let agent = match known {
                Some(agent) => agent,
                None => client.agent(&id).await?,
            };
            return Ok((Turn::first(id), agent, ""));
        };
        let (info, agent) = workspace::reopen(client, name, &self.flags).await?;
        let (id, status) = (info.id.clone(), info.status);
        let Some(mut message) = message else {
            if info.turn == 0 {
                return Err(Failure::usage("the session has had no turn yet; give it a prompt"));
            }
            let turn = Turn::latest(client, info).await?;
            if status == Status::Idle {
                return Ok((turn, agent, ": its last turn has already ended, as follows"));
            }
            client.resume(&id).await?;
            return Ok((turn, agent, ": finishing its open turn"));
        };
        (message.model, message.effort) = (self.flags.model.clone(), self.flags.effort);
        let changes_model = message.model.as_ref().is_some_and(|model| *model != info.model)
            || message.effort.is_some_and(|effort| Some(effort) != info.effort);
        let mut turn = Turn::coming(client, info).await?;
        turn.message = Some(client.send(&id, message).await?);
        let how = match status {
            Status::Idle => "",
            _ if changes_model => ": waiting for its open turn to end",
            _ => ": joining its open turn",
        };
        Ok((turn, agent, how))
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

fn outcome(reason: EndReason) -> &'static str {
    match reason {
        EndReason::Done => "done",
        EndReason::Cancelled => "cancelled",
        EndReason::Limit => "reached a limit",
        _ => "failed",
    }
}
