//! Records as a shared database keeps them, with a switch for an outage.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};

use crate::unstable::{Records, SandboxRecord};
use crate::{Error, Result};

#[derive(Default)]
pub struct MemoryRecords(Mutex<Rows>);

#[derive(Clone, Default)]
struct Rows {
    json: BTreeMap<String, String>,
    lease: u64,
    is_unreachable: bool,
    refusals: usize,
}

impl MemoryRecords {
    pub fn copy(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }

    pub fn set_unreachable(&self, is_unreachable: bool) {
        self.0.lock().is_unreachable = is_unreachable;
    }

    pub fn refusals(&self) -> usize {
        self.0.lock().refusals
    }

    /// Voids the leases given so far, as when their holder has been paused for too long.
    pub fn expire_leases(&self) {
        self.0.lock().lease += 1;
    }

    pub fn restore(&self, backup: &Self) {
        self.0.lock().json = backup.0.lock().json.clone();
    }

    /// Changes a record as a crash could have left it.
    pub fn set(&self, id: &str, field: &str, value: &str) {
        let mut rows = self.0.lock();
        let mut record: serde_json::Value = serde_json::from_str(&rows.json[id]).unwrap();
        record[field] = value.into();
        rows.json.insert(id.to_owned(), record.to_string());
    }

    fn rows(&self) -> Result<MutexGuard<'_, Rows>> {
        let mut rows = self.0.lock();
        rows.refusals += usize::from(rows.is_unreachable);
        if rows.is_unreachable {
            Err(Error::Records("the database is unreachable".into()))
        } else {
            Ok(rows)
        }
    }

    fn rows_for(&self, id: &str, lease: u64) -> Result<MutexGuard<'_, Rows>> {
        Some(self.rows()?)
            .filter(|rows| rows.lease == lease)
            .ok_or_else(|| Error::Owned(id.to_owned()))
    }

    fn select(&self, wanted: impl Fn(&SandboxRecord) -> bool) -> Result<Vec<SandboxRecord>> {
        Ok(self
            .rows()?
            .json
            .values()
            .map(|json| serde_json::from_str(json).unwrap())
            .filter(wanted)
            .collect())
    }
}

#[async_trait]
impl Records for MemoryRecords {
    async fn insert(&self, record: &SandboxRecord) -> Result<()> {
        self.rows()?.json.insert(record.id().to_owned(), serde_json::to_string(record).unwrap());
        Ok(())
    }

    async fn load(&self, id: &str) -> Result<Option<SandboxRecord>> {
        Ok(self.select(|record| record.id() == id)?.pop())
    }

    async fn claim(&self, _: &str) -> Result<u64> {
        Ok(self.rows()?.lease)
    }

    fn release(&self, _: &str, _: u64) {}

    async fn save(&self, record: &SandboxRecord, lease: u64) -> Result<()> {
        drop(self.rows_for(record.id(), lease)?);
        self.insert(record).await
    }

    async fn remove(&self, id: &str, lease: u64) -> Result<()> {
        self.rows_for(id, lease)?.json.remove(id);
        Ok(())
    }

    async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<SandboxRecord>> {
        Ok(self.select(|record| Some(record.id()) > after)?.into_iter().take(limit).collect())
    }

    async fn active(&self) -> Result<Vec<SandboxRecord>> {
        self.select(SandboxRecord::is_active)
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<SandboxRecord>> {
        self.select(|record| record.expires_at().is_some_and(|at| at <= now))
    }
}
