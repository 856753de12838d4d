//! What a decoder makes of a body.

use outboard_models::{Decoder, Delta, FailureKind, Reply, Stop, Usage};
use outboard_testkit::{Answer, Point};
use serde_json::{Value, json};

use crate::helpers::*;

fn rich_answer() -> Answer {
    Answer::reasoning("界?").and_text("é🦀").and_call("exec", json!({"command": "🦀"}))
}

#[test]
fn every_split_of_a_stream_gives_the_same_deltas_and_reply() {
    for name in EACH_API {
        let model = model(name);
        let plain = String::from_utf8(stream(&begin(name), &rich_answer())).unwrap();
        let body =
            format!("\u{feff}: ping\r\n\r\n{}", plain.replace("\r\n", "\n").replace('\n', "\r\n"))
                .into_bytes();
        let whole = decode(&model, [plain.as_bytes()]);
        let reply = whole.0.as_ref().unwrap();
        assert_eq!((&*reply.reasoning(), &*reply.text(), reply.stop), ("界?", "é🦀", Stop::Calls));
        assert_eq!(reply.calls().next().unwrap().input().unwrap(), json!({"command": "🦀"}));
        assert_eq!(whole.1.last(), Some(&Delta::CallNamed("exec".into())));

        for size in 1..8 {
            assert_eq!(decode(&model, body.chunks(size)), whole, "{name} in chunks of {size}");
        }
        // Framing is the same for all APIs, and the streams of Responses are too long to cut at each byte.
        for at in (0..body.len()).step_by(if name == GPT { 23 } else { 1 }) {
            assert_eq!(decode(&model, [&body[..at], &body[at..]]), whole, "{name} split at {at}");
        }
    }
}

#[test]
fn a_stream_that_breaks_off_is_a_transient_failure() {
    for name in EACH_API {
        let transcript = begin(name);
        let is_transient = |body: &[u8]| {
            decode(transcript.model(), [body])
                .0
                .is_err_and(|failure| matches!(failure.kind, FailureKind::Transient { .. }))
        };
        let cut = stream(
            &transcript,
            &Answer::call("exec", json!({"command": "é"})).cut(Point::BeforeEnd),
        );
        for at in 0..=cut.len() {
            assert!(is_transient(&cut[..at]), "{name} cut at {at}");
        }
        assert!(
            is_transient(&stream(&transcript, &rich_answer().stream_error(Point::Midway))),
            "{name}"
        );
    }
}

#[test]
fn the_last_event_completes_the_reply_without_the_end_of_the_body() {
    for name in EACH_API {
        let mut decoder = Decoder::new(&model(name));
        decoder.feed(&stream(&begin(name), &rich_answer()), &mut Vec::new()).unwrap();
        assert!(decoder.is_complete(), "{name}");
    }
}

#[test]
fn cached_tokens_are_counted_once_on_every_api() {
    let reported = outboard_testkit::Usage {
        input: 7,
        cache_read: 500,
        cache_write: 30,
        output: 20,
        reasoning: 0,
    };
    for (name, input_tokens, cache_write_tokens) in
        [(CLAUDE, 7, 30), (GPT, 7, 30), (CHAT, 37, 0), (GEMINI, 37, 0)]
    {
        let expected = Usage {
            input_tokens,
            cache_read_tokens: 500,
            cache_write_tokens,
            output_tokens: 20,
            reasoning_tokens: 0,
        };
        assert_eq!(
            ask(&begin(name), &Answer::text("Hi.").usage(reported)).usage,
            expected,
            "{name}"
        );
    }
    for name in [GPT, CHAT, GEMINI] {
        let usage = ask(
            &begin(name),
            &Answer::text("Hi.").usage(outboard_testkit::Usage { reasoning: 15, ..reported }),
        )
        .usage;
        assert_eq!((usage.output_tokens, usage.reasoning_tokens), (20, 15), "{name}");
    }
}

#[test]
fn limits_and_filters_have_their_own_stop() {
    for name in EACH_API {
        assert_eq!(ask(&begin(name), &Answer::text("Hal").length()).stop, Stop::Length);
        assert_eq!(ask(&begin(name), &Answer::text("No").filtered()).stop, Stop::Refused);
    }
    assert_eq!(
        events(GEMINI, &[json!({"promptFeedback": {"blockReason": "SAFETY"}})]).unwrap().stop,
        Stop::Refused
    );
}

/// Each fragment is an index, an id, a name and arguments.
fn chat_calls(fragments: &[(Option<u8>, &str, &str, &str)]) -> Reply {
    let chunks = fragments.iter().map(|(index, id, name, arguments)| {
        json!({"choices": [{"delta": {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}}]})
    });
    events(
        CHAT,
        &chunks.chain([json!({"choices": [{"finish_reason": "stop"}]})]).collect::<Vec<_>>(),
    )
    .unwrap()
}

#[test]
fn parallel_calls_stay_apart_however_a_server_numbers_them() {
    for index in [Some(0), None] {
        let reply = chat_calls(&[
            (index, "a", "x", "{}"),
            (index, "b", "y", "{\"n\""),
            (index, "", "", ":1}"),
        ]);
        assert_eq!(
            (calls(&reply), reply.stop),
            (vec![["a", "x", "{}"], ["b", "y", r#"{"n":1}"#]], Stop::Calls)
        );
        for id in ["", "same"] {
            let reply = chat_calls(&[
                (index, id, "x", "{}"),
                (index, id, "x", ""),
                (index, "", "", r#"{"n":1}"#),
            ]);
            assert_eq!(calls(&reply), [[id, "x", "{}"], [id, "x", r#"{"n":1}"#]]);
        }
    }
    let interleaved =
        chat_calls(&[(Some(0), "a", "x", "{"), (Some(1), "b", "y", ""), (Some(0), "", "", "}")]);
    assert_eq!(calls(&interleaved), [["a", "x", "{}"], ["b", "y", "{}"]]);
}

#[test]
fn one_call_stays_whole_when_a_server_repeats_its_id_and_name() {
    let reply = chat_calls(&[
        (Some(0), "a", "x", r#"{"n":"#),
        (Some(0), "a", "x", "{}"),
        (Some(0), "a", "x", "}"),
        (Some(0), "a", "x", ""),
    ]);
    assert_eq!(calls(&reply), [["a", "x", r#"{"n":{}}"#]]);
}

#[test]
fn null_arguments_mean_none() {
    assert_eq!(calls(&chat_calls(&[(Some(0), "a", "x", "null")])), [["a", "x", "{}"]]);
}

#[test]
fn a_gateway_cannot_hide_that_a_reply_was_cut() {
    let last =
        json!({"choices": [{"finish_reason": "tool_calls", "native_finish_reason": "length"}]});
    assert_eq!(events(CHAT, &[last]).unwrap().stop, Stop::Length);
}

#[test]
fn a_call_cut_right_after_its_name_has_no_input() {
    let reply =
        ask(&begin(CLAUDE), &Answer::raw_call("exec", "").and_raw_call("exec", "").length());
    assert_eq!(reply.calls().map(|call| call.input().is_ok()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn unknown_blocks_and_fields_go_back_as_they_came() {
    let blocks = json!([
        {"type": "redacted_thinking", "data": "abc"},
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "hologram", "z": 1, "a": [2.5]},
        {"type": "text", "text": "Hi.", "mood": "calm"},
        {"type": "tool_use", "id": "a", "name": "exec", "input": {"b": 1, "a": 2}, "caller": {"type": "direct"}},
    ]);
    let starts = blocks.as_array().unwrap().iter().enumerate();
    let mut stream: Vec<_> = starts.map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block})).collect();
    stream.extend([json!({"type": "novelty"}), json!({"type": "message_stop"})]);
    let mut transcript = begin(CLAUDE);
    transcript.push_reply(&events(CLAUDE, &stream).unwrap());
    assert_eq!(body(&transcript)["messages"][1]["content"].to_string(), blocks.to_string());

    let parts = json!([{"executableCode": {"code": "1"}}, {"functionCall": {"name": "exec", "args": {}, "new": 1}, "thoughtSignature": "s"}]);
    let mut transcript = begin(GEMINI);
    transcript.push_reply(
        &events(
            GEMINI,
            &[json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})],
        )
        .unwrap(),
    );
    assert_eq!(body(&transcript)["contents"][1]["parts"], parts);
}

#[test]
fn encrypted_reasoning_that_comes_only_at_the_end_is_kept_and_none_at_all_drops_the_item_ids() {
    let message = json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": "Hi."}]});
    let bare = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let full =
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret"});
    let replayed = |last: &Value| {
        let done = |item| json!({"type": "response.output_item.done", "item": item});
        let completed =
            json!({"type": "response.completed", "response": {"output": [last, message]}});
        let mut transcript = begin(GPT);
        transcript.push_reply(&events(GPT, &[done(&bare), done(&message), completed]).unwrap());
        body(&transcript)["input"].as_array().unwrap()[1..3].to_vec()
    };
    assert_eq!(replayed(&full), [full.clone(), message.clone()]);
    assert_eq!(
        replayed(&bare)[0],
        json!({"type": "message", "role": "assistant", "content": "Hi."})
    );
}

#[test]
fn responses_without_indexes_or_item_ids_are_read() {
    let item = |arguments| json!({"type": "function_call", "call_id": "fc_1", "name": "exec", "arguments": arguments});
    let reply = events(
        GPT,
        &[
            json!({"type": "response.output_item.added", "item": item("")}),
            json!({"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": "{\"a"}),
            json!({"type": "response.output_item.done", "item": item("{\"a")}),
            json!({"type": "response.completed", "response": {"status": "completed", "output": [item("{\"a")]}}),
        ],
    );
    assert_eq!(calls(&reply.unwrap()), [["fc_1", "exec", "{\"a"]]);
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    for (name, body) in [
        (
            CLAUDE,
            json!({"type": "message", "content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}),
        ),
        (
            GPT,
            json!({"object": "response", "error": null, "output": [{"type": "message", "content": [{"text": "Hi."}]}]}),
        ),
        (
            CHAT,
            json!({"choices": [{"delta": {"content": ""}, "message": {"content": "Hi."}, "finish_reason": "stop"}]}),
        ),
        (
            GEMINI,
            json!([{"candidates": [{"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}]}]),
        ),
    ] {
        assert_eq!(
            decode(&model(name), format!("{body:#}").as_bytes().chunks(7)).0.unwrap().text(),
            "Hi.",
            "{name}"
        );
    }
}

#[test]
fn an_endless_reply_is_refused() {
    let text =
        format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "x".repeat(1 << 16)}}]}));
    let block =
        format!("data: {}\n\n", json!({"type": "content_block_start", "content_block": {}}));
    for (name, chunk) in [(CHAT, text), (CLAUDE, block), (GPT, "x".repeat(1 << 20))] {
        let failure =
            decode(&model(name), std::iter::repeat_n(chunk.as_bytes(), 3000)).0.unwrap_err();
        assert_eq!((&*failure.code, failure.kind), ("reply_too_large", FailureKind::Fatal));
    }
}

#[test]
fn events_with_values_of_the_wrong_type_cause_no_panic_and_no_invalid_request() {
    fn scramble(value: &mut Value, random: &mut fastrand::Rng) {
        match value {
            _ if random.u8(..25) == 0 => {
                *value = [
                    json!(null),
                    json!(u64::MAX),
                    json!(-1),
                    json!("é"),
                    json!([]),
                    json!([1]),
                    json!({}),
                ][random.usize(..7)]
                .clone();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| scramble(item, random)),
            Value::Object(fields) => fields.values_mut().for_each(|field| scramble(field, random)),
            _ => {}
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for name in [CLAUDE, GPT, CHAT, GEMINI, "openrouter/anthropic/claude-opus-5.5"] {
        let start = begin(name);
        let sound = String::from_utf8(stream(&start, &rich_answer())).unwrap();
        let sound: Vec<Value> = sound
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
            .collect();
        for _ in 0..200 {
            let mut scrambled = sound.clone();
            scrambled.iter_mut().for_each(|event| scramble(event, &mut random));
            if let Ok(reply) = events(name, &scrambled) {
                let mut transcript = start.clone();
                transcript.push_reply(&reply);
                assert!(body(&transcript).is_object());
            }
        }
    }
}

#[test]
fn a_refusal_keeps_what_the_provider_said_of_it() {
    let said = |name, event| events(name, &[event]).unwrap().refusal.unwrap();
    let claude = ask(&begin(CLAUDE), &Answer::text("No").filtered());
    assert_eq!(claude.refusal.unwrap(), "cyber: It could enable harm.");
    let feedback = json!({"blockReason": "SAFETY", "blockReasonMessage": "Not\nthis.",
        "safetyRatings": [{"category": "A"}, {"category": "B", "blocked": true}]});
    assert_eq!(said(GEMINI, json!({"promptFeedback": feedback})), "SAFETY: B: Not this.");
    let results = json!({"hate": {"filtered": false}, "violence": {"filtered": true}});
    let choice = json!({"finish_reason": "content_filter", "content_filter_results": results});
    assert_eq!(said(CHAT, json!({"choices": [choice]})), "content_filter: violence");
    for name in EACH_API {
        assert_eq!(ask(&begin(name), &Answer::text("Yes")).refusal, None);
    }
}
