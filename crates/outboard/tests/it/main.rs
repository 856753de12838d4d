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
mod images;
mod limits;
#[cfg(feature = "mcp")]
mod lists;
mod mcp;
mod providers;
mod recovery;
mod repositories;
mod rig;
mod sandboxes;
mod secrets;
mod sessions;
mod subagents;
mod waits;
mod workspace_notice;
