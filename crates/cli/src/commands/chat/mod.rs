//! `outboard chat`.

mod canvas;
mod command;
mod conversation;
mod editor;
mod history;
mod interactive;
mod markdown;
mod piped;
mod questions;
mod recap;
mod status;
mod transcript;

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use outboard::Status;
use tokio::time::timeout;

use self::conversation::Conversation;
use self::history::History;
use super::agent_flags::AgentFlags;
use super::{MAX_MESSAGE_BYTES, workspace};
use crate::client::{self, Client, Leave};
use crate::failure::Failure;
use crate::settings::{Settings, variable};
use crate::terminal::{Line, Screen, Style, figures};
use crate::turn::{Interrupt, PortUrls, show_wait};

/// How long a server that is out of reach may delay each step of leaving.
const PARTING: Duration = Duration::from_secs(5);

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
        let client = client::open(&settings).await?;
        let mut leave = Leave::AsTheyAre;
        let outcome = self.converse(&*client, &settings, &interrupt, &mut leave).await;
        client.close(leave).await;
        outcome
    }

    async fn converse(
        self,
        client: &dyn Client,
        settings: &Settings,
        interrupt: &Interrupt,
        leave: &mut Leave,
    ) -> Result<(), Failure> {
        let conversation = tokio::select! {
            opened = Conversation::open(client, &self.flags, settings) => opened?,
            () = interrupt.arrived() => return Err(Failure::silent(Failure::CANCELLED)),
            never = show_wait() => match never {},
        };
        let id = conversation.info.id.clone();
        let can_draw = io::stdin().is_terminal()
            && io::stdout().is_terminal()
            && variable("TERM").is_none_or(|term| term != "dumb");
        let mut urls = PortUrls::default();
        let outcome = if can_draw {
            let history = History::open(settings.data_dir.join("chat-history"));
            interactive::converse(conversation, self.prompt, history, &mut urls, interrupt).await
        } else {
            piped::converse(conversation, self.prompt, &mut urls, interrupt).await
        };

        let info = timeout(PARTING, client.info(&id)).await.ok().and_then(Result::ok);
        let mut notes = Vec::new();
        if let Some(info) = info {
            if info.status == Status::Idle && info.turn == 0 && self.flags.session.is_none() {
                // Nothing was said, and an empty session would become `last`.
                return outcome.and(client.delete(&id).await.map_err(Failure::from));
            }
            match info.status {
                Status::Idle => {
                    *leave = Leave::Asleep;
                    workspace::leave(client, &info, &urls).await;
                }
                _ if client.is_server() => notes.push("the turn goes on in the server".into()),
                _ => {}
            }
            notes.push(figures::usage(&info.total_usage));
        }
        notes.push(format!("to go on: outboard chat{} --session {id}", settings.flags_to_repeat));
        notes.iter().for_each(|text| Screen::default().line(&note(text)));
        outcome
    }
}

fn note(text: &str) -> Line {
    Line::new(Style::DIM, &format!("· {text}"))
}

fn warning(text: &str) -> Line {
    Line::new(Style::WARN, &format!("! {text}"))
}
