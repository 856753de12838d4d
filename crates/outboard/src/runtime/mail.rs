use outboard_engine::{CallId, Inbound, InboxItem};
use tokio::sync::oneshot;

use crate::idempotency::Ticket;
use crate::{Error, Tool};

/// Answered once the mail's effect is on disk.
pub(crate) type Ack = oneshot::Sender<Result<(), Error>>;

/// Something for a session's runner.
pub(crate) enum Mail {
    /// Put this in the inbox.
    Post(Box<Post>, Ack),
    /// Go on with whatever is unfinished, using these functions. `unpark` also revives a failed session.
    Resume { functions: Vec<Tool>, unpark: bool, ack: Ack },
    /// The stored settings have changed.
    Refresh { functions: Vec<Tool>, ack: Ack },
    /// The session is being deleted.
    Stop(Ack),
    /// A running command printed this.
    Output(CallId, String),
    /// This subagent has stored that it waits for an answer.
    SubagentWaits(String),
    /// This subagent is about to store that it no longer does.
    SubagentGoesOn(String, Ack),
}

/// An inbox item, and the conditions on taking it.
pub(crate) struct Post {
    pub item: InboxItem,
    pub only_if_idle: bool,
    pub ticket: Option<Ticket>,
    pub functions: Vec<Tool>,
}

impl Post {
    pub(crate) fn new(body: Inbound) -> Self {
        let prefix = if matches!(body, Inbound::Message { .. }) { "msg" } else { "item" };
        let id = format!("{prefix}_{}", uuid::Uuid::now_v7().simple());
        Self {
            item: InboxItem { id, body },
            only_if_idle: false,
            ticket: None,
            functions: Vec::new(),
        }
    }
}

impl Mail {
    /// The functions that the sender's handle has.
    pub(super) fn functions(&self) -> &[Tool] {
        match self {
            Self::Post(post, _) => &post.functions,
            Self::Resume { functions, .. } | Self::Refresh { functions, .. } => functions,
            _ => &[],
        }
    }

    pub(super) fn refuse(self, error: &Error) {
        if let Self::Post(_, ack)
        | Self::Resume { ack, .. }
        | Self::Refresh { ack, .. }
        | Self::SubagentGoesOn(_, ack)
        | Self::Stop(ack) = self
        {
            let _ = ack.send(Err(error.clone()));
        }
    }
}
