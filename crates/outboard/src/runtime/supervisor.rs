//! Keeps one session going: a runner that fails is dropped, and the next is loaded from the store.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use outboard_sandbox::Awake;
use outboard_store::{self as store, Change, Status, Write};
use tracing::Instrument;

use super::journal::Unsaved;
use super::runner::Runner;
use super::runners::Mailbox;
use super::tree::Tree;
use super::{Birth, Mail};
use crate::backend::Backend;
use crate::error::from_store;
use crate::{Error, ErrorKind, Tool};

/// So many panics with no finished turn between them park a session.
pub(super) const MAX_PANICS: u32 = 3;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What outlives a runner that fails.
pub(super) struct Desk {
    pub backend: Arc<Backend>,
    pub session: String,
    pub mailbox: Mailbox,
    /// The functions that the caller's handle brought along.
    pub functions: Vec<Tool>,
    /// Mail that ended a pause, and is to be read first.
    pub held: Option<Mail>,
    /// A panic that the journal does not know of yet.
    pub panic: Option<String>,
    /// A write that failed. Going on without it would mean asking the model again, at each try.
    unsaved: Option<Unsaved>,
    /// Keeps the boot that a dropped runner's calls were started on, for the next to send them to.
    awake: Vec<Awake>,
    /// Keeps a dropped runner's functions for a subagent that is loaded before its root.
    _tree: Option<Arc<Tree>>,
}

pub(super) fn supervise(
    backend: Arc<Backend>,
    session: String,
    mailbox: Mailbox,
    birth: Option<Box<Birth>>,
) -> impl Future<Output = ()> {
    let span = tracing::info_span!(parent: None, "session", id = %session);
    let mut desk = Desk {
        backend,
        session,
        mailbox,
        functions: Vec::new(),
        held: None,
        panic: None,
        unsaved: None,
        awake: Vec::new(),
        _tree: None,
    };
    let supervised = async move {
        if let Err(error) = desk.keep_going(birth).await {
            desk.held.take().into_iter().for_each(|mail| mail.refuse(&error));
            desk.backend.runners.abandon(&desk.session, &mut desk.mailbox, &error);
            // Whoever goes on with the session writes to the store. Otherwise nothing more will come.
            match error.code() {
                "closing" | "owned" | "node_gone" => desk.backend.feeds.reset(&desk.session),
                _ => desk.backend.feeds.fail(&desk.session, &error),
            }
        }
    };
    supervised.instrument(span)
}

impl Desk {
    /// Returns `Ok` once the session is at rest and off the list of runners.
    async fn keep_going(&mut self, mut birth: Option<Box<Birth>>) -> Result<(), Error> {
        let (mut pause, mut panics) = (FIRST_PAUSE, 0);
        // Loading goes on with an interrupted call at once, and needs the caller's functions for it.
        self.held = self.mailbox.incoming.try_recv().ok();
        self.functions = self.held.as_ref().map(Mail::functions).unwrap_or_default().to_vec();
        loop {
            let attempt = async {
                Box::pin(self.store_unsaved()).await?;
                let mut runner = match birth.take() {
                    Some(birth) => Runner::create(self, birth),
                    None => Box::pin(Runner::load(self)).await?,
                };
                let outcome = runner.run(self).await;
                self.unsaved = runner.journal.take_unsaved();
                self.awake.extend(runner.calls.open.values_mut().filter_map(|it| it.awake.take()));
                self._tree = Some(runner.tree.clone());
                outcome
            };
            match AssertUnwindSafe(attempt).catch_unwind().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) if self.backend.pausing.is_cancelled() || !is_passing(&error) => {
                    return Err(error);
                }
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot store the session's progress; trying again in {pause:?}");
                    self.backend.stats.lock().store_failures += 1;
                    self.wait_out(&error, pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                Err(payload) => {
                    let message = text_of(&*payload);
                    tracing::error!(panic = message, "the session panicked, which ends its turn");
                    self.backend.stats.lock().panics += 1;
                    // A panic before the last one was journaled means that loading itself panics.
                    panics = if self.panic.replace(message).is_some() { panics + 1 } else { 1 };
                    // The dropped runner may have left a write on its way.
                    let _ = self.backend.store.write(Write::default()).await;
                    if panics == MAX_PANICS {
                        return Err(Box::pin(self.park()).await.err().unwrap_or_else(parked));
                    }
                }
            }
        }
    }

    async fn store_unsaved(&mut self) -> Result<(), Error> {
        let Some(unsaved) = self.unsaved.take() else { return Ok(()) };
        match self.backend.store.write(unsaved.write.clone()).await {
            Ok(()) => unsaved.stored(),
            Err(error @ (store::Error::Full | store::Error::Database(_))) => {
                self.unsaved = Some(unsaved);
                return Err(from_store(error));
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Refuses the mail so far, then waits. New mail ends the wait, so that it gets a prompt answer.
    async fn wait_out(&mut self, error: &Error, pause: Duration) {
        let waiting = std::iter::from_fn(|| self.mailbox.incoming.try_recv().ok());
        self.held.take().into_iter().chain(waiting).for_each(|mail| mail.refuse(error));
        let mail = self.backend.pausing.run_until_cancelled(self.mailbox.incoming.recv());
        self.held = tokio::time::timeout(pause, mail).await.ok().flatten().flatten();
    }

    async fn park(&self) -> Result<(), Error> {
        let row = self.backend.row(&self.session).await?;
        let lease = self.backend.store.claim(&row.sandbox).await.map_err(from_store)?;
        let park =
            Change::SetStatus { session: row.id, status: Status::Failed, summary: row.summary };
        self.backend.store.write(Write::fenced(lease, vec![park])).await.map_err(from_store)
    }
}

pub(super) fn parked() -> Error {
    let message = "the session kept panicking and is parked; see the backend's log, then resume it";
    Error::conflict("session_failed", message)
}

pub(super) fn is_passing(error: &Error) -> bool {
    match error.code() {
        "exists" => true,
        "node_gone" => false,
        _ => matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::Unavailable),
    }
}

fn text_of(payload: &(dyn Any + Send)) -> String {
    let text = payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").chars().take(500).collect()
}
