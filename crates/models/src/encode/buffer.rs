//! Bytes that requests share instead of copying.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;

/// An append-only buffer that requests can share while it grows.
#[derive(Clone, Default)]
pub(super) struct History {
    shared: Arc<Vec<u8>>,
    /// What was appended while a request still held `shared`.
    pending: Vec<u8>,
}

/// Each request copies `pending`, so past this size one copy of everything is cheaper.
const MAX_PENDING: usize = 256 << 10;

impl History {
    pub(super) fn len(&self) -> usize {
        self.shared.len() + self.pending.len()
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        // An empty one is shared only with the transcript that this one is a copy of.
        let is_in_use = !self.shared.is_empty() && Arc::strong_count(&self.shared) > 1;
        if is_in_use && self.pending.len() < MAX_PENDING {
            self.pending.extend_from_slice(bytes);
            return;
        }
        let pending = std::mem::take(&mut self.pending);
        let shared = Arc::make_mut(&mut self.shared);
        let needed = pending.len() + bytes.len();
        if shared.capacity() - shared.len() < needed {
            // Thousands are held at once, so grow by a quarter instead of doubling.
            shared.reserve_exact(needed + shared.len() / 4);
        }
        shared.extend_from_slice(&pending);
        shared.extend_from_slice(bytes);
    }

    pub(super) fn share(&self, range: Range<usize>, chunks: &mut Vec<Bytes>) {
        let split = self.shared.len();
        if range.start < split {
            let shared = Bytes::from_owner(SharedBytes(self.shared.clone()));
            chunks.push(shared.slice(range.start..range.end.min(split)));
        }
        if range.end > split {
            let pending = &self.pending[range.start.saturating_sub(split)..range.end - split];
            chunks.push(Bytes::copy_from_slice(pending));
        }
    }
}

struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// One copy of `head` for all transcripts that start with it: sessions of one agent have the same prompt and tools.
pub(super) fn intern(head: &[u8]) -> Arc<[u8]> {
    const MAX_CACHED: usize = 16;
    static HEADS: Mutex<VecDeque<Weak<[u8]>>> = Mutex::new(VecDeque::new());

    let mut heads = HEADS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = heads.iter().filter_map(Weak::upgrade).find(|known| **known == *head) {
        return known;
    }
    let head = Arc::from(head);
    heads.retain(|known| known.strong_count() > 0);
    heads.truncate(MAX_CACHED - 1);
    heads.push_front(Arc::downgrade(&head));
    head
}
