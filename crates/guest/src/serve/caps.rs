use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::protocol::Caps;

/// The cgroup's counts of processes killed for memory, and of forks refused.
pub(super) struct Counters {
    memory: Option<File>,
    pids: Option<File>,
    /// Processes that the guest has killed itself, where there is no cgroup.
    pub(super) killed_here: Cell<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    killed: u64,
    refused: u64,
}

impl Counters {
    /// Only for PID 1 is the mounted cgroup the sandbox's own. The second path of each is that of version 1.
    pub(super) fn open() -> Self {
        let open = |names: [&str; 2]| {
            let open = |name| File::open(format!("/sys/fs/cgroup/{name}")).ok();
            names.into_iter().filter(|_| std::process::id() == 1).find_map(open)
        };
        Self {
            memory: open(["memory.events", "memory/memory.oom_control"]),
            pids: open(["pids.events", "pids/pids.events"]),
            killed_here: Cell::new(0),
        }
    }

    pub(super) fn read(&self) -> Counts {
        let count = |file: Option<&File>, key: &str| {
            let mut buffer = [0; 512];
            let length = file?.read_at(&mut buffer, 0).ok()?;
            let mut lines = str::from_utf8(&buffer[..length]).ok()?.lines();
            lines.find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        Counts {
            killed: count(self.memory.as_ref(), "oom_kill ").unwrap_or(0) + self.killed_here.get(),
            refused: count(self.pids.as_ref(), "max ").unwrap_or(0),
        }
    }

    pub(super) fn hit_since(&self, before: Counts) -> Caps {
        let now = self.read();
        Caps { memory: now.killed > before.killed, pids: now.refused > before.refused }
    }
}
