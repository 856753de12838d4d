//! Internal to Outboard: the engine as a WebAssembly module with no imports, driven by JSON-RPC.
//!
//! [`Instance`] is the whole interface, as ordinary Rust. `exports.rs` only moves its bytes across the boundary.
//! `cargo xtask wasm` builds the module, and `docs/portable.md` describes the protocol.

mod agent;
mod answer;
mod error;
mod events;
mod exports;
mod instance;
mod journal;
mod methods;
mod params;
mod providers;
mod session;

pub use instance::{Instance, Response};
