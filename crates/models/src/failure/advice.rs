//! The next step for a person, which follows the provider's own words in a failure's message.

use outboard_api::ErrorCode;

use super::Report;
use crate::{Api, Cloud, Model};

/// Empty if there is nothing to do but wait, or if the provider's words are all that is known.
pub(super) fn for_code(code: ErrorCode, model: &Model, status: u16, report: &Report) -> String {
    let (name, provider) = (model.name(), &model.provider);
    match code {
        ErrorCode::SetupNeeded => for_setup(model, status, report).unwrap_or_default(),
        ErrorCode::Unauthorized | ErrorCode::Forbidden => match &model.key_variable {
            Some(variable) => format!("Check the key in {variable}."),
            None => format!("Set `key_variable` or `key_command` under [providers.{provider}]."),
        },
        ErrorCode::QuotaExceeded => {
            "Add credit, wait for the quota to renew, or choose another model.".into()
        }
        ErrorCode::ImagesRefused => {
            format!("Set `vision = false` under [models.{name:?}] and choose the model again.")
        }
        ErrorCode::StaleReasoning => format!(
            "Change the session's model, or set `drop_stale_reasoning = true` under \
             [providers.{provider}] and choose it again."
        ),
        ErrorCode::ModelNotFound => for_missing_model(model),
        ErrorCode::BadResponse => "Check the provider's base URL.".into(),
        _ => String::new(),
    }
}

/// What to change, if a setting or a change to the account would fix the refusal.
pub(super) fn for_setup(model: &Model, status: u16, report: &Report) -> Option<String> {
    if !matches!(status, 400 | 401 | 403 | 404) {
        return None;
    }
    let section = format!("[providers.{}]", model.provider);
    let advice = if report.mentions(&["anthropic-workspace-id"]) {
        let header = format!(r#"`headers = {{ anthropic-workspace-id = "…" }}` under {section}"#);
        match model.provider.as_str() {
            "anthropic" => {
                format!("Set ANTHROPIC_WORKSPACE_ID to the workspace's id, or {header}.")
            }
            _ => format!("Set {header}."),
        }
    } else if report.mentions(&["data retention", "data sharing"]) && model.id.contains("claude") {
        "Turn data retention on for this account, or set `model` to one that does not need it, \
         such as Claude Opus 5.5 (claude-opus-5-5)."
            .into()
    } else if model.api == Api::Chat && report.mentions(&["v1/responses", "the responses api"]) {
        format!(r#"Set `api = "responses"` under {section}, or use the provider openai."#)
    } else if report.mentions(&["on-demand throughput"]) {
        "Put an inference profile's prefix, such as `global.` or `us.`, before the model's id."
            .into()
    } else if report.mentions(&["anthropic-version"]) && model.dialect.version.is_none() {
        format!(r#"Set `version = "2023-06-01"` under {section}."#)
    } else if report.mentions(&["requires a quota project"]) {
        format!(r#"Set `headers = {{ x-goog-user-project = "…" }}` under {section}."#)
    } else {
        return None;
    };
    Some(advice)
}

fn for_missing_model(model: &Model) -> String {
    if let Some(date) = model.ends() {
        return format!("Its provider gave {date} as this model's end. Choose another `model`.");
    }
    let advice = match model.dialect.cloud {
        Some(Cloud::Azure) => {
            "Give the name of one of the resource's deployments as the model's id."
        }
        Some(Cloud::Bedrock) => "Check the model's id, and that AWS_REGION serves it.",
        Some(Cloud::Vertex) => "Check the model's id, and that GOOGLE_CLOUD_LOCATION serves it.",
        None => "Check the model's id and the provider's base URL.",
    };
    advice.into()
}
