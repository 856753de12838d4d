//! What clients rely on: the error codes, and reading the answers of a newer server.

mod codes;
mod newer_server;
