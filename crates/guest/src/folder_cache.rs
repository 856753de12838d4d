//! For searches that visit the same folders again and again: a folder is listed anew only when it has changed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{io, mem, thread};

/// With fewer folders to visit, starting a thread costs more than it saves.
const FOLDERS_PER_THREAD: usize = 128;
const MAX_THREADS: usize = 4;

/// What a search has found in each folder.
pub struct FolderCache<T> {
    previous: HashMap<Box<OsStr>, Entry<T>>,
    current: HashMap<Box<OsStr>, Entry<T>>,
}

struct Entry<T> {
    /// The inode and the time of its last change, which no program can set. `None` if it may change unnoticed.
    version: Option<(u64, i64, i64)>,
    listing: Arc<T>,
}

impl<T> Default for FolderCache<T> {
    fn default() -> Self {
        Self { previous: HashMap::new(), current: HashMap::new() }
    }
}

impl<T: Send + Sync> FolderCache<T> {
    /// Begins a search, and forgets the folders that the last one did not visit.
    pub fn begin(&mut self) {
        let empty = HashMap::with_capacity(self.current.len());
        self.previous = mem::replace(&mut self.current, empty);
    }

    /// The listings of `folders`, in order. Symbolic links, folders that cannot be listed and those that this
    /// search has visited are left out. It fails only for lack of descriptors or memory.
    ///
    /// `list` must be the same in every search.
    pub fn visit(
        &mut self,
        folders: Vec<PathBuf>,
        list: impl Fn(&Path, &Metadata) -> io::Result<T> + Sync,
    ) -> io::Result<Vec<Arc<T>>> {
        let entries = map_in_parallel(&folders, |folder| self.entry(folder, &list));
        let mut listings = Vec::with_capacity(folders.len());
        for (folder, entry) in folders.into_iter().zip(entries) {
            match entry {
                Ok(entry) => {
                    let (name, listing) = (folder.into_os_string().into(), entry.listing.clone());
                    listings.extend(self.current.insert(name, entry).is_none().then_some(listing));
                }
                Err(error) if is_out_of_resources(&error) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(listings)
    }

    fn entry(
        &self,
        folder: &Path,
        list: impl Fn(&Path, &Metadata) -> io::Result<T>,
    ) -> io::Result<Entry<T>> {
        let found = fs::symlink_metadata(folder)?;
        if !found.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let version = Some((found.ino(), found.ctime(), found.ctime_nsec()));
        let known = self.previous.get(folder.as_os_str());
        if let Some(known) = known.filter(|it| it.version == version) {
            return Ok(Entry { version, listing: known.listing.clone() });
        }
        let version = version.filter(|_| has_reliable_ctime(&found));
        Ok(Entry { version, listing: Arc::new(list(folder, &found)?) })
    }
}

pub(crate) fn is_out_of_resources(error: &io::Error) -> bool {
    // The same numbers on Linux and macOS.
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    error.kind() == io::ErrorKind::OutOfMemory
        || matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}

/// Does a share itself if no thread can be started, as under a cap on processes.
fn map_in_parallel<R: Send>(folders: &[PathBuf], each: impl Fn(&Path) -> R + Sync) -> Vec<R> {
    let map = |share: &[PathBuf]| share.iter().map(|folder| each(folder)).collect::<Vec<_>>();
    let mut shares = folders.chunks(folders.len().div_ceil(MAX_THREADS).max(FOLDERS_PER_THREAD));
    let first = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let spawn = |share| (share, thread::Builder::new().spawn_scoped(scope, move || map(share)));
        let others: Vec<_> = shares.map(spawn).collect();
        let mut results = map(first);
        for (share, thread) in others {
            results.extend(thread.ok().and_then(|it| it.join().ok()).unwrap_or_else(|| map(share)));
        }
        results
    })
}

/// Whether a change from now on would get another time. Some file systems count in steps of two seconds.
fn has_reliable_ctime(folder: &Metadata) -> bool {
    let step = Duration::from_millis(if folder.ctime_nsec() == 0 { 2100 } else { 25 });
    let changed = Duration::new(folder.ctime().max(0) as u64, folder.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + step)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// Nothing changes it while tests run.
    fn unchanging_folder() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
    }

    #[test]
    fn an_unchanged_folder_is_listed_once_and_given_once_in_each_search() {
        let (mut cache, times) = (FolderCache::default(), AtomicUsize::new(0));
        let list = |_: &Path, _: &Metadata| Ok(times.fetch_add(1, Ordering::Relaxed));
        for _ in 0..2 {
            cache.begin();
            let folders = vec![
                unchanging_folder(),
                unchanging_folder().join("lib.rs"),
                unchanging_folder().join("absent"),
            ];
            assert_eq!(cache.visit(folders, list).unwrap(), [Arc::new(0)]);
        }
        assert_eq!(cache.visit(vec![unchanging_folder()], list).unwrap(), []);
        assert_eq!(times.into_inner(), 1);
    }

    #[test]
    fn a_lack_of_descriptors_fails_the_search_and_is_not_remembered() {
        let mut cache = FolderCache::default();
        let short =
            cache.visit(vec![unchanging_folder()], |_, _| Err(io::Error::from_raw_os_error(24)));
        assert_eq!(short.unwrap_err().raw_os_error(), Some(24));
        cache.begin();
        assert_eq!(cache.visit(vec![unchanging_folder()], |_, _| Ok(7)).unwrap(), [Arc::new(7)]);
    }
}
