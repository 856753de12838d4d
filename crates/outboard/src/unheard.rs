//! Warnings about sandboxes that have no session, and so no events to carry them.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::Outboard;

const MOST_PER_SANDBOX: usize = 8;

#[derive(Default)]
pub(crate) struct UnheardWarnings(Mutex<HashMap<String, Vec<String>>>);

impl UnheardWarnings {
    pub(crate) fn add(&self, sandbox: &str, message: &str) {
        let mut all = self.0.lock();
        let kept = all.entry(sandbox.to_owned()).or_default();
        kept.retain(|earlier| earlier != message);
        kept.push(message.to_owned());
        kept.drain(..kept.len().saturating_sub(MOST_PER_SANDBOX));
    }

    pub(crate) fn take(&self, sandbox: &str) -> Vec<String> {
        self.0.lock().remove(sandbox).unwrap_or_default()
    }
}

impl Outboard {
    /// Adds to a command's `notes` the warnings that this backend has had about its sandbox since the last call.
    ///
    /// Only a sandbox without a session has any: a session's become `warning` events.
    pub fn add_sandbox_warnings(&self, sandbox: &str, notes: &mut Vec<String>) {
        let mut warnings = self.0.unheard_warnings.take(sandbox);
        warnings.retain(|warning| !notes.contains(warning));
        notes.append(&mut warnings);
    }
}
