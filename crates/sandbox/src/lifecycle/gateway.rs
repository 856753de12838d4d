use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::link::{Gateway, Tunnel};

const MAX_WAITING: usize = 32;

/// Connections to the guest's gateway port that have not been accepted yet.
#[derive(Default)]
pub(crate) struct Backlog {
    waiting: Mutex<VecDeque<Tunnel>>,
    arrived: Notify,
}

impl Backlog {
    /// The sink for a new link. Connections that came over the previous one are dropped.
    pub(super) fn sink(self: &Arc<Self>) -> Gateway {
        self.waiting.lock().clear();
        let backlog = self.clone();
        Arc::new(move |tunnel| {
            let mut waiting = backlog.waiting.lock();
            if waiting.len() < MAX_WAITING {
                waiting.push_back(tunnel);
                backlog.arrived.notify_one();
            }
        })
    }

    pub(crate) async fn next(&self) -> Tunnel {
        loop {
            if let Some(tunnel) = self.waiting.lock().pop_front() {
                return tunnel;
            }
            self.arrived.notified().await;
        }
    }
}
