//! The journal. Its JSON is a stored format: add variants and defaulted fields, and never rename or remove one.

use std::{fmt, str::FromStr};

use outboard_api::{EndReason, ErrorCode};
use outboard_models::{Effort, Failure, Image, Model, Reply, ToolList, ToolResult, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{GuidedEntry, Prompt, Snapshot, Totals};

/// One line of a session's journal. It gives at most one public event, and holds all that the event needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Counts from 1, with no gaps.
    pub seq: u64,
    pub at: Timestamp,
    /// The turn under way, else the last one; 0 before the first.
    pub turn: u32,
    pub entry: Entry,
}

/// Something that happened in a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The first record. The prompt and the tools are stored so that an upgrade cannot change what was sent.
    Created { system: String, tools: ToolList, model: Model, effort: Option<Effort> },
    /// The model or the effort changed, between turns.
    ModelChanged { model: Model, effort: Option<Effort> },
    /// Tools joined, between turns. These are all that the model is offered from now on.
    ToolsChanged { tools: ToolList },
    /// The journal is a copy. Of all that was used so far, only `own` was this session's.
    Forked { own: Totals },
    /// A turn began. Its first message follows.
    TurnStarted,
    /// A message entered the conversation. `id` is its inbox item's.
    UserMessage { id: String, text: String, images: Vec<Image> },
    /// There is something to tell the model. It is held until the next [`Entry::NoticesTold`].
    Notice(Notice),
    /// The notices held so far entered the conversation.
    NoticesTold,
    /// The model replied. `step` counts from 1 in each turn. `cost` is in nano-dollars, when prices are known.
    /// The id of each call is [`CallId::new`] of this record's `seq` and the call's position.
    Replied { step: u32, reply: Reply, cost: Option<u64> },
    /// Attempt number `attempt` failed, and another follows after `delay_ms`. `step` is `None` for a summary.
    /// `broken` and `waited_ms` are those of [`Attempts`](crate::Attempts).
    Retrying {
        step: Option<u32>,
        attempt: u32,
        delay_ms: u64,
        error: TurnError,
        #[serde(default)]
        broken: u32,
        #[serde(default)]
        waited_ms: u64,
    },
    /// The host holds back a request that has failed at its provider, or is likely to.
    Held { waited_ms: u64, error: TurnError },
    /// A request of about `tokens` was refused with an unrecognised error. One that fits `window` is tried, and the
    /// conversation stays as it is unless that is accepted. `step` is `None` for a summary.
    Refused { step: Option<u32>, tokens: u64, window: u32, error: TurnError },
    /// The summary for such a probe.
    Summarised { summary: String },
    /// The provider found a step's request too large. `window` is what that shows of its real window, in tokens.
    Overflowed { step: u32, window: Option<u32>, error: TurnError },
    /// The provider refused something in the conversation, which is left out from now on. The step is tried again.
    Dropped { step: u32, what: Dropped, error: TurnError },
    /// A call is parked until someone answers it. `input` is what it will run with.
    CallWaiting {
        call: CallId,
        name: String,
        input: Value,
        on: WaitingOn,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        checked: Option<Checked>,
    },
    /// A parked call may go ahead.
    CallApproved { call: CallId },
    /// A call is being sent, for the only time. `boot` names the sandbox's boot, if it runs in one.
    CallStarted {
        call: CallId,
        name: String,
        boot: Option<String>,
        /// Set if the host's check replaced the model's input.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        input: Option<Value>,
    },
    /// A call's one result, whether or not it was ever started.
    CallFinished { call: CallId, name: String, result: ToolResult },
    /// The turn is cancelled, and ends once every call has its result.
    Cancelling,
    /// The turn has run for longer than `seconds`, and ends as a cancelled one does.
    TimedOut { seconds: u32 },
    /// An attempt gave no summary. The next one reads the conversation as plain text, of at most `input_bytes` if set.
    SummaryFailed {
        error: TurnError,
        input_bytes: Option<u64>,
        window: Option<u32>,
        usage: Usage,
        cost: Option<u64>,
    },
    /// The conversation was replaced by a summary and its recent tail. Loading can start here.
    Compacted(Box<Compaction>),
    /// A compaction that was asked for did not happen. The conversation is unchanged.
    CompactionFailed { error: TurnError },
    /// The turn is over. `error` explains the reasons `limit` and `error`.
    TurnEnded { reason: EndReason, error: Option<TurnError> },
    /// Something that the model does not see.
    Observed(Observation),
    /// Another harness runs this session, and this is its supervisor's state. With a `snapshot`, loading can start here.
    #[serde(rename = "relayed")]
    Supervised {
        checkpoint: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        snapshot: Option<Box<Snapshot>>,
    },
    /// That harness died for the `attempt`th time in this turn, and is started again after `delay_ms`.
    HarnessRestarted { attempt: u32, delay_ms: u64, error: TurnError },
    /// Kept for a harness that runs this session with our model calls and tools.
    Guided(GuidedEntry),
}

impl Entry {
    pub(crate) fn checkpoint(checkpoint: Value) -> Self {
        Self::Supervised { checkpoint, snapshot: None }
    }

    /// The whole state, if loading can start at this entry.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Compacted(compaction) => Some(&compaction.snapshot),
            Self::Supervised { snapshot, .. } => snapshot.as_deref(),
            Self::Guided(GuidedEntry::Shortened(snapshot)) => Some(snapshot),
            _ => None,
        }
    }
}

/// Unix time in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub(crate) fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0) / 1000
    }

    pub(crate) fn after_ms(self, milliseconds: u64) -> Self {
        Self(self.0.saturating_add(milliseconds.saturating_mul(1000)))
    }
}

/// Names a call within its session, as in `call_12_0`. Providers' own ids repeat, so they cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CallId {
    seq: u64,
    index: usize,
}

impl CallId {
    /// The call at `index` in the reply that record `seq` holds.
    pub fn new(seq: u64, index: usize) -> Self {
        Self { seq, index }
    }

    /// The record that holds its reply.
    pub fn seq(self) -> u64 {
        self.seq
    }

    /// Its position among that reply's calls.
    pub fn index(self) -> usize {
        self.index
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call_{}_{}", self.seq, self.index)
    }
}

impl FromStr for CallId {
    type Err = InvalidCallId;

    fn from_str(text: &str) -> Result<Self, InvalidCallId> {
        let parse = || {
            let (seq, index) = text.strip_prefix("call_")?.split_once('_')?;
            Some(Self::new(seq.parse().ok()?, index.parse().ok()?))
        };
        parse().ok_or(InvalidCallId)
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CallId {
    type Error = InvalidCallId;

    fn try_from(text: String) -> Result<Self, InvalidCallId> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a call's id looks like `call_12_0`")]
pub struct InvalidCallId;

/// Text for the model that no user wrote: the date, a repository's instructions, a process's exit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// A notice that repeats the last one with its key is dropped; one with other text takes its place.
    pub key: Option<String>,
    /// Sent as it is, in a block of its own.
    pub text: String,
    /// Whether it is told again after each compaction.
    pub standing: bool,
}

/// What a parked call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitingOn {
    Approval,
    /// Its result, from the client that declared the tool.
    Client,
}

/// What the host's check decided of a call that it did not deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checked {
    /// The session's rules decide.
    Allow,
    /// It needs approval, even if the rules allow it.
    Ask,
}

/// What is left out of the conversation because a provider refused it. The journal still holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dropped {
    /// The images added since the last reply.
    NewImages,
    /// Every image so far, and the reasoning that was bound to them.
    AllImages,
    Reasoning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub cause: Cause,
    pub summary: String,
    /// The size of a request before, partly estimated.
    pub tokens_before: u64,
    /// The estimated size of a request after.
    pub tokens_after: u64,
    pub usage: Usage,
    /// What the summary cost, in nano-dollars.
    pub cost: Option<u64>,
    /// Everything needed to go on without earlier records.
    pub snapshot: Snapshot,
}

/// Why a compaction ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The conversation neared the context window.
    Window,
    /// The request neared the provider's limit of bytes or images.
    Size,
    /// The provider said that it did not fit.
    Overflow,
    Requested,
}

/// What went wrong, for programs and for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnError {
    /// A stable word, such as `step_limit`.
    pub code: String,
    /// The cause and the next step.
    pub message: String,
}

impl TurnError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code: code.to_string(), message: message.into() }
    }

    pub fn error_code(&self) -> ErrorCode {
        ErrorCode::from_name(&self.code)
    }
}

impl From<Failure> for TurnError {
    fn from(failure: Failure) -> Self {
        Self { code: failure.code, message: failure.message }
    }
}

/// Something that happened beside the conversation. It is journaled at once, at any point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// The sandbox is `starting`, `awake`, `asleep` or `lost`. The model is told of the last.
    SandboxState { state: String },
    /// A command went on in the background.
    ProcessStarted { process: String, command: String },
    /// A background process ended, which the model is told at its next step. A repeated report is dropped.
    ProcessExited { process: String, command: String, exit_code: Option<i32> },
    /// Something was left out, undone or lost. The user is shown it, and the model is told at its next step.
    Warning { code: String, message: String },
    /// A call began a child session.
    SubagentStarted { call: CallId, child: String },
    /// That child waits for an answer to a call of its own.
    SubagentWaiting { call: CallId, child: String },
    /// That child no longer waits.
    SubagentResumed { call: CallId },
    /// That child's turn ended.
    SubagentFinished { call: CallId, child: String },
    /// A model call of a tool or another harness failed, and is made again after `delay_ms`.
    ModelRetrying { attempt: u32, delay_ms: u64, error: TurnError },
    /// Such a call is held back, or any call waits for one of its provider's `max_concurrent` places.
    ModelWaiting { error: TurnError },
    /// An MCP server is unreachable with this error, or with `None` is reachable again. A repeated report is dropped.
    McpState { server: String, error: Option<String> },
    /// A model call gave no step or summary of ours. It counts towards the totals and the budget.
    ///
    /// It has no `purpose` if another harness's reply shows its usage. `prompt` is what that harness sent.
    ModelUsed {
        model: String,
        usage: Usage,
        cost: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        purpose: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prompt: Option<Prompt>,
    },
}
