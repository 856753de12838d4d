//! The `subagent` tool: a session of its own, in its parent's sandbox.
//!
//! A child's id derives from its call's, so a call that is resumed after a crash finds the child
//! that it made before, and waits for that one.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, ready};
use outboard_engine::{CallId, Inbound, Input, Observation, Setup, WhenBusy};
use outboard_models::{ToolList, ToolResult, ToolSpec};
use outboard_store::{Append, Change, NewSession, Status};
use outboard_tools::clip;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::calls::Outcome;
use super::runner::Runner;
use super::supervisor::is_passing;
use super::{Post, Summary, now, to_stored};
use crate::agent::ToolKind;
use crate::backend::Backend;
use crate::idempotency::digest;
use crate::session::{Verdict, title_from};
use crate::{EndReason, Error, Follower, input};

pub(crate) const NAME: &str = "subagent";

/// The id of the message that gives a subagent its task.
pub(super) const TASK: &str = "msg_task";

/// A root's subagents may have subagents, and theirs may not.
pub(super) const MAX_DEPTH: u32 = 2;
/// Of a tree's subagents at one depth; more wait their turn.
pub(super) const MAX_AT_ONCE: usize = 8;
/// At all depths and in all turns, deleted ones included.
pub(super) const MAX_PER_TREE: u64 = 200;

/// Between tries to reach a child while the store fails.
const STORE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) static SPEC: LazyLock<ToolSpec> = LazyLock::new(|| {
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
    ToolSpec { name: NAME.into(), description: description.into(), input_schema }
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    task: String,
    model: Option<String>,
}

impl Runner {
    pub(super) fn delegate(
        &mut self,
        call: CallId,
        input: Value,
        resumed: bool,
        abort: CancellationToken,
    ) -> BoxFuture<'static, Outcome> {
        let child = self.child_of(call);
        let request = input::from_json(input).and_then(|request| {
            if !resumed {
                self.create_child(call, &child, &request)?;
            }
            Ok::<Request, _>(request)
        });
        let task = match request {
            Ok(request) => request.task,
            Err(error) => {
                return ready(
                    ToolResult::error(format!("No subagent was started: {error}")).into(),
                )
                .boxed();
            }
        };
        let (tree, depth) = (self.tree.clone(), self.summary.depth.min(MAX_DEPTH - 1));
        let backend = self.backend.clone();
        let has_waited = self.calls.open.entry(call).or_default().has_waited.clone();
        if self.summary.waiting_subagents.contains(&child) {
            has_waited.cancel();
        }
        Box::pin(async move {
            let slots = &tree.slots[depth as usize];
            let slot =
                abort.run_until_cancelled(has_waited.run_until_cancelled(slots.acquire())).await;
            let hold_slot = async {
                has_waited.cancelled().await;
                drop(slot);
                std::future::pending().await
            };
            let work = async {
                loop {
                    // The child goes on by itself once the store is back, so giving up would leave it at work.
                    match see_through(&backend, &child, &task, &abort).await {
                        Err(error) if is_passing(&error) => tokio::time::sleep(STORE_PAUSE).await,
                        result => break result,
                    }
                }
            };
            let result = tokio::select! {
                result = work => result,
                never = hold_slot => never,
            };
            let result = result
                .unwrap_or_else(|error| ToolResult::error(format!("The subagent failed: {error}")));
            Outcome {
                news: vec![Input::Observed(Observation::SubagentFinished { call, child })],
                ..result.into()
            }
        })
    }

    /// Stops a child that nobody waits for any more. It outlives the runner, and waits for the store.
    pub(super) fn cancel_child(&self, call: CallId) {
        let (backend, child) = (self.backend.clone(), self.child_of(call));
        let mut stored = backend.post(&child, Post::new(Inbound::Cancel));
        let insist = async move {
            while stored.await.is_err_and(|error| is_passing(&error)) {
                tokio::time::sleep(STORE_PAUSE).await;
                stored = backend.post(&child, Post::new(Inbound::Cancel));
            }
        };
        self.backend.tasks.spawn(self.backend.pausing.clone().run_until_cancelled_owned(insist));
    }

    pub(super) fn child_of(&self, call: CallId) -> String {
        format!("ses_{:.32}", digest(&[self.seat.id.as_bytes(), call.to_string().as_bytes()]))
    }

    /// Stores the child, idle, in the same write as the start of its call and the event that names it.
    fn create_child(&mut self, call: CallId, id: &str, request: &Request) -> Result<(), Error> {
        if request.task.trim().is_empty() {
            return Err(Error::invalid("`task` is empty; say what it should do"));
        }
        let model = match request.model.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => self.backend.providers.resolve(Some(name))?,
            None => self.engine.model().clone(),
        };
        self.settings.check_model(&model)?;
        if !self.tree.admit_subagent(id) {
            return Err(Error::invalid(format!(
                "the limit of {MAX_PER_TREE} subagents for this session and all of its subagents together has \
                 been reached, and no more can be started; do the task yourself"
            )));
        }

        let mut summary = Summary { depth: self.summary.depth + 1, ..Summary::default() };
        // A client watches the session that it made, so a child's call to it would wait for ever.
        let is_inherited = |tool: &&ToolSpec| match self.settings.kind_of(&tool.name) {
            Some(ToolKind::Subagent) => summary.depth < MAX_DEPTH,
            Some(ToolKind::Client) | None => false,
            Some(_) => true,
        };
        let tools = ToolList::new(&Vec::from_iter(self.engine.tools().iter().filter(is_inherited)));
        let system = crate::agent::system_prompt(&self.settings.agent, !tools.is_empty(), true);
        let notices = self.engine.standing_notices().cloned().collect();
        let setup = Setup { system, tools, model, effort: self.engine.effort(), notices };
        let (engine, output) = self.settings.begin(id, setup);
        summary.update(&engine);

        self.journal.also(Change::CreateSession(NewSession {
            id: id.to_owned(),
            parent: Some(self.seat.id.clone()),
            root: self.seat.root.clone(),
            sandbox: self.seat.sandbox.clone(),
            title: title_from(&request.task),
            metadata: Vec::new(),
            settings: None,
            at: now().0,
        }));
        self.journal.also(Change::Append(Append {
            session: id.to_owned(),
            head: 0,
            entries: output.records.iter().map(to_stored).collect(),
            consumed: Vec::new(),
            snapshot: None,
            status: Status::Idle,
            summary: to_stored(&summary),
            at: now().0,
        }));
        self.journal
            .also(Change::AddTotals { session: id.to_owned(), amounts: vec![("subagents", 1)] });
        self.echoes.push_back(Input::Observed(Observation::SubagentStarted {
            call,
            child: id.to_owned(),
        }));
        Ok(())
    }
}

/// Gives the child its task unless it has had it, and waits for the end of its first turn.
async fn see_through(
    backend: &Arc<Backend>,
    child: &str,
    task: &str,
    abort: &CancellationToken,
) -> Result<ToolResult, Error> {
    // This also waits for a write of an earlier runner's that may hold the task.
    backend.resume(child, Vec::new(), false).await?;
    if Summary::parse(&backend.row(child).await?.summary).turn == 0 {
        if abort.is_cancelled() {
            return Ok(ToolResult::error("The turn was cancelled before this subagent began."));
        }
        let message = Inbound::Message {
            text: task.to_owned(),
            images: Vec::new(),
            when_busy: WhenBusy::Queue,
            model: None,
            effort: None,
        };
        let mut post = Post::new(message);
        post.item.id = TASK.to_owned();
        backend.post(child, post).await?;
    }
    let mut follower = Follower::new(backend.clone(), child.to_owned(), 0);
    let stop = async {
        abort.cancelled().await;
        backend.post(child, Post::new(Inbound::Cancel)).await?;
        std::future::pending().await
    };
    let Verdict { text, reason, error, .. } = tokio::select! {
        verdict = Verdict::of_turn(&mut follower) => verdict?,
        failure = stop => return failure,
    };
    let why = match (reason, error) {
        (EndReason::Done, _) => return Ok(ToolResult::text(clip(text))),
        (_, Some(problem)) => format!("stopped early: {}", problem.message),
        (_, None) => "was cancelled".to_owned(),
    };
    Ok(ToolResult::error(clip(format!("The subagent {why}. Its last words: {text}"))))
}
