//! Keeps a harness in step with its session's engine.
//!
//! Like the engine, it looks only at where things stand, so the same code goes on after a backend
//! restart. Two rules make that exact. A checkpoint with the log's offset is stored together with
//! the records that the log up to there gave. And each line to the harness has a name that follows
//! from the journal, under which the guest takes it only once until the turn is over.

mod sent;
mod transcript;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use outboard_engine::{Engine, Input, Observation, Offer, Report, TurnError};
use outboard_models::{Failure, Model, Usage};
use outboard_sandbox::unstable::Secrets;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::sent::Sent;
use self::transcript::Transcript;
use super::checkpoint::{Checkpoint, Phase, uuid_of};
use super::gateway::{Gateway, Leave};
use super::process::{Event, Job, NOT_FOUND, News, Order, Stored, Used};
use super::program::Program;
use super::protocol::{Launch, Memory, Wish};
use crate::backend::Backend;
use crate::models::Caller;
use crate::runtime::{Seat, now};
use crate::{DeltaKind, Error};

/// In one turn.
const MAX_RESTARTS: u32 = 3;
const FIRST_PAUSE_MS: u64 = 250;
/// How long a harness may take to obey a cancel before it is killed.
const GRACE: Duration = Duration::from_secs(5);

/// Stands for the id of the message that sets a process to work.
const OPENING: &str = "opening";
const GO_ON: &str = "<notice>Your process was restarted in the middle of this turn. A call that was \
running was stopped, so check what it did before you repeat it. Go on with the task. \
The user's last message follows again, as a reminder.</notice>";

/// The session's runner, as its supervisor sees it.
pub(crate) trait Host {
    fn engine(&self) -> &Engine;
    /// What is fed with no wait in between is stored in one write.
    fn feed(&mut self, input: Input);
    fn show(&mut self, kind: DeltaKind, text: String);
    /// For model calls that the engine does not make.
    fn caller(&mut self) -> Caller;
    /// Resolves with `Ok` once all that has been fed is on disk.
    fn stored(&mut self) -> oneshot::Receiver<Result<(), Error>>;
}

pub(crate) struct Supervisor {
    backend: Arc<Backend>,
    seat: Seat,
    program: &'static Program,
    state: Checkpoint,
    /// The turn whose operations the guest may still hold.
    attended: Option<u32>,
    attendance: Option<Attendance>,
}

/// What belongs to one process in one turn.
struct Attendance {
    work: BoxFuture<'static, Event>,
    news: UnboundedReceiver<Event>,
    /// What `work` ended with, which comes after the rest of its news.
    last: Option<Event>,
    orders: UnboundedSender<(Stored, Order)>,
    kill: Option<oneshot::Sender<Duration>>,
    at_work: CancellationToken,
    model: Model,
    /// The names of the lines that have been sent, and digests of the states that were acted on.
    sent: Sent,
    transcript: Transcript,
    secrets: Secrets,
    /// What the gateway has counted since the last reply.
    unshown: Usage,
    /// Why the last model request failed, which says more than the harness's words for it.
    failure: Option<Failure>,
    /// The limit for which the gateway last refused a request, which says more still.
    refusal: Option<TurnError>,
    /// Each request under way holds a clone.
    under_way: Arc<()>,
}

impl Supervisor {
    pub(crate) fn new(
        backend: Arc<Backend>,
        seat: Seat,
        program: &'static Program,
        engine: &Engine,
    ) -> Self {
        let stored = engine.checkpoint().cloned().unwrap_or_default();
        let state = serde_json::from_value(stored).unwrap_or_default();
        Self { backend, seat, program, state, attended: None, attendance: None }
    }

    /// Safe to drop and call again. The harness is served only while this is awaited.
    pub(crate) async fn next(&mut self) -> News {
        let Some(Attendance { work, news, last, .. }) = &mut self.attendance else {
            return pending().await;
        };
        loop {
            if let Some(event) = news.try_recv().ok().or_else(|| last.take()) {
                return News(event);
            }
            tokio::select! {
                biased;
                Some(event) = news.recv() => return News(event),
                event = &mut *work => *last = Some(event),
            }
            *work = Box::pin(pending());
        }
    }

    /// Does whatever the engine's state calls for.
    pub(crate) fn catch_up(&mut self, host: &mut impl Host) {
        loop {
            let number = host.engine().turn();
            let cancelling = host.engine().relayed_turn().map(|turn| turn.cancelling);
            if let Some(turn) = self.attended.take_if(|it| *it != number || cancelling.is_none()) {
                self.leave(host);
                self.release(host, turn);
            }
            let Some(cancelling) = cancelling else { return };
            self.attended = Some(number);
            if self.state.turn != number {
                self.state.begin(number);
            }
            if cancelling && self.state.engaged().is_none() {
                self.end_turn(host, None);
                continue;
            }
            if self.attendance.is_none() {
                self.attend(host);
            }
            return self.send(host);
        }
    }

    pub(crate) fn hear(&mut self, host: &mut impl Host, News(event): News) {
        let Some(attendance) = &mut self.attendance else { return };
        match event {
            Event::Attached { run, is_new } => {
                attendance.transcript = Transcript::at(run.offset, host.engine().head());
                if is_new {
                    let thread = self.state.memory.thread.take();
                    self.state.memory = Memory { thread, ..Memory::default() };
                }
                self.state.run = Some(run);
                self.save(host);
            }
            Event::Output(bytes) => self.read(host, &bytes),
            Event::Secrets(secrets) => attendance.secrets = secrets,
            Event::Died { exit_code, cause } => self.died(host, exit_code, &cause),
            Event::CannotStart(error) => {
                self.end_turn(host, Some(problem(error.code(), error.to_string())))
            }
            Event::MayCall { prompt, max_output, answer } => {
                let under_way = Arc::strong_count(&attendance.under_way) as u32 - 1;
                let leave = Leave {
                    quote: host.engine().quote_relayed(now(), prompt, max_output),
                    budget: host.caller().budget,
                    step: attendance.under_way.clone(),
                };
                let _ =
                    answer.send(host.engine().refusal_to_relay(under_way).map_or(Ok(leave), Err));
            }
            Event::Refused(limit) => attendance.refusal = Some(limit),
            Event::Used(used) => {
                attendance.failure = None;
                if used.is_whole {
                    attendance.unshown += used.usage;
                }
                host.feed(bill(&attendance.model, &used));
            }
            Event::Failed(failure) => attendance.failure = Some(failure),
        }
    }

    fn attend(&mut self, host: &mut impl Host) {
        let (stored, caller, engine) = (host.stored(), host.caller(), host.engine());
        let ((teller, news), (orders, taken)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (kill, killed) = oneshot::channel();
        let (model, is_engaged) = (engine.model().clone(), self.state.engaged().is_some());
        let conversation = uuid_of(&self.seat.id);
        let job = Job {
            backend: self.backend.clone(),
            sandbox: self.seat.sandbox.clone(),
            pause: Duration::from_millis(if is_engaged { 0 } else { self.pause_ms() }),
            previous: self.state.run.clone(),
            is_engaged,
            setup: format!("{} {}", model.name(), engine.effort().map_or("", |it| it.as_str())),
            script: self.program.protocol.script(&launch(engine, &conversation)),
            instructions: engine.system().to_owned(),
            spawn_operation: self.name("spawn"),
            gateway: Gateway::new(caller, model.clone(), teller.clone()),
            news: teller,
            at_work: CancellationToken::new(),
        };
        self.attendance = Some(Attendance {
            at_work: job.at_work.clone(),
            work: Box::pin(job.attend(stored, taken, killed)),
            news,
            last: None,
            orders,
            kill: Some(kill),
            model,
            sent: Sent::default(),
            transcript: Transcript::default(),
            secrets: Secrets::default(),
            unshown: Usage::default(),
            failure: None,
            refusal: None,
            under_way: Arc::default(),
        });
    }

    fn send(&mut self, host: &mut impl Host) {
        let (engine, prefix) = (host.engine(), self.name(""));
        let (Some(turn), Some(run), Some(attendance)) =
            (engine.relayed_turn(), self.state.engaged(), &mut self.attendance)
        else {
            return;
        };
        let is_working = run.phase == Phase::Working;
        if is_working {
            attendance.at_work.cancel();
        }
        if turn.cancelling
            && let Some(kill) = attendance.kill.take()
        {
            let _ = kill.send(if is_working { GRACE } else { Duration::ZERO });
        }
        let go_on;
        let offers = match (turn.cancelling, is_working) {
            (true, false) => return,
            (true, true) => None,
            (false, true) => Some(turn.steering),
            (false, false) => {
                let mut opening = Offer { id: OPENING, ..turn.last };
                if self.state.restarts > 0 && turn.is_answered {
                    // It may have died before it wrote the message down.
                    go_on = format!("{GO_ON}\n\n{}", opening.text);
                    (opening.text, opening.images) = (&go_on, &[]);
                }
                Some(vec![opening])
            }
        };
        let named = |offer: Offer<'_>| uuid_of(&format!("{prefix}{}", offer.id));
        let offers =
            offers.map(|all| all.into_iter().map(|it| (named(it), it)).collect::<Vec<_>>());
        // Encoding a message is dear, and most calls find nothing new.
        let uuids: Option<Vec<_>> = offers.as_ref().map(|all| all.iter().map(|it| &it.0).collect());
        if !attendance.sent.insert(uuid_of(&format!("{uuids:?} {:?}", self.state.memory))) {
            return;
        }
        let conversation = uuid_of(&self.seat.id);
        let wish = offers.map_or(Wish::Stop, Wish::Take);
        for lines in
            self.program.protocol.write(&self.state.memory, &launch(engine, &conversation), wish)
        {
            let operation = format!("{prefix}{}", lines.name);
            if attendance.sent.insert(lines.name) {
                let text: String = lines.lines.iter().map(|line| format!("{line}\n")).collect();
                let order = Order::Send { operation, bytes: text.into_bytes() };
                let _ = attendance.orders.send((host.stored(), order));
            }
        }
    }

    fn died(&mut self, host: &mut impl Host, exit_code: Option<i32>, cause: &str) {
        self.end_reply(host);
        self.leave(host);
        self.state.abandon();
        let Program { command, package, .. } = self.program;
        if exit_code == Some(NOT_FOUND) {
            let message = format!(
                "the sandbox cannot run `{command}` ({cause}); use an `image` that has it, such as \
                 one built from docker/harnesses.Dockerfile, or install {package} in `setup`"
            );
            return self.end_turn(host, Some(problem("harness_missing", message)));
        }
        let is_cancelling = host.engine().relayed_turn().is_some_and(|turn| turn.cancelling);
        if is_cancelling || self.state.restarts == MAX_RESTARTS {
            let message = format!(
                "`{command}` died {} times in this turn: {cause}; send a message to try again",
                MAX_RESTARTS + 1
            );
            return self.end_turn(host, Some(problem("harness_failed", message)));
        }
        self.state.restarts += 1;
        let error = problem("harness_died", format!("`{command}` died: {cause}"));
        let (attempt, delay_ms) = (self.state.restarts, self.pause_ms());
        host.feed(Input::Relayed(Report::Restarted { attempt, delay_ms, error }));
        self.save(host);
    }

    fn end_turn(&mut self, host: &mut impl Host, error: Option<TurnError>) {
        let refusal = self.attendance.as_mut().and_then(|attendance| attendance.refusal.take());
        self.leave(host);
        self.save(host);
        host.feed(Input::Relayed(Report::Ended(error.map(|error| refusal.unwrap_or(error)))));
    }

    /// Stops attending to the process. Requests that this cuts off are still counted.
    pub(crate) fn leave(&mut self, host: &mut impl Host) {
        let Some(Attendance { work, mut news, model, .. }) = self.attendance.take() else { return };
        drop(work);
        while let Ok(event) = news.try_recv() {
            if let Event::Used(used) = event {
                host.feed(bill(&model, &used));
            }
        }
    }

    /// Lets the guest forget a turn's lines, which lets the sandbox sleep.
    fn release(&self, host: &mut impl Host, turn: u32) {
        let (stored, backend, sandbox) =
            (host.stored(), self.backend.clone(), self.seat.sandbox.clone());
        let prefix = format!("{}.harness.{turn}.", self.seat.id);
        self.backend.tasks.spawn(async move {
            if matches!(stored.await, Ok(Ok(())))
                && let Ok(sandbox) = backend.sandboxes.get(&sandbox).await
            {
                outboard_sandbox::unstable::release_all(&sandbox, &prefix);
            }
        });
    }

    fn save(&self, host: &mut impl Host) {
        let checkpoint = serde_json::json!(self.state);
        if host.engine().checkpoint() != Some(&checkpoint) {
            host.feed(Input::Relayed(Report::Checkpoint(checkpoint)));
        }
    }

    /// A name that no other turn or process of the session has.
    fn name(&self, what: &str) -> String {
        format!("{}.harness.{}.{}.{what}", self.seat.id, self.state.turn, self.state.restarts)
    }

    fn pause_ms(&self) -> u64 {
        self.state.restarts.checked_sub(1).map_or(0, |earlier| FIRST_PAUSE_MS << (2 * earlier))
    }
}

fn launch<'a>(engine: &'a Engine, conversation: &'a str) -> Launch<'a> {
    Launch {
        model: engine.model(),
        effort: engine.effort(),
        instructions: engine.system(),
        conversation,
    }
}

/// The usage of a whole reply is shown with the harness's next message.
fn bill(model: &Model, Used { usage, is_whole, permit }: &Used) -> Input {
    Input::Observed(Observation::ModelUsed {
        model: model.name(),
        usage: *usage,
        cost: model.cost(usage),
        purpose: (!is_whole && *usage != Usage::default()).then(|| "interrupted".to_owned()),
        prompt: permit.as_ref().filter(|_| *is_whole).map(|permit| permit.prompt),
    })
}

fn problem(code: &str, message: String) -> TurnError {
    TurnError { code: code.to_owned(), message }
}
