//! What the stand-in does with a request that it accepts.

#[cfg(feature = "server")]
use std::time::Duration;

use serde_json::Value;

use crate::rules::Refusal;

/// A reply or a fault, in a form that is the same for every API.
///
/// ```
/// # use outboard_testkit::{Answer, Point};
/// # use serde_json::json;
/// Answer::reasoning("Two calls.").and_call("read_file", json!({"path": "a"})).and_call("glob", json!({}));
/// Answer::raw_call("exec", r#"{"command":"rm -r build/tm"#).length();
/// Answer::text("Done.").after([Answer::status(503), Answer::text("Half of").cut(Point::Midway)]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Answer {
    pub(crate) blocks: Vec<Block>,
    pub(crate) stop: Stop,
    pub(crate) usage: Option<Usage>,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) raw_body: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) fault: Option<(Point, Fault)>,
    pub(crate) earlier: Vec<Answer>,
    #[cfg(feature = "server")]
    pub(crate) pace: Duration,
    #[cfg(feature = "server")]
    pub(crate) gate: Option<(Point, crate::Gate)>,
}

/// A place in a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// Nothing has been sent.
    BeforeHeaders,
    /// The status and headers have been sent.
    BeforeContent,
    /// The last block has begun: the first piece of a text, or a call's name and the first piece of its arguments.
    /// (Gemini sends a call whole.)
    Midway,
    /// All blocks have been sent, but not the reason for stopping.
    BeforeEnd,
}

/// Token counts. Each API reports them in its own convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Prompt tokens that were neither read from the cache nor written to it.
    pub input: u64,
    /// Prompt tokens read from the cache.
    pub cache_read: u64,
    /// Prompt tokens written to the cache. Chat Completions and Gemini report these as plain input.
    pub cache_write: u64,
    /// All output tokens, reasoning included.
    pub output: u64,
    /// The part of `output` that was reasoning. Messages does not report it.
    pub reasoning: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Block {
    Text(String),
    Reasoning(String),
    Call { id: Option<String>, name: String, arguments: String },
    Echo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Stop {
    #[default]
    Natural,
    Length,
    Filtered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Stall,
    Cut,
    Reset,
    Overloaded,
}

impl Answer {
    /// A reply with no blocks.
    pub fn empty() -> Self {
        Self::default()
    }

    /// A reply of text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::empty().and_text(text)
    }

    /// A reply that starts with signed reasoning.
    pub fn reasoning(text: impl Into<String>) -> Self {
        Self::empty().and_reasoning(text)
    }

    /// A reply that calls a tool.
    pub fn call(name: &str, input: Value) -> Self {
        Self::empty().and_call(name, input)
    }

    /// A call whose arguments need not be JSON. Gemini can't send broken ones, and reports `MALFORMED_FUNCTION_CALL`.
    pub fn raw_call(name: &str, arguments: impl Into<String>) -> Self {
        Self::empty().and_raw_call(name, arguments)
    }

    /// Repeats the latest results, one after another, or else the newest user text.
    pub fn echo() -> Self {
        Self::empty().and(Block::Echo)
    }

    /// An HTTP error, with the body that the API sends for that status.
    pub fn status(status: u16) -> Self {
        Self::refuse(Refusal::for_status(status))
    }

    /// The API's error for an account whose quota is spent.
    pub fn quota_exhausted() -> Self {
        let message =
            "You exceeded your current quota, please check your plan and billing details.";
        Self::refuse(Refusal::new(429, "insufficient_quota", message))
    }

    /// Any error, in the API's shape.
    pub fn refuse(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::empty() }
    }

    /// Adds text.
    pub fn and_text(self, text: impl Into<String>) -> Self {
        self.and(Block::Text(text.into()))
    }

    /// Adds signed reasoning.
    pub fn and_reasoning(self, text: impl Into<String>) -> Self {
        self.and(Block::Reasoning(text.into()))
    }

    /// Adds a call.
    pub fn and_call(self, name: &str, input: Value) -> Self {
        self.and_raw_call(name, input.to_string())
    }

    /// Adds a call whose arguments need not be JSON.
    pub fn and_raw_call(self, name: &str, arguments: impl Into<String>) -> Self {
        self.and(Block::Call { id: None, name: name.to_owned(), arguments: arguments.into() })
    }

    /// Gives the call just added this id, which may be empty or repeat another.
    pub fn with_id(mut self, id: &str) -> Self {
        match self.blocks.last_mut() {
            Some(Block::Call { id: slot, .. }) => *slot = Some(id.to_owned()),
            _ => panic!("with_id must follow a call"),
        }
        self
    }

    /// Stops at the output limit.
    pub fn length(self) -> Self {
        Self { stop: Stop::Length, ..self }
    }

    /// Is stopped by the provider's safety filter.
    pub fn filtered(self) -> Self {
        Self { stop: Stop::Filtered, ..self }
    }

    /// Reports these counts instead of the stand-in's own.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Adds a response header.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sends these bytes in place of the body, as a broken proxy might.
    pub fn body(self, body: impl Into<String>) -> Self {
        Self { raw_body: Some(body.into()), ..self }
    }

    /// Goes silent at that point, until the client hangs up.
    pub fn stall(self, at: Point) -> Self {
        Self { fault: Some((at, Fault::Stall)), ..self }
    }

    /// Ends the body cleanly at that point, with no final event.
    pub fn cut(self, at: Point) -> Self {
        Self { fault: Some((at, Fault::Cut)), ..self }
    }

    /// Drops the connection at that point.
    pub fn reset(self, at: Point) -> Self {
        Self { fault: Some((at, Fault::Reset)), ..self }
    }

    /// Sends the API's in-stream error for an overloaded server at that point.
    pub fn stream_error(self, at: Point) -> Self {
        Self { fault: Some((at, Fault::Overloaded)), ..self }
    }

    /// Gives each of `attempts` in turn to repeats of the same request, and only then this answer.
    pub fn after(self, attempts: impl IntoIterator<Item = Answer>) -> Self {
        Self { earlier: attempts.into_iter().collect(), ..self }
    }

    /// Waits this long before each event.
    #[cfg(feature = "server")]
    pub fn pace(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    /// Waits at that point until the test opens the gate.
    #[cfg(feature = "server")]
    pub fn hold(self, at: Point, gate: &crate::Gate) -> Self {
        Self { gate: Some((at, gate.clone())), ..self }
    }

    pub(crate) fn for_attempt(&self, attempt: usize) -> &Answer {
        self.earlier.get(attempt).unwrap_or(self)
    }

    fn and(mut self, block: Block) -> Self {
        self.blocks.push(block);
        self
    }
}

impl Usage {
    pub(crate) fn prompt(&self) -> u64 {
        self.input + self.cache_read + self.cache_write
    }
}
