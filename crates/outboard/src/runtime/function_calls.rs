//! Calls of Rust functions and MCP tools, under the same rules for secrets as the sandbox's tools.

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use outboard_engine::CallId;
use outboard_models::ToolResult;
use outboard_sandbox::unstable::note_masking;
use outboard_tools::unstable::refuse_mask;
use serde_json::Value;

use super::calls::Outcome;
use super::runner::Runner;
use crate::{CallContext, Tool, secrets};

impl Runner {
    pub(super) fn call_function(
        &mut self,
        call: CallId,
        tool: Tool,
        input: Value,
        writes: bool,
    ) -> impl Future<Output = Outcome> + use<> {
        let context = CallContext { session: self.seat.id.clone(), call: call.to_string() };
        let (backend, settings) = (self.backend.clone(), self.settings.clone());
        // Only for its secrets: getting the handle starts nothing.
        let sandbox = OptionFuture::from(settings.agent.uses_sandbox().then(|| self.sandbox()));
        let sandbox = sandbox.map(|found| found.and_then(Result::ok)).shared();
        async move {
            if writes && let Some(sandbox) = sandbox.clone().await {
                let known = secrets::of_session(&settings.agent, &sandbox);
                if let Some(why) = refuse_mask(&sandbox, &known, &input, None).await {
                    return ToolResult::error(format!("{} was not run: {why}", tool.spec.name))
                        .into();
                }
            }
            let mut result = tool.call(context, input).await;
            let sandbox = sandbox.await;
            let known = match &sandbox {
                Some(sandbox) => secrets::of_session(&settings.agent, sandbox),
                None => backend.secrets.clone(),
            };
            sandbox.iter().filter(|_| known.are_in(&result.output)).for_each(note_masking);
            secrets::mask_output(&known, &mut result);
            Outcome { result, news: Vec::new(), sandbox }
        }
    }
}
