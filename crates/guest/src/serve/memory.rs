//! Enforces `memory_mb` where no cgroup does. `RLIMIT_DATA` sees neither shared memory nor other processes.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use super::Guest;
use super::process_tree::{has_children, other_pids, signal};
use super::quota::{bytes_of, descriptors};
use super::runtime::sleep;

/// The fastest that memory is expected to fill. The next check comes before that could reach the cap.
const BYTES_PER_MILLISECOND: i64 = 4 << 20;

/// Kills the largest process whenever all together use more than `cap` bytes.
pub(super) async fn watch(guest: &Guest, cap: i64) {
    let mut headroom = cap;
    loop {
        guest.launcher.launches.until(has_children).await;
        let pause = (headroom / BYTES_PER_MILLISECOND).clamp(10, 250);
        sleep(Duration::from_millis(pause as u64)).await;
        let mut usage = Usage::read(guest, false);
        // Pages that forks share have been counted for each of them.
        if usage.total > cap {
            usage = Usage::read(guest, true);
        }
        headroom = cap - usage.total;
        let largest = usage.by_process.iter().max_by_key(|(_, bytes)| *bytes);
        if let Some((pid, _)) = largest.filter(|_| headroom < 0) {
            guest.caps.killed_here.update(|count| count + 1);
            signal(*pid, Signal::KILL);
            // Its memory comes free a moment later.
            sleep(Duration::from_millis(100)).await;
        }
    }
}

struct Usage {
    total: i64,
    by_process: BTreeMap<i32, i64>,
}

impl Usage {
    fn read(guest: &Guest, is_exact: bool) -> Self {
        let (mut memfds, mut by_process) = (BTreeMap::new(), BTreeMap::new());
        for descriptor in descriptors().filter(|it| it.file.stx_nlink == 0) {
            let name = fs::read_link(descriptor.path()).unwrap_or_default();
            if name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") {
                let bytes = bytes_of(&descriptor.file);
                memfds.insert(descriptor.file.stx_ino, bytes);
                *by_process.entry(descriptor.pid).or_default() += bytes;
            }
        }
        let in_files = guest.quota.storage.map_or(0, |storage| storage.bytes_in_memory());
        let mut total = in_files + memfds.values().sum::<i64>() + in_system_v_segments();
        for pid in other_pids() {
            let read = |name| fs::read(format!("/proc/{pid}/{name}")).ok().map(lossy);
            let exact = || {
                let private = sum_of(&read("smaps_rollup")?, "Pss_Anon:");
                Some(private + in_shared_mappings(&read("smaps")?, &memfds))
            };
            let status = read("status").unwrap_or_default();
            let resident = sum_of(&status, "RssAnon:") + sum_of(&status, "RssShmem:");
            total += is_exact.then(exact).flatten().unwrap_or(resident);
            *by_process.entry(pid).or_default() += resident;
        }
        Self { total, by_process }
    }
}

/// A process's share of the shared mappings that have no file, or a memfd that is no longer open.
fn in_shared_mappings(smaps: &str, open_memfds: &BTreeMap<u64, i64>) -> i64 {
    let (mut counts, mut total) = (false, 0);
    for line in smaps.lines() {
        let mut fields = line.split_ascii_whitespace();
        if fields.next().is_some_and(|first| !first.ends_with(':')) {
            let inode = fields.nth(3).and_then(|it| it.parse().ok());
            let is_open = inode.is_some_and(|inode| open_memfds.contains_key(&inode));
            let is_shared = |name: &str| {
                ["/dev/zero", "/memfd:", "[anon_shmem:"].iter().any(|it| name.starts_with(it))
            };
            counts = !is_open && fields.next().is_some_and(is_shared);
        } else if counts {
            total += sum_of(line, "Pss:");
        }
    }
    total
}

fn in_system_v_segments() -> i64 {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let resident = |line: &str| line.split_ascii_whitespace().nth(14)?.parse::<i64>().ok();
    table.lines().filter_map(resident).sum()
}

/// The bytes in lines such as `RssAnon: 12 kB`.
fn sum_of(text: &str, key: &str) -> i64 {
    let kilobytes =
        |line: &str| line.strip_prefix(key)?.trim_end_matches("kB").trim().parse::<i64>().ok();
    text.lines().filter_map(kilobytes).sum::<i64>() << 10
}

/// Names in these files may be any bytes.
fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}
