//! The tools, on real local sandboxes.

mod browser;
mod definitions;
mod encodings;
mod files;
mod paths;
mod processes;
mod rig;
mod search;
mod secrets;
mod shell;
