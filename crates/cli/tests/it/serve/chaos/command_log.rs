//! Which commands really ran. Each begins by writing its id to `$COMMAND_LOG`, which is read from the
//! host, with no help from Outboard.
//!
//! For a local sandbox that is a named pipe, which works while the disk is full. A container
//! has a file in its volume instead, since a mount would tie it to one node.

use std::cell::RefCell;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{CWD, Mode, OFlags};
use serde_json::{Value, json};

use super::daemon;
use super::deployment::ROOT;

pub(super) struct CommandLog {
    pipe: File,
    /// A line for each run.
    runs: RefCell<String>,
}

impl CommandLog {
    pub(super) fn new() -> Self {
        let path = format!("{ROOT}/command-log/pipe");
        fs::create_dir(format!("{ROOT}/command-log")).unwrap();
        rustix::fs::mkfifoat(CWD, &path, Mode::empty()).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = rustix::fs::open(&path, flags, Mode::empty()).unwrap().into();
        Self { pipe, runs: RefCell::default() }
    }

    /// Takes in what has been written so far. A container's file is about to be deleted.
    pub(super) fn collect(&self, container: Option<&str>) {
        let mut runs = self.runs.borrow_mut();
        let emptied = (&self.pipe).read_to_string(&mut runs).unwrap_err();
        assert_eq!(emptied.kind(), std::io::ErrorKind::WouldBlock);
        if let Some(sandbox) = container {
            let file = daemon::workspace_of(sandbox).join("command-log");
            runs.push_str(&fs::read_to_string(file).unwrap_or_default());
        }
    }

    pub(super) fn take(&self) -> Vec<String> {
        self.collect(None);
        self.runs.take().lines().map(str::to_owned).collect()
    }
}

/// The settings of a sandbox whose commands are logged.
pub(super) fn sandbox(in_docker: bool) -> Value {
    if in_docker {
        let env = json!({"COMMAND_LOG": "/workspace/command-log"});
        json!({"kind": "docker", "image": daemon::IMAGE, "network": "none", "env": env})
    } else {
        let mounts = json!([{"from": format!("{ROOT}/command-log"), "to": "/command-log"}]);
        json!({"network": "none", "mounts": mounts, "env": {"COMMAND_LOG": "/command-log/pipe"}})
    }
}
