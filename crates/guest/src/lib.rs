//! Internal to Outboard: the program inside every sandbox, and its protocol.
#![allow(missing_docs)]

pub mod folder_cache;
pub mod git_index;
pub mod jail;
pub mod mux;
pub mod names;
pub mod protocol;
#[cfg(feature = "search")]
pub mod search;
pub mod text;

#[cfg(all(feature = "program", target_os = "linux"))]
pub mod serve;
