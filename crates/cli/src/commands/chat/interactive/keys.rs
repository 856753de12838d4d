//! What the user types, and what comes of it.

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;

use super::{Done, Interactive, Unread};
use crate::client::Answer;
use crate::commands::chat::canvas::Size;
use crate::commands::chat::command::{Command, completion};
use crate::commands::chat::conversation::Choice;
use crate::commands::chat::transcript::said;
use crate::commands::chat::{MAX_MESSAGE_BYTES, note};
use crate::failure::Failure;

/// Keys, pastes and changes of size. On a thread of its own, since a read waits for the end of a paste.
pub(super) fn listen() -> mpsc::Receiver<Event> {
    let (sender, keyboard) = mpsc::channel(256);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|input| sender.blocking_send(input).is_ok()) {}
    });
    keyboard
}

impl Interactive<'_> {
    pub(super) fn input(&mut self, input: Event) -> Result<(), Failure> {
        match input {
            Event::Key(key) if key.is_press() => return self.press(key),
            Event::Paste(text) if text.len() + self.editor.text().len() > MAX_MESSAGE_BYTES => {
                self.warn("a message holds at most 4 MiB; show large files with --dir or --mount");
            }
            Event::Paste(text) => self.editor.insert(&text),
            _ => {}
        }
        Ok(())
    }

    fn press(&mut self, key: KeyEvent) -> Result<(), Failure> {
        let is_empty = self.editor.text().is_empty();
        let can_cancel = self.is_busy() && !self.status.is_cancelling;
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Char('c'), true) | (KeyCode::Esc, _) if can_cancel => self.cancel(),
            (KeyCode::Char('c'), true) if !is_empty && !self.is_busy() => self.editor.discard(),
            (KeyCode::Char('c'), true) => self.is_leaving = true,
            (KeyCode::Char('d'), true) if is_empty => self.is_leaving = true,
            (KeyCode::Char('l'), true) => self.canvas.clear()?,
            (KeyCode::Char('z'), true) => {
                self.wipe()?;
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
            Some(Ok(command)) => self.obey(&text, command),
            Some(Err(advice)) => self.give_back(&text, &advice),
            None if text.trim().is_empty() => {}
            None if self.questions.is_put() => self.answer(&text),
            None => {
                self.editor.history.add(&text);
                // A message that changes the model or the effort would wait for a turn of its own.
                let choice = match self.status.is_in_turn || !self.unread.is_empty() {
                    true => Choice::default(),
                    false => std::mem::take(&mut self.conversation.choice),
                };
                self.unread.push_back(Unread { text: text.clone(), is_stored: false });
                let sent = self.conversation.say(&text, choice.clone());
                self.order(sent.map(|sent| match sent {
                    Ok(_) => Ok(Done::Sent(text)),
                    Err(error) => Ok(Done::Unsent(text, choice, error)),
                }));
            }
        }
    }

    /// Says why `text` was not taken, and lets the user mend it. The history has it if they are typing again.
    pub(super) fn give_back(&mut self, text: &str, why: &str) {
        self.warn(why);
        if self.editor.text().is_empty() {
            self.editor.insert(text);
        }
    }

    fn obey(&mut self, text: &str, command: Command) {
        if command == Command::Exit {
            self.is_leaving = true;
            return;
        }
        self.editor.history.add(text);
        self.transcript.show(said(text, 1, Size::now().columns));
        let is_compaction = command == Command::Compact;
        let request = self.conversation.obey(command).map_ok(Done::Show);
        if is_compaction {
            self.status.is_compacting = true;
            self.order(request.map(|asked| asked.or_else(|error| Ok(Done::NotCompacting(error)))));
        } else {
            self.commands.push(request.boxed());
        }
    }

    fn answer(&mut self, text: &str) {
        let Some((question, answer)) = self.questions.answer(text) else {
            return self.give_back(text, "answer y, a or n; words after n go to the model");
        };
        let verdict = if matches!(answer, Answer::Approve) { "allowed" } else { "denied" };
        self.transcript.narrate(vec![note(verdict)], Size::now().columns);
        self.deliver(question, answer);
    }

    /// Gives up a slow command if there is one, and else the turn.
    fn cancel(&mut self) {
        if !self.commands.is_empty() {
            return self.commands.clear();
        }
        self.status.is_cancelling = true;
        let (client, id) = (self.conversation.client, self.conversation.info.id.clone());
        self.order(async move {
            Ok(client.cancel(&id).await.map_or_else(Done::NotCancelling, |()| Done::Nothing))
        });
    }
}
