//! Events: the public view of a session's journal.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::sandbox::State as SandboxState;
use crate::{ErrorCode, Timestamp, Usage};

/// Something that happened in a session. It is on disk before anyone sees it, and never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Event {
    /// Its place in the session. It starts at 1 and rises, with gaps.
    pub seq: u64,
    /// When it happened.
    pub at: Timestamp,
    /// The session's id.
    pub session: String,
    /// The turn that was open or had last ended; 0 before the first.
    pub turn: u32,
    /// Whether it is a fork's copy of another session's event. Leave those out when you add up usage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What an [`Event`] says. Expect new types and new fields.
///
/// `call` is Outboard's id for a tool call, unique in the session.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum EventKind {
    /// The first event of every session.
    #[serde(rename = "session.created")]
    #[non_exhaustive]
    SessionCreated { model: String },
    /// A turn began.
    #[serde(rename = "turn.started")]
    #[non_exhaustive]
    TurnStarted {},
    /// A message reached the model's conversation.
    #[serde(rename = "user.message")]
    #[non_exhaustive]
    UserMessage { id: String, text: String, attachments: Vec<Attachment> },
    /// The model's whole reply for one step. It replaces that step's deltas. If it is
    /// `unfinished`, as at the output limit, the next one goes on from it.
    #[serde(rename = "agent.message")]
    #[non_exhaustive]
    AgentMessage {
        step: u32,
        text: String,
        reasoning: String,
        calls: Vec<ToolCall>,
        model: String,
        usage: Usage,
        unfinished: bool,
    },
    /// A call began to run. One that is refused never starts, but does finish.
    #[serde(rename = "tool.started")]
    #[non_exhaustive]
    ToolStarted {
        call: String,
        name: String,
        /// What it runs with, if a hook changed the input that the model wrote.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        input: Option<Value>,
    },
    /// A waiting call was approved. One that is denied finishes with an error.
    #[serde(rename = "tool.approved")]
    #[non_exhaustive]
    ToolApproved { call: String },
    /// A call needs an answer from outside.
    #[serde(rename = "tool.waiting")]
    #[non_exhaustive]
    ToolWaiting { call: String, name: String, input: Value, on: WaitingOn },
    /// A call has its result, as the model sees it.
    #[serde(rename = "tool.finished")]
    #[non_exhaustive]
    ToolFinished {
        call: String,
        name: String,
        output: String,
        is_error: bool,
        attachments: Vec<Attachment>,
    },
    /// A turn ended.
    #[serde(rename = "turn.ended")]
    #[non_exhaustive]
    TurnEnded {
        #[serde(deserialize_with = "crate::json::or_default")]
        reason: EndReason,
        error: Option<Problem>,
    },
    /// A model call failed and will be tried again. Discard that step's deltas.
    #[serde(rename = "model.retrying")]
    #[non_exhaustive]
    ModelRetrying { attempt: u32, wait_ms: u64, error: Problem },
    /// A model call waits, because its provider is failing or has `max_concurrent` requests in flight.
    #[serde(rename = "model.waiting")]
    #[non_exhaustive]
    ModelWaiting { error: Problem },
    /// A model call was paid for that no other event shows. `purpose` is `interrupted` for a reply that
    /// was cut off or discarded, whose usage is partly estimated; else `summary`, `vision` or `harness`.
    #[serde(rename = "model.used")]
    #[non_exhaustive]
    ModelUsed { model: String, purpose: String, usage: Usage },
    /// An MCP server has become unavailable, for the reason in `error`, or available again.
    #[serde(rename = "mcp.state")]
    #[non_exhaustive]
    McpState { server: String, available: bool, error: Option<String> },
    /// The harness's process ended, and is restarted with its conversation. The turn goes on.
    #[serde(rename = "harness.restarted")]
    #[non_exhaustive]
    HarnessRestarted { attempt: u32, wait_ms: u64, error: Problem },
    /// The model goes on from a summary. Earlier events stay readable.
    #[serde(rename = "context.compacted")]
    #[non_exhaustive]
    ContextCompacted {
        reason: String,
        summary: String,
        tokens_before: u64,
        tokens_after: u64,
        usage: Usage,
    },
    /// A compaction that was asked for did not happen. The conversation is unchanged.
    #[serde(rename = "context.compaction_failed")]
    #[non_exhaustive]
    CompactionFailed { error: Problem },
    /// The sandbox changed state.
    #[serde(rename = "sandbox.state")]
    #[non_exhaustive]
    SandboxState {
        #[serde(deserialize_with = "crate::json::or_default")]
        state: SandboxState,
    },
    /// A background process began.
    #[serde(rename = "process.started")]
    #[non_exhaustive]
    ProcessStarted { process: String, command: String },
    /// A background process ended. The code is missing if the sandbox stopped first.
    #[serde(rename = "process.exited")]
    #[non_exhaustive]
    ProcessExited { process: String, command: String, exit_code: Option<i32> },
    /// Something was left out, undone or lost, although nothing failed. The model is told too.
    #[serde(rename = "warning")]
    #[non_exhaustive]
    Warning { code: String, message: String },
    /// A subagent began. `child` is the id of a session like any other.
    #[serde(rename = "subagent.started")]
    #[non_exhaustive]
    SubagentStarted { call: String, child: String },
    /// A subagent waits: its own events name the call to answer, or the subagent that has it.
    #[serde(rename = "subagent.waiting")]
    #[non_exhaustive]
    SubagentWaiting { call: String, child: String },
    /// A subagent's task ended.
    #[serde(rename = "subagent.finished")]
    #[non_exhaustive]
    SubagentFinished { call: String, child: String },
    /// A type from a later release, read by a client. It is never sent.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

/// A tool call in a reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ToolCall {
    /// The `call` of the events about it.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// Its arguments; `{}` if the model's were not valid JSON.
    pub input: Value,
}

/// An image in a message or a tool result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Attachment {
    /// Fetches its bytes.
    pub id: String,
    /// Such as `image/png`.
    pub media_type: String,
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
    /// How a message's image differs from the file that was sent, such as by being shrunk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The content of an [`Attachment`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct AttachmentFile {
    /// Such as `image/png`.
    pub media_type: String,
    /// The whole file.
    pub bytes: Vec<u8>,
}

/// What a waiting call needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WaitingOn {
    /// A yes or a no.
    Approval,
    /// Its result.
    Client,
    /// A value from a later release, read by a client. It is never sent.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

/// Why a turn ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EndReason {
    /// The model finished.
    Done,
    /// Someone cancelled it.
    Cancelled,
    /// It reached one of its `limits`.
    Limit,
    /// It failed. The session takes further messages.
    Error,
    /// A value from a later release, read by a client. It is never sent.
    #[default]
    #[serde(skip_deserializing)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

impl EndReason {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Cancelled => "cancelled",
            Self::Limit => "limit",
            Self::Error => "error",
            Self::Unknown => "unknown",
        }
    }
}

/// What went wrong in a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Problem {
    /// A stable name for the cause.
    pub code: String,
    /// The cause and the next step.
    pub message: String,
}

impl Problem {
    /// [`Problem::code`](#structfield.code) as an enum, to match on.
    pub fn error_code(&self) -> ErrorCode {
        ErrorCode::from_name(&self.code)
    }
}

/// A piece of text as it is being made. It is never stored, and may be missed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename = "delta")]
#[cfg_attr(feature = "schema", schemars(rename = "Delta", transform = add_delta_tag))]
#[non_exhaustive]
pub struct Delta {
    /// The open turn.
    pub turn: u32,
    /// The step within it.
    pub step: u32,
    /// For `output`, the call that printed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// Where the text belongs.
    pub kind: DeltaKind,
    /// For `text` and `reasoning`, how many pieces of this reply came before. A jump means that
    /// some were missed, and 0 that the reply starts, or starts again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// The piece.
    pub text: String,
}

/// The derived schema leaves out a struct's tag.
#[cfg(feature = "schema")]
fn add_delta_tag(schema: &mut schemars::Schema) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.insert("type".into(), serde_json::json!({"type": "string", "const": "delta"}));
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.push("type".into());
    }
}

/// Where a [`Delta`] belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeltaKind {
    /// The model's answer.
    Text,
    /// The model's reasoning.
    Reasoning,
    /// A running command's output.
    Output,
    /// A value from a later release, read by a client. It is never sent.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

/// What following a session yields. As JSON it is the event or the delta itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Update {
    /// A stored event.
    Event(Box<Event>),
    /// Live text.
    Delta(Delta),
}

/// Which events to read. In both cases they come oldest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventRange {
    /// The first ones after this `seq`; 0 for the start.
    After(u64),
    /// The last ones before this `seq`; `u64::MAX` for the end.
    Before(u64),
}
