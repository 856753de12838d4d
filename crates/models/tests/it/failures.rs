//! How errors are classified and worded.

use outboard_models::{Failure, FailureKind};
use outboard_testkit::{Answer, Refusal, rules};
use serde_json::json;

use crate::helpers::*;

const RETRY: FailureKind = FailureKind::Transient { retry_after_ms: None };
/// Wed, 21 Oct 2015 07:28:00 GMT.
const NOW: u64 = 1_445_412_480_000;

fn failure(status: u16, headers: &[(&str, &str)], body: &str) -> Failure {
    let headers: Vec<_> =
        headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Failure::from_response(&model(CHAT), status, &headers, body.as_bytes(), NOW)
}

fn answered(name: &str, answer: &Answer) -> Failure {
    let response = rules::respond(&accepted(&begin(name)), answer);
    Failure::from_response(&model(name), response.status, &response.headers, &response.body(), NOW)
}

#[test]
fn each_api_has_its_errors_classified_alike() {
    for name in EACH_API {
        for status in [408, 429, 500, 503, 529] {
            assert!(
                matches!(
                    answered(name, &Answer::status(status)).kind,
                    FailureKind::Transient { .. }
                ),
                "{name} {status}"
            );
        }
        let quota = answered(name, &Answer::quota_exhausted());
        assert_eq!((quota.kind, &*quota.code), (FailureKind::Fatal, "quota_exceeded"), "{quota}");
        let overflow = Answer::refuse(Refusal::overflow(judges_api(&model(name)), 9000, 100, 8192));
        assert!(
            matches!(
                answered(name, &overflow).kind,
                FailureKind::Overflow { window: None | Some(8192) }
            ),
            "{name}"
        );
        let refused = answered(name, &Answer::status(401));
        assert_eq!(refused.kind, FailureKind::Fatal);
        assert!(refused.message.contains(&model(name).key_variable.unwrap()), "{refused}");
    }
}

#[test]
fn the_wait_comes_from_headers_or_the_body() {
    let wait = |ms| FailureKind::Transient { retry_after_ms: Some(ms) };
    assert_eq!(
        failure(429, &[("retry-after", "2"), ("Retry-After-Ms", "150")], "").kind,
        wait(150)
    );
    assert_eq!(failure(429, &[("retry-after", "1.5")], "").kind, wait(1500));
    assert_eq!(
        failure(503, &[("retry-after", "Wed, 21 Oct 2015 07:28:30 GMT")], "").kind,
        wait(30_000)
    );
    for nonsense in ["-1", "NaN", "soon", ""] {
        assert_eq!(failure(429, &[("retry-after", nonsense)], "").kind, RETRY);
    }
    let per_minute = json!([{"error": {"message": "You exceeded your current quota, please check your plan and billing details.",
        "details": [{"violations": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}, {"retryDelay": "45.8s"}]}}]).to_string();
    assert_eq!(failure(429, &[], &per_minute).kind, wait(45_800));
    assert_eq!(
        failure(429, &[], &per_minute.replace("PerMinute", "PerDay")).code,
        "quota_exceeded"
    );
}

#[test]
fn a_wait_of_any_length_is_passed_on() {
    let failure = failure(429, &[("retry-after", "86400")], "Slow down.");
    assert_eq!(failure.kind, FailureKind::Transient { retry_after_ms: Some(86_400_000) });
}

#[test]
fn the_server_can_overrule_the_status() {
    assert_eq!(failure(500, &[("x-should-retry", "false")], "").kind, FailureKind::Fatal);
    assert_eq!(failure(400, &[("x-should-retry", "true")], "").kind, RETRY);
}

#[test]
fn overflow_is_known_in_each_wording_and_throttling_is_not_taken_for_it() {
    for (status, error, window) in [
        (400, json!("prompt is too long: 210000 tokens > 200000 maximum"), Some(200_000)),
        (
            400,
            json!({"message": "This model's maximum context length is 131,072 tokens."}),
            Some(131_072),
        ),
        (
            400,
            json!({"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."}),
            Some(8),
        ),
        (
            400,
            json!({"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 8192}),
            Some(8192),
        ),
        (
            500,
            json!({"message": "Provider returned error", "metadata": {"raw": "prompt too long"}}),
            None,
        ),
        (413, json!(""), None),
    ] {
        assert_eq!(
            failure(status, &[], &json!({"error": error}).to_string()).kind,
            FailureKind::Overflow { window },
            "{error}"
        );
    }
    assert_eq!(
        failure(400, &[], r#"{"message":"Too many tokens, please wait before trying again."}"#)
            .kind,
        RETRY
    );
}

#[test]
fn a_request_above_a_whole_minutes_allowance_is_an_overflow_and_a_burst_is_not() {
    let kind = |message: &str| {
        let error = json!({"error": {"message": message, "code": "rate_limit_exceeded"}});
        failure(429, &[], &error.to_string()).kind
    };
    let too_large = "Request too large on tokens per min (TPM): Limit 30000, Requested 40000. \
                     The input or output tokens must be reduced in order to run successfully.";
    assert_eq!(kind(too_large), FailureKind::Overflow { window: Some(30_000) });
    let burst = "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000.";
    assert_eq!(kind(burst), RETRY);
}

#[test]
fn errors_inside_a_stream_are_classified_too() {
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}});
    for (name, event, kind) in [
        (GPT, failed("server_error"), RETRY),
        (GPT, failed("invalid_prompt"), FailureKind::Fatal),
        (
            GPT,
            json!({"type": "error", "code": "context_length_exceeded"}),
            FailureKind::Overflow { window: None },
        ),
        (
            CLAUDE,
            json!({"type": "error", "error": {"type": "invalid_request_error"}}),
            FailureKind::Fatal,
        ),
        (CHAT, json!({"error": {"code": 402, "message": "Pay."}}), FailureKind::Fatal),
        (CHAT, json!({"choices": [{"delta": {"content": "Ha"}, "finish_reason": "error"}]}), RETRY),
    ] {
        assert_eq!(events(name, std::slice::from_ref(&event)).unwrap_err().kind, kind, "{event}");
    }
}

#[test]
fn a_web_page_is_named_by_its_title() {
    let page =
        format!("<!DOCTYPE html><TITLE>Bad gateway</TITLE>{}", "<p>filler</p>".repeat(10_000));
    let from_proxy = failure(502, &[], &page);
    assert_eq!(
        (from_proxy.kind, &*from_proxy.message),
        (RETRY, "compat/unlisted answered 502: a web page titled \"Bad gateway\".")
    );
    for body in [&page, r#"{"status":"ok"}"#] {
        let with_200 = decode(&model(CHAT), [body.as_bytes()]).0.unwrap_err();
        assert_eq!(with_200.kind, FailureKind::Fatal);
        assert!(with_200.message.contains("Check the base URL"), "{with_200}");
    }
    assert_eq!(
        decode(&model(CHAT), [&br#"{"error":{"code":"invalid_api_key"}}"#[..]]).0.unwrap_err().code,
        "unauthorized"
    );
}

#[test]
fn a_providers_words_are_short_plain_and_never_cut_within_a_key() {
    let long = failure(400, &[], &"界".repeat(100_000));
    assert!(long.message.len() < 600 && long.message.contains('界'));
    assert!(!failure(400, &[], "a\u{1b}[2J\r\nb\u{9b}").message.contains(char::is_control));
    let key = "sk-0123456789abcdef";
    for padding in 470..500 {
        let quoted = failure(401, &[], &format!("{} {key}", "x".repeat(padding)));
        assert!(!quoted.message.replace(key, "").contains("sk-"), "{quoted}");
    }
}

#[test]
fn a_refused_image_names_the_setting() {
    let refused = failure(
        500,
        &[],
        r#"{"error":{"message":"image input is not supported - hint: provide the mmproj"}}"#,
    );
    assert_eq!(refused.kind, FailureKind::Fatal);
    assert!(refused.message.contains(r#"`vision = false` under [models."compat/unlisted"]"#));
}
