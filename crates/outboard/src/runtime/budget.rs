//! The money of a root session and its subagents, in nano-dollars. Every model call reserves its cost here first.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use outboard_engine::{Funds, Grant, Input, Quote, RequestId, TurnError};
use outboard_store::{Change, Write};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::now;
use super::runner::Runner;
use super::supervisor::Desk;

/// What a tree has spent and reserved.
#[derive(Default)]
pub(super) struct Ledger {
    sums: Mutex<Sums>,
    /// Held by the call whose turn it is, so that small ones can't keep a large one waiting.
    queue: tokio::sync::Mutex<()>,
    released: Notify,
}

#[derive(Default)]
struct Sums {
    spent: u64,
    reserved: u64,
}

/// A ledger, and the `limits.usd_per_session` to hold it to.
#[derive(Clone)]
pub(crate) struct Budget {
    ledger: Arc<Ledger>,
    limit: Option<u64>,
}

/// Money that is set aside for one call. Drop it only after the call's cost has been fed to the engine.
pub(crate) struct Reservation {
    ledger: Arc<Ledger>,
    grant: Grant,
}

/// Where the engine's own request stands with the budget.
#[derive(Default)]
pub(super) enum Funding {
    #[default]
    None,
    Asked(RequestId, BoxFuture<'static, Result<Reservation, TurnError>>),
    Held {
        _reservation: Reservation,
    },
}

impl Ledger {
    pub(super) fn spent(&self) -> u64 {
        self.sums.lock().spent
    }

    pub(super) fn spend(&self, cost: u64) {
        let mut sums = self.sums.lock();
        sums.spent = sums.spent.saturating_add(cost);
    }
}

impl Budget {
    /// Waits while the call could be paid for but for others that are under way.
    pub(crate) async fn reserve(self, quote: Quote) -> Result<Reservation, TurnError> {
        let Self { ledger, limit } = self;
        let Some(budget) = limit else {
            let grant = Grant { max_output: quote.max_output, cost: 0 };
            return Ok(Reservation { ledger, grant });
        };
        let _first = ledger.queue.lock().await;
        loop {
            let released = ledger.released.notified();
            {
                let mut sums = ledger.sums.lock();
                let funds = Funds { budget, spent: sums.spent, reserved: sums.reserved };
                if let Some(grant) = quote.grant(funds)? {
                    sums.reserved += grant.cost;
                    return Ok(Reservation { ledger: ledger.clone(), grant });
                }
            }
            released.await;
        }
    }
}

impl Reservation {
    /// The output limit that it pays for.
    pub(crate) fn max_output(&self) -> u32 {
        self.grant.max_output
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.sums.lock().reserved -= self.grant.cost;
        self.ledger.released.notify_waiters();
    }
}

impl Funding {
    /// Waits for the budget's answer, for ever if it was not asked. Safe to drop and call again.
    pub(super) async fn answer(&mut self) -> Input {
        let Self::Asked(request, reserving) = self else { return pending().await };
        let (request, reserved) = (*request, reserving.await);
        let max_output = reserved.as_ref().map(Reservation::max_output).map_err(Clone::clone);
        *self = reserved.map_or(Self::None, |_reservation| Self::Held { _reservation });
        Input::Reserved { request, max_output }
    }
}

impl Runner {
    pub(super) fn budget(&self) -> Budget {
        Budget { ledger: self.tree.ledger.clone(), limit: self.settings.budget() }
    }

    /// Counts the model calls that end with this runner.
    pub(super) fn hang_up(&mut self, desk: &Desk) {
        self.leave_harness(desk);
        self.guide = None;
        self.hear_callers(desk);
        let spent = self.engine.usage().cost;
        self.journal.add(&mut self.engine.hang_up(now()));
        self.tree.ledger.spend(self.engine.usage().cost - spent);
    }

    /// A subagent that is being deleted takes no more records, so its last call goes straight on its root's bill.
    pub(super) async fn bill_root(&mut self, desk: &Desk) {
        self.hang_up(desk);
        let amounts = self.summary.grow(&self.engine);
        if !amounts.is_empty() {
            let count = Change::AddTotals { session: self.seat.root.clone(), amounts };
            // The root may be going too.
            let _ = self.backend.store.write(Write::new(vec![count])).await;
        }
    }

    pub(super) fn reserve(&mut self, id: RequestId, mut quote: Quote) {
        // Its subagents are done by the time that a root calls its model.
        quote.shares &= self.seat.parent.is_some();
        self.funding = Funding::Asked(id, Box::pin(self.budget().reserve(quote)));
    }
}
