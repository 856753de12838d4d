//! A sandbox's settings, and what its operations return.

mod config;
mod entries;
mod error;
pub(crate) mod host;
mod info;
mod kind;
mod kubernetes;
mod network;
mod output;
mod time;
mod unknown;
mod update;
pub(crate) mod validate;

pub use config::{Capabilities, Mount, SandboxConfig};
pub use entries::{Entry, EntryKind, Found, SkipReason, Skipped, Written};
pub use error::{Error, FileProblem, Result};
pub use info::{ProcessInfo, SandboxInfo, State};
pub use kind::{Ability, Kind};
pub use kubernetes::KubernetesSettings;
pub use network::Network;
pub use output::{Captured, Channel, ExecOutput, ProcessOutput, Spill};
pub use unknown::{UnknownFilter, UnknownReason, UnknownSandbox, UnknownSandboxes};
pub use update::SandboxUpdate;

/// What is shown in place of a value of `env`.
pub const REDACTED: &str = "[redacted]";
