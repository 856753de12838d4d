use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::Storage;

/// The settings with which a guest starts.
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
    /// How long to keep running with no backend, no work and no uncollected result.
    pub linger: Duration,
}

impl Boot {
    pub fn new(workspace: PathBuf, home: PathBuf, env: Vec<(OsString, OsString)>) -> Self {
        Self {
            workspace,
            home,
            scratch: "/tmp".into(),
            env,
            reserved: Vec::new(),
            storage: None,
            memory_bytes: None,
            linger: Duration::from_secs(600),
        }
    }
}
