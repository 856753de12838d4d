//! Strict stand-ins for hosted services. This crate depends on no other crate of Outboard, so that it is an
//! independent judge of them.
//!
//! [`rules`] is pure: it checks a request as the real model APIs would, and renders an [`Answer`] as their stream.
//! With the feature `server`, `ModelServer` serves the same rules on loopback, and there are a `GitServer` and a
//! `FileServer`.
//!
//! ```
//! use outboard_testkit::{Answer, Steps};
//! use serde_json::json;
//!
//! let script = Steps::new()
//!     .on("list the files", [Answer::call("exec", json!({"command": "ls"})), Answer::echo()])
//!     .on("hello", [Answer::text("Hi.").after([Answer::status(429).header("retry-after-ms", "1")])]);
//! ```

mod answer;
#[cfg(feature = "client")]
mod client;
mod conversation;
#[cfg(feature = "e2b")]
pub mod e2b;
#[cfg(feature = "server")]
mod file_server;
#[cfg(feature = "server")]
mod fx;
#[cfg(feature = "server")]
mod gate;
#[cfg(feature = "server")]
mod git_server;
#[cfg(feature = "server")]
mod git_server_lfs;
#[cfg(feature = "server")]
mod listener;
#[cfg(feature = "server")]
mod model_server;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "server")]
mod repository;
pub mod rules;
mod script;
mod snapshot;
mod supplied;

pub use answer::{Answer, Point, Usage};
#[cfg(feature = "client")]
pub use client::{Client, EventStream, Reply};
pub use conversation::{Api, Call, Conversation, Image, Message, Part, Role, Tool, ToolResult};
#[cfg(feature = "server")]
pub use file_server::FileServer;
#[cfg(feature = "server")]
pub use fx::FxStandIn;
#[cfg(feature = "server")]
pub use gate::Gate;
#[cfg(feature = "server")]
pub use git_server::GitServer;
#[cfg(feature = "server")]
pub use model_server::{Account, ModelServer, ModelServerBuilder, Request};
#[cfg(feature = "postgres")]
pub use postgres::{PostgresDatabase, PostgresServer, psql};
#[cfg(feature = "server")]
pub use repository::Repository;
pub use rules::Refusal;
pub use script::{Script, Steps};
pub use snapshot::{UPDATE_SNAPSHOTS, check_snapshot, keeps};
pub use supplied::{python, supplied};
