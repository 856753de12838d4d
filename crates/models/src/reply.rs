use std::ops::AddAssign;

use outboard_text::parse_json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Api, Model};

/// One answer of a model, as it was received.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// `provider/id` of the model that was asked. Only that model gets the reasoning back.
    pub model: String,
    /// The API whose fields [`Extra`] holds.
    pub api: Api,
    /// In the order they came.
    pub blocks: Vec<Block>,
    pub stop: Stop,
    /// What the provider said of a refusal: one short line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// All zero if the provider reported none.
    pub usage: Usage,
}

impl Reply {
    /// A reply made of `blocks`, without usage, that ended normally.
    pub fn new(model: &Model, blocks: Vec<Block>) -> Self {
        let has_calls = blocks.iter().any(|block| matches!(block, Block::Call(_)));
        let stop = if has_calls { Stop::Calls } else { Stop::Done };
        let usage = Usage::default();
        Self { model: model.name(), api: model.api, blocks, stop, refusal: None, usage }
    }

    /// What it says to the user: the same text as its deltas, joined.
    pub fn text(&self) -> String {
        let blocks = self.blocks.iter();
        blocks.map(|block| if let Block::Text { text, .. } = block { text } else { "" }).collect()
    }

    /// The part of its reasoning that the provider shows.
    pub fn reasoning(&self) -> String {
        let texts = self
            .blocks
            .iter()
            .map(|block| if let Block::Reasoning { text, .. } = block { text } else { "" });
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks
            .iter()
            .filter_map(|block| if let Block::Call(call) = block { Some(call) } else { None })
    }

    /// A copy with nothing that is bound to the history before it: no reasoning, signatures or item ids.
    pub fn without_reasoning(&self) -> Reply {
        let blocks = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, extra } => {
                let mut fields = extra.fields();
                fields.retain(|key, _| key == "phase");
                Some(Block::Text { text: text.clone(), extra: fields.into() })
            }
            Block::Call(call) => {
                Some(Block::Call(Call::new(&call.wire_id, &call.name, &call.arguments)))
            }
            Block::Reasoning { .. } | Block::Other { .. } => None,
        });
        let (model, refusal) = (self.model.clone(), self.refusal.clone());
        Reply { model, refusal, blocks: blocks.collect(), ..*self }
    }
}

/// A part of a [`Reply`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        /// May be blank.
        text: String,
        #[serde(default, skip_serializing_if = "Extra::is_empty")]
        extra: Extra,
    },
    /// Thinking, usually signed or encrypted.
    Reasoning {
        /// The readable part, which may be empty.
        text: String,
        /// The signature and the provider's other fields.
        #[serde(default, skip_serializing_if = "Extra::is_empty")]
        extra: Extra,
    },
    Call(Call),
    /// A kind of block that this version does not know. It is kept and replayed.
    Other {
        extra: Extra,
    },
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), extra: Extra::default() }
    }
}

/// A request of the model to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The provider's id, which may be empty or repeat.
    pub wire_id: String,
    /// As the model wrote it: maybe no tool's name.
    pub name: String,
    /// JSON text as the model wrote it: maybe broken.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

/// Stays well under the 128 levels that JSON parsers take, for the requests and records that hold an input.
const MAX_INPUT_DEPTH: usize = 64;

impl Call {
    /// A call without provider's fields.
    pub fn new(
        wire_id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        let (wire_id, name, arguments) = (wire_id.into(), name.into(), arguments.into());
        Self { wire_id, name, arguments, extra: Extra::default() }
    }

    /// The arguments as an object, or what is wrong with them. They are never repaired: half a command must not run.
    pub fn input(&self) -> Result<Value, String> {
        match parse_json::<Value>(self.arguments.as_bytes()) {
            Err(error) => Err(format!("the arguments are not valid JSON: {error}")),
            Ok(input) if !input.is_object() => Err("the arguments are not a JSON object".into()),
            Ok(input) if depth(&input) > MAX_INPUT_DEPTH => {
                Err(format!("the arguments are nested more than {MAX_INPUT_DEPTH} levels deep"))
            }
            Ok(input) => Ok(input),
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Fields that only the provider understands.
///
/// They are held as the text of a JSON object, so that no store can reorder them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Extra(Box<str>);

impl Extra {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fields, in the order they came.
    pub fn fields(&self) -> Map<String, Value> {
        if self.is_empty() { Map::new() } else { serde_json::from_str(&self.0).unwrap_or_default() }
    }
}

impl From<Map<String, Value>> for Extra {
    fn from(fields: Map<String, Value>) -> Self {
        if fields.is_empty() {
            Self::default()
        } else {
            Self(Value::Object(fields).to_string().into())
        }
    }
}

/// Whether the field is a string that is not empty.
pub(crate) fn has(fields: &Map<String, Value>, name: &str) -> bool {
    fields.get(name).and_then(Value::as_str).is_some_and(|text| !text.is_empty())
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The model has finished and made no call.
    Done,
    /// It waits for the results of its calls.
    Calls,
    /// It hit the output limit, so its last call may be cut.
    Length,
    /// The provider paused it: ask again.
    Pause,
    /// The model or a filter declined.
    Refused,
    /// The context window filled up while it wrote.
    WindowFull,
}

/// Tokens of one request, or a sum. The three kinds of input are disjoint, whichever way the API counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Input that was neither read from the cache nor written to it.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    /// The part of `output_tokens` that was reasoning, where the provider says.
    pub reasoning_tokens: u64,
}

impl Usage {
    /// As the API shows it. The cost is in nano-dollars, and `None` if the model has no prices.
    pub fn with_cost(&self, cost: Option<u64>) -> outboard_api::Usage {
        let mut usage = outboard_api::Usage::default();
        usage.input_tokens = self.input_tokens;
        usage.cache_read_tokens = self.cache_read_tokens;
        usage.cache_write_tokens = self.cache_write_tokens;
        usage.output_tokens = self.output_tokens;
        usage.reasoning_tokens = self.reasoning_tokens;
        usage.cost_usd = cost.map(|cost| cost as f64 / 1e9);
        usage
    }

    /// All input, cached or not.
    pub fn prompt_tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.cache_read_tokens)
            .saturating_add(self.cache_write_tokens)
    }

    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens().saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
    }
}
