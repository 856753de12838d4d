//! Remembers the writing operations of one boot, so that one that is sent again is joined and never run twice.

use std::collections::HashMap;

use outboard_guest::protocol::{Edited, OperationId, Outcome, Saved, Written};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

pub(super) struct Ledger {
    boot: String,
    operations: Mutex<HashMap<String, Operation>>,
    /// The parent of every operation's `stop`.
    ended: CancellationToken,
}

#[derive(Clone)]
pub(super) enum Done {
    Ran(Box<Outcome>),
    Wrote(Written),
    Edited(Edited),
    Saved(Saved),
}

struct Operation {
    stop: CancellationToken,
    /// `None` for one that was interrupted before it arrived.
    result: Option<watch::Receiver<Option<Result<Done>>>>,
}

impl Ledger {
    pub(super) fn new(boot: String) -> Self {
        Self { boot, operations: Mutex::default(), ended: CancellationToken::new() }
    }

    /// Starts `work`, unless this operation has been seen. It goes on if the returned future is dropped.
    pub(super) fn run<Start, Work>(
        &self,
        op_id: OperationId,
        work: Start,
    ) -> Result<impl Future<Output = Result<Done>> + use<Start, Work>>
    where
        Start: FnOnce(CancellationToken) -> Work,
        Work: Future<Output = Result<Done>> + Send + 'static,
    {
        if op_id.boot != self.boot || self.ended.is_cancelled() {
            return Err(Error::OutcomeUnknown);
        }
        let mut operations = self.operations.lock();
        let Operation { stop, result } =
            operations.entry(op_id.operation).or_insert_with(|| self.operation());
        let result = result.get_or_insert_with(|| {
            let (sender, receiver) = watch::channel(None);
            let work = work(stop.clone());
            tokio::spawn(async move { sender.send_replace(Some(work.await)) });
            receiver
        });
        let mut result = result.clone();
        Ok(async move {
            let done = result.wait_for(Option::is_some).await.ok().and_then(|done| done.clone());
            done.unwrap_or(Err(Error::OutcomeUnknown))
        })
    }

    pub(super) fn interrupt(&self, operation: &str) {
        self.operations
            .lock()
            .entry(operation.to_owned())
            .or_insert_with(|| self.operation())
            .stop
            .cancel();
    }

    pub(super) fn release(&self, operation: &str) {
        self.operations.lock().remove(operation);
    }

    /// Stops every operation, and refuses new ones.
    pub(super) fn end(&self) {
        self.ended.cancel();
    }

    pub(super) fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    fn operation(&self) -> Operation {
        Operation { stop: self.ended.child_token(), result: None }
    }
}
