//! Runs fx's WebAssembly module in an interpreter.
//!
//! A [`Module`] is loaded once. [`Module::run`] gives one prompt to a new instance, which sends a
//! [`HostCall`] for all that it needs from outside, and ends with the [`Change`] to its saved state. An
//! instance is a future: it runs in short slices on whichever thread polls it, and ends when dropped.
//!
//! `machine` runs the code, `wasi` and `host_imports` answer its imports, and `rpc` speaks JSON-RPC.

mod change;
mod error;
mod host_imports;
mod imports;
mod job;
mod machine;
mod memory;
mod module;
mod rpc;
mod saved;
mod wasi;

pub use change::Change;
pub use error::{Error, Failed};
pub use job::{HostCall, Job, Outcome, Response};
pub use module::{Abilities, Limits, Module, Persistence};
