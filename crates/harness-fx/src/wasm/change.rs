//! fx hands over all of its state each time. Storing only what differs keeps a session's cost linear.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// The shortest run of bytes that is looked for in the state before.
const BLOCK: usize = 32;
/// Changes of up to this many bytes are too cheap to add up for a whole state to be worth storing.
const SLACK: usize = 4 << 10;
const MAX_STATE: usize = 64 << 20;

/// A state, in terms of the one before. Its JSON is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change(Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    /// An offset in the state before, and a length.
    Kept(usize, usize),
    /// New bytes that are text.
    Text(String),
    /// Any other new bytes.
    Binary { base64: String },
}

/// Bytes of the last state that are yet to be found.
struct Gap {
    /// Where they are in the state that is being read.
    from: usize,
    /// Where they go.
    to: usize,
    length: usize,
}

impl Change {
    /// Whether it needs none of the changes before it.
    pub fn is_whole(&self) -> bool {
        !self.0.iter().any(|piece| matches!(piece, Piece::Kept(..)))
    }

    /// The change from `before`, the sum of `earlier`. Once those are far larger than the state, it is whole.
    pub(crate) fn following(earlier: &[Self], before: &[u8], after: &[u8]) -> Self {
        let weight: usize = earlier.iter().flat_map(|change| &change.0).map(Piece::weight).sum();
        Self::between(if weight > 2 * after.len() + SLACK { &[] } else { before }, after)
    }

    fn between(before: &[u8], after: &[u8]) -> Self {
        // Of equal blocks the first stays, since a match that starts there can run furthest.
        let blocks = before.chunks_exact(BLOCK).enumerate().rev();
        let blocks: HashMap<_, _> = blocks.map(|(index, block)| (block, index * BLOCK)).collect();
        let (mut pieces, mut new_from, mut at) = (Vec::new(), 0, 0);
        while let Some(block) = after.get(at..at + BLOCK) {
            let Some(&found) = blocks.get(block) else {
                at += 1;
                continue;
            };
            let alike = before[found..].iter().zip(&after[at..]).take_while(|(a, b)| a == b);
            let length = alike.count();
            pieces.extend(Piece::new(&after[new_from..at]));
            pieces.push(Piece::Kept(found, length));
            at += length;
            new_from = at;
        }
        pieces.extend(Piece::new(&after[new_from..]));
        Self(pieces)
    }

    /// The last state; `None` if these do not fit together. Going backwards, each byte is copied once.
    pub(crate) fn add_up(changes: &[Self]) -> Option<Vec<u8>> {
        let (_, length) = changes.last()?.spans()?;
        let mut state = vec![0; length];
        let mut gaps = vec![Gap { from: 0, to: 0, length }];
        for change in changes.iter().rev() {
            let (spans, _) = change.spans()?;
            for mut gap in std::mem::take(&mut gaps) {
                let mut index = spans.partition_point(|span| span.end <= gap.from);
                while gap.length > 0 {
                    let span = spans.get(index)?;
                    let skip = gap.from - span.start;
                    let length = gap.length.min(span.end - gap.from);
                    match &span.source {
                        Source::Before(offset) => {
                            gaps.push(Gap { from: offset.checked_add(skip)?, to: gap.to, length });
                        }
                        Source::New(bytes) => {
                            state[gap.to..][..length].copy_from_slice(&bytes[skip..][..length]);
                        }
                    }
                    gap = Gap { from: span.end, to: gap.to + length, length: gap.length - length };
                    index += 1;
                }
            }
        }
        gaps.is_empty().then_some(state)
    }

    /// Where each piece lies, and the length of all.
    fn spans(&self) -> Option<(Vec<Span>, usize)> {
        let (mut spans, mut start) = (Vec::new(), 0_usize);
        for piece in &self.0 {
            let new = |bytes: Vec<u8>| (bytes.len(), Source::New(bytes));
            let (length, source) = match piece {
                Piece::Kept(offset, length) => (*length, Source::Before(*offset)),
                Piece::Text(text) => new(text.clone().into_bytes()),
                Piece::Binary { base64 } => new(BASE64_STANDARD.decode(base64).ok()?),
            };
            let end = start.checked_add(length).filter(|end| *end <= MAX_STATE)?;
            spans.push(Span { start, end, source });
            start = end;
        }
        Some((spans, start))
    }
}

struct Span {
    start: usize,
    end: usize,
    source: Source,
}

enum Source {
    Before(usize),
    New(Vec<u8>),
}

impl Piece {
    /// Roughly its stored size.
    fn weight(&self) -> usize {
        match self {
            Self::Kept(..) => 16,
            Self::Text(text) | Self::Binary { base64: text } => text.len(),
        }
    }

    fn new(bytes: &[u8]) -> Option<Self> {
        match std::str::from_utf8(bytes) {
            Ok("") => None,
            Ok(text) if !text.contains('\0') => Some(Self::Text(text.to_owned())),
            _ => Some(Self::Binary { base64: BASE64_STANDARD.encode(bytes) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_comes_back_whatever_was_edited() {
        let mut seed = 7_u64;
        let mut below = |limit: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % limit
        };
        let (mut state, mut changes) = (Vec::new(), Vec::new());
        for _ in 0..150 {
            let mut next = state.clone();
            let (at, alphabet) = (below(next.len() + 1), [1, 26, 256][below(3)]);
            let new: Vec<_> = (0..below(200)).map(|_| (below(alphabet) + 97) as u8).collect();
            next.splice(at..next.len().min(at + below(90)), new);
            let turn = below(next.len() + 1) * usize::from(below(5) == 0);
            next.rotate_left(turn);
            let stored = serde_json::to_string(&Change::between(&state, &next)).unwrap();
            changes.push(serde_json::from_str(&stored).unwrap());
            assert_eq!(Change::add_up(&changes).as_ref(), Some(&next));
            state = next;
        }
    }

    #[test]
    fn a_change_costs_what_is_new_however_long_the_state_is() {
        let document = |turns: usize| {
            let history =
                (0..turns).map(|turn| format!(r#"{{"user":"say {turn}","said":"Done."}}"#));
            format!("{{{turns},[{}],{turns}}}", history.collect::<Vec<_>>().join(","))
        };
        let change = Change::between(document(2000).as_bytes(), document(2001).as_bytes());
        assert!(serde_json::to_string(&change).unwrap().len() < 150, "{change:?}");
    }

    #[test]
    fn the_changes_to_add_up_stay_few_while_the_state_stays_small() {
        let (mut state, mut changes) = (Vec::new(), Vec::new());
        for turn in 0..300 {
            let next: String = (turn..turn + 10).map(|turn| format!("{turn:>99}\n")).collect();
            let change = Change::following(&changes, &state, next.as_bytes());
            if change.is_whole() {
                changes.clear();
            }
            changes.push(change);
            state = next.into_bytes();
            assert!(changes.len() < 100);
            assert_eq!(Change::add_up(&changes).as_ref(), Some(&state));
        }
    }

    #[test]
    fn the_stored_form_is_read_and_a_damaged_one_is_refused() {
        let add_up = |json| Change::add_up(&serde_json::from_str::<Vec<Change>>(json).unwrap());
        assert_eq!(add_up(r#"[["abc"],[[1,2],{"base64":"/w=="}]]"#).unwrap(), b"bc\xff");
        for damaged in [r#"[[[0,1]]]"#, r#"[["abc"],[[1,3]]]"#, r#"[[[0,99999999999]]]"#] {
            assert_eq!(add_up(damaged), None);
        }
    }
}
