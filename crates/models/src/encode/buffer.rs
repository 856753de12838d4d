//! Bytes that requests share instead of copying.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use bytes::Bytes;

/// An append-only buffer that can be lent to requests while it grows.
#[derive(Clone, Default)]
pub(super) struct History {
    settled: Arc<Vec<u8>>,
    /// What was appended while a request still held `settled`.
    recent: Vec<u8>,
}

/// Each request copies `recent`, so past this size one copy of everything is the better deal.
const MAX_RECENT: usize = 256 << 10;

impl History {
    pub(super) fn len(&self) -> usize {
        self.settled.len() + self.recent.len()
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        // An empty one is shared only with the transcript that this one is a copy of.
        let is_lent = !self.settled.is_empty() && Arc::strong_count(&self.settled) > 1;
        if is_lent && self.recent.len() < MAX_RECENT {
            self.recent.extend_from_slice(bytes);
            return;
        }
        let recent = std::mem::take(&mut self.recent);
        let settled = Arc::make_mut(&mut self.settled);
        let needed = recent.len() + bytes.len();
        if settled.capacity() - settled.len() < needed {
            // Thousands are held at once, so grow by a quarter instead of doubling.
            settled.reserve_exact(needed + settled.len() / 4);
        }
        settled.extend_from_slice(&recent);
        settled.extend_from_slice(bytes);
    }

    pub(super) fn share(&self, range: Range<usize>, chunks: &mut Vec<Bytes>) {
        let split = self.settled.len();
        if range.start < split {
            chunks.push(
                Bytes::from_owner(Lent(self.settled.clone()))
                    .slice(range.start..range.end.min(split)),
            );
        }
        if range.end > split {
            chunks.push(Bytes::copy_from_slice(
                &self.recent[range.start.saturating_sub(split)..range.end - split],
            ));
        }
    }
}

struct Lent(Arc<Vec<u8>>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// One copy of `head` for all transcripts that start with it: sessions of one agent have the same prompt and tools.
pub(super) fn share(head: &[u8]) -> Arc<[u8]> {
    const REMEMBERED: usize = 16;
    static HEADS: Mutex<VecDeque<Weak<[u8]>>> = Mutex::new(VecDeque::new());

    let mut heads = HEADS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = heads.iter().filter_map(Weak::upgrade).find(|known| **known == *head) {
        return known;
    }
    let head = Arc::from(head);
    heads.retain(|known| known.strong_count() > 0);
    heads.truncate(REMEMBERED - 1);
    heads.push_front(Arc::downgrade(&head));
    head
}
