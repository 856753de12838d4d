//! Why a request gave no reply, and what to do next.

mod report;
mod setup;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::report::Report;
pub(crate) use self::report::one_line;
use crate::Model;

/// A request that gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What to do next.
    pub kind: FailureKind,
    /// The cause, for programs: `rate_limited`, `quota_exceeded`, `unauthorized` and so on.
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
            headers
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.trim())
        };
        let mut report = Report::from_body(body);
        report.wait_ms =
            report::wait_in_headers(header("retry-after-ms"), header("retry-after"), now_unix_ms)
                .or(report.wait_ms);
        let mut failure = Self::classify(model, status, &report, &format!("answered {status}"));
        match (header("x-should-retry"), failure.kind) {
            (Some("false"), FailureKind::Transient { .. }) => failure.kind = FailureKind::Fatal,
            (Some("true"), FailureKind::Fatal) if failure.code != "quota_exceeded" => {
                failure.kind = report.retry()
            }
            _ => {}
        }
        failure
    }

    /// The connection failed, stalled or broke.
    pub fn transport(message: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::Transient { retry_after_ms: None },
            code: "connection_failed".into(),
            message: message.into(),
        }
    }

    /// A failure that no retry can mend.
    pub fn fatal(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Fatal, code: code.into(), message: message.into() }
    }

    /// Whether the connection failed, so that the provider said nothing.
    pub fn is_transport(&self) -> bool {
        self.code == "connection_failed"
    }

    /// This failure, given that it came after a successful status. The provider's own error ahead of any output is
    /// as free as a refusal.
    #[must_use]
    pub fn in_reply(mut self, had_output: bool) -> Self {
        let may_be_billed = had_output || self.is_transport() || self.code == "bad_response";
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

    pub(crate) fn malformed(model: &Model, what: impl Display) -> Self {
        Self {
            code: "bad_response".into(),
            ..Self::transport(format!("{} sent {what}", model.name()))
        }
    }

    pub(crate) fn not_an_api(model: &Model, body: &[u8]) -> Self {
        let (name, said) = (model.name(), Report::from_body(body).message);
        let advice = format!(
            "Check the base URL and the `api` of the provider {}, and any proxy.",
            model.provider
        );
        Self::fatal(
            "bad_response",
            format!("{name} answered with something that is not a model's reply: {said}. {advice}"),
        )
    }

    fn classify(model: &Model, status: u16, report: &Report, what_happened: &str) -> Self {
        use FailureKind::{Fatal, Overflow};
        let name = model.name();
        let key = model.key_variable.as_ref().map_or_else(
            || format!("Set `key_variable` or `key_command` under [providers.{}].", model.provider),
            |variable| format!("Check the key in {variable}."),
        );
        let throttled = status == 429 || report.mentions(THROTTLED);
        // OpenRouter holds back credit for the requests in flight, and frees it as they end.
        let awaits_credit =
            status == 402 && (report.wait_ms.is_some() || report.mentions(&["in_flight_budget"]));
        let setting = setup::advice(model, status, report);
        let (kind, code, advice) = match status {
            _ if setting.is_some() => (Fatal, "setup_needed", setting.unwrap_or_default()),
            _ if awaits_credit => (report.retry(), "rate_limited", String::new()),
            401 => (Fatal, "unauthorized", key),
            _ if report.mentions(BAD_KEY) => (Fatal, "unauthorized", key),
            _ if status == 402
                || report.mentions(OUT_OF_CREDIT)
                || throttled && report.mentions(LONG_LIMIT) =>
            {
                (
                    Fatal,
                    "quota_exceeded",
                    "Add credit, wait for the quota to renew, or choose another model.".into(),
                )
            }
            _ if status == 413
                || report.mentions(OVER_ALLOWANCE)
                || !throttled && report.mentions(OVERFLOW) =>
            {
                (Overflow { window: report.context_limit() }, "context_overflow", String::new())
            }
            _ if throttled => (report.retry(), "rate_limited", String::new()),
            _ if report.mentions(NO_IMAGES) => (
                Fatal,
                "images_refused",
                format!("Set `vision = false` under [models.{name:?}] and choose the model again."),
            ),
            400 if report.mentions(&["bound to a different conversation"]) => {
                let setting =
                    format!("`drop_stale_reasoning = true` under [providers.{}]", model.provider);
                (
                    Fatal,
                    "stale_reasoning",
                    format!("Change the session's model, or set {setting} and choose it again."),
                )
            }
            403 => (Fatal, "forbidden", key),
            404 | 410 => (Fatal, "model_not_found", setup::for_missing_model(model)),
            300..=399 | 405 => (Fatal, "bad_response", "Check the provider's base URL.".into()),
            503 | 529 => (report.retry(), "overloaded", String::new()),
            408 | 409 | 500.. => (report.retry(), "provider_error", String::new()),
            _ => (Fatal, "request_refused", String::new()),
        };
        let message =
            format!("{name} {what_happened}: {}. {advice}", report.message.trim_end_matches('.'));
        Self { kind, code: code.into(), message: message.trim_end().into() }
    }
}
