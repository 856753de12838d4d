//! The data of Outboard's API: events, settings and errors.
//!
//! The library, the server, the HTTP client and the WebAssembly module share these types. `outboard`,
//! `outboard-sandbox` and `outboard-client` re-export them, so programs rarely depend on this crate. It does no I/O.
//!
//! Settings refuse unknown fields, which are usually typing errors. What a server sends is read leniently, so that
//! an older client works with a newer server: new fields are skipped, and a new value of an enum such as
//! [`EventKind`], [`Status`] or [`ErrorCode`] reads as its variant `Unknown`.
//!
//! The hidden module `unstable` is for Outboard's other crates, and may change in any release.

mod agent;
mod catalog;
mod error;
mod event;
mod input;
mod json;
mod repo;
pub mod sandbox;
mod session;
mod time;
#[doc(hidden)]
pub mod unstable;

pub use agent::{
    Agent, Approval, ClientTool, Effort, FunctionTool, Harness, Limits, ToolGroup, Vision,
};
pub use catalog::{McpServerInfo, ModelInfo, Prices};
pub use error::{Error, ErrorCode, ErrorKind};
pub use event::{
    Attachment, AttachmentFile, Delta, DeltaKind, EndReason, Event, EventKind, EventRange, Problem,
    ToolCall, Update, WaitingOn,
};
pub use input::from_json;
pub use repo::{Diff, Pushed, Repo, Warning};
pub use session::{
    Answer, Inherited, LastTurn, Message, ModelWait, NewSession, Page, SandboxSummary,
    SessionFilter, SessionInfo, SessionUpdate, Status, Usage, WhenBusy,
};
pub use time::Timestamp;
