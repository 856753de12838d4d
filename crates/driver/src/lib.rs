//! What it takes to add a kind of sandbox to Outboard. Use it as `outboard_sandbox::driver`.
//!
//! A [`Driver`] starts and stops machines, runs Outboard's [guest program](guest) in each, and opens a byte pipe to
//! that program. Commands, files, ports, the network proxy, sleep and recovery are Outboard's work. `docs/drivers.md`
//! has an example, and shows how to run the conformance suite on it.
//!
//! The built-in kinds implement the same trait. The hidden modules hold code that they share, and may change in any
//! release.

mod diagnosis;
mod driver;
pub mod guest;
#[doc(hidden)]
pub mod host;
pub mod machine;
mod profile;
#[doc(hidden)]
pub mod remote;
mod settings;
mod target;

pub use async_trait::async_trait;
pub use diagnosis::{Diagnosis, Health};
pub use driver::{Connection, Driver, Inspection, Listed, Pipe, Root, Started};
#[doc(no_inline)]
pub use outboard_api::sandbox::{
    Ability, Error, FileProblem, Kind, Mount, Network, Result, SandboxConfig,
};
pub use profile::{Cap, Profile, Storage, Workload};
pub use settings::{Settings, User};
pub use target::{ByteCount, Context, DirMount, Progress, Target};
