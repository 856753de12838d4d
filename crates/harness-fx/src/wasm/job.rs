//! What passes between an instance and whoever runs it.

use serde_json::Value;
use tokio::sync::oneshot;

use crate::wasm::Change;

/// One prompt, and all that an instance needs to answer it.
#[derive(Debug, Default)]
pub struct Job {
    pub prompt: String,
    /// The system prompt, for a module that [takes one](crate::wasm::Abilities::tools).
    pub instructions: String,
    pub tools: Vec<Tool>,
    /// The model's window, in tokens.
    pub context_window: u64,
    /// The longest reply, in tokens.
    pub max_output: u64,
    /// Those of earlier outcomes, from the last [whole](Change::is_whole) one on.
    pub changes: Vec<Change>,
}

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

/// Something that an instance waits for. Dropping its `answer` fails the run.
#[derive(Debug)]
pub enum HostCall {
    /// A reply to `request`, in the format of Vercel's AI Gateway.
    Model { request: Vec<u8>, answer: oneshot::Sender<Response> },
    /// A tool's result. `id` is the call's, where the module gives it.
    Tool { id: String, name: String, arguments: String, answer: oneshot::Sender<ToolOutput> },
    /// The next steering message of at most `capacity` bytes. Without `take` it is only looked at.
    Steering { take: bool, capacity: usize, answer: oneshot::Sender<Option<String>> },
}

/// A whole HTTP response.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub struct ToolOutput {
    /// It is cut to fit the module's buffer.
    pub text: String,
    pub is_error: bool,
}

/// How a prompt ended.
#[derive(Debug)]
pub struct Outcome {
    /// What the module gave as its reason, and said after the model's last reply.
    pub last_words: String,
    /// Whether it reported a failure. It may also give up and report none.
    pub is_error: bool,
    /// What the prompt did to its saved state.
    pub change: Option<Change>,
}
