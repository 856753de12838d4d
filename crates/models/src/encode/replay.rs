//! Decides which parts of a stored reply go back to a model, and in what form.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{OpenCall, is_blank};
use crate::reply::has;
use crate::{Api, Block, Call, Extra, Flavor, Model, Reply, ToolSpec};

/// A [`Block`] that is fit to send. `extra` is empty unless the reply came from the same model.
pub(super) enum Piece<'a> {
    Text { text: &'a str, extra: Map<String, Value> },
    Reasoning { text: &'a str, extra: Map<String, Value> },
    Call { call: OpenCall, arguments: &'a str, extra: Map<String, Value> },
    Other(Map<String, Value>),
}

impl Piece<'_> {
    pub(super) fn into_call(self) -> Option<OpenCall> {
        if let Self::Call { call, .. } = self { Some(call) } else { None }
    }
}

/// Empty if the reply has nothing that a provider would take as a message.
pub(super) fn pieces<'a>(reply: &'a Reply, model: &Model, ids: &mut CallIds) -> Vec<Piece<'a>> {
    let has_content = |block: &Block| match block {
        Block::Text { text, .. } => !is_blank(text),
        Block::Call(_) => true,
        Block::Reasoning { .. } | Block::Other { .. } => false,
    };
    if !reply.blocks.iter().any(has_content) {
        return Vec::new();
    }
    let own = reply.api == model.api && reply.model == model.name();
    // Signatures and item ids are bound to all that came before them, so the first change voids the rest.
    let mut intact = own;
    let mut pieces = Vec::new();
    for block in &reply.blocks {
        let fields = |extra: &Extra| if intact { extra.fields() } else { Map::new() };
        match block {
            Block::Text { text, extra } => {
                let extra = fields(extra);
                let needed = match model.api {
                    Api::Gemini => has(&extra, "thoughtSignature"),
                    Api::Responses => {
                        intact && matches!(pieces.last(), Some(Piece::Reasoning { .. }))
                    }
                    Api::Messages | Api::Chat => false,
                };
                if needed || !is_blank(text) {
                    pieces.push(Piece::Text { text, extra });
                }
            }
            Block::Reasoning { text, extra } => {
                let extra = fields(extra);
                intact &= match model.api {
                    Api::Messages => has(&extra, "signature") || has(&extra, "data"),
                    Api::Responses => has(&extra, "encrypted_content"),
                    Api::Chat | Api::Gemini => true,
                };
                if intact {
                    pieces.push(Piece::Reasoning { text, extra });
                } else if model.api == Api::Responses {
                    drop_trailing_reasoning(&mut pieces);
                }
            }
            Block::Call(original) => {
                let id = ids.assign(original, model, own);
                let call = OpenCall { id, name: ToolSpec::wire_name(&original.name).into() };
                let arguments =
                    if original.input().is_ok() { original.arguments.as_str() } else { "{}" };
                let unchanged = call.id == original.wire_id
                    && call.name == original.name
                    && arguments == original.arguments;
                pieces.push(Piece::Call { call, arguments, extra: fields(&original.extra) });
                intact &= unchanged;
            }
            Block::Other { extra } if intact && !extra.is_empty() => {
                pieces.push(Piece::Other(extra.fields()))
            }
            Block::Other { .. } => {}
        }
    }

    if matches!(model.api, Api::Messages | Api::Responses) {
        drop_trailing_reasoning(&mut pieces);
    }
    pieces
}

/// Reasoning is refused without the block that it led to.
fn drop_trailing_reasoning(pieces: &mut Vec<Piece>) {
    while pieces.pop_if(|piece| matches!(piece, Piece::Reasoning { .. })).is_some() {}
}

/// Hashes of the call ids in a transcript.
#[derive(Clone, Default)]
pub(super) struct CallIds(BTreeSet<u64>);

impl CallIds {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The call's own id if it is valid here and new; else one that depends only on the history so far.
    fn assign(&mut self, call: &Call, model: &Model, own: bool) -> String {
        let id = &call.wire_id;
        // Vertex refuses ids before Gemini 3.
        let takes_no_ids = model.dialect.cloud.is_some() && model.id.starts_with("gemini-2.");
        if model.api == Api::Gemini && (own && id.is_empty() || takes_no_ids) {
            return String::new();
        }
        let portable = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        let valid = match model.api {
            Api::Chat if model.dialect.flavor == Flavor::Mistral => {
                id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            }
            // Some open models have ids like `functions.exec:0`, and expect them back.
            Api::Chat => {
                (1..=40).contains(&id.len())
                    && id.bytes().all(|byte| portable(byte) || own && byte.is_ascii_graphic())
            }
            Api::Messages | Api::Responses | Api::Gemini => {
                (1..=64).contains(&id.len()) && id.bytes().all(portable)
            }
        };
        let mut id = id.clone();
        if !valid {
            id = self.derive(&id);
        }
        while !self.0.insert(stable_hash(id.as_bytes())) {
            id = self.derive(&id);
        }
        id
    }

    /// Nine letters and digits, which every provider takes.
    fn derive(&self, id: &str) -> String {
        const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let hash = stable_hash(format!("{}:{id}", self.0.len()).as_bytes());
        (0..9).map(|place| char::from(DIGITS[(hash / 62u64.pow(place) % 62) as usize])).collect()
    }
}

/// FNV-1a. Request bytes depend on it, so it must be the same in every version and on every machine.
pub(super) fn stable_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
