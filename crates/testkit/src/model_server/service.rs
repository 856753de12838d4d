//! One request: check it, note it, ask the script.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::ollama::Ollama;
use super::playback::play;
use super::{ModelServerBuilder, Request, account};
use crate::rules::{Ledger, api_at, respond};
use crate::{Api, Refusal, Script, listener};

pub(super) struct Service {
    settings: ModelServerBuilder,
    script: Box<dyn Script>,
    ledger: Mutex<Ledger>,
    ollama: Option<Ollama>,
    log: watch::Sender<Log>,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) requests: Vec<Request>,
    pub(super) last: Option<Request>,
    pub(super) accepted: usize,
    pub(super) refusals: Vec<Refusal>,
    pub(super) rewrites: Vec<usize>,
    pub(super) dropped_reasoning: usize,
    pub(super) hangups: usize,
}

impl Service {
    pub(super) fn new(
        settings: ModelServerBuilder,
        script: Box<dyn Script>,
        log: watch::Sender<Log>,
    ) -> Self {
        let ollama = settings.ollama_window.map(Ollama::new);
        Self { settings, script, ledger: Mutex::default(), ollama, log }
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        request: listener::Request,
    ) -> io::Result<listener::Response> {
        if let Some(ollama) = &self.ollama
            && let Some(operation) = request.uri().path().strip_prefix("/api/")
        {
            let (status, body) =
                ollama.answer(request.method().as_str(), operation, request.body());
            return listener::whole(hyper::Response::builder().status(status), body.to_string());
        }
        let api = api_at(request.uri().path()).unwrap_or(Api::Chat);
        let scripted = self.accept(api, request).and_then(|request| {
            let answer = catch_unwind(AssertUnwindSafe(|| self.script.answer(&request)));
            let answer = answer.map_err(|_| "the test's script panicked: see its output")?;
            Ok((respond(&request, &answer), answer.for_attempt(request.attempt).clone()))
        });
        match scripted {
            Ok((response, answer)) => play(response, answer, self.log.clone()).await,
            Err(refusal) => {
                let head = hyper::Response::builder()
                    .status(refusal.status)
                    .header("content-type", "application/json");
                let body = refusal.response(api).body();
                self.log.send_modify(|log| log.refusals.push(refusal));
                listener::whole(head, body)
            }
        }
    }

    fn accept(&self, api: Api, request: listener::Request) -> Result<Request, Refusal> {
        let (head, body) = request.into_parts();
        let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        let routed = match head.uri.path() {
            "/v1/messages" | "/v1/responses" | "/v1/chat/completions" => true,
            "/anthropic/v1/messages" | "/openai/v1/responses" | "/openai/v1/chat/completions" => {
                true
            }
            other => match other.split('/').collect::<Vec<_>>()[1..] {
                ["v1" | "v1beta", "models", ..] => true,
                [
                    "v1" | "v1beta1",
                    "projects",
                    _,
                    "locations",
                    _,
                    "publishers",
                    maker,
                    "models",
                    _,
                ] => maker == if api == Api::Messages { "anthropic" } else { "google" },
                _ => false,
            },
        };
        if !routed || head.method != "POST" {
            return Err(Refusal::new(
                404,
                "not_found",
                format!("Unknown request URL: {} {path}", head.method),
            ));
        }
        if !head
            .headers
            .get("content-type")
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"))
        {
            return Err("content-type: must be application/json".into());
        }
        let headers = head.headers.iter();
        let headers: Vec<(String, String)> = headers
            .map(|(name, value)| {
                (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
            })
            .collect();
        let mut conversation = self.settings.rules.check(api, &path, &headers, &body)?;
        self.ledger.lock().note(&mut conversation);
        let request = Request { path, headers, body, conversation: Arc::new(conversation) };
        account::check(&self.settings.account, &request)?;
        if self.ollama.as_ref().is_some_and(|ollama| ollama.would_cut(&request.json())) {
            self.log.send_modify(|log| log.refusals.push("Ollama cut the prompt silently".into()));
        }
        self.log.send_modify(|log| {
            if log.last.replace(request.clone()).is_some_and(|before| !request.extends(&before)) {
                log.rewrites.push(log.accepted);
            }
            log.accepted += 1;
            log.dropped_reasoning += request.dropped_reasoning;
            log.requests.extend(self.settings.keep_requests.then(|| request.clone()));
        });
        Ok(request)
    }
}
