//! Tool calls: each runs as a task, and one that writes waits until the journal says that it began.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_engine::{CallId, Input};
use outboard_models::{Image, ToolResult};
use outboard_sandbox::{Awake, Sandbox};
use outboard_tools::{Access, CallOptions, SandboxTool, ToolOutput, Toolbox};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Mail;
use super::journal::Waiter;
use super::runner::Runner;
use super::supervisor::Desk;
use crate::CallContext;
use crate::agent::{ToolKind, instructions_notice};
use crate::tool::Safety;

/// The most of one command's output that is shown live. Its result still has the end.
const LIVE_OUTPUT: usize = 4 << 20;

const CANCELLED_EARLY: &str =
    "The turn was cancelled before this call started, so nothing was run.";
const CANCELLED: &str =
    "The turn was cancelled while this call ran. It may have done part of its work.";
const UNKNOWN: &str = "The backend restarted while this call ran, so its outcome is unknown. It was not run again. \
Check what it did before you repeat it.";
const NOT_HERE: &str =
    "This tool is not available at the moment, so nothing was run. Go on without it.";

#[derive(Default)]
pub(super) struct Calls {
    /// Dropping these leaves a command running in its sandbox, for the next runner to rejoin.
    tasks: JoinSet<Done>,
    open: BTreeMap<CallId, Open>,
    sandbox: Option<Sandbox>,
    pub subagent_slots: Option<Arc<Semaphore>>,
}

#[derive(Default)]
struct Open {
    abort: CancellationToken,
    awake: Option<Awake>,
    /// Whether the guest may hold a result under this call's operation id.
    is_operation: bool,
    finished: bool,
}

/// What a task came back with.
pub(super) enum Done {
    Woke(CallId, Sandbox, Awake),
    Finished(CallId, Box<Outcome>),
    Found(Option<Sandbox>),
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
    /// Starts the sandbox behind the arguments of a call that is still streaming in.
    pub(super) fn wake_early(&mut self) {
        if let Some(sandbox) = &self.calls.sandbox {
            return sandbox.wake_early();
        }
        let sandbox = self.find_sandbox();
        self.calls
            .tasks
            .spawn(async { Done::Found(sandbox.await.ok().inspect(Sandbox::wake_early)) });
    }

    pub(super) fn wake_for(&mut self, call: CallId) {
        // The usual case, which lets the reply and the start of its call share one write.
        if let Some(awake) = self.calls.sandbox.as_ref().and_then(Sandbox::awake) {
            self.echoes.push_back(Input::SandboxReady { call, boot: awake.boot().to_owned() });
            return self.calls.open.entry(call).or_default().awake = Some(awake);
        }
        let (sandbox, abort) =
            (self.find_sandbox(), self.calls.open.entry(call).or_default().abort.clone());
        let wake = async move {
            let sandbox = sandbox.await?;
            Ok::<_, outboard_sandbox::Error>(Done::Woke(
                call,
                sandbox.clone(),
                sandbox.wake().await?,
            ))
        };
        self.calls.tasks.spawn(async move {
            let why = match abort.run_until_cancelled(wake).await {
                Some(Ok(woke)) => return woke,
                Some(Err(error)) => ToolOutput::from(error).text,
                None => CANCELLED_EARLY.to_owned(),
            };
            Done::Finished(call, Box::new(ToolResult::error(why).into()))
        });
    }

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
            Some(ToolKind::Sandbox(tool)) => {
                (self.in_sandbox(desk, call, tool, input, boot), tool.access() == Access::Writes)
            }
            Some(ToolKind::Subagent) => {
                (self.delegate(desk, call, input, resumed, abort.clone()), true)
            }
            Some(ToolKind::Function(Safety::Once)) if resumed => (refusal(UNKNOWN), false),
            Some(ToolKind::Function(safety)) => {
                match desk
                    .functions
                    .iter()
                    .chain(&self.backend.functions)
                    .find(|tool| tool.spec.name == name)
                    .cloned()
                {
                    Some(tool) => {
                        let context =
                            CallContext { session: self.seat.id.clone(), call: call.to_string() };
                        let run = async move { tool.call(context, input).await.into() };
                        (or_cancelled(abort.clone(), run).boxed(), safety != Safety::ReadOnly)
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
                self.echoes.extend(news);
                self.feed(desk, Input::CallFinished { call, result });
            }
        }
    }

    /// The call's result has gone to the journal, whether it came from its task or not.
    pub(super) fn call_closed(&mut self, desk: &Desk, call: CallId) {
        let Some(open) = self.calls.open.remove(&call) else {
            // After a panic, the runner that started the call is gone but its command is not.
            return desk.panic.iter().for_each(|_| self.interrupt(call));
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
            _ => {}
        }
    }

    pub(super) fn interrupt_all(&mut self) {
        let operations = self.calls.open.iter().filter(|(_, open)| open.is_operation);
        operations
            .map(|(call, _)| *call)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|call| self.interrupt(call));
    }

    /// Stops a command whose result nobody will collect. It outlives the runner.
    fn interrupt(&mut self, call: CallId) {
        let (sandbox, operation) = (self.find_sandbox(), self.operation(call));
        tokio::spawn(async move {
            let Ok(sandbox) = sandbox.await else { return };
            let _ = sandbox.interrupt(&operation).await;
            sandbox.release(&operation);
        });
    }

    fn in_sandbox(
        &mut self,
        desk: &Desk,
        call: CallId,
        tool: &'static SandboxTool,
        input: Value,
        boot: Option<String>,
    ) -> BoxFuture<'static, Outcome> {
        let once = boot
            .filter(|_| tool.access() == Access::Writes)
            .map(|boot| (self.operation(call), boot));
        let open = self.calls.open.entry(call).or_default();
        open.is_operation = once.is_some();
        let abort = open.abort.clone();
        let options = self.options_for(desk, call);
        let (backend, settings) = (self.backend.clone(), self.settings.clone());
        let sandbox = match self.calls.sandbox.clone() {
            Some(sandbox) => ready(Ok(sandbox)).boxed(),
            None => self.find_sandbox().boxed(),
        };
        Box::pin(async move {
            let sandbox = match sandbox.await {
                Ok(sandbox) => sandbox,
                Err(error) => return result_of(error.into()).await.into(),
            };
            let (touched, tools) = (tool.touched_path(&input), Toolbox::all());
            let output = match &once {
                Some((operation, boot)) => {
                    let handle = sandbox.once(operation, boot);
                    let stop = async {
                        abort.cancelled().await;
                        let _ = sandbox.interrupt(operation).await;
                        pending().await
                    };
                    // An interrupted command still returns, with what it had printed.
                    tokio::select! {
                        biased;
                        never = stop => never,
                        output = tools.call(&handle, tool.name(), input, options) => output,
                    }
                }
                None => {
                    let output = abort
                        .run_until_cancelled(tools.call(&sandbox, tool.name(), input, options))
                        .await;
                    output.unwrap_or_else(|| ToolOutput::error(CANCELLED))
                }
            };
            let mut news = Vec::new();
            if let Some(path) = touched {
                let found = backend.workspaces.instructions_for(&settings.origin, &path).await;
                news.extend(found.into_iter().map(instructions_notice).map(Input::Notice));
            }
            Outcome { result: result_of(output).await, news, sandbox: Some(sandbox) }
        })
    }

    fn options_for(&self, desk: &Desk, call: CallId) -> CallOptions {
        let (backend, session, address) =
            (self.backend.clone(), self.seat.id.clone(), desk.mailbox.address.clone());
        let mut shown = 0;
        CallOptions::new().owner(&session).on_output(move |text| {
            if shown < LIVE_OUTPUT && backend.feeds.is_followed(&session) {
                shown += text.len();
                let _ = address.send(Mail::Output(call, text.to_owned()));
            }
        })
    }

    /// A fresh handle, since the sandbox may have been deleted and renewed since the last.
    fn find_sandbox(&mut self) -> impl Future<Output = outboard_sandbox::Result<Sandbox>> + use<> {
        let gate = (!self.journal.exists()).then(|| self.journal.gate());
        let (backend, id) = (self.backend.clone(), self.seat.sandbox.clone());
        async move {
            if let Some(gate) = gate {
                let _ = gate.await;
            }
            backend.sandboxes.get(&id).await
        }
    }

    /// The id under which the guest runs a call only once. Providers' ids repeat, so it is ours.
    fn operation(&self, call: CallId) -> String {
        format!("{}.{call}", self.seat.id)
    }
}

async fn or_cancelled(abort: CancellationToken, work: impl Future<Output = Outcome>) -> Outcome {
    abort.run_until_cancelled(work).await.unwrap_or_else(|| ToolResult::error(CANCELLED).into())
}

async fn result_of(output: ToolOutput) -> ToolResult {
    let mut images = Vec::new();
    for image in output.images {
        match fit_image(image).await {
            Ok(image) => images.push(image),
            Err(problem) => {
                return ToolResult::error(format!("The image cannot be shown: {problem}"));
            }
        }
    }
    ToolResult { output: output.text, is_error: output.is_error, images }
}

/// Checks an image and shrinks it to what every provider takes, which may take a second.
pub(crate) async fn fit_image(bytes: Vec<u8>) -> Result<Image, String> {
    let fitted = tokio::task::spawn_blocking(move || {
        Image::fit(&bytes).map_err(|problem| problem.to_string())
    });
    fitted.await.unwrap_or_else(|_| Err("it could not be decoded".into()))
}
