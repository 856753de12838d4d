//! What the backend asks of the jail, and what the jail answers.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One sandbox, described in full.
///
/// The guest's `jail` mode takes the listening socket as stdin and a stream socket as stdout.
/// It reads this plan from the latter up to end of file, and answers `Result<(), Failure>`.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub identity: Identity,
    /// The file system, in the order in which it is put together. Paths are the sandbox's.
    pub places: Vec<(PathBuf, MountKind)>,
    pub cgroups: Cgroups,
    /// Fallbacks for the caps that no cgroup enforces.
    pub rlimits: Rlimits,
    /// An empty host file on which PID 1 keeps a `flock` for as long as it lives.
    pub lock: PathBuf,
    /// A host file that gets PID 1's number on the host, before that process does anything.
    pub pid_file: PathBuf,
    /// Paths that commands may not create.
    pub reserved: Vec<PathBuf>,
    /// The folders that count against `disk_mb`, besides caches. The home folder is first.
    pub own_folders: Vec<PathBuf>,
    /// Where commands start.
    pub workspace: PathBuf,
    pub home: PathBuf,
    /// The variables that commands start from.
    pub env: Vec<(OsString, OsString)>,
}

/// The sandbox's only user.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The user and group id seen inside.
    pub inside: (u32, u32),
    /// The user and group id that the host sees; `None` keeps the backend's own.
    pub host: Option<(u32, u32)>,
}

/// What appears at one path.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum MountKind {
    Folder,
    /// A generated file.
    File(String),
    Link(PathBuf),
    /// A file or folder of the host.
    Host(Source, Access),
    /// A host folder that seems writable, while changes go to the folder `changes`.
    /// Where the kernel cannot do that, the sandbox starts with an empty folder instead.
    Cache {
        source: Source,
        /// A host folder that holds the folders `upper` and `work`.
        changes: Source,
        /// Whether the sandbox then gets the host's folder, read-only, rather than an empty one.
        is_needed: bool,
    },
    /// A writable folder in memory, of at most this many megabytes.
    Memory(Option<u64>),
    /// The sandbox's own pseudo-terminals.
    Terminals,
    /// The sandbox's own cgroup (version 2), read-only.
    Cgroup,
    /// Hides whatever is there, if anything.
    Hidden,
    /// Makes what is there, if anything, a mount point, which can be neither renamed nor removed.
    Pin,
    /// Like `Pin`, and also makes it read-only.
    PinReadOnly,
}

/// A path on the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    /// Whether the sandbox's user stands in for its owner, when the two differ.
    pub as_owner: bool,
}

/// What may be done with a path of the host. Programs can be run in any case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Device,
}

/// The folders of the cgroups that the backend has made.
#[derive(Default, Serialize, Deserialize)]
pub struct Cgroups {
    /// One for each version 1 hierarchy.
    pub v1: Vec<PathBuf>,
    /// In the version 2 hierarchy.
    pub v2: Option<PathBuf>,
}

/// Limits that need no cgroup.
#[derive(Default, Serialize, Deserialize)]
pub struct Rlimits {
    /// Processes and threads in the whole sandbox.
    pub processes: Option<u64>,
    /// Bytes of data in each process. The guest holds the sum of all memory to this too.
    pub data_bytes: Option<u64>,
}

/// The step that failed, and why.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("could not {step}: {cause}")]
pub struct Failure {
    /// The part of the work, which decides the advice.
    pub stage: Stage,
    /// What was tried, to follow "could not".
    pub step: String,
    pub cause: String,
}

/// The parts of making a jail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Descriptors, signals, locks and limits.
    Process,
    Cgroup,
    /// Making namespaces, and the first use of the rights that they give.
    Namespaces,
    /// Letting the sandbox's user stand in for a folder's owner.
    Ownership,
    Mounts,
    /// Dropping privileges and filtering system calls.
    Confinement,
}
