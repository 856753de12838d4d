//! A hardened, disposable computer for any program.
//!
//! ```no_run
//! use outboard_sandbox::Sandbox;
//!
//! # async fn run() -> outboard_sandbox::Result<()> {
//! let sandbox = Sandbox::docker("python:3.13-slim"); // starts on first use, and is deleted when dropped
//! sandbox.write_file("hello.py", "print('hi')").await?;
//! let output = sandbox.exec("python hello.py").await?.check()?;
//! assert_eq!(output.stdout, "hi\n");
//! # Ok(()) }
//! ```
//!
//! [`Sandbox`] has the operations, which are the same on every [`Kind`], and [`SandboxConfig`] has the settings.
//! A sandbox lasts for one [task](Sandbox::scope), or is [kept](Sandbox::keep) and opened again by its id, or comes
//! warm from a [`Pool`]. [`Sandboxes`] manages many in a folder of your own, and takes a [`driver`] for a kind of your own.
//!
//! The hidden module `unstable` is for Outboard's other crates, and may change in any release.

mod config;
#[cfg(feature = "conformance")]
pub mod conformance;
mod drivers;
mod egress;
mod events;
mod git_guard;
mod git_settings;
mod host_folders;
mod last_use;
mod lifecycle;
mod link;
mod location;
mod pool;
mod port_proxy;
mod record;
mod records;
mod sandbox;
mod sandboxes;
mod secrets;
#[doc(hidden)]
pub mod unstable;

pub use events::{Observer, SandboxEvent};
#[doc(inline)]
pub use outboard_api::sandbox::{
    Ability, Capabilities, Captured, Channel, Entry, EntryKind, Error, ExecOutput, FileProblem,
    Found, Kind, KubernetesSettings, Mount, Network, ProcessInfo, ProcessOutput, Result,
    SandboxConfig, SandboxInfo, SandboxUpdate, SkipReason, Skipped, Spill, State, UnknownFilter,
    UnknownReason, UnknownSandbox, UnknownSandboxes, Written,
};
#[doc(inline)]
pub use outboard_driver::{self as driver, ByteCount, Diagnosis, Health, Progress};
pub use pool::Pool;
pub use sandbox::{
    Awake, Edit, Edited, Exec, FileReader, Glob, Grep, Line, LineRange, Lines, Match, OutputStream,
    PortStream, Process, Sandbox, Saved, Spawn,
};
pub use sandboxes::{Sandboxes, SandboxesBuilder};

use unstable::{Provisioner, Records, SandboxRecord};
