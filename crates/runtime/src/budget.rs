//! The money of a root session and its subagents, in nano-dollars. Every model call reserves its cost here first.

use std::sync::Arc;

use outboard_engine::{Funds, Grant, Quote, TurnError};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// What a tree has spent and reserved.
#[derive(Default)]
pub(crate) struct Ledger {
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
pub struct CostBudget {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) limit: Option<u64>,
}

/// Money that is set aside for one call. Drop it only after the call's cost has been fed to the engine.
pub struct Reservation {
    ledger: Arc<Ledger>,
    grant: Grant,
}

impl Ledger {
    pub(crate) fn spent(&self) -> u64 {
        self.sums.lock().spent
    }

    pub(crate) fn spend(&self, cost: u64) {
        let mut sums = self.sums.lock();
        sums.spent = sums.spent.saturating_add(cost);
    }
}

impl CostBudget {
    /// Waits while the call could be paid for but for others that are under way.
    pub async fn reserve(self, quote: Quote) -> Result<Reservation, TurnError> {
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
    pub fn max_output(&self) -> u32 {
        self.grant.max_output
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.sums.lock().reserved -= self.grant.cost;
        self.ledger.released.notify_waiters();
    }
}
