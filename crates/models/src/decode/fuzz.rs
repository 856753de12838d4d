//! Whatever a provider, or something that poses as one, may send.

use std::sync::LazyLock;

use outboard_fuzz::{Target, fields, pieces};
use outboard_testkit::rules;
use serde_json::{Value, json};

use super::{Decoder, Delta};
use crate::{
    Api, Failure, Model, Provider, Reply, RequestOptions, ToolSpec, Transcript, Usage, presets,
};

fn provider(api: Api) -> &'static (Provider, Model) {
    static ALL: LazyLock<Vec<(Provider, Model)>> = LazyLock::new(|| {
        let with_model = |provider: Provider| (provider.clone(), provider.model("unlisted"));
        presets().into_iter().map(with_model).collect()
    });
    ALL.iter().find(|(provider, _)| provider.api == api).unwrap()
}

fn decode<'a>(
    api: Api,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Result<Reply, Failure>, Vec<Delta>, Usage) {
    let (mut decoder, mut deltas) = (Decoder::new(&provider(api).1), Vec::new());
    let fed = chunks.into_iter().try_for_each(|chunk| decoder.feed(chunk, &mut deltas));
    let usage = decoder.usage();
    (fed.and_then(|()| decoder.finish()), deltas, usage)
}

fn check(api: Api, body: &[u8]) {
    let whole = decode(api, [body]);
    assert_eq!(decode(api, pieces(body)), whole);
    let reply = match whole.0 {
        Ok(reply) => reply,
        Err(failure) => return assert_fit_to_show(&failure),
    };
    let stored = serde_json::to_string(&reply).unwrap();
    assert!(stored.len() < 500 + 16 * body.len());
    assert_eq!(serde_json::from_str::<Reply>(&stored).unwrap(), reply);

    let replayed = request_after(api, &reply);
    assert!(serde_json::from_slice::<Value>(&replayed.body.concat()).unwrap().is_object());
    // The stand-in refuses reasoning that it did not sign, so it judges the reply as another model's.
    let request = request_after(api, &Reply { model: "another/model".into(), ..reply });
    let headers = request.headers.iter().map(|(name, value)| (name.to_string(), value.clone()));
    let headers: Vec<_> = headers.chain([provider(api).0.auth_header(api, "dummy")]).collect();
    let judged = rules::api_at(&request.path).unwrap();
    rules::check(judged, &request.path, &headers, &request.body.concat()).unwrap();
}

fn request_after(api: Api, reply: &Reply) -> crate::Request {
    let tool =
        ToolSpec { name: "exec".into(), description: "Runs.".into(), input_schema: json!({}) };
    let mut transcript = Transcript::new(&provider(api).1, "", &[tool]);
    transcript.push_user("Hello.", &[]);
    transcript.push_reply(reply);
    transcript.request(&RequestOptions { max_output: 8000, effort: None, cache_key: "a" })
}

fn assert_fit_to_show(failure: &Failure) {
    assert!(failure.message.len() < 1000 && !failure.message.contains(char::is_control));
}

/// Each line of `events` is an event. `whole` is the body of a server that does not stream.
fn streams(events: &str, whole: &str, source: &str) -> Target {
    let stream: String = events.lines().map(|line| format!("data: {}\n\n", line.trim())).collect();
    let failure = "event: error\ndata: {\"error\":{\"message\":\"overloaded\",\"code\":529}}\n\n";
    Target::new([&stream, &stream, whole, failure]).words_in(source).rounds(400)
}

#[test]
fn a_stream_of_messages_reads_alike_in_any_pieces_and_can_be_sent_back() {
    let events = r#"{"type":"message_start","message":{"usage":{"input_tokens":7}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"界"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"s"}}
        {"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"é"}}
        {"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"a","name":"exec","input":{}}}
        {"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{\"a\":1}"}}
        {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":3}}
        {"type":"message_stop"}"#;
    let whole = r#"{"type":"message","content":[{"type":"text","text":"a"},{"type":"tool_use","id":"a","name":"exec","input":{"a":1}}],"stop_reason":"end_turn"}"#;
    streams(events, whole, include_str!("messages.rs")).run(|body| check(Api::Messages, body));
}

#[test]
fn a_stream_of_responses_reads_alike_in_any_pieces_and_can_be_sent_back() {
    let events = r#"{"type":"response.output_item.added","output_index":0,"item":{"type":"reasoning","id":"r"}}
        {"type":"response.reasoning_summary_text.delta","output_index":0,"delta":"界"}
        {"type":"response.output_item.done","output_index":0,"item":{"type":"reasoning","id":"r","summary":[{"text":"界"}],"encrypted_content":"e"}}
        {"type":"response.output_text.delta","output_index":1,"delta":"é"}
        {"type":"response.output_item.added","output_index":2,"item":{"type":"function_call","call_id":"a","name":"exec","status":"in_progress"}}
        {"type":"response.function_call_arguments.delta","output_index":2,"item_id":"a","delta":"{\"a\":1}"}
        {"type":"response.completed","response":{"output":[{"type":"reasoning"}],"usage":{"input_tokens":7,"input_tokens_details":{"cached_tokens":2}}}}"#;
    let whole = r#"{"object":"response","status":"incomplete","output":[{"type":"message","phase":"commentary","content":[{"type":"output_text","text":"a"}]}]}"#;
    streams(events, whole, include_str!("responses.rs")).run(|body| check(Api::Responses, body));
}

#[test]
fn a_stream_of_chat_completions_reads_alike_in_any_pieces_and_can_be_sent_back() {
    let events = r#"{"choices":[{"delta":{"role":"assistant","reasoning_content":"界"}}]}
        {"choices":[{"delta":{"reasoning_details":[{"type":"reasoning.text","index":0,"text":"a"}]}}]}
        {"choices":[{"delta":{"content":"é"}}]}
        {"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"exec","arguments":"{\"a\""}}]}}]}
        {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]}}]}
        {"choices":[{"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":7,"total_tokens":9}}
        [DONE]"#;
    let whole = r#"{"choices":[{"message":{"content":[{"thinking":[{"text":"a"}],"text":"b"}]},"finish_reason":"stop"}]}"#;
    streams(events, whole, include_str!("chat.rs")).run(|body| check(Api::Chat, body));
}

#[test]
fn a_stream_of_gemini_reads_alike_in_any_pieces_and_can_be_sent_back() {
    let events = r#"{"candidates":[{"content":{"parts":[{"text":"界","thought":true},{"text":"é"}]}}]}
        {"candidates":[{"content":{"parts":[{"functionCall":{"name":"exec","args":{"a":1}},"thoughtSignature":"s"}]}}]}
        {"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":7}}"#;
    let whole =
        r#"[{"candidates":[{"content":{"parts":[{"text":"a"}]},"finishReason":"MAX_TOKENS"}]}]"#;
    streams(events, whole, include_str!("gemini.rs")).run(|body| check(Api::Gemini, body));
}

#[test]
fn any_text_survives_any_framing() {
    Target::new(["a\r\ndata: é\n\n: 🦀\0", "[DONE]"]).rounds(400).run(|input| {
        let text = String::from_utf8_lossy(input);
        let mut body = String::from(if input.len() % 2 == 0 { "\u{feff}" } else { "" });
        for word in text.split_inclusive(['a', 'e', ' ']).take(20) {
            let style = word.bytes().map(usize::from).sum::<usize>();
            let before =
                ["", ": ping\n", "id: 1\nretry: 5\n", "event: message\n", "data: ping\n\n"];
            let (before, space) = (before[style % 5], if style % 2 == 0 { " " } else { "" });
            let delta = json!({"delta": {"content": word}});
            let event = format!("{before}data:{space}{{\"choices\":\ndata:[{delta}]}}\n\n");
            body += &event.replace('\n', ["\n", "\r\n", "\r"][style % 3]);
        }
        body += "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}";
        let sent: String = text.split_inclusive(['a', 'e', ' ']).take(20).collect();
        assert_eq!(decode(Api::Chat, pieces(body.as_bytes())).0.unwrap().text(), sent);
    });
}

#[test]
fn any_error_becomes_one_short_line_and_a_bounded_wait() {
    let seeds = [
        r#"429|1.5|{"error":{"message":"rate limit","details":[{"retryDelay":"3s"}],"metadata":{"raw":"a"}}}"#,
        r#"400||data: [{"error":{"code":"400","message":"prompt is too long: 9 > 8,000 maximum"}}]"#,
        "502|Fri, 25 Dec 2026 17:00:00 GMT|<html><TITLE>Bad é</title><h1>",
    ];
    Target::new(seeds).words_in(include_str!("../failure/report.rs")).run(|input| {
        let [status, wait, body] = fields(input);
        let status = String::from_utf8_lossy(status).parse().unwrap_or(500);
        let headers = [("retry-after".into(), String::from_utf8_lossy(wait).into_owned())];
        let model = &provider(Api::Chat).1;
        assert_fit_to_show(&Failure::from_response(model, status, &headers, body, 1 << 40));
    });
}
