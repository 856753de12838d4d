//! Holding a response until the test lets it go.

use std::time::Duration;

use tokio::sync::watch;

/// How long a test waits for an event before it fails. Generous, since the machine may be loaded.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

/// Holds every response that names it in [`Answer::hold`](crate::Answer::hold). It starts closed; clones are one gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    open: bool,
    arrivals: usize,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets held responses go on, and later ones through.
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// Waits until a response has come to the gate.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Waits until `count` responses in all have come to the gate.
    pub async fn reached_by(&self, count: usize) {
        let mut state = self.0.subscribe();
        let reached =
            tokio::time::timeout(TIMEOUT, state.wait_for(|state| state.arrivals >= count))
                .await
                .is_ok();
        assert!(reached, "only {} of {count} responses came to the gate", self.0.borrow().arrivals);
    }

    pub(crate) async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        // This can't fail while `self` holds the sender.
        let _ = self.0.subscribe().wait_for(|state| state.open).await;
    }
}
