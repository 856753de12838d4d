//! Why a request gave no reply, and what to do next.

mod advice;
mod report;

use outboard_api::ErrorCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::report::Report;
pub(crate) use self::report::one_line;
use crate::Model;

/// A request that gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// The name of an [`ErrorCode`], or a code that the host of the WebAssembly module gave.
    pub code: String,
    /// The cause and the remedy, for people. A provider's words in it are short and free of control characters.
    pub message: String,
}

/// What a [`Failure`] calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FailureKind {
    /// Send the same request again.
    Transient {
        /// The wait that the provider asked for.
        retry_after_ms: Option<u64>,
    },
    /// Send it again, but only a few times: the reply had begun, so each attempt may be billed.
    Broken,
    /// Send it again, but not for long: the provider has never answered, so its address may be wrong.
    Unreachable,
    /// The request is too large: compact, and never send it again.
    Overflow {
        /// The model's context window, if the error names it.
        window: Option<u32>,
    },
    /// A person must change something.
    Fatal,
}

const THROTTLED: &[&str] =
    &["rate_limit", "rate limit", "throttl", "too many requests", "too many tokens, please wait"];
const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "request_too_large",
    "context_length_exceeded",
    "exceed_context_size",
    "exceeds the context window",
    "exceeds the context length",
    "longer than the context length",
    "exceeds the available context",
    "exceeds the maximum number of tokens",
    "exceed context limit",
    "context size has been exceeded",
    "context window exceeded",
    "maximum context length",
    "maximum prompt length",
    "maximum model length",
    "greater than the context length",
    "reduce the length of the messages",
    "request payload size exceeds",
];
/// One request is larger than a whole minute's allowance, so no wait helps.
const OVER_ALLOWANCE: &[&str] = &["input or output tokens must be reduced"];
const OUT_OF_CREDIT: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "usage limit",
    "usage_limit",
    "spend limit",
];
const LONG_LIMIT: &[&str] = &["perday", "per day", "per-day", "daily", "weekly", "monthly"];
const BAD_KEY: &[&str] =
    &["api_key_invalid", "api key not valid", "invalid_api_key", "authentication_error"];
const NO_IMAGES: &[&str] = &[
    "not support image",
    "image input is not supported",
    "support image input",
    "not a multimodal",
    "variant `image_url`",
    "image_url is only supported",
];

impl Failure {
    /// Classifies a response whose status is not a success. The first 64 KiB of `body` are enough.
    pub fn from_response(
        model: &Model,
        status: u16,
        headers: &[(String, String)],
        body: &[u8],
        now_unix_ms: u64,
    ) -> Self {
        let header = |name| {
            let (_, value) = headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.trim())
        };
        let mut report = Report::from_body(body);
        report.wait_ms =
            report::wait_in_headers(header("retry-after-ms"), header("retry-after"), now_unix_ms)
                .or(report.wait_ms);
        let mut failure = Self::classify(model, status, &report, &format!("answered {status}"));
        match (header("x-should-retry"), failure.kind) {
            (Some("false"), FailureKind::Transient { .. }) => failure.kind = FailureKind::Fatal,
            (Some("true"), FailureKind::Fatal)
                if failure.error_code() != ErrorCode::QuotaExceeded =>
            {
                failure.kind = report.retry()
            }
            _ => {}
        }
        failure
    }

    /// The connection failed, stalled or broke.
    pub fn transport(message: impl Into<String>) -> Self {
        let kind = FailureKind::Transient { retry_after_ms: None };
        Self { kind, code: ErrorCode::ConnectionFailed.into(), message: message.into() }
    }

    /// A failure that no retry can fix.
    pub fn fatal(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Fatal, code: code.into(), message: message.into() }
    }

    pub fn error_code(&self) -> ErrorCode {
        ErrorCode::from_name(&self.code)
    }

    /// Whether the connection failed, so that there is no response.
    pub fn is_transport(&self) -> bool {
        self.error_code() == ErrorCode::ConnectionFailed
    }

    /// This failure, given that it came after a successful status. An error that the provider sends before any output
    /// is not billed.
    #[must_use]
    pub fn in_reply(mut self, had_output: bool) -> Self {
        let may_be_billed =
            had_output || self.is_transport() || self.error_code() == ErrorCode::BadResponse;
        if may_be_billed && matches!(self.kind, FailureKind::Transient { .. }) {
            self.kind = FailureKind::Broken;
        }
        self
    }

    /// This failure, given that its provider has never answered.
    #[must_use]
    pub fn never_answered(mut self) -> Self {
        if self.is_transport() && matches!(self.kind, FailureKind::Transient { .. }) {
            self.kind = FailureKind::Unreachable;
        }
        self
    }

    /// An error after status 200.
    pub(crate) fn in_stream(model: &Model, event: &Value) -> Self {
        let report = Report::from_json(event);
        Self::classify(model, report.implied_status(), &report, "failed")
    }

    pub(crate) fn malformed(model: &Model, what: &str) -> Self {
        let message = format!("{} sent {what}", model.name());
        Self { code: ErrorCode::BadResponse.into(), ..Self::transport(message) }
    }

    pub(crate) fn not_an_api(model: &Model, body: &[u8]) -> Self {
        let (name, provider, body) =
            (model.name(), &model.provider, Report::from_body(body).message);
        let message = format!(
            "{name} answered with something that is not a model's reply: {body}. Check the base URL and the \
             `api` of the provider {provider}, and any proxy."
        );
        Self::fatal(ErrorCode::BadResponse, message)
    }

    fn classify(model: &Model, status: u16, report: &Report, what_happened: &str) -> Self {
        let code = cause(model, status, report);
        let kind = match code {
            ErrorCode::RateLimited | ErrorCode::Overloaded | ErrorCode::ProviderError => {
                report.retry()
            }
            ErrorCode::ContextOverflow => FailureKind::Overflow { window: report.context_limit() },
            _ => FailureKind::Fatal,
        };
        let (name, advice) = (model.name(), advice::for_code(code, model, status, report));
        let message =
            format!("{name} {what_happened}: {}. {advice}", report.message.trim_end_matches('.'));
        Self { kind, code: code.into(), message: message.trim_end().into() }
    }
}

/// Providers disagree on statuses, so the words of the error come first.
fn cause(model: &Model, status: u16, report: &Report) -> ErrorCode {
    let throttled = status == 429 || report.mentions(THROTTLED);
    // OpenRouter holds back credit for the requests in flight, and frees it as they end.
    let awaits_credit =
        status == 402 && (report.wait_ms.is_some() || report.mentions(&["in_flight_budget"]));
    let is_out_of_credit =
        report.mentions(OUT_OF_CREDIT) || throttled && report.mentions(LONG_LIMIT);
    let overflows = report.mentions(OVER_ALLOWANCE) || !throttled && report.mentions(OVERFLOW);
    match status {
        _ if advice::for_setup(model, status, report).is_some() => ErrorCode::SetupNeeded,
        _ if awaits_credit => ErrorCode::RateLimited,
        _ if status == 401 || report.mentions(BAD_KEY) => ErrorCode::Unauthorized,
        _ if status == 402 || is_out_of_credit => ErrorCode::QuotaExceeded,
        _ if status == 413 || overflows => ErrorCode::ContextOverflow,
        _ if throttled => ErrorCode::RateLimited,
        _ if report.mentions(NO_IMAGES) => ErrorCode::ImagesRefused,
        400 if report.mentions(&["bound to a different conversation"]) => ErrorCode::StaleReasoning,
        403 => ErrorCode::Forbidden,
        404 | 410 => ErrorCode::ModelNotFound,
        300..=399 | 405 => ErrorCode::BadResponse,
        503 | 529 => ErrorCode::Overloaded,
        408 | 409 | 500.. => ErrorCode::ProviderError,
        _ => ErrorCode::RequestRefused,
    }
}
