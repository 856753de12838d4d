//! Where sandboxes' records are stored.

mod files;

use async_trait::async_trait;
use jiff::Timestamp;

pub(crate) use files::FileRecords;

use crate::{Result, SandboxRecord};

/// Keeps sandboxes' records, and decides which process owns each. The default keeps files in the data folder.
///
/// A write is durable when it returns. Report a failure of the storage itself as [`Error::Records`](crate::Error).
#[async_trait]
pub trait Records: Send + Sync + 'static {
    /// Stores a new record.
    async fn insert(&self, record: &SandboxRecord) -> Result<()>;

    /// Reads a record, whoever owns it.
    async fn load(&self, id: &str) -> Result<Option<SandboxRecord>>;

    /// Makes this process the owner, and returns a lease number above that of every earlier owner.
    ///
    /// Fails with `Owned` while another live process holds it, and with `NotFound` if there is no such record.
    async fn claim(&self, id: &str) -> Result<u64>;

    /// Ends a claim, so that another process may make one. It is called from `Drop`, so it must not wait.
    fn release(&self, id: &str, lease: u64);

    /// Fails with `Owned` if the lease has been superseded, and otherwise guarantees it for four seconds.
    ///
    /// Only records that take leases from unresponsive processes need this.
    async fn confirm(&self, _id: &str, _lease: u64) -> Result<()> {
        Ok(())
    }

    /// Replaces a record. Fails with `Owned` if the lease has been superseded.
    async fn save(&self, record: &SandboxRecord, lease: u64) -> Result<()>;

    /// Forgets a record, if it exists. Fails with `Owned` if the lease has been superseded.
    async fn remove(&self, id: &str, lease: u64) -> Result<()>;

    /// Up to `limit` records whose ids follow `after`, in order of id.
    async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<SandboxRecord>>;

    /// The records that are [active](SandboxRecord::is_active), at a cost that does not grow with the others.
    async fn active(&self) -> Result<Vec<SandboxRecord>>;

    /// The records that [expire](SandboxRecord::expires_at) at or before `now`.
    async fn due(&self, now: Timestamp) -> Result<Vec<SandboxRecord>>;
}
