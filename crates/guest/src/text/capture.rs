use std::collections::VecDeque;

use crate::protocol::{Captured, MAX_KEPT_BYTES};

/// Keeps the start and the end of an output of any length.
#[derive(Clone, Default)]
pub struct Capture {
    keep: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    /// Keeps at most `keep` bytes.
    pub fn new(keep: u32) -> Self {
        Self { keep: keep.min(MAX_KEPT_BYTES) as usize, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        let (head, rest) = bytes.split_at(bytes.len().min(self.keep / 2 - self.head.len()));
        self.head.extend_from_slice(head);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.keep.div_ceil(2));
        let old = excess.min(self.tail.len());
        self.tail.drain(..old);
        self.tail.extend(&rest[excess - old..]);
        self.dropped += excess as u64;
        self
    }

    /// How many more bytes fit before any is dropped.
    pub fn remaining(&self) -> usize {
        self.keep - self.head.len() - self.tail.len()
    }

    /// What has been kept so far.
    pub fn finish(&self) -> Captured {
        let (front, back) = self.tail.as_slices();
        if self.dropped == 0 {
            return Captured { head: [&self.head, front, back].concat(), ..Captured::default() };
        }
        let head = whole_characters(&self.head).to_vec();
        let mut tail = [front, back].concat();
        tail.drain(..tail.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count());
        let trimmed = self.head.len() - head.len() + self.tail.len() - tail.len();
        Captured { head, tail, dropped: self.dropped + trimmed as u64, spill: None }
    }
}

/// Leaves off a UTF-8 character of which only the start is there.
pub fn whole_characters(bytes: &[u8]) -> &[u8] {
    let is_cut = |start: &usize| {
        let error = str::from_utf8(&bytes[*start..]).err();
        error.is_some_and(|it| it.valid_up_to() == 0 && it.error_len().is_none())
    };
    &bytes[..(bytes.len().saturating_sub(3)..bytes.len()).find(is_cut).unwrap_or(bytes.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_keeps_both_ends_in_whole_characters_and_counts_the_rest() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..40)).map(|_| ['a', 'é', '€', '🦀'][random.usize(..4)]).collect();
            let keep = random.u32(..80);
            let mut capture = Capture::new(keep);
            for piece in text.as_bytes().chunks(random.usize(1..50)) {
                capture.push(piece);
            }
            let kept = capture.finish();
            assert!(text.starts_with(str::from_utf8(&kept.head).unwrap()));
            assert!(text.ends_with(str::from_utf8(&kept.tail).unwrap()));
            assert_eq!(kept.head.len() + kept.dropped as usize + kept.tail.len(), text.len());
            assert!(kept.head.len() + kept.tail.len() <= keep as usize);
            assert_eq!(kept.dropped == 0, text.len() <= keep as usize);
        }
    }
}
