//! Shows a sandbox the user's `git-lfs`, wherever that is installed.

use std::path::{Path, PathBuf};

use outboard_driver::{Context, Settings, host::HostPath};
use outboard_guest::jail::Access;

use super::{system, view::View};

const FOLDER: &str = "/git-lfs";

/// Returns a folder for `PATH`, unless the program is among the system's.
pub(super) fn show(view: &mut View, context: &Context, settings: &Settings) -> Option<PathBuf> {
    let path = context.variable("PATH")?;
    let program = HostPath::new(&path, settings.dir.as_deref()).find("git-lfs")?;
    let is_in_system = system::PATH.iter().any(|folder| program.parent() == Some(folder.as_ref()));
    // A version manager's shim is a link to another program, which would not work alone.
    if is_in_system || !program.ends_with("git-lfs") {
        return None;
    }
    view.show(&program, &Path::new(FOLDER).join("git-lfs"), Access::Read);
    Some(FOLDER.into())
}
