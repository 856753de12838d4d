//! The HTTP proxy through which a sandbox reaches the outside, under its `network` setting.

mod address;
mod backend_proxy;
mod dial;
#[cfg(test)]
mod fuzz;
mod lookup;
mod policy;
mod proxy;

use std::collections::VecDeque;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;

pub use self::backend_proxy::BackendProxy;
use self::lookup::Lookups;
pub(crate) use self::policy::{Policy, Rule};

const REMEMBERED_REFUSALS: usize = 5;

/// One sandbox's proxy.
#[derive(Clone, Default)]
pub(crate) struct Egress {
    pub policy: Arc<Policy>,
    /// Let through whatever the policy says.
    trusted: Option<Rule>,
    upstream: Option<Arc<Matcher>>,
    lookups: Lookups,
    refusals: Arc<Mutex<Refusals>>,
}

#[derive(Default)]
struct Refusals {
    count: u64,
    /// Different reasons, each with the count at its last time.
    latest: VecDeque<(u64, String)>,
}

impl Egress {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy: Arc::new(policy), ..Self::default() }
    }

    /// Sets the proxy that the backend itself has to use.
    pub(crate) fn with_upstream(self, upstream: Matcher) -> Self {
        Self { upstream: Some(Arc::new(upstream)), ..self }
    }

    pub(crate) fn refusal_count(&self) -> u64 {
        self.refusals.lock().count
    }

    /// The last few reasons given since [`Self::refusal_count`] was `count`.
    pub(crate) fn refusals_since(&self, count: u64) -> Vec<String> {
        let latest = &self.refusals.lock().latest;
        latest.iter().filter(|(at, _)| *at > count).map(|(_, reason)| reason.clone()).collect()
    }

    fn record_refusal(&self, reason: &str) {
        tracing::debug!(reason, "refused a sandbox's connection");
        let refusals = &mut *self.refusals.lock();
        refusals.count += 1;
        refusals.latest.retain(|(_, other)| other != reason);
        refusals.latest.push_back((refusals.count, reason.to_owned()));
        if refusals.latest.len() > REMEMBERED_REFUSALS {
            refusals.latest.pop_front();
        }
    }
}
