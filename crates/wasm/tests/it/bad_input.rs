use outboard_testkit::{Api, Steps};
use outboard_wasm::Instance;
use serde_json::{Value, json};

use crate::host::{Host, agent, merged, orders};

#[track_caller]
fn assert_refused(outcome: Result<Value, Value>, code: i64, words: &str) {
    let error = outcome.expect_err(words);
    assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
}

#[test]
fn what_is_no_request_gets_the_standard_codes() {
    let deep = "[".repeat(100_000);
    let requests: [(&[u8], i64); 9] = [
        (b"", -32700),
        (b"\xff\xfe{\0}\0", -32700),
        (deep.as_bytes(), -32700),
        (b"[]", -32600),
        (br#"{"jsonrpc":"2.0","method":"describe"}"#, -32600),
        (br#"{"id":1,"method":"describe"}"#, -32600),
        (br#"{"jsonrpc":"2.0","id":1,"method":"fly"}"#, -32601),
        (br#"{"jsonrpc":"2.0","id":1,"method":"open","params":[]}"#, -32602),
        (br#"{"jsonrpc":"2.0","id":1,"method":"close","params":{"session":"none"}}"#, 1),
    ];
    for (request, code) in requests {
        let response = Instance::default().call(request, b"");
        let response: Value = serde_json::from_slice(&response.json).unwrap();
        assert_eq!(response["error"]["code"], code, "{response}");
    }
}

#[test]
fn bad_settings_are_named_and_open_nothing() {
    let deep = (0..70).fold(json!({}), |inner, _| json!({"items": inner}));
    let mut host = Host::open(Api::Chat, Steps::new());
    for (params, words) in [
        (json!({"model": null}), "`model` is missing"),
        (json!({"model": "sonnet"}), "must look like"),
        (json!({"model": "compat/x"}), "`providers.compat.base_url`"),
        (json!({"system": "Hi."}), "instructions"),
        (json!({"effort": "lots"}), "`effort`"),
        (json!({"now": 1_800_000_000_000_000_u64}), "milliseconds"),
        (json!({"session": ""}), "`session`"),
        (json!({"context_window": 0}), "`context_window`"),
        (json!({"tools": [{"name": "a b"}]}), "use `a_b`"),
        (json!({"tools": [{"name": "a"}, {"name": "a"}]}), "two tools"),
        (json!({"tools": [{"name": "a", "read_only": 1}]}), "`tools[0].read_only`"),
        (json!({"tools": [{"name": "a", "input_schema": deep}]}), "64 levels"),
        (json!({"providers": {"x": {"key_variable": "KEY"}}}), "reads no variables"),
        (json!({"providers": {"x": {"base_url": "x.test"}}}), "https://"),
        (json!({"limits": {"usd_per_session": 1}}), "needs the prices"),
        (json!({"limits": {"usd_per_session": -1}}), "above 0"),
    ] {
        let params = merged(json!({"session": "new", "model": "ollama/qwen"}), params);
        assert_refused(host.try_call("open", params, b""), -32602, words);
    }
    assert_refused(host.try_call("tick", json!({"session": "new"}), b""), 1, "`restore`");
    assert_refused(host.try_call("open", json!({"model": "ollama/qwen"}), b""), 2, "`close`");
}

#[test]
fn a_refused_call_leaves_the_turn_as_it_was() {
    let mut host = Host::open(Api::Chat, orders());
    let request = host.say("prompt", "Where is it?").effects[0].0["request"].clone();
    let image =
        json!({"media_type": "image/png", "data": "data:image/png", "width": 1, "height": 1});
    for (method, params, words) in [
        ("steer", json!({"text": " "}), "blank"),
        ("steer", json!({"text": "Look.", "images": [image]}), "base64"),
        ("steer", json!({"text": "Hi.", "txet": 1}), "`txet`"),
        ("cancel", json!({"hard": true}), "`hard`"),
        ("model_end", json!({"request": request, "extra": 1}), "`extra`"),
        ("model_refused", json!({"request": request, "status": "bad"}), "`status`"),
        ("tool_result", json!({"call": "17", "output": ""}), "call_12_0"),
    ] {
        assert_refused(host.try_call(method, params, b""), -32602, words);
    }
    assert_refused(host.try_call("cancel", json!({}), b"}"), -32602, "no payload");
    assert_eq!(host.run().shown("turn.ended", "reason"), ["done"]);
    assert_eq!(host.shown("user.message", "text"), ["Where is it?"]);
}

#[test]
fn a_damaged_journal_is_refused_and_one_that_an_editor_saved_is_read() {
    let mut host = Host::open(Api::Chat, orders());
    let lines = host.say("prompt", "Where is it?").run().lines.clone();
    let mut restore = |text: String| {
        host.instance = Instance::default();
        host.try_call("restore", agent(), text.as_bytes())
    };
    assert_refused(restore(String::new()), 3, "does not begin");
    assert_refused(restore(format!("{}\n{}", lines[0], &lines[1][..20])), 3, "line 2");
    assert_refused(restore(format!("{}\n{}", lines[0], lines[2])), 3, "follows record 1");
    let saved = restore(format!("\u{feff}{}\r\n", lines.join("\r\n\r\n")));
    assert_eq!(saved.unwrap()["status"], "idle");
}

#[test]
fn no_change_to_a_journal_or_a_response_causes_a_panic() {
    let mut host = Host::open(Api::Messages, orders());
    host.say("prompt", "Where is it?").say("prompt", "Refund it.").run();
    let lines = host.lines.clone();
    let mut restored = 0;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut journal = lines[..random.usize(1..=lines.len())].join("\n").into_bytes();
        for _ in 0..random.usize(1..3) {
            let digits: Vec<_> =
                (0..journal.len()).filter(|at| journal[*at].is_ascii_digit()).collect();
            let at = digits[random.usize(..digits.len())];
            let number = random.choice(["0", "9", "4294967295", "18446744073709551615"]).unwrap();
            journal.splice(at..=at, number.bytes());
        }
        host.instance = Instance::default();
        if host.try_call("restore", agent(), &journal).is_ok() {
            restored += 1;
            host.say("steer", "Go on.");
            random.shuffle(&mut journal);
            host.try_call("model_data", json!({"request": 1}), &journal).unwrap();
            host.call("model_end", json!({"request": 1}));
            host.call("cancel", json!({}));
        }
    }
    assert!(restored > 50, "only {restored} journals got as far as the engine");
}
