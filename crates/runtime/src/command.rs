//! What can be asked of a session's runner. Nothing else changes a journal, so each journal has one writer.

use std::sync::Arc;

use outboard_api::{Error, FunctionTool};
use outboard_engine::{Inbound, InboxItem};
use outboard_store::{Change, InboxRow, Receipt};
use tokio::sync::oneshot;

use crate::stored::to_stored;

/// Answered once a command's effect is on disk.
pub(crate) type Ack = oneshot::Sender<Result<(), Error>>;

/// The Rust functions of a caller's handle. They cannot be stored, so commands bring them along.
pub type Functions = Vec<Arc<dyn FunctionTool>>;

/// A value that is held only for what dropping it releases.
pub type DropGuard = Box<dyn Send + Sync>;

pub(crate) struct Command {
    pub action: Action,
    pub functions: Functions,
    pub ack: Ack,
}

pub(crate) enum Action {
    Submit(Box<Submission>),
    /// Go on with whatever is unfinished. `unpark` also revives a failed session.
    Resume {
        unpark: bool,
    },
    /// The stored settings have changed.
    ReloadSettings,
    /// The session is being deleted.
    Stop,
    /// This subagent has stored that it waits for an answer.
    SubagentWaiting(String),
    /// This subagent is about to store that it no longer does.
    SubagentResumed(String),
}

/// An item for a session's inbox, and the conditions on taking it.
pub struct Submission {
    pub item: InboxItem,
    pub only_if_idle: bool,
    pub key: Option<IdempotencyKey>,
}

/// A new key, which is still to be stored. Repeats of its request wait until `lock` is dropped.
pub struct IdempotencyKey {
    pub receipt: Receipt,
    pub lock: DropGuard,
}

impl Submission {
    pub fn new(body: Inbound) -> Self {
        let prefix = if matches!(body, Inbound::Message { .. }) { "msg" } else { "item" };
        let id = format!("{prefix}_{}", uuid::Uuid::now_v7().simple());
        Self { item: InboxItem { id, body }, only_if_idle: false, key: None }
    }

    pub fn row(&self) -> InboxRow {
        InboxRow { id: self.item.id.clone(), body: to_stored(&self.item.body) }
    }
}

impl IdempotencyKey {
    /// The change that stores the key, with its request's outcome if that is known.
    pub fn insert(&self, outcome: Option<&str>) -> Change {
        Change::InsertReceipt(Receipt { outcome: outcome.map(Into::into), ..self.receipt.clone() })
    }
}
