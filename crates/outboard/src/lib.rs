//! Durable agents that answer at once and start a sandbox only when a tool needs one.
//!
//! An [`Agent`] is a configuration and a [`Session`] is one conversation. The loop of model and
//! tool calls runs in your process, and writes each step to a journal, so a turn that is cut off
//! by a crash can go on where it was.
//!
//! ```no_run
//! use outboard::{Agent, Outboard};
//!
//! # async fn example() -> Result<(), outboard::Error> {
//! let outboard = Outboard::open("./data").await?;
//! let session = outboard.session(Agent::new("anthropic/claude-sonnet-5-6")).await?;
//! println!("{}", session.ask("Which kernel does your sandbox run?").await?);
//! outboard.shut_down().await;
//! # Ok(())
//! # }
//! ```
//!
//! The hidden module `unstable` is for Outboard's other crates, and may change in any release.

mod agent;
mod backend;
mod builder;
mod cluster;
mod executor;
mod handle;
mod harness;
mod idempotency;
mod images;
mod info;
pub mod input;
mod list;
mod locks;
mod mcp;
mod memory;
mod sandboxes;
mod secrets;
mod session;
mod tool;
#[doc(hidden)]
pub mod unstable;
mod upkeep;

#[doc(inline)]
pub use outboard_api::{
    Agent, Answer, Approval, Attachment, AttachmentFile, ClientTool, Delta, DeltaKind, Diff,
    Effort, EndReason, Error, ErrorCode, ErrorKind, Event, EventKind, EventRange, Harness,
    Inherited, LastTurn, Limits, McpServerInfo, Message, ModelInfo, ModelWait, NewSession, Page,
    Prices, Problem, Pushed, Repo, SandboxSummary, SessionFilter, SessionInfo, SessionUpdate,
    Status, Timestamp, ToolCall, ToolGroup, Update, Usage, Vision, WaitingOn, Warning, WhenBusy,
};
#[doc(inline)]
pub use outboard_providers::{ModelSettings, ProviderInfo, ProviderSettings};
#[doc(inline)]
pub use outboard_runtime::{Follower, Hooks, Stats};
pub use outboard_sandbox as sandbox;
pub use outboard_tools as tools;
pub use outboard_tools::mcp::Settings as McpSettings;

pub use crate::builder::Builder;
pub use crate::cluster::{Cluster, DatabaseInfo, StoreCopy};
pub use crate::handle::Outboard;
pub use crate::harness::FxModule;
pub use crate::list::SessionsFollower;
pub use crate::session::Session;
pub use crate::tool::{CallContext, Tool};

/// What [`Hooks`] are given, and what they answer.
pub mod hooks {
    #[doc(inline)]
    pub use outboard_runtime::{
        Decision, ModelRequest, RequestDecision, ToolRequest, ToolResponse,
    };
}
