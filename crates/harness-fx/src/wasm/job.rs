//! What passes between an instance and whoever runs it.

use outboard_models::{ToolResult, ToolSpec};
use tokio::sync::oneshot;

use crate::wasm::Change;

/// One prompt, and all that an instance needs to answer it.
#[derive(Debug, Default)]
pub struct Job {
    pub prompt: String,
    /// The system prompt, for a module that [takes one](crate::wasm::Abilities::tools).
    pub instructions: String,
    pub tools: Vec<ToolSpec>,
    /// The model's window, in tokens.
    pub context_window: u64,
    /// The longest reply, in tokens.
    pub max_output: u64,
    /// Those of earlier outcomes, from the last [whole](Change::is_whole) one on.
    pub changes: Vec<Change>,
}

/// Something that an instance waits for. Dropping its `answer` fails the run.
#[derive(Debug)]
pub enum HostCall {
    /// A reply to `request`, in the format of Vercel's AI Gateway.
    Model { request: Vec<u8>, answer: oneshot::Sender<Response> },
    /// A tool's result, which is cut to fit the module's buffer. `id` is the call's, where the module gives it.
    Tool { id: String, name: String, arguments: String, answer: oneshot::Sender<ToolResult> },
    /// The next steering message of at most `capacity` bytes. Without `take` it is only looked at.
    Steering { take: bool, capacity: usize, answer: oneshot::Sender<Option<String>> },
}

/// A whole HTTP response.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

/// How a prompt ended.
#[derive(Debug)]
pub struct Outcome {
    /// Its stop reason, and what it printed after the model's last reply.
    pub last_output: String,
    /// Whether it reported a failure. It may also give up and report none.
    pub is_error: bool,
    /// What the prompt did to its saved state.
    pub change: Option<Change>,
}
