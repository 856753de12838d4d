//! Calls that run in the sandbox: waking it, running each only once, and stopping them.

use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_engine::{CallId, Input};
use outboard_models::ToolResult;
use outboard_sandbox::Sandbox;
use outboard_sandbox::unstable::{if_ready, known_secrets};
use outboard_tools::unstable::touched_path;
use outboard_tools::{Access, CallOptions, Group, SandboxTool, ToolOutput, Toolbox};
use serde_json::Value;

use super::calls::{CANCELLED, Done, Outcome, UNKNOWN};
use super::runner::Runner;
use super::supervisor::Desk;
use super::{Mail, fit_output};
use crate::agent::instructions_notice;
use crate::secrets;

/// The most of one command's output that is shown live. Its result still has the end.
const LIVE_OUTPUT: usize = 4 << 20;

const CANCELLED_EARLY: &str =
    "The turn was cancelled before this call started, so nothing was run.";

const CROP_FILE: &str = "To see more detail, use a command to save parts of at most 2000 pixels a side, or \
single frames, as files of their own, and read those.";
const CROP_IN_PAGE: &str = "To see more detail, draw a part of at most 2000 pixels a side on a canvas with \
browser_eval, and read that canvas.";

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
        if let Some(awake) = self.calls.sandbox.as_ref().and_then(if_ready) {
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

    pub(super) fn interrupt_all(&mut self) {
        let operations = self.calls.open.iter().filter(|(_, open)| open.is_operation);
        operations
            .map(|(call, _)| *call)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|call| self.interrupt(call));
    }

    /// Stops a command whose result nobody will collect. It outlives the runner.
    pub(super) fn interrupt(&mut self, call: CallId) {
        let (sandbox, operation) = (self.find_sandbox(), self.operation(call));
        let stored = self.journal.gate();
        tokio::spawn(async move {
            let Ok(sandbox) = sandbox.await else { return };
            sandbox.interrupt(&operation).await;
            // Until the journal has closed the call, only the guest's memory of it prevents a second run.
            if matches!(stored.await, Ok(Ok(()))) {
                sandbox.release(&operation);
            }
        });
    }

    pub(super) fn in_sandbox(
        &mut self,
        desk: &Desk,
        call: CallId,
        tool: &'static SandboxTool,
        input: Value,
        boot: Option<String>,
        resumed: bool,
    ) -> BoxFuture<'static, Outcome> {
        let once = boot
            .filter(|_| tool.access() == Access::Writes)
            .map(|boot| (self.operation(call), boot));
        let open = self.calls.open.entry(call).or_default();
        open.is_operation = once.is_some();
        let abort = open.abort.clone();
        let options = self.options_for(desk, call);
        let (backend, settings) = (self.backend.clone(), self.settings.clone());
        let sandbox = self.sandbox();
        let viewer = (tool.group() == Group::Browser).then(|| self.viewer(&input));
        let is_rejoin = resumed && once.is_some();
        Box::pin(async move {
            let sandbox = match sandbox.await {
                Ok(sandbox) => sandbox,
                Err(error) => return result_of(tool, error.into(), is_rejoin).await.into(),
            };
            secrets::add_repo_credentials(&settings.agent, &sandbox);
            let (touched, tools) = (touched_path(tool, &input), Toolbox::all());
            let output = match &once {
                Some((operation, boot)) => {
                    let handle = sandbox.once(operation, boot);
                    let stop = async {
                        abort.cancelled().await;
                        sandbox.interrupt(operation).await;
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
                if let Some(repo) = settings.agent.repo.as_ref().filter(|_| backend.node.is_some())
                    && backend.workspaces.needs_mirror_for(&settings.origin, &path)
                {
                    // The session may have begun on another node, with another mirror.
                    let _ = backend.workspaces.restore(&settings.origin, repo).await;
                }
                let mut found = backend.workspaces.instructions_for(&settings.origin, &path).await;
                secrets::mask_instructions(known_secrets(&sandbox), &mut found);
                news.extend(found.into_iter().map(instructions_notice).map(Input::Notice));
            }
            let result = result_of(tool, output, is_rejoin).await;
            let mut outcome = Outcome { result, news, sandbox: Some(sandbox) };
            if let Some(viewer) = viewer {
                Box::pin(viewer.look(&mut outcome, &abort)).await;
            }
            outcome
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

    pub(super) fn sandbox(&mut self) -> BoxFuture<'static, outboard_sandbox::Result<Sandbox>> {
        match self.calls.sandbox.clone() {
            Some(sandbox) => ready(Ok(sandbox)).boxed(),
            None => self.find_sandbox().boxed(),
        }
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
    pub(super) fn operation(&self, call: CallId) -> String {
        format!("{}.{call}", self.seat.id)
    }
}

async fn result_of(tool: &SandboxTool, output: ToolOutput, is_rejoin: bool) -> ToolResult {
    // Only the guest's own refusal shows that an earlier backend's attempt did nothing.
    let is_refusal = |cause: &outboard_sandbox::Error| cause.is_bad_input() || cause.is_not_found();
    if is_rejoin && let Some(cause) = output.cause.as_ref().filter(|cause| !is_refusal(cause)) {
        return ToolResult::error(outboard_tools::clip(format!(
            "{UNKNOWN} It could not be rejoined: {cause}"
        )));
    }
    let advice = if tool.group() == Group::Browser { CROP_IN_PAGE } else { CROP_FILE };
    let has_image = !output.images.is_empty();
    let mut result = fit_output(output, advice).await;
    // These tools give an image only when looking at it is the whole call.
    result.is_error |= has_image && result.images.is_empty();
    result
}
