//! Ollama drops the start of a prompt that is too long for its window, and says nothing. So it is asked first.

use std::time::Duration;

use outboard_api::ErrorCode;
use outboard_models::{Api, Failure, FailureKind, Model};
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};

use crate::endpoint::{Endpoint, Route};
use crate::key::Key;
use crate::send::{MAX_REMEMBERED_MODELS, Outgoing, Rejection, read_body, unreachable};

/// What Ollama gives a model on a machine with under 24 GiB of VRAM.
const SMALLEST_DEFAULT: u32 = 4096;
/// With less, instructions and tools leave enough for only a few steps between compactions.
const MIN_USEFUL_WINDOW: u32 = 16_384;
const LEAST_OUTPUT: u64 = 16;
const TOKENS_PER_IMAGE: usize = 768;
const MAX_ANSWER_BYTES: usize = 4 << 20;
const HOW_TO_RAISE: &str = "start Ollama with OLLAMA_CONTEXT_LENGTH=65536, or raise the context \
                            length in its app's settings or `num_ctx` in the model's Modelfile";

pub(crate) struct Ollama<'a> {
    pub endpoint: &'a Endpoint,
    pub route: &'a Route,
    pub model: &'a Model,
    pub key: Option<&'a Key>,
}

impl Ollama<'_> {
    /// Refuses a prompt that would be cut, and lowers an output limit that would run past the window.
    pub(crate) async fn fit(&self, request: &mut Outgoing) -> Result<(), Rejection> {
        let Some(window) = self.window().await? else { return Ok(()) };
        let Ok(mut body) = serde_json::from_slice::<Value>(&request.body.concat()) else {
            return Ok(());
        };
        let (bytes, window_tokens) = (json_size(&body) as u64, u64::from(window));
        let mut tokens = bytes / 4;
        // No token is shorter than a byte, so only a prompt in between needs counting.
        if tokens < window_tokens && bytes > window_tokens && self.model.api == Api::Chat {
            tokens = tokens.max(self.count(&body).await?);
        }
        let tokens_left = window_tokens.saturating_sub(tokens);
        if tokens_left < LEAST_OUTPUT {
            let message = format!(
                "the prompt is too long for {}, which Ollama runs with a context window of \
                 {window} tokens; {HOW_TO_RAISE}",
                self.model.name()
            );
            let kind = FailureKind::Overflow { window: Some(window) };
            let failure = Failure { kind, code: ErrorCode::ContextOverflow.into(), message };
            return Err(Rejection { failure, status: StatusCode::BAD_REQUEST, body: None });
        }
        let mut limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"].into_iter();
        if let Some(limit) =
            limits.find(|name| body[name].as_u64().is_some_and(|it| it > tokens_left))
        {
            body[limit] = tokens_left.into();
            request.body = vec![body.to_string().into()];
        }
        Ok(())
    }

    /// The window that the model runs with, for which it is loaded. `None` where Ollama does not run it.
    pub(crate) async fn window(&self) -> Result<Option<u32>, Failure> {
        let loaded = self.json(self.get("ps")).await?.filter(|it| it["models"].is_array());
        let Some(loaded) = loaded else { return Ok(None) };
        if let Some(window) = self.note_window(&loaded) {
            return Ok(Some(window));
        }
        let name = json!({"model": self.model.id, "stream": false});
        let shown = self.json(self.post("show", &name)).await?;
        let is_remote = shown.as_ref().is_some_and(|it| it["remote_host"].is_string());
        if is_remote || self.model.id.ends_with("cloud") {
            return Ok(None);
        }
        // With no prompt, this only loads the model. Only then is the window known.
        let loading = self.send(self.post("generate", &name)).await?;
        let is_unknown = matches!(loading.status().as_u16(), 404 | 405 | 501);
        if is_unknown && shown.is_none() {
            // The request itself will be told that there is no such model.
            return Ok(None);
        } else if !is_unknown && !loading.status().is_success() {
            return Err(self.endpoint.read_rejection(self.model, loading).await.failure);
        }
        read_json(loading).await;
        self.note_window(&self.json(self.get("ps")).await?.unwrap_or_default());
        // Another model may have taken its place already, and an older Ollama does not tell.
        let noted = self.endpoint.windows.lock().get(&self.model.id).copied();
        let shown = shown.unwrap_or_default();
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        let set = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
        Ok(Some(noted.or(set).or(self.endpoint.stated_window).unwrap_or(SMALLEST_DEFAULT)))
    }

    /// Learns the window if the model happens to be loaded, and gives up soon.
    pub(crate) async fn learn_window_if_loaded(&self) {
        if let Ok(Some(loaded)) = self.json(self.get("ps").timeout(Duration::from_secs(1))).await {
            self.note_window(&loaded);
        }
    }

    pub(crate) fn warning(&self, window: u32) -> Option<String> {
        let id = &self.model.id;
        let problem = format!("Ollama runs {id} with a context window of only {window} tokens");
        (window < MIN_USEFUL_WINDOW).then(|| format!("{problem}; {HOW_TO_RAISE}"))
    }

    fn note_window(&self, loaded: &Value) -> Option<u32> {
        let plain = |name: &str| {
            let name = name.trim_start_matches("registry.ollama.ai/");
            name.trim_start_matches("library/").trim_end_matches(":latest").to_lowercase()
        };
        let is_ours = |entry: &&Value| {
            let mut names = ["model", "name"].into_iter().filter_map(|key| entry[key].as_str());
            names.any(|name| plain(name) == plain(&self.model.id))
        };
        let window =
            loaded["models"].as_array()?.iter().find(is_ours)?["context_length"].as_u64()?;
        let window = u32::try_from(window).ok().filter(|window| *window > 0)?;
        let mut windows = self.endpoint.windows.lock();
        if windows.len() < MAX_REMEMBERED_MODELS
            && windows.insert(self.model.id.clone(), window) != Some(window)
            && let Some(warning) = self.warning(window)
        {
            tracing::warn!("{warning}");
        }
        Some(window)
    }

    /// The prompt's tokens: `u64::MAX` if it does not fit, and 0 if Ollama does not say.
    ///
    /// Only Ollama's own API can be told not to cut. It keeps what it computes here for the request that follows.
    async fn count(&self, request: &Value) -> Result<u64, Failure> {
        let messages = request["messages"].as_array().into_iter().flatten().map(native_message);
        let probe = json!({
            "model": self.model.id, "messages": Vec::from_iter(messages), "tools": request["tools"],
            "stream": false, "truncate": false, "options": {"num_predict": 1},
        });
        let response = self.send(self.post("chat", &probe)).await?;
        if response.status().is_success() {
            let answer = read_json(response).await.unwrap_or_default();
            return Ok(answer["prompt_eval_count"].as_u64().unwrap_or(0));
        }
        let rejection = self.endpoint.read_rejection(self.model, response).await;
        let overflows = matches!(rejection.failure.kind, FailureKind::Overflow { .. });
        Ok(if overflows { u64::MAX } else { 0 })
    }

    fn get(&self, operation: &str) -> RequestBuilder {
        self.route.client.get(self.url(operation))
    }

    fn post(&self, operation: &str, body: &Value) -> RequestBuilder {
        self.route.client.post(self.url(operation)).json(body)
    }

    fn url(&self, operation: &str) -> reqwest::Url {
        let mut url = self.route.base_url.clone();
        let root = self.route.base_url.path().trim_end_matches('/').trim_end_matches("/v1");
        url.set_path(&format!("{root}/api/{operation}"));
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let headers = self.endpoint.authorize(HeaderMap::new(), self.model.api, self.key);
        request.headers(headers).send().await.map_err(|cause| unreachable(&self.route.host, cause))
    }

    /// `None` if it is refused, as by a proxy that passes on only the compatible API.
    async fn json(&self, request: RequestBuilder) -> Result<Option<Value>, Failure> {
        let response = self.send(request).await?;
        Ok(if response.status().is_success() { read_json(response).await } else { None })
    }
}

async fn read_json(mut response: Response) -> Option<Value> {
    serde_json::from_slice(&read_body(&mut response, MAX_ANSWER_BYTES).await).ok()
}

/// About the length of `value` as JSON, with each image as the text of as many tokens.
fn json_size(value: &Value) -> usize {
    match value {
        Value::Object(_) if value["type"].as_str().is_some_and(|it| it.contains("image")) => {
            4 * TOKENS_PER_IMAGE
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| name.len() + 4 + json_size(it)).sum()
        }
        Value::Array(items) => items.iter().map(|item| json_size(item) + 3).sum(),
        Value::String(text) => text.len() + 2,
        _ => 4,
    }
}

/// A message of Chat Completions, as `/api/chat` takes it.
fn native_message(message: &Value) -> Value {
    let parts = || message["content"].as_array().into_iter().flatten();
    let texts = message["content"].as_str().into_iter();
    let texts = Vec::from_iter(texts.chain(parts().filter_map(|part| part["text"].as_str())));
    let images = parts().filter_map(|part| part["image_url"]["url"].as_str()?.split(',').nth(1));
    let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| {
        let arguments = call["function"]["arguments"].as_str().unwrap_or_default();
        let arguments = serde_json::from_str::<Value>(arguments).unwrap_or_default();
        json!({"id": call["id"], "function": {"name": call["function"]["name"], "arguments": arguments}})
    });
    json!({
        "role": message["role"], "content": texts.join("\n"), "thinking": message["reasoning"],
        "images": Vec::from_iter(images), "tool_calls": Vec::from_iter(calls),
        "tool_call_id": message["tool_call_id"],
    })
}
