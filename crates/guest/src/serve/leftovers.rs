//! Keeps track of the daemons and temporary files that the end of this boot will take away.
//!
//! A guest that is killed cannot report them, so the list is also kept in the home folder for the next one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::quota::TMPFS;
use super::replace::save;
use super::{Guest, Phase, files, process_tree};
use crate::protocol::Leftovers;

const FILE: &str = ".outboard/leftovers";
const MAX_LISTED: usize = 10;
const MAX_LABEL_BYTES: usize = 200;
/// This runs after every command, so it looks at only so many entries of each temporary folder.
const MAX_ENTRIES: usize = 512;

/// Name prefixes of caches in `/tmp`, which their programs recreate.
const CACHES: [&str; 11] = [
    "outboard-",
    "claude-",
    "codex-",
    "hsperfdata_",
    "jest",
    "node-compile-cache",
    "pnpm-",
    "pytest-of-",
    "tsx-",
    "uv-",
    "v8-compile-cache",
];
/// In the environment of the browser tools' daemon. Those tools report its restart themselves.
const BROWSER: &[u8] = b"OUTBOARD_BROWSER=running\0";

pub(super) struct Tracker {
    /// The folders that are empty at the next boot.
    temporary: Vec<PathBuf>,
    saved: RefCell<Leftovers>,
}

impl Tracker {
    pub(super) fn new(scratch: PathBuf) -> Self {
        // Only the first process of a sandbox takes its mounts with it.
        let is_in_memory = |folder: &PathBuf| {
            std::process::id() == 1
                && rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == TMPFS)
        };
        let others = ["/var/tmp", "/dev/shm"].map(PathBuf::from).into_iter().filter(is_in_memory);
        Self { temporary: [scratch].into_iter().chain(others).collect(), saved: RefCell::default() }
    }

    pub(super) fn of(&self, guest: &Guest, boot: &str) -> Leftovers {
        if boot == guest.boot {
            return self.find(guest);
        }
        let saved = postcard::from_bytes::<(String, Leftovers)>(&start_of(&guest.home.join(FILE)));
        saved.ok().filter(|(of, _)| of == boot).map(|(_, saved)| saved).unwrap_or_default()
    }

    /// Saves the list if it has changed. Once the guest is closing, the list stays as it was before.
    pub(super) fn update(&self, guest: &Guest) {
        if guest.phase.get() != Phase::Serving {
            return;
        }
        let now = self.find(guest);
        if now != *self.saved.borrow()
            && let Ok(bytes) = postcard::to_stdvec(&(&guest.boot, &now))
            && save(&guest.home.join(FILE), &bytes).is_ok()
        {
            self.saved.replace(now);
        }
    }

    fn find(&self, guest: &Guest) -> Leftovers {
        let label = |text: String| {
            let text = guest.environment.redact(text);
            text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
        };
        let children = guest.launcher.reap().then(process_tree::children).into_iter().flatten();
        let daemons = children.filter(|pid| !guest.launcher.is_command(*pid)).filter_map(daemon);
        let files = self.temporary.iter().flat_map(|folder| files_in(folder, guest));
        Leftovers {
            daemons: daemons.take(MAX_LISTED).map(label).collect(),
            files: files.take(MAX_LISTED).map(|path| label(path.display().to_string())).collect(),
        }
    }
}

/// The command line of an orphan that is worth reporting.
fn daemon(pid: i32) -> Option<String> {
    let read = |name| start_of(format!("/proc/{pid}/{name}").as_ref());
    if memchr::memmem::find(&read("environ"), BROWSER).is_some() {
        return None;
    }
    // A process has no command line for a moment while it starts another program.
    let name =
        Some(read("cmdline")).filter(|line| !line.is_empty()).unwrap_or_else(|| read("comm"));
    Some(String::from_utf8_lossy(&name).replace('\0', " ").trim().to_owned())
        .filter(|name| !name.is_empty())
}

/// The first regular files in a temporary folder, the outermost first. What is mounted in it stays, and is left out.
fn files_in(root: &Path, guest: &Guest) -> Vec<PathBuf> {
    let Ok(device) = root.metadata().map(|found| found.dev()) else { return Vec::new() };
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([root.to_owned()]));
    let mut budget = MAX_ENTRIES;
    while let Some(folder) = pending.pop_front() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if budget == 0 || found.len() == MAX_LISTED {
                return found;
            }
            budget -= 1;
            let (path, name) = (entry.path(), entry.file_name());
            let is_cache = folder == root
                && CACHES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
            match entry.metadata() {
                _ if path == guest.home || path == guest.workspace => {}
                Ok(it) if it.dev() != device => {}
                Ok(it) if it.is_dir() && !is_cache => pending.push_back(path),
                // An empty file beside the caches is a lock.
                Ok(it) if it.is_file() && !(is_cache && it.len() == 0) => found.push(path),
                _ => {}
            }
        }
    }
    found
}

fn start_of(path: &Path) -> Vec<u8> {
    files::read_up_to(path, 64 << 10).unwrap_or_default()
}
