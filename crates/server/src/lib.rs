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

mod answer_room;
mod app;
mod connection;
mod console;
mod error;
mod forward;
mod front;
mod idempotency;
mod limits;
mod metrics;
mod node_url;
mod openapi;
mod relay;
mod reply;
mod request;
mod routes;
mod server;
mod sign_in;
mod socket;
mod token;
mod unread;

pub use crate::limits::Limits;
pub use crate::server::Server;
pub use crate::token::Token;
