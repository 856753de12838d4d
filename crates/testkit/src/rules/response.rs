//! From an answer to a response: the part that all APIs share.

use serde_json::Value;

use super::{chat, gemini, messages, responses};
use crate::answer::{Block, Fault, Stop};
use crate::{Answer, Api, Conversation, Point, Usage};

/// An HTTP response.
#[derive(Clone, Debug)]
pub struct Response {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// Its body, event by event. A stalled, cut or reset stream holds what is sent before the fault.
    pub events: Vec<String>,
    midway: usize,
    content_end: usize,
}

/// Renders an answer as the request's API would.
pub fn respond(request: &Conversation, answer: &Answer) -> Response {
    let answer = answer.for_attempt(request.attempt);
    let mut response = match &answer.refusal {
        Some(refusal) => refusal.response(request.api),
        None => stream(request, answer),
    };
    if let Some(body) = &answer.raw_body {
        response.events = vec![body.clone()];
    }
    if let Some((point, fault)) = answer.fault {
        response.events.truncate(response.events_before(point));
        if fault == Fault::Overloaded {
            response.fail(request);
        }
    }
    response.headers.retain(|(name, _)| {
        answer.headers.iter().all(|(given, _)| !given.eq_ignore_ascii_case(name))
    });
    response.headers.extend(answer.headers.iter().cloned());
    response
}

/// An answer with its ids and counts filled in.
pub(super) struct Reply<'a> {
    pub(super) request: &'a Conversation,
    /// Unique to the request, and the same when it is repeated.
    pub(super) id: String,
    pub(super) pieces: Vec<Piece>,
    pub(super) stop: Stop,
    pub(super) usage: Usage,
}

pub(super) enum Piece {
    Text(String),
    Reasoning(String),
    Call { id: String, name: String, arguments: String },
}

fn stream(request: &Conversation, answer: &Answer) -> Response {
    let id = format!("{:016x}", request.prefix.hash());
    let id_prefix = if request.api == Api::Messages { "toolu" } else { "call" };
    let pieces = answer.blocks.iter().cloned().enumerate().map(|(index, block)| match block {
        Block::Text(text) => Piece::Text(text),
        Block::Reasoning(text) => Piece::Reasoning(text),
        Block::Call { id: given, name, arguments } => Piece::Call {
            id: given.unwrap_or_else(|| format!("{id_prefix}_{id}{index}")),
            name,
            arguments,
        },
        Block::Echo => {
            let outputs: Vec<&str> =
                request.latest_results().iter().map(|result| &*result.output).collect();
            Piece::Text(if outputs.is_empty() {
                request.last_user_text().to_owned()
            } else {
                outputs.join("\n")
            })
        }
    });
    let pieces: Vec<Piece> = pieces.collect();
    let usage = answer.usage.unwrap_or_else(|| Usage {
        input: request
            .input_tokens()
            .saturating_sub(request.cache_read_tokens + request.cache_write_tokens),
        cache_read: request.cache_read_tokens,
        cache_write: request.cache_write_tokens,
        output: pieces.iter().map(Piece::tokens).sum(),
        reasoning: pieces
            .iter()
            .filter(|piece| matches!(piece, Piece::Reasoning(_)))
            .map(Piece::tokens)
            .sum(),
    });
    let reply = Reply { request, id, pieces, stop: answer.stop, usage };
    let mut response = Response::new(200, "text/event-stream");
    match request.api {
        Api::Messages => messages::render(&reply, &mut response),
        Api::Responses => responses::render(&reply, &mut response),
        Api::Chat => chat::render(&reply, &mut response),
        Api::Gemini => gemini::render(&reply, &mut response),
    }
    if request.wants_stream { response } else { messages::whole(&response) }
}

impl Response {
    /// The whole body.
    pub fn body(&self) -> Vec<u8> {
        self.events.concat().into_bytes()
    }

    /// How many events are sent before that point.
    pub fn events_before(&self, point: Point) -> usize {
        let count = match point {
            Point::BeforeHeaders | Point::BeforeContent => 0,
            Point::Midway => self.midway,
            Point::BeforeEnd => self.content_end,
        };
        count.min(self.events.len())
    }

    fn new(status: u16, content_type: &str) -> Self {
        let headers = vec![("content-type".to_owned(), content_type.to_owned())];
        Self { status, headers, events: Vec::new(), midway: 0, content_end: 0 }
    }

    pub(super) fn whole(status: u16, json: String) -> Self {
        Self { events: vec![json], ..Self::new(status, "application/json") }
    }

    /// Sends an event named after its `type`.
    pub(super) fn event(&mut self, data: Value) {
        self.events.push(format!(
            "event: {}\ndata: {data}\n\n",
            data["type"].as_str().unwrap_or_default()
        ));
    }

    /// Sends a block's text in small pieces: at least two, where it has two characters, and at most about 200.
    pub(super) fn deltas(&mut self, text: &str, mut send: impl FnMut(&mut Self, &str)) {
        let size = (text.len() / 2).clamp(1, 12).max(text.len() / 200);
        let mut rest = text;
        self.mark_midway();
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.ceil_char_boundary(size));
            send(self, piece);
            if rest.len() == text.len() {
                self.mark_midway();
            }
            rest = after;
        }
    }

    pub(super) fn mark_midway(&mut self) {
        self.midway = self.events.len();
    }

    pub(super) fn mark_content_end(&mut self) {
        self.content_end = self.events.len();
    }

    fn fail(&mut self, request: &Conversation) {
        let error = super::Refusal::for_status(503).to_json(request.api);
        match request.api {
            Api::Messages => self.event(error),
            Api::Responses => responses::render_failure(request, self),
            Api::Chat => self.events.push(format!("data: {error}\n\n")),
            Api::Gemini => self.events.push(format!("data: {error}\r\n\r\n")),
        }
    }
}

impl Reply<'_> {
    pub(super) fn has_calls(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Call { .. }))
    }
}

impl Piece {
    fn tokens(&self) -> u64 {
        let (Piece::Text(text) | Piece::Reasoning(text) | Piece::Call { arguments: text, .. }) =
            self;
        text.len() as u64 / 4 + 3
    }
}
