//! Watching one turn to its end: showing it, answering its waiting calls, and cancelling it on Ctrl-C.

mod approval;
mod call;
mod formatter;
mod tree;
mod view;

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use futures_util::TryStreamExt;
use outboard_client::sandbox::State;
use outboard_client::{
    Answer, Client, EndReason, Error, ErrorCode, ErrorKind, Event, EventKind, EventRange,
    FollowerItem, Problem, Session, SessionInfo, Status, Update, Usage, WaitingOn,
};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

pub(crate) use self::approval::{Approver, choices, question};
pub(crate) use self::formatter::{Detail, EventFormatter};
pub(crate) use self::tree::TreeFollower;
pub(crate) use self::view::{Format, View};
use crate::backend::Backend;
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::terminal::Screen;

const TICK: Duration = Duration::from_millis(120);
/// Small, since what is looked for is nearly always among the first few events.
const PAGE_SIZE: usize = 50;

/// Which turn to watch: the one that takes `message`, or else the first to end after `after`.
#[derive(Default)]
pub(crate) struct Turn {
    pub session: String,
    pub message: Option<String>,
    after: u64,
    /// The session's state beforehand. What had happened by then is not shown again.
    before: Option<SessionInfo>,
    /// The warnings that came after the session's last turn, when nobody may have been watching.
    pub warnings: Vec<String>,
}

pub(crate) struct TurnEnd {
    pub reason: EndReason,
    /// How a command ends whose last turn this was.
    pub result: Result<(), Failure>,
}

impl Turn {
    pub(crate) fn first(session: &str) -> Self {
        Self { session: session.to_owned(), ..Self::default() }
    }

    pub(crate) async fn open_or_next(session: &Session, info: SessionInfo) -> Result<Self, Error> {
        if info.status != Status::Idle {
            return Self::open_or_last(session, info).await;
        }
        let after = info.last_seq;
        let mut warnings = Vec::new();
        for event in session.events(EventRange::Before(after + 1), PAGE_SIZE).await?.data {
            match event.kind {
                EventKind::TurnEnded { .. } => warnings.clear(),
                EventKind::Warning { message, .. } => warnings.push(message),
                _ => {}
            }
        }
        Ok(Self { after, before: Some(info), warnings, ..Self::first(session.id()) })
    }

    pub(crate) async fn open_or_last(session: &Session, info: SessionInfo) -> Result<Self, Error> {
        let is_start = |event: &Event| ready(matches!(event.kind, EventKind::TurnStarted { .. }));
        let events = session.all_events(EventRange::Before(info.last_seq + 1), 200);
        let after = events.try_filter(is_start).try_next().await?.map_or(0, |start| start.seq - 1);
        Ok(Self { after, before: Some(info), ..Self::first(session.id()) })
    }

    pub(crate) async fn watch(
        mut self,
        backend: &Backend,
        view: &mut View,
        approver: &mut Approver,
        urls: &mut PortUrls,
        interrupt: &Interrupt,
    ) -> Result<TurnEnd, Failure> {
        self.warnings.iter().for_each(|warning| view.warn(warning));
        let client = &backend.client;
        let (root, mut tree) = (client.get_session(&self.session), self.follow(client));
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut is_cancelling, mut output_failure) = (false, None);
        loop {
            let item = tokio::select! {
                biased;
                () = interrupt.wait(), if !is_cancelling => {
                    is_cancelling = true;
                    view.warn("cancelling; press Ctrl-C again to leave at once");
                    root.cancel().await?;
                    continue;
                }
                _ = ticks.tick() => {
                    view.tick(backend.take_progress());
                    continue;
                }
                item = tree.next() => item?,
            };
            let (id, FollowerItem::Update(update)) = item else {
                view.warn(match item.1 {
                    FollowerItem::Reconnected => "the server is back",
                    _ => "the server is out of reach; trying again",
                });
                continue;
            };
            let is_past = self.is_past(&update);
            // With nobody left to read it, the turn is not worth paying for.
            if let Err(failure) = view.show(&id, &update, is_past) {
                output_failure.get_or_insert(failure);
                interrupt.raise();
            }
            let Update::Event(event) = update else { continue };
            if !is_past {
                urls.handle_event(&event.kind);
            }
            match event.kind {
                EventKind::ToolWaiting { call, name, input, on, .. } if !interrupt.is_raised() => {
                    let session = client.get_session(&id);
                    if !is_waiting(&session, event.seq, &call).await? {
                        continue;
                    }
                    let answer = match on {
                        WaitingOn::Approval => {
                            interrupt.abortable(approver.ask(view, &id, &name, &input)).await.ok()
                        }
                        _ => client_tool_answer(backend),
                    };
                    if let Some(answer) = answer
                        && let Some(warning) = send_answer(&session, &call, answer).await?
                    {
                        view.warn(warning);
                    }
                }
                EventKind::UserMessage { id, .. } if self.message.as_ref() == Some(&id) => {
                    self.message = None;
                    // The cancel may have ended only the turn that this message was waiting behind.
                    if is_cancelling {
                        root.cancel().await?;
                    }
                }
                EventKind::TurnEnded { reason, error, .. }
                    if id == self.session && self.message.is_none() =>
                {
                    // A silent failure means that the reader has left, which is not an error.
                    let result = match (output_failure.or(view.finish(reason).err()), reason) {
                        (Some(failure), _) if !failure.is_silent() => Err(failure),
                        (_, EndReason::Done) => Ok(()),
                        (_, EndReason::Cancelled) => Err(Failure::cancelled()),
                        _ => Err(Failure::failed(failure_message(reason, error.as_ref()))),
                    };
                    return Ok(TurnEnd { reason, result });
                }
                _ => {}
            }
        }
    }

    /// The updates from the turn's start on, with those of subagents.
    pub(crate) fn follow(&self, client: &Client) -> TreeFollower {
        TreeFollower::new(client, &self.session, self.after)
    }

    pub(crate) fn is_past(&self, update: &Update) -> bool {
        let (Some(before), Update::Event(event)) = (&self.before, update) else { return false };
        if event.session == self.session {
            event.seq <= before.last_seq
        } else {
            event.at <= before.updated_at
        }
    }
}

/// The URLs that the agent has given out since its sandbox last woke.
#[derive(Default)]
pub(crate) struct PortUrls(pub Vec<String>);

impl PortUrls {
    pub(crate) fn handle_event(&mut self, event: &EventKind) {
        match event {
            EventKind::ToolFinished { name, output, is_error: false, .. } if name == "port_url" => {
                let url = output.lines().next().map(str::to_owned);
                self.0.extend(url.filter(|url| !self.0.contains(url)));
            }
            EventKind::SandboxState { state: State::Asleep | State::Lost, .. } => self.0.clear(),
            _ => {}
        }
    }
}

/// Why a turn failed or reached a limit, and what to do about it.
pub(crate) fn failure_message(reason: EndReason, error: Option<&Problem>) -> String {
    let advice = "With --session, --max-steps, --max-seconds and --max-usd set new limits.";
    match error {
        Some(error) if reason == EndReason::Limit => format!("{}\n{advice}", error.message),
        Some(error) => error.message.clone(),
        None => "the turn failed".into(),
    }
}

/// Shows a spinner until it is dropped. The first fetch of a repository can take minutes.
pub(crate) async fn show_preparing() -> Infallible {
    let mut screen = Screen::default();
    loop {
        sleep(Duration::from_millis(200)).await;
        screen.status("preparing the session");
    }
}

/// The answer to a call of a client tool. On a server there is none, since another client may have the tool.
pub(crate) fn client_tool_answer(backend: &Backend) -> Option<Answer> {
    let refusal = "This tool is not available from the command line.";
    (!backend.is_server()).then(|| Answer::error(refusal))
}

/// Answers a waiting call, and returns a warning if someone else was first.
pub(crate) async fn send_answer(
    session: &Session,
    call: &str,
    answer: Answer,
) -> Result<Option<&'static str>, Error> {
    match session.answer(call, answer).await {
        Err(e) if e.kind() == ErrorKind::Conflict && e.error_code() != ErrorCode::Owned => {
            Ok(Some("that call had already been answered from elsewhere"))
        }
        outcome => outcome.map(|()| None),
    }
}

/// Whether the call that began to wait at `seq` still does. In a turn that is joined late, most do not.
pub(crate) async fn is_waiting(session: &Session, seq: u64, call: &str) -> Result<bool, Error> {
    let later = session.all_events(EventRange::After(seq), PAGE_SIZE);
    later.try_all(|event| ready(!ends_wait(&event.kind, call))).await
}

/// Whether the event shows that this call has had its answer.
pub(crate) fn ends_wait(event: &EventKind, waiting: &str) -> bool {
    use EventKind::{ToolApproved, ToolFinished, ToolStarted};
    matches!(event, ToolApproved { call, .. } | ToolStarted { call, .. } | ToolFinished { call, .. }
        if call == waiting)
}

/// What the model call that this event reports has used.
pub(crate) fn usage_of(event: &EventKind) -> Option<&Usage> {
    match event {
        EventKind::AgentMessage { usage, .. }
        | EventKind::ContextCompacted { usage, .. }
        | EventKind::ModelUsed { usage, .. } => Some(usage),
        _ => None,
    }
}
