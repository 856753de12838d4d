//! Finds and terminates all the processes that a command started.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use super::runtime::sleep;

/// A variable that is different for each command. It identifies a daemon that has left both its group and its parent.
pub(super) const MARKER_VARIABLE: &str = "OUTBOARD_COMMAND";

const GRACE_PERIOD: Duration = Duration::from_millis(1500);
/// A process stuck in the kernel is not waited for.
const KILL_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) enum ProcessSet<'a> {
    All,
    Of { group: Option<Pid>, marker: &'a str },
}

#[derive(Clone, Copy)]
struct Status {
    pid: i32,
    parent: i32,
    group: i32,
    /// Tells a process from a later one with the same pid.
    started: u64,
    /// The clock ticks that it and its reaped children have spent in the kernel.
    kernel_time: u64,
}

impl ProcessSet<'_> {
    /// Sends TERM, then KILL to those that stay, and waits until all are gone.
    pub(super) async fn end(&self) {
        let group = if let Self::Of { group, .. } = self { *group } else { None };
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        let mut known = BTreeSet::new();
        let mut signals = &[Signal::TERM, Signal::CONT][..];
        loop {
            let members = self.members(&mut known);
            let group = group.filter(|group| process::test_kill_process_group(*group).is_ok());
            if members.is_empty() && group.is_none() || began.elapsed() > KILL_TIMEOUT {
                return;
            }
            let is_outside_group = |it: &&Status| Some(it.group) != group.map(Pid::as_raw_pid);
            for &signal in signals {
                let _ = group.map(|group| process::kill_process_group(group, signal));
                members.iter().filter(is_outside_group).for_each(|it| self::signal(it.pid, signal));
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
            signals = if began.elapsed() < GRACE_PERIOD { &[] } else { &[Signal::KILL] };
        }
    }

    /// Only our own descendants are considered. `known` remembers members whose parents have since died.
    fn members(&self, known: &mut BTreeSet<(i32, u64)>) -> Vec<Status> {
        let mut children = BTreeMap::<i32, Vec<Status>>::new();
        for status in Status::all() {
            children.entry(status.parent).or_default().push(status);
        }
        let mut members = Vec::new();
        let mut parents = vec![(process::getpid().as_raw_pid(), false)];
        while let Some((parent, parent_belongs)) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default() {
                let belongs = parent_belongs
                    || known.contains(&(child.pid, child.started))
                    || self.includes(child);
                if belongs {
                    known.insert((child.pid, child.started));
                    members.push(child);
                }
                parents.push((child.pid, belongs));
            }
        }
        members
    }

    fn includes(&self, process: Status) -> bool {
        let Self::Of { group, marker } = self else { return true };
        let has_marker = |all: Vec<u8>| {
            memchr::memmem::find(&all, format!("{MARKER_VARIABLE}={marker}\0").as_bytes()).is_some()
        };
        group.map(Pid::as_raw_pid) == Some(process.group)
            || fs::read(format!("/proc/{}/environ", process.pid)).is_ok_and(has_marker)
    }
}

/// The pids of this process's children, which include every orphan.
pub(super) fn children() -> impl Iterator<Item = i32> {
    let ours = process::getpid().as_raw_pid();
    Status::all().filter(move |status| status.parent == ours).map(|status| status.pid)
}

/// Whether any command or daemon is left. It reaps none, so any thread may ask.
pub(super) fn has_children() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(WaitId::All, options).is_ok()
}

/// All other processes in the sandbox if this is its PID 1, and otherwise none.
pub(super) fn other_pids() -> impl Iterator<Item = i32> {
    (std::process::id() == 1).then(all_pids).into_iter().flatten().filter(|pid| *pid > 1)
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(super) fn parent_of(pid: i32) -> Option<i32> {
    Status::read(pid).map(|status| status.parent)
}

pub(super) fn signal(pid: i32, signal: Signal) {
    let _ = Pid::from_raw(pid).map(|pid| process::kill_process(pid, signal));
}

/// The time that each process group has spent in the kernel, where making files takes most of its time.
#[derive(Default)]
pub(super) struct KernelTimes(BTreeMap<i32, u64>);

impl KernelTimes {
    pub(super) fn read() -> Self {
        let mut groups = BTreeMap::new();
        for status in other_pids().filter_map(Status::read).filter(|it| it.group > 1) {
            *groups.entry(status.group).or_default() += status.kernel_time;
        }
        Self(groups)
    }

    /// The processes of the one among these groups that has spent the most since.
    pub(super) fn busiest_since(&self) -> Vec<i32> {
        let spent =
            |(group, now): (i32, u64)| Some((now.checked_sub(*self.0.get(&group)?)?, group));
        let busiest = Self::read().0.into_iter().filter_map(spent).max();
        let Some((1.., group)) = busiest else { return Vec::new() };
        Status::all().filter(|it| it.group == group).map(|it| it.pid).collect()
    }
}

impl Status {
    fn all() -> impl Iterator<Item = Self> {
        all_pids().filter_map(Self::read)
    }

    fn read(pid: i32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name, in brackets, may hold anything.
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        let (parent, group) = (fields.nth(1)?.parse().ok()?, fields.next()?.parse().ok()?);
        let mut number = |skipped| fields.nth(skipped)?.parse::<u64>().ok();
        let kernel_time = number(9)? + number(1)?;
        Some(Self { pid, parent, group, started: number(4)?, kernel_time })
    }
}

/// Whether the other end of a Unix socket is known not to descend from this process.
///
/// A command can connect from a child that then exits, so a peer that cannot be traced counts as a descendant.
#[allow(unsafe_code)]
pub(super) fn is_external_peer(socket: impl AsFd) -> bool {
    // A peer outside our namespace has pid 0, which rustix's type for this cannot hold.
    let mut peer = libc::ucred { pid: -1, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, buffer) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes to `peer`, for which any bytes are valid.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, buffer, &mut size) };
    let ours = process::getpid().as_raw_pid();
    let ancestry = std::iter::successors(Some(peer.pid), |&pid| Some(Status::read(pid)?.parent));
    ancestry.take(4096).find(|&pid| pid == 0 || pid == ours) == Some(0)
}
