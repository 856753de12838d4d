//! Keeps commands from creating certain files, such as a `.git` that a folder lacks.
//!
//! A read-only mount needs something to be mounted on, which the user's own tools would see. So the calls that create
//! them are refused. A command can get past that, so the backend also checks the folder afterwards.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::calls::{Action, Call};

const MAX_LINKS: usize = 40;

pub(crate) struct Reserved {
    /// Names in folders. A folder is known by its device and inode, since it may be mounted at several paths.
    names: Vec<((u64, u64), OsString)>,
    own_memory: File,
}

impl Reserved {
    /// `None` if there is nothing to reserve.
    pub(crate) fn new(paths: &[PathBuf]) -> io::Result<Option<Self>> {
        let name = |path: &PathBuf| Some((folder_of(path)?, path.file_name()?.into()));
        let names: Vec<_> = paths.iter().filter_map(name).collect();
        if names.is_empty() {
            return Ok(None);
        }
        // The file tools run in this process, whose memory can be opened only while it is dumpable. The lookup after
        // that gives the file to root, so that nothing can open it again through our descriptor.
        let own_memory = File::open("/proc/self/mem")?;
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        fs::metadata("/proc/self/mem")?;
        Ok(Some(Self { names, own_memory }))
    }

    pub(crate) fn forbids(&self, call: &Call) -> bool {
        use Action::{Create, Open, Rename};
        matches!(call.action(), Open { creates: true, .. } | Create | Rename)
            && self.is_named_by(call) == Some(true)
    }

    /// `None` if the path cannot be read.
    fn is_named_by(&self, call: &Call) -> Option<bool> {
        let theirs = call.memory();
        let is_ours = || Path::new(&format!("/proc/self/task/{}", call.thread)).exists();
        let mut path =
            call.path(theirs.as_ref().or_else(|| is_ours().then_some(&self.own_memory)))?;
        for _ in 0..MAX_LINKS {
            let last = path.file_name()?;
            let mut same_name = self.names.iter().filter(|(_, name)| name == last);
            if same_name.any(|(folder, _)| folder_of(&path) == Some(*folder)) {
                return Some(true);
            }
            path = call.as_caller(path.with_file_name(fs::read_link(&path).ok()?));
        }
        None
    }
}

fn folder_of(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path.parent()?).ok().map(|folder| (folder.dev(), folder.ino()))
}
