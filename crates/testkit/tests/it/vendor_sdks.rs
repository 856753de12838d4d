//! Each vendor's own client reads the stand-in's streams, and the stand-in takes what that client sends back.

use outboard_testkit::{Account, Answer, Api, ModelServer, Point, Steps, Usage, python};
use serde_json::{Value, json};

const REASONING: &str = "Both files matter: é🦀界.";

#[test]
fn the_anthropic_sdk_agrees_on_messages() {
    let seen = converse(Api::Messages, "prompt is too long");
    assert_error(&seen["changed prefix"], Some(400), "bound to a different conversation");
}

#[test]
fn the_openai_sdk_agrees_on_responses() {
    let seen = converse(Api::Responses, "exceeds the context window");
    assert_eq!(seen["changed prefix"]["dropped"], json!(["prefix_mismatch", "prefix_mismatch"]));
    assert_eq!(seen["next turn"]["dropped"], json!([]));
}

#[test]
fn the_openai_sdk_agrees_on_chat_completions() {
    let seen = converse(Api::Chat, "maximum context length");
    assert_eq!(seen["changed prefix"]["text"], "Done.", "unsigned reasoning is bound to nothing");
}

#[test]
fn the_google_sdk_agrees_on_gemini() {
    let seen = converse(Api::Gemini, "exceeds the maximum");
    assert_error(&seen["changed prefix"], Some(400), "bound to a different conversation");
}

#[test]
fn the_sdks_reach_the_clouds_paths_and_meet_an_accounts_refusals() {
    let script = Steps::new().on("refuse", [Answer::text("No").filtered()]);
    let model = ModelServer::builder()
        .account(Account::Unverified)
        .account(Account::ZeroRetention)
        .start_blocking(script);
    let spanning =
        ModelServer::builder().account(Account::SpansWorkspaces).start_blocking(Steps::new());
    let ollama = ModelServer::builder().ollama(4096).start_blocking(Steps::new());

    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/accounts.py");
    let urls = [model.url(), spanning.url(), ollama.url()];
    let output = python().arg(program).arg(ModelServer::KEY).args(urls).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let paths = Vec::from_iter(model.requests().into_iter().map(|request| request.path));
    assert_eq!(
        paths[..6],
        [
            "/anthropic/v1/messages",
            "/anthropic/v1/messages",
            "/v1/projects/p/locations/global/publishers/anthropic/models/claude-opus-5-5:streamRawPredict",
            "/openai/v1/responses?api-version=v1",
            "/openai/v1/responses",
            "/v1/projects/p/locations/global/publishers/google/models/gemini-4-carbon:streamGenerateContent?alt=sse",
        ]
    );
}

/// Runs `tests/sdk/clients.py`, and checks what is the same on every API.
fn converse(api: Api, overflow: &str) -> Value {
    let calls = Answer::reasoning(REASONING)
        .and_text("Reading.")
        .and_call("read_file", json!({"path": "a \"1\""}))
        .and_call("read_file", json!({"path": "界"}))
        .usage(Usage { input: 100, cache_read: 2000, cache_write: 30, output: 45, reasoning: 5 });
    let script = Steps::new()
        .on("read both", [calls, Answer::reasoning("Enough.").and_text("They differ.")])
        .on("length", [Answer::text("It was a").length()])
        .on("rate limit", [Answer::status(429)])
        .on("stream error", [Answer::text("Half of it").stream_error(Point::Midway)]);
    let model = ModelServer::builder().context_window(5000).start_blocking(script);

    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/clients.py");
    let output = python().arg(program).arg(format!("{api:?}")).envs(model.env()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();

    let first = &seen["calls"];
    assert_eq!((&first["reasoning"], &first["text"]), (&json!(REASONING), &json!("Reading.")));
    assert_eq!((&first["usage"], &first["cut_short"]), (&json!([2130, 2000, 45]), &json!(false)));
    assert_eq!(seen["answer"]["text"], "They differ.");
    assert_eq!(seen["next turn"]["text"], "Done.");
    assert_eq!(
        (&seen["length"]["text"], &seen["length"]["cut_short"]),
        (&json!("It was a"), &json!(true))
    );
    assert_error(&seen["rate limit"], Some(429), "Rate limit");
    assert_error(&seen["stream error"], None, "Overloaded");
    assert_error(&seen["overflow"], Some(400), overflow);

    let requests = model.requests();
    let replay = requests.iter().rfind(|request| request.asks("thanks")).unwrap();
    assert!(replay.extends(&requests[1]) && requests[1].extends(&requests[0]));
    assert_eq!((&*replay.system, replay.tool_names()), ("Be brief.", vec!["read_file"]));
    assert_eq!(replay.reasoning().concat(), format!("{REASONING}Enough."));
    let outputs: Vec<&str> = replay.results().iter().map(|result| &*result.output).collect();
    assert_eq!(outputs, ["a \"1\"", "界"]);
    seen
}

#[track_caller]
fn assert_error(seen: &Value, status: Option<u16>, words: &str) {
    assert!(seen["error"].as_str().is_some_and(|error| error.contains(words)), "{seen}");
    assert!(status.is_none_or(|status| seen["status"] == status), "{seen}");
}
