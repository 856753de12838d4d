//! Functions, which end with their process, and commands, which go on in the guest. They use the runtime as the real
//! executor does, and check that what writes runs only once, and only after its commit.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use outboard_engine::{CallId, Entry, Observation};
use outboard_models::ToolResult;
use outboard_runtime::{Awake, Call, Outcome, SessionIds, SessionState, ToolExecutor, Work};
use outboard_store::Error;
use tokio::time::Instant;

use crate::guest::{Guest, GuestClient, Operation};

/// The output of every call, which hooks remove.
pub(crate) const SECRET: &str = "the secret";
/// The message of the panics that are on purpose.
pub(crate) const PANIC: &str = "a simulated bug";

pub(crate) struct Tools {
    pub client: Arc<GuestClient>,
    pub session: SessionIds,
}

impl ToolExecutor for Tools {
    fn run(self: Arc<Self>, call: Call, session: &mut SessionState) -> Work {
        if call.boot.is_some() {
            let output = session.output_sink(call.id);
            let future = self.run_command(call, output).map(|outcome| {
                outcome.unwrap_or_else(|error| ToolResult::error(error.to_string()).into())
            });
            return Work { future: future.boxed(), writes: true, is_rejoinable: true };
        }
        let writes = call.name == "write";
        if writes && call.resumed {
            self.log("unknown outcome", call.id);
            return Work::refusal(Call::UNKNOWN);
        }
        let running = call.abort.run_until_cancelled_owned(self.run_function(call.id, writes));
        let future = running.map(|it| it.unwrap_or(ToolResult::error(Call::CANCELLED)).into());
        Work { future: future.boxed(), writes, is_rejoinable: false }
    }

    fn awake(&self) -> Option<Awake> {
        let (world, sandbox) = (&self.client.process.world, &self.session.sandbox);
        let is_awake = self.client.is_connected(sandbox) && world.chance(70);
        world.guests.lock().get_mut(sandbox).filter(|_| is_awake).map(awake)
    }

    fn wake(self: Arc<Self>, _: &mut SessionState) -> BoxFuture<'static, Result<Awake, String>> {
        Box::pin(async move {
            self.client.request(&self.session.sandbox, awake).await.map_err(|it| it.to_string())
        })
    }

    fn interrupt(&self, call: CallId, session: &mut SessionState) {
        let tools = Self { client: self.client.clone(), session: self.session.clone() };
        let committed = session.committed();
        tokio::spawn(async move {
            if tools.stop_command(call).await.is_ok() && committed.succeeded().await {
                tools.release(call).await;
            }
        });
    }

    fn before_turn_ends(&self) -> BoxFuture<'_, Vec<Observation>> {
        let process = &self.client.process;
        process.sleep(process.world.millis(0..5)).map(|()| Vec::new()).boxed()
    }
}

impl Tools {
    async fn run_function(self: Arc<Self>, call: CallId, writes: bool) -> ToolResult {
        let (process, world) = (&self.client.process, &self.client.process.world);
        process.scheduled().await;
        if writes {
            self.record_execution(call);
        }
        process.sleep(world.millis(0..200)).await;
        if world.fault(world.scenario.panic_rate) {
            self.log("panic", call);
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(PANIC));
        }
        ToolResult::text(SECRET)
    }

    async fn run_command(
        self: Arc<Self>,
        call: Call,
        mut output: impl FnMut(&str),
    ) -> Result<Outcome, Error> {
        let (client, sandbox, id) = (&self.client, &self.session.sandbox, call.id);
        let Some(end) = client.request(sandbox, |guest| self.start_command(guest, &call)).await?
        else {
            self.log("unknown outcome", id);
            return Ok(ToolResult::error(Call::UNKNOWN).into());
        };
        output("Working.");
        if call.abort.run_until_cancelled(tokio::time::sleep_until(end)).await.is_none() {
            self.stop_command(id).await?;
        }
        let result = client.request(sandbox, |_| ToolResult::text(SECRET)).await?;
        let release = move || drop(tokio::spawn(async move { self.release(id).await }));
        Ok(Outcome { release: Some(Box::new(release)), ..result.into() })
    }

    /// When the command ends, unless it was meant for an earlier boot.
    fn start_command(&self, guest: &mut Guest, call: &Call) -> Option<Instant> {
        if call.boot != Some(guest.boot.to_string()) {
            return None;
        }
        let known = guest.operations.entry(self.operation(call.id));
        let known = known.and_modify(|_| self.log("rejoined command", call.id));
        Some(*known.or_insert_with(|| {
            self.record_execution(call.id);
            Instant::now() + self.client.process.world.millis(0..1500)
        }))
    }

    /// The guest remembers this even of a command that has not started, which then never does.
    async fn stop_command(&self, call: CallId) -> Result<(), Error> {
        let stop = |guest: &mut Guest| {
            self.log("stopped command", call);
            guest.operations.insert(self.operation(call), Instant::now());
        };
        self.client.request(&self.session.sandbox, stop).await
    }

    async fn release(&self, call: CallId) {
        let (world, session) = (&self.client.process.world, &self.session.id);
        let forget = |guest: &mut Guest| {
            let history = world.history.lock();
            let journal = &history.journals[session];
            world.check(journal.closed_calls.contains(&call) || journal.is_deleted, || {
                format!(
                    "the guest was told to forget {session}.{call} before its result was stored"
                )
            });
            guest.operations.remove(&self.operation(call));
        };
        self.client.request_if_connected(&self.session.sandbox, forget).await;
    }

    fn record_execution(&self, call: CallId) {
        self.log("call runs", call);
        let (world, session) = (&self.client.process.world, &self.session.id);
        let mut history = world.history.lock();
        let is_start =
            |entry: &_| matches!(entry, Entry::CallStarted { call: it, .. } if *it == call);
        let journal = history.journals.get_mut(session).filter(|it| it.entries().any(is_start));
        world.check(journal.is_some(), || format!("{session}.{call} ran before its commit"));
        let is_first = journal.is_none_or(|journal| journal.executed_calls.insert(call));
        world.check(is_first, || format!("{session}.{call} ran twice"));
    }

    fn operation(&self, call: CallId) -> Operation {
        (self.session.id.clone(), call)
    }

    fn log(&self, kind: &'static str, call: CallId) {
        self.client.process.log(kind, format_args!("{:.10} {call}", self.session.id));
    }
}

fn awake(guest: &mut Guest) -> Awake {
    Awake { boot: guest.boot.to_string(), guard: Box::new(()) }
}
