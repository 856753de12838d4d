//! A session's task. A runner that fails is dropped, and the next is loaded from the store.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use outboard_api::{Error, ErrorCode};
use outboard_store::{self as store, Change, Status};
use tracing::Instrument;

use crate::hooks::{Hooks, panic_message};
use crate::mailbox::{Mailbox, Mailboxes};
use crate::runner::{MAX_PANICS, Runner};
use crate::stored::{from_store, is_transient};
use crate::{AgentLoader, DropGuard, ModelClient, PendingSession, Runtime, SessionStore, Shutdown};
use crate::{admission::parked, journal::FailedWrite, tree::Tree};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Makes a runtime. It runs nothing until a session gets a command.
pub fn start(
    store: Arc<SessionStore>,
    shutdown: Shutdown,
    models: Arc<dyn ModelClient>,
    agents: Arc<dyn AgentLoader>,
    hooks: Arc<Hooks>,
) -> Arc<Runtime> {
    Arc::new_cyclic(|runtime: &Weak<Runtime>| {
        let runtime = runtime.clone();
        let spawn = move |mailbox, new| {
            runtime.upgrade().map(|it| SessionTask::spawn(it, mailbox, new)).is_some()
        };
        let mailboxes = Arc::new(Mailboxes::new(shutdown, Box::new(spawn)));
        Runtime { store, mailboxes, models, agents, hooks, trees: Default::default() }
    })
}

/// What outlives a runner that fails.
struct SessionTask {
    runtime: Arc<Runtime>,
    mailbox: Mailbox,
    /// A panic that the journal does not know of yet.
    panic: Option<String>,
    /// Going on without it would mean asking the model again, at each try.
    failed_write: Option<FailedWrite>,
    /// Keeps the boot that a dropped runner's calls were started on, for the next to send them to.
    awake: Vec<DropGuard>,
    /// Keeps a dropped runner's functions for a subagent that is loaded before its root.
    _tree: Option<Arc<Tree>>,
}

impl SessionTask {
    fn spawn(runtime: Arc<Runtime>, mailbox: Mailbox, new: Option<Box<PendingSession>>) {
        let span = tracing::info_span!(parent: None, "session", id = %mailbox.session);
        let tasks = runtime.mailboxes.shutdown.tasks.clone();
        let (panic, failed_write, awake, _tree) = Default::default();
        let mut task = Self { runtime, mailbox, panic, failed_write, awake, _tree };
        let work = async move {
            let Err(error) = task.supervise(new).await else { return };
            task.runtime.mailboxes.remove(&mut task.mailbox, &error);
            let (feeds, session) = (&task.runtime.store.feeds, &task.mailbox.session);
            // Whoever goes on with the session writes to the store. Otherwise nothing more will come.
            match error.error_code() {
                ErrorCode::Closing | ErrorCode::Owned | ErrorCode::NodeGone => feeds.reset(session),
                _ => feeds.fail(session, &error),
            }
        };
        tasks.spawn(work.instrument(span));
    }

    /// Returns `Ok` once the session has nothing to do and its mailbox is removed.
    async fn supervise(&mut self, mut new: Option<Box<PendingSession>>) -> Result<(), Error> {
        let (mut pause, mut panics) = (FIRST_PAUSE, 0);
        let pausing = self.runtime.mailboxes.shutdown.pausing.clone();
        loop {
            match AssertUnwindSafe(self.run_once(new.take())).catch_unwind().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) if pausing.is_cancelled() || !is_transient(&error) => {
                    return Err(error);
                }
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot store the session's progress; trying again in {pause:?}");
                    self.runtime.store.stats.lock().store_failures += 1;
                    self.mailbox.refuse_all(&error);
                    // A new command ends the pause, so that it gets a prompt answer.
                    let command = pausing.run_until_cancelled(self.mailbox.ready());
                    let _ = tokio::time::timeout(pause, command).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                Err(payload) => {
                    let message = panic_message(&*payload);
                    tracing::error!(panic = message, "the session panicked, which ends its turn");
                    self.runtime.store.stats.lock().panics += 1;
                    // A panic before the last one was journaled means that loading itself panics.
                    panics = if self.panic.replace(message).is_some() { panics + 1 } else { 1 };
                    // The dropped runner may have left a write on its way.
                    let _ = self.runtime.store.write(None, Vec::new()).await;
                    if panics == MAX_PANICS {
                        let parking = park(&self.runtime.store, &self.mailbox.session);
                        return Err(Box::pin(parking).await.err().unwrap_or_else(parked));
                    }
                }
            }
        }
    }

    async fn run_once(&mut self, new: Option<Box<PendingSession>>) -> Result<(), Error> {
        if let Some(failed) = self.failed_write.take() {
            Box::pin(self.retry(failed)).await?;
        }
        let mut runner = match new {
            Some(session) => Runner::create(&self.runtime, &self.mailbox, session),
            None => Box::pin(Runner::load(&self.runtime, &self.mailbox, &mut self.panic)).await?,
        };
        let outcome = runner.run(&mut self.mailbox).await;
        self.failed_write = runner.state.journal.failed.take();
        self.awake.extend(runner.calls.take_guards());
        self._tree = Some(runner.state.tree.clone());
        outcome
    }

    async fn retry(&mut self, failed: FailedWrite) -> Result<(), Error> {
        match self.runtime.store.rows.write(failed.write.clone()).await {
            Ok(()) => failed.committed(),
            Err(error @ (store::Error::Full | store::Error::Database(_))) => {
                self.failed_write = Some(failed);
                return Err(from_store(error));
            }
            Err(_) => {}
        }
        Ok(())
    }
}

async fn park(store: &SessionStore, session: &str) -> Result<(), Error> {
    let row = store.session(session).await?;
    let lease = store.rows.claim(&row.sandbox).await.map_err(from_store)?;
    let park = Change::SetStatus { session: row.id, status: Status::Failed, summary: row.summary };
    store.write(Some(lease), vec![park]).await
}
