use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Tool;

type Registry = Arc<Mutex<HashMap<String, Weak<Tree>>>>;

/// What a root session and its subagents share, for as long as one of them is in memory.
#[derive(Default)]
pub(crate) struct Trees(Registry, Mutex<HashMap<String, Vec<Tool>>>);

pub(crate) struct Tree {
    nano_dollars: AtomicU64,
    /// Those that a handle on any of them last brought along.
    functions: Mutex<Vec<Tool>>,
    root: String,
    trees: Registry,
}

impl Trees {
    pub(super) fn find(&self, root: &str) -> Option<Arc<Tree>> {
        self.0.lock().get(root)?.upgrade()
    }

    pub(super) fn join(&self, root: &str, stored: u64) -> Arc<Tree> {
        let mut trees = self.0.lock();
        trees.get(root).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tree = Arc::new(Tree {
                nano_dollars: stored.into(),
                functions: Mutex::new(self.1.lock().get(root).cloned().unwrap_or_default()),
                root: root.into(),
                trees: self.0.clone(),
            });
            trees.insert(root.to_owned(), Arc::downgrade(&tree));
            tree
        })
    }

    /// Keeps a tree's functions for its next runners, or forgets them. A handle on a subagent has none.
    pub(crate) fn keep_functions(&self, root: &str, tree: Option<&Tree>) {
        match tree.map(|tree| tree.functions.lock().clone()).filter(|tools| !tools.is_empty()) {
            Some(functions) => self.1.lock().insert(root.to_owned(), functions),
            None => self.1.lock().remove(root),
        };
    }
}

impl Tree {
    pub(super) fn adopt(&self, functions: &[Tool]) {
        if !functions.is_empty() {
            *self.functions.lock() = functions.to_vec();
        }
    }

    pub(super) fn function(&self, name: &str) -> Option<Tool> {
        self.functions.lock().iter().find(|tool| tool.spec.name == name).cloned()
    }

    pub(super) fn spent(&self) -> u64 {
        self.nano_dollars.load(Relaxed)
    }

    pub(super) fn spend(&self, nano_dollars: u64) {
        self.nano_dollars.fetch_add(nano_dollars, Relaxed);
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let mut trees = self.trees.lock();
        if trees.get(&self.root).is_some_and(|tree| tree.strong_count() == 0) {
            trees.remove(&self.root);
        }
    }
}
