//! A hardened, disposable computer for any program.

mod config;
mod drivers;
mod error;
mod events;
mod machine;
mod record;
mod records;

pub use config::{Ability, Capabilities, Kind, Mount, Network, SandboxConfig, Workload};
pub use drivers::{Diagnosis, Health};
pub use error::{Error, FileProblem, Result};
pub use events::{Observer, Progress, SandboxEvent};
pub use record::{ProcessInfo, SandboxInfo, SandboxRecord, State};
pub use records::Records;
