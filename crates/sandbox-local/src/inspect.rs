//! Finds sandboxes in the data folder without their records.

use std::{fs, os::unix::fs::MetadataExt};

use super::{
    Doing,
    folder::{Folder, base},
    if_present,
};
use crate::{
    Result,
    drivers::{Found, Listed, Site},
};

pub(super) fn list(site: &Site) -> Result<Vec<Listed>> {
    let entries = if_present(fs::read_dir(base(site))).doing("list sandboxes")?;
    let names = entries.into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
    let listed = |name: String| {
        let taken = Folder::of(site, &name).taken();
        let is_running = taken.is_some();
        Listed {
            name,
            location: taken.and_then(|it| it.location),
            has_site_label: true,
            is_running,
        }
    };
    Ok(names.map(listed).collect())
}

pub(super) fn inspect(folder: &Folder) -> Result<Option<Found>> {
    if !folder.path.try_exists().doing("look for the sandbox's files")? {
        return Ok(None);
    }
    Ok(Some(Found { is_running: folder.connect()?.is_some(), has_run: true, ..Found::default() }))
}

/// One that had a `dir` has only a home folder, and would be taken for lost.
pub(super) fn provide_workspace(folder: &Folder) -> Result<()> {
    let Ok(home) = folder.path.join("home").metadata() else { return Ok(()) };
    folder.provide("workspace", Some((home.uid(), home.gid()))).map(drop)
}
