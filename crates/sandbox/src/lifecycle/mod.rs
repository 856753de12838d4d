//! Starting sandboxes, putting them to sleep and deleting them: `none → starting → awake ⇄ asleep`, and `lost`.

use std::time::Duration;

use futures_util::TryFutureExt;
use outboard_driver::machine::{FromReply, Machine};
use outboard_guest::protocol::Request;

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

/// `None` if the guest fails to answer in time, or at all.
async fn try_ask<T: FromReply>(
    machine: &dyn Machine,
    request: &Request,
    timeout: Duration,
) -> Option<T> {
    tokio::time::timeout(timeout, machine.ask(request)).await.ok()?.ok()
}

/// Starts work that runs to its end even if the returned future is dropped.
fn detached<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    work: F,
) -> impl Future<Output = Result<T>> + Send + use<T, F> {
    let failed = |cause| Err(Error::Failed(format!("the sandbox's task ended early: {cause}")));
    tokio::spawn(work).unwrap_or_else(failed)
}
