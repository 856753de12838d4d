use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::budget::Ledger;
use super::subagent::{MAX_AT_ONCE, MAX_DEPTH, MAX_PER_TREE};
use crate::Tool;

type Registry = Arc<Mutex<HashMap<String, Weak<Tree>>>>;

/// What a root session and its subagents share, for as long as one of them is in memory.
#[derive(Default)]
pub(crate) struct Trees(Registry, Mutex<HashMap<String, Vec<Tool>>>);

pub(crate) struct Tree {
    pub(super) ledger: Arc<Ledger>,
    /// For the subagents at each depth. One pool for all could fill with parents that wait for their children.
    pub(super) slots: [Semaphore; MAX_DEPTH as usize],
    /// How many subagents it had had when it was loaded.
    earlier_subagents: u64,
    /// Those since, by id: a runner whose write failed starts the same one again.
    subagents: Mutex<HashSet<String>>,
    /// Those that a handle on any of them last brought along.
    functions: Mutex<Vec<Tool>>,
    root: String,
    trees: Registry,
}

/// What a tree has had of its limits, by the store. Deleting a subagent gives nothing back.
#[derive(Default)]
pub(super) struct Used {
    /// Nano-dollars.
    pub cost: u64,
    pub subagents: u64,
}

impl Trees {
    pub(super) fn find(&self, root: &str) -> Option<Arc<Tree>> {
        self.0.lock().get(root)?.upgrade()
    }

    pub(super) fn join(&self, root: &str, stored: Used) -> Arc<Tree> {
        let mut trees = self.0.lock();
        trees.get(root).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tree = Arc::new(Tree {
                ledger: Arc::default(),
                slots: std::array::from_fn(|_| Semaphore::new(MAX_AT_ONCE)),
                earlier_subagents: stored.subagents,
                subagents: Mutex::default(),
                functions: Mutex::new(self.1.lock().get(root).cloned().unwrap_or_default()),
                root: root.into(),
                trees: self.0.clone(),
            });
            tree.ledger.spend(stored.cost);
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

    /// Counts a new subagent, unless the tree has had all that it may.
    pub(super) fn admit_subagent(&self, id: &str) -> bool {
        let mut subagents = self.subagents.lock();
        if subagents.len() as u64 + self.earlier_subagents < MAX_PER_TREE {
            subagents.insert(id.to_owned());
        }
        subagents.contains(id)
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
