//! The `subagent` tool: a session of its own, in its parent's sandbox.
//!
//! A child's id derives from its call's, so a call that is resumed after a crash finds the child
//! that it made before, and waits for that one.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, ready};
use outboard_engine::{CallId, Entry, Inbound, Input, Observation, Setup, WhenBusy};
use outboard_models::{ToolResult, ToolSpec};
use outboard_store::{Change, NewSession, Span};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::calls::Outcome;
use super::runner::Runner;
use super::supervisor::Desk;
use super::{Birth, Post, Seat, now, parse_record};
use crate::agent::ToolKind;
use crate::backend::Backend;
use crate::error::from_store;
use crate::idempotency::digest;
use crate::session::{Verdict, title_from};
use crate::{EndReason, Error, Follower, Tool, input};

pub(crate) const NAME: &str = "subagent";

/// A root's subagents may have subagents, and theirs may not.
const MAX_DEPTH: u32 = 2;
/// Of one session's own subagents; more wait their turn.
const MAX_AT_ONCE: usize = 8;
const MAX_PER_SESSION: u32 = 200;

/// More than the notices that a session can begin with.
const OPENING_ENTRIES: usize = 16;

pub(crate) fn spec() -> ToolSpec {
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    task: String,
    model: Option<String>,
}

struct Child {
    backend: Arc<Backend>,
    seat: Seat,
    parent: String,
    depth: u32,
    functions: Vec<Tool>,
    setup: Setup,
    task: String,
}

impl Runner {
    pub(super) fn delegate(
        &mut self,
        desk: &Desk,
        call: CallId,
        input: Value,
        resumed: bool,
        abort: CancellationToken,
    ) -> BoxFuture<'static, Outcome> {
        let child = match self.plan_child(desk, call, input, resumed) {
            Ok(child) => child,
            Err(error) => {
                return ready(
                    ToolResult::error(format!("No subagent was started: {error}")).into(),
                )
                .boxed();
            }
        };
        let id = child.seat.id.clone();
        if !resumed {
            self.summary.subagents += 1;
            self.echoes.push_back(Input::Observed(Observation::SubagentStarted {
                call,
                child: id.clone(),
            }));
        }
        let slots = self
            .calls
            .subagent_slots
            .get_or_insert_with(|| Arc::new(Semaphore::new(MAX_AT_ONCE)))
            .clone();
        Box::pin(async move {
            let _slot = abort.run_until_cancelled(slots.acquire()).await;
            let result = child
                .run(&abort)
                .await
                .unwrap_or_else(|error| ToolResult::error(format!("The subagent failed: {error}")));
            let finished = Input::Observed(Observation::SubagentFinished { call, child: id });
            Outcome { news: vec![finished], ..result.into() }
        })
    }

    fn plan_child(
        &self,
        desk: &Desk,
        call: CallId,
        input: Value,
        resumed: bool,
    ) -> Result<Child, Error> {
        let Request { task, model } = input::from_json(input)?;
        if task.trim().is_empty() {
            return Err(Error::invalid("`task` is empty; say what it should do"));
        }
        if !resumed && self.summary.subagents >= MAX_PER_SESSION {
            return Err(Error::invalid(format!(
                "this session has had its {MAX_PER_SESSION}; do the task yourself"
            )));
        }
        let model = match model.filter(|name| !name.is_empty()) {
            Some(name) => self.backend.providers.resolve(Some(&name))?,
            None => self.engine.model().clone(),
        };
        self.settings.check_model(&model)?;

        let depth = self.summary.depth + 1;
        // A client watches the session that it made, so a child's call to it would wait for ever.
        let is_inherited = |tool: &&ToolSpec| match self.settings.kind_of(&tool.name) {
            Some(ToolKind::Subagent) => depth < MAX_DEPTH,
            Some(ToolKind::Client) | None => false,
            Some(_) => true,
        };
        let tools: Vec<_> = self.engine.tools().iter().filter(is_inherited).cloned().collect();
        let system = self.settings.agent.system_prompt(!tools.is_empty(), true);
        let id =
            format!("ses_{:.32}", digest(&[self.seat.id.as_bytes(), call.to_string().as_bytes()]));
        Ok(Child {
            backend: self.backend.clone(),
            seat: Seat { id, ..self.seat.clone() },
            parent: self.seat.id.clone(),
            depth,
            functions: desk.functions.clone(),
            setup: Setup {
                system,
                tools,
                model,
                effort: self.engine.effort(),
                notices: Vec::new(),
            },
            task,
        })
    }
}

impl Child {
    async fn run(self, abort: &CancellationToken) -> Result<ToolResult, Error> {
        let (backend, id) = (self.backend.clone(), self.seat.id.clone());
        if backend.store.session(&id).await.map_err(from_store)?.is_some() {
            backend.resume(&id, self.functions, false).await?;
        } else {
            // Even when cancelled: `subagent.started` has promised a session by this id.
            let is_wanted = !abort.is_cancelled();
            self.create(is_wanted).await?;
            if !is_wanted {
                return Ok(ToolResult::error("The turn was cancelled before this subagent began."));
            }
        }
        let mut follower = Follower::new(backend.clone(), id.clone(), 0);
        let stop = async {
            abort.cancelled().await;
            backend.post(&id, Post::new(Inbound::Cancel)).await?;
            std::future::pending().await
        };
        let verdict = tokio::select! {
            verdict = Verdict::of_turn(&mut follower) => verdict?,
            failure = stop => return failure,
        };
        let text = outboard_tools::clip(match (verdict.reason, verdict.error) {
            (EndReason::Done, _) => {
                return Ok(ToolResult::text(outboard_tools::clip(verdict.text)));
            }
            (_, Some(problem)) => format!(
                "The subagent stopped early: {}. Its last words: {}",
                problem.message, verdict.text
            ),
            (_, None) => format!("The subagent was cancelled. Its last words: {}", verdict.text),
        });
        Ok(ToolResult::error(text))
    }

    async fn create(mut self, with_task: bool) -> Result<(), Error> {
        let store = &self.backend.store;
        // It starts with what the root started with: the workspace, and the repository's instructions.
        let opening =
            store.entries(&self.seat.root, Span::After { seq: 1, limit: OPENING_ENTRIES });
        for entry in opening.await.map_err(from_store)? {
            let Entry::Notice(notice) = parse_record(&entry.body)?.entry else { break };
            self.setup.notices.push(notice);
        }
        let row = NewSession {
            id: self.seat.id.clone(),
            parent: Some(self.parent),
            root: self.seat.root.clone(),
            sandbox: self.seat.sandbox.clone(),
            title: title_from(&self.task),
            metadata: Vec::new(),
            settings: None,
            at: now().0,
        };
        let birth = Birth {
            lease: store.claim(&self.seat.sandbox).await.map_err(from_store)?,
            // Read afresh, since they may have changed while this child waited for its turn.
            settings: self.backend.settings(&self.seat.root).await?.into(),
            seat: self.seat,
            depth: self.depth,
            setup: self.setup,
            changes: vec![Change::CreateSession(row)],
            ticket: None,
        };
        let task = Inbound::Message {
            text: self.task,
            images: Vec::new(),
            when_busy: WhenBusy::Queue,
            model: None,
            effort: None,
        };
        self.backend.begin(birth, with_task.then(|| Post::new(task)), self.functions).await
    }
}
