use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::protocol::Caps;

/// The cgroup's counts of processes killed for memory, and of forks refused.
pub(super) struct Counters {
    memory: Option<File>,
    pids: Option<File>,
    /// Those that the guest has killed itself, for want of a cgroup.
    killed_here: Cell<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    killed: u64,
    refused: u64,
}

impl Counters {
    pub(super) fn new(memory: Option<File>, pids: Option<File>) -> Self {
        Self { memory, pids, killed_here: Cell::new(0) }
    }

    pub(super) fn note_kill(&self) {
        self.killed_here.update(|count| count + 1);
    }

    pub(super) fn read(&self) -> Counts {
        let count = |file: Option<&File>, key: &str| {
            let mut buffer = [0; 512];
            let length = file?.read_at(&mut buffer, 0).ok()?;
            str::from_utf8(&buffer[..length])
                .ok()?
                .lines()
                .find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        Counts {
            killed: count(self.memory.as_ref(), "oom_kill ").unwrap_or(0) + self.killed_here.get(),
            refused: count(self.pids.as_ref(), "max ").unwrap_or(0),
        }
    }

    pub(super) fn struck_since(&self, before: Counts) -> Caps {
        let now = self.read();
        Caps { memory: now.killed > before.killed, pids: now.refused > before.refused }
    }
}
