//! The cap on what a sandbox writes.

use serde::{Deserialize, Serialize};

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
