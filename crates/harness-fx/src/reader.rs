//! How far an instance has read the conversation. Replayed items and new ones are read the same way.

use outboard_engine::{Guided, Item};
use outboard_models::{Call, Reply};

use crate::wire::{call_id, place_of};

/// The reply that closes a prompt which a cancel or a failure cut short. No model sees it. Told of a
/// cancel instead, fx would forget the user's message.
pub(crate) const INTERRUPTED: &str = "[The turn was interrupted here.]";
/// fx takes no empty prompt.
pub(crate) const NO_TEXT: &str = "[A message without text.]";

pub(crate) struct Reader {
    /// The first item that it has not read.
    next: usize,
    /// The place of the last reply that it read.
    reply: usize,
    /// That reply's calls whose results it has not read, with their positions.
    calls: Vec<(usize, Call)>,
    /// What the ids of calls add to a place.
    shift: usize,
}

/// What comes next for an instance that wants a reply.
pub(crate) enum Ahead<'a> {
    Reply(usize, &'a Reply),
    /// A message, so the reply never came.
    Message,
    Nothing,
}

impl Reader {
    /// Starts after the first message that fx's saved state lacks, and gives its text.
    pub(crate) fn start(guided: &Guided) -> Option<(Self, String)> {
        let (next, shift) = (guided.saved.unsaved, guided.saved.shift);
        let mut reader = Self { next, reply: 0, calls: Vec::new(), shift };
        let (place, text) = reader.next_message(guided)?;
        reader.next = place + 1;
        Some((reader, text.to_owned()))
    }

    /// Where the next prompt starts, whatever this one left unread.
    pub(crate) fn end(&self, guided: &Guided) -> usize {
        self.next_message(guided).map_or(guided.items.len(), |(place, _)| place)
    }

    pub(crate) fn ahead<'a>(&self, guided: &Guided<'a>) -> Ahead<'a> {
        let found = self.unread(guided).find_map(|(place, item)| match item {
            Item::Reply(reply) => Some(Ahead::Reply(place, reply)),
            Item::User { .. } => Some(Ahead::Message),
            _ => None,
        });
        found.unwrap_or(Ahead::Nothing)
    }

    pub(crate) fn read_reply(&mut self, place: usize, reply: &Reply) {
        (self.next, self.reply) = (place + 1, place);
        self.calls = reply.calls().cloned().enumerate().collect();
    }

    /// The reply's place and the call's position. Some versions of fx do not say which call they mean.
    pub(crate) fn find_call(
        &self,
        id: &str,
        name: &str,
        arguments: &str,
    ) -> Option<(usize, usize)> {
        let input = outboard_text::parse_json(arguments.as_bytes()).ok();
        let is_meant =
            |position| place_of(id).is_none() || call_id(self.reply + self.shift, position) == id;
        let named = self.calls.iter().filter(|(at, call)| call.name == name && is_meant(*at));
        let (position, _) = named.min_by_key(|(_, call)| call.input().ok() != input)?;
        Some((self.reply, *position))
    }

    pub(crate) fn read_result(&mut self, position: usize) {
        self.calls.retain(|(unread, _)| *unread != position);
    }

    /// Whether it has read all results so far, which is when a steering message may come.
    pub(crate) fn is_between_steps(&self) -> bool {
        self.calls.is_empty()
    }

    /// What comes next, if that is a message within the same turn.
    pub(crate) fn steering(&mut self, guided: &Guided, take: bool, limit: usize) -> Option<String> {
        let Ahead::Message = self.ahead(guided) else { return None };
        let (place, text) = self.next_message(guided)?;
        let turns = &guided.saved.turns;
        let next_turn = turns.get(turns.partition_point(|start| *start < self.next));
        let starts_turn = next_turn.is_some_and(|start| *start <= place);
        if !self.is_between_steps() || starts_turn || text.len() > limit {
            return None;
        }
        if take {
            self.next = place + 1;
        }
        Some(text.to_owned())
    }

    fn next_message<'a>(&self, guided: &Guided<'a>) -> Option<(usize, &'a str)> {
        self.unread(guided).find_map(|(place, item)| match item {
            Item::User { text, .. } if text.trim().is_empty() => Some((place, NO_TEXT)),
            Item::User { text, .. } => Some((place, text.as_str())),
            _ => None,
        })
    }

    fn unread<'a>(&self, guided: &Guided<'a>) -> impl Iterator<Item = (usize, &'a Item)> + use<'a> {
        guided.items.iter().enumerate().skip(self.next)
    }
}
