//! Tool calls: each runs as a task, and one that writes waits until the journal says that it began.

use std::collections::BTreeMap;
use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::ready;
use outboard_engine::{CallId, Input};
use outboard_models::ToolResult;
use outboard_sandbox::{Awake, Sandbox};
use outboard_tools::Access;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::journal::Waiter;
use super::mcp::Tried;
use super::runner::Runner;
use super::supervisor::Desk;
use crate::agent::ToolKind;
use crate::tool::Safety;

pub(super) const CANCELLED: &str =
    "The turn was cancelled while this call ran. It may have done part of its work.";
pub(super) const UNKNOWN: &str = "The backend restarted while this call ran, so its outcome is unknown. It was not run again. \
Check what it did before you repeat it.";
const NOT_HERE: &str =
    "This tool is not available at the moment, so nothing was run. Go on without it.";

#[derive(Default)]
pub(super) struct Calls {
    /// Dropping these leaves a command running in its sandbox, for the next runner to rejoin.
    pub tasks: JoinSet<Done>,
    pub open: BTreeMap<CallId, Open>,
    pub sandbox: Option<Sandbox>,
}

#[derive(Default)]
pub(super) struct Open {
    pub abort: CancellationToken,
    pub awake: Option<Awake>,
    /// Whether the guest may hold a result under this call's operation id.
    pub is_operation: bool,
    /// Set off once its subagent has waited for an answer, and so has given its slot to the next.
    pub has_waited: CancellationToken,
    finished: bool,
}

/// What a task came back with.
pub(super) enum Done {
    Woke(CallId, Sandbox, Awake),
    Finished(CallId, Box<Outcome>),
    Found(Option<Sandbox>),
    Tried(Vec<Tried>),
}

#[derive(Default)]
pub(super) struct Outcome {
    pub result: ToolResult,
    /// For the engine to hear first.
    pub news: Vec<Input>,
    pub sandbox: Option<Sandbox>,
}

impl From<ToolResult> for Outcome {
    fn from(result: ToolResult) -> Self {
        Self { result, ..Self::default() }
    }
}

impl Calls {
    pub(super) fn is_open(&self, call: CallId) -> bool {
        self.open.contains_key(&call)
    }

    pub(super) fn abort(&self, call: CallId) {
        self.open.get(&call).into_iter().for_each(|open| open.abort.cancel());
    }

    /// Safe to drop and call again. A tool's panic becomes the session's.
    pub(super) async fn next(&mut self) -> Done {
        match self
            .tasks
            .join_next()
            .await
            .map(|joined| joined.map_err(tokio::task::JoinError::try_into_panic))
        {
            Some(Ok(done)) => done,
            Some(Err(Ok(panic))) => std::panic::resume_unwind(panic),
            Some(Err(Err(_))) | None => pending().await,
        }
    }
}

impl Runner {
    pub(super) fn start(
        &mut self,
        desk: &Desk,
        call: CallId,
        name: &str,
        input: Value,
        boot: Option<String>,
        resumed: bool,
    ) {
        let abort = self.calls.open.entry(call).or_default().abort.clone();
        let refusal = |why| ready(ToolResult::error(why).into()).boxed();
        let (work, writes) = match self.settings.kind_of(name) {
            Some(ToolKind::Sandbox(tool)) => (
                self.in_sandbox(desk, call, tool, input, boot, resumed),
                tool.access() == Access::Writes,
            ),
            Some(ToolKind::Subagent) => (self.delegate(call, input, resumed, abort.clone()), true),
            Some(ToolKind::Function(Safety::Once)) if resumed => (refusal(UNKNOWN), false),
            Some(ToolKind::Function(safety)) => {
                let shared =
                    || self.backend.functions.iter().find(|tool| tool.spec.name == name).cloned();
                let function = match self.settings.mcp.get(name) {
                    Some(target) => self.backend.mcp.function(target),
                    None => self.tree.function(name).or_else(shared),
                };
                match function {
                    Some(tool) => {
                        let writes = safety != Safety::ReadOnly;
                        let run = self.call_function(call, tool, input, writes);
                        (or_cancelled(abort.clone(), run).boxed(), writes)
                    }
                    None => (refusal(if resumed { UNKNOWN } else { NOT_HERE }), false),
                }
            }
            Some(ToolKind::Client) | None => (refusal(NOT_HERE), false),
        };
        let gate = writes.then(|| self.journal.gate());
        self.calls.tasks.spawn(async move {
            // If the write fails the runner is dropped, and this task with it.
            if let Some(gate) = gate
                && !matches!(gate.await, Ok(Ok(())))
            {
                return pending().await;
            }
            Done::Finished(call, Box::new(work.await))
        });
    }

    pub(super) fn call_done(&mut self, desk: &Desk, done: Done) {
        match done {
            Done::Found(sandbox) => self.calls.sandbox = sandbox,
            Done::Tried(servers) => self.servers_tried(desk, servers),
            Done::Woke(call, sandbox, awake) => {
                self.calls.sandbox = Some(sandbox);
                let Some(open) = self.calls.open.get_mut(&call) else { return };
                let boot = open.awake.insert(awake).boot().to_owned();
                self.feed(desk, Input::SandboxReady { call, boot });
            }
            Done::Finished(call, outcome) => {
                let Outcome { result, news, sandbox } = *outcome;
                self.calls.sandbox = sandbox.or(self.calls.sandbox.take());
                self.calls.open.entry(call).and_modify(|open| open.finished = true);
                self.hear_callers(desk);
                self.echoes.extend(news);
                self.note_outages();
                self.feed(desk, Input::CallFinished { call, result });
            }
        }
    }

    /// The call's result has gone to the journal, whether it came from its task or not.
    pub(super) fn call_closed(&mut self, desk: &Desk, call: CallId, is_subagent: bool) {
        if is_subagent {
            self.subagent_goes_on(&self.child_of(call));
        }
        let Some(open) = self.calls.open.remove(&call) else {
            // After a panic, the runner that started the call is gone but what it started is not.
            return match desk.panic {
                Some(_) if is_subagent => self.cancel_child(call),
                Some(_) => self.interrupt(call),
                None => {}
            };
        };
        open.abort.cancel();
        match self.calls.sandbox.clone().filter(|_| open.is_operation) {
            Some(sandbox) if open.finished => {
                self.journal.then(Waiter::Result {
                    sandbox,
                    operation: self.operation(call),
                    _awake: open.awake,
                });
            }
            _ if open.is_operation => self.interrupt(call),
            // Its task may not have got the cancel stored yet, and ends with this runner.
            _ if is_subagent && !open.finished => self.cancel_child(call),
            _ => {}
        }
    }
}

async fn or_cancelled(abort: CancellationToken, work: impl Future<Output = Outcome>) -> Outcome {
    abort.run_until_cancelled(work).await.unwrap_or_else(|| ToolResult::error(CANCELLED).into())
}
