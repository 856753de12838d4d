//! The settings of MCP servers, whose tools Outboard calls from its own process. Connecting needs the feature `mcp`.

#[cfg_attr(not(feature = "mcp"), path = "absent.rs")]
mod connection;
pub(crate) mod error;
pub(crate) mod listing;
mod pages;
mod result;
mod schema;
pub(crate) mod secrets;
pub(crate) mod server;
mod settings;

use self::error::{Error, Failure, Result};
use self::listing::{Listing, Target};
pub use self::settings::{Safety, Settings};
