//! Internal to Outboard: runs fx's WebAssembly module in an interpreter.
//!
//! A [`Module`] is loaded once. [`Module::run`] gives one prompt to a new instance, which sends a
//! [`Wish`] for all that it needs from outside, and ends with the [`Change`] to its saved state. An
//! instance is a future: it runs in short slices on whichever thread polls it, and ends when dropped.
//!
//! `machine` runs the code, `wasi` and `world` answer its imports, and `dialogue` speaks JSON-RPC.

mod change;
mod dialogue;
mod error;
mod imports;
mod job;
mod machine;
mod memory;
mod module;
mod saved;
mod wasi;
mod world;

pub use change::Change;
pub use error::{Error, Failed};
pub use job::{Job, Outcome, Response, Tool, ToolOutput, Wish};
pub use module::{Abilities, Keeping, Limits, Module};
