//! The messages between the backend and the guest. `docs/guest.md` has the rules.
//!
//! Messages are encoded by position. A variant may be added at the end of an enum that the backend sends, and to
//! [`Reply`] as its answer. Any other change needs a new [`VERSION`], which ends the commands that run at an upgrade.

mod boot;
mod bounded;
mod command;
mod credentials;
mod fault;
mod file;
#[cfg(test)]
mod tests;

pub use boot::*;
use bounded::bounded;
pub use command::*;
pub use credentials::*;
pub use fault::*;
pub use file::*;
use serde::{Deserialize, Serialize};

/// Both ends must have the same one.
pub const VERSION: u32 = 3;

/// The prefix of generated operation ids. No later backend can collect the results of those.
pub const ANONYMOUS: &str = "~";

/// The hosts by which a command means its sandbox's own loopback. So do the subdomains of the first.
pub const LOOPBACK_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

/// Whether a name, or an address without brackets, is among [`LOOPBACK_HOSTS`].
pub fn is_loopback(host: &str) -> bool {
    LOOPBACK_HOSTS.contains(&host) || host.ends_with(".localhost")
}

/// The largest request, which bounds a command's text, its inline input and an edit.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;

/// The first message of every stream that the backend opens.
#[derive(Serialize, Deserialize)]
pub struct Call {
    /// Set on a writing operation that must not run twice.
    pub op_id: Option<OperationId>,
    pub request: Request,
}

/// Names an operation, so that sending it again joins it or collects its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationId {
    /// Chosen by the backend.
    pub operation: String,
    /// The boot it was meant for. Any other answers [`FaultKind::OtherBoot`].
    pub boot: String,
}

/// An operation. It has no `Debug`, since it may hold secret variables.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Must come first on a connection. Answered by `Welcome`.
    Hello(Hello),
    /// Replaces the variables given in the hello, for later commands.
    SetEnv(Vec<(String, String)>),
    /// Ends every process and then the guest, if it is this boot.
    Shutdown { boot: String },
    /// Answered by any number of `Output`, then `Exited`.
    Exec(Exec),
    /// Stops an operation, even one that has yet to arrive.
    Interrupt { operation: String },
    /// Lets the guest forget an operation's result.
    Release { operation: String },
    /// Answered by `Process`.
    Spawn(Spawn),
    /// Answered by `Processes`; with `watch`, again after every start and exit.
    Processes { watch: bool },
    /// Answered by `Log`; with `follow`, by more of them until one has `ended`.
    Log(ReadLog),
    /// Drops a process's stdout before `offset`, which frees space in a lossless log.
    Trim { process: String, offset: u64 },
    /// Queues input for a process, then closes its stdin if asked.
    Input {
        process: String,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        close: bool,
    },
    /// Answered by `Process` once it has ended.
    Stop { process: String },
    /// Says that a process's exit has been recorded.
    Acknowledge { process: String },
    /// Answered by `Entry`, any number of `Chunk`, then `Done`.
    Read { path: String, offset: u64, length: Option<u64> },
    /// The content follows as raw bytes, and counts only if the stream ends cleanly. Answered by `Written`.
    Write { path: String, mode: Option<u32> },
    /// Answered by `Edited`.
    Edit(Edit),
    /// Answered by `Saved`.
    Save(Save),
    /// Answered by `Lines`.
    Lines(ReadLines),
    /// Answered by `Entry`. Follows links.
    Stat { path: String },
    /// Makes a folder and its parents.
    MakeDir { path: String },
    /// Removes a file, a link or a folder, which must be empty unless `recursive`.
    Remove { path: String, recursive: bool },
    /// Answered by `Listing`.
    List { path: String, limit: u32 },
    /// Answered by `Matches`.
    Grep(Grep),
    /// Answered by `Paths`.
    Glob(Glob),
    /// Answered by a tar archive in `Chunk`s, then `Done`. It leaves out the paths `without`, relative to the root.
    Pack { root: Root, without: Vec<String> },
    /// A tar archive follows as raw bytes.
    Unpack(Root),
    /// Connects to the sandbox's loopback. After `Done` the stream is raw bytes both ways.
    Connect { port: u16 },
    /// Answered by `Busy`: whether any operation is running.
    Busy,
    /// Gives git a default identity, and replaces the user's settings if any are given.
    ConfigureGit(Vec<GitFile>),
    /// Answered by `Leftovers`: those of this boot now, or those that an earlier one had at its end.
    Leftovers { boot: String },
    /// Lets commands reach these ports of the backend's loopback. `None` is any port, for those that use the proxy.
    Forward(Vec<Option<u16>>),
    /// Answered by `Credentials`.
    Credentials(FindCredentials),
    /// Answered by `Busy`: whether any operation is running, or any process that a command left behind.
    Active,
    /// Caps what the sandbox writes, in MiB. From then on a `DiskLimit` may come before an `Exited`.
    LimitDisk(Option<u32>),
}

/// An answer. Any request may get a `Fault` instead, and those that name no answer get `Done`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Fault(Fault),
    Done,
    Welcome(Welcome),
    Output(Channel, #[serde(with = "serde_bytes")] Vec<u8>),
    Exited(Outcome),
    Process(Process),
    Processes(#[serde(deserialize_with = "bounded")] Vec<Process>),
    Log(Log),
    Chunk(#[serde(with = "serde_bytes")] Vec<u8>),
    Written(Written),
    Edited(Edited),
    Saved(Saved),
    Lines(Lines),
    Entry(Entry),
    Listing(Found<Entry>),
    Matches(Found<Match>),
    Paths(Found<String>),
    Busy(bool),
    Leftovers(Leftovers),
    Credentials(Credentials),
    DiskLimit(DiskLimit),
}

/// The backend's half of the handshake.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hello {
    /// The guest serves only the highest number that it has seen.
    pub lease: u64,
    /// Variables for every command, over those of the boot.
    pub env: Vec<(String, String)>,
    /// Whether commands get `HTTP_PROXY` and related variables.
    pub proxy: bool,
}

/// The guest's half of the handshake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// Different each time a guest starts.
    pub boot: String,
    /// Where commands and relative paths start.
    pub workspace: String,
    pub home: String,
    /// The shell that runs command text, if the image has one.
    pub shell: Option<String>,
    /// The loopback port that leads to [`TunnelTarget::Gateway`].
    pub gateway_port: u16,
    /// Operations that are running or whose results have not been released.
    #[serde(deserialize_with = "bounded")]
    pub operations: Vec<String>,
}

/// The first message of every stream that the guest opens: which of its listeners was called. Raw bytes follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TunnelTarget {
    /// The HTTP proxy to the outside.
    Proxy,
    /// A service of the backend itself, such as the model gateway.
    Gateway,
    /// A port that [`Request::Forward`] named.
    Forwarded(u16),
}
