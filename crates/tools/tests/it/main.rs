//! The tools, on real local sandboxes.

mod browser;
mod definitions;
mod files;
mod processes;
mod rig;
mod secrets;
mod shell;
