//! The tools, on real local sandboxes.

mod definitions;
mod files;
mod processes;
mod rig;
mod shell;
