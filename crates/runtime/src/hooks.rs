//! A program's own code around tool calls and model requests.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use outboard_api::{Error, ErrorCode};
use outboard_engine::{CallCheck, CallId, Checked, Mode, Settings, TurnError};
use outboard_models::{Model, Request, ToolResult};
use serde_json::Value;

use crate::ids::SessionIds;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// No provider takes a lower output limit.
const LEAST_OUTPUT: u32 = 16;
/// Of a reason or a note, which are stored and sent to the model.
const MAX_TEXT: usize = 16 << 10;
const DENIED: &str = "This call was denied, so nothing was run. The reason:";

type Hook<In, Out> = Box<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// Async functions that see every tool call and model request of a backend, subagents' included.
///
/// Hooks of one kind run in the order in which they were added. One that panics or times out fails closed: the call is
/// denied, its result is withheld, or the request is refused. After a crash a hook may see the same call again.
#[derive(Default)]
#[must_use]
pub struct Hooks {
    before_tool: Vec<Hook<ToolRequest, Decision>>,
    after_tool: Vec<Hook<(ToolRequest, ToolResponse), ToolResponse>>,
    before_model: Vec<Hook<ModelRequest, RequestDecision>>,
    timeout: Option<Duration>,
}

/// A tool call, as hooks see it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolRequest {
    /// The session's id.
    pub session: String,
    /// The id of the session that the program made. It differs from `session` in a subagent.
    pub root: String,
    /// The call's id, as in events.
    pub call: String,
    /// The tool's name.
    pub name: String,
    /// Its input, with the changes of earlier hooks.
    pub input: Value,
}

/// What becomes of a tool call. The agent's `approval` rules still apply to one that is not denied.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Decision {
    /// It goes on as it is.
    Allow,
    /// It goes on with this input, which must be a JSON object.
    Change(Value),
    /// It waits for approval, as under the rule `ask`.
    Ask,
    /// It does not run, and the model is told this reason.
    Deny(String),
}

/// A tool's result, as hooks see it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolResponse {
    /// The text for the model.
    pub output: String,
    /// Whether the call failed.
    pub is_error: bool,
    /// Whether it has images. Set it to false to remove them.
    pub has_images: bool,
}

/// A model request that is about to be sent.
#[derive(Clone)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The session's id.
    pub session: String,
    /// The id of the session that the program made. It differs from `session` in a subagent.
    pub root: String,
    /// The model, as `provider/id`.
    pub model: String,
    /// `step` for the conversation itself; else `summary`, `vision` or `harness`.
    pub purpose: String,
    request: Request,
}

/// What becomes of a model request. Only a `step` can be changed; others are sent as they are.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum RequestDecision {
    /// It is sent.
    Allow,
    /// It is sent with this text added to the conversation, unless the last note was the same.
    AddNote(String),
    /// It is sent with an output limit of at most this many tokens.
    LimitOutput(u32),
    /// It is not sent, and fails with the code `hook_refused` and this reason.
    Refuse(String),
}

/// What hooks want changed in a step's request.
pub(crate) struct RequestChanges {
    pub max_output: u32,
    pub notes: Vec<String>,
}

impl Hooks {
    /// No hooks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a hook that decides on each tool call, before it runs or waits for approval.
    pub fn before_tool<F>(mut self, hook: impl Fn(ToolRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.before_tool.push(Box::new(move |call| hook(call).boxed()));
        self
    }

    /// Adds a hook that may change each result, before it is stored or shown. Commands' output is then not shown live.
    pub fn after_tool<F>(
        mut self,
        hook: impl Fn(ToolRequest, ToolResponse) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ToolResponse> + Send + 'static,
    {
        self.after_tool.push(Box::new(move |(call, response)| hook(call, response).boxed()));
        self
    }

    /// Adds a hook that decides on each model request, before it is sent.
    pub fn before_model<F>(
        mut self,
        hook: impl Fn(ModelRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = RequestDecision> + Send + 'static,
    {
        self.before_model.push(Box::new(move |request| hook(request).boxed()));
        self
    }

    /// Sets how long one run of a hook may take; a minute by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Adds the hooks of `later` after these.
    #[doc(hidden)]
    pub fn extend(&mut self, later: Self) {
        self.before_tool.extend(later.before_tool);
        self.after_tool.extend(later.after_tool);
        self.before_model.extend(later.before_model);
        self.timeout = later.timeout.or(self.timeout);
    }

    /// Refuses a session that would bypass them.
    #[doc(hidden)]
    pub fn check_mode(&self, mode: Mode) -> Result<(), Error> {
        let is_empty =
            self.before_tool.is_empty() && !self.changes_results() && !self.checks_requests();
        if is_empty || mode != Mode::Supervised {
            return Ok(());
        }
        let message = "this backend has hooks, which cannot see what a harness does inside the sandbox; use the native \
                       `harness`, or a backend without hooks";
        Err(Error::from_code(ErrorCode::Unsupported, message))
    }

    pub(crate) fn enable_in(&self, settings: Settings) -> Settings {
        Settings {
            checks_calls: !self.before_tool.is_empty(),
            checks_requests: self.checks_requests(),
            ..settings
        }
    }

    pub(crate) fn changes_results(&self) -> bool {
        !self.after_tool.is_empty()
    }

    pub(crate) fn checks_requests(&self) -> bool {
        !self.before_model.is_empty()
    }

    pub(crate) async fn check_call(&self, mut call: ToolRequest) -> CallCheck {
        let (mut checked, original) = (Checked::Allow, call.input.clone());
        let failed = |why: &str| CallCheck::Denied(format!("A hook {why}, so nothing was run."));
        for hook in &self.before_tool {
            match self.run(hook, call.clone()).await {
                Ok(Decision::Allow) => {}
                Ok(Decision::Ask) => checked = Checked::Ask,
                Ok(Decision::Change(input)) if input.is_object() => call.input = input,
                Ok(Decision::Change(_)) => {
                    return failed("gave an input that is not a JSON object");
                }
                Ok(Decision::Deny(why)) => {
                    return CallCheck::Denied(format!("{DENIED} {}", cut(&why)));
                }
                Err(why) => return failed(&why),
            }
        }
        CallCheck::Passed { checked, input: Some(call.input).filter(|input| *input != original) }
    }

    pub(crate) async fn change_result(&self, call: ToolRequest, result: &mut ToolResult) {
        let has_images = !result.images.is_empty() || !result.attachments.is_empty();
        let output = std::mem::take(&mut result.output);
        let mut response = ToolResponse { output, is_error: result.is_error, has_images };
        for hook in &self.after_tool {
            response = match self.run(hook, (call.clone(), response)).await {
                Ok(response) => response,
                Err(why) => {
                    let why = format!(
                        "The call ended, but a hook {why}, so its result is withheld. Check what it did before you repeat it."
                    );
                    return *result = ToolResult::error(why);
                }
            };
            if !response.has_images {
                (result.images, result.attachments) = Default::default();
            }
        }
        (result.output, result.is_error) = (response.output, response.is_error);
    }

    pub(crate) async fn check_request(
        &self,
        ids: &SessionIds,
        model: &Model,
        purpose: &str,
        request: Request,
    ) -> Result<RequestChanges, TurnError> {
        let (session, root) = (ids.id.clone(), ids.root.clone());
        let request =
            ModelRequest { session, root, model: model.name(), purpose: purpose.into(), request };
        let mut changes = RequestChanges { max_output: u32::MAX, notes: Vec::new() };
        for hook in &self.before_model {
            let decision = self.run(hook, request.clone()).await.map_err(|why| {
                let message = format!(
                    "a hook {why}, so the model request was not sent; see the backend's log"
                );
                TurnError::new(ErrorCode::HookFailed, message)
            })?;
            match decision {
                RequestDecision::Allow => {}
                RequestDecision::AddNote(note) => {
                    changes.notes.push(cut(&note).replace("</notice>", ""))
                }
                RequestDecision::LimitOutput(tokens) => {
                    changes.max_output = changes.max_output.min(tokens.max(LEAST_OUTPUT))
                }
                RequestDecision::Refuse(why) => {
                    let message = format!("a hook refused the model request: {}", cut(&why));
                    return Err(TurnError::new(ErrorCode::HookRefused, message));
                }
            }
        }
        Ok(changes)
    }

    /// The error reads on from "a hook". A panic's message is only logged, since it may quote what was to be hidden.
    async fn run<In, Out>(&self, hook: &Hook<In, Out>, input: In) -> Result<Out, String> {
        let limit = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let running = AssertUnwindSafe(async { hook(input).await }).catch_unwind();
        match tokio::time::timeout(limit, running).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(payload)) => {
                tracing::error!(panic = panic_message(&*payload), "a hook panicked");
                Err("failed".into())
            }
            Err(_) => {
                tracing::error!("a hook took longer than {limit:?}");
                Err(format!("took longer than {limit:?}"))
            }
        }
    }
}

impl ToolRequest {
    pub(crate) fn new(ids: &SessionIds, call: CallId, name: String, input: Value) -> Self {
        let (session, root) = (ids.id.clone(), ids.root.clone());
        Self { session, root, call: call.to_string(), name, input }
    }
}

impl ModelRequest {
    /// The JSON that is sent, in the format of the provider's API. It holds no key. Each call copies it.
    pub fn body(&self) -> String {
        String::from_utf8_lossy(&self.request.body.concat()).into_owned()
    }
}

impl fmt::Debug for ModelRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("ModelRequest");
        shown.field("session", &self.session).field("model", &self.model);
        shown.field("purpose", &self.purpose).finish_non_exhaustive()
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").chars().take(500).collect()
}
