//! The RPC layer, natively; then the built module under its JavaScript host.

mod bad_input;
mod module;
mod rig;
mod sessions;
