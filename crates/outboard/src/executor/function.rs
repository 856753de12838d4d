//! Calls of Rust functions and MCP tools, under the same rules for secrets as the sandbox's tools.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use outboard_models::ToolResult;
use outboard_runtime::{Call, SessionState, Work};
use outboard_sandbox::unstable::note_masking;
use outboard_tools::unstable::refuse_mask;

use super::{SessionTools, UNAVAILABLE};
use crate::tool::{Safety, tools_in};
use crate::{CallContext, secrets};

pub(super) fn run(
    tools: Arc<SessionTools>,
    safety: Safety,
    call: Call,
    state: &mut SessionState,
) -> Work {
    let Call { id, name, input, resumed, abort, .. } = call;
    let tool = match tools.settings.mcp.get(&name) {
        _ if resumed && safety == Safety::Once => None,
        Some(target) => tools.services.mcp.function(target),
        None => tools_in(&state.functions())
            .chain(&tools.services.functions)
            .find(|tool| tool.spec.name == name)
            .cloned(),
    };
    let Some(tool) = tool else {
        return Work::refusal(if resumed { Call::UNKNOWN } else { UNAVAILABLE });
    };
    let writes = safety != Safety::ReadOnly;
    // Only for its secrets.
    let sandbox =
        OptionFuture::from(tools.settings.agent.uses_sandbox().then(|| tools.sandbox(state)));
    let sandbox = sandbox.map(|found| found.and_then(Result::ok)).shared();
    let run = async move {
        let agent = &tools.settings.agent;
        if writes && let Some(sandbox) = sandbox.clone().await {
            let known = secrets::of_session(agent, &sandbox);
            if let Some(why) = refuse_mask(&sandbox, &known, &input, None).await {
                return ToolResult::error(format!("{} was not run: {why}", tool.spec.name));
            }
        }
        let context = CallContext { session: tools.ids.id.clone(), call: id.to_string() };
        let mut result = (tool.function)(context, input).await;
        let sandbox = sandbox.await;
        let known = match &sandbox {
            Some(sandbox) => secrets::of_session(agent, sandbox),
            None => tools.services.secrets.clone(),
        };
        sandbox.iter().filter(|_| known.are_in(&result.output)).for_each(note_masking);
        secrets::mask_output(&known, &mut result);
        result
    };
    let cancelled = || ToolResult::error(Call::CANCELLED);
    let future = abort
        .run_until_cancelled_owned(run)
        .map(move |result| result.unwrap_or_else(cancelled).into());
    Work { future: future.boxed(), writes, is_rejoinable: false }
}
