//! The two ways to get a runner: from nothing, and from the store.

use std::sync::Arc;

use outboard_engine::{self as engine, Engine, InboxItem, Input, Observation, Setup};
use outboard_store::{Change, Entry, InboxRow, Lease, LoadedSession, SessionRow, Status};

use super::journal::{Journal, Waiter};
use super::runner::Runner;
use super::supervisor::{Desk, MAX_PANICS};
use super::tree::Used;
use super::{Summary, now, parse_record};
use crate::Error;
use crate::agent::Settings;
use crate::error::from_store;
use crate::idempotency::Ticket;

/// Journals larger than this are replayed off the async threads.
const REPLAY_INLINE: usize = 256 << 10;

/// Where a session stands among others.
#[derive(Debug, Clone)]
pub(crate) struct Seat {
    pub id: String,
    pub parent: Option<String>,
    pub root: String,
    pub sandbox: String,
}

/// A root session that is not stored yet.
pub(crate) struct Birth {
    pub seat: Seat,
    pub settings: Arc<Settings>,
    pub setup: Setup,
    pub lease: Lease,
    /// The rows to store with its first entries.
    pub changes: Vec<Change>,
    pub ticket: Option<Ticket>,
    /// What was left out of it, for the user and the model to hear first.
    pub warnings: Vec<Observation>,
}

impl Seat {
    pub(crate) fn of(row: &SessionRow) -> Self {
        let (id, parent) = (row.id.clone(), row.parent.clone());
        Self { id, parent, root: row.root.clone(), sandbox: row.sandbox.clone() }
    }
}

impl Runner {
    pub(super) fn create(desk: &Desk, birth: Box<Birth>) -> Box<Self> {
        let Birth { seat, settings, setup, lease, changes, ticket, warnings } = *birth;
        let (engine, mut output) = settings.begin(&seat.id, setup);
        let mut journal = Journal::new(seat.id.clone(), lease, 0, changes);
        journal.add(&mut output);
        ticket.into_iter().for_each(|_ticket| journal.then(Waiter::Key { _ticket }));
        let tree = desk.backend.trees.join(&seat.root, Used::default());
        let mut runner = Self::new(desk, seat, settings, engine, journal, Summary::default(), tree);
        warnings.into_iter().for_each(|warning| runner.feed(desk, Input::Observed(warning)));
        runner
    }

    pub(super) async fn load(desk: &mut Desk) -> Result<Box<Self>, Error> {
        let store = &desk.backend.store;
        let LoadedSession { row, settings, entries, inbox, lease } = loop {
            let loaded = store.load(&desk.session).await.map_err(from_store)?;
            match loaded.filter(|loaded| loaded.row.status != Status::Deleting) {
                None => return Err(Error::not_found("session", &desk.session)),
                Some(loaded)
                    if loaded.row.status == Status::Running
                        && desk.backend.pausing.is_cancelled() =>
                {
                    return Err(Error::closed());
                }
                Some(loaded) if loaded.lease.is_some() => break loaded,
                // The last holder may have written more before it lost the lease, so read again.
                Some(loaded) => {
                    drop(desk.backend.claim(&loaded.row.sandbox).await.map_err(from_store)?)
                }
            }
        };
        // Another process, or a write whose answer was lost, may have added what followers missed.
        desk.backend.feeds.reset_until(&desk.session, row.head);

        let (seat, summary) = (Seat::of(&row), Summary::read(&desk.backend, &row).await?);
        let tree = match desk.backend.trees.find(&seat.root) {
            Some(tree) => tree,
            None if row.parent.is_none() => {
                desk.backend.trees.join(&seat.root, summary.used_by_tree(&row))
            }
            None => {
                let root = desk.backend.row(&seat.root).await?;
                let used = Summary::read(&desk.backend, &root).await?.used_by_tree(&root);
                desk.backend.trees.join(&seat.root, used)
            }
        };
        let settings = Arc::new(Settings::parse(&settings)?);
        let mut engine = replay(settings.for_engine(&seat.id), entries).await?;
        desk.backend.providers.learn_window(engine.model()).await;
        let lease = lease.expect("the loop above ends only with a lease");
        let mut journal = Journal::new(seat.id.clone(), lease, row.head, Vec::new());
        if summary.version == 0 && summary.inherited.is_some() {
            journal.add(&mut engine.mark_as_fork(now(), summary.totals()));
        }
        let mut runner = Self::new(desk, seat, settings, engine, journal, summary, tree);
        let inbox = inbox.into_iter().map(parse_item).collect::<Result<Vec<_>, _>>()?;
        runner.queued =
            inbox.iter().map(|item| (item.id.clone(), super::post::weight(item))).collect();

        let mut parked = row.status == Status::Failed;
        if let Some(panic) = &desk.panic {
            runner.summary.panics += 1;
            parked |= runner.summary.panics >= MAX_PANICS;
            runner.journal.touch();
            runner.feed(
                desk,
                Input::Fail {
                    code: "panic".into(),
                    message: format!("the turn panicked: {panic}"),
                },
            );
        }
        if parked {
            runner.parked = Some(inbox);
        } else {
            // Stored first, so that a panic in what follows counts as another.
            runner.settle(desk).await?;
            desk.panic = None;
            runner.feed(desk, Input::Resume { inbox });
        }
        desk.panic = None;
        Ok(runner)
    }
}

/// The engine that a stretch of journal leads to.
pub(crate) async fn replay(
    settings: engine::Settings,
    entries: Vec<Entry>,
) -> Result<Engine, Error> {
    let bytes: usize = entries.iter().map(|entry| entry.body.len()).sum();
    let fold = move || {
        let mut failure = None;
        let records = entries
            .into_iter()
            .map_while(|entry| parse_record(&entry.body).map_err(|e| failure = Some(e)).ok());
        let engine =
            Engine::load(settings, records).map_err(|cause| Error::damaged("journal", cause));
        failure.map_or(engine, Err)
    };
    if bytes <= REPLAY_INLINE {
        return fold();
    }
    match tokio::task::spawn_blocking(fold).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(engine) => engine,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::closed()),
    }
}

pub(super) fn parse_item(row: InboxRow) -> Result<InboxItem, Error> {
    let body = serde_json::from_str(&row.body).map_err(|cause| Error::damaged("inbox", cause))?;
    Ok(InboxItem { id: row.id, body })
}
