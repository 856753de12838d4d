//! Ends the runners of a lease that this backend lost, before it uses the sandbox under a later one.
//!
//! A backend that was paused may win a lease back while such a runner still has a command to send. The guest
//! would take it, and run it again if the holder in between has collected and released it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outboard_store::Lease;
use parking_lot::Mutex;
use tokio::sync::watch;

/// A lease's sandbox and number, and a serial number for each runner under it.
type Key = (String, u64, u64);

/// The leases under which runners are at work.
#[derive(Clone, Default)]
pub struct LeaseHolders(Arc<Mutex<BTreeMap<Key, watch::Sender<()>>>>);

/// A runner's, for as long as it lives.
pub(crate) struct LeaseHold {
    all: LeaseHolders,
    key: Key,
    superseded: watch::Receiver<()>,
}

impl LeaseHolders {
    pub(crate) fn hold(&self, lease: &Lease) -> LeaseHold {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let key = (lease.sandbox.clone(), lease.number, SERIAL.fetch_add(1, Relaxed));
        let superseded = self.0.lock().entry(key.clone()).or_default().subscribe();
        LeaseHold { all: self.clone(), key, superseded }
    }

    /// Resolves once no runner is left of any earlier lease on the same sandbox.
    pub async fn end_those_before(&self, lease: &Lease) {
        let earlier = (lease.sandbox.clone(), 0, 0)..(lease.sandbox.clone(), lease.number, 0);
        let ended: Vec<_> = self.0.lock().range(earlier).map(|(_, it)| it.clone()).collect();
        ended.iter().for_each(|runner| runner.send_replace(()));
        for runner in ended {
            runner.closed().await;
        }
    }
}

impl LeaseHold {
    /// Never resolves for a runner that has none.
    pub(crate) async fn superseded(hold: &mut Option<Box<Self>>) {
        match hold {
            Some(hold) => drop(hold.superseded.changed().await),
            None => std::future::pending().await,
        }
    }
}

impl Drop for LeaseHold {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_later_lease_waits_for_the_runners_of_earlier_ones_and_ends_no_others() {
        let all = LeaseHolders::default();
        let lease = |sandbox: &str, number| Lease { sandbox: sandbox.into(), number };
        let [mut stale, mut current, mut other] =
            [lease("a", 1), lease("a", 3), lease("b", 1)].map(|it| Some(Box::new(all.hold(&it))));
        let is_superseded = |hold: &mut _| LeaseHold::superseded(hold).now_or_never().is_some();

        let later = lease("a", 3);
        let mut ending = pin!(all.end_those_before(&later));
        assert!(ending.as_mut().now_or_never().is_none());
        assert_eq!([&mut stale, &mut current, &mut other].map(is_superseded), [true, false, false]);
        drop(stale);
        assert!(ending.now_or_never().is_some());
        drop((current, other));
        assert!(all.0.lock().is_empty());
    }
}
