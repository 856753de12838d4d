//! The sandbox crate, as its users see it.

mod conformance;
mod kinds;
mod lifecycle;
mod rig;
mod settings;
mod table;
