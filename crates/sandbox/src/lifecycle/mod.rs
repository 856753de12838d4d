//! Starting sandboxes, putting them to sleep and deleting them: `none → starting → awake ⇄ asleep`, and `lost`.

use crate::{Error, Result};

mod capacity;
mod fence;
mod gateway;
mod git;
mod instance;
mod manager;
mod ports;
mod processes;
mod reconcile;
mod reconnect;
mod recover;
mod sleep;
mod status;
mod supervise;
mod unknown;
mod update;
mod wake;
mod warnings;

pub(crate) use git::WriteGuard;
pub(crate) use instance::Instance;
pub(crate) use manager::{Manager, Options};
pub(crate) use status::{Hold, Reason};
pub(crate) use wake::Origin;

/// Starts work that runs to its end even if the returned future is dropped.
fn detached<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    work: F,
) -> impl Future<Output = Result<T>> + Send + use<T, F> {
    let task = tokio::spawn(work);
    async move {
        task.await.unwrap_or_else(|cause| {
            Err(Error::Failed(format!("the sandbox's task ended early: {cause}")))
        })
    }
}
