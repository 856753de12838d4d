//! A client of Outboard's HTTP API. Its types and methods have the names of the `outboard` library's.
//!
//! ```no_run
//! use outboard_client::{Agent, Client};
//!
//! # async fn example() -> Result<(), outboard_client::Error> {
//! let client = Client::from_env()?;
//! let session = client.session(Agent::new("anthropic/claude-sonnet-5-6")).await?;
//! println!("{}", session.ask("Which kernel does your sandbox run?").await?);
//! println!("{}", session.sandbox().await?.exec("uname -r").await?.stdout);
//! # Ok(())
//! # }
//! ```
//!
//! Writes carry an idempotency key, so requests are [retried](Client::retry_timeout) while the server restarts,
//! and none takes effect twice. Fields and live updates that a newer server adds are ignored.

mod client;
mod follower;
mod request;
pub mod sandbox;
mod session;
mod sse;
mod transport;

pub use outboard_api::*;

pub use crate::client::Client;
pub use crate::follower::{Follower, FollowerItem};
pub use crate::session::Session;
pub use crate::transport::ServerUrl;

type Result<T, E = Error> = std::result::Result<T, E>;
