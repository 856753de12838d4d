//! A sandbox's guest, and a node's way to it. Like the real one, it runs an operation only once for as long as it
//! remembers it, and refuses a lease that is lower than one that it has seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_engine::CallId;
use outboard_runtime::{OUTAGE_PAUSE, Placement};
use outboard_store::Error;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::process::Process;

/// A session's id, and one of its calls.
pub(crate) type Operation = (String, CallId);

#[derive(Default)]
pub(crate) struct Guest {
    pub boot: u32,
    /// When each one ends.
    pub operations: BTreeMap<Operation, Instant>,
    lease: u64,
}

impl Guest {
    pub(crate) fn reboot(&mut self) {
        self.boot += 1;
        self.operations.clear();
    }
}

pub(crate) struct GuestClient {
    pub process: Arc<Process>,
    placement: Arc<dyn Placement>,
    /// By sandbox, the number of the lease under which this node is connected.
    connections: Mutex<BTreeMap<String, u64>>,
}

impl GuestClient {
    pub(crate) fn new(process: Arc<Process>, placement: Arc<dyn Placement>) -> Arc<Self> {
        Arc::new(Self { process, placement, connections: Mutex::default() })
    }

    pub(crate) fn is_connected(&self, sandbox: &str) -> bool {
        self.connections.lock().contains_key(sandbox)
    }

    /// Has the guest do something. It connects first if need be, which takes the lease.
    pub(crate) async fn request<T>(
        &self,
        sandbox: &str,
        action: impl Fn(&mut Guest) -> T,
    ) -> Result<T, Error> {
        loop {
            if let Some(answer) = self.request_if_connected(sandbox, &action).await {
                return Ok(answer);
            }
            match self.placement.claim(sandbox).await {
                Ok(lease) => {
                    if let Some(holders) = self.placement.lease_holders() {
                        holders.end_those_before(&lease).await;
                    }
                    self.connections.lock().insert(lease.sandbox, lease.number);
                }
                Err(Error::Database(_) | Error::Full) => self.process.sleep(OUTAGE_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) async fn request_if_connected<T>(
        &self,
        sandbox: &str,
        action: impl Fn(&mut Guest) -> T,
    ) -> Option<T> {
        let world = &self.process.world;
        self.process.sleep(world.millis(0..10)).await;
        let lease = *self.connections.lock().get(sandbox)?;
        let mut guests = world.guests.lock();
        let guest = guests.entry(sandbox.to_owned()).or_default();
        if lease < guest.lease {
            self.process.log("fenced by the guest", sandbox);
            self.connections.lock().remove(sandbox);
            return None;
        }
        guest.lease = lease;
        Some(action(guest))
    }
}
