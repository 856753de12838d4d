//! What a workspace starts from, and how the agent's work comes out of it. Internal to Outboard.
//!
//! [`Workspaces::prepare`] pins a commit and reads its instructions with no sandbox. [`Workspaces::provision`] fills a
//! sandbox at its first use. [`Workspaces::diff`] and [`Workspaces::push`] bring the work back.

#![allow(missing_docs)]

mod access;
mod advertised;
mod checkout;
mod diff;
mod error;
mod git;
mod instructions;
mod lfs;
mod mirror;
mod origin;
mod push;
mod remote;
mod repo;
mod report;
mod script;
mod submodules;
mod uncommitted;
mod workspaces;

pub use error::{Error, Result};
pub use instructions::Instructions;
pub use origin::Origin;
pub use outboard_api::{Diff, Pushed, Repo, Warning};
pub use repo::validate;
pub use workspaces::{Prepared, Workspaces};
