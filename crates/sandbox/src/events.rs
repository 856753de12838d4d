use async_trait::async_trait;

use crate::{Progress, Result, State};

/// Receives the events of sandboxes. Those of one sandbox arrive in order.
///
/// It must not use the sandbox that an event is about, which would deadlock.
///
/// Implement it under `#[async_trait]`. Every method has a default, and so will any that is added.
#[async_trait]
pub trait Observer: Send + Sync + 'static {
    /// Handles an event. A process's exit is sent again until this succeeds, so it may arrive twice.
    async fn observe(&self, _sandbox: &str, _event: SandboxEvent) -> Result<()> {
        Ok(())
    }

    /// Reports how a slow start is going, such as the pull of an image.
    fn progress(&self, _sandbox: &str, _progress: Progress) {}
}

/// Something that happened to a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SandboxEvent {
    /// It entered this state.
    State(State),
    /// A background process began.
    #[non_exhaustive]
    ProcessStarted {
        /// Its id.
        process: String,
        /// Its command.
        command: String,
        /// The label that it was spawned with.
        owner: Option<String>,
    },
    /// A background process ended, by itself or with the sandbox.
    #[non_exhaustive]
    ProcessExited {
        /// Its id.
        process: String,
        /// Its command.
        command: String,
        /// `None` if the sandbox stopped before the code was known.
        exit_code: Option<i32>,
        /// The label that it was spawned with.
        owner: Option<String>,
    },
    /// Something was left out, undone or lost, although no operation failed.
    #[non_exhaustive]
    Warning {
        /// A stable name for the cause.
        code: &'static str,
        /// What happened and what to do, for a person or a model.
        message: String,
    },
}
