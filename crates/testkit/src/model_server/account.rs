//! Refusals that depend on the account, the host or the date, and not on the request alone.

use serde_json::Value;

use super::Request;
use crate::rules::version;
use crate::{Api, Refusal};

/// Something about an account that makes a provider refuse requests that it takes from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// OpenAI has not verified the organisation, which therefore gets no reasoning summaries.
    Unverified,
    /// Its Anthropic key spans workspaces, so each request must name one.
    SpansWorkspaces,
    /// It has zero data retention, which Fable and Opus 5.6 do not allow.
    ZeroRetention,
}

const ENDED: [&str; 2] = ["gemini-2.5-flash", "gemini-4-argon"];

pub(super) fn check(account: &[Account], request: &Request) -> Result<(), Refusal> {
    let (api, model, has) = (request.api, request.model.as_str(), |it| account.contains(&it));
    let is_since = |family: &str, since| model.contains(family) && version(model) >= Some(since);
    let is_bedrock = request.path.starts_with("/anthropic/") && model.contains("anthropic.");
    let message = if ENDED.contains(&model) {
        let message = format!("This model models/{model} is no longer available.");
        return Err(Refusal::new(404, "model_not_found", message));
    } else if has(Account::Unverified) && api == Api::Responses && asks_for_summary(&request.json())
    {
        "Your organization must be verified to generate reasoning summaries.".to_owned()
    } else if has(Account::SpansWorkspaces)
        && api == Api::Messages
        && request.header("anthropic-workspace-id").is_none()
    {
        "anthropic-workspace-id is required when authenticating with an identity-linked API key; \
         send the id of the workspace this request acts in."
            .into()
    } else if has(Account::ZeroRetention) && (model.contains("fable") || is_since("opus", (5, 6))) {
        "In order to access this model, your organization or workspace must have data retention \
         enabled."
            .into()
    } else if api == Api::Chat
        && model.starts_with("gpt-")
        && is_since("gpt", (5, 6))
        && !request.tools.is_empty()
        && request.effort.as_deref() != Some("none")
    {
        format!(
            "Function tools with reasoning_effort are not supported for {model} in \
             /v1/chat/completions. To use function tools, use /v1/responses or set \
             reasoning_effort to 'none'."
        )
    } else if is_bedrock && model.starts_with("anthropic.") {
        format!("Invocation of model ID {model} with on-demand throughput isn't supported.")
    } else if is_bedrock
        && model.contains("-v1")
        && request.header("anthropic-version") != Some("2023-06-01")
    {
        "anthropic-version: is not supported for this model".into()
    } else {
        return Ok(());
    };
    Err(message.into())
}

fn asks_for_summary(body: &Value) -> bool {
    !body["reasoning"]["summary"].is_null()
}
