//! The sandbox crate, as its users see it.

mod commands;
mod conformance;
#[cfg(feature = "docker")]
mod docker;
mod kinds;
mod lifecycle;
#[cfg(target_os = "linux")]
mod local;
mod rig;
mod settings;
mod table;
