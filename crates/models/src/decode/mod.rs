//! The bytes of a response as deltas and a reply.

mod chat;
mod draft;
#[cfg(test)]
mod fuzz;
mod gemini;
mod messages;
mod responses;

use std::{fmt, num::NonZeroUsize};

use outboard_api::ErrorCode;
use outboard_text::parse_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use self::draft::Draft;
use crate::{Api, Failure, Model, Reply, Usage};

type Result<T> = std::result::Result<T, Failure>;

/// Reads the body of one successful response.
///
/// Call [`feed`](Self::feed) with each chunk until it fails, the body ends or [`is_complete`](Self::is_complete); then
/// call [`finish`](Self::finish). How the body is split into chunks makes no difference.
pub struct Decoder {
    model: Model,
    events: SseDecoder,
    /// The body so far, until an event shows that it is a stream.
    unframed: Option<Vec<u8>>,
    draft: Draft,
    received: usize,
    failure: Option<Failure>,
}

/// A part of a reply that is still arriving.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Reasoning(String),
    /// A call to this tool has begun. Its arguments are still to come.
    CallNamed(String),
}

const MAX_EVENT: NonZeroUsize = NonZeroUsize::new(MAX_REPLY).expect("it is not zero");
/// A stream is mostly framing: the longest replies come to about 100 MiB.
const MAX_STREAM: usize = 256 << 20;
const MAX_REPLY: usize = 8 << 20;
const MAX_BLOCKS: usize = 2048;

impl Decoder {
    /// For the response to a request made for `model`.
    pub fn new(model: &Model) -> Self {
        Self {
            model: model.clone(),
            events: SseDecoder::with_limit(MAX_EVENT),
            unframed: Some(Vec::new()),
            draft: Draft::default(),
            received: 0,
            failure: None,
        }
    }

    /// Takes the next bytes and appends what they add to `deltas`. After a failure, every call fails the same way.
    pub fn feed(&mut self, bytes: &[u8], deltas: &mut Vec<Delta>) -> Result<()> {
        if self.failure.is_none() && !self.draft.complete {
            self.failure = self.read(bytes).err();
            deltas.append(&mut self.draft.deltas);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Whether the last event has come, so that there is no need to wait for the body's end.
    pub fn is_complete(&self) -> bool {
        self.draft.complete
    }

    /// What the provider has said of its usage so far, which is owed even if the reply is cut off.
    pub fn usage(&self) -> Usage {
        self.draft.usage
    }

    /// The reply. A stream that ended early is a transient failure.
    pub fn finish(mut self) -> Result<Reply> {
        // Some servers leave out the blank line after the last event.
        self.feed(b"\n\n", &mut Vec::new())?;
        if let Some(body) = self.unframed.take() {
            self.read_whole(&body)?;
        }
        let may_end_here =
            matches!(self.model.api, Api::Chat | Api::Gemini) && self.draft.stop.is_some();
        if !self.draft.complete && !may_end_here {
            return Err(self.cut_short());
        }
        if self.draft.size() > MAX_REPLY {
            return Err(self.too_large());
        }
        Ok(self.draft.into_reply(&self.model))
    }

    fn read(&mut self, mut bytes: &[u8]) -> Result<()> {
        let chunk = bytes;
        while !self.draft.complete {
            match self.events.next(&mut bytes) {
                Some(Ok(SseEvent::Message(event))) => {
                    self.read_event(&event.event, event.data.trim())?
                }
                Some(Ok(SseEvent::Retry(_))) => {}
                Some(Err(_)) => return Err(self.too_large()),
                None => break,
            }
        }
        // Measuring the reply takes a walk over it, so that is done once per MiB.
        let is_check_due = (self.received + chunk.len()) >> 20 != self.received >> 20;
        self.received += chunk.len();
        let limit = if self.unframed.is_some() { MAX_EVENT.get() } else { MAX_STREAM };
        if self.received > limit || is_check_due && self.draft.size() > MAX_REPLY {
            return Err(self.too_large());
        }
        if let Some(body) = &mut self.unframed {
            body.extend_from_slice(chunk);
        }
        Ok(())
    }

    fn read_event(&mut self, name: &str, data: &str) -> Result<()> {
        self.unframed = None;
        if data == "[DONE]" {
            self.draft.complete = self.model.api == Api::Chat
                && (self.draft.stop.is_some() || !self.draft.parts.is_empty());
            return Ok(());
        }
        if (self.model.api, name) == (Api::Messages, "content_block_delta")
            && messages::read_plain_delta(&mut self.draft, data)
        {
            return Ok(());
        }
        match parse_json::<Value>(data.as_bytes()) {
            Ok(event) if name == "error" => Err(Failure::in_stream(&self.model, &event)),
            Ok(event) => self.read_json(name, event),
            Err(_) if name == "error" => Err(Failure::in_stream(&self.model, &data.into())),
            // Proxies keep the connection open with events of their own.
            Err(_) if !data.starts_with('{') => Ok(()),
            Err(error) if error.is_eof() => Err(self.cut_short()),
            Err(error) => {
                let what = format!("an event that is not JSON ({error})");
                Err(Failure::malformed(&self.model, &what))
            }
        }
    }

    fn read_json(&mut self, name: &str, event: Value) -> Result<()> {
        if event["type"] == "error" || event["object"] == "error" || !event["error"].is_null() {
            return Err(Failure::in_stream(&self.model, &event));
        }
        if !event.is_object() {
            return Ok(());
        }
        match self.model.api {
            Api::Messages => messages::read(&mut self.draft, &self.model, name, event)?,
            Api::Responses => responses::read(&mut self.draft, &self.model, name, event)?,
            Api::Chat => chat::read(&mut self.draft, &self.model, event)?,
            Api::Gemini => gemini::read(&mut self.draft, &self.model, event)?,
        }
        if self.draft.parts.len() > MAX_BLOCKS { Err(self.too_large()) } else { Ok(()) }
    }

    /// A body without events: an error, a reply from a server that cannot stream, or somebody's web page.
    fn read_whole(&mut self, body: &[u8]) -> Result<()> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        let starts_a_stream = [&b":"[..], b"data:", b"event:", b"id:", b"retry:"]
            .iter()
            .any(|field| body.starts_with(field) || field.starts_with(body));
        match parse_json(body) {
            Ok(Value::Array(chunks)) => {
                chunks.into_iter().try_for_each(|chunk| self.read_json("", chunk))?
            }
            Ok(reply) => self.read_json("", reply)?,
            Err(error) if starts_a_stream || error.is_eof() => return Err(self.cut_short()),
            Err(_) => {}
        }
        if self.draft.stop.is_none() { Err(Failure::not_an_api(&self.model, body)) } else { Ok(()) }
    }

    fn cut_short(&self) -> Failure {
        let name = self.model.name();
        Failure::transport(format!("the reply of {name} ended before it was complete"))
    }

    fn too_large(&self) -> Failure {
        let limits = format!("{} MiB in {MAX_BLOCKS} blocks", MAX_REPLY >> 20);
        let message = format!("the reply of {} is over the limit of {limits}", self.model.name());
        Failure::fatal(ErrorCode::ReplyTooLarge, message)
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Decoder({}, {} bytes)", self.model.name(), self.received)
    }
}
