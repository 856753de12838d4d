use std::collections::VecDeque;

use crate::protocol::{Log, MAX_FOUND_BYTES, MAX_KEPT_BYTES};
use crate::text::whole_characters;

/// The newest part of one output of a background process.
pub(super) struct RingBuffer {
    bytes: VecDeque<u8>,
    /// The offset of the first byte held.
    start: u64,
    capacity: usize,
    lossless: bool,
}

impl RingBuffer {
    pub(super) fn new(capacity: u32, lossless: bool) -> Self {
        let capacity = capacity.clamp(4, MAX_KEPT_BYTES) as usize;
        Self { bytes: VecDeque::new(), start: 0, capacity, lossless }
    }

    pub(super) fn total(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Whether the writer has to wait for a trim.
    pub(super) fn is_full(&self) -> bool {
        self.lossless && self.bytes.len() >= self.capacity
    }

    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        if !self.lossless {
            let first_kept =
                (self.total() + bytes.len() as u64).saturating_sub(self.capacity as u64);
            self.trim(first_kept);
            bytes = &bytes[first_kept.saturating_sub(self.start) as usize..];
            self.start = self.start.max(first_kept);
        }
        self.bytes.extend(bytes);
    }

    pub(super) fn trim(&mut self, offset: u64) {
        let offset = offset.clamp(self.start, self.total());
        self.bytes.drain(..(offset - self.start) as usize);
        self.start = offset;
    }

    pub(super) fn read(&self, from: Option<u64>, max_bytes: u32, exit_code: Option<i32>) -> Log {
        let (total, max_bytes) = (self.total(), (max_bytes as usize).clamp(4, MAX_FOUND_BYTES));
        let mut offset =
            from.unwrap_or(total.saturating_sub(max_bytes as u64)).clamp(self.start, total);
        let rest = |offset: u64| self.bytes.range((offset - self.start) as usize..).copied();
        if offset > from.unwrap_or(0) {
            offset += rest(offset).take(3).take_while(|byte| byte & 0xc0 == 0x80).count() as u64;
        }
        let mut bytes: Vec<u8> = rest(offset).take(max_bytes).collect();
        if exit_code.is_none() || offset + (bytes.len() as u64) < total {
            bytes.truncate(whole_characters(&bytes).len());
        }
        Log { offset, bytes, total, exit_code }
    }
}
