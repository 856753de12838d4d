//! Handles what the user types.

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use futures_util::{FutureExt, TryFutureExt};
use outboard_client::Answer;
use tokio::sync::mpsc;

use super::{Interactive, PendingMessage, Response};
use crate::commands::MAX_MESSAGE_BYTES;
use crate::commands::chat::command::{Command, completion};
use crate::commands::chat::conversation::ModelChoice;
use crate::commands::chat::renderer::Size;
use crate::commands::chat::transcript::user_message;
use crate::failure::Failure;
use crate::terminal::Line;

/// Keys, pastes and changes of size. On a thread of its own, since a read waits for the end of a paste.
pub(super) fn listen() -> mpsc::Receiver<Event> {
    let (sender, keyboard) = mpsc::channel(256);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|input| sender.blocking_send(input).is_ok()) {}
    });
    keyboard
}

impl Interactive<'_, '_> {
    pub(super) fn handle_input(&mut self, input: Event) -> Result<(), Failure> {
        match input {
            Event::Key(key) if key.is_press() => return self.handle_key(key),
            Event::Paste(text) if text.len() + self.editor.text().len() > MAX_MESSAGE_BYTES => {
                self.warn("a message holds at most 4 MiB; show large files with --dir or --mount");
            }
            Event::Paste(text) => self.editor.insert(&text),
            _ => {}
        }
        Ok(())
    }

    fn handle_key(&mut self, key: KeyEvent) -> Result<(), Failure> {
        let is_empty = self.editor.text().is_empty();
        let can_cancel = self.is_busy() && !self.status.is_cancelling;
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Char('c'), true) | (KeyCode::Esc, _) if can_cancel => self.cancel(),
            (KeyCode::Char('c'), true) if !is_empty && !self.is_busy() => self.editor.discard(),
            (KeyCode::Char('c'), true) => self.is_exiting = true,
            (KeyCode::Char('d'), true) if is_empty => self.is_exiting = true,
            (KeyCode::Char('l'), true) => self.renderer.clear()?,
            (KeyCode::Char('z'), true) => {
                self.erase_frame()?;
                self.raw.suspend()?;
            }
            (KeyCode::Tab, _) => match completion(self.editor.text()) {
                Some(rest) => {
                    self.editor.press(KeyCode::End.into());
                    self.editor.insert(&rest);
                }
                None => self.editor.insert("\t"),
            },
            _ => {
                if self.editor.press(key) {
                    let text = self.editor.take();
                    self.submit(text);
                }
            }
        }
        Ok(())
    }

    pub(super) fn submit(&mut self, text: String) {
        match Command::parse(&text) {
            Some(Ok(Command::Exit)) => self.is_exiting = true,
            Some(Ok(command)) => self.run_command(&text, command),
            Some(Err(advice)) => self.reject_input(&text, &advice),
            None if text.trim().is_empty() => {}
            None if self.approvals.takes_answer() => self.answer(&text),
            None => {
                self.editor.history.add(&text);
                // A message that changes the model or the effort would wait for a turn of its own.
                let choice = match self.status.is_in_turn || !self.pending_messages.is_empty() {
                    true => ModelChoice::default(),
                    false => std::mem::take(&mut self.chat.choice),
                };
                let sent = self.chat.send(&text, choice.clone());
                self.pending_messages
                    .push_back(PendingMessage { text: text.clone(), is_stored: false });
                self.queue_write(sent.map(|sent| match sent {
                    Ok(_) => Ok(Response::Sent(text)),
                    Err(error) => Ok(Response::SendFailed(text, choice, error)),
                }));
            }
        }
    }

    /// Says why `text` was not taken, and puts it back in the editor unless the user is typing again.
    pub(super) fn reject_input(&mut self, text: &str, reason: &str) {
        self.warn(reason);
        if self.editor.text().is_empty() {
            self.editor.insert(text);
        }
    }

    fn run_command(&mut self, text: &str, command: Command) {
        self.editor.history.add(text);
        self.transcript.add_block(user_message(text, 1, Size::now().columns));
        let is_compaction = command == Command::Compact;
        let request = self.chat.run(command).map_ok(Response::Lines);
        if is_compaction {
            self.status.is_compacting = true;
            self.queue_write(request.or_else(async |error| Ok(Response::CompactFailed(error))));
        } else {
            self.commands.push(request.boxed());
        }
    }

    fn answer(&mut self, text: &str) {
        let Some((question, answer)) = self.approvals.answer(&mut self.chat.approver, text) else {
            return self.reject_input(text, "answer y, a or n; words after n go to the model");
        };
        let verdict = if answer == Answer::Approve { "allowed" } else { "denied" };
        self.transcript.add_progress([Line::note(verdict)]);
        self.queue_answer(question, answer);
    }

    /// Cancels the slash commands that are running, if there are any, and else the turn.
    fn cancel(&mut self) {
        if !self.commands.is_empty() {
            return self.commands.clear();
        }
        self.status.is_cancelling = true;
        let session = self.chat.session.clone();
        self.queue_write(async move {
            Ok(session.cancel().await.map_or_else(Response::CancelFailed, |()| Response::Empty))
        });
    }
}
