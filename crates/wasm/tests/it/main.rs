//! The RPC layer, natively; then the built module under its JavaScript host.

mod bad_input;
mod host;
mod module;
mod sessions;
