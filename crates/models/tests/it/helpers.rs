//! Short ways to encode a request, have it judged, and decode an answer.

use outboard_models::{
    Api, Block, Call, Decoder, Delta, Effort, Failure, Image, Model, Provider, Reply, Request,
    RequestOptions, ToolSpec, Transcript, presets,
};
use outboard_testkit::{Answer, Conversation, rules};
use serde_json::{Value, json};

pub(crate) const CLAUDE: &str = "anthropic/claude-sonnet-5-6";
pub(crate) const GPT: &str = "openai/gpt-6.2-sol";
pub(crate) const CHAT: &str = "compat/unlisted";
pub(crate) const GEMINI: &str = "google/gemini-3.8-flash";
pub(crate) const EACH_API: [&str; 4] = [CLAUDE, GPT, CHAT, GEMINI];

pub(crate) const OPTIONS: RequestOptions =
    RequestOptions { max_output: 8000, effort: None, cache_key: "session" };

pub(crate) fn model(name: &str) -> Model {
    let (provider, id) = name.split_once('/').unwrap();
    presets().into_iter().find(|preset| preset.name == provider).unwrap().model(id)
}

pub(crate) fn tool(name: &str) -> ToolSpec {
    let input_schema = json!({"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]});
    ToolSpec { name: name.into(), description: "Runs a shell command.".into(), input_schema }
}

/// A conversation with one tool and one user message.
pub(crate) fn begin(name: &str) -> Transcript {
    let mut transcript = Transcript::new(&model(name), "Be brief.", &[tool("exec")]);
    transcript.push_user("Hello.", &[]);
    transcript
}

pub(crate) fn call(id: &str, arguments: &str) -> Block {
    Block::Call(Call::new(id, "exec", arguments))
}

pub(crate) fn picture() -> Image {
    let mut png = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(3, 2).write_to(&mut png, image::ImageFormat::Png).unwrap();
    Image::fit(png.get_ref()).unwrap()
}

pub(crate) fn text(request: &Request) -> String {
    assert_eq!(request.content_length(), request.body.concat().len());
    String::from_utf8(request.body.concat()).unwrap()
}

pub(crate) fn body(transcript: &Transcript) -> Value {
    body_with(transcript, None)
}

pub(crate) fn body_with(transcript: &Transcript, effort: Option<Effort>) -> Value {
    serde_json::from_str(&text(&transcript.request(&RequestOptions { effort, ..OPTIONS }))).unwrap()
}

pub(crate) fn judges_api(model: &Model) -> outboard_testkit::Api {
    match model.api {
        Api::Messages => outboard_testkit::Api::Messages,
        Api::Responses => outboard_testkit::Api::Responses,
        Api::Chat => outboard_testkit::Api::Chat,
        Api::Gemini => outboard_testkit::Api::Gemini,
    }
}

/// What the strict stand-in makes of the request, which it must accept with all its reasoning.
#[track_caller]
pub(crate) fn judge(model: &Model, request: &Request) -> Conversation {
    let mut all = presets().into_iter();
    let is_alike = |it: &Provider| it.dialect.cloud == model.dialect.cloud;
    let provider = all.find(is_alike).unwrap();
    let mut headers: Vec<_> =
        request.headers.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    headers.push(provider.auth_header(model.api, "dummy"));
    match rules::check(judges_api(model), &request.path, &headers, &request.body.concat()) {
        Ok(seen) if seen.dropped_reasoning == 0 => seen,
        verdict => panic!(
            "{}: {:?}\n{}",
            model.name(),
            verdict.map(|_| "reasoning was dropped"),
            text(request)
        ),
    }
}

#[track_caller]
pub(crate) fn accepted(transcript: &Transcript) -> Conversation {
    judge(transcript.model(), &transcript.request(&OPTIONS))
}

#[track_caller]
pub(crate) fn stream(transcript: &Transcript, answer: &Answer) -> Vec<u8> {
    rules::respond(&accepted(transcript), answer).body()
}

#[track_caller]
pub(crate) fn ask(transcript: &Transcript, answer: &Answer) -> Reply {
    decode(transcript.model(), [&stream(transcript, answer)[..]]).0.unwrap()
}

pub(crate) fn decode<'a>(
    model: &Model,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Result<Reply, Failure>, Vec<Delta>) {
    let (mut decoder, mut deltas) = (Decoder::new(model), Vec::new());
    let fed = chunks.into_iter().try_for_each(|chunk| decoder.feed(chunk, &mut deltas));
    (fed.and_then(|()| decoder.finish()), deltas)
}

pub(crate) fn events(name: &str, events: &[Value]) -> Result<Reply, Failure> {
    let stream: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    decode(&model(name), [stream.as_bytes()]).0
}

/// Id, name and arguments of each call.
pub(crate) fn calls(reply: &Reply) -> Vec<[&str; 3]> {
    reply.calls().map(|call| [&*call.wire_id, &*call.name, &*call.arguments]).collect()
}
