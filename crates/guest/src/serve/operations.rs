//! Tracks the operations that write by their ids, so that none runs twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Response;
use super::exec::OutputSink;
use super::runtime::Notify;
use crate::protocol::{ANONYMOUS, Fault, FaultKind};

const MAX_OPERATIONS: usize = 4096;
const MAX_ID_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Operations(RefCell<BTreeMap<String, Rc<Operation>>>);

#[derive(Default)]
pub(super) struct Operation {
    /// False for one that is known only from its interrupt, and for an upload that was cut.
    is_claimed: Cell<bool>,
    interrupted: Cell<bool>,
    result: RefCell<Option<Response>>,
    /// Set while a command runs.
    pub(super) output: RefCell<Option<Rc<OutputSink>>>,
    changes: Notify,
}

impl Operations {
    /// Runs `work` unless this id has run already, and gives its result either way.
    pub(super) async fn once(
        &self,
        id: Option<String>,
        work: impl Future<Output = Response>,
    ) -> Response {
        self.attempt(id, async |_| Some(work.await)).await
    }

    /// Like [`Self::once`] for work that can be cut off having changed nothing. It then gives `None`, and may run again.
    pub(super) async fn attempt(
        &self,
        id: Option<String>,
        work: impl AsyncFnOnce(&Operation) -> Option<Response>,
    ) -> Response {
        let operation = self.find_or_add(id)?;
        while !operation.claim() {
            if let Some(result) = operation.result().await {
                return result;
            }
        }
        let result = match operation.is_interrupted() {
            true => Some(Err(interrupted())),
            false => work(&operation).await,
        };
        operation.finish(result.clone());
        result.unwrap_or_else(|| {
            Err(Fault::new(FaultKind::Other, "the transfer was cut, and nothing was written"))
        })
    }

    /// Without an id the operation is known only to its caller.
    pub(super) fn find_or_add(&self, id: Option<String>) -> Result<Rc<Operation>, Fault> {
        let Some(id) = id else { return Ok(Rc::default()) };
        if id.len() > MAX_ID_BYTES {
            let message = format!("an operation's id may have at most {MAX_ID_BYTES} bytes");
            return Err(Fault::invalid(message));
        }
        let mut table = self.0.borrow_mut();
        if table.len() >= MAX_OPERATIONS && !table.contains_key(&id) {
            table.retain(|_, operation| operation.is_claimed.get());
            if table.len() >= MAX_OPERATIONS {
                let advice = "release those that are stored";
                let message =
                    format!("the sandbox holds {MAX_OPERATIONS} results already; {advice}");
                return Err(Fault::new(FaultKind::TooLarge, message));
            }
        }
        Ok(table.entry(id).or_default().clone())
    }

    pub(super) fn interrupt(&self, id: String) -> Result<(), Fault> {
        self.find_or_add(Some(id)).map(|operation| operation.interrupt())
    }

    /// A command that is released while it runs is stopped, since its result could not be collected.
    pub(super) fn release(&self, id: &str) {
        if let Some(operation) = self.0.borrow_mut().remove(id) {
            operation.interrupt();
        }
    }

    pub(super) fn unreleased(&self) -> Vec<String> {
        let table = self.0.borrow();
        table.iter().filter(|(_, it)| it.is_claimed.get()).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn any_running(&self) -> bool {
        let is_running = |it: &Rc<Operation>| it.is_claimed.get() && it.result.borrow().is_none();
        self.0.borrow().values().any(is_running)
    }

    /// Whether one runs, or has a result that a later backend could ask for.
    pub(super) fn any_needed(&self) -> bool {
        self.any_running() || self.unreleased().iter().any(|id| !id.starts_with(ANONYMOUS))
    }
}

impl Operation {
    /// True for the one caller that is to run it.
    pub(super) fn claim(&self) -> bool {
        !self.is_claimed.replace(true)
    }

    /// Records the result or, with `None`, that the operation did not happen.
    pub(super) fn finish(&self, result: Option<Response>) {
        self.is_claimed.set(result.is_some());
        self.result.replace(result);
        self.changes.notify_all();
    }

    /// Waits for what [`Self::finish`] is given.
    pub(super) async fn result(&self) -> Option<Response> {
        self.finished().await;
        self.result.borrow().clone()
    }

    pub(super) async fn finished(&self) {
        self.changes.until(|| self.result.borrow().is_some() || !self.is_claimed.get()).await;
    }

    pub(super) fn interrupt(&self) {
        self.interrupted.set(true);
        self.changes.notify_all();
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.get()
    }

    pub(super) async fn interruption(&self) {
        self.changes.until(|| self.is_interrupted()).await;
    }
}

pub(super) fn interrupted() -> Fault {
    Fault::new(FaultKind::Interrupted, "interrupted before it changed anything")
}
