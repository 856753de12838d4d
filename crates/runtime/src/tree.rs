//! What a root session and its subagents share, for as long as one of them is in memory.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::budget::{CostBudget, Ledger};
use crate::command::Functions;

/// The tool that starts a subagent.
pub const SUBAGENT: &str = "subagent";
/// A root's subagents may have subagents, and theirs may not.
pub(crate) const MAX_DEPTH: u32 = 2;
/// Of a tree's subagents at one depth; more wait their turn.
const MAX_AT_ONCE: usize = 8;
/// At all depths and in all turns, deleted ones included.
pub(crate) const MAX_PER_TREE: u64 = 200;

/// By the id of the root.
#[derive(Default)]
pub(crate) struct Trees {
    live: Mutex<HashMap<String, Weak<Tree>>>,
    /// Those of trees that left memory while a subagent waited. A handle on a subagent brings none.
    kept_functions: Mutex<HashMap<String, Functions>>,
}

pub(crate) struct Tree {
    pub(crate) ledger: Arc<Ledger>,
    /// For the subagents at each depth. One pool for all could fill with parents that wait for their children.
    pub(crate) slots: [Semaphore; MAX_DEPTH as usize],
    /// How many subagents it had had when it was loaded.
    earlier_subagents: u64,
    /// Those since, by id: a runner whose write failed starts the same one again.
    subagents: Mutex<HashSet<String>>,
    /// Those that a handle on any of them last brought along.
    functions: Mutex<Functions>,
    root: String,
    trees: Arc<Trees>,
}

/// What a tree has had of its limits, by the store. Deleting a subagent gives nothing back.
#[derive(Default)]
pub(crate) struct Used {
    /// Nano-dollars.
    pub cost: u64,
    pub subagents: u64,
}

impl Trees {
    pub(crate) fn find(&self, root: &str) -> Option<Arc<Tree>> {
        self.live.lock().get(root)?.upgrade()
    }

    pub(crate) fn join(self: &Arc<Self>, root: &str, stored: Used) -> Arc<Tree> {
        let mut trees = self.live.lock();
        trees.get(root).and_then(Weak::upgrade).unwrap_or_else(|| {
            let functions = self.kept_functions.lock().get(root).cloned().unwrap_or_default();
            let tree = Arc::new(Tree {
                ledger: Arc::default(),
                slots: std::array::from_fn(|_| Semaphore::new(MAX_AT_ONCE)),
                earlier_subagents: stored.subagents,
                subagents: Mutex::default(),
                functions: Mutex::new(functions),
                root: root.into(),
                trees: self.clone(),
            });
            tree.ledger.spend(stored.cost);
            trees.insert(root.to_owned(), Arc::downgrade(&tree));
            tree
        })
    }

    pub(crate) fn forget_functions(&self, root: &str) {
        self.kept_functions.lock().remove(root);
    }
}

impl Tree {
    pub(crate) fn budget(&self, limit: Option<u64>) -> CostBudget {
        CostBudget { ledger: self.ledger.clone(), limit }
    }

    pub(crate) fn functions(&self) -> Functions {
        self.functions.lock().clone()
    }

    pub(crate) fn set_functions(&self, functions: &Functions) {
        if !functions.is_empty() {
            self.functions.lock().clone_from(functions);
        }
    }

    /// Keeps its functions for its next runners, or no longer does.
    pub(crate) fn keep_functions(&self, is_needed: bool) {
        let functions = is_needed.then(|| self.functions()).filter(|it| !it.is_empty());
        let Some(functions) = functions else { return self.trees.forget_functions(&self.root) };
        self.trees.kept_functions.lock().insert(self.root.clone(), functions);
    }

    /// Counts a new subagent, unless the tree has had all that it may.
    pub(crate) fn admit_subagent(&self, id: &str) -> bool {
        let mut subagents = self.subagents.lock();
        if subagents.len() as u64 + self.earlier_subagents < MAX_PER_TREE {
            subagents.insert(id.to_owned());
        }
        subagents.contains(id)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let mut trees = self.trees.live.lock();
        if trees.get(&self.root).is_some_and(|tree| tree.strong_count() == 0) {
            trees.remove(&self.root);
        }
    }
}
