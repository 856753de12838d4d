//! Sessions in a server, through its HTTP API.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use outboard::sandbox::SandboxConfig;
use outboard::{
    Error, ErrorKind, Event, EventRange, Message, ModelInfo, NewSession, Page, SessionFilter,
    SessionInfo, SessionUpdate,
};
use reqwest::{Method, RequestBuilder};
use serde_json::{Map, Value, json};

use super::http::Http;
use super::sandboxes::{self, Handle, Sandboxes};
use super::{AgentSummary, Answer, Client, Feed, stream};

pub(super) struct Remote(pub(super) Http);

#[async_trait]
impl Client for Remote {
    async fn create(&self, new: NewSession) -> Result<String, Error> {
        let mut body = set_fields(json!({
            "agent": new.base,
            "title": new.title,
            "metadata": new.metadata,
            "message": new.message.map(message_body),
        }));
        let agent = serde_json::to_value(new.agent);
        body.extend(set_fields(
            agent.map_err(|e| Error::new(ErrorKind::Invalid, "invalid_input", e.to_string()))?,
        ));
        self.0.text_field(self.0.request(Method::POST, &["sessions"]).json(&body), "id").await
    }

    async fn list(&self, filter: SessionFilter) -> Result<Page<SessionInfo>, Error> {
        let mut query = set_fields(json!({
            "status": filter.status,
            "parent": filter.parent,
            "roots_only": filter.roots_only.then_some(true),
            "last_turn": filter.last_turn,
            "created_after": filter.created_after,
            "after": filter.after,
            "limit": filter.limit,
        }));
        query.extend(
            filter
                .metadata
                .into_iter()
                .map(|(key, value)| (format!("metadata.{key}"), value.into())),
        );
        self.0.json(self.0.request(Method::GET, &["sessions"]).query(&query)).await
    }

    async fn info(&self, id: &str) -> Result<SessionInfo, Error> {
        self.0.json(self.0.request(Method::GET, &["sessions", id])).await
    }

    async fn agent(&self, id: &str) -> Result<AgentSummary, Error> {
        self.0.json(self.0.request(Method::GET, &["sessions", id, "agent"])).await
    }

    async fn update(&self, id: &str, update: SessionUpdate) -> Result<(), Error> {
        let mut limits = json!(update.limits.unwrap_or_default());
        for (name, is_cleared) in [
            ("steps_per_turn", update.clear_steps_per_turn),
            ("seconds_per_turn", update.clear_seconds_per_turn),
            ("usd_per_session", update.clear_usd_per_session),
            ("retry_seconds", update.clear_retry_seconds),
        ] {
            if is_cleared && limits.get(name).is_none() {
                limits[name] = Value::Null;
            }
        }
        let body = set_fields(json!({
            "title": update.title,
            "metadata": update.metadata,
            "limits": limits,
            "approval": update.approval,
            "repo": update.repo_token.map(|token| json!({"token": token})),
            "sandbox": Some(update.sandbox).filter(|sandbox| *sandbox != Default::default()),
        }));
        self.0.bytes(self.0.request(Method::PATCH, &["sessions", id]).json(&body)).await.map(drop)
    }

    async fn send(&self, id: &str, message: Message) -> Result<String, Error> {
        self.0.text_field(self.post(id, "messages").json(&message_body(message)), "id").await
    }

    async fn answer(&self, id: &str, call: &str, answer: Answer) -> Result<(), Error> {
        let body = set_fields(match answer {
            Answer::Approve => json!({"approve": true}),
            Answer::Deny(reason) => json!({"approve": false, "reason": reason}),
            Answer::Error(text) => json!({"output": text, "is_error": true}),
        });
        let request = self.0.request(Method::POST, &["sessions", id, "calls", call]);
        self.0.bytes(request.json(&body)).await.map(drop)
    }

    async fn cancel(&self, id: &str) -> Result<(), Error> {
        self.0.bytes(self.post(id, "cancel")).await.map(drop)
    }

    async fn compact(&self, id: &str) -> Result<(), Error> {
        self.0.bytes(self.post(id, "compact")).await.map(drop)
    }

    async fn resume(&self, id: &str) -> Result<(), Error> {
        self.0.bytes(self.post(id, "resume")).await.map(drop)
    }

    async fn events(
        &self,
        id: &str,
        which: EventRange,
        limit: usize,
    ) -> Result<Page<Event>, Error> {
        let request =
            self.0.request(Method::GET, &["sessions", id, "events"]).query(&[("limit", limit)]);
        let place = match which {
            EventRange::Before(seq) => ("before", seq),
            EventRange::After(seq) => ("after", seq),
            _ => {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "internal",
                    "an unknown range of events",
                ));
            }
        };
        self.0.json(request.query(&[place])).await
    }

    fn follow(&self, id: &str, after: u64) -> Feed {
        stream::follow(self.0.clone(), id.to_owned(), after)
    }

    async fn diff(&self, id: &str) -> Result<outboard::Diff, Error> {
        let request = self.0.request(Method::GET, &["sessions", id, "diff"]);
        self.0.bytes(request.query(&[("warn_ignored", true)])).await.map(outboard::Diff::from_bytes)
    }

    async fn push(
        &self,
        id: &str,
        branch: &str,
        message: Option<&str>,
    ) -> Result<outboard::Pushed, Error> {
        let body = set_fields(json!({"branch": branch, "message": message}));
        self.0.json(self.post(id, "push").json(&body)).await
    }

    async fn fork(&self, id: &str, sandbox: SandboxConfig) -> Result<SessionInfo, Error> {
        self.0.json(self.post(id, "fork").json(&json!({"sandbox": sandbox}))).await
    }

    async fn delete(&self, id: &str) -> Result<(), Error> {
        self.0.delete(&["sessions", id]).await
    }

    async fn sandbox(&self, id: &str) -> Result<Box<dyn Handle>, Error> {
        sandboxes::remote::Remote(self.0.clone()).get(&self.info(id).await?.sandbox.id).await
    }

    async fn models(&self) -> Result<Vec<ModelInfo>, Error> {
        self.0.all_pages(&["models"]).await
    }

    fn is_server(&self) -> bool {
        true
    }
}

impl Remote {
    fn post(&self, id: &str, action: &str) -> RequestBuilder {
        self.0.request(Method::POST, &["sessions", id, action])
    }
}

fn message_body(message: Message) -> Map<String, Value> {
    let images = message.images.iter().map(|image| json!({"data": BASE64_STANDARD.encode(image)}));
    set_fields(json!({
        "text": message.text,
        "attachments": images.collect::<Vec<_>>(),
        "when_busy": message.when_busy,
        "model": message.model,
        "effort": message.effort,
    }))
}

/// The fields of an object that are neither null nor empty tables.
fn set_fields(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
    fields
}
