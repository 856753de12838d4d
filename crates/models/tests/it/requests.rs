//! What a transcript sends.

use outboard_models::{
    Block, Effort, Flavor, Image, Reply, RequestOptions, Stop, ToolResult, ToolSpec, Transcript,
};
use outboard_testkit::Answer;
use serde_json::{Value, json};

use crate::helpers::*;

fn step(transcript: &mut Transcript, blocks: Vec<Block>) {
    let reply = Reply::new(transcript.model(), blocks);
    transcript.push_reply(&reply);
    let done = ToolResult::text("done");
    transcript.push_results(&reply.calls().map(|_| &done).collect::<Vec<_>>());
}

#[test]
fn repeated_and_missing_call_ids_become_unique_and_stay_the_same_in_every_version() {
    for name in [CLAUDE, GPT, CHAT] {
        let mut transcript = begin(name);
        step(&mut transcript, vec![call("call_0", "{}"), call("call_0", "{}")]);
        step(&mut transcript, vec![call("call_0", "{}"), call("", "{}")]);
        let seen = accepted(&transcript);
        let ids: Vec<_> = seen.results().iter().map(|result| &*result.call.id).collect();
        assert_eq!(ids, ["call_0", "pzmFsnXar", "aJWAROajT", "Upemv3TZZ"]);
    }
}

#[test]
fn blank_text_and_empty_replies_are_not_sent() {
    for name in EACH_API {
        let mut transcript = begin(name);
        for answer in [Answer::empty(), Answer::text("\n"), Answer::reasoning("Only this.")] {
            transcript.push_reply(&ask(&transcript, &answer));
            assert_eq!(accepted(&transcript).replies(), 0);
        }
        transcript.push_reply(&ask(&transcript, &Answer::text("\n").and_call("exec", json!({}))));
        transcript.push_results(&[&ToolResult::text("")]);
        let seen = accepted(&transcript);
        assert!(seen.assistant_texts().is_empty());
        assert_eq!(seen.results()[0].output, "(no output)");
    }
}

#[test]
fn cut_arguments_are_refused_as_input_and_replayed_as_an_empty_object() {
    let cut = r#"{"command":"rm -r build/tm"#;
    for name in [CLAUDE, GPT, CHAT] {
        let mut transcript = begin(name);
        let reply = ask(&transcript, &Answer::raw_call("exec", cut).length());
        let call = reply.calls().next().unwrap();
        assert_eq!((reply.stop, &*call.arguments), (Stop::Length, cut));
        assert!(call.input().unwrap_err().contains("not valid JSON"));
        transcript.push_reply(&reply);
        assert_eq!(accepted(&transcript).calls()[0].input, json!({}));
    }
}

#[test]
fn arguments_too_deep_for_a_parser_to_read_back_are_refused() {
    let nested = |depth| {
        outboard_models::Call::new(
            "",
            "exec",
            format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth)),
        )
    };
    assert!(nested(64).input().is_ok());
    assert!(nested(65).input().unwrap_err().contains("nested"));
    assert!(nested(100_000).input().is_err());
}

#[test]
fn reasoning_goes_back_only_to_its_own_model_and_not_after_a_compaction() {
    for name in
        [CLAUDE, GPT, GEMINI, "deepseek/deepseek-flash", "openrouter/anthropic/claude-opus-5.5"]
    {
        let reply = ask(
            &begin(name),
            &Answer::reasoning("Let me look.").and_text("Looking.").and_call("exec", json!({})),
        );
        let replayed = |mut transcript: Transcript, reply: &Reply| {
            transcript.push_reply(reply);
            accepted(&transcript).reasoning().concat()
        };
        assert_eq!(replayed(begin(name), &reply), "Let me look.", "{name}");
        assert_eq!(replayed(begin("anthropic/claude-opus-5-6"), &reply), "");

        let mut compacted = begin(name);
        compacted.push_user("A summary.", &[]);
        assert_eq!(replayed(compacted, &reply.without_reasoning()), "");
    }
}

#[test]
fn parallel_calls_of_gemini_stay_in_one_turn_with_the_first_signed() {
    let mut transcript = begin(GEMINI);
    let reply = ask(
        &transcript,
        &Answer::call("exec", json!({})).with_id("").and_call("exec", json!({})).with_id(""),
    );
    transcript.push_reply(&reply);
    transcript.push_results(&[&ToolResult::text("a"), &ToolResult::error("b")]);
    let contents = body(&transcript)["contents"].take();
    assert_eq!(
        contents[1]["parts"][0]["thoughtSignature"],
        reply.calls().next().unwrap().extra.fields()["thoughtSignature"]
    );
    assert_eq!(contents[1]["parts"][1], json!({"functionCall": {"name": "exec", "args": {}}}));
    let response = |response| json!({"functionResponse": {"name": "exec", "response": response}});
    assert_eq!(
        contents[2]["parts"],
        json!([response(json!({"output": "a"})), response(json!({"error": "b"}))])
    );
}

#[test]
fn tools_and_arguments_keep_their_order() {
    let names = ["j", "c", "h", "a", "f", "b", "i", "e", "g", "d"];
    for name in EACH_API {
        let mut transcript = Transcript::new(&model(name), "", &names.map(tool));
        transcript.push_user("Go.", &[]);
        transcript.push_reply(&ask(&transcript, &Answer::raw_call("a", r#"{"b":1,"a":2}"#)));
        let seen = accepted(&transcript);
        assert_eq!(seen.tool_names(), names);
        assert_eq!(seen.calls()[0].input.to_string(), r#"{"b":1,"a":2}"#);
    }
}

#[test]
fn cache_marks_sit_on_the_system_prompt_and_the_ends_of_the_last_two_requests() {
    let mut transcript = begin(CLAUDE);
    step(&mut transcript, vec![call("a", "{}")]);
    step(&mut transcript, vec![call("b", "{}"), call("c", "{}")]);
    let sent = body(&transcript);
    for place in ["/system/0", "/messages/2/content/0", "/messages/4/content/1"] {
        assert_eq!(sent.pointer(place).unwrap()["cache_control"], json!({"type": "ephemeral"}));
    }
    assert_eq!(accepted(&transcript).cache_marks(), 3);
}

#[test]
fn a_long_cache_key_is_shortened_without_merging_sessions() {
    let key = |last: &str| {
        let cache_key = "k".repeat(64) + last;
        judge(
            &model(GPT),
            &begin(GPT).request(&RequestOptions { cache_key: &cache_key, ..OPTIONS }),
        )
        .cache_key
        .unwrap()
    };
    assert_eq!(key(""), "k".repeat(64));
    assert_ne!(key("1"), key("2"));
}

#[test]
fn requests_and_transcripts_share_their_bytes() {
    let mut transcript = begin(CHAT);
    transcript.push_user(&"long ".repeat(10_000), &[]);
    transcript.push_user("Make room.", &[]);
    let first = transcript.request(&OPTIONS);
    let before = text(&first);
    transcript.push_user("While the first is still being sent.", &[]);
    let second = transcript.request(&OPTIONS);
    assert_eq!(first.body[1].as_ptr(), second.body[1].as_ptr());
    assert_eq!(text(&first), before);

    let mut same_agent =
        (0..20).map(|_| (begin(CHAT).request(&OPTIONS), begin(CHAT).request(&OPTIONS)));
    assert!(same_agent.any(|(one, other)| one.body[0].as_ptr() == other.body[0].as_ptr()));
}

#[test]
fn images_reach_models_that_see_and_become_a_note_for_the_others() {
    for name in [CLAUDE, GPT, CHAT, GEMINI, "google/gemini-2.5-flash", "deepseek/deepseek-v4-pro"] {
        let mut transcript = begin(name);
        transcript.push_user(" ", &[picture(), Image { width: 2162, ..picture() }]);
        transcript.push_reply(&Reply::new(&model(name), vec![call("a", "{}"), call("b", "{}")]));
        let shot =
            |is_error| ToolResult { is_error, images: vec![picture()], ..ToolResult::default() };
        transcript.push_results(&[&shot(false), &shot(true)]);
        let seen = accepted(&transcript);
        assert_eq!(seen.images().len(), if name.starts_with("deepseek") { 0 } else { 3 }, "{name}");
        assert!(seen.mentions("An image was left out"));
    }
}

#[test]
fn images_count_by_their_pixels_and_too_many_call_for_compaction() {
    let mut transcript = begin(CLAUDE);
    let before = transcript.estimated_tokens();
    transcript.push_user(
        "",
        &[Image { width: 1500, height: 1000, data: "A".repeat(1 << 20).into(), ..picture() }],
    );
    assert!((2000..2100).contains(&(transcript.estimated_tokens() - before)));
    assert!(!transcript.is_too_large());
    transcript.push_user("", &vec![picture(); 90]);
    assert!(transcript.is_too_large());
}

#[test]
fn a_history_that_ends_with_the_model_or_has_no_tools_is_still_accepted() {
    for name in [CLAUDE, GPT, CHAT, GEMINI, "openrouter/anthropic/claude-opus-5.5"] {
        let mut transcript = Transcript::new(&model(name), " ", &[]);
        accepted(&transcript);
        step(&mut transcript, vec![call("a", "{}")]);
        step(&mut transcript, vec![Block::text("Half of")]);
        let first = accepted(&transcript);
        assert_eq!(first.last_user_text(), "Continue.");
        transcript.push_reply(&ask(&transcript, &Answer::reasoning("Hm.").and_text("the rest.")));
        assert!(accepted(&transcript).extends(&first));
    }
}

#[test]
fn a_schema_with_alternatives_at_its_root_is_flattened() {
    let input_schema = json!({
        "$defs": {"byName": {"properties": {"key": {"type": "string"}}, "required": ["key"]}},
        "oneOf": [{"$ref": "#/$defs/byName"}, {"properties": {"key": {"type": "integer"}}}],
    });
    for name in EACH_API {
        let tools = [
            ToolSpec { input_schema: input_schema.clone(), ..tool("a") },
            ToolSpec { input_schema: json!(true), ..tool("b") },
        ];
        let seen = accepted(&Transcript::new(&model(name), "", &tools));
        assert_eq!(
            seen.tools[0].input_schema["properties"]["key"],
            json!({"anyOf": [{"type": "string"}, {"type": "integer"}]})
        );
        assert_eq!(seen.tools[1].input_schema, json!({"type": "object", "properties": {}}));
    }
}

#[test]
fn mistral_gets_short_ids_and_alternating_roles() {
    let mut mistral = model(CHAT);
    mistral.dialect.flavor = Flavor::Mistral;
    let mut transcript = Transcript::new(&mistral, "", &[]);
    transcript.push_user("One.", &[]);
    step(&mut transcript, vec![call("toolu_0123456789", "{}")]);
    transcript.push_user("Two.", &[]);
    let sent = body(&transcript);
    let roles: Vec<_> =
        sent["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["user", "assistant", "tool", "assistant", "user"]);
    assert_eq!(accepted(&transcript).calls()[0].id.len(), 9);
}

#[test]
fn one_effort_scale_maps_to_each_family() {
    use Effort::{High, Low, Max, Medium, Xhigh};
    let (off, gemini) = (Effort::None, "/generationConfig/thinkingConfig");
    for (name, effort, place, expected) in [
        (CLAUDE, Max, "/output_config/effort", json!("max")),
        (CLAUDE, off, "/output_config/effort", json!("low")),
        ("anthropic/claude-sonnet-5-5", off, "/thinking", json!({"type": "between_tools"})),
        ("anthropic/claude-haiku-5-5", off, "/thinking", json!({"type": "disabled"})),
        ("anthropic/claude-opus-4-6", Xhigh, "/output_config/effort", json!("high")),
        (
            "anthropic/claude-haiku-4-5",
            High,
            "/thinking",
            json!({"type": "enabled", "budget_tokens": 4000}),
        ),
        ("anthropic/claude-opus-4-1-20250805", Low, "/thinking/budget_tokens", json!(2048)),
        ("anthropic/claude-sonnet-4-20250514", off, "/thinking", Value::Null),
        (
            "anthropic/claude-opus-9",
            off,
            "/thinking",
            json!({"type": "adaptive", "display": "summarized"}),
        ),
        ("openai/gpt-5.5", Max, "/reasoning/effort", json!("xhigh")),
        ("openai/gpt-6-luna", off, "/reasoning", json!({"effort": "none"})),
        ("openai/gpt-4.1", High, "/reasoning", Value::Null),
        (GEMINI, Max, gemini, json!({"includeThoughts": true, "thinkingLevel": "HIGH"})),
        (
            "google/gemini-2.5-flash",
            Low,
            gemini,
            json!({"includeThoughts": true, "thinkingBudget": 2048}),
        ),
        ("deepseek/deepseek-v4-pro", Low, "/reasoning_effort", json!("high")),
        ("deepseek/deepseek-v4-pro", off, "/thinking", json!({"type": "disabled"})),
        ("openrouter/openai/gpt-6.2-sol", Medium, "/reasoning", json!({"effort": "medium"})),
        (CHAT, Max, "/reasoning_effort", json!("high")),
        (CHAT, off, "/reasoning_effort", Value::Null),
    ] {
        assert_eq!(
            body_with(&begin(name), Some(effort)).pointer(place).unwrap_or(&Value::Null),
            &expected,
            "{name} {effort}"
        );
    }
}

#[test]
fn a_model_id_cannot_change_the_path() {
    let path = begin("google/../files?x=#").request(&OPTIONS).path;
    assert_eq!(path, "/v1beta/models/..%2Ffiles%3Fx%3D%23:streamGenerateContent?alt=sse");
}
