use std::collections::{BTreeSet, HashMap};
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use outboard_driver::host::if_present;
use parking_lot::Mutex;

use crate::record::{Lifetime, is_id};
use crate::{Error, Records, Result, SandboxRecord};

const ALL: &str = "all";
const LOCKS: &str = "locks";
/// Folders of empty files that name the records which may be active, and which may expire.
const ACTIVE: &str = "active";
const EXPIRING: &str = "expiring";

/// A JSON file for each record. A claim is a lock on a file, which ends with its process.
pub(crate) struct FileRecords(Arc<Folder>);

struct Folder {
    path: PathBuf,
    claims: Mutex<HashMap<String, Arc<Mutex<Lock>>>>,
}

struct Lock {
    file: File,
    lease: u64,
}

impl FileRecords {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(Arc::new(Folder { path, claims: Mutex::default() }))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> io::Result<Result<T>> + Send + 'static,
    ) -> Result<T> {
        let folder = self.0.clone();
        let task = tokio::task::spawn_blocking(move || work(&folder));
        let outcome = task.await.unwrap_or_else(|cause| Err(cause.into()));
        outcome.map_err(|error| Error::Records(format!("{}: {error}", self.0.path.display())))?
    }

    /// The records that a folder names, in order of id. A damaged one must not hide the others.
    async fn select(
        &self,
        name: &'static str,
        after: Option<&str>,
        limit: usize,
        is_wanted: impl Fn(&SandboxRecord) -> bool + Send + 'static,
    ) -> Result<Vec<SandboxRecord>> {
        let after = after.unwrap_or_default().to_owned();
        self.run(move |folder| {
            let entries = if_present(fs::read_dir(folder.path.join(name)))?.into_iter().flatten();
            let ids = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
            let ids: BTreeSet<_> = ids.filter(|id| *id > after).collect();
            let warn = |error: &io::Error| tracing::warn!(%error, "skipped a sandbox's record");
            let records = ids.iter().filter_map(|id| folder.read(id).inspect_err(warn).ok()?);
            Ok(Ok(records.filter(is_wanted).take(limit).collect()))
        })
        .await
    }
}

#[async_trait]
impl Records for FileRecords {
    async fn insert(&self, record: &SandboxRecord) -> Result<()> {
        let record = record.clone();
        self.run(move |folder| {
            fs::create_dir_all(&folder.path)?;
            for name in [ALL, LOCKS, ACTIVE, EXPIRING] {
                // Records hold the values of `env`.
                DirBuilder::new().recursive(true).mode(0o700).create(folder.path.join(name))?;
            }
            folder.write(&record).map(Ok)
        })
        .await
    }

    async fn load(&self, id: &str) -> Result<Option<SandboxRecord>> {
        let id = id.to_owned();
        self.run(move |folder| folder.read(&id).map(Ok)).await
    }

    async fn claim(&self, id: &str) -> Result<u64> {
        let id = id.to_owned();
        self.run(move |folder| folder.claim(id)).await
    }

    fn release(&self, id: &str, lease: u64) {
        let mut claims = self.0.claims.lock();
        // A lock that is busy is being written under a later lease.
        let unlock = |lock: &Arc<Mutex<Lock>>| {
            let lock = lock.try_lock().filter(|lock| lock.lease == lease);
            lock.map(|lock| lock.file.unlock()).is_some()
        };
        if claims.get(id).is_some_and(unlock) {
            claims.remove(id);
        }
    }

    async fn save(&self, record: &SandboxRecord, lease: u64) -> Result<()> {
        let record = record.clone();
        self.run(move |folder| folder.as_owner(&record.id, lease, || folder.write(&record))).await
    }

    async fn remove(&self, id: &str, lease: u64) -> Result<()> {
        let id = id.to_owned();
        self.run(move |folder| {
            let remove = |name| remove_if_present(&folder.path.join(name).join(&id));
            folder.as_owner(&id, lease, || {
                [ALL, ACTIVE, EXPIRING, LOCKS].into_iter().try_for_each(remove)
            })
        })
        .await
    }

    async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<SandboxRecord>> {
        self.select(ALL, after, limit, |_| true).await
    }

    async fn active(&self) -> Result<Vec<SandboxRecord>> {
        self.select(ACTIVE, None, usize::MAX, SandboxRecord::is_active).await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<SandboxRecord>> {
        let is_due = move |record: &SandboxRecord| record.expires_at().is_some_and(|at| at <= now);
        self.select(EXPIRING, None, usize::MAX, is_due).await
    }
}

impl Folder {
    fn read(&self, id: &str) -> io::Result<Option<SandboxRecord>> {
        if !is_id(id) {
            return Ok(None);
        }
        let Some(json) = if_present(fs::read(self.path.join(ALL).join(id)))? else {
            return Ok(None);
        };
        let unreadable = |error| io::Error::other(format!("cannot read {id}: {error}"));
        serde_json::from_slice(&json).map_err(unreadable)
    }

    /// A mark is made before its record and removed after it, so that a crash leaves one too many, never too few.
    fn write(&self, record: &SandboxRecord) -> io::Result<()> {
        let marks = [(ACTIVE, record.is_active()), (EXPIRING, record.expires_at().is_some())]
            .map(|(name, is_wanted)| (self.path.join(name).join(&record.id), is_wanted));
        marks.iter().filter(|it| it.1).try_for_each(|(mark, _)| fs::write(mark, ""))?;
        let all = self.path.join(ALL);
        let draft = all.join(format!("{}.new", record.id));
        let mut file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        // A temporary sandbox need not outlive a power cut.
        let is_durable = record.lifetime != Lifetime::Temporary;
        if is_durable {
            file.sync_all()?;
        }
        fs::rename(draft, all.join(&record.id))?;
        if is_durable {
            File::open(all)?.sync_all()?;
        }
        marks.iter().filter(|it| !it.1).try_for_each(|(mark, _)| remove_if_present(mark))
    }

    fn claim(&self, id: String) -> io::Result<Result<u64>> {
        if self.read(&id)?.is_none() {
            return Ok(Err(Error::NotFound(id)));
        }
        let held = self.claims.lock().get(&id).cloned();
        let lock = match held {
            Some(lock) => lock,
            None => match self.lock(&id)? {
                Some(lock) => Arc::new(Mutex::new(lock)),
                None => return Ok(Err(Error::Owned(id))),
            },
        };
        let lease = {
            let mut lock = lock.lock();
            // The clock keeps the number rising even if the last one never reached the disk.
            lock.lease =
                lock.lease.saturating_add(1).max(Timestamp::now().as_microsecond().unsigned_abs());
            lock.file.write_all_at(&lock.lease.to_le_bytes(), 0)?;
            lock.lease
        };
        self.claims.lock().insert(id, lock);
        Ok(Ok(lease))
    }

    fn lock(&self, id: &str) -> io::Result<Option<Lock>> {
        let path = self.path.join(LOCKS).join(id);
        let mut file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        // Another process may hold it for just a moment, to look at the sandbox.
        for _ in 0..5 {
            match file.try_lock() {
                Ok(()) => {
                    let mut lease = [0; 8];
                    let lease =
                        file.read_exact(&mut lease).map_or(0, |()| u64::from_le_bytes(lease));
                    return Ok(Some(Lock { file, lease }));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    fn as_owner(
        &self,
        id: &str,
        lease: u64,
        write: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<Result<()>> {
        let held = self.claims.lock().get(id).cloned();
        match held.as_ref().map(|lock| lock.lock()) {
            Some(lock) if lock.lease == lease => write().map(Ok),
            _ => Ok(Err(Error::Owned(id.to_owned()))),
        }
    }
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path)).map(drop)
}
