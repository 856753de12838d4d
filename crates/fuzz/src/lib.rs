//! Fuzz targets as ordinary unit tests, in modules named `fuzz`.
//!
//! In a test run a target checks its seeds and a fixed series of mutations of them.
//! Under `cargo xtask fuzz` the first of those inputs are the starting corpus for libFuzzer.

#[cfg(fuzzing)]
mod guided;
mod mutate;

use fastrand::Rng;

/// The longest input that a target is given.
pub const MAX_INPUT: usize = 4096;

/// The inputs to try on a parser.
#[must_use]
pub struct Target {
    seeds: Vec<Vec<u8>>,
    /// What mutations put in place of names and strings.
    words: Vec<Vec<u8>>,
    rounds: usize,
}

impl Target {
    /// Starts from these inputs, which should between them reach most of the parser.
    pub fn new(seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let seeds: Vec<_> = seeds.into_iter().map(|seed| seed.as_ref().to_vec()).collect();
        assert!(seeds.iter().all(|seed| seed.len() <= MAX_INPUT), "a seed is too long");
        let all = seeds.concat();
        Self { seeds, words: vec![Vec::new()], rounds: 1500 }
            .words_in(&String::from_utf8_lossy(&all))
    }

    /// Also tries the short strings that this source code quotes: the names that the parser knows.
    pub fn words_in(mut self, source: &str) -> Self {
        let quoted = source.split('"').map(str::as_bytes);
        let words = quoted.filter(|word| word.len() <= 48 && word.iter().all(mutate::is_in_word));
        self.words.extend(words.map(<[u8]>::to_vec));
        self.words.sort();
        self.words.dedup();
        self
    }

    /// How many mutations a test run tries. Lower it to keep a slow target under a second.
    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// `check` panics if a property does not hold.
    pub fn run(self, check: fn(&[u8])) {
        let mut random = Rng::with_seed(1);
        let mutations = (0..self.rounds).map(|_| self.mutated_seed(&mut random));
        let inputs = self.seeds.iter().cloned().chain(mutations);
        #[cfg(fuzzing)]
        guided::run(inputs, &self.words, check);
        #[cfg(not(fuzzing))]
        for input in inputs {
            if std::panic::catch_unwind(|| check(&input)).is_err() {
                panic!("the input was b\"{}\"", input.escape_ascii());
            }
        }
    }
}

/// The bytes as a pipe might deliver them. The same bytes are always cut at the same places.
pub fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut random = Rng::with_seed(bytes.iter().map(|byte| u64::from(*byte)).sum());
    let longest = 1 << random.u8(..8);
    std::iter::from_fn(move || {
        let size = random.usize(1..=longest).min(bytes.len());
        bytes.split_off(..size).filter(|piece| !piece.is_empty())
    })
}

/// An input as `N` fields with `|` between them. The last takes the rest, and missing ones are empty.
pub fn fields<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut fields = input.splitn(N, |byte| *byte == b'|');
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "the input was")]
    fn a_fault_behind_a_name_that_no_seed_has_is_found() {
        Target::new([r#"{"a":{"b":1}}"#]).words_in(r#"event["usage"]"#).run(|json| {
            let event: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
            assert!(!event["a"]["usage"].is_array());
        });
    }
}
