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
//! warm from a [`Pool`]. [`Sandboxes`] manages many in a folder of your own.
//!
//! The hidden module `unstable` is for Outboard's other crates, and may change in any release.

mod config;
mod diagnosis;
mod drivers;
mod egress;
mod error;
mod events;
mod git_settings;
mod host_path;
mod info;
mod last_use;
mod lenient;
mod lifecycle;
mod link;
mod linked;
mod location;
mod machine;
mod pool;
mod ports;
mod record;
mod records;

mod sandbox;
mod sandboxes;
mod secrets;
mod time;
mod unknown;
#[doc(hidden)]
pub mod unstable;

pub use config::{
    Ability, Capabilities, Kind, KubernetesSettings, Mount, Network, SandboxConfig, SandboxUpdate,
};
pub use diagnosis::{Diagnosis, Health};
pub use error::{Error, FileProblem, Result};
pub use events::{ByteCount, Observer, Progress, SandboxEvent};
pub use info::{ProcessInfo, SandboxInfo, State};
pub use pool::Pool;
pub use sandbox::{
    Awake, Captured, Channel, Edit, Edited, Entry, EntryKind, Exec, ExecOutput, FileReader, Found,
    Glob, Grep, Line, LineRange, Lines, Match, OutputStream, PortStream, Process, ProcessOutput,
    Sandbox, Saved, SkipReason, Skipped, Spawn, Spill, Written,
};
pub use sandboxes::{Sandboxes, SandboxesBuilder};
pub use unknown::{UnknownFilter, UnknownReason, UnknownSandbox, UnknownSandboxes};

use unstable::{Provisioner, Records, SandboxRecord};
