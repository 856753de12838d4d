//! When sandboxes start, sleep and go: `none → starting → awake ⇄ asleep`, and `lost`.

mod attach;
mod capacity;
mod cell;
mod fence;
mod fleet;
mod gateway;
mod git;
mod ports;
mod processes;
mod reconcile;
mod recover;
mod sleep;
mod status;
mod supervise;
mod unknown;
mod update;
mod wake;
mod warnings;

pub(crate) use cell::Cell;
pub(crate) use fleet::Fleet;
pub(crate) use git::Writing;
pub(crate) use status::{Hold, Reason};
pub(crate) use wake::Origin;

use crate::{Error, Result};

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
