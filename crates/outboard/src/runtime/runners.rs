use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::mail::Ack;
use super::{Birth, Mail, Post, supervisor};
use crate::backend::Backend;
use crate::{Error, ErrorKind, Tool};

/// The mailboxes of the sessions that are in memory.
///
/// Mail is sent under the same lock under which a runner leaves, so none is ever stranded.
#[derive(Default)]
pub(crate) struct Runners(Mutex<HashMap<String, UnboundedSender<Mail>>>);

/// A runner's own end of its mailbox.
pub(super) struct Mailbox {
    pub incoming: UnboundedReceiver<Mail>,
    pub address: UnboundedSender<Mail>,
}

impl Runners {
    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(crate) fn is_live(&self, session: &str) -> bool {
        self.0.lock().contains_key(session)
    }

    pub(crate) fn live(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Sends mail that only a session in memory needs.
    pub(super) fn tell(&self, session: &str, mail: Mail) {
        if let Some(address) = self.0.lock().get(session) {
            let _ = address.send(mail);
        }
    }

    /// Takes a runner off the list, unless mail has come meanwhile.
    pub(super) fn leave(&self, session: &str, mailbox: &Mailbox) -> bool {
        let mut runners = self.0.lock();
        mailbox.incoming.is_empty() && runners.remove(session).is_some()
    }

    /// Takes a runner off the list, and refuses its mail.
    pub(super) fn abandon(&self, session: &str, mailbox: &mut Mailbox, error: &Error) {
        self.0.lock().remove(session);
        while let Ok(mail) = mailbox.incoming.try_recv() {
            mail.refuse(error);
        }
    }
}

/// Each of these sends its mail at once; the future only waits for the answer.
impl Backend {
    pub(crate) fn post(
        self: &Arc<Self>,
        session: &str,
        post: Post,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.mail(session, None, |ack| Mail::Post(Box::new(post), ack))
    }

    pub(crate) fn resume(
        self: &Arc<Self>,
        session: &str,
        functions: Vec<Tool>,
        unpark: bool,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.mail(session, None, move |ack| Mail::Resume { functions, unpark, ack })
    }

    /// Stores a new session and its first message together, while its first model call is under way.
    pub(crate) fn begin(
        self: &Arc<Self>,
        birth: Birth,
        message: Option<Post>,
        functions: Vec<Tool>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let session = birth.seat.id.clone();
        self.mail(&session, Some(Box::new(birth)), move |ack| match message {
            Some(post) => Mail::Post(Box::new(Post { functions, ..post }), ack),
            None => Mail::Resume { functions, unpark: false, ack },
        })
    }

    pub(crate) fn mail<F: FnOnce(Ack) -> Mail>(
        self: &Arc<Self>,
        session: &str,
        birth: Option<Box<Birth>>,
        mail: F,
    ) -> impl Future<Output = Result<(), Error>> + use<F> {
        let (ack, answer) = oneshot::channel();
        let mut runners = self.runners.0.lock();
        if self.closing.is_cancelled() {
            let _ = ack.send(Err(Error::closed()));
        } else if let Some(address) = runners.get(session) {
            let _ = address.send(mail(ack));
        } else {
            let (address, incoming) = mpsc::unbounded_channel();
            let _ = address.send(mail(ack));
            runners.insert(session.to_owned(), address.clone());
            let mailbox = Mailbox { incoming, address };
            self.tasks.spawn(supervisor::supervise(
                self.clone(),
                session.to_owned(),
                mailbox,
                birth,
            ));
        }
        async {
            answer.await.unwrap_or_else(|_| {
                let message = "the session was interrupted before it could confirm this; check its events, or \
                               repeat the request with its idempotency key";
                Err(Error::new(ErrorKind::Unavailable, "interrupted", message))
            })
        }
    }
}
