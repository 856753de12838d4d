//! What callers send to a session.

use std::time::Duration;

use outboard_engine::{self as engine, Inbound};
use outboard_models::ToolResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::runtime::{Post, fit_image};
use crate::{Effort, Error};

const MAX_TEXT: usize = 4 << 20;
const MAX_IMAGES: usize = 20;
const MAX_IMAGE: usize = 20 << 20;

/// A user's message. A plain string is one too.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Sent to the model unchanged, but that known secrets are masked. At most 4 MiB.
    pub text: String,
    /// PNG, JPEG, GIF or WebP files: at most 20, of 20 MiB each. Large ones are shrunk.
    pub images: Vec<Vec<u8>>,
    /// What happens if a turn is open.
    pub when_busy: WhenBusy,
    /// The model from this message on. A change waits for a turn of its own.
    pub model: Option<String>,
    /// The effort from this message on. A change waits for a turn of its own.
    pub effort: Option<Effort>,
    /// Sending the same message with the same key again, within seven days, does nothing.
    pub idempotency_key: Option<String>,
    /// How long its first image may wait to be decoded. Only a server sets a limit.
    pub(crate) patience: Option<Duration>,
}

/// What becomes of a message that arrives during a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WhenBusy {
    /// It joins that turn before the next model call.
    #[default]
    Steer,
    /// It starts a turn of its own afterwards.
    Queue,
    /// It is refused.
    Reject,
}

/// The answer to a waiting call.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer(pub(super) engine::Answer);

impl Message {
    /// A message of `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds an image file.
    #[must_use]
    pub fn image(mut self, file: impl Into<Vec<u8>>) -> Self {
        self.images.push(file.into());
        self
    }

    /// Sets what happens if a turn is open.
    #[must_use]
    pub fn when_busy(self, when_busy: WhenBusy) -> Self {
        Self { when_busy, ..self }
    }

    /// Changes the session's model.
    #[must_use]
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Changes the session's effort.
    #[must_use]
    pub fn effort(self, effort: Effort) -> Self {
        Self { effort: Some(effort), ..self }
    }

    /// Makes it safe to send again.
    #[must_use]
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    /// Tells this message from any other.
    pub(super) fn fingerprint(&self) -> String {
        let options = serde_json::json!([self.when_busy, self.model, self.effort]).to_string();
        let images = self.images.iter().map(Vec::as_slice);
        let parts: Vec<_> =
            [options.as_bytes(), self.text.as_bytes()].into_iter().chain(images).collect();
        crate::idempotency::digest(&parts)
    }

    /// Comes before all that copies or searches its text.
    pub(crate) fn check_length(&self) -> Result<(), Error> {
        Error::check_size("the message", self.text.len(), MAX_TEXT, "bytes")
    }

    /// Checks it now, because what a provider refuses would stay in the conversation.
    pub(super) async fn into_post(self, backend: &Backend) -> Result<Post, Error> {
        self.check_length()?;
        Error::check_size("the message", self.images.len(), MAX_IMAGES, "attachments")?;
        if self.text.trim().is_empty() && self.images.is_empty() {
            return Err(Error::invalid("the message is empty; give it some text or an attachment"));
        }
        let model =
            self.model.as_deref().map(|name| backend.providers.resolve(Some(name))).transpose()?;
        let mut images = Vec::new();
        for (number, file) in (1..).zip(self.images) {
            Error::check_size(&format!("attachment {number}"), file.len(), MAX_IMAGE, "bytes")?;
            images.push(
                fit_image(file, self.patience.filter(|_| number == 1))
                    .await?
                    .map_err(|why| Error::invalid(format!("attachment {number}: {why}")))?,
            );
        }
        let when_busy = if self.when_busy == WhenBusy::Queue {
            engine::WhenBusy::Queue
        } else {
            engine::WhenBusy::Steer
        };
        let message = Inbound::Message {
            text: self.text,
            images,
            when_busy,
            model,
            effort: self.effort.map(Effort::level),
        };
        Ok(Post { only_if_idle: self.when_busy == WhenBusy::Reject, ..Post::new(message) })
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl Answer {
    /// Lets a call that waits for approval run.
    pub fn approve() -> Self {
        Self(engine::Answer::Approve)
    }

    /// Refuses it. The model is told the reason, if there is one.
    pub fn deny(reason: Option<&str>) -> Self {
        Self(engine::Answer::Deny { reason: reason.map(outboard_tools::clip) })
    }

    /// The result of a client tool. The middle of a long one is cut out.
    pub fn output(text: impl AsRef<str>) -> Self {
        Self(engine::Answer::Result(ToolResult::text(outboard_tools::clip(text))))
    }

    /// The failure of a client tool.
    pub fn error(text: impl AsRef<str>) -> Self {
        Self(engine::Answer::Result(ToolResult::error(outboard_tools::clip(text))))
    }
}
