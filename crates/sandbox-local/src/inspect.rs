//! Finds sandboxes in the data folder without their records.

use std::{fs, os::unix::fs::MetadataExt};

use outboard_driver::{Context, Inspection, Listed, Result};

use super::folder::{Folder, base};
use super::{OrFail, if_present};

pub(super) fn list(context: &Context) -> Result<Vec<Listed>> {
    let entries = if_present(fs::read_dir(base(context))).or_fail("list sandboxes")?;
    let names = entries.into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
    let listed = |id: String| {
        let boot = Folder::of(context, &id).boot();
        let (is_running, location) = (boot.is_some(), boot.and_then(|it| it.location));
        Listed { id, is_running, location, ..Listed::default() }
    };
    Ok(names.map(listed).collect())
}

pub(super) fn inspect(folder: &Folder) -> Result<Option<Inspection>> {
    if !folder.path.try_exists().or_fail("look for the sandbox's files")? {
        return Ok(None);
    }
    Ok(Some(Inspection { is_running: folder.connect()?.is_some(), ..Inspection::default() }))
}

/// A sandbox that had a `dir` has only a home folder, and would count as lost.
pub(super) fn create_workspace(folder: &Folder) -> Result<()> {
    let Ok(home) = folder.path.join("home").metadata() else { return Ok(()) };
    folder.provide("workspace", Some((home.uid(), home.gid()))).map(drop)
}
