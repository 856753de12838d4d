//! `outboard chat`.

mod approvals;
mod command;
mod conversation;
mod editor;
mod history;
mod interactive;
mod markdown;
mod piped;
mod recap;
mod renderer;
mod status;
mod transcript;

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use outboard_client::Status;
use tokio::time::timeout;

use self::conversation::Conversation;
use self::history::History;
use super::agent_flags::AgentFlags;
use super::workspace;
use crate::backend::Backend;
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::settings::{Settings, variable};
use crate::terminal::{self, format};
use crate::turn::show_preparing;

/// How long an unreachable server may delay each step of the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
Examples:
  outboard chat --dir .
  outboard chat --dir . --approval exec=ask \"Why does the build fail?\"
  outboard chat --session last
  outboard chat < questions.txt      one message a line

In the conversation, /help lists the commands and keys.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Chat {
    /// The first message
    prompt: Option<String>,
    #[command(flatten)]
    flags: AgentFlags,
}

impl Chat {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        let interrupt = Interrupt::listen()?;
        Backend::with(&settings, async |backend| self.chat(backend, &settings, &interrupt).await)
            .await
    }

    async fn chat(
        self,
        backend: &Backend,
        settings: &Settings,
        interrupt: &Interrupt,
    ) -> Result<(), Failure> {
        let mut conversation = tokio::select! {
            opened = interrupt.abortable(Conversation::open(backend, &self.flags, settings)) => opened??,
            never = show_preparing() => match never {},
        };
        let can_draw = io::stdin().is_terminal()
            && io::stdout().is_terminal()
            && variable("TERM").is_none_or(|term| term != "dumb");
        let outcome = if can_draw {
            let history = History::open(settings.data_dir.join("chat-history"));
            interactive::run(&mut conversation, self.prompt, history, interrupt).await
        } else {
            piped::run(&mut conversation, self.prompt, interrupt).await
        };

        let Conversation { session, urls, .. } = conversation;
        if let Ok(Ok(info)) = timeout(EXIT_TIMEOUT, session.info()).await {
            match info.status {
                // Nothing was said, and an empty session would become `last`.
                Status::Idle if info.turn == 0 && self.flags.session.is_none() => {
                    return outcome.and(session.delete().await.map_err(Failure::from));
                }
                Status::Idle => workspace::release(backend, &info, &urls).await,
                _ if backend.is_server() => terminal::note("the turn goes on in the server"),
                _ => {}
            }
            terminal::note(&format::usage(&info.total_usage));
        }
        let (flags, id) = (settings.flags.as_typed(), session.id());
        terminal::note(&format!("to go on: outboard chat{flags} --session {id}"));
        outcome
    }
}
