//! The rules for `dir` and `mounts`, which hold for every kind that shows the host's folders.

use std::io::{self, Read};
use std::{fs::File, path::Path};

use outboard_driver::host::{refusal, refuse_if_containing};
use outboard_driver::{Context, Settings};
use rustix::fs::{Mode, OFlags};

use crate::Result;
use crate::git_guard;

/// The start of a regular file, in whose place an agent may have put a link or a pipe.
pub(crate) fn read_untrusted(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let (file, mut bytes) = (File::from(rustix::fs::open(path, flags, Mode::empty())?), Vec::new());
    if file.metadata()?.is_file() {
        file.take(max_bytes as u64).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Refuses folders that are gone, that are git's own data, or that would expose Outboard's data or settings.
pub(crate) fn check(context: &Context, settings: &Settings) -> Result<()> {
    if settings.dir.is_none() && settings.mounts.is_empty() {
        return Ok(());
    }
    let hidden = context.hidden_paths();
    let sandboxes = context.data_dir.join("sandboxes").canonicalize();
    let dir = settings.dir.iter().map(|dir| ("dir", dir));
    for (setting, path) in dir.chain(settings.mounts.iter().map(|mount| ("mounts", &mount.from))) {
        let refuse = |why: &str| Err(refusal(setting, path, why));
        match path.canonicalize() {
            Err(error) => return refuse(&format!("{error}; put it back, or name another folder")),
            // It was real when it was stored, so a sandbox in a folder above may have swapped it.
            Ok(real) if real != *path => {
                return refuse("it has become a link; name the folder itself");
            }
            Ok(_) => {}
        }
        if sandboxes.as_ref().is_ok_and(|sandboxes| path.starts_with(sandboxes)) {
            return refuse("it belongs to another sandbox; name another folder");
        }
        // In a read-only folder they can be covered. In `dir` the cover could be moved away.
        if setting == "dir" || hidden.contains(path) {
            refuse_if_containing(setting, path, &hidden)?;
        }
    }
    settings.dir.as_deref().map_or(Ok(()), git_guard::refuse_git_dir)
}
