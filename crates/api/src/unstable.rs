//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;

pub use crate::input::{explain, unknown};
pub use crate::json::lenient;
pub use crate::repo::{IGNORED_FILES, printable, split_credentials};
pub use crate::sandbox::host::{Host, Rule};
pub use crate::sandbox::validate::{check_variable, require};
use crate::sandbox::*;
use crate::*;

/// Defines a builder method for each of these `Option` fields.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    ($($field:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = Some($field.into());
            self
        }
    )*};
}

/// Other crates cannot write a literal of a non-exhaustive type, so each gets a hidden function that takes its fields
/// in order: `new` for a struct, and the given name for a variant of [`EventKind`].
macro_rules! constructors {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[doc(hidden)]
        impl $name {
            #[allow(clippy::too_many_arguments)]
            pub fn new($($field: $type),*) -> Self {
                Self { $($field),* }
            }
        }
    )*};
    ($($name:ident => $variant:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        #[doc(hidden)]
        impl EventKind {$(
            pub fn $name($($field: $type),*) -> Self {
                Self::$variant { $($field),* }
            }
        )*}
    };
}

constructors! {
    Attachment { id: String, media_type: String, width: u32, height: u32, note: Option<String> }
    AttachmentFile { media_type: String, bytes: Vec<u8> }
    Delta { turn: u32, step: u32, call: Option<String>, kind: DeltaKind, index: Option<u32>, text: String }
    Diff { patch: Vec<u8>, warnings: Vec<Warning> }
    Inherited { session: Option<String>, last_seq: u64, usage: Usage }
    LastTurn { turn: u32, reason: EndReason, error: Option<Problem> }
    McpServerInfo { name: String, tools: Vec<ClientTool>, warnings: Vec<String>, error: Option<String> }
    ModelInfo {
        id: String, available: bool, ends: Option<String>, context_window: u32, max_output: u32, vision: bool,
        efforts: Vec<Effort>, prices: Option<Prices>,
    }
    ModelWait { since: Timestamp, attempts: u32, retry_at: Option<Timestamp>, error: Problem }
    Prices { input: f64, output: f64, cache_read: f64, cache_write: f64 }
    Problem { code: String, message: String }
    Pushed { commit: String, warnings: Vec<Warning> }
    SandboxSummary { id: String, state: State }
    ToolCall { id: String, name: String, input: Value }
    Entry { name: String, kind: EntryKind, size: u64, mode: u32, modified: SystemTime }
    ExecOutput {
        stdout: Captured, stderr: Captured, exit_code: i32, timed_out: bool, interrupted: bool, elapsed: Duration,
        notes: Vec<String>,
    }
    ProcessInfo { id: String, command: String, running: bool, exit_code: Option<i32> }
    ProcessOutput { offset: u64, bytes: Vec<u8>, total: u64, running: bool, exit_code: Option<i32> }
    SandboxInfo {
        id: String, kind: Kind, state: State, workspace: String, created_at: SystemTime,
        expires_at: Option<SystemTime>, config: SandboxConfig,
    }
    Skipped { reason: SkipReason, count: u64, paths: Vec<String> }
    Spill { path: String, bytes: u64, complete: bool }
    UnknownSandbox { id: String, kind: Kind, reason: UnknownReason }
    Written { bytes: u64, created: bool }
}

constructors! {
    session_created => SessionCreated { model: String }
    turn_started => TurnStarted {}
    user_message => UserMessage { id: String, text: String, attachments: Vec<Attachment> }
    agent_message => AgentMessage {
        step: u32, text: String, reasoning: String, calls: Vec<ToolCall>, model: String, usage: Usage,
        unfinished: bool,
    }
    tool_started => ToolStarted { call: String, name: String, input: Option<Value> }
    tool_approved => ToolApproved { call: String }
    tool_waiting => ToolWaiting { call: String, name: String, input: Value, on: WaitingOn }
    tool_finished => ToolFinished {
        call: String, name: String, output: String, is_error: bool, attachments: Vec<Attachment>,
    }
    turn_ended => TurnEnded { reason: EndReason, error: Option<Problem> }
    model_retrying => ModelRetrying { attempt: u32, wait_ms: u64, error: Problem }
    model_waiting => ModelWaiting { error: Problem }
    model_used => ModelUsed { model: String, purpose: String, usage: Usage }
    mcp_state => McpState { server: String, available: bool, error: Option<String> }
    harness_restarted => HarnessRestarted { attempt: u32, wait_ms: u64, error: Problem }
    context_compacted => ContextCompacted {
        reason: String, summary: String, tokens_before: u64, tokens_after: u64, usage: Usage,
    }
    compaction_failed => CompactionFailed { error: Problem }
    sandbox_state => SandboxState { state: State }
    process_started => ProcessStarted { process: String, command: String }
    process_exited => ProcessExited { process: String, command: String, exit_code: Option<i32> }
    warning => Warning { code: String, message: String }
    subagent_started => SubagentStarted { call: String, child: String }
    subagent_waiting => SubagentWaiting { call: String, child: String }
    subagent_finished => SubagentFinished { call: String, child: String }
}

#[doc(hidden)]
impl Event {
    pub fn new(seq: u64, at: Timestamp, session: String, turn: u32, kind: EventKind) -> Self {
        Self { seq, at, session, turn, inherited: false, kind }
    }
}

#[doc(hidden)]
impl<T> Found<T> {
    pub fn new(items: Vec<T>, truncated: bool, skipped: Vec<Skipped>) -> Self {
        Self { items, truncated, skipped }
    }
}

#[doc(hidden)]
impl SessionInfo {
    /// A session in which nothing has happened yet.
    pub fn new(id: String, model: String, sandbox: SandboxSummary, created_at: Timestamp) -> Self {
        Self {
            id,
            status: Status::Idle,
            model_wait: None,
            title: None,
            metadata: BTreeMap::new(),
            parent: None,
            model,
            effort: None,
            sandbox,
            usage: Usage::default(),
            total_usage: Usage::default(),
            inherited: None,
            mcp_unavailable: BTreeMap::new(),
            turn: 0,
            last_turn: None,
            last_seq: 0,
            created_at,
            updated_at: created_at,
        }
    }
}
