//! The tools, on real local sandboxes.

mod browser;
mod definitions;
mod encodings;
mod files;
mod helpers;
mod paths;
mod processes;
mod search;
mod secrets;
mod shell;
