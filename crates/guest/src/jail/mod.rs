//! Isolates a local sandbox. The backend decides what a sandbox sees and sends a [`Plan`];
//! the guest, a fresh process with one thread, carries it out.

mod plan;
pub use plan::{Access, Cgroups, Failure, Identity, MountKind, Plan, Rlimits, Source, Stage};

#[cfg(all(target_os = "linux", feature = "program"))]
pub(crate) mod linux;
#[cfg(all(target_os = "linux", feature = "program"))]
pub use linux::enter;
