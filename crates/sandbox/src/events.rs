use async_trait::async_trait;

use crate::{Result, State};

/// Hears what happens to sandboxes. Events of one sandbox arrive in order.
///
/// An observer must not use the sandbox that it is being told about: that waits for it to return.
///
/// Implement it under `#[async_trait]`. Every method has a default, and so will any that is added.
#[async_trait]
pub trait Observer: Send + Sync + 'static {
    /// Takes an event. A process's exit is offered again until this succeeds, so it may arrive twice.
    async fn observe(&self, _sandbox: &str, _event: SandboxEvent) -> Result<()> {
        Ok(())
    }

    /// Hears how a slow start is going, such as the pull of an image.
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

/// How far a slow start has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, such as `pulling python:3.13-slim`.
    pub activity: String,
    /// Of a download, where they are known.
    pub bytes: Option<ByteCount>,
}

/// How far a download has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ByteCount {
    /// The bytes so far.
    pub done: u64,
    /// The bytes in all. It can grow, as more parts begin.
    pub total: u64,
}
