//! Tool calls. Each runs as a task, and one that writes waits until the journal says that it began.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use outboard_api::DeltaKind;
use outboard_engine::{CallId, Gate, Input, Place, Status};
use outboard_models::ToolResult;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::subagent::Subagents;
use crate::tasks::{Release, TaskEvent};
use crate::{AgentConfig, Call, DropGuard, Runtime, SUBAGENT, SessionState, ToolExecutor};
use crate::{ToolRequest, Work, journal::AfterCommit};

const CANCELLED_EARLY: &str =
    "The turn was cancelled before this call started, so nothing was run.";

pub(crate) struct Calls {
    pub executor: Arc<dyn ToolExecutor>,
    pub(super) subagents: Subagents,
    /// Set while closing the calls of a runner that panicked. It is gone, but what it started is not.
    pub is_after_panic: bool,
    open: BTreeMap<CallId, OpenCall>,
}

#[derive(Default)]
struct OpenCall {
    abort: CancellationToken,
    /// Keeps the sandbox on the boot that the call was started on.
    awake: Option<DropGuard>,
    is_rejoinable: bool,
    is_finished: bool,
    release: Option<Release>,
}

impl Calls {
    pub(super) fn new(executor: Arc<dyn ToolExecutor>, runtime: Arc<Runtime>) -> Self {
        let subagents = Subagents { runtime, open: BTreeMap::new() };
        Self { executor, subagents, is_after_panic: false, open: BTreeMap::new() }
    }

    pub(super) fn find_tools(&mut self, state: &mut SessionState) {
        let Some(search) = self.executor.clone().find_tools(state) else {
            return state.push(Input::ToolsFound(Vec::new()));
        };
        let (mailboxes, session) = (self.subagents.runtime.mailboxes.clone(), state.ids.id.clone());
        state.tasks.spawn(async move {
            let found = search.await;
            if !found.tools.is_empty() {
                // If this fails, the runner ends, and this task with it.
                let _ = mailboxes.reload_settings(&session, Vec::new()).await;
            }
            Some(TaskEvent::ToolsFound(found))
        });
    }

    pub(super) fn check(
        &mut self,
        id: CallId,
        name: String,
        input: Value,
        state: &mut SessionState,
    ) {
        let (abort, hooks) = (self.abort_token(id), state.hooks.clone());
        let request = ToolRequest::new(&state.ids, id, name, input);
        state.tasks.spawn(async move {
            let check = abort.run_until_cancelled(hooks.check_call(request)).await?;
            Some(TaskEvent::Checked(id, check))
        });
    }

    /// Starts the sandbox if a call to `tool` is sure to need it.
    pub(super) fn wake_early(&mut self, tool: &str, state: &mut SessionState) {
        let settings = state.engine.settings();
        let rule = settings.rules.get(tool).filter(|_| !settings.checks_calls);
        if rule.is_some_and(|rule| rule.place == Place::Sandbox && rule.gate == Gate::Allow)
            && let Some(waking) = self.executor.clone().wake_early(state)
        {
            state.tasks.spawn(waking.map(|()| None));
        }
    }

    pub(super) fn wake(&mut self, call: CallId, state: &mut SessionState) {
        let abort = self.abort_token(call);
        // The usual case, which lets the reply and the start of its call share one write.
        if let Some(awake) = self.executor.awake() {
            return self.handle(TaskEvent::Woke(call, awake), state);
        }
        let waking = self.executor.clone().wake(state);
        state.tasks.spawn(async move {
            let woken = abort.run_until_cancelled(waking).await;
            Some(match woken.unwrap_or_else(|| Err(CANCELLED_EARLY.into())) {
                Ok(awake) => TaskEvent::Woke(call, awake),
                Err(why) => TaskEvent::Finished(call, Box::new(ToolResult::error(why).into())),
            })
        });
    }

    /// What cancels this call.
    pub(super) fn abort_token(&mut self, call: CallId) -> CancellationToken {
        self.open.entry(call).or_default().abort.clone()
    }

    pub(super) fn run(
        &mut self,
        call: Call,
        agent: &Arc<dyn AgentConfig>,
        state: &mut SessionState,
    ) {
        let id = call.id;
        let hook = state.hooks.changes_results().then(|| {
            let request = ToolRequest::new(&state.ids, id, call.name.clone(), call.input.clone());
            Box::new((state.hooks.clone(), agent.clone(), request))
        });
        let Work { future, writes, is_rejoinable } =
            if call.name == SUBAGENT && agent.has_subagents() {
                self.subagents.run(call, agent, state)
            } else {
                self.executor.clone().run(call, state)
            };
        self.open.entry(id).or_default().is_rejoinable = is_rejoinable;
        let committed = writes.then(|| state.committed());
        state.tasks.spawn(async move {
            if let Some(committed) = committed {
                committed.wait().await;
            }
            let mut outcome = Box::new(future.await);
            if let Some((hooks, agent, request)) = hook.map(|hook| *hook) {
                Box::pin(hooks.change_result(request, &mut outcome.result)).await;
                outcome.result.output = agent.clip(std::mem::take(&mut outcome.result.output));
            }
            Some(TaskEvent::Finished(id, outcome))
        });
    }

    pub(super) fn abort(&self, call: CallId) {
        self.open.get(&call).into_iter().for_each(|open| open.abort.cancel());
    }

    /// Queues the inputs that an event gives.
    pub(super) fn handle(&mut self, event: TaskEvent, state: &mut SessionState) {
        match event {
            // A cancel begins the turn without them.
            TaskEvent::ToolsFound(_) if !state.engine.awaits_tools() => {}
            TaskEvent::ToolsFound(found) => {
                found.inputs.into_iter().for_each(|input| state.push(input));
                state.push(Input::ToolsFound(found.tools));
            }
            TaskEvent::Checked(call, check) => {
                self.open.remove(&call);
                state.push(Input::CallChecked { call, check });
            }
            TaskEvent::Woke(call, awake) => {
                let Some(open) = self.open.get_mut(&call) else { return };
                open.awake = Some(awake.guard);
                state.push(Input::SandboxReady { call, boot: awake.boot });
            }
            TaskEvent::Output(call, text) if self.open.contains_key(&call) => {
                state.show(DeltaKind::Output, Some(call), text)
            }
            TaskEvent::Output(..) => {}
            TaskEvent::Finished(call, outcome) => {
                if let Some(open) = self.open.get_mut(&call) {
                    (open.is_finished, open.release) = (true, outcome.release);
                }
                let observed =
                    self.executor.after_call(&state.engine).into_iter().map(Input::Observed);
                outcome.inputs.into_iter().chain(observed).for_each(|input| state.push(input));
                state.push(Input::CallFinished { call, result: outcome.result });
            }
            TaskEvent::RequestWaiting(Some(wait)) if state.engine.status() == Status::Running => {
                state.push(Input::Observed(wait))
            }
            TaskEvent::RequestWaiting(_) => state.end_model_wait(),
            TaskEvent::RequestUsed(used, reservation) => {
                state.push_cost(Input::Observed(used), Some(reservation))
            }
        }
    }

    /// The call's result has gone to the journal, whether it came from its task or not.
    pub(super) fn close(&mut self, call: CallId, is_subagent: bool, state: &mut SessionState) {
        let open = self.open.remove(&call);
        if is_subagent {
            // Its task may not have got the cancel stored yet, and ends with this runner.
            let is_abandoned = open.as_ref().map_or(self.is_after_panic, |open| !open.is_finished);
            self.subagents.close(call, is_abandoned, state);
        }
        let Some(open) = open else {
            if self.is_after_panic && !is_subagent {
                self.executor.interrupt(call, state);
            }
            return;
        };
        open.abort.cancel();
        match open.release {
            Some(release) => state.journal.then(AfterCommit::Release(release, open.awake)),
            None if open.is_rejoinable => self.executor.interrupt(call, state),
            None => {}
        }
    }

    pub(super) fn interrupt_all(&self, state: &mut SessionState) {
        let commands = self.open.iter().filter(|(_, open)| open.is_rejoinable);
        commands.for_each(|(call, _)| self.executor.interrupt(*call, state));
    }

    /// Whether every open call is a subagent that waits for an answer.
    pub(super) fn are_all_waiting(&self, state: &SessionState) -> bool {
        let waiting = state.summary.waiting_subagents.len();
        waiting > 0
            && waiting == self.open.len()
            && self.open.values().all(|open| !open.abort.is_cancelled())
    }

    /// What keeps the sandbox awake for the open calls.
    pub(crate) fn take_guards(&mut self) -> impl Iterator<Item = DropGuard> {
        self.open.values_mut().filter_map(|open| open.awake.take())
    }
}
