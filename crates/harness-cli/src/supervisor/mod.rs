//! Keeps a harness in sync with its session's engine.
//!
//! Like the engine, it looks only at where things stand, so the same code goes on after a backend
//! restart. Two rules make that exact. A checkpoint with the log's offset is stored together with
//! the records that the log up to there gave. And each line to the harness has a name that follows
//! from the journal, under which the guest takes it only once until the turn is over.

mod sent;
mod transcript;

use std::future::pending;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use outboard_api::ErrorCode;
use outboard_engine::{Engine, HarnessEvent, Input, MessageRef, Observation, TurnError};
use outboard_models::{Failure, Model, Usage};
use outboard_providers::RetryingClient;
use outboard_runtime::{Committed, Harness, Host, SessionIds, clock::now};
use outboard_sandbox::unstable::Secrets;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::sent::Sent;
use self::transcript::Transcript;
use super::checkpoint::{Checkpoint, Phase, uuid_of};
use super::gateway::{Admission, Gateway};
use super::process::{Event, Job, NOT_FOUND, ProcessCommand, Used};
use super::protocol::{Instruction, Launch, ProtocolState};
use super::{Program, Services};

/// In one turn.
const MAX_RESTARTS: u32 = 3;
const FIRST_PAUSE_MS: u64 = 250;
/// How long a harness may take to obey a cancel before it is killed.
const GRACE: Duration = Duration::from_secs(5);

/// The id given to the first message that a process gets in a turn.
const OPENING: &str = "opening";
const RESTART_NOTICE: &str = "<notice>Your process was restarted in the middle of this turn. A call that was \
running was stopped, so check what it did before you repeat it. Go on with the task. \
The user's last message follows again, as a reminder.</notice>";

struct Supervisor {
    services: Arc<Services>,
    session: SessionIds,
    program: &'static Program,
    state: Checkpoint,
    /// The turn whose operations the guest may still hold.
    active_turn: Option<u32>,
    active: Option<ActiveRun>,
    /// Polled, and not yet handled.
    event: Option<Event>,
}

/// What belongs to one process in one turn.
struct ActiveRun {
    work: BoxFuture<'static, Event>,
    events: UnboundedReceiver<Event>,
    /// What `work` ended with, which comes after the rest of its events.
    last: Option<Event>,
    commands: UnboundedSender<(Committed, ProcessCommand)>,
    kill: Option<oneshot::Sender<Duration>>,
    has_begun: CancellationToken,
    model: Model,
    /// The names of the lines that have been sent, and digests of the states that were acted on.
    sent: Sent,
    transcript: Transcript,
    secrets: Secrets,
    /// What the gateway has counted since the last reply.
    unreported: Usage,
    /// Why the last model request failed, which is more exact than the harness's report.
    failure: Option<Failure>,
    /// The limit for which the gateway last refused a request, which takes precedence over both.
    refusal: Option<TurnError>,
    /// Each request under way holds a clone.
    in_flight: Arc<()>,
}

impl Harness for Supervisor {
    /// The process and the gateway are served only while this is polled.
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(ActiveRun { work, events, last, .. }) = &mut self.active else {
            return Poll::Pending;
        };
        loop {
            self.event = match events.poll_recv(context) {
                Poll::Ready(Some(event)) => Some(event),
                // Tokio's budget can hide an event from `poll_recv`, and `last` must not overtake it.
                _ => events.try_recv().ok().or_else(|| last.take()),
            };
            if self.event.is_some() {
                return Poll::Ready(());
            }
            *last = Some(ready!(work.as_mut().poll(context)));
            *work = Box::pin(pending());
        }
    }

    fn advance(&mut self, host: &mut dyn Host) {
        if let Some(event) = self.event.take() {
            self.handle_event(host, event);
        }
        loop {
            let number = host.engine().turn();
            let cancelling = host.engine().supervised_turn().map(|turn| turn.cancelling);
            if let Some(turn) = self.active_turn.take_if(|it| *it != number || cancelling.is_none())
            {
                self.detach(host);
                self.release(host, turn);
            }
            let Some(cancelling) = cancelling else { return };
            self.active_turn = Some(number);
            if self.state.turn != number {
                self.state.begin(number);
            }
            if cancelling && self.state.engaged().is_none() {
                self.end_turn(host, None);
                continue;
            }
            if self.active.is_none() {
                self.start(host);
            }
            return self.send(host);
        }
    }

    /// Leaves the process running. Requests that this aborts are still counted.
    fn detach(&mut self, host: &mut dyn Host) {
        let Some(ActiveRun { work, mut events, model, .. }) = self.active.take() else { return };
        drop(work);
        while let Ok(event) = events.try_recv() {
            if let Event::Used(used) = event {
                host.feed(usage_record(&model, &used));
            }
        }
    }
}

impl Program {
    pub fn harness(
        &'static self,
        services: Arc<Services>,
        session: &SessionIds,
        engine: &Engine,
    ) -> Box<dyn Harness> {
        let stored = engine.checkpoint().cloned().unwrap_or_default();
        let state = serde_json::from_value(stored).unwrap_or_default();
        let (session, active_turn, active, event) = (session.clone(), None, None, None);
        Box::new(Supervisor { services, session, program: self, state, active_turn, active, event })
    }
}

impl Supervisor {
    fn handle_event(&mut self, host: &mut dyn Host, event: Event) {
        let Some(active) = &mut self.active else { return };
        match event {
            Event::Attached { run, is_new } => {
                active.transcript = Transcript::at(run.offset, host.engine().head());
                if is_new {
                    let thread = self.state.protocol.thread.take();
                    self.state.protocol = ProtocolState { thread, ..ProtocolState::default() };
                }
                self.state.run = Some(run);
                self.save(host);
            }
            Event::Output(bytes) => self.read(host, &bytes),
            Event::Secrets(secrets) => active.secrets = secrets,
            Event::Died { exit_code, cause } => self.died(host, exit_code, &cause),
            Event::CannotStart(error) => {
                let (code, message) = (error.code().into(), error.to_string());
                self.end_turn(host, Some(TurnError { code, message }));
            }
            Event::MayCall { prompt, max_output, answer } => {
                let in_flight = Arc::strong_count(&active.in_flight) as u32 - 1;
                let admission = Admission {
                    quote: host.engine().quote_harness_request(now(), prompt, max_output),
                    budget: host.session().model_account().budget,
                    step: active.in_flight.clone(),
                };
                let refusal = host.engine().harness_request_refusal(in_flight);
                let _ = answer.send(refusal.map_or(Ok(admission), Err));
            }
            Event::Refused(limit) => active.refusal = Some(limit),
            Event::Used(used) => {
                active.failure = None;
                if used.is_whole {
                    active.unreported += used.usage;
                }
                host.feed(usage_record(&active.model, &used));
            }
            Event::Failed(failure) => active.failure = Some(failure),
        }
    }

    fn start(&mut self, host: &mut dyn Host) {
        let account = host.session().model_account();
        let client = RetryingClient::new(self.services.providers.clone(), account);
        let (stored, engine) = (host.session().committed(), host.engine());
        let (sender, events) = mpsc::unbounded_channel();
        let (commands, taken) = mpsc::unbounded_channel();
        let (kill, killed) = oneshot::channel();
        let (model, is_engaged) = (engine.model().clone(), self.state.engaged().is_some());
        let job = Job {
            services: self.services.clone(),
            sandbox: self.session.sandbox.clone(),
            pause: Duration::from_millis(if is_engaged { 0 } else { self.pause_ms() }),
            previous: self.state.run.clone(),
            is_engaged,
            setup: format!("{} {}", model.name(), engine.effort().map_or("", |it| it.as_str())),
            script: self.program.protocol.script(&launch(engine, &self.session.id)),
            instructions: engine.system().to_owned(),
            spawn_operation: self.name("spawn"),
            gateway: Gateway { client, model: model.clone(), events: sender },
            has_begun: CancellationToken::new(),
        };
        self.active = Some(ActiveRun {
            has_begun: job.has_begun.clone(),
            work: Box::pin(job.run(stored, taken, killed)),
            events,
            last: None,
            commands,
            kill: Some(kill),
            model,
            sent: Sent::default(),
            transcript: Transcript::default(),
            secrets: Secrets::default(),
            unreported: Usage::default(),
            failure: None,
            refusal: None,
            in_flight: Arc::default(),
        });
    }

    fn send(&mut self, host: &mut dyn Host) {
        let (engine, prefix) = (host.engine(), self.name(""));
        let (Some(turn), Some(run), Some(active)) =
            (engine.supervised_turn(), self.state.engaged(), &mut self.active)
        else {
            return;
        };
        let is_working = run.phase == Phase::Working;
        if is_working {
            active.has_begun.cancel();
        }
        if turn.cancelling
            && let Some(kill) = active.kill.take()
        {
            let _ = kill.send(if is_working { GRACE } else { Duration::ZERO });
        }
        let reminder;
        let messages = match (turn.cancelling, is_working) {
            (true, false) => return,
            (true, true) => None,
            (false, true) => Some(turn.steering),
            (false, false) => {
                let mut opening = MessageRef { id: OPENING, ..turn.last };
                if self.state.restarts > 0 && turn.is_answered {
                    // It may have died before it wrote the message down.
                    reminder = format!("{RESTART_NOTICE}\n\n{}", opening.text);
                    (opening.text, opening.images) = (&reminder, &[]);
                }
                Some(vec![opening])
            }
        };
        let named = |message: MessageRef<'_>| uuid_of(&format!("{prefix}{}", message.id));
        let messages =
            messages.map(|all| all.into_iter().map(|it| (named(it), it)).collect::<Vec<_>>());
        // Encoding a message is expensive, and most calls find nothing new.
        let uuids: Option<Vec<_>> =
            messages.as_ref().map(|all| all.iter().map(|it| &it.0).collect());
        if !active.sent.insert(uuid_of(&format!("{uuids:?} {:?}", self.state.protocol))) {
            return;
        }
        let launch = launch(engine, &self.session.id);
        let instruction = messages.map_or(Instruction::Stop, Instruction::Take);
        for lines in self.program.protocol.write(&self.state.protocol, &launch, instruction) {
            let operation = format!("{prefix}{}", lines.name);
            if active.sent.insert(lines.name) {
                let text: String = lines.lines.iter().map(|line| format!("{line}\n")).collect();
                let command = ProcessCommand::Send { operation, bytes: text.into_bytes() };
                let _ = active.commands.send((host.session().committed(), command));
            }
        }
    }

    fn died(&mut self, host: &mut dyn Host, exit_code: Option<i32>, cause: &str) {
        self.end_reply(host);
        self.detach(host);
        self.state.abandon();
        let Program { command, package, .. } = self.program;
        if exit_code == Some(NOT_FOUND) {
            let message = format!(
                "the sandbox cannot run `{command}` ({cause}); use an `image` that has it, such as \
                 one built from docker/harnesses.Dockerfile, or install {package} in `setup`"
            );
            return self.end_turn(host, Some(TurnError::new(ErrorCode::HarnessMissing, message)));
        }
        let is_cancelling = host.engine().supervised_turn().is_some_and(|turn| turn.cancelling);
        if is_cancelling || self.state.restarts == MAX_RESTARTS {
            let (deaths, advice) = (MAX_RESTARTS + 1, "send a message to try again");
            let message =
                format!("`{command}` died {deaths} times in this turn: {cause}; {advice}");
            return self.end_turn(host, Some(TurnError::new(ErrorCode::HarnessFailed, message)));
        }
        self.state.restarts += 1;
        let error = TurnError::new(ErrorCode::HarnessDied, format!("`{command}` died: {cause}"));
        let (attempt, delay_ms) = (self.state.restarts, self.pause_ms());
        report(host, HarnessEvent::Restarted { attempt, delay_ms, error });
        self.save(host);
    }

    fn end_turn(&mut self, host: &mut dyn Host, error: Option<TurnError>) {
        let refusal = self.active.as_mut().and_then(|active| active.refusal.take());
        self.detach(host);
        self.save(host);
        report(host, HarnessEvent::Ended(error.map(|error| refusal.unwrap_or(error))));
    }

    /// Lets the guest forget a turn's lines, which lets the sandbox sleep.
    fn release(&self, host: &mut dyn Host, turn: u32) {
        let (services, sandbox) = (self.services.clone(), self.session.sandbox.clone());
        let stored = host.session().committed();
        let prefix = format!("{}.harness.{turn}.", self.session.id);
        self.services.shutdown.tasks.spawn(async move {
            if stored.succeeded().await
                && let Ok(sandbox) = services.sandboxes.get(&sandbox).await
            {
                outboard_sandbox::unstable::release_all(&sandbox, &prefix);
            }
        });
    }

    fn save(&self, host: &mut dyn Host) {
        let checkpoint = serde_json::json!(self.state);
        if host.engine().checkpoint() != Some(&checkpoint) {
            report(host, HarnessEvent::Checkpoint(checkpoint));
        }
    }

    /// A name that no other turn or process of the session has.
    fn name(&self, what: &str) -> String {
        format!("{}.harness.{}.{}.{what}", self.session.id, self.state.turn, self.state.restarts)
    }

    fn pause_ms(&self) -> u64 {
        self.state.restarts.checked_sub(1).map_or(0, |earlier| FIRST_PAUSE_MS << (2 * earlier))
    }
}

fn report(host: &mut dyn Host, event: HarnessEvent) {
    host.feed(Input::Supervised(event));
}

fn launch<'a>(engine: &'a Engine, session: &'a str) -> Launch<'a> {
    Launch {
        model: engine.model(),
        effort: engine.effort(),
        instructions: engine.system(),
        session,
    }
}

/// The usage of a whole reply is shown with the harness's next message.
fn usage_record(model: &Model, Used { usage, is_whole, allowance }: &Used) -> Input {
    Input::Observed(Observation::ModelUsed {
        model: model.name(),
        usage: *usage,
        cost: model.cost(usage),
        purpose: (!is_whole && *usage != Usage::default()).then(|| "interrupted".to_owned()),
        prompt: allowance.as_ref().filter(|_| *is_whole).map(|allowance| allowance.prompt),
    })
}
