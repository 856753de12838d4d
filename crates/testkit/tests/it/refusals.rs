//! Each rule, shown by a sound request with one thing wrong.

use outboard_testkit::Api;
use outboard_testkit::rules::{Key, Rules};
use serde_json::Value::Null;
use serde_json::{Value, json};

use crate::samples::{Sample, png};

fn step(api: Api) -> Sample {
    Sample::opening(api).with_step()
}

fn image(width: u32, height: u32) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png(width, height)}})
}

#[test]
fn every_api_wants_its_key_its_path_and_only_known_fields() {
    for api in Api::ALL {
        let sound = step(api);
        sound.set("/colour", json!("red")).assert_refused("colour: Extra inputs");
        assert_eq!(
            Sample { path: "/v1/other", ..sound.clone() }
                .assert_refused("Unknown request URL")
                .status,
            404
        );
        let keyless = Sample { headers: sound.headers[1..].to_vec(), ..sound.clone() };
        assert_eq!(
            keyless.assert_refused("API key").status,
            if api == Api::Gemini { 400 } else { 401 }
        );
        keyless.check_under(&Rules { key: Key::Optional, context_window: None }).unwrap();
        sound
            .check_under(&Rules { key: Key::Only("other".into()), context_window: None })
            .unwrap_err();
    }
}

#[test]
fn the_window_has_to_hold_the_prompt_and_the_room_asked_for_output() {
    for api in Api::ALL {
        let sample = step(api);
        let prompt = sample.check().unwrap().input_tokens();
        let under = |window| {
            sample.check_under(&Rules { context_window: Some(window), ..Rules::default() })
        };
        under(prompt + 2000).unwrap();
        assert!(under(prompt + 1999).unwrap_err().is_overflow());
        assert!(under(prompt - 1).unwrap_err().is_overflow());
    }
}

#[test]
fn messages_refuses_a_broken_history() {
    let text = |text: &str| json!({"type": "text", "text": text});
    step(Api::Messages).refuses(&[
        ("/messages/2", Null, "without `tool_result` blocks immediately after: a, b"),
        ("/messages/2/content/1", Null, "without `tool_result` blocks immediately after: b"),
        (
            "/messages/2/content/0",
            text("first"),
            "messages.2.content.0: `tool_use` ids were found without",
        ),
        ("/messages/2/content/1/tool_use_id", json!("a"), "unexpected `tool_use_id`"),
        ("/messages/2", json!({"role": "system", "content": "x"}), "must follow a user message"),
        ("/messages/1/content/2/id", json!("a"), "must be unique"),
        ("/messages/1/content/2/id", json!("call|b"), "should match pattern"),
        ("/messages/1/content/2/input", json!("{}"), "valid dictionary"),
        ("/messages/1/content/-", text("\n"), "non-whitespace"),
        ("/messages/0/content", json!([]), "non-empty content"),
        ("/messages/-", json!({"role": "assistant", "content": "Sure"}), "prefill"),
    ]);
}

#[test]
fn messages_refuses_bad_settings() {
    let opening = Sample::opening(Api::Messages);
    opening.refuses(&[
        ("/max_tokens", Null, "max_tokens: Field required"),
        ("/max_tokens", json!(128_001), "maximum allowed"),
        ("/model", Null, "model: Field required"),
        ("/temperature", json!(0), "not supported in this API version"),
        ("/tool_choice", json!({"type": "any"}), "forced tool use"),
        ("/tools/0/input_schema/anyOf", json!([]), "at the top level"),
        ("/tools/0/name", json!("a.b"), "should match pattern"),
        ("/tools/-", opening.body["tools"][0].clone(), "must be unique"),
        (
            "/thinking",
            json!({"type": "enabled", "budget_tokens": 1024}),
            "not supported for this model",
        ),
        ("/thinking", json!({"type": "disabled"}), "not supported for this model"),
        ("/output_config", json!({"effort": "none"}), "Unsupported value"),
    ]);
    let old = opening.set("/model", json!("claude-haiku-4-5-20251001"));
    old.set("/thinking", json!({"type": "enabled", "budget_tokens": 1024})).refuses(&[
        ("/thinking", json!({"type": "adaptive"}), "not supported for this model"),
        ("/thinking/budget_tokens", json!(1023), ">= 1024"),
        ("/thinking/budget_tokens", json!(2000), "must be greater than"),
    ]);
    Sample { headers: opening.headers[..1].to_vec(), ..opening }
        .assert_refused("anthropic-version");
}

#[test]
fn messages_takes_four_cache_marks_with_the_long_lived_first() {
    let mark = json!({"type": "ephemeral"});
    let blocks =
        ["/tools/0", "/messages/1/content/1", "/messages/1/content/2", "/messages/2/content/0"];
    let marked = blocks
        .iter()
        .fold(step(Api::Messages), |it, at| it.set(&format!("{at}/cache_control"), mark.clone()));
    assert_eq!(marked.check().unwrap().cache_marks(), 4);
    marked.refuses(&[
        ("/cache_control", mark.clone(), "A maximum of 4"),
        ("/messages/2/content/0/cache_control/ttl", json!("1h"), "must not come after"),
        ("/messages/1/content/0/cache_control", mark, "Extra inputs"),
    ]);
}

#[test]
fn messages_limits_images() {
    let with = |images: Vec<Value>| {
        step(Api::Messages).set("/messages/2/content/0/content", images.into())
    };
    with([vec![image(1, 1); 19], vec![image(2162, 322)]].concat()).refuses(&[
        ("/messages/2/content/0/content/-", image(1, 1), "many-image requests: 2000 pixels"),
        ("/messages/2/content/0/content/0", image(1, 8001), "8000 pixels"),
        (
            "/messages/2/content/0/content/0/source/media_type",
            json!("image/jpeg"),
            "appears to be image/png",
        ),
        ("/messages/2/content/0/content/0/source/data", json!("AAAA"), "Could not process image"),
        ("/messages/2/content/0/is_error", json!(true), "must be type `text`"),
    ]);
    with(vec![image(1, 1); 601]).assert_refused("too many images");
}

#[test]
fn messages_binds_thinking_to_all_that_came_before_it() {
    let changed = "bound to a different conversation";
    let sound = step(Api::Messages);
    sound.refuses(&[
        ("/system", json!("Be long."), changed),
        ("/tools/0/description", json!("Runs."), changed),
        ("/messages/0/content", json!("stop"), changed),
        ("/messages/1/content/0/thinking", json!("Hmm"), "Invalid `signature`"),
        (
            "/thinking/block_binding",
            json!({"prefix_mismatch_behavior": "drop_block"}),
            "Extra inputs",
        ),
    ]);
    let mut moved = sound.clone();
    moved.body["messages"][1]["content"].as_array_mut().unwrap().swap(0, 1);
    moved.assert_refused(changed);

    let mut lenient = sound.set("/system", json!("Be long."));
    lenient.headers.push(("anthropic-beta", "thinking-binding-controls-2026-08-01"));
    let lenient =
        lenient.set("/thinking/block_binding", json!({"prefix_mismatch_behavior": "drop_block"}));
    assert_eq!(lenient.check().unwrap().dropped_reasoning, 1);

    let old = Sample::opening(Api::Messages).set("/model", json!("claude-opus-4-6")).with_step();
    assert_eq!(old.set("/system", json!("Be long.")).check().unwrap().reasoning(), ["Hm"]);
}

#[test]
fn responses_refuses_a_broken_history_and_bad_settings() {
    let sound = step(Api::Responses);
    sound.refuses(&[
        ("/input/5", Null, "No tool output found for function call b"),
        ("/input/4", json!({"role": "user", "content": "wait"}), "No tool output found"),
        ("/input/3", Null, "No tool call found"),
        ("/input/3/call_id", json!("a"), "must be unique"),
        ("/input/3/id", json!("toolu_1"), "begins with 'fc'"),
        ("/input/3/arguments", json!("{\"command\":\"rm"), "Failed to parse"),
        ("/input/1", Null, "without its required 'reasoning' item"),
        ("/input/-", sound.body["input"][1].clone(), "without its required following item"),
        ("/input/1/encrypted_content", json!("x"), "could not be verified"),
        ("/input/0/content", json!([{"type": "output_text", "text": "go"}]), "Unsupported value"),
        (
            "/input/4/output",
            json!([{"type": "input_image", "image_url": "a.png"}]),
            "Invalid image URL",
        ),
        ("/max_output_tokens", json!(15), ">= 16"),
        ("/prompt_cache_key", json!("k".repeat(65)), "too long"),
        ("/reasoning", json!({"effort": "none"}), "Unsupported value"),
    ]);
    assert_eq!(
        sound.set("/input/1/encrypted_content", Null).assert_refused("not found").status,
        404
    );
}

#[test]
fn responses_drops_reasoning_whose_prefix_changed_without_an_error() {
    let dropped = |sample: Sample| sample.check().unwrap().dropped_reasoning;
    assert_eq!(dropped(step(Api::Responses)), 0);
    assert_eq!(dropped(step(Api::Responses).set("/instructions", json!("Be long."))), 1);

    let renamed = [(2, "c"), (3, "d"), (4, "c"), (5, "d")].into_iter();
    let first = renamed.fold(step(Api::Responses), |it, (at, id)| {
        it.set(&format!("/input/{at}/call_id"), json!(id))
    });
    assert_eq!(dropped(first.clone().with_step()), 0);
    assert_eq!(
        dropped(first.set("/input/2/status", Null).with_step()),
        1,
        "a call came back without its status"
    );
}

#[test]
fn chat_refuses_a_broken_history_and_bad_settings() {
    step(Api::Chat).refuses(&[
        ("/messages/4", Null, "did not have response messages: b"),
        ("/messages/3", json!({"role": "user", "content": "wait"}), "did not have response messages: a, b"),
        ("/messages/4/tool_call_id", json!("a"), "must be a response"),
        ("/messages/2/tool_calls/1/id", json!("a"), "must be unique"),
        ("/messages/2/tool_calls/1/id", json!("b".repeat(41)), "1 to 40"),
        ("/messages/2/tool_calls/1/function/arguments", json!("{\"command\":\"rm"), "Failed to parse"),
        ("/messages/2/tool_calls", json!([]), "must not be empty"),
        ("/messages/-", json!({"role": "assistant", "content": ""}), "content or tool_calls"),
        (
            "/messages/3/content",
            json!([{"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", png(1, 1))}}]),
            "only allowed for messages with role 'user'",
        ),
        ("/tools", json!([]), "must not be empty"),
        ("/max_completion_tokens", json!(5), "together"),
        ("/model", json!("deepseek-flash"), "`reasoning_content`"),
    ]);
    Sample::opening(Api::Chat)
        .set("/model", json!("anthropic/claude-sonnet-5.6"))
        .with_step()
        .refuses(&[
            ("/messages/0/content", json!("Be long."), "bound to a different conversation"),
            ("/tools", Null, "`tools` must be specified"),
        ]);
}

#[test]
fn gemini_refuses_a_broken_history_and_bad_settings() {
    let sound = step(Api::Gemini);
    let second_call = sound.body["contents"][1]["parts"][1].clone();
    sound.refuses(&[
        ("/contents/2/parts/1", Null, "number of function response parts"),
        (
            "/contents/2",
            json!({"role": "model", "parts": [second_call]}),
            "number of function response parts",
        ),
        (
            "/contents/2/parts/1/functionResponse/name",
            json!("other"),
            "immediately after a function call",
        ),
        ("/contents/2/parts/1/functionResponse/response", json!("b"), "valid dictionary"),
        ("/contents/1/parts/0/thoughtSignature", Null, "missing a thought_signature"),
        ("/contents/1/parts/0/thoughtSignature", json!("AAAA"), "Corrupted"),
        ("/contents/0/parts/0/text", json!("stop"), "bound to a different conversation"),
        ("/contents/1/parts/-", json!({"text": ""}), "it is empty"),
        ("/contents/0/parts", json!([]), "must not be empty"),
        ("/contents/0/role", json!("system"), "Unsupported value"),
        (
            "/contents/-",
            json!({"role": "model", "parts": [{"text": "Sure"}]}),
            "ending with a model turn",
        ),
        ("/tools/0/functionDeclarations/0/name", json!("1st"), "Must start with a letter"),
        (
            "/generationConfig/thinkingConfig",
            json!({"thinkingBudget": 0}),
            "only works in thinking mode",
        ),
        ("/generationConfig/thinkingConfig", json!({"thinkingLevel": "MAX"}), "Unsupported value"),
    ]);
    sound
        .set("/contents/1/parts/0/thoughtSignature", json!("skip_thought_signature_validator"))
        .check()
        .unwrap();
}
