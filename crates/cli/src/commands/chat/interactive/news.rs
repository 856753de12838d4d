//! What the session says, and what comes of requests.

use futures_util::FutureExt;
use outboard::{Error, ErrorKind, Event, EventKind, Update, WaitingOn};

use super::{Done, Interactive};
use crate::client::{Answer, News};
use crate::commands::chat::canvas::Size;
use crate::commands::chat::note;
use crate::commands::chat::questions::Question;
use crate::turn::{client_tool_answer, deliver, is_waiting, question};

impl Interactive<'_> {
    pub(super) fn hear(&mut self, session: &str, news: News) {
        let (is_root, columns) = (session == self.conversation.info.id, Size::now().columns);
        let update = match news {
            News::Update(update) => update,
            _ if !is_root => return,
            News::Disconnected => {
                self.status.is_offline = true;
                return self.transcript.expect_gap();
            }
            News::Reconnected => {
                self.status.is_offline = false;
                return self.transcript.narrate(vec![note("the server is back")], columns);
            }
        };
        let is_past = self.turn.is_past(&update);
        self.transcript.hear(session, &update, is_past, columns);
        self.status.hear(&update, is_root, is_past);
        let Update::Event(event) = update else { return };
        if is_root {
            (self.seen, self.status.is_offline) = (event.seq, false);
        }
        self.questions.hear(&event);
        if !is_past {
            self.urls.hear(&event.kind);
        }
        match &event.kind {
            EventKind::ToolWaiting { .. } => self.attend(*event, is_past),
            EventKind::UserMessage { text, .. } if is_root && !is_past => self.forget_unread(text),
            EventKind::TurnStarted { .. } | EventKind::TurnEnded { .. } if is_root => {
                // For the model that the turn has, and for costs that no event tells of.
                let (client, id) = (self.conversation.client, event.session);
                let info = async move { Ok(Done::Info(Box::new(client.info(&id).await?))) };
                self.lookups.push(info.boxed());
            }
            _ => {}
        }
    }

    pub(super) fn finish(&mut self, done: Result<Done, Error>) {
        match done {
            Ok(Done::Nothing) => {}
            Ok(Done::Show(lines)) => self.transcript.show(lines),
            Ok(Done::Info(info)) => {
                if !self.status.is_in_turn && info.status == outboard::Status::Idle {
                    self.status.usage = info.total_usage;
                }
                if info.last_seq >= self.conversation.info.last_seq {
                    let known = &mut self.conversation.info;
                    (known.model, known.effort) = (info.model, info.effort);
                    known.last_seq = info.last_seq;
                }
            }
            Ok(Done::Ask(question)) => self.questions.add(question),
            Ok(Done::Sent(text)) => {
                let sent = self.unread.iter_mut().find(|it| !it.is_stored && it.text == text);
                sent.into_iter().for_each(|unread| unread.is_stored = true);
            }
            Ok(Done::Unanswered(question, error)) => {
                self.warn(&format!("the answer was not delivered: {error}"));
                if self.status.is_in_turn && error.kind() != ErrorKind::NotFound {
                    self.questions.add(Question { is_repeated: true, ..question });
                }
            }
            Ok(Done::NotCancelling(error)) => {
                self.status.is_cancelling = false;
                self.warn(&format!("not cancelled: {error}"));
            }
            Ok(Done::Unsent(text, choice, error)) => {
                // An invalid one may be the very reason.
                if error.kind() != ErrorKind::Invalid {
                    self.conversation.choice.restore(choice);
                }
                self.forget_unread(&text);
                self.give_back(&text, &format!("not sent: {error}"));
            }
            Ok(Done::NotCompacting(error)) => {
                self.status.is_compacting = false;
                self.warn(&error.to_string());
            }
            Err(error) => self.warn(&error.to_string()),
        }
    }

    pub(super) fn deliver(&mut self, question: Question, answer: Answer) {
        let client = self.conversation.client;
        self.order(async move {
            Ok(match deliver(client, &question.session, &question.call, answer).await {
                Ok(remark) => Done::Show(Vec::from_iter(remark.map(note))),
                Err(error) => Done::Unanswered(question, error),
            })
        });
    }

    /// Sees to a call that has begun to wait. One from the past may have had its answer.
    fn attend(&mut self, Event { session, seq, kind, .. }: Event, is_past: bool) {
        let EventKind::ToolWaiting { call, name: tool, input, on, .. } = kind else { return };
        let client = self.conversation.client;
        if on != WaitingOn::Approval {
            if let Some(answer) = client_tool_answer(client) {
                self.order(async move {
                    deliver(client, &session, &call, answer).await.map(|_| Done::Nothing)
                });
            }
            return;
        }
        let text = question(self.transcript.number_of(&session), &tool, &input);
        let question = Question { session, call, tool, text, is_repeated: false };
        if !is_past {
            return self.questions.add(question);
        }
        self.order(async move {
            let waits = is_waiting(client, &question.session, seq, &question.call).await?;
            Ok(if waits { Done::Ask(question) } else { Done::Nothing })
        });
    }

    /// By its text, since its event may come before the answer that has its id.
    fn forget_unread(&mut self, text: &str) {
        if let Some(place) = self.unread.iter().position(|unread| unread.text == text) {
            self.unread.remove(place);
        }
    }
}
