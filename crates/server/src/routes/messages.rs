//! Messages, answers to calls, and other commands for a session.

use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use outboard::{Answer, Effort, Message, Session, WhenBusy, input, unstable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::app::App;
use crate::error::{Result, invalid};
use crate::request::{IdempotencyKey, Json, SubId, present};
use crate::response::{ACCEPTED, Accepted, Reply};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A user's message. It needs text or an attachment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    /// Sent to the model unchanged. At most 4 MiB.
    text: Option<String>,
    /// At most 20 images, of 20 MiB each. Large ones are shrunk.
    attachments: Option<Vec<NewAttachment>>,
    /// What happens if a turn is open; `steer` by default.
    when_busy: Option<WhenBusy>,
    /// The model from this message on.
    model: Option<String>,
    /// The effort from this message on.
    effort: Option<Effort>,
}

/// A PNG, JPEG, GIF or WebP file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewAttachment {
    /// Its bytes in base64, or a `data:` URL.
    data: String,
    /// It must be an image's type; which one is read from the bytes.
    media_type: Option<String>,
}

/// A message, or just its text.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or an object with `text`")]
pub(super) enum FirstMessage {
    Text(String),
    // Read in a second step, since serde drops the errors of an untagged enum's variants.
    Object(#[schemars(with = "NewMessage")] serde_json::Map<String, Value>),
}

/// A message that is stored.
#[derive(Serialize, JsonSchema)]
pub(super) struct SentMessage {
    /// The `id` of its `user.message` event.
    id: String,
}

/// `approve` for a call that waits for approval, or `output` for a client tool.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CallAnswer {
    /// Whether it may run.
    approve: Option<bool>,
    /// What the model is told of a denial.
    reason: Option<String>,
    /// The tool's result. Anything but a string, null included, is given to the model as JSON.
    #[serde(default, deserialize_with = "present")]
    output: Option<Value>,
    /// Whether the tool failed.
    is_error: Option<bool>,
}

pub(super) async fn send(
    app: Arc<App>,
    session: Session,
    IdempotencyKey(key): IdempotencyKey,
    Json(body): Json<NewMessage>,
) -> Result<Accepted<SentMessage>> {
    let mut message = body.into_message()?;
    message.idempotency_key = key;
    unstable::limit_wait(&mut message, app.limits.budget_wait);
    Ok(Reply(SentMessage { id: session.send(message).await? }))
}

pub(super) async fn cancel(session: Session) -> Result<Accepted> {
    session.cancel().await.map(|()| ACCEPTED)
}

pub(super) async fn compact(session: Session) -> Result<Accepted> {
    session.compact().await.map(|()| ACCEPTED)
}

pub(super) async fn resume(session: Session) -> Result<Accepted> {
    session.resume().await.map(|()| ACCEPTED)
}

pub(super) async fn answer(
    session: Session,
    SubId(call): SubId,
    Json(body): Json<CallAnswer>,
) -> Result<Accepted> {
    let answer = match (body.approve, body.reason, body.output, body.is_error) {
        (Some(true), _, None | Some(Value::Null), None) => Answer::approve(),
        (Some(false), reason, None | Some(Value::Null), None) => Answer::deny(reason.as_deref()),
        (None, None, Some(output), is_error) => {
            let text = output.as_str().map_or_else(|| output.to_string(), str::to_owned);
            if is_error == Some(true) { Answer::error(text) } else { Answer::output(text) }
        }
        _ => Err(invalid(
            "send either `approve`, with an optional `reason`, or `output`, with an optional `is_error`",
        ))?,
    };
    session.answer(&call, answer).await.map(|()| ACCEPTED)
}

impl FirstMessage {
    pub(super) fn into_message(self) -> Result<Message> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Object(fields) => input::from_json::<NewMessage>(fields.into())
                .map_err(|error| invalid(format!("in `message`: {error}")))?
                .into_message(),
        }
    }
}

impl NewMessage {
    fn into_message(self) -> Result<Message> {
        let mut message = Message::new(self.text.unwrap_or_default());
        message.when_busy = self.when_busy.unwrap_or_default();
        (message.model, message.effort) = (self.model, self.effort);
        for (number, attachment) in (1..).zip(self.attachments.unwrap_or_default()) {
            let refusal = |why| invalid(format!("attachment {number}: {why}"));
            message.images.push(attachment.decode().map_err(refusal)?);
        }
        Ok(message)
    }
}

impl NewAttachment {
    fn decode(self) -> Result<Vec<u8>, String> {
        if self.media_type.is_some_and(|kind| !kind.to_ascii_lowercase().starts_with("image/")) {
            return Err("only images can be attached; put other files in the sandbox".into());
        }
        let in_url = self.data.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
        // The `base64` program wraps its lines.
        let mut text = in_url.map_or(&*self.data, |(_, text)| text).as_bytes().to_vec();
        text.retain(|byte| !byte.is_ascii_whitespace());
        BASE64.decode(text).map_err(|cause| format!("`data` is not base64: {cause}"))
    }
}
