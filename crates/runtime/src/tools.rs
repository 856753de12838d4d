//! How the runtime reaches tools.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_engine::{CallId, Engine, Observation};
use outboard_models::ToolResult;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{Awake, FoundTools, Outcome, SessionState};

/// Runs one session's tools. The runtime runs the futures as tasks, and sees to commits, hooks and subagents.
pub trait ToolExecutor: Send + Sync {
    /// Prepares a call. Nothing may happen until its future is polled.
    fn run(self: Arc<Self>, call: Call, session: &mut SessionState) -> Work;

    /// The sandbox, if it can take a call at once.
    fn awake(&self) -> Option<Awake>;

    /// Wakes the sandbox, or says for the model why it did not start.
    fn wake(self: Arc<Self>, state: &mut SessionState)
    -> BoxFuture<'static, Result<Awake, String>>;

    /// Starts waking the sandbox while a call's arguments are still streaming in.
    fn wake_early(self: Arc<Self>, _session: &mut SessionState) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Stops a command whose result nobody will collect, in a task that outlives the runner.
    fn interrupt(&self, call: CallId, session: &mut SessionState);

    /// Looks for tools that the session lacks, before a turn. `None` if there is nowhere to look.
    fn find_tools(self: Arc<Self>, _: &SessionState) -> Option<BoxFuture<'static, FoundTools>> {
        None
    }

    /// What the call that has just ended showed of the tools' state.
    fn after_call(&self, _engine: &Engine) -> Vec<Observation> {
        Vec::new()
    }

    /// Cleans up before the end of a turn is stored, and returns what the user should know of that.
    fn before_turn_ends(&self) -> BoxFuture<'_, Vec<Observation>> {
        ready(Vec::new()).boxed()
    }
}

pub struct Call {
    pub id: CallId,
    pub name: String,
    pub input: Value,
    /// The boot of the sandbox that it was started on, if it runs in one.
    pub boot: Option<String>,
    /// An earlier runner may have run it: rejoin it, repeat it if that is safe, or report [`Call::UNKNOWN`].
    pub resumed: bool,
    /// Once this is cancelled, the call must end within seconds.
    pub abort: CancellationToken,
}

impl Call {
    pub const CANCELLED: &str =
        "The turn was cancelled while this call ran. It may have done part of its work.";
    pub const UNKNOWN: &str = "The backend restarted while this call ran, so its outcome is unknown. It was not run again. \
                               Check what it did before you repeat it.";
}

pub struct Work {
    pub future: BoxFuture<'static, Outcome>,
    /// If so, it is not polled until the journal says that the call began.
    pub writes: bool,
    /// Whether it goes on in the sandbox without us, which then keeps its result until [`Outcome::release`].
    pub is_rejoinable: bool,
}

impl Work {
    /// A call that runs nothing, and tells the model why.
    pub fn refusal(why: impl Into<String>) -> Self {
        let future = ready(ToolResult::error(why).into()).boxed();
        Self { future, writes: false, is_rejoinable: false }
    }
}
