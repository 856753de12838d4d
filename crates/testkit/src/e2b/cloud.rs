//! What the stand-in knows: its sandboxes, and what a test has arranged or will ask about.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Fault, machine::Machine};

#[derive(Default)]
pub(super) struct Cloud {
    machines: Mutex<Vec<Arc<Machine>>>,
    pub(super) counts: watch::Sender<BTreeMap<String, usize>>,
    pub(super) refusals: Mutex<Vec<String>>,
    pub(super) faults: Mutex<BTreeMap<&'static str, VecDeque<Fault>>>,
    /// By `Idempotency-Key`, the machine that a create made.
    pub(super) created: Mutex<BTreeMap<String, Arc<Machine>>>,
    pub(super) quota: Mutex<Option<usize>>,
}

impl Cloud {
    pub(super) fn machines(&self) -> Vec<Arc<Machine>> {
        self.machines.lock().clone()
    }

    pub(super) fn machine(&self, id: &str) -> Option<Arc<Machine>> {
        self.machines.lock().iter().find(|machine| machine.id == id).cloned()
    }

    /// Adds a machine, and ends each of its lifetimes on time.
    pub(super) fn add(self: &Arc<Self>, machine: Arc<Machine>) {
        self.machines.lock().push(machine.clone());
        let cloud = self.clone();
        tokio::spawn(async move {
            while machine.lifetime_ends().await {
                cloud.expire(&machine).await;
            }
        });
    }

    pub(super) async fn expire(&self, machine: &Machine) {
        if machine.request["autoPause"] == true {
            machine.pause(machine.request["autoPauseMemory"] != false).await;
        } else {
            self.remove(&machine.id);
        }
    }

    pub(super) fn remove(&self, id: &str) {
        self.machines
            .lock()
            .extract_if(.., |machine| machine.id == id)
            .for_each(|machine| machine.destroy());
    }

    pub(super) fn is_full(&self) -> bool {
        let running = self.machines.lock().iter().filter(|machine| !machine.is_paused()).count();
        self.quota.lock().is_some_and(|quota| running >= quota)
    }

    pub(super) fn count(&self, operation: &str) {
        self.counts.send_modify(|counts| *counts.entry(operation.to_owned()).or_default() += 1);
    }

    /// Notes a client's mistake, and hands the reason back for the answer.
    pub(super) fn refuse(&self, reason: impl ToString) -> String {
        let reason = reason.to_string();
        self.refusals.lock().push(reason.clone());
        reason
    }
}
