//! Calls that run in the sandbox. One that writes runs under an operation id, so that it runs only once.

use std::future::pending;
use std::sync::Arc;

use outboard_engine::Input;
use outboard_models::ToolResult;
use outboard_runtime::{Call, Outcome, SessionState, Work};
use outboard_sandbox::Sandbox;
use outboard_sandbox::unstable::known_secrets;
use outboard_tools::unstable::touched_path;
use outboard_tools::{Access, CallOptions, Group, SandboxTool, ToolOutput, Toolbox};

use super::SessionTools;
use super::vision::Viewer;
use crate::agent::instructions_notice;
use crate::images::fit_output;
use crate::secrets;

const CROP_FILE: &str = "To see more detail, use a command to save parts of at most 2000 pixels a side, or \
single frames, as files of their own, and read those.";
const CROP_IN_PAGE: &str = "To see more detail, draw a part of at most 2000 pixels a side on a canvas with \
browser_eval, and read that canvas.";

pub(super) fn run(
    tools: Arc<SessionTools>,
    tool: &'static SandboxTool,
    call: Call,
    session: &mut SessionState,
) -> Work {
    let Call { id, input, boot, resumed, abort, .. } = call;
    let writes = tool.access() == Access::Writes;
    let once = boot.filter(|_| writes).map(|boot| (tools.operation(id), boot));
    let (is_rejoinable, is_rejoin) = (once.is_some(), once.is_some() && resumed);
    let options = CallOptions::new().owner(&tools.ids.id).on_output(session.output_sink(id));
    let sandbox = tools.sandbox(session);
    let viewer = (tool.group() == Group::Browser).then(|| Viewer::new(&tools, &input, session));
    let future = Box::pin(async move {
        let sandbox = match sandbox.await {
            Ok(sandbox) => sandbox,
            Err(error) => return result_of(tool, error.into(), is_rejoin).await.into(),
        };
        secrets::add_repo_credentials(&tools.settings.agent, &sandbox);
        let (touched, toolbox) = (touched_path(tool, &input), Toolbox::all());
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
                    output = toolbox.call(&handle, tool.name(), input, options) => output,
                }
            }
            None => {
                let output =
                    abort.run_until_cancelled(toolbox.call(&sandbox, tool.name(), input, options));
                output.await.unwrap_or_else(|| ToolOutput::error(Call::CANCELLED))
            }
        };
        let inputs = match touched {
            Some(path) => instructions_for(&tools, &sandbox, &path).await,
            None => Vec::new(),
        };
        let mut result = result_of(tool, output, is_rejoin).await;
        if let Some(viewer) = viewer {
            Box::pin(viewer.look(&mut result, &abort)).await;
        }
        let release = once.map(|(operation, _)| Box::new(move || sandbox.release(&operation)) as _);
        Outcome { result, inputs, release }
    });
    Work { future, writes, is_rejoinable }
}

/// The repository's instructions that apply to a file that a call has touched.
async fn instructions_for(tools: &SessionTools, sandbox: &Sandbox, path: &str) -> Vec<Input> {
    let (workspaces, origin) = (&tools.services.workspaces, &tools.settings.origin);
    if let Some(repo) = &tools.settings.agent.repo
        && tools.services.store.placement.is_shared()
        && workspaces.needs_mirror_for(origin, path)
    {
        // The session may have begun on another node, with another mirror.
        let _ = workspaces.restore(origin, repo).await;
    }
    let mut found = workspaces.instructions_for(origin, path).await;
    secrets::mask_instructions(known_secrets(sandbox), &mut found);
    found.into_iter().map(instructions_notice).map(Input::Notice).collect()
}

async fn result_of(tool: &SandboxTool, output: ToolOutput, is_rejoin: bool) -> ToolResult {
    // Only the guest's own refusal shows that an earlier backend's attempt did nothing.
    let is_refusal = |cause: &outboard_sandbox::Error| cause.is_bad_input() || cause.is_not_found();
    if is_rejoin && let Some(cause) = output.cause.as_ref().filter(|cause| !is_refusal(cause)) {
        let text = format!("{} It could not be rejoined: {cause}", Call::UNKNOWN);
        return ToolResult::error(outboard_tools::clip(text));
    }
    let advice = if tool.group() == Group::Browser { CROP_IN_PAGE } else { CROP_FILE };
    let has_image = !output.images.is_empty();
    let mut result = fit_output(output, advice).await;
    // These tools give an image only when looking at it is the whole call.
    result.is_error |= has_image && result.images.is_empty();
    result
}
