//! What the model APIs accept and how they answer, as pure functions.
//!
//! Model ids choose among the rules that differ between generations; an unknown id gets the newest.

mod chat;
mod fields;
mod gemini;
mod images;
mod ledger;
mod messages;
mod pairing;
pub(crate) mod prefix;
mod refusal;
mod response;
mod responses;

use serde_json::Value;

use crate::{Answer, Api, Conversation};
pub use ledger::Ledger;
pub use refusal::Refusal;
pub use response::{Response, respond};

/// Checks a request under the default [`Rules`]: any key, and no context window.
pub fn check(
    api: Api,
    path: &str,
    headers: &[(impl AsRef<str>, impl AsRef<str>)],
    body: &[u8],
) -> Result<Conversation, Refusal> {
    Rules::default().check(api, path, headers, body)
}

/// The body of the response. [`respond`] also gives its status and headers.
pub fn render(api: Api, request: &Conversation, answer: &Answer) -> Vec<u8> {
    assert_eq!(api, request.api, "the request came through another API");
    respond(request, answer).body()
}

/// The settings of a provider.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Which keys it takes.
    pub key: Key,
    /// It refuses a prompt that, together with its output limit, has more tokens than this.
    pub context_window: Option<u64>,
}

/// Which keys a provider takes.
#[derive(Clone, Debug, Default)]
pub enum Key {
    /// Any that is not empty, in the API's header.
    #[default]
    Any,
    /// Only this one.
    Only(String),
    /// It asks for none.
    Optional,
}

type Checked<T = ()> = Result<T, Refusal>;

const MAX_REQUEST_BYTES: usize = 32 << 20;

struct Headers<'a>(Vec<(&'a str, &'a str)>);

impl Rules {
    /// Accepts a request or refuses it as the real API would. `path` may lack the part that belongs to the base URL.
    pub fn check(
        &self,
        api: Api,
        path: &str,
        headers: &[(impl AsRef<str>, impl AsRef<str>)],
        body: &[u8],
    ) -> Result<Conversation, Refusal> {
        let headers =
            Headers(headers.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect());
        if api_at(path) != Some(api) {
            return Err(Refusal::new(
                404,
                "not_found",
                format!("Unknown request URL: POST {path}"),
            ));
        }
        self.check_key(api, path, &headers)?;
        if body.len() > MAX_REQUEST_BYTES {
            return Err(Refusal::new(
                413,
                "request_too_large",
                "Request exceeds the maximum allowed number of bytes.",
            ));
        }
        let body: Value = serde_json::from_slice(body)
            .map_err(|error| format!("The request body is not valid JSON: {error}"))?;
        let conversation = match api {
            Api::Messages if is_vertex(path) => check_claude_on_vertex(path, headers, body),
            Api::Messages => messages::check(&headers, &body),
            Api::Responses => responses::check(&body),
            Api::Chat => chat::check(&body),
            Api::Gemini => gemini::check(path, body),
        }?;
        let (input, output) = (conversation.input_tokens(), conversation.max_output.unwrap_or(0));
        match self.context_window {
            Some(window) if input.saturating_add(output) > window => {
                Err(Refusal::overflow(api, input, output, window))
            }
            _ => Ok(conversation),
        }
    }

    fn check_key(&self, api: Api, path: &str, headers: &Headers) -> Checked {
        let bearer = headers.get("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let given = match api {
            _ if is_vertex(path) => bearer,
            Api::Responses | Api::Chat if path.starts_with("/openai/") => {
                headers.get("api-key").or(bearer)
            }
            Api::Messages => headers.get("x-api-key").or(bearer),
            Api::Responses | Api::Chat => bearer,
            Api::Gemini => headers.get("x-goog-api-key"),
        };
        let accepted = match &self.key {
            Key::Any => given.is_some_and(|key| !key.is_empty()),
            Key::Only(key) => given == Some(key),
            Key::Optional => true,
        };
        match api {
            _ if accepted => Ok(()),
            Api::Gemini if !is_vertex(path) => Err(Refusal::new(
                400,
                "invalid_api_key",
                "API key not valid. Please pass a valid API key.",
            )),
            _ => Err(Refusal::for_status(401)),
        }
    }
}

/// The API that a path belongs to.
pub fn api_at(path: &str) -> Option<Api> {
    let route = path.split_once('?').map_or(path, |(route, _)| route);
    let endings = [
        ("/messages", Api::Messages),
        (":rawPredict", Api::Messages),
        (":streamRawPredict", Api::Messages),
        ("/responses", Api::Responses),
        ("/chat/completions", Api::Chat),
        (":streamGenerateContent", Api::Gemini),
    ];
    endings.into_iter().find(|(ending, _)| route.ends_with(ending)).map(|(_, api)| api)
}

fn is_vertex(path: &str) -> bool {
    path.contains("/publishers/")
}

/// Vertex has the model in the path and the version in the body.
fn check_claude_on_vertex(
    path: &str,
    mut headers: Headers,
    mut body: Value,
) -> Checked<Conversation> {
    let route = path.rsplit('/').next().and_then(|last| last.split_once(':'));
    let (model, method) = route.ok_or("the path names no model")?;
    if method.starts_with("stream") != (body["stream"] == true) {
        return Err(format!("stream: does not fit the method {method}").into());
    }
    let fields = body.as_object_mut().ok_or("the body must be an object")?;
    let version = match fields.shift_remove("anthropic_version").as_ref().and_then(Value::as_str) {
        Some("vertex-2023-10-16") => "2023-06-01",
        Some("2026-10-21") => "2026-10-21",
        _ => return Err("anthropic_version: Field required".into()),
    };
    if fields.insert("model".into(), model.into()).is_some() {
        return Err("model: Extra inputs are not permitted".into());
    }
    headers.0.insert(0, ("anthropic-version", version));
    messages::check(&headers, &body)
}

impl Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
    }
}

/// The version in a model's id: (4, 5) in `claude-haiku-4-5-20251001`, (6, 0) in `gpt-6-luna`.
pub(crate) fn version(model: &str) -> Option<(u32, u32)> {
    let number = |word: &str| word.parse().ok().filter(|number| *number < 100);
    let mut words = model.split(['-', '.', '@']).skip_while(|word| number(word).is_none());
    Some((number(words.next()?)?, words.next().and_then(number).unwrap_or(0)))
}
