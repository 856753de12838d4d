use std::collections::VecDeque;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::lifecycle::{Hold, Reason};
use crate::{Error, Result, Sandbox, SandboxConfig, Sandboxes};

/// Sandboxes that are started ahead of need. Each is handed out once and never comes back, so none has been used.
///
/// Dropping the pool deletes those that are left.
pub struct Pool {
    sandboxes: Sandboxes,
    config: SandboxConfig,
    spares: Mutex<VecDeque<(Sandbox, Hold)>>,
}

impl Pool {
    /// A pool in the user's data folder; see [`Sandboxes::pool`] for any other. It needs a Tokio runtime.
    pub fn new(config: SandboxConfig, size: usize) -> Result<Self> {
        Sandboxes::default().pool(config, size)
    }

    pub(crate) fn start(sandboxes: Sandboxes, config: SandboxConfig, size: usize) -> Result<Self> {
        if config.dir.is_some() {
            return Err(Error::Invalid(
                "a pool cannot have a `dir`, which all would share; use `mounts`".into(),
            ));
        }
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::Invalid("a pool must be made inside a Tokio runtime".into()));
        }
        let config = sandboxes.manager.checked(config)?;
        let pool = Self { sandboxes, config, spares: Mutex::default() };
        *pool.spares.lock() = (0..size).map(|_| pool.start_spare()).collect();
        Ok(pool)
    }

    /// Takes a sandbox that is awake and set up, and starts another in its place.
    ///
    /// It is temporary: dropping it deletes it, unless it is [kept](Sandbox::keep).
    pub async fn take(&self) -> Result<Sandbox> {
        let fresh = self.start_spare();
        let (sandbox, _hold) = {
            let mut spares = self.spares.lock();
            spares.push_back(fresh);
            let first_ready = spares.iter().position(|(spare, _)| spare.instance.ready().is_some());
            spares.remove(first_ready.unwrap_or(0)).expect("one was just added")
        };
        let _awake = match sandbox.wake().await {
            // A spare has no files of the caller's, so its loss does not matter.
            Err(Error::Lost) => sandbox.wake().await?,
            outcome => outcome?,
        };
        Ok(sandbox)
    }

    /// Waits until all that are in the pool now are awake, and reports the first that cannot start.
    pub async fn ready(&self) -> Result<()> {
        let spares: Vec<Sandbox> =
            self.spares.lock().iter().map(|(spare, _)| spare.clone()).collect();
        let waking = spares.iter().map(async |spare| spare.wake().await.map(drop));
        join_all(waking).await.into_iter().collect()
    }

    /// Deletes the sandboxes that are left, and waits for that.
    pub async fn close(self) -> Result<()> {
        let spares = self.spares.into_inner();
        join_all(spares.iter().map(|(spare, _)| spare.delete())).await.into_iter().collect()
    }

    fn start_spare(&self) -> (Sandbox, Hold) {
        let sandbox = self.sandboxes.temporary(self.config.clone());
        let hold = sandbox.instance.hold(Reason::Spare);
        sandbox.wake_early();
        (sandbox, hold)
    }
}
