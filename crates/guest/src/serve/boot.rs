use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::Storage;

/// What a guest is told when it starts.
pub struct Boot {
    /// Where commands and relative paths start.
    pub workspace: PathBuf,
    /// Becomes `HOME`.
    pub home: PathBuf,
    /// The folder for temporary files, which is empty at each boot.
    pub scratch: PathBuf,
    /// The variables that commands start from. Nothing else is inherited.
    pub env: Vec<(OsString, OsString)>,
    /// Paths that commands may not create.
    pub reserved: Vec<PathBuf>,
    /// What counts against `disk_mb`, in the kinds that leave that cap to the guest.
    pub storage: Option<Storage>,
    /// The cap on memory, where no cgroup enforces it.
    pub memory_bytes: Option<u64>,
    /// How long to stay with no backend, no work and no uncollected result.
    pub linger: Duration,
    /// The cgroup file with an `oom_kill` line: `memory.events`, or `memory.oom_control` in version 1.
    pub memory_events: Option<File>,
    /// The cgroup's `pids.events`.
    pub pids_events: Option<File>,
}

impl Boot {
    /// No variables, no cgroup files, `/tmp` for scratch and ten minutes to linger.
    pub fn new(workspace: impl Into<PathBuf>, home: impl Into<PathBuf>) -> Self {
        Self {
            workspace: workspace.into(),
            home: home.into(),
            scratch: "/tmp".into(),
            env: Vec::new(),
            reserved: Vec::new(),
            storage: None,
            memory_bytes: None,
            linger: Duration::from_secs(600),
            memory_events: None,
            pids_events: None,
        }
    }

    /// Like [`Self::new`], with this process's variables and, as PID 1, the cgroup that is mounted for it.
    pub fn inherit(workspace: impl Into<PathBuf>, home: impl Into<PathBuf>) -> Self {
        let cgroup_file = |names: [&str; 2]| {
            let open = |name| File::open(format!("/sys/fs/cgroup/{name}")).ok();
            names.into_iter().filter(|_| std::process::id() == 1).find_map(open)
        };
        Self {
            env: std::env::vars_os().collect(),
            memory_events: cgroup_file(["memory.events", "memory/memory.oom_control"]),
            pids_events: cgroup_file(["pids.events", "pids/pids.events"]),
            ..Self::new(workspace, home)
        }
    }
}
