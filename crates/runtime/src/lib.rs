//! Internal to Outboard: runs sessions, and writes their journals.
//!
//! A session with work has one task, and a session without has none. That task's runner feeds one engine, stores what
//! it emits and carries out its effects. Start reading at `runner/mod.rs`.
//!
//! The world is reached through traits: [`ModelClient`], [`ToolExecutor`], [`Harness`], [`Placement`] and the store's.
//! An [`AgentConfig`] picks a session's tools and harness. With [`clock::simulate`], all of it runs on a paused clock.

#![allow(missing_docs)]

mod admission;
mod agent;
mod budget;
pub mod clock;
mod command;
mod harness;
mod hooks;
mod ids;
mod journal;
mod lease;
mod mailbox;
mod model;
mod placement;
mod runner;
mod runtime;
mod shutdown;
mod state;
mod store;
mod stored;
mod supervisor;
mod tasks;
mod tools;
mod tree;

pub use admission::{busy, not_waiting};
pub use agent::{AgentConfig, AgentLoader, PendingSession};
pub use budget::{CostBudget, Reservation};
pub use command::{DropGuard, Functions, IdempotencyKey, Submission};
pub use harness::{Harness, Host, UnavailableHarness};
pub use hooks::{Decision, Hooks, ModelRequest, RequestDecision, ToolRequest, ToolResponse};
pub use ids::{SessionIds, digest};
pub use journal::{Committed, end_of_turn};
pub use lease::LeaseHolders;
pub use mailbox::{Mailboxes, Reply};
pub use model::{Attempt, ModelAccount, ModelClient, ModelEvent, ModelProgress};
pub use placement::{OUTAGE_PAUSE, Placement, Route, SingleNode};
pub use runner::SUBAGENT_SPEC;
pub use runtime::Runtime;
pub use shutdown::Shutdown;
pub use state::SessionState;
pub use store::{
    Follower, Inheritance, PageLimits, PageMemory, SessionStore, Stats, Summary, TurnOutcome,
    half_the_cores, read_events, title_from,
};
pub use stored::{from_store, parse_record, replay, to_stored};
pub use supervisor::start;
pub use tasks::{Awake, FoundTools, Outcome};
pub use tools::{Call, ToolExecutor, Work};
pub use tree::SUBAGENT;
