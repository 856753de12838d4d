//! A running hash of a request, block by block. Signatures and the prompt cache both hang on it.

use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Prefix {
    /// One for the model's id, then one for each block.
    pub(crate) links: Vec<Link>,
    pub(crate) marks: Vec<Mark>,
}

/// The hash and size of everything up to and including a block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Link {
    pub(crate) hash: u64,
    pub(crate) tokens: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) link: usize,
    pub(crate) one_hour: bool,
}

/// What a signature turned out to be.
#[derive(PartialEq)]
pub(super) enum Verdict {
    Valid,
    /// Ours, for this text, but made after something else.
    OtherPrefix,
    Forged,
}

const TOKENS_PER_BLOCK: u64 = 3;
const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;

impl Prefix {
    pub(crate) fn new(model: &str) -> Self {
        Self { links: vec![Link { hash: mix(FNV_OFFSET, model), tokens: 0 }], marks: Vec::new() }
    }

    pub(crate) fn push(&mut self, role: &str, block: &Value, tokens: u64) {
        let hash = mix_value(mix(self.hash(), role), block);
        self.links.push(Link { hash, tokens: self.tokens() + tokens + TOKENS_PER_BLOCK });
    }

    /// Puts a cache mark on the newest block.
    pub(super) fn mark(&mut self, one_hour: bool) {
        self.marks.push(Mark { link: self.links.len() - 1, one_hour });
    }

    pub(super) fn hash(&self) -> u64 {
        self.links.last().map_or(0, |link| link.hash)
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.links.last().map_or(0, |link| link.tokens)
    }
}

impl std::fmt::Debug for Prefix {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:016x}", self.hash())
    }
}

/// Signs `text` as the block at `position` of a reply to the request whose hash is `prefix`. Also valid as base64.
pub(super) fn sign(prefix: u64, position: usize, text: &str) -> String {
    let binding = format!("{:016x}", mix(prefix, &position.to_string()));
    format!("{binding}{}", seal(&binding, text))
}

pub(super) fn verify(signature: &str, prefix: u64, position: usize, text: &str) -> Verdict {
    match signature.split_at_checked(16) {
        _ if signature == sign(prefix, position, text) => Verdict::Valid,
        Some((binding, rest)) if rest == seal(binding, text) => Verdict::OtherPrefix,
        _ => Verdict::Forged,
    }
}

fn seal(binding: &str, text: &str) -> String {
    format!("{:016x}", mix(mix(FNV_OFFSET, binding), text))
}

/// FNV-1a, ended by a byte that no text holds.
pub(super) fn mix(mut hash: u64, text: &str) -> u64 {
    const PRIME: u64 = 0x100_0000_01b3;
    for byte in text.as_bytes() {
        hash = (hash ^ u64::from(*byte)).wrapping_mul(PRIME);
    }
    (hash ^ 0xff).wrapping_mul(PRIME)
}

fn mix_value(hash: u64, value: &Value) -> u64 {
    match value {
        Value::String(text) => mix(mix(hash, "\""), text),
        Value::Array(items) => mix(items.iter().fold(mix(hash, "["), mix_value), "]"),
        Value::Object(fields) => {
            let unmarked = fields
                .iter()
                .filter(|(name, _)| *name != "cache_control" && *name != "prompt_cache_breakpoint");
            mix(
                unmarked
                    .fold(mix(hash, "{"), |hash, (name, value)| mix_value(mix(hash, name), value)),
                "}",
            )
        }
        scalar => mix(hash, &scalar.to_string()),
    }
}
