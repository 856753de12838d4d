use serde::{Deserialize, Serialize};

/// The most output of one channel that a result or a log holds. A larger request is capped at this.
pub const MAX_KEPT_BYTES: u32 = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    /// The folder to start in; the workspace by default.
    pub cwd: Option<String>,
    /// Variables over those of the sandbox.
    pub env: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    /// Handed untouched to bash, or to sh where there is no bash.
    Shell(String),
    /// A program, looked up on `PATH`, and its arguments. Needs no shell.
    Argv(Vec<String>),
}

impl Command {
    /// Text for the shell, run in the workspace.
    pub fn shell(text: impl Into<String>) -> Self {
        Self { program: Program::Shell(text.into()), cwd: None, env: Vec::new() }
    }

    /// A program and its arguments, run in the workspace.
    pub fn argv(arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let program = Program::Argv(arguments.into_iter().map(Into::into).collect());
        Self { program, cwd: None, env: Vec::new() }
    }
}

/// A command whose end the caller waits for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exec {
    pub command: Command,
    pub stdin: Stdin,
    pub timeout_ms: Option<u64>,
    /// Sends stderr to stdout, in the order written.
    pub merge: bool,
    /// How much of each channel the result holds: half from the start, half from the end.
    pub keep_bytes: u32,
    /// Writes output that exceeds `keep_bytes` to a file in the sandbox.
    pub spill: bool,
    /// Sends all output as it comes. The command then runs no faster than the caller reads.
    pub live: bool,
}

impl Exec {
    /// No input, no timeout, and 1 MiB kept of each channel.
    pub fn new(command: Command) -> Self {
        let (stdin, timeout_ms, keep_bytes) = (Stdin::Null, None, 1 << 20);
        Self { command, stdin, timeout_ms, keep_bytes, merge: false, spill: false, live: false }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Stdin {
    /// `/dev/null`.
    Null,
    /// These bytes, which arrive whole before the command starts.
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The raw bytes that follow the request.
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    /// Standard output, and standard error too when merged.
    Stdout,
    Stderr,
}

/// How a command ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// As a shell reports it: 128 plus the number of a fatal signal.
    pub exit_code: i32,
    pub ending: ExitReason,
    pub stdout: Captured,
    pub stderr: Captured,
    /// The caps that were hit in the sandbox while it ran.
    pub caps: Caps,
    pub elapsed_ms: u64,
    /// Why the proxy refused connections while it ran. Filled in by the backend, as few programs show the reason.
    #[serde(skip)]
    pub refusals: Vec<String>,
    /// The limit on writing that was hit while it ran. It travels in a reply of its own.
    #[serde(skip)]
    pub disk_limit: Option<DiskLimit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    #[default]
    Exited,
    TimedOut,
    Interrupted,
}

/// Which caps were hit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    /// A process was killed at the memory cap.
    pub memory: bool,
    /// A process or thread could not be made.
    pub pids: bool,
}

/// Why a sandbox may write no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskLimit {
    /// It has reached its cap of so many MiB.
    Cap(u32),
    /// It has reached its share of a disk that is nearly full.
    Disk,
}

impl DiskLimit {
    /// The cause and the next step.
    pub fn advice(self) -> String {
        match self {
            Self::Cap(megabytes) => format!(
                "the sandbox has run out of disk space, so writes were refused or stopped; delete files, or \
                 raise `disk_mb` (now {megabytes})"
            ),
            Self::Disk => "the host's disk has no more room for this sandbox, whatever its `disk_mb`, so writes \
                           were refused or stopped; delete files, or make room on the host"
                .into(),
        }
    }
}

/// The start and the end of an output. Neither is cut inside a UTF-8 character.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Captured {
    /// The start; everything, if nothing was dropped.
    #[serde(with = "serde_bytes")]
    pub head: Vec<u8>,
    /// What came after the dropped bytes.
    #[serde(with = "serde_bytes")]
    pub tail: Vec<u8>,
    /// How many bytes lay between the two.
    pub dropped: u64,
    /// Where the output is, if bytes were dropped and a file was asked for.
    pub spill: Option<Spill>,
}

/// A file in the sandbox that holds an output from its start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spill {
    /// Its absolute path.
    pub path: String,
    pub bytes: u64,
    /// False if the output outgrew the file too.
    pub complete: bool,
}

/// A background process to start. Its stdin stays open for input.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spawn {
    pub command: Command,
    /// A label that is reported with it.
    pub owner: Option<String>,
    /// Whether it counts as work that keeps the sandbox awake.
    pub keeps_awake: bool,
    /// Sends stderr to stdout, in the order written.
    pub merge: bool,
    /// How much of the newest output each channel's log holds.
    pub log_bytes: u32,
    /// Makes the process wait when its stdout log is full, until that is trimmed, so that nothing is lost.
    pub lossless: bool,
}

impl Spawn {
    /// Keeps the sandbox awake, with one merged log of 1 MiB.
    pub fn new(command: Command) -> Self {
        let log_bytes = 1 << 20;
        Self { command, owner: None, keeps_awake: true, merge: true, log_bytes, lossless: false }
    }
}

/// A background process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Never the same in two boots.
    pub id: String,
    /// The first 4 KiB of its command.
    pub command: String,
    pub owner: Option<String>,
    /// Whether it keeps the sandbox awake while it runs.
    pub keeps_awake: bool,
    /// `None` while it runs.
    pub exit_code: Option<i32>,
    /// Whether it was told to stop.
    pub stopped: bool,
    /// The caps that were hit while it ran, if it failed.
    pub caps: Caps,
    pub acknowledged: bool,
}

/// Asks for part of a process's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLog {
    pub process: String,
    pub channel: Channel,
    /// The offset to start at; `None` for the last `max_bytes`.
    pub from: Option<u64>,
    /// The most that one answer holds.
    pub max_bytes: u32,
    /// Keeps sending output as it arrives.
    pub follow: bool,
}

/// Part of a process's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// The offset of the first byte. It is past the one asked for if older output has been dropped.
    pub offset: u64,
    /// The output. It ends inside a UTF-8 character only if the output itself does.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// How much the process has written in all.
    pub total: u64,
    /// `None` while it runs.
    pub exit_code: Option<i32>,
}

impl Log {
    /// The offset to ask for next.
    pub fn next(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }

    /// Whether the process has exited and nothing comes after these bytes.
    pub fn ended(&self) -> bool {
        self.exit_code.is_some() && self.next() >= self.total
    }
}
