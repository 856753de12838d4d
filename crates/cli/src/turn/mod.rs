//! Seeing one turn through: showing it, answering its questions, and cancelling it on Ctrl-C.

mod approval;
mod call;
mod family;
mod interrupt;
mod narrator;
mod port_urls;
mod reply;
mod view;

use std::convert::Infallible;
use std::time::Duration;

use outboard::{
    EndReason, Error, ErrorKind, Event, EventKind, EventRange, Problem, SessionInfo, Status,
    Update, WaitingOn,
};
use tokio::time::{MissedTickBehavior, interval_at, sleep};

pub(crate) use self::approval::{Approver, choices, question};
pub(crate) use self::family::Family;
pub(crate) use self::interrupt::Interrupt;
pub(crate) use self::narrator::{Detail, Narrator};
pub(crate) use self::port_urls::PortUrls;
pub(crate) use self::view::{Format, View};
use crate::client::{Answer, Client, News};
use crate::failure::Failure;
use crate::terminal::Screen;

const TICK: Duration = Duration::from_millis(120);
/// Small, since a call's answer mostly follows at once, and each call of a turn looks for its own.
const PAGE: usize = 50;

/// Which turn to watch: the one that takes `message`, or else the first to end after `after`.
#[derive(Default)]
pub(crate) struct Turn {
    pub session: String,
    pub message: Option<String>,
    after: u64,
    /// Where the session stood beforehand. What had happened by then is not shown as news.
    before: Option<SessionInfo>,
    /// The warnings that came after the session's last turn, when nobody may have been watching.
    pub warnings: Vec<String>,
}

pub(crate) struct Ending {
    pub reason: EndReason,
    pub error: Option<Problem>,
    /// Why stdout lacks some of it, unless its reader simply left.
    pub lost_output: Option<Failure>,
}

impl Ending {
    /// How a command ends whose last turn this was.
    pub(crate) fn into_result(self) -> Result<(), Failure> {
        match self {
            Self { lost_output: Some(failure), .. } => Err(failure),
            Self { reason: EndReason::Done, .. } => Ok(()),
            Self { reason: EndReason::Cancelled, .. } => Err(Failure::silent(Failure::CANCELLED)),
            Self { reason, error, .. } => Err(Failure::failed(trouble(reason, error.as_ref()))),
        }
    }
}

/// Why a turn failed or stopped short, and what to do about it.
pub(crate) fn trouble(reason: EndReason, error: Option<&Problem>) -> String {
    match error {
        Some(Problem { message, .. }) if reason == EndReason::Limit => {
            format!(
                "{message}\nWith --session, --max-steps, --max-seconds and --max-usd set new limits."
            )
        }
        Some(problem) => problem.message.clone(),
        None => "the turn failed".into(),
    }
}

impl Turn {
    pub(crate) fn first(session: String) -> Self {
        Self { session, ..Self::default() }
    }

    /// The turn that is open in this session, or else the next one.
    pub(crate) async fn coming(client: &dyn Client, info: SessionInfo) -> Result<Self, Error> {
        if info.status != Status::Idle {
            return Self::latest(client, info).await;
        }
        let recent =
            client.events(&info.id, EventRange::Before(info.last_seq + 1), PAGE).await?.data;
        let since_turn =
            recent.rsplit(|event| matches!(event.kind, EventKind::TurnEnded { .. })).next();
        let warnings =
            since_turn.unwrap_or_default().iter().filter_map(|event| match &event.kind {
                EventKind::Warning { message, .. } => Some(message.clone()),
                _ => None,
            });
        Ok(Self {
            session: info.id.clone(),
            message: None,
            after: info.last_seq,
            before: Some(info),
            warnings: warnings.collect(),
        })
    }

    /// The turn that is open in this session, or else the last one.
    pub(crate) async fn latest(client: &dyn Client, info: SessionInfo) -> Result<Self, Error> {
        let mut before = info.last_seq + 1;
        let after = loop {
            let page = client.events(&info.id, EventRange::Before(before), 200).await?;
            let is_start = |event: &&Event| matches!(event.kind, EventKind::TurnStarted { .. });
            match (page.data.iter().rfind(is_start), page.data.first(), page.next) {
                (Some(start), ..) => break start.seq - 1,
                (None, Some(oldest), Some(_)) => before = oldest.seq,
                _ => break 0,
            }
        };
        Ok(Self { session: info.id.clone(), after, before: Some(info), ..Self::default() })
    }

    pub(crate) async fn watch(
        mut self,
        client: &dyn Client,
        view: &mut View,
        approver: &mut Approver,
        urls: &mut PortUrls,
        interrupt: &Interrupt,
    ) -> Result<Ending, Failure> {
        self.warnings.iter().for_each(|warning| view.remark(warning));
        let mut family = self.follow(client);
        let mut ticks = interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut is_cancelling, mut broken_output) = (false, None);
        loop {
            let (session, news) = tokio::select! {
                biased;
                () = interrupt.arrived(), if !is_cancelling => {
                    is_cancelling = true;
                    view.remark("cancelling; press Ctrl-C again to leave at once");
                    client.cancel(&self.session).await?;
                    continue;
                }
                _ = ticks.tick() => {
                    view.tick(client.take_progress());
                    continue;
                }
                heard = family.next() => heard?,
            };
            let update = match news {
                News::Update(update) => update,
                _ if session != self.session => continue,
                News::Disconnected | News::Reconnected => {
                    let is_back = matches!(news, News::Reconnected);
                    view.remark(if is_back {
                        "the server is back"
                    } else {
                        "the server is out of reach; trying again"
                    });
                    continue;
                }
            };
            // With nobody left to read it, the turn is not worth paying for.
            if let Err(failure) = view.show(&session, &update, self.is_past(&update)) {
                broken_output.get_or_insert(failure);
                interrupt.raise();
            }
            let is_news = !self.is_past(&update);
            let Update::Event(event) = update else { continue };
            if is_news {
                urls.hear(&event.kind);
            }
            let is_root = session == self.session;
            match event.kind {
                EventKind::ToolWaiting { call, name, input, on, .. }
                    if !interrupt.has_arrived() =>
                {
                    if !is_waiting(client, &session, event.seq, &call).await? {
                        continue;
                    }
                    let answer = match on {
                        WaitingOn::Approval => {
                            interrupt.unless(approver.decide(view, &session, &name, &input)).await
                        }
                        _ => client_tool_answer(client),
                    };
                    let Some(answer) = answer else { continue };
                    if let Some(remark) = deliver(client, &session, &call, answer).await? {
                        view.remark(remark);
                    }
                }
                EventKind::UserMessage { id, .. } if self.message.as_ref() == Some(&id) => {
                    self.message = None;
                    // The cancel may have ended only the turn that this message was waiting behind.
                    if is_cancelling {
                        client.cancel(&self.session).await?;
                    }
                }
                EventKind::TurnEnded { reason, error, .. } if is_root && self.message.is_none() => {
                    let lost_output =
                        broken_output.or(view.finish(reason).err()).filter(|why| !why.is_silent());
                    return Ok(Ending { reason, error, lost_output });
                }
                _ => {}
            }
        }
    }

    /// The updates from the turn's start on, with those of subagents.
    pub(crate) fn follow<'a>(&self, client: &'a dyn Client) -> Family<'a> {
        Family::new(client, &self.session, self.after)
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

/// The first fetch of a repository can take minutes.
pub(crate) async fn show_wait() -> Infallible {
    let mut screen = Screen::default();
    loop {
        sleep(Duration::from_millis(200)).await;
        screen.status("preparing the session");
    }
}

/// What a call of a client's tool gets. Another client of a server may be the one that has it.
pub(crate) fn client_tool_answer(client: &dyn Client) -> Option<Answer> {
    let refusal = "This tool is not available from the command line.";
    (!client.is_server()).then(|| Answer::Error(refusal.into()))
}

/// Answers a waiting call. What comes back, if anything, is for the user to know.
pub(crate) async fn deliver(
    client: &dyn Client,
    session: &str,
    call: &str,
    answer: Answer,
) -> Result<Option<&'static str>, Error> {
    match client.answer(session, call, answer).await {
        Err(error) if error.kind() == ErrorKind::Conflict && error.code() != "owned" => {
            Ok(Some("that call had already been answered from elsewhere"))
        }
        outcome => outcome.map(|()| None),
    }
}

/// Whether the call that began to wait at `seq` still does. In a turn that is joined late, most do not.
pub(crate) async fn is_waiting(
    client: &dyn Client,
    session: &str,
    mut seq: u64,
    wanted: &str,
) -> Result<bool, Error> {
    loop {
        let page = client.events(session, EventRange::After(seq), PAGE).await?;
        let is_answered = page.data.iter().any(|event| match &event.kind {
            EventKind::ToolApproved { call, .. }
            | EventKind::ToolStarted { call, .. }
            | EventKind::ToolFinished { call, .. } => call == wanted,
            _ => false,
        });
        match page.data.last() {
            Some(last) if !is_answered && page.next.is_some() => seq = last.seq,
            _ => return Ok(!is_answered),
        }
    }
}
