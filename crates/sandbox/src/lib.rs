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
//! warm from a [`Pool`]. [`Sandboxes`] manages many in a folder or a store of your own.

mod config;
mod drivers;
mod egress;
mod error;
mod events;
mod host_path;
mod lifecycle;
mod link;
mod linked;
mod machine;
mod pool;
mod record;
mod records;
mod sandbox;
mod sandboxes;

pub use config::{
    Ability, CHROMIUM_NAMES, Capabilities, Kind, KubernetesSettings, Mount, Network, SandboxConfig,
    Workload,
};
pub use drivers::{Diagnosis, Health};
pub use error::{Error, FileProblem, Result};
pub use events::{Observer, Progress, SandboxEvent};
pub use host_path::HostPath;
pub use pool::Pool;
pub use record::{ProcessInfo, SandboxInfo, SandboxRecord, State};
pub use records::Records;
pub use sandbox::{
    Awake, Captured, Channel, Edited, Entry, EntryKind, Exec, ExecOutput, FileReader, Found, Grep,
    Line, LineRange, Lines, Match, PortStream, Process, ProcessOutput, Sandbox, Spawn, Spill,
    Written,
};
pub use sandboxes::{Provisioner, Sandboxes, SandboxesBuilder};
