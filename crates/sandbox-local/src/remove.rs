//! Removes a folder that hostile commands have filled.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::if_present;

/// A folder this far below the top is moved up, so that no path outgrows the kernel's limit.
const DEEPEST_BYTES: usize = 512;

/// Follows no link, opens folders of any mode, and holds one descriptor whatever the depth.
///
/// No process of the sandbox may be alive, since paths are checked and then used.
pub(super) fn remove_tree(top: &Path) -> io::Result<()> {
    let make_accessible =
        |folder: &Path| fs::set_permissions(folder, Permissions::from_mode(0o700));
    match if_present(fs::symlink_metadata(top))? {
        None => return Ok(()),
        Some(found) if !found.is_dir() => return fs::remove_file(top),
        Some(_) => make_accessible(top)?,
    }
    // Each folder is visited twice: to empty it of files, and after its subfolders to remove it.
    let mut pending = vec![(top.to_owned(), false)];
    while let Some((folder, emptied)) = pending.pop() {
        if emptied {
            fs::remove_dir(folder)?;
            continue;
        }
        let entries = fs::read_dir(&folder)?;
        pending.push((folder, true));
        for entry in entries {
            let entry = entry?;
            let mut path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
                continue;
            }
            make_accessible(&path)?;
            if path.as_os_str().len() - top.as_os_str().len() > DEEPEST_BYTES {
                let nearer = top.join(uuid::Uuid::new_v4().simple().to_string());
                fs::rename(&path, &nearer)?;
                path = nearer;
            }
            pending.push((path, false));
        }
    }
    Ok(())
}
