//! Lists of sessions that are kept up to date.
//!
//! One task reads them all, each only after a write that may have changed it, and those with the
//! same filter share the read. The task rests four times as long as it works.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use outboard_runtime::{DropGuard, SessionStore, Shutdown};
use outboard_store::{ChangeQueue, ChangedIds, SessionQuery, SessionRow};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::{query_of, read};
use crate::{Error, Page, SessionFilter, SessionInfo, info::last_turn};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// A read may have been slow only because the database was unreachable.
const LONGEST_REST: Duration = Duration::from_secs(10);
/// How long this backend's writes gather before lists and other nodes learn of them.
const GATHER: Duration = Duration::from_millis(200);

/// Yields a list of sessions, and then that list whenever it has changed, twice a second at most.
///
/// It costs nothing while nothing changes. One that is read slowly skips to the newest list.
pub struct SessionsFollower {
    all: Arc<LiveLists>,
    /// Keeps the backend alive.
    _owner: DropGuard,
    list: Arc<LiveList>,
    readings: watch::Receiver<Reading>,
    /// The last that was yielded, or the first if that is still to be.
    last: Reading,
    has_yielded: bool,
}

#[derive(Default)]
pub(crate) struct LiveLists {
    shutdown: Shutdown,
    lists: Mutex<HashMap<SessionQuery, Weak<LiveList>>>,
    /// What any backend has written.
    pub changed: Arc<ChangeQueue>,
    /// Notified when a list is marked as stale.
    marked: Notify,
    /// How often a list has been read again.
    pub rereads: AtomicU64,
}

struct LiveList {
    query: SessionQuery,
    readings: watch::Sender<Reading>,
    is_stale: AtomicBool,
}

#[derive(Clone)]
struct Reading {
    began: Instant,
    page: Arc<Page<SessionInfo>>,
}

impl SessionsFollower {
    pub(crate) async fn new(
        all: &Arc<LiveLists>,
        store: &SessionStore,
        _owner: DropGuard,
        filter: SessionFilter,
    ) -> Result<Self, Error> {
        let query = query_of(filter)?;
        let first = Reading::take(store, &query).await?;
        let mut lists = all.lists.lock();
        let list = lists.get(&query).and_then(Weak::upgrade).unwrap_or_else(|| {
            let readings = watch::Sender::new(first.clone());
            Arc::new(LiveList { query: query.clone(), readings, is_stale: false.into() })
        });
        lists.insert(query, Arc::downgrade(&list));
        let readings = list.readings.subscribe();
        // A write may have come between the read and now.
        all.mark(&list);
        Ok(Self { all: all.clone(), _owner, list, readings, last: first, has_yielded: false })
    }

    /// Waits for the next list. It fails once the backend closes.
    ///
    /// Dropping the future loses nothing, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<Arc<Page<SessionInfo>>, Error> {
        let mut is_new = !std::mem::replace(&mut self.has_yielded, true);
        while !is_new {
            let change =
                self.all.shutdown.pausing.run_until_cancelled(self.readings.changed()).await;
            change.and_then(Result::ok).ok_or_else(Error::closed)?;
            let reading = self.readings.borrow_and_update().clone();
            if reading.began >= self.last.began {
                is_new = reading.page != self.last.page;
                self.last = reading;
            }
        }
        Ok(self.last.page.clone())
    }
}

impl Drop for SessionsFollower {
    fn drop(&mut self) {
        let mut lists = self.all.lists.lock();
        if self.list.readings.receiver_count() == 1 {
            lists.remove(&self.list.query);
        }
    }
}

impl fmt::Debug for SessionsFollower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionsFollower").finish_non_exhaustive()
    }
}

impl Reading {
    async fn take(store: &SessionStore, query: &SessionQuery) -> Result<Self, Error> {
        Ok(Self { began: Instant::now(), page: Arc::new(read(store, query.clone()).await?) })
    }
}

impl LiveLists {
    /// Keeps the lists up to date until the backend closes.
    pub(crate) fn start(store: &Arc<SessionStore>, shutdown: &Shutdown) -> Arc<Self> {
        let all = Arc::new(Self { shutdown: shutdown.clone(), ..Self::default() });
        // The task does not hold the store, which may be dropped without being closed.
        let (lists, weak) = (all.clone(), Arc::downgrade(store));
        let (own, foreign) = (store.rows.own_writes().clone(), store.rows.foreign_writes());
        shutdown.spawn(async move {
            tokio::select! {
                () = lists.collect_writes(&weak, &own, foreign) => {}
                () = lists.keep_refreshing(&weak) => {}
            }
        });
        all
    }

    async fn collect_writes(
        &self,
        store: &Weak<SessionStore>,
        own: &ChangeQueue,
        mut foreign: watch::Receiver<()>,
    ) {
        loop {
            tokio::select! {
                changed = own.take() => {
                    store.upgrade().inspect(|store| store.placement.publish_writes(&changed));
                    self.changed.add(changed);
                }
                written = foreign.changed() => match written {
                    Ok(()) => self.changed.add(ChangedIds::everything()),
                    Err(_) => return,
                },
            }
            sleep(GATHER).await;
        }
    }

    async fn keep_refreshing(&self, store: &Weak<SessionStore>) {
        loop {
            let changed = tokio::select! {
                biased;
                changed = self.changed.take() => changed,
                () = self.marked.notified() => ChangedIds::default(),
            };
            let (began, Some(store)) = (Instant::now(), store.upgrade()) else { return };
            self.refresh(&store, changed).await;
            drop(store);
            sleep((began.elapsed() * 4).clamp(SHORTEST_REST, LONGEST_REST)).await;
        }
    }

    fn mark(&self, list: &LiveList) {
        list.is_stale.store(true, Relaxed);
        self.marked.notify_one();
    }

    async fn refresh(&self, store: &SessionStore, changed: ChangedIds) {
        let mut lists = Vec::new();
        self.lists.lock().retain(|_, list| list.upgrade().map(|list| lists.push(list)).is_some());
        if lists.is_empty() {
            return;
        }
        let written = Written::of(store, changed).await;
        for list in lists {
            let is_affected = written.as_ref().is_none_or(|written| written.may_change(&list));
            if list.is_stale.swap(false, Relaxed) || is_affected {
                self.rereads.fetch_add(1, Relaxed);
                match Reading::take(store, &list.query).await {
                    Ok(reading) => drop(list.readings.send_replace(reading)),
                    Err(_) => self.mark(&list),
                }
            }
        }
    }
}

/// The sessions that were written, as they are now.
struct Written {
    rows: Vec<(SessionRow, Option<&'static str>)>,
    deleted: BTreeSet<String>,
    /// Theirs too, since a session shows what the others in its tree have used.
    sandboxes: BTreeSet<String>,
}

impl Written {
    /// `None` if any list may have changed.
    async fn of(store: &SessionStore, changed: ChangedIds) -> Option<Self> {
        let ChangedIds { sessions, mut sandboxes, is_everything: false } = changed else {
            return None;
        };
        let (mut rows, mut deleted) = (Vec::new(), BTreeSet::new());
        for id in sessions {
            let Some(row) = store.rows.session(&id).await.ok()? else {
                deleted.insert(id);
                continue;
            };
            let reason = last_turn(&row).map(|last| last.reason.as_str());
            sandboxes.insert(row.sandbox.clone());
            rows.push((row, reason));
        }
        Some(Self { rows, deleted, sandboxes })
    }

    fn may_change(&self, list: &LiveList) -> bool {
        let (query, page) = (&list.query, list.readings.borrow().page.clone());
        let belongs = |(row, reason): &(SessionRow, Option<&'static str>)| {
            (query.parent.is_none() || query.parent == row.parent)
                && (!query.roots_only || row.parent.is_none())
                && query.status.is_none_or(|status| status == row.status)
                && (query.last_reason.is_none() || query.last_reason == *reason)
                && query.created_after.is_none_or(|time| row.created_at > time)
                && query.metadata.iter().all(|label| row.metadata.contains(label))
        };
        let is_written = |shown: &SessionInfo| {
            self.sandboxes.contains(&shown.sandbox.id) || self.deleted.contains(&shown.id)
        };
        self.rows.iter().any(belongs) || page.data.iter().any(is_written)
    }
}
