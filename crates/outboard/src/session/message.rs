//! What callers send to a session.

use outboard_engine::{self as engine, Inbound};
use outboard_models::ToolResult;
use outboard_runtime::{Submission, digest};
use outboard_tools::clip;

use crate::{Answer, Error, Message, WhenBusy, backend::Backend, images::fit_image};

const MAX_TEXT: usize = 4 << 20;
const MAX_IMAGES: usize = 20;
const MAX_IMAGE: usize = 20 << 20;

/// Identifies a message, for idempotency.
pub(super) fn fingerprint(message: &Message) -> String {
    let options = serde_json::json!([message.when_busy, message.model, message.effort]).to_string();
    let images = message.images.iter().map(Vec::as_slice);
    let parts: Vec<_> =
        [options.as_bytes(), message.text.as_bytes()].into_iter().chain(images).collect();
    digest(&parts)
}

/// Comes before all that copies or searches its text.
pub(crate) fn check_length(message: &Message) -> Result<(), Error> {
    Error::check_size("the message", message.text.len(), MAX_TEXT, "bytes")
}

/// Checks it now, because what a provider refuses would stay in the conversation.
pub(super) async fn into_submission(
    message: Message,
    backend: &Backend,
) -> Result<Submission, Error> {
    check_length(&message)?;
    Error::check_size("the message", message.images.len(), MAX_IMAGES, "attachments")?;
    if message.text.trim().is_empty() && message.images.is_empty() {
        return Err(Error::invalid("the message is empty; give it some text or an attachment"));
    }
    let resolve = |name| backend.services.providers.resolve(Some(name));
    let model = message.model.as_deref().map(resolve).transpose()?;
    let mut images = Vec::new();
    for (number, file) in (1..).zip(message.images) {
        Error::check_size(&format!("attachment {number}"), file.len(), MAX_IMAGE, "bytes")?;
        let image = fit_image(file, message.decode_timeout.filter(|_| number == 1)).await?;
        images.push(image.map_err(|why| Error::invalid(format!("attachment {number}: {why}")))?);
    }
    let when_busy = match message.when_busy {
        WhenBusy::Queue => engine::WhenBusy::Queue,
        _ => engine::WhenBusy::Steer,
    };
    let inbound =
        Inbound::Message { text: message.text, images, when_busy, model, effort: message.effort };
    let only_if_idle = message.when_busy == WhenBusy::Reject;
    Ok(Submission { only_if_idle, ..Submission::new(inbound) })
}

/// Long texts are clipped like the output of any tool.
pub(super) fn engine_answer(answer: Answer) -> Result<engine::Answer, Error> {
    Ok(match answer {
        Answer::Approve => engine::Answer::Approve,
        Answer::Deny(reason) => engine::Answer::Deny { reason: reason.map(clip) },
        Answer::Output(text) => engine::Answer::Result(ToolResult::text(clip(text))),
        Answer::Error(text) => engine::Answer::Result(ToolResult::error(clip(text))),
        _ => return Err(Error::invalid("this backend does not know that kind of answer")),
    })
}
