use std::fs::{self, File, Metadata, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;

use super::files::{if_exists, require_regular};

/// A file's new content, written beside it and put in its place in one step. Dropping it changes nothing.
pub(super) struct Replacement {
    pub(super) file: File,
    temporary: PathBuf,
    target: PathBuf,
    old: Option<Metadata>,
}

impl Replacement {
    /// Makes missing parents. The file keeps its mode unless `mode` is given.
    pub(super) fn begin(path: PathBuf, mode: Option<u32>) -> io::Result<Self> {
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        let target = follow_links(path)?;
        let old = if_exists(fs::metadata(&target))?.map(require_regular).transpose()?;
        let folder = target.parent().ok_or(Errno::ISDIR)?;
        match old {
            // A rename would get round a file's being read-only.
            Some(_) => rustix::fs::access(&target, Access::WRITE_OK)?,
            None => fs::create_dir_all(folder)?,
        }
        let mode = mode.or(old.as_ref().map(Metadata::mode)).map(|mode| mode & 0o777);
        let temporary =
            folder.join(format!(".outboard-{:016x}.tmp", RandomState::new().hash_one(())));
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(mode.unwrap_or(0o666));
        let file = options.open(&temporary)?;
        let replacement = Self { file, temporary, target, old };
        if let Some(old) = &replacement.old {
            let _ = std::os::unix::fs::fchown(&replacement.file, Some(old.uid()), Some(old.gid()));
        }
        if let Some(mode) = mode {
            replacement.file.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(replacement)
    }

    pub(super) fn is_new(&self) -> bool {
        self.old.is_none()
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        if self.old.as_ref().is_none_or(|old| old.nlink() == 1) {
            match fs::rename(&self.temporary, &self.target) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                renamed => return renamed,
            }
        }
        // A file with other names, or one that is a mount point, has to be overwritten where it is.
        let mut target =
            File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&self.target)?;
        self.file.rewind()?;
        let length = io::copy(&mut self.file, &mut target)?;
        let _ = target.set_permissions(self.file.metadata()?.permissions());
        target.set_len(length)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary);
    }
}

/// Writes a small file in one step.
pub(super) fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut replacement = Replacement::begin(path.to_owned(), None)?;
    replacement.file.write_all(bytes)?;
    replacement.commit()
}

/// Where a write through `path` lands, even if nothing is there yet.
fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}
