//! Outboard's HTTP API, over a backend that you have opened.
//!
//! ```no_run
//! use outboard::Outboard;
//! use outboard_server::{Server, Token};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let outboard = Outboard::open("./data").await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:7700").await?;
//! let stop = async { drop(tokio::signal::ctrl_c().await) };
//! Server::new(outboard, Token::kept_in("./data")?).run(listener, stop).await?;
//! # Ok(())
//! # }
//! ```

// A request passes through `server` (connections), `middleware` (token, log, metrics), `forward` (in a cluster),
// `router` (idempotency, memory budgets) and `handler` to its function in `routes`.
mod app;
mod connection;
mod console;
mod error;
mod forward;
mod handler;
mod idempotency;
mod limits;
mod metrics;
mod middleware;
mod node_url;
mod openapi;
mod private;
mod proxy;
mod request;
mod response;
mod response_budget;
mod router;
mod routes;
mod server;
mod socket;
mod token;
#[doc(hidden)]
pub mod unstable;

pub use crate::limits::Limits;
pub use crate::server::Server;
pub use crate::token::Token;
