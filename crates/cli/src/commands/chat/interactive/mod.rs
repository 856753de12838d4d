//! The conversation on a terminal. One loop hears keys, events and answers, and waits for none of them.

mod drawing;
mod keys;
mod news;

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use outboard::{Error, ErrorKind, EventKind, SessionInfo, Update};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use super::canvas::{Canvas, Size};
use super::conversation::{Choice, Conversation};
use super::editor::Editor;
use super::history::History;
use super::questions::{Question, Questions};
use super::recap::recap;
use super::status::Status;
use super::transcript::Transcript;
use super::{PARTING, warning};
use crate::client::News;
use crate::failure::Failure;
use crate::terminal::{Line, RawMode};
use crate::turn::{Family, Interrupt, PortUrls, Turn};

/// The least time between frames, and the most while something is going on.
const FRAME: Duration = Duration::from_millis(16);
const SPIN: Duration = Duration::from_millis(100);

pub(super) async fn converse<'a>(
    conversation: Conversation<'a>,
    prompt: Option<String>,
    history: History,
    urls: &'a mut PortUrls,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let (client, info) = (conversation.client, conversation.info.clone());
    let opening = recap(client, &info, conversation.place.clone(), Size::now().columns).await?;
    let turn = Turn::coming(client, info.clone()).await?;
    let mut chat = Interactive {
        family: turn.follow(client),
        turn,
        seen: info.last_seq,
        questions: Questions::new(conversation.approver.clone()),
        conversation,
        urls,
        transcript: Transcript::new(&info.id),
        status: Status::new(&info),
        editor: Editor::new(history),
        canvas: Canvas::default(),
        unread: VecDeque::new(),
        orders: VecDeque::new(),
        lookups: FuturesUnordered::new(),
        commands: FuturesUnordered::new(),
        is_leaving: false,
        raw: RawMode::enter()?,
    };
    chat.transcript.show(opening);
    std::mem::take(&mut chat.turn.warnings).iter().for_each(|text| chat.warn(text));
    if info.status != outboard::Status::Idle {
        chat.order(async move { client.resume(&info.id).await.map(|()| Done::Nothing) });
    }
    prompt.into_iter().for_each(|prompt| chat.submit(prompt));
    let outcome = chat.run(interrupt).await;
    let parting = chat.leave(interrupt).await;
    outcome.and(parting)
}

struct Interactive<'a> {
    conversation: Conversation<'a>,
    /// Tells what had happened before the conversation was opened.
    turn: Turn,
    family: Family<'a>,
    /// The `seq` of the session's last event.
    seen: u64,
    transcript: Transcript,
    status: Status,
    questions: Questions,
    urls: &'a mut PortUrls,
    editor: Editor,
    canvas: Canvas,
    /// Messages that the model has yet to be given.
    unread: VecDeque<Unread>,
    /// Requests that change the session, which go one at a time to keep their order.
    orders: VecDeque<Request<'a>>,
    lookups: FuturesUnordered<Request<'a>>,
    /// Those of the user's commands that only read, and may be slow.
    commands: FuturesUnordered<Request<'a>>,
    is_leaving: bool,
    raw: RawMode,
}

struct Unread {
    text: String,
    is_stored: bool,
}

type Request<'a> = BoxFuture<'a, Result<Done, Error>>;

/// What came of a request.
enum Done {
    Nothing,
    Show(Vec<Line>),
    Info(Box<SessionInfo>),
    Ask(Question),
    Sent(String),
    Unsent(String, Choice, Error),
    Unanswered(Question, Error),
    NotCancelling(Error),
    NotCompacting(Error),
}

impl<'a> Interactive<'a> {
    async fn run(&mut self, interrupt: &Interrupt) -> Result<(), Failure> {
        let listen = |kind| {
            signal(kind).map_err(|cause| Failure::failed(format!("cannot handle signals: {cause}")))
        };
        let (mut hangup, mut quit) = (listen(SignalKind::hangup())?, listen(SignalKind::quit())?);
        let mut keyboard = keys::listen();
        let stopped = || Err(Failure::silent(Failure::CANCELLED));
        let (mut drawn, mut is_stale) = (Instant::now() - FRAME, true);
        while !self.is_leaving {
            let is_moving = self.is_busy() || self.status.is_offline;
            let next_frame = drawn + if is_stale { FRAME } else { SPIN };
            tokio::select! {
                biased;
                () = interrupt.arrived() => return stopped(),
                _ = hangup.recv() => return stopped(),
                _ = quit.recv() => return stopped(),
                () = sleep_until(next_frame), if is_stale || is_moving => {
                    self.draw()?;
                    (drawn, is_stale) = (Instant::now(), false);
                    continue;
                }
                input = keyboard.recv() => match input {
                    Some(input) => self.input(input)?,
                    None => return stopped(),
                },
                done = first(&mut self.orders) => self.finish(done),
                Some(done) = self.lookups.next() => self.finish(done),
                Some(done) = self.commands.next() => self.finish(done),
                Some(log) = self.raw.logs.recv() => self.warn(log.trim_end()),
                heard = self.family.next() => match heard {
                    Ok((session, news)) => self.hear(&session, news),
                    // Between turns there is nothing to lose by waiting for a server for ever.
                    Err(error)
                        if error.kind() == ErrorKind::Unavailable
                            && self.status.is_offline
                            && !self.status.is_in_turn =>
                    {
                        let Conversation { client, info, .. } = &self.conversation;
                        self.family = Family::new(*client, &info.id, self.seen);
                    }
                    Err(error) => return Err(Failure::failed(error)),
                },
            }
            is_stale = true;
        }
        Ok(())
    }

    /// Gives the terminal back. With no server to go on in, an open turn is cancelled.
    async fn leave(mut self, interrupt: &Interrupt) -> Result<(), Failure> {
        let draft = self.editor.take();
        self.editor.history.add(&draft);
        self.transcript.end_reply(Size::now().columns);
        // After a hangup there is no terminal to tidy.
        let _ = self.wipe();
        let is_open = self.status.is_in_turn || !self.unread.is_empty();
        let Self { conversation, orders, mut family, raw, status, .. } = self;
        drop(raw);

        let (client, id) = (conversation.client, &conversation.info.id);
        let mut undelivered = orders.len();
        let wind_up = async {
            for order in orders {
                let done = order.await?;
                undelivered -= usize::from(!matches!(
                    done,
                    Done::Unsent(..) | Done::Unanswered(..) | Done::NotCancelling(_)
                ));
            }
            // A message that was waiting starts another turn when this one ends.
            while is_open
                && !client.is_server()
                && client.info(id).await?.status != outboard::Status::Idle
            {
                client.cancel(id).await?;
                while !is_end(id, &family.next().await?) {}
            }
            Ok::<_, Error>(())
        };
        // Commands get two seconds to stop, and an unknown outcome is declared after ten.
        let patience = if status.is_offline { Duration::ZERO } else { PARTING * 3 };
        let wind_up = timeout(patience, wind_up);
        let outcome = match interrupt.has_arrived() {
            true => Some(wind_up.await),
            false => interrupt.unless(wind_up).await,
        };
        if let Some(Ok(Err(error))) = outcome {
            tracing::warn!(%error, "the session was left as it is");
        }
        if undelivered > 0 {
            return Err(Failure::failed(
                "your last message, answer or cancel was not delivered, so the turn may go on",
            ));
        }
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.is_working() || !self.commands.is_empty()
    }

    /// Whether there is something in the session to cancel.
    fn is_working(&self) -> bool {
        self.status.is_in_turn || self.status.is_compacting || !self.unread.is_empty()
    }

    fn order(&mut self, request: impl Future<Output = Result<Done, Error>> + Send + 'a) {
        self.orders.push_back(request.boxed());
    }

    fn warn(&mut self, text: &str) {
        self.transcript.narrate(vec![warning(text)], Size::now().columns);
    }
}

/// Sees the first request through. Dropping the future loses nothing.
async fn first(orders: &mut VecDeque<Request<'_>>) -> Result<Done, Error> {
    let Some(order) = orders.front_mut() else { return pending().await };
    let done = order.await;
    orders.pop_front();
    done
}

fn is_end(root: &str, (session, news): &(String, News)) -> bool {
    session == root
        && matches!(news, News::Update(Update::Event(event))
            if matches!(event.kind, EventKind::TurnEnded { .. }))
}
