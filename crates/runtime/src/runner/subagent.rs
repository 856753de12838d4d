//! The `subagent` tool: a session of its own, in its parent's sandbox.
//!
//! A child's id derives from its call's, so a call that is resumed after a crash finds the child that it made before.
//!
//! A parent leaves memory while all of its open calls are subagents that wait for an answer. One order makes that safe
//! across crashes: a child says that it waits only after it has stored so, and stores anything else only after its
//! parent has stored that it no longer does.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use outboard_api::{EndReason, Error, ErrorCode, from_json};
use outboard_engine::{CallId, Engine, Inbound, Input, Observation, Place, Setup, WhenBusy};
use outboard_models::{ToolList, ToolResult, ToolSpec};
use outboard_store::{Change, Lease, NewSession, Status};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::command::{Action, Submission};
use crate::stored::{is_transient, to_stored};
use crate::tree::{MAX_DEPTH, MAX_PER_TREE, SUBAGENT};
use crate::{AgentConfig, Call, Follower, Mailboxes, Outcome, Runtime, SessionState, Summary};
use crate::{Work, admission::TASK, clock::now, digest, title_from};

/// Between tries to reach a child while the store fails.
const STORE_PAUSE: Duration = Duration::from_secs(1);

pub static SUBAGENT_SPEC: LazyLock<ToolSpec> = LazyLock::new(|| {
    let description = "Hand a self-contained task to another agent and get its report. It has your tools and your \
                       files, but sees none of this conversation. Calls in one reply run at once, so give each its \
                       own files. Do small tasks yourself.";
    let input_schema = json!({
        "type": "object",
        "properties": {
            "task": {"type": "string", "description": "All that it needs to know, and what to report"},
            "model": {"type": "string", "description": "provider/id. Default: your own"},
        },
        "required": ["task"],
    });
    ToolSpec { name: SUBAGENT.into(), description: description.into(), input_schema }
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    task: String,
    model: Option<String>,
}

/// A session's dealings with its children and its parent.
pub(super) struct Subagents {
    pub runtime: Arc<Runtime>,
    /// By child's id, its call and a token that is cancelled once it has waited for an answer.
    pub open: BTreeMap<String, (CallId, CancellationToken)>,
}

impl Subagents {
    pub(super) fn run(
        &mut self,
        call: Call,
        agent: &Arc<dyn AgentConfig>,
        state: &mut SessionState,
    ) -> Work {
        let (Call { id: call, input, resumed, abort, .. }, agent) = (call, agent.clone());
        let child = child_id(state, call);
        let task = from_json(input).and_then(|request: Request| {
            if !resumed {
                self.create_child(call, &child, &request, &*agent, state)?;
            }
            Ok(request.task)
        });
        let task = match task {
            Ok(task) => task,
            Err(error) => return Work::refusal(format!("No subagent was started: {error}")),
        };
        let has_waited = CancellationToken::new();
        self.open.insert(child.clone(), (call, has_waited.clone()));
        if state.summary.waiting_subagents.contains(&child) {
            has_waited.cancel();
        }
        let (tree, depth) = (state.tree.clone(), state.summary.depth.min(MAX_DEPTH - 1));
        let (runtime, lease) = (self.runtime.clone(), state.lease().clone());
        let future = Box::pin(async move {
            let slots = &tree.slots[depth as usize];
            let slot =
                abort.run_until_cancelled(has_waited.run_until_cancelled(slots.acquire())).await;
            // One that waits for an answer gives its slot to the next.
            let hold_slot = async {
                has_waited.cancelled().await;
                drop(slot);
                pending().await
            };
            let work = async {
                loop {
                    // The child goes on by itself once the store is back, so giving up would leave it at work.
                    match run_child(&runtime, &child, &task, &abort).await {
                        Err(error) if can_retry(&error, &runtime, &lease).await => {
                            tokio::time::sleep(STORE_PAUSE).await
                        }
                        outcome => break outcome,
                    }
                }
            };
            let result =
                tokio::select! { biased; never = hold_slot => never, result = work => result };
            let result = match result {
                Ok(result) => ToolResult { output: agent.clip(result.output), ..result },
                Err(error) => ToolResult::error(format!("The subagent failed: {error}")),
            };
            let finished = Input::Observed(Observation::SubagentFinished { call, child });
            Outcome { inputs: vec![finished], ..result.into() }
        });
        Work { future, writes: true, is_rejoinable: false }
    }

    /// The call has its result. An abandoned child is cancelled, by a task that outlives the runner.
    pub(super) fn close(&mut self, call: CallId, is_abandoned: bool, state: &mut SessionState) {
        let child = child_id(state, call);
        self.open.remove(&child);
        self.handle_resumed(&child, state);
        if !is_abandoned {
            return;
        }
        let cancel =
            move |to: &Mailboxes| to.submit(&child, Submission::new(Inbound::Cancel), Vec::new());
        let all = &self.runtime.mailboxes;
        let (mut stored, mailboxes) = (cancel(all), Arc::downgrade(all));
        all.shutdown.spawn(async move {
            while stored.await.is_err_and(|error| is_transient(&error)) {
                tokio::time::sleep(STORE_PAUSE).await;
                let Some(mailboxes) = mailboxes.upgrade() else { return };
                stored = cancel(&mailboxes);
            }
        });
    }

    pub(super) fn handle_waiting(&mut self, child: String, state: &mut SessionState) {
        let Some((call, has_waited)) = self.open.get(&child) else { return };
        has_waited.cancel();
        if state.summary.waiting_subagents.insert(child.clone()) {
            state.push(Input::Observed(Observation::SubagentWaiting { call: *call, child }));
        }
    }

    pub(super) fn handle_resumed(&mut self, child: &str, state: &mut SessionState) {
        if state.summary.waiting_subagents.remove(child) {
            state.journal.touch();
            // It goes on with a call that is still open, and so does the turn's clock.
            if let Some((call, _)) = self.open.get(child) {
                state.push(Input::Observed(Observation::SubagentResumed { call: *call }));
            }
        }
    }

    /// Comes before each write, which will store `status`.
    pub(super) async fn keep_parent_ahead(
        &self,
        status: Status,
        state: &mut SessionState,
    ) -> Result<(), Error> {
        let Some(parent) = &state.ids.parent else { return Ok(()) };
        // A parent waits for the first turn alone.
        let waits = state.engine.turn() == 1 && status == Status::Waiting;
        if waits != state.summary.holds_parent {
            if !waits {
                Box::pin(self.runtime.mailboxes.subagent_resumed(parent, &state.ids.id)).await?;
            }
            state.summary.holds_parent = waits;
            state.journal.touch();
        }
        Ok(())
    }

    /// Comes before the runner leaves, with nothing left to store.
    pub(super) fn before_leaving(&self, SessionState { ids, summary, tree, .. }: &SessionState) {
        match &ids.parent {
            // A parent that is loaded later resumes its subagents, and gets this then.
            Some(parent) if summary.holds_parent => {
                self.runtime.mailboxes.notify(parent, Action::SubagentWaiting(ids.id.clone()))
            }
            Some(_) => {}
            None => tree.keep_functions(!summary.waiting_subagents.is_empty()),
        }
    }

    /// Stores the child, idle, in the same write as the start of its call and the event that names it.
    fn create_child(
        &self,
        call: CallId,
        id: &str,
        request: &Request,
        agent: &dyn AgentConfig,
        state: &mut SessionState,
    ) -> Result<(), Error> {
        let (parent, ids) = (&state.engine, &state.ids);
        if request.task.trim().is_empty() {
            return Err(Error::invalid("`task` is empty; say what it should do"));
        }
        let model = match request.model.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => self.runtime.models.find_model(name)?,
            None => parent.model().clone(),
        };
        agent.check_model(&model)?;
        if !state.tree.admit_subagent(id) {
            return Err(Error::invalid(format!(
                "the limit of {MAX_PER_TREE} subagents for this session and all of its subagents together has \
                 been reached, and no more can be started; do the task yourself"
            )));
        }
        let mut summary = Summary { depth: state.summary.depth + 1, ..Summary::default() };
        // A client watches the session that it made, so a child's call to it would wait for ever.
        let is_inherited = |tool: &&ToolSpec| {
            parent.settings().rules.get(&tool.name).is_some_and(|rule| rule.place != Place::Client)
                && (tool.name != SUBAGENT || summary.depth < MAX_DEPTH)
        };
        let tools = ToolList::new(&Vec::from_iter(parent.tools().iter().filter(is_inherited)));
        let system = agent.subagent_prompt(!tools.is_empty());
        let notices = parent.standing_notices().cloned().collect();
        let setup = Setup { system, tools, model, effort: parent.effort(), notices };
        let (engine, output) =
            Engine::create_in(agent.mode(), now(), agent.engine_settings(id), setup);
        summary.update(&engine);

        state.journal.also(Change::CreateSession(NewSession {
            id: id.to_owned(),
            parent: Some(ids.id.clone()),
            root: ids.root.clone(),
            sandbox: ids.sandbox.clone(),
            title: title_from(&request.task),
            metadata: Vec::new(),
            settings: None,
            at: now().0,
        }));
        let entries = output.records.iter().map(to_stored).collect();
        state.journal.also(summary.first_append(id, entries, None));
        let amounts = vec![("subagents", 1)];
        state.journal.also(Change::AddTotals { session: id.to_owned(), amounts });
        state.push(Input::Observed(Observation::SubagentStarted { call, child: id.to_owned() }));
        Ok(())
    }
}

fn child_id(parent: &SessionState, call: CallId) -> String {
    format!("ses_{:.32}", digest(&[parent.ids.id.as_bytes(), call.to_string().as_bytes()]))
}

/// A child's runner may be fenced for having an older lease than its parent's. Its next one gets the parent's.
async fn can_retry(error: &Error, runtime: &Runtime, parent_lease: &Lease) -> bool {
    if error.error_code() != ErrorCode::Owned {
        return is_transient(error);
    }
    let checked = runtime.store.write(Some(parent_lease.clone()), Vec::new()).await;
    checked.err().is_none_or(|error| is_transient(&error))
}

/// Gives the child its task unless it has had it, and waits for the end of its first turn.
async fn run_child(
    Runtime { mailboxes, store, .. }: &Runtime,
    child: &str,
    task: &str,
    abort: &CancellationToken,
) -> Result<ToolResult, Error> {
    // This also waits for a write of an earlier runner's that may hold the task.
    mailboxes.wake(child).await?;
    if Summary::parse(&store.session(child).await?.summary).turn == 0 {
        if abort.is_cancelled() {
            return Ok(ToolResult::error("The turn was cancelled before this subagent began."));
        }
        let (text, images, when_busy) = (task.to_owned(), Vec::new(), WhenBusy::Queue);
        let body = Inbound::Message { text, images, when_busy, model: None, effort: None };
        let mut message = Submission::new(body);
        message.item.id = TASK.to_owned();
        mailboxes.submit(child, message, Vec::new()).await?;
    }
    let mut follower = Follower::new(store.clone(), child.to_owned(), 0);
    let cancel = async {
        abort.cancelled().await;
        mailboxes.submit(child, Submission::new(Inbound::Cancel), Vec::new()).await?;
        pending().await
    };
    let turn = tokio::select! {
        biased;
        failure = cancel => return failure,
        turn = follower.next_turn_end() => turn?,
    };
    let why = match (turn.reason, turn.error) {
        (EndReason::Done, _) => return Ok(ToolResult::text(turn.text)),
        (_, Some(problem)) => format!("stopped early: {}", problem.message),
        (_, None) => "was cancelled".to_owned(),
    };
    Ok(ToolResult::error(format!("The subagent {why}. Its last words: {}", turn.text)))
}
