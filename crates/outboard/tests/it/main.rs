//! The library as a program would use it, on a real store and real sandboxes.

mod approvals;
mod dir;
mod events;
mod first_requests;
mod forks;
mod functions;
#[cfg(feature = "fx")]
mod fx;
mod harnesses;
mod hooks;
#[cfg(feature = "images")]
mod images;
mod layers;
mod limits;
mod lists;
#[cfg(feature = "mcp")]
mod mcp;
mod own_driver;
mod providers;
mod recovery;
mod repositories;
mod sandboxes;
mod secrets;
mod sessions;
mod subagents;
mod test_env;
mod waits;
mod workspace_notice;
