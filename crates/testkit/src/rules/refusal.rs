//! Errors, and each API's way of wording them.

use serde_json::{Value, json};

use super::Response;
use crate::Api;

/// Why a request was not served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status.
    pub status: u16,
    /// The kind of error, in OpenAI's words where it has some.
    pub code: &'static str,
    /// What was wrong, and where.
    pub message: String,
}

const OVERFLOW: &str = "context_length_exceeded";

impl Refusal {
    /// Any error.
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    /// The API's complaint that `input` tokens, and room for `output` more, do not fit in `window`.
    pub fn overflow(api: Api, input: u64, output: u64, window: u64) -> Self {
        let message = match api {
            Api::Messages if input > window => format!("prompt is too long: {input} tokens > {window} maximum"),
            Api::Messages => format!(
                "input length and `max_tokens` exceed context limit: {input} + {output} > {window}, \
                 decrease input length or `max_tokens` and try again"
            ),
            Api::Responses => {
                "Your input exceeds the context window of this model. Please adjust your input and try again.".into()
            }
            Api::Chat => format!(
                "This model's maximum context length is {window} tokens. However, you requested {} tokens \
                 ({input} in the messages, {output} in the completion). \
                 Please reduce the length of the messages or completion.",
                input.saturating_add(output)
            ),
            Api::Gemini => format!(
                "The input token count ({input}) exceeds the maximum number of tokens allowed ({}).",
                if input > window { window } else { window.saturating_sub(output) }
            ),
        };
        Self::new(400, OVERFLOW, message)
    }

    /// Whether the request was sound but did not fit in the context window.
    pub fn is_overflow(&self) -> bool {
        self.code == OVERFLOW
    }

    /// The error as that API sends it.
    pub fn response(&self, api: Api) -> Response {
        Response::whole(self.status, self.to_json(api).to_string())
    }

    pub(crate) fn for_status(status: u16) -> Self {
        let (code, message) = match status {
            401 => ("invalid_api_key", "Incorrect API key provided."),
            403 => {
                ("permission_denied", "Your API key does not have permission to use this resource.")
            }
            404 => ("model_not_found", "The model does not exist or you do not have access to it."),
            413 => ("request_too_large", "Request exceeds the maximum allowed number of bytes."),
            429 => ("rate_limit_exceeded", "Rate limit reached. Please try again later."),
            503 | 529 => ("server_error", "Overloaded"),
            500.. => ("server_error", "The server had an error while processing your request."),
            _ => ("invalid_request", "The request could not be served."),
        };
        Self::new(status, code, message)
    }

    pub(super) fn within(mut self, place: &str) -> Self {
        let names_field =
            self.message.split_once(": ").is_some_and(|(field, _)| !field.contains(' '));
        self.message = format!("{place}{}{}", if names_field { "." } else { ": " }, self.message);
        self
    }

    pub(super) fn to_json(&self, api: Api) -> Value {
        let Self { status, code, message } = self;
        let quota = *code == "insufficient_quota";
        let (anthropic, openai, google) = match status {
            401 => ("authentication_error", "invalid_request_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "invalid_request_error", "PERMISSION_DENIED"),
            404 => ("not_found_error", "invalid_request_error", "NOT_FOUND"),
            413 => ("request_too_large", "invalid_request_error", "INVALID_ARGUMENT"),
            429 if quota => ("billing_error", "insufficient_quota", "RESOURCE_EXHAUSTED"),
            429 => ("rate_limit_error", "requests", "RESOURCE_EXHAUSTED"),
            503 | 529 => ("overloaded_error", "server_error", "UNAVAILABLE"),
            500.. => ("api_error", "server_error", "INTERNAL"),
            _ => ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
        };
        match api {
            Api::Messages => {
                json!({"type": "error", "error": {"type": anthropic, "message": message}})
            }
            Api::Responses | Api::Chat => {
                json!({"error": {"message": message, "type": openai, "param": null, "code": code}})
            }
            // Gemini words a spent quota like any rate limit; only the details tell them apart.
            Api::Gemini if quota => {
                json!({"error": {"code": status, "message": message, "status": google, "details": [{
                    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                    "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
                }]}})
            }
            Api::Gemini => json!({"error": {"code": status, "message": message, "status": google}}),
        }
    }
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::new(400, "invalid_request", message)
    }
}

impl From<&str> for Refusal {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} {}", self.status, self.message)
    }
}

impl std::error::Error for Refusal {}
