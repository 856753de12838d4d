//! A conversation as the bytes of a request.

mod buffer;
mod chat;
mod gemini;
mod json;
mod messages;
mod replay;
mod responses;

use std::{borrow::Cow, collections::HashSet, fmt, sync::Arc};

use bytes::Bytes;

use self::buffer::History;
use self::json::Json;
use self::replay::{CallIds, Piece};
use crate::{
    Api, Dialect, Effort, Flavor, Image, Model, Reply, Stop, Thinking, ToolResult, ToolSpec, effort,
};

/// A conversation, encoded for one model in one growing buffer.
///
/// Any sequence of pushes gives a request that the provider accepts, and the same pushes give the same bytes. Each push
/// adds whole messages and never changes earlier ones, because prompt caches and signed reasoning depend on them.
#[derive(Clone)]
pub struct Transcript {
    model: Model,
    /// Everything up to the first message that a push adds.
    head: Arc<[u8]>,
    history: History,
    last: Option<Role>,
    open_calls: Vec<OpenCall>,
    call_ids: CallIds,
    /// Where in `history` the previous request ended and this one ends, as places for cache marks.
    previous_mark: Option<usize>,
    latest_mark: Option<usize>,
    has_tools: bool,
    tokens: u64,
    images: usize,
}

/// What may differ between requests without changing the history.
#[derive(Clone, Copy, Debug)]
pub struct RequestOptions<'a> {
    /// Tokens of the reply; lowered to the model's limit.
    pub max_output: u32,
    /// `None` leaves it to the provider.
    pub effort: Option<Effort>,
    /// The same for all requests of a conversation.
    pub cache_key: &'a str,
}

/// A POST that asks for a streamed reply.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    /// To append to the provider's base URL.
    pub path: String,
    /// All but the key's.
    pub headers: Vec<(&'static str, String)>,
    /// A few chunks that share the transcript's buffer. Drop them once they are sent.
    pub body: Vec<Bytes>,
}

impl Request {
    pub fn content_length(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    User,
    Model,
}

/// A call that waits for its result, as the wire knows it.
#[derive(Clone)]
struct OpenCall {
    id: String,
    name: String,
}

/// A [`ToolResult`] with only the images that may go inside it.
struct CallResult<'a> {
    call: OpenCall,
    text: Cow<'a, str>,
    is_error: bool,
    images: Vec<&'a Image>,
}

/// What differs between the APIs. Each message starts with [`Json::item`].
trait Format {
    /// Writes the body up to its open list of messages.
    fn head(&self, out: &mut Json, model: &Model, system: &str, tools: &[&ToolSpec]);
    fn user(&self, out: &mut Json, model: &Model, texts: &[&str], images: &[&Image]);
    fn reply(&self, out: &mut Json, model: &Model, pieces: &[Piece]);
    fn results(&self, out: &mut Json, model: &Model, results: &[CallResult]);
    fn takes_images_inside(&self, model: &Model, result: &ToolResult) -> bool;
    /// Writes the fields after the messages, and returns the headers.
    fn options(&self, out: &mut Json, history: &Transcript, options: &RequestOptions) -> Headers;
}

type Headers = Vec<(&'static str, String)>;

const CACHE_MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;
const CONTINUE: &str = "Continue.";
/// Under the lowest limits among providers (20 MB, 100 images), with a margin for one more step.
const MAX_BYTES: usize = 16 << 20;
const MAX_IMAGES: usize = 90;

impl Transcript {
    /// An empty conversation. Of tools with the same name, the first counts.
    pub fn new(model: &Model, system: &str, tools: &[ToolSpec]) -> Self {
        let mut names = HashSet::new();
        let tools: Vec<_> =
            tools.iter().filter(|tool| names.insert(ToolSpec::wire_name(&tool.name))).collect();
        let mut head = Json::default();
        format(model).head(&mut head, model, if is_blank(system) { "" } else { system }, &tools);
        Self {
            model: model.clone(),
            head: buffer::intern(&head.bytes),
            history: History::default(),
            last: None,
            open_calls: Vec::new(),
            call_ids: CallIds::default(),
            previous_mark: None,
            latest_mark: None,
            has_tools: !tools.is_empty(),
            tokens: head.estimated_tokens(),
            images: 0,
        }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Adds a message of its own. It may follow results or other user text.
    pub fn push_user(&mut self, text: &str, images: &[Image]) {
        self.push_results(&[]);
        let (shown, note) = self.usable_images(images);
        let changes = Image::notes(shown.iter().copied()).unwrap_or_default();
        let mut texts: Vec<_> =
            [text, note, &changes].into_iter().filter(|text| !is_blank(text)).collect();
        if texts.is_empty() && shown.is_empty() {
            texts.push("(empty message)");
        }
        self.write_user(&texts, &shown);
    }

    /// Adds what the provider will take back of `reply`, which is nothing if it has neither text nor calls.
    ///
    /// Call ids become unique, broken arguments become `{}`, and another model's reasoning is left out.
    pub fn push_reply(&mut self, reply: &Reply) {
        self.push_results(&[]);
        let pieces = replay::pieces(reply, &self.model, &mut self.call_ids);
        if pieces.is_empty() {
            return;
        }
        self.end_with_user();
        self.previous_mark = self.latest_mark.take();
        self.write(Role::Model, |format, out, model| format.reply(out, model, &pieces));
        self.open_calls = pieces.into_iter().filter_map(Piece::into_call).collect();
        if reply.stop == Stop::Pause && self.open_calls.is_empty() {
            self.end_with_user();
        }
    }

    /// Answers the calls of the last reply, in their order. A call without a result gets an error; extra results are dropped.
    pub fn push_results(&mut self, results: &[&ToolResult]) {
        if self.open_calls.is_empty() {
            return;
        }
        let missing = ToolResult::error("This call has no result.");
        let results = results.iter().copied().chain(std::iter::repeat(&missing));
        let mut images_after = Vec::new();
        let mut paired = Vec::new();
        for (call, result) in std::mem::take(&mut self.open_calls).into_iter().zip(results) {
            let (mut images, mut note) = self.usable_images(&result.images);
            if !images.is_empty() && !format(&self.model).takes_images_inside(&self.model, result) {
                images_after.append(&mut images);
                note =
                    if note.is_empty() { "[The image follows in the next message.]" } else { note };
            }
            let text = match (is_blank(&result.output), note) {
                (true, "") => if images.is_empty() { "(no output)" } else { "(image)" }.into(),
                (true, note) => note.into(),
                (false, "") => result.output.as_str().into(),
                (false, note) => format!("{}\n{note}", result.output).into(),
            };
            paired.push(CallResult { call, text, is_error: result.is_error, images });
        }
        self.write(Role::User, |format, out, model| format.results(out, model, &paired));
        if !images_after.is_empty() {
            self.write_user(&["The images of the tool results above:"], &images_after);
        }
    }

    /// The request for the next reply. It shares the buffer, so it costs the same at any length.
    ///
    /// If the model spoke last, the request ends with results for its open calls or a short user message. Those become
    /// part of the history when a reply is pushed.
    pub fn request(&self, options: &RequestOptions) -> Request {
        if self.last != Some(Role::User) {
            // Providers refuse open calls, and a history that does not end with the user.
            let mut closed = self.clone();
            closed.push_results(&[]);
            closed.end_with_user();
            return closed.request(options);
        }
        let max_output = options.max_output.min(self.model.facts.max_output).max(1);
        let mut tail = Json::default();
        tail.raw("]");
        let options = RequestOptions { max_output, ..*options };
        let mut headers = format(&self.model).options(&mut tail, self, &options);
        tail.raw("}");
        headers.push(("content-type", "application/json".into()));
        headers.push(("accept", "text/event-stream".into()));

        let mut body = vec![Bytes::from_owner(self.head.clone())];
        let mut from = 0;
        for mark in [self.previous_mark, self.latest_mark].into_iter().flatten() {
            self.history.share(from..mark, &mut body);
            body.push(Bytes::from_static(CACHE_MARK.as_bytes()));
            from = mark;
        }
        self.history.share(from..self.history.len(), &mut body);
        body.push(tail.bytes.into());
        Request { path: self.model.path(true), headers, body }
    }

    /// A rough count of the prompt's tokens. It never falls, so a caller can add its growth to a reported usage.
    pub fn estimated_tokens(&self) -> u64 {
        self.tokens
    }

    /// Whether it is near a provider's limit of bytes or images per request, and so needs compacting.
    pub fn is_too_large(&self) -> bool {
        self.head.len() + self.history.len() > MAX_BYTES || self.images > MAX_IMAGES
    }

    fn end_with_user(&mut self) {
        if self.last != Some(Role::User) {
            self.write_user(&[CONTINUE], &[]);
        }
    }

    fn write_user(&mut self, texts: &[&str], images: &[&Image]) {
        let Dialect { alternate_roles, flavor, .. } = self.model.dialect;
        if self.last == Some(Role::User) && (alternate_roles || flavor == Flavor::Mistral) {
            let filler = [Piece::Text { text: "Understood.", extra: Default::default() }];
            self.write(Role::Model, |format, out, model| format.reply(out, model, &filler));
        }
        self.write(Role::User, |format, out, model| format.user(out, model, texts, images));
    }

    fn write(&mut self, role: Role, encode: impl FnOnce(&dyn Format, &mut Json, &Model)) {
        let mut out = Json::continuing(self.last.is_some() || !self.head.ends_with(b"["));
        encode(format(&self.model), &mut out, &self.model);
        if let Some(mark) = out.cache_mark.filter(|_| !self.model.dialect.no_cache_hints) {
            self.latest_mark = Some(self.history.len() + mark);
        }
        self.history.append(&out.bytes);
        self.tokens += out.estimated_tokens();
        self.images += out.images;
        self.last = Some(role);
    }

    /// The images that this model takes, and a note if any are left out.
    fn usable_images<'a>(&self, images: &'a [Image]) -> (Vec<&'a Image>, &'static str) {
        if !self.model.facts.vision && !images.is_empty() {
            return (Vec::new(), "[An image was left out: this model cannot see images.]");
        }
        let is_usable = |image: &&Image| {
            let known_type = match image.media_type.as_str() {
                "image/png" | "image/jpeg" | "image/webp" => true,
                "image/gif" => self.model.api != Api::Gemini,
                _ => false,
            };
            known_type
                && image.width.max(image.height) <= 2000
                && (1..=5_000_000).contains(&image.data.len())
        };
        let shown: Vec<_> = images.iter().filter(is_usable).collect();
        let note = "[An image was left out: its type or size is not supported.]";
        let note = if shown.len() < images.len() { note } else { "" };
        (shown, note)
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transcript({}, {} tokens)", self.model.name(), self.tokens)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({}, {} bytes)", self.path, self.content_length())
    }
}

impl RequestOptions<'_> {
    /// The level to name in the request, if any.
    fn level(&self, model: &Model) -> Option<Effort> {
        let level = effort::nearest(self.effort?, &model.facts.efforts)?;
        // A model that may not reason at all could refuse the field.
        let may_not_reason = model.facts.thinking == Thinking::Unknown;
        (!(may_not_reason && self.effort == Some(Effort::None) && level != Effort::None))
            .then_some(level)
    }

    fn write_cache_key(&self, out: &mut Json, model: &Model) {
        if model.dialect.no_cache_hints || self.cache_key.is_empty() {
            return;
        }
        out.key("prompt_cache_key");
        match self.cache_key.len() {
            0..=64 => out.string(self.cache_key),
            _ => out.string(&format!("{:016x}", replay::stable_hash(self.cache_key.as_bytes()))),
        };
    }
}

fn format(model: &Model) -> &'static dyn Format {
    match model.api {
        Api::Messages => &messages::Messages,
        Api::Responses => &responses::Responses,
        Api::Chat => &chat::Chat,
        Api::Gemini => &gemini::Gemini,
    }
}

fn is_blank(text: &str) -> bool {
    // Python and JavaScript count a few more characters as white space than Rust does.
    text.chars().all(|c| c.is_whitespace() || matches!(c, '\u{1c}'..='\u{1f}' | '\u{feff}'))
}
