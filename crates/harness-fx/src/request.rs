//! Builds a provider's request from fx's, adding what fx is never shown: reasoning, images and notices.
//!
//! fx may have left out, shortened or added anything. Where one of its messages is recognised in the
//! journal, the original is sent; the rest go as fx wrote them.

use std::collections::HashMap;

use outboard_engine::{GuidedState, Item};
use outboard_models::{Block, Call, Model, Reply, ToolResult, ToolSpec, Transcript};

use crate::reader::{INTERRUPTED, NO_TEXT};
use crate::wire::{Message, place_of};

pub(crate) struct RequestBuilder<'a> {
    transcript: Transcript,
    items: &'a [Item],
    saved: &'a GuidedState,
    digest: Digest,
    /// The first item that has been neither sent nor skipped.
    next: usize,
}

pub(crate) struct BuiltRequest {
    pub transcript: Transcript,
    pub digest: u64,
    /// The place of the last reply that fx has dropped from the start, or 0. It stays to mark the gap.
    pub forgotten: usize,
}

impl<'a> RequestBuilder<'a> {
    pub(crate) fn new(
        (model, system, tools): (&Model, &str, &[ToolSpec]),
        items: &'a [Item],
        saved: &'a GuidedState,
    ) -> Self {
        let mut digest = Digest(Digest::OFFSET_BASIS);
        digest.add("system", system);
        tools.iter().for_each(|tool| digest.add("tool", &tool.name));
        Self { transcript: Transcript::new(model, system, tools), items, saved, digest, next: 0 }
    }

    pub(crate) fn build(mut self, messages: &[Message]) -> BuiltRequest {
        let places = recognise(messages, self.items, self.saved.shift);
        let mut ahead = places.iter().flatten().copied().peekable();
        self.skip_forgotten(ahead.peek().copied().unwrap_or(self.items.len()));
        let forgotten = self.next.saturating_sub(1);
        for (message, place) in messages.iter().zip(&places) {
            let end = ahead.peek().copied().unwrap_or(self.items.len());
            self.skip_forgotten(end);
            match (message, place) {
                (Message::User(text), _) => self.user(text, end),
                (Message::Assistant { text, .. }, None) if text.trim() == INTERRUPTED => {}
                (Message::Assistant { text, calls, results }, _) => {
                    if place.is_some() {
                        self.notices(end);
                        self.next = end + 1;
                        ahead.next();
                    }
                    self.reply(text, calls, *place);
                    self.results(results, *place);
                }
            }
        }
        self.skip_forgotten(self.items.len());
        self.notices(self.items.len());
        BuiltRequest { transcript: self.transcript, digest: self.digest.0, forgotten }
    }

    /// Replies before `end` are ones that fx has dropped. Of what came with them, standing notices stay.
    fn skip_forgotten(&mut self, end: usize) {
        let span = &self.items[self.next..end];
        let Some(last) = span.iter().rposition(|item| item.as_reply().is_some()) else { return };
        for item in &span[..last] {
            if let Item::Notice { text, standing: true } = item {
                self.push_user(text, &[]);
            }
        }
        self.next += last + 1;
    }

    fn notices(&mut self, end: usize) {
        for item in &self.items[self.next..end] {
            if let Item::Notice { text, .. } = item {
                self.push_user(text, &[]);
            }
        }
        self.next = end;
    }

    fn user(&mut self, written: &str, end: usize) {
        let items = self.items;
        let found = (self.next..end).find_map(|place| match &items[place] {
            Item::User { text, images } => {
                let shown = if text.trim().is_empty() { NO_TEXT } else { text.trim() };
                written.contains(shown).then(|| (place, text, images, written.trim() == shown))
            }
            _ => None,
        });
        let Some((place, text, images, is_same)) = found else {
            return self.push_user(written, &[]);
        };
        self.notices(place + 1);
        self.push_user(if is_same { text } else { written }, images);
    }

    fn push_user(&mut self, text: &str, images: &[outboard_models::Image]) {
        self.digest.add(if images.is_empty() { "user" } else { "user with images" }, text);
        self.transcript.push_user(text, images);
    }

    fn reply(&mut self, text: &str, calls: &[Call], place: Option<usize>) {
        let original = place.and_then(|place| Some((place, self.items[place].as_reply()?)));
        let original = original.filter(|(_, reply)| is_unchanged(reply, text, calls));
        let (kind, reply) = match original {
            Some((place, reply)) if self.saved.digests.get(&place) == Some(&self.digest.0) => {
                ("signed reply", reply.clone())
            }
            // What came before it has changed, and the provider would refuse its signature.
            Some((_, reply)) => ("reply", reply.without_reasoning()),
            None => {
                let blocks = calls.iter().cloned().map(Block::Call);
                let blocks = [Block::text(text)].into_iter().chain(blocks).collect();
                ("fx's reply", Reply::new(self.transcript.model(), blocks))
            }
        };
        self.digest.add(kind, &reply.text());
        reply.calls().for_each(|call| self.digest.add(&call.name, &call.arguments));
        self.transcript.push_reply(&reply);
    }

    fn results(&mut self, written: &[Option<ToolResult>], place: Option<usize>) {
        let originals = match place.and_then(|place| self.items.get(place + 1)) {
            Some(Item::Results(results)) if results.len() == written.len() => results.as_slice(),
            _ => &[],
        };
        let merge =
            |position: usize| match (written[position].clone(), originals.get(position).cloned()) {
                (Some(written), Some(ToolResult { is_error, images, .. })) => {
                    ToolResult { is_error: is_error || written.is_error, images, ..written }
                }
                (Some(result), None) | (None, Some(result)) => result,
                (None, None) => ToolResult::error("This call has no result."),
            };
        let results: Vec<_> = (0..written.len()).map(merge).collect();
        for ToolResult { output, is_error, .. } in &results {
            self.digest.add(if *is_error { "error" } else { "result" }, output);
        }
        self.transcript.push_results(&results.iter().collect::<Vec<_>>());
    }
}

/// The place of each of fx's messages that is a reply of ours, rising. fx forgets from the start.
fn recognise(messages: &[Message], items: &[Item], shift: usize) -> Vec<Option<usize>> {
    let mut by_text: HashMap<_, Vec<_>> = HashMap::new();
    for (place, item) in items.iter().enumerate() {
        if let Some(reply) = item.as_reply().filter(|reply| reply.calls().next().is_none()) {
            by_text.entry(normalize(&reply.text())).or_default().push(place);
        }
    }
    let mut end = items.len();
    let find = |message: &Message| {
        let Message::Assistant { text, calls, .. } = message else { return None };
        end = match calls.first() {
            Some(call) => place_of(&call.wire_id)
                .and_then(|place| place.checked_sub(shift))
                .filter(|place| *place < end && matches!(items[*place], Item::Reply(_)))?,
            None => {
                let places = by_text.get(&normalize(text))?;
                *places[..places.partition_point(|place| *place < end)].last()?
            }
        };
        Some(end)
    };
    let mut places: Vec<_> = messages.iter().rev().map(find).collect();
    places.reverse();
    places
}

fn is_unchanged(reply: &Reply, text: &str, calls: &[Call]) -> bool {
    let key = |call: &Call| (call.name.clone(), call.input().ok());
    (text.is_empty() || normalize(text) == normalize(&reply.text()))
        && reply.calls().map(key).eq(calls.iter().map(key))
}

/// fx trims a reply, and takes out Markdown's stars and backticks.
fn normalize(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !matches!(c, '*' | '`')).collect()
}

/// FNV-1a, which is stored and so must not change. A collision only costs a retry without reasoning.
struct Digest(u64);

impl Digest {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;

    fn add(&mut self, kind: &str, text: &str) {
        for byte in [kind.as_bytes(), &[0xff], text.as_bytes(), &[0xff]].into_iter().flatten() {
            self.0 = (self.0 ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}
