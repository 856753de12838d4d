//! Distinguishes a store from its copies, which have its id and its records.
//!
//! A store is identified by its location. Its records and its sandboxes are marked with that location, so a store that
//! finds another one in a record has been copied or moved.

use std::{fs::Metadata, os::unix::fs::MetadataExt, path::Path, time::SystemTime};

use outboard_driver::remote::digest;
use serde::{Deserialize, Serialize};

use crate::record::system_time;
use crate::{Kind, SandboxRecord};

/// The variable that marks a store as a copy where nothing else shows that, as with a snapshot of a disk.
pub const COPY_NAME: &str = "OUTBOARD_COPY_NAME";

/// Each part is a few digests, joined by `x`. Two that share a digest are the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Location {
    /// The database or the data folder that holds the records. It fits in any label.
    pub store: String,
    /// The data folder.
    pub folder: String,
}

/// A database that holds the records in place of the data folder.
#[derive(Clone, Debug)]
pub struct Database {
    /// Its names, of which a copy has none.
    pub names: Vec<String>,
    /// Whether the records that name no location were made in it.
    pub is_original: bool,
}

/// Decides which records are those of this store's own sandboxes.
#[derive(Debug)]
pub struct Ownership {
    pub(crate) location: Location,
    /// Whether the records that name no location were made here, if that is known.
    is_original: Option<bool>,
    folder_made_at: Option<SystemTime>,
    /// The kinds whose files are copied along with the data folder.
    kinds_in_data_dir: Vec<Kind>,
}

impl Ownership {
    /// Creates the data folder if there is none. Blocks on the disk.
    pub(crate) fn new(
        data_dir: &Path,
        database: Option<&Database>,
        copy_name: Option<&str>,
        kinds_in_data_dir: Vec<Kind>,
    ) -> Self {
        // A failure shows itself at the first write.
        let _ = std::fs::create_dir_all(data_dir);
        let folder = names_of(data_dir);
        let join = |names: &[String], salt: &str| {
            let digests = names.iter().map(|name| digest(format!("{salt}\n{name}").as_bytes()));
            digests.collect::<Vec<_>>().join("x")
        };
        let store = database.map_or(&folder, |database| &database.names);
        Self {
            location: Location {
                store: join(store, copy_name.unwrap_or_default()),
                folder: join(&folder, ""),
            },
            is_original: copy_name.map(|_| false).or(database.map(|it| it.is_original)),
            folder_made_at: data_dir.metadata().and_then(|folder| folder.created()).ok(),
            kinds_in_data_dir,
        }
    }

    /// Whether the record came here in a copy or a move, and its sandbox did not come with it.
    pub(crate) fn is_foreign(&self, record: &SandboxRecord) -> bool {
        let (is_same_store, is_same_folder) = match &record.location {
            Some(then) => (self.made(&then.store), is_same(&then.folder, &self.location.folder)),
            // It is of format 1. A folder that is younger than its last change is not where that was made.
            None => {
                let changed_at = system_time(record.changed_at);
                let is_same_folder = self.folder_made_at.is_none_or(|at| at <= changed_at);
                (self.is_original.unwrap_or(is_same_folder), is_same_folder)
            }
        };
        !is_same_store && (is_same_folder || !self.is_in_data_dir(record))
    }

    /// Whether any of the store's names has changed since the record was stored, as in a restore or a move.
    pub(crate) fn has_moved(&self, record: &SandboxRecord) -> bool {
        record.location.as_ref().is_some_and(|then| then.store != self.location.store)
    }

    /// Whether the record, if it were left as it is, could seem foreign after the next restore or rename.
    pub(crate) fn needs_mark(&self, record: &SandboxRecord) -> bool {
        (record.location.is_none() || self.has_moved(record))
            && !self.is_in_data_dir(record)
            && !self.is_foreign(record)
    }

    /// Whether a sandbox's label is this store's.
    pub(crate) fn made(&self, label: &str) -> bool {
        is_same(label, &self.location.store)
    }

    /// Makes a record this store's.
    pub fn mark(&self, record: &mut SandboxRecord) {
        record.location = Some(self.location.clone());
    }

    /// Transfers a record to the store that replaces this one, unless it belongs to a third store.
    pub fn hand_over(&self, record: &mut SandboxRecord, successor: &Self) {
        if self.is_foreign(record) {
            let folder = self.location.folder.clone();
            record.location.get_or_insert(Location { store: String::new(), folder });
        } else {
            successor.mark(record);
        }
    }

    pub(crate) fn is_in_data_dir(&self, record: &SandboxRecord) -> bool {
        record.config.dir.is_none() && self.kinds_in_data_dir.contains(&record.kind())
    }
}

fn is_same(one: &str, other: &str) -> bool {
    one.split('x').any(|digest| other.split('x').any(|it| it == digest))
}

/// The folder itself, which outlasts a rename and a new mount, and its entry in its parent, which outlasts
/// a restore in place. A path would not do, since a copy in another container has the same.
fn names_of(data_dir: &Path) -> Vec<String> {
    let path = data_dir.canonicalize().unwrap_or_else(|_| data_dir.to_owned());
    let Ok(folder) = path.metadata() else { return vec![path.display().to_string()] };
    // Device numbers change at a reboot, and inode numbers alone are used again.
    let identity = |it: &Metadata| {
        let made_at =
            it.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        format!("{} {}", it.ino(), made_at.unwrap_or_default().as_nanos())
    };
    // Any volume may be mounted at the same entry.
    let parent =
        path.parent().and_then(|it| it.metadata().ok()).filter(|it| it.dev() == folder.dev());
    let entry = parent.zip(path.file_name());
    let entry = entry.map(|(parent, name)| format!("{}/{}", identity(&parent), name.display()));
    [identity(&folder)].into_iter().chain(entry).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::SandboxConfig;

    fn ownership(
        data_dir: &Path,
        database: Option<&Database>,
        copy_name: Option<&str>,
    ) -> Ownership {
        Ownership::new(data_dir, database, copy_name, vec![Kind::Local])
    }

    /// Whether a Docker sandbox and a local one that were made `then` are foreign `now`.
    fn foreign(then: &Ownership, now: &Ownership) -> [bool; 2] {
        [SandboxConfig::docker("image"), SandboxConfig::local()].map(|config| {
            let mut record = SandboxRecord::new(config);
            then.mark(&mut record);
            now.is_foreign(&record)
        })
    }

    #[test]
    fn a_folder_keeps_its_sandboxes_through_a_rename_and_a_restore_in_place() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| ownership(&top.path().join(name), None, None);
        let first = at("data");
        assert_eq!(foreign(&first, &at("copy")), [true, false]);
        let named = ownership(&top.path().join("data"), None, Some("staging"));
        assert_eq!(foreign(&first, &named), [true, true]);
        fs::rename(top.path().join("data"), top.path().join("moved")).unwrap();
        assert_eq!(foreign(&first, &at("moved")), [false, false]);
        assert_eq!(foreign(&first, &at("data")), [false, false]);
    }

    #[test]
    fn a_second_database_gets_only_what_is_in_a_data_folder_of_its_own() {
        let top = tempfile::tempdir().unwrap();
        let at = |folder: &str, names: [&str; 2]| {
            let database = Database { names: names.map(Into::into).into(), is_original: true };
            ownership(&top.path().join(folder), Some(&database), None)
        };
        let first = at("data", ["1", "live"]);
        assert_eq!(foreign(&first, &at("other node", ["2", "live"])), [false, false]);
        assert_eq!(foreign(&first, &at("data", ["2", "dump"])), [true, true]);
        assert_eq!(foreign(&first, &at("copy", ["2", "dump"])), [true, false]);
    }

    #[test]
    fn a_record_of_format_1_belongs_to_a_folder_that_is_older_than_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut here = ownership(folder.path(), None, None);
        let record = SandboxRecord::new(SandboxConfig::docker("image"));
        assert!(!here.is_foreign(&record));
        here.folder_made_at = Some(SystemTime::now() + std::time::Duration::from_secs(1));
        assert!(here.is_foreign(&record));
    }
}
