//! Searches a tree of folders again and again, listing only those that have changed.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustix::fs::Access;

use super::{paths, repository};

/// With fewer folders to visit, starting a thread costs more than it saves.
const FOLDERS_PER_THREAD: usize = 128;
const MOST_THREADS: usize = 4;

/// Remembers the last search.
#[derive(Default)]
pub(super) struct Scanner {
    folders: HashMap<Box<OsStr>, Arc<Listing>>,
}

/// What to search for.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    /// Whatever is named `.git`, and folders that are laid out as git's data.
    Repositories,
    /// Entries whose names pass this test.
    Names(fn(&OsStr) -> bool),
}

#[derive(Default)]
pub(super) struct Found {
    /// In order, so a folder comes before what it holds.
    pub paths: Vec<PathBuf>,
    /// Folders of this user's that could not be searched.
    pub closed: Vec<PathBuf>,
}

#[derive(Default)]
struct Listing {
    /// The inode and the time of its last change, which no program can set. `None` if it may change unnoticed.
    version: Option<(u64, i64, i64)>,
    folders: Vec<PathBuf>,
    matches: Vec<PathBuf>,
    is_closed: bool,
}

impl Scanner {
    /// Follows no symbolic link. `wanted` must be the same each time.
    pub(super) fn search(
        &mut self,
        tops: &[PathBuf],
        wanted: Wanted,
        skip: impl Fn(&Path) -> bool,
    ) -> Found {
        let (mut found, mut folders) =
            (Found::default(), HashMap::with_capacity(self.folders.len()));
        let mut level = tops.to_vec();
        while !level.is_empty() {
            let listings = self.list_all(&level, wanted);
            for (folder, listing) in std::mem::take(&mut level).into_iter().zip(listings) {
                level.extend(
                    listing.folders.iter().filter(|it| !skip(it) && !tops.contains(it)).cloned(),
                );
                found.paths.extend(listing.matches.iter().cloned());
                found.closed.extend(listing.is_closed.then(|| folder.clone()));
                folders.insert(folder.into_os_string().into_boxed_os_str(), listing);
            }
        }
        self.folders = folders;
        found.paths.sort();
        found.paths.dedup();
        found
    }

    fn list_all(&self, folders: &[PathBuf], wanted: Wanted) -> Vec<Arc<Listing>> {
        let list = |folders: &[PathBuf]| {
            folders.iter().map(|it| self.list(it, wanted)).collect::<Vec<_>>()
        };
        let mut shares =
            folders.chunks(folders.len().div_ceil(MOST_THREADS).max(FOLDERS_PER_THREAD));
        let first = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let spawn = |share| {
                (share, std::thread::Builder::new().spawn_scoped(scope, move || list(share)))
            };
            let others: Vec<_> = shares.map(spawn).collect();
            let mut listings = list(first);
            for (share, thread) in others {
                listings.extend(
                    thread.ok().and_then(|it| it.join().ok()).unwrap_or_else(|| list(share)),
                );
            }
            listings
        })
    }

    fn list(&self, folder: &Path, wanted: Wanted) -> Arc<Listing> {
        let Some(found) = fs::symlink_metadata(folder).ok().filter(fs::Metadata::is_dir) else {
            return Arc::default();
        };
        let version = Some((found.ino(), found.ctime(), found.ctime_nsec()));
        if let Some(known) = self.folders.get(folder.as_os_str()).filter(|it| it.version == version)
        {
            return known.clone();
        }
        let mut listing =
            Listing { version: version.filter(|_| is_settled(&found)), ..Listing::default() };
        if found.mode() & 0o500 != 0o500
            && rustix::fs::access(folder, Access::READ_OK | Access::EXEC_OK).is_err()
        {
            listing.is_closed = found.uid() == rustix::process::geteuid().as_raw();
            return Arc::new(listing);
        }
        let Ok(entries) = fs::read_dir(folder) else { return Arc::default() };
        let mut has_head = false;
        for entry in entries.flatten() {
            let name = entry.file_name();
            has_head |= name.eq_ignore_ascii_case("HEAD");
            let is_match = match wanted {
                Wanted::Repositories => {
                    name.eq_ignore_ascii_case(".git") && paths::exists(&folder.join(".git"))
                }
                Wanted::Names(test) => test(&name),
            };
            listing.matches.extend(is_match.then(|| entry.path()));
            listing
                .folders
                .extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| entry.path()));
        }
        if has_head && matches!(wanted, Wanted::Repositories) && repository::is_git_dir(folder) {
            listing.matches.push(folder.to_owned());
        }
        Arc::new(listing)
    }
}

/// Whether a change from now on would get another time. Some file systems count in steps of two seconds.
fn is_settled(folder: &fs::Metadata) -> bool {
    let step = Duration::from_millis(if folder.ctime_nsec() == 0 { 2100 } else { 25 });
    let changed = Duration::new(folder.ctime().max(0) as u64, folder.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + step)
}
