//! The HTTP API, on a server in this process. The suite is compiled once for each store.

#![allow(clippy::duplicate_mod)]

mod nodes;
#[path = "suite.rs"]
mod on_postgres;
#[path = "suite.rs"]
mod on_sqlite;
