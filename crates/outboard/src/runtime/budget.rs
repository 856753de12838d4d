use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

type Trees = Arc<Mutex<HashMap<String, Weak<Budget>>>>;

/// What each tree of sessions with a runner has spent, so that all of them count against one limit.
#[derive(Default)]
pub(crate) struct Budgets(Trees);

pub(super) struct Budget {
    nano_dollars: AtomicU64,
    root: String,
    trees: Trees,
}

impl Budgets {
    pub(super) fn find(&self, root: &str) -> Option<Arc<Budget>> {
        self.0.lock().get(root)?.upgrade()
    }

    pub(super) fn join(&self, root: &str, stored: u64) -> Arc<Budget> {
        let mut trees = self.0.lock();
        trees.get(root).and_then(Weak::upgrade).unwrap_or_else(|| {
            let budget = Arc::new(Budget {
                nano_dollars: stored.into(),
                root: root.into(),
                trees: self.0.clone(),
            });
            trees.insert(root.to_owned(), Arc::downgrade(&budget));
            budget
        })
    }
}

impl Budget {
    pub(super) fn spent(&self) -> u64 {
        self.nano_dollars.load(Relaxed)
    }

    pub(super) fn spend(&self, nano_dollars: u64) {
        self.nano_dollars.fetch_add(nano_dollars, Relaxed);
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        let mut trees = self.trees.lock();
        if trees.get(&self.root).is_some_and(|budget| budget.strong_count() == 0) {
            trees.remove(&self.root);
        }
    }
}
