//! Handles the session's updates, and the responses to requests.

use outboard_client::{
    Answer, Error, ErrorKind, Event, EventKind, FollowerItem, Status, Update, WaitingOn,
};

use super::{Interactive, Response};
use crate::commands::chat::approvals::Question;
use crate::terminal::Line;
use crate::turn::{client_tool_answer, is_waiting, question, send_answer};

impl Interactive<'_, '_> {
    pub(super) fn handle_item(&mut self, session: &str, item: FollowerItem) {
        let update = match item {
            FollowerItem::Update(update) => update,
            FollowerItem::Disconnected => {
                self.status.is_offline = true;
                return self.transcript.expect_gap();
            }
            FollowerItem::Reconnected => {
                self.status.is_offline = false;
                return self.transcript.add_progress([Line::note("the server is back")]);
            }
        };
        let (is_root, is_past) = (session == self.chat.info.id, self.turn.is_past(&update));
        self.transcript.handle_update(session, &update, is_past);
        self.status.handle_update(&update, is_root, is_past);
        let Update::Event(event) = update else { return };
        self.approvals.handle_event(&event);
        if !is_past {
            self.chat.urls.handle_event(&event.kind);
        }
        match &event.kind {
            EventKind::ToolWaiting { .. } => self.handle_waiting_call(*event, is_past),
            EventKind::UserMessage { text, .. } if is_root && !is_past => self.remove_pending(text),
            // The turn may have another model, and costs that no event reports.
            EventKind::TurnStarted { .. } | EventKind::TurnEnded { .. } if is_root => {
                let session = self.chat.session.clone();
                let info = async move { Ok(Response::Info(Box::new(session.info().await?))) };
                self.reads.push(Box::pin(info));
            }
            _ => {}
        }
    }

    pub(super) fn handle_response(&mut self, response: Result<Response, Error>) {
        match response {
            Ok(Response::Empty) => {}
            Ok(Response::Lines(lines)) => self.transcript.add_block(lines),
            Ok(Response::Info(info)) => {
                if !self.status.is_in_turn && info.status == Status::Idle {
                    self.status.usage = info.total_usage;
                }
                let known = &mut self.chat.info;
                if info.last_seq >= known.last_seq {
                    (known.model, known.effort, known.last_seq) =
                        (info.model, info.effort, info.last_seq);
                }
            }
            Ok(Response::StillWaiting(question)) => self.approvals.pending.push_back(question),
            Ok(Response::Sent(text)) => {
                let mut unstored = self.pending_messages.iter_mut().filter(|it| !it.is_stored);
                unstored.find(|it| it.text == text).into_iter().for_each(|it| it.is_stored = true);
            }
            Ok(Response::AnswerFailed(question, error)) => {
                self.warn(&format!("the answer was not delivered: {error}"));
                if self.status.is_in_turn && error.kind() != ErrorKind::NotFound {
                    self.approvals.pending.push_back(Question { is_repeated: true, ..question });
                }
            }
            Ok(Response::CancelFailed(error)) => {
                self.status.is_cancelling = false;
                self.warn(&format!("not cancelled: {error}"));
            }
            Ok(Response::SendFailed(text, choice, error)) => {
                // If the message was invalid, the choice of model may be the reason.
                if error.kind() != ErrorKind::Invalid {
                    self.chat.choice.restore(choice);
                }
                self.remove_pending(&text);
                self.reject_input(&text, &format!("not sent: {error}"));
            }
            Ok(Response::CompactFailed(error)) => {
                self.status.is_compacting = false;
                self.warn(&error.to_string());
            }
            Err(error) => self.warn(&error.to_string()),
        }
    }

    pub(super) fn queue_answer(&mut self, question: Question, answer: Answer) {
        self.queue_write(async move {
            Ok(match send_answer(&question.session, &question.call, answer).await {
                Ok(warning) => Response::Lines(Vec::from_iter(warning.map(Line::note))),
                Err(error) => Response::AnswerFailed(question, error),
            })
        });
    }

    fn handle_waiting_call(&mut self, Event { session, seq, kind, .. }: Event, is_past: bool) {
        let EventKind::ToolWaiting { call, name: tool, input, on, .. } = kind else { return };
        let session = self.chat.backend.client.get_session(&session);
        if on != WaitingOn::Approval {
            let Some(answer) = client_tool_answer(self.chat.backend) else { return };
            return self.queue_write(async move {
                send_answer(&session, &call, answer).await.map(|_| Response::Empty)
            });
        }
        let text = question(self.transcript.formatter.subagent_number(session.id()), &tool, &input);
        let question = Question { session, call, tool, text, is_repeated: false };
        if !is_past {
            return self.approvals.pending.push_back(question);
        }
        // A call from before the chat was opened may have had its answer.
        self.queue_write(async move {
            let waits = is_waiting(&question.session, seq, &question.call).await?;
            Ok(if waits { Response::StillWaiting(question) } else { Response::Empty })
        });
    }

    /// A message is found by its text, since its event may come before the response that has its id.
    fn remove_pending(&mut self, text: &str) {
        if let Some(index) = self.pending_messages.iter().position(|it| it.text == text) {
            self.pending_messages.remove(index);
        }
    }
}
