//! The chat on a terminal. One loop handles keys, events and responses, and blocks on none of them.

mod keys;
mod updates;

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use outboard_client::{Answer, Error, ErrorKind, SessionInfo, Status};
use tokio::signal::unix::SignalKind;
use tokio::time::{Instant, sleep_until, timeout};

use super::EXIT_TIMEOUT;
use super::approvals::{ApprovalQueue, Question};
use super::command::suggestions;
use super::conversation::{Conversation, ModelChoice};
use super::editor::Editor;
use super::history::History;
use super::recap::recap;
use super::renderer::{Frame, Renderer, Size};
use super::status::StatusLine;
use super::transcript::Transcript;
use crate::failure::Failure;
use crate::interrupt::{Interrupt, listen_for};
use crate::terminal::{Line, RawMode, Style, fit};
use crate::turn::{TreeFollower, Turn};

/// The least time between frames, and the most while the spinner shows.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(16);
const SPINNER_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INPUT_ROWS: usize = 12;

pub(super) async fn run(
    chat: &mut Conversation<'_>,
    prompt: Option<String>,
    history: History,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let (session, info) = (chat.session.clone(), chat.info.clone());
    let opening = recap(chat, Size::now().columns).await?;
    let turn = Turn::open_or_next(&session, info.clone()).await?;
    let mut ui = Interactive {
        tree: turn.follow(&chat.backend.client),
        turn,
        chat,
        transcript: Transcript::new(&info.id),
        status: StatusLine::new(&info),
        approvals: ApprovalQueue::default(),
        editor: Editor::new(history),
        renderer: Renderer::default(),
        pending_messages: VecDeque::new(),
        writes: VecDeque::new(),
        reads: FuturesUnordered::new(),
        commands: FuturesUnordered::new(),
        is_exiting: false,
        raw: RawMode::enter()?,
    };
    ui.transcript.add_block(opening);
    std::mem::take(&mut ui.turn.warnings).iter().for_each(|text| ui.warn(text));
    if info.status != Status::Idle {
        ui.queue_write(async move { session.resume().await.map(|()| Response::Empty) });
    }
    prompt.into_iter().for_each(|prompt| ui.submit(prompt));
    let outcome = ui.event_loop(interrupt).await;
    outcome.and(ui.exit(interrupt).await)
}

struct Interactive<'a, 'b> {
    chat: &'a mut Conversation<'b>,
    /// Knows which events came before the chat was opened.
    turn: Turn,
    tree: TreeFollower,
    transcript: Transcript,
    status: StatusLine,
    approvals: ApprovalQueue,
    editor: Editor,
    renderer: Renderer,
    /// Messages that the model has not been given yet.
    pending_messages: VecDeque<PendingMessage>,
    /// Requests that change the session. They are sent one at a time, to keep their order.
    writes: VecDeque<Request>,
    reads: FuturesUnordered<Request>,
    /// Slash commands, which may be slow and can be cancelled.
    commands: FuturesUnordered<Request>,
    is_exiting: bool,
    raw: RawMode,
}

struct PendingMessage {
    text: String,
    is_stored: bool,
}

type Request = BoxFuture<'static, Result<Response, Error>>;

enum Response {
    Empty,
    Lines(Vec<Line>),
    Info(Box<SessionInfo>),
    StillWaiting(Question),
    Sent(String),
    SendFailed(String, ModelChoice, Error),
    AnswerFailed(Question, Error),
    CancelFailed(Error),
    CompactFailed(Error),
}

impl Interactive<'_, '_> {
    async fn event_loop(&mut self, interrupt: &Interrupt) -> Result<(), Failure> {
        let mut hangup = listen_for(SignalKind::hangup())?;
        let mut quit = listen_for(SignalKind::quit())?;
        let mut keyboard = keys::listen();
        let (mut drawn_at, mut is_stale) = (Instant::now() - MIN_FRAME_INTERVAL, true);
        while !self.is_exiting {
            let has_spinner = self.is_busy() || self.status.is_offline;
            let next_frame =
                drawn_at + if is_stale { MIN_FRAME_INTERVAL } else { SPINNER_INTERVAL };
            tokio::select! {
                biased;
                () = interrupt.wait() => return Err(Failure::cancelled()),
                _ = hangup.recv() => return Err(Failure::cancelled()),
                _ = quit.recv() => return Err(Failure::cancelled()),
                () = sleep_until(next_frame), if is_stale || has_spinner => {
                    self.draw()?;
                    (drawn_at, is_stale) = (Instant::now(), false);
                    continue;
                }
                input = keyboard.recv() => self.handle_input(input.ok_or_else(Failure::cancelled)?)?,
                response = next_write(&mut self.writes) => self.handle_response(response),
                Some(response) = self.reads.next() => self.handle_response(response),
                Some(response) = self.commands.next() => self.handle_response(response),
                Some(log) = self.raw.logs.recv() => self.warn(log.trim_end()),
                item = self.tree.next() => match item {
                    Ok((session, item)) => self.handle_item(&session, item),
                    // Between turns, nothing is lost by waiting for the server for ever.
                    Err(error) if error.kind() == ErrorKind::Unavailable
                        && self.status.is_offline
                        && !self.status.is_in_turn => {}
                    Err(error) => return Err(Failure::failed(Failure::from(error))),
                },
            }
            is_stale = true;
        }
        Ok(())
    }

    fn draw(&mut self) -> Result<(), Failure> {
        let size @ Size { columns, rows } = Size::now();
        if let Some(progress) = self.chat.backend.take_progress() {
            self.status.handle_progress(&progress);
        }
        while let Some(question) = self.approvals.take_allowed(&self.chat.approver) {
            self.queue_answer(question, Answer::Approve);
        }
        let activity = self.status.activity(self.is_busy(), columns);

        let question = self.approvals.take_unshown();
        let is_new = question.is_some();
        self.transcript.add_block(question.unwrap_or_default());
        let (finished, mut above) = self.transcript.advance(columns);
        let is_displaced = !above.is_empty() || !(is_new || finished.is_empty());
        let prompt = self.approvals.prompt(!self.editor.text().is_empty(), is_displaced, columns);
        above.push(Line::default());
        above.extend(self.pending_messages.iter().map(|PendingMessage { text, is_stored }| {
            let mark = if *is_stored { "↳ " } else { "… " };
            Line::new(Style::DIM, mark).then(Style::DIM, &fit(text, columns.saturating_sub(2)))
        }));
        let prompt = prompt.filter(|_| !self.status.is_offline && !self.status.is_cancelling);
        above.extend(prompt.unwrap_or_else(|| Vec::from_iter(activity)));

        let mark = match self.approvals.takes_answer() {
            true => Line::new(Style::WARN, "? "),
            false => Line::new(Style::ACCENT, "> "),
        };
        let (input, cursor) = self.editor.rows(&mark, columns, (rows / 2).clamp(1, MAX_INPUT_ROWS));
        let mut below = suggestions(self.editor.text());
        below.push(self.status.summary(&self.chat.model(), columns));
        self.renderer.draw(&finished, Frame { above, input, cursor, below }, size)
    }

    /// Leaves only the finished lines on the screen, with the cursor beneath them.
    fn erase_frame(&mut self) -> Result<(), Failure> {
        let size = Size::now();
        let (mut finished, _) = self.transcript.advance(size.columns);
        finished.push(Line::default());
        self.renderer.draw(&finished, Frame::default(), size)
    }

    /// Restores the terminal and sends the queued writes. With no server to go on in, an open turn is cancelled.
    async fn exit(mut self, interrupt: &Interrupt) -> Result<(), Failure> {
        let draft = self.editor.take();
        self.editor.history.add(&draft);
        self.transcript.end_reply();
        // After a hangup there is no terminal to erase.
        let _ = self.erase_frame();
        let is_open = self.status.is_in_turn || !self.pending_messages.is_empty();
        let Self { chat, writes, mut tree, raw, status, .. } = self;
        drop(raw);

        let (mut undelivered, must_cancel) = (writes.len(), is_open && !chat.backend.is_server());
        let finish = async {
            use Response::{AnswerFailed, CancelFailed, SendFailed};
            for write in writes {
                if !matches!(write.await?, SendFailed(..) | AnswerFailed(..) | CancelFailed(_)) {
                    undelivered -= 1;
                }
            }
            // A message that was waiting starts another turn when this one ends.
            while must_cancel && chat.session.info().await?.status != Status::Idle {
                chat.session.cancel().await?;
                tree.wait_for_turn_end().await?;
            }
            Ok::<_, Error>(())
        };
        // Commands get two seconds to stop, and an unknown outcome is declared after ten.
        let finish =
            timeout(if status.is_offline { Duration::ZERO } else { EXIT_TIMEOUT * 3 }, finish);
        let outcome = if interrupt.is_raised() {
            Ok(finish.await)
        } else {
            interrupt.abortable(finish).await
        };
        if let Ok(Ok(Err(error))) = outcome {
            tracing::warn!(%error, "the session was left as it is");
        }
        let lost = "your last message, answer or cancel was not delivered, so the turn may go on";
        if undelivered > 0 { Err(Failure::failed(lost)) } else { Ok(()) }
    }

    /// Whether there is anything to cancel.
    fn is_busy(&self) -> bool {
        self.status.is_in_turn
            || self.status.is_compacting
            || !self.pending_messages.is_empty()
            || !self.commands.is_empty()
    }

    fn queue_write(
        &mut self,
        write: impl Future<Output = Result<Response, Error>> + Send + 'static,
    ) {
        self.writes.push_back(Box::pin(write));
    }

    fn warn(&mut self, text: &str) {
        self.transcript.add_progress([Line::warning(text)]);
    }
}

/// Completes the first write in the queue. It is cancel safe.
async fn next_write(writes: &mut VecDeque<Request>) -> Result<Response, Error> {
    let Some(write) = writes.front_mut() else { return pending().await };
    let response = write.await;
    writes.pop_front();
    response
}
