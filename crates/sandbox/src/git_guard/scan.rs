//! Searches a tree of folders for repositories, or for files by their names.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use outboard_guest::folder_cache::FolderCache;
use rustix::fs::Access;

use super::{paths, repository};

/// Remembers the last search.
#[derive(Default)]
pub(super) struct Scanner(FolderCache<Listing>);

/// What to search for.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    /// Whatever is named `.git`, and folders that are laid out as git's data.
    Repositories,
    /// Entries whose names pass this test.
    Names(fn(&OsStr) -> bool),
}

#[derive(Default)]
pub(super) struct Matches {
    /// In order, so a folder comes before what it holds.
    pub paths: Vec<PathBuf>,
    /// Folders of this user's that could not be searched.
    pub closed: Vec<PathBuf>,
}

#[derive(Default)]
struct Listing {
    folders: Vec<PathBuf>,
    matches: Vec<PathBuf>,
    /// The folder itself, if it is this user's and could not be searched.
    closed: Option<PathBuf>,
}

impl Scanner {
    /// Follows no symbolic link. `wanted` must be the same each time.
    pub(super) fn search(
        &mut self,
        tops: &[PathBuf],
        wanted: Wanted,
        skip: impl Fn(&Path) -> bool,
    ) -> io::Result<Matches> {
        self.0.begin();
        let (mut found, mut level) = (Matches::default(), tops.to_vec());
        while !level.is_empty() {
            let folders = std::mem::take(&mut level);
            for listing in self.0.visit(folders, |folder, status| list(folder, status, wanted))? {
                level.extend(listing.folders.iter().filter(|it| !skip(it)).cloned());
                found.paths.extend(listing.matches.iter().cloned());
                found.closed.extend(listing.closed.clone());
            }
        }
        found.paths.sort();
        found.paths.dedup();
        Ok(found)
    }
}

fn list(folder: &Path, status: &fs::Metadata, wanted: Wanted) -> io::Result<Listing> {
    let mut listing = Listing::default();
    if status.mode() & 0o500 != 0o500
        && rustix::fs::access(folder, Access::READ_OK | Access::EXEC_OK).is_err()
    {
        let is_own = status.uid() == rustix::process::geteuid().as_raw();
        return Ok(Listing { closed: is_own.then(|| folder.to_owned()), ..listing });
    }
    let mut has_head = false;
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name();
        has_head |= name.eq_ignore_ascii_case("HEAD");
        let is_match = match wanted {
            Wanted::Repositories => {
                name.eq_ignore_ascii_case(".git") && paths::exists(&folder.join(".git"))
            }
            Wanted::Names(test) => test(&name),
        };
        listing.matches.extend(is_match.then(|| entry.path()));
        listing.folders.extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| entry.path()));
    }
    if has_head && matches!(wanted, Wanted::Repositories) && repository::is_git_dir(folder) {
        listing.matches.push(folder.to_owned());
    }
    Ok(listing)
}
