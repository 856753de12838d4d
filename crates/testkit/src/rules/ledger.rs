//! What a provider remembers between requests.

use std::collections::{HashMap, HashSet};

use super::prefix::{Link, mix};
use super::version;
use crate::{Api, Conversation};

/// The prompt cache, and a count of repeats. It keeps a few bytes for each request.
#[derive(Debug, Default)]
pub struct Ledger {
    cached: HashSet<u64>,
    attempts: HashMap<u64, usize>,
}

/// How far back from a mark Messages looks for an earlier entry.
const LOOK_BACK_BLOCKS: usize = 20;

impl Ledger {
    /// Fills in the request's `attempt` and cached tokens, and remembers it.
    pub fn note(&mut self, request: &mut Conversation) {
        let identity = mix(request.prefix.hash(), request.cache_key.as_deref().unwrap_or_default());
        let attempts = self.attempts.entry(identity).or_default();
        request.attempt = *attempts;
        *attempts += 1;

        let links = &request.prefix.links;
        let (ends, look_back, minimum): (Vec<usize>, _, _) = match request.api {
            Api::Messages => {
                (request.prefix.marks.iter().map(|mark| mark.link).collect(), LOOK_BACK_BLOCKS, 512)
            }
            _ => (vec![links.len() - 1], usize::MAX, 1024),
        };
        let reachable = ends.iter().flat_map(|end| &links[end.saturating_sub(look_back)..=*end]);
        let read = reachable
            .filter(|link| self.cached.contains(&link.hash))
            .map(|link| link.tokens)
            .max()
            .unwrap_or(0);
        let written: Vec<Link> =
            ends.iter().map(|end| links[*end]).filter(|link| link.tokens >= minimum).collect();
        self.cached.extend(written.iter().map(|link| link.hash));

        let charges_writes = request.api == Api::Messages
            || request.api == Api::Responses
                && version(&request.model).is_none_or(|version| version >= (5, 6));
        request.cache_read_tokens = read;
        request.cache_write_tokens = written
            .last()
            .filter(|_| charges_writes)
            .map_or(0, |link| link.tokens.saturating_sub(read));
    }
}
