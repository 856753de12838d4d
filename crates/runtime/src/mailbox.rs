//! The mailboxes of the sessions that are in memory. A command for any other session starts a task for it.

use std::collections::BTreeMap;

use futures_util::{TryFutureExt, future::UnwrapOrElse};
use outboard_api::{Error, ErrorCode, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot::{self, Receiver, error::RecvError};

use crate::command::{Action, Command, Functions, Submission};
use crate::{PendingSession, Shutdown};

type Spawn = Box<dyn Fn(Mailbox, Option<Box<PendingSession>>) -> bool + Send + Sync>;

/// Resolves once a command's effect is on disk. Dropping it does not withdraw the command.
pub type Reply = UnwrapOrElse<Receiver<Result<(), Error>>, fn(RecvError) -> Result<(), Error>>;

/// Commands are sent under the same lock under which a runner leaves, so none is ever lost.
pub struct Mailboxes {
    senders: Mutex<BTreeMap<String, UnboundedSender<Command>>>,
    /// Starts a session's task, unless the runtime has been dropped.
    spawn: Spawn,
    pub shutdown: Shutdown,
}

/// The receiving end, which outlives a runner that fails.
pub(crate) struct Mailbox {
    pub session: String,
    /// The latest that a command brought along.
    pub functions: Functions,
    incoming: UnboundedReceiver<Command>,
    peeked: Option<Command>,
}

impl Mailboxes {
    pub(crate) fn new(shutdown: Shutdown, spawn: Spawn) -> Self {
        Self { senders: Mutex::default(), spawn, shutdown }
    }

    pub fn count(&self) -> usize {
        self.senders.lock().len()
    }

    pub fn is_live(&self, session: &str) -> bool {
        self.senders.lock().contains_key(session)
    }

    pub fn live(&self) -> Vec<String> {
        self.senders.lock().keys().cloned().collect()
    }

    /// Stores a new session and its first message together, while its first model call is under way.
    pub fn create(
        &self,
        new: PendingSession,
        first: Option<Submission>,
        functions: Functions,
    ) -> Reply {
        let action = first.map_or(Action::Resume { unpark: false }, |it| Action::Submit(it.into()));
        self.send(&new.ids.id.clone(), action, functions, Some(Box::new(new)))
    }

    pub fn submit(&self, session: &str, submission: Submission, functions: Functions) -> Reply {
        self.send(session, Action::Submit(Box::new(submission)), functions, None)
    }

    /// Has a session go on with whatever is unfinished. `unpark` also revives one that has failed.
    pub fn resume(&self, session: &str, functions: Functions, unpark: bool) -> Reply {
        self.send(session, Action::Resume { unpark }, functions, None)
    }

    /// [`Self::resume`] for a caller that has no handle on the session.
    pub fn wake(&self, session: &str) -> Reply {
        self.resume(session, Vec::new(), false)
    }

    pub fn reload_settings(&self, session: &str, functions: Functions) -> Reply {
        self.send(session, Action::ReloadSettings, functions, None)
    }

    /// Ends the runner of a session that is being deleted, and the commands that it started.
    pub fn stop(&self, session: &str) -> Reply {
        self.send(session, Action::Stop, Vec::new(), None)
    }

    /// Resolves once `parent` has stored that `child` does not wait for an answer.
    pub async fn subagent_resumed(&self, parent: &str, child: &str) -> Result<(), Error> {
        match self.send(parent, Action::SubagentResumed(child.to_owned()), Vec::new(), None).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Sends a command that only a session in memory needs.
    pub(crate) fn notify(&self, session: &str, action: Action) {
        if let Some(sender) = self.senders.lock().get(session) {
            let _ =
                sender.send(Command { action, functions: Vec::new(), ack: oneshot::channel().0 });
        }
    }

    /// Removes a mailbox, unless a command has come meanwhile.
    pub(crate) fn remove_if_empty(&self, mailbox: &Mailbox) -> bool {
        let mut senders = self.senders.lock();
        mailbox.incoming.is_empty() && senders.remove(&mailbox.session).is_some()
    }

    /// Removes a mailbox, and refuses its commands.
    pub(crate) fn remove(&self, mailbox: &mut Mailbox, error: &Error) {
        self.senders.lock().remove(&mailbox.session);
        mailbox.refuse_all(error);
    }

    fn send(
        &self,
        session: &str,
        action: Action,
        functions: Functions,
        new: Option<Box<PendingSession>>,
    ) -> Reply {
        let (ack, answer) = oneshot::channel();
        let command = Command { action, functions, ack };
        let mut senders = self.senders.lock();
        if self.shutdown.closing.is_cancelled() {
            let _ = command.ack.send(Err(Error::closed()));
        } else if let Some(sender) = senders.get(session) {
            let _ = sender.send(command);
        } else {
            let (sender, incoming) = mpsc::unbounded_channel();
            // Loading goes on with an interrupted call at once, and needs the caller's functions for it.
            let functions = command.functions.clone();
            let mailbox =
                Mailbox { session: session.to_owned(), functions, incoming, peeked: Some(command) };
            if (self.spawn)(mailbox, new) {
                senders.insert(session.to_owned(), sender);
            }
        }
        answer.unwrap_or_else(|_| {
            let message = "the session was interrupted before it could confirm this; check its events, or \
                           repeat the request with its idempotency key";
            Err(Error::from_code(ErrorCode::Interrupted, message))
        })
    }
}

impl Mailbox {
    pub(crate) fn try_next(&mut self) -> Option<Command> {
        self.peeked.take().or_else(|| self.incoming.try_recv().ok())
    }

    /// Waits until [`Self::try_next`] has a command. Call it only after that has returned `None`. Cancel safe.
    pub(crate) async fn ready(&mut self) {
        self.peeked = self.incoming.recv().await;
    }

    pub(crate) fn refuse_all(&mut self, error: &Error) {
        while let Some(command) = self.try_next() {
            let _ = command.ack.send(Err(error.clone()));
        }
    }
}
