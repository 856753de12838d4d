use outboard_store::SessionRow;
use sha2::{Digest, Sha256};

/// The ids of a session and of what it belongs to.
#[derive(Debug, Clone)]
pub struct SessionIds {
    pub id: String,
    pub parent: Option<String>,
    pub root: String,
    /// A root and its subagents share it, and its lease covers them all.
    pub sandbox: String,
}

impl SessionIds {
    pub fn new_root(sandbox: &str) -> Self {
        let id = format!("ses_{}", uuid::Uuid::now_v7().simple());
        Self { root: id.clone(), id, parent: None, sandbox: sandbox.to_owned() }
    }

    pub fn of(row: &SessionRow) -> Self {
        let (id, parent) = (row.id.clone(), row.parent.clone());
        Self { id, parent, root: row.root.clone(), sandbox: row.sandbox.clone() }
    }
}

/// A hash of `parts` in hexadecimal, which no other way of splitting the same bytes shares.
pub fn digest(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    format!("{:x}", hash.finalize())
}
