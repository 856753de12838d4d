//! Broadcasts as the payloads of NOTIFY, which are short and can't hold NUL.
//!
//! A payload is `NODE NUMBER PIECE`. The pieces of one transaction join up to whole texts, each followed
//! by [`END`]. The numbers let a listener drop what comes twice or late, and notice what is missing.

use std::collections::HashMap;

use crate::ClusterEvent;

/// After a node's id, the payload that says that it is gone.
pub(super) const LEFT: &str = " left";

/// PostgreSQL takes payloads of under 8000 bytes.
const PIECE: usize = 7900;

const END: char = '\u{1}';
/// Comes before the digit of a NUL, an [`END`] or itself.
const ESCAPE: char = '\u{2}';

pub(super) struct Packer {
    node: i64,
    number: u64,
}

impl Packer {
    pub(super) fn new(node: i64) -> Self {
        Self { node, number: 0 }
    }

    pub(super) fn pack(&mut self, texts: &[String]) -> Vec<String> {
        let mut stream = String::new();
        for text in texts {
            for character in text.chars() {
                match character {
                    '\0'..=ESCAPE => stream.extend([ESCAPE, char::from(b'0' + character as u8)]),
                    _ => stream.push(character),
                }
            }
            stream.push(END);
        }
        let (mut rest, mut payloads) = (stream.as_str(), Vec::new());
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE));
            self.number += 1;
            payloads.push(format!("{} {} {piece}", self.node, self.number));
        }
        payloads
    }

    /// Lets listeners know that something was dropped here.
    pub(super) fn skip(&mut self) {
        self.number += 1;
    }
}

/// Decodes the payloads that one connection receives.
pub(super) struct Unpacker {
    me: i64,
    senders: HashMap<i64, Progress>,
}

#[derive(Default)]
struct Progress {
    number: Option<u64>,
    text: String,
    is_escaped: bool,
}

impl Unpacker {
    pub(super) fn new(me: i64) -> Self {
        Self { me, senders: HashMap::new() }
    }

    pub(super) fn unpack(&mut self, payload: &str) -> Vec<ClusterEvent> {
        let mut parts = payload.splitn(3, ' ');
        let node = parts.next().and_then(|id| id.parse().ok());
        let Some(node) = node.filter(|node| *node != self.me) else { return Vec::new() };
        let (Some(Ok(number)), Some(piece)) = (parts.next().map(str::parse::<u64>), parts.next())
        else {
            self.senders.remove(&node);
            return vec![ClusterEvent::NodeLeft];
        };
        let (progress, mut events) = (self.senders.entry(node).or_default(), Vec::new());
        match progress.number {
            Some(last) if number <= last => return events,
            Some(last) if number - last > 1 => events.push(ClusterEvent::Gap),
            _ => {}
        }
        progress.number = Some(number);
        for character in piece.chars() {
            match character {
                _ if std::mem::take(&mut progress.is_escaped) => {
                    progress.text.push(char::from(character as u8 & 3));
                }
                ESCAPE => progress.is_escaped = true,
                END => events.push(ClusterEvent::Message(std::mem::take(&mut progress.text))),
                _ => progress.text.push(character),
            }
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack_all(unpacker: &mut Unpacker, payloads: &[String]) -> Vec<ClusterEvent> {
        payloads.iter().flat_map(|payload| unpacker.unpack(payload)).collect()
    }

    #[test]
    fn any_text_survives_wherever_it_is_cut() {
        for lead in PIECE - 16..PIECE + 2 {
            let texts =
                ["x".repeat(lead) + "\0🦀\u{1}\u{2}0 1 left", String::new(), "é".repeat(PIECE)];
            let payloads = Packer::new(i64::MAX).pack(&texts);
            assert!(payloads.iter().all(|payload| payload.len() < 8000 && !payload.contains('\0')));
            assert_eq!(
                unpack_all(&mut Unpacker::new(1), &payloads),
                texts.map(ClusterEvent::Message)
            );
        }
    }

    #[test]
    fn a_loss_is_a_gap_and_what_comes_late_or_twice_is_dropped() {
        let (mut packer, mut unpacker) = (Packer::new(2), Unpacker::new(1));
        let [one, two, three] = ["1", "2", "3"].map(|text| packer.pack(&[text.into()]));
        let events = unpack_all(&mut unpacker, &[one, three.clone(), two, three].concat());
        assert_eq!(
            events,
            [
                ClusterEvent::Message("1".into()),
                ClusterEvent::Gap,
                ClusterEvent::Message("3".into())
            ]
        );
    }
}
