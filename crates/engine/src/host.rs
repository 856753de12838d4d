//! What passes between an engine and its host.

use std::sync::Arc;

use outboard_models::{Failure, Model, Reply, Request, ToolResult, ToolSpec};
use serde_json::Value;

use crate::{
    CallCheck, CallId, GuidedCommand, HarnessEvent, InboxItem, Notice, Observation, Quote, Record,
    Settings, TurnError,
};

/// Something for the engine to act on. One that comes late or twice is ignored.
#[derive(Debug)]
pub enum Input {
    /// The first input after [`Engine::load`](crate::Engine::load), with the stored inbox, oldest first.
    Resume { inbox: Vec<InboxItem> },
    /// An item was stored in the inbox.
    Inbox(InboxItem),
    /// An observation that did not come through the inbox.
    Observed(Observation),
    /// Something to tell the model at its next step. It is journaled at once, and never starts a turn.
    Notice(Notice),
    /// The answer to an [`Effect::FindTools`]: the tools to add, if any.
    ToolsFound(Vec<ToolSpec>),
    /// Text for the model, from the check of this request. It joins the request if that is a native step, else the next.
    RequestNote { request: RequestId, text: String },
    /// The answer to an [`Effect::Reserve`]: the output limit that was granted, or why the request is not to be sent.
    Reserved { request: RequestId, max_output: Result<u32, TurnError> },
    /// The end of an [`Effect::CallModel`].
    ModelFinished { request: RequestId, result: Result<Reply, Failure> },
    /// The host holds a request back, or with `None` no longer does. Each hold is journaled, so repeating one keeps
    /// the time that was waited across a crash.
    ModelHeld { request: RequestId, hold: Option<Hold> },
    /// The answer to an [`Effect::CheckCall`].
    CallChecked { call: CallId, check: CallCheck },
    /// The answer to an [`Effect::NeedSandbox`].
    SandboxReady { call: CallId, boot: String },
    /// The end of an [`Effect::RunCall`], or the failure of an [`Effect::NeedSandbox`].
    CallFinished { call: CallId, result: ToolResult },
    /// What the harness of a [supervised](crate::Mode::Supervised) session did.
    Supervised(HarnessEvent),
    /// What the harness of a [guided](crate::Mode::Guided) session asks for.
    Guided(GuidedCommand),
    /// New settings. They apply to calls that are parked, too.
    Settings(Settings),
    /// The host cannot go on: close the open calls and end the turn with this error.
    Fail { code: String, message: String },
    /// [`Engine::deadline`](crate::Engine::deadline) has come.
    Tick,
}

/// What one input led to. Store `records` and delete `consumed` in one transaction.
#[derive(Debug, Default)]
#[must_use]
pub struct Output {
    /// To append to the journal.
    pub records: Vec<Record>,
    /// The ids of inbox items that are dealt with. There can be some with no record.
    pub consumed: Vec<String>,
    /// To carry out, in order.
    pub effects: Vec<Effect>,
}

/// Something for the host to do.
#[derive(Debug)]
pub enum Effect {
    /// A turn is about to begin. Look for tools that the session lacks, and answer with [`Input::ToolsFound`].
    FindTools,
    /// Set aside what [`Quote::grant`] allows until the request is over, and answer with [`Input::Reserved`].
    Reserve { id: RequestId, quote: Quote, preview: Option<Box<Preview>> },
    /// Send a request and answer with [`Input::ModelFinished`]. It need not wait for the commit.
    CallModel { id: RequestId, model: Arc<Model>, request: Request, purpose: Purpose },
    /// Drop a request, or stop reserving for it. No answer is needed.
    AbortModel { id: RequestId },
    /// Decide whether a call may run, and with what input, and answer with [`Input::CallChecked`].
    CheckCall { call: CallId, name: String, input: Value },
    /// Wake the sandbox and answer with [`Input::SandboxReady`], or with [`Input::CallFinished`] if that fails.
    NeedSandbox { call: CallId },
    /// Run a tool and answer with [`Input::CallFinished`]. Wait for the commit first, unless the tool only reads.
    ///
    /// With `resumed`, an earlier host may have run it already: rejoin it, repeat it if that is safe, or answer that
    /// its outcome is unknown.
    RunCall { call: CallId, name: String, input: Value, boot: Option<String>, resumed: bool },
    /// Stop a running call and answer with [`Input::CallFinished`] within seconds, or stop checking it or waking the sandbox.
    /// For a resumed call of a cancelled turn, this follows its `RunCall` in the same output.
    AbortCall { call: CallId },
}

/// A request as it will be sent, unless the host lowers its output limit or adds a note.
#[derive(Debug)]
pub struct Preview {
    pub request: Request,
    pub purpose: Purpose,
}

/// Why a host has not sent a request yet.
#[derive(Clone, Debug)]
pub enum Hold {
    /// It has as many open as it may. That is no failure, so it does not use up `retry_seconds`.
    Busy(TurnError),
    /// The provider is refusing or failing other requests.
    ProviderFailing(Failure),
}

/// Unique among an engine's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) u64);

/// Why a model is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To continue the turn. `step` counts from 1 in each turn.
    Step { step: u32 },
    /// To summarise. Its deltas are not for showing.
    Summary,
}
