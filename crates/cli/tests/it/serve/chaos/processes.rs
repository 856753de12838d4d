//! The run's processes, as the kernel shows them.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Debug)]
pub(super) struct Process {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    /// Whether it is the first of a sandbox.
    pub is_guest: bool,
    /// The role and the id, if it is one of the model's commands.
    pub command: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Home {
    pub sandbox: String,
    pub in_docker: bool,
}

pub(super) fn all() -> Vec<Process> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    pids.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Does nothing to one that has ended.
pub(super) fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let name = field("Name:")?.to_owned();
        let title = (name == "sleep").then(|| fs::read_to_string(format!("/proc/{pid}/cmdline")));
        let command = title.and_then(Result::ok).and_then(|title| {
            let (role, id) = title.split('\0').next()?.strip_prefix("chaos:")?.split_once(':')?;
            Some((role.to_owned(), id.to_owned()))
        });
        let (parent, is_guest) = (field("PPid:")?.parse().ok()?, field("NSpid:")?.ends_with("\t1"));
        Some(Self { pid, parent, name, is_guest, command })
    }

    /// The sandbox whose workspace it has mounted.
    pub(super) fn home(&self) -> Option<Home> {
        let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", self.pid)).ok()?;
        let mount = mounts.lines().find(|line| line.split(' ').nth(4) == Some("/workspace"))?;
        let sandbox = mount[mount.find("sbx_")?..].split(['/', '-']).next()?.to_owned();
        Some(Home { sandbox, in_docker: mount.contains("/volumes/") })
    }

    pub(super) fn is_harness(&self) -> bool {
        matches!(&*self.name, "claude" | "codex")
    }
}
