//! The writing operations of one boot. One that is sent again is joined, and never runs twice.

use std::collections::HashMap;

use futures_util::{FutureExt, future::BoxFuture};
use outboard_driver::{Error, Result};
use outboard_guest::protocol::{OperationId, Reply};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) type PendingReply = BoxFuture<'static, Result<Reply>>;

pub(super) struct Operations {
    boot: String,
    by_name: Mutex<HashMap<String, Operation>>,
    /// Cancelled when the boot ends. It is the parent of every operation's `stop`.
    pub ended: CancellationToken,
}

struct Operation {
    stop: CancellationToken,
    /// `None` for one that was interrupted before it arrived.
    result: Option<watch::Receiver<Option<Result<Reply>>>>,
}

impl Operations {
    pub(super) fn new(boot: String) -> Self {
        Self { boot, by_name: Mutex::default(), ended: CancellationToken::new() }
    }

    /// Starts `work`, unless this operation has been seen. It goes on if the returned future is dropped.
    pub(super) fn run(
        &self,
        op_id: Option<&OperationId>,
        work: impl FnOnce(CancellationToken) -> PendingReply,
    ) -> Result<PendingReply> {
        let Some(op_id) = op_id else { return Ok(work(self.ended.child_token())) };
        if op_id.boot != self.boot || self.ended.is_cancelled() {
            return Err(Error::OutcomeUnknown);
        }
        let mut by_name = self.by_name.lock();
        let Operation { stop, result } =
            by_name.entry(op_id.operation.clone()).or_insert_with(|| self.operation());
        let result = result.get_or_insert_with(|| {
            let (sender, receiver) = watch::channel(None);
            tokio::spawn(work(stop.clone()).map(move |reply| sender.send_replace(Some(reply))));
            receiver
        });
        let mut result = result.clone();
        Ok(Box::pin(async move {
            let done = result.wait_for(Option::is_some).await.ok().and_then(|done| done.clone());
            done.unwrap_or(Err(Error::OutcomeUnknown))
        }))
    }

    pub(super) fn interrupt(&self, operation: &str) {
        let mut by_name = self.by_name.lock();
        by_name.entry(operation.to_owned()).or_insert_with(|| self.operation()).stop.cancel();
    }

    pub(super) fn release(&self, operation: &str) {
        self.by_name.lock().remove(operation);
    }

    fn operation(&self) -> Operation {
        Operation { stop: self.ended.child_token(), result: None }
    }
}
