//! What differs between harnesses: how each is started, and the lines that it reads and writes.

use outboard_api::DeltaKind;
use outboard_engine::MessageRef;
use outboard_models::{Block, Effort, Model, ToolResult};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It only translates. What it must remember goes in a [`ProtocolState`], which survives a backend restart.
pub(crate) trait Protocol: Send + Sync {
    /// A shell script that ends by running the program. It finds the session's instructions in
    /// the file `$INSTRUCTIONS`, and the gateway at `$GATEWAY`.
    fn script(&self, launch: &Launch) -> (&'static str, Variables);

    /// Unknown lines are ignored.
    fn read(&self, state: &mut ProtocolState, line: &Value) -> Vec<Parsed>;

    /// All that the harness should have been sent by now. Each is sent once, by its name.
    fn write(
        &self,
        state: &ProtocolState,
        launch: &Launch,
        instruction: Instruction<'_>,
    ) -> Vec<Lines>;
}

pub(crate) struct Launch<'a> {
    pub model: &'a Model,
    pub effort: Option<Effort>,
    pub instructions: &'a str,
    pub session: &'a str,
}

pub(crate) type Variables = Vec<(&'static str, String)>;

/// What a protocol knows besides the line at hand. It is part of the stored checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProtocolState {
    /// The harness's own id for the conversation. It alone outlives the process.
    pub thread: Option<String>,
    pub is_ready: bool,
    /// The harness's own id for the turn under way.
    pub turn: Option<String>,
}

pub(crate) enum Instruction<'a> {
    /// Take these messages, each known by a UUID.
    Take(Vec<(String, MessageRef<'a>)>),
    Stop,
}

pub(crate) struct Lines {
    /// Names that are equal up to their first dot are attempts at one message, of which only a few are sent.
    pub name: String,
    pub lines: Vec<Value>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Parsed {
    /// Text to show while it streams.
    Delta(DeltaKind, String),
    /// Part of the reply under way.
    Block(Block),
    /// The blocks so far make one reply.
    ReplyEnded,
    /// The message with this UUID entered the conversation.
    Took(String),
    /// `wire_id` is the harness's id for the call.
    CallFinished { wire_id: String, result: ToolResult },
    /// It will send a failed model request again.
    Retrying { attempt: u32, delay_ms: u64, cause: String },
    /// It has nothing more to do, or gave up with this error.
    Finished(Option<String>),
    /// It will not take the work.
    Refused(String),
}

impl Lines {
    pub(crate) fn one(name: impl Into<String>, line: Value) -> Self {
        Self { name: name.into(), lines: vec![line] }
    }
}

impl Launch<'_> {
    /// The level that the model has and that is nearest to the one asked for.
    pub(crate) fn level(&self) -> Option<Effort> {
        let (wanted, levels) = (self.effort?, self.model.facts.efforts.iter().copied());
        let below = levels.clone().filter(|level| *level <= wanted).max();
        Some(below.or(levels.min()).unwrap_or(wanted))
    }
}
