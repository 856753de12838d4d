//! Mutations of a seed, most of which keep JSON well-formed.
//!
//! `bolero` can't do this part: outside libFuzzer it replays a corpus and tries random bytes, but mutates nothing.

use std::ops::Range;

use fastrand::Rng;
use serde_json::value::RawValue;

use crate::{MAX_INPUT, Target};

const ODD_VALUES: [&str; 12] = [
    "null",
    "true",
    "0",
    "-1",
    "1e300",
    "18446744073709551615",
    r#""""#,
    r#""\u001b\ud83e\udd80\n""#,
    "[]",
    "[null]",
    "{}",
    "[{}]",
];
const ODD_BYTES: &[u8] = b"\0\t\n\r\x1b \"\\/.:09\x7f\x80\xc3\xff";

impl Target {
    pub(crate) fn mutated_seed(&self, random: &mut Rng) -> Vec<u8> {
        let mut input = pick(&self.seeds, random).clone();
        for _ in 0..random.u8(1..4) {
            let (range, replacement) = loop {
                if let Some(change) = self.change(&input, random) {
                    break change;
                }
            };
            input.splice(range, replacement);
            input.truncate(MAX_INPUT);
        }
        input
    }

    /// `None` if the input has no place for the kind of change that was drawn.
    fn change(&self, input: &[u8], random: &mut Rng) -> Option<(Range<usize>, Vec<u8>)> {
        let at = random.usize(..=input.len());
        let span = |length: usize| at..input.len().min(at + length);
        let (seed, word) = (pick(&self.seeds, random), pick(&self.words, random));
        let seed_at = random.usize(..=seed.len());
        let value = match (random.u8(..3), value_after(seed, seed_at)) {
            (0, Some(value)) => seed[value].to_vec(),
            (1, _) => [b"\"", &word[..], b"\""].concat(),
            _ => pick(&ODD_VALUES, random).as_bytes().to_vec(),
        };
        Some(match random.u8(..14) {
            0..=2 => (value_after(input, at)?, value),
            3..=5 => {
                let start = at + input[at..].windows(2).position(|pair| pair == b"{\"")? + 1;
                (start..start, [b"\"", &word[..], b"\":", &value, b","].concat())
            }
            6 => match &input[value_after(input, at)?] {
                [b'[', inner @ .., b']'] => (value_after(input, at)?, inner.to_vec()),
                value => (value_after(input, at)?, [b"[", value, b"]"].concat()),
            },
            7 => (run_around(input, at, is_in_word), word.clone()),
            8 => {
                let start = line_around(input, at).start;
                (start..start, seed[line_around(seed, seed_at)].to_vec())
            }
            9 => (line_around(input, at), Vec::new()),
            10 => (span(random.usize(..8)), Vec::new()),
            11 => (span(0), seed[seed_at..].iter().copied().take(random.usize(..32)).collect()),
            12 => (span(random.usize(..2)), vec![*pick(ODD_BYTES, random)]),
            _ => (span(1), vec![random.u8(..)]),
        })
    }
}

fn pick<'a, T>(items: &'a [T], random: &mut Rng) -> &'a T {
    &items[random.usize(..items.len())]
}

pub(crate) fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-./".contains(byte)
}

fn run_around(text: &[u8], at: usize, belongs: fn(&u8) -> bool) -> Range<usize> {
    let before = text[..at].iter().rev().take_while(|byte| belongs(byte)).count();
    at - before..at + text[at..].iter().take_while(|byte| belongs(byte)).count()
}

/// With the one or two newlines after it, so that an event of a stream stays whole.
fn line_around(text: &[u8], at: usize) -> Range<usize> {
    let line = run_around(text, at, |byte| *byte != b'\n');
    line.start..run_around(text, line.end, |byte| *byte == b'\n').end
}

/// The value of the first field of a JSON object from `at` on.
fn value_after(text: &[u8], at: usize) -> Option<Range<usize>> {
    let start = at + text[at..].windows(2).position(|pair| pair == b"\":")? + 2;
    let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter::<&RawValue>();
    values.next()?.ok()?;
    Some(start..start + values.byte_offset())
}
