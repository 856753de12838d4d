use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::{Effort, Usage, catalog};

/// A model's limits, abilities and prices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// Tokens of input and output together.
    pub context_window: u32,
    /// Tokens of one reply.
    pub max_output: u32,
    /// Whether it takes images. If not, it gets a note in place of each.
    pub vision: bool,
    #[serde(default)]
    pub thinking: Thinking,
    /// The levels it takes. Empty if it does not reason.
    #[serde(default)]
    pub efforts: Vec<Effort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
}

impl Facts {
    pub(crate) fn is_known_to_reason(&self) -> bool {
        self.thinking != Thinking::Unknown && !self.efforts.is_empty()
    }
}

/// How a request sets the reasoning of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    /// It may not reason at all, so nothing is sent unless an effort is set.
    #[default]
    Unknown,
    /// By a named level.
    Levels,
    /// By a named level, and `none` leaves it the thinking between tool calls.
    BetweenTools,
    /// By a number of tokens.
    Budget,
}

/// US dollars per million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// Uncached input.
    #[serde(deserialize_with = "price")]
    pub input: f64,
    /// Output, reasoning included.
    #[serde(deserialize_with = "price")]
    pub output: f64,
    /// Input read from the cache; by default the same as `input`.
    #[serde(default, deserialize_with = "optional_price", skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    /// Input written to the cache; by default the same as `input`.
    #[serde(default, deserialize_with = "optional_price", skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    /// Other prices for long prompts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<PriceTier>,
}

/// The prices of a whole request whose prompt is longer than `above` tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceTier {
    /// Tokens of input, cached or not.
    pub above: u64,
    pub prices: Prices,
}

impl Prices {
    pub(crate) fn cost(&self, usage: &Usage) -> u64 {
        let reached = self.tiers.iter().filter(|tier| usage.prompt_tokens() > tier.above);
        let prices = reached.max_by_key(|tier| tier.above).map_or(self, |tier| &tier.prices);
        let micro_dollars = usage.input_tokens as f64 * prices.input
            + usage.cache_read_tokens as f64 * prices.cache_read.unwrap_or(prices.input)
            + usage.cache_write_tokens as f64 * prices.cache_write.unwrap_or(prices.input)
            + usage.output_tokens as f64 * prices.output;
        (micro_dollars * 1000.0).round() as u64
    }
}

fn price<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let price = f64::deserialize(deserializer)?;
    if price.is_finite() && price >= 0.0 {
        return Ok(price);
    }
    Err(D::Error::custom("a price is a number of dollars per million tokens, 0 or more"))
}

fn optional_price<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    price(deserializer).map(Some)
}

fn listed_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let overrides =
        FactOverrides { like: Option::deserialize(deserializer)?, ..Default::default() };
    overrides.check().map_err(D::Error::custom)?;
    Ok(overrides.like)
}

/// An operator's corrections to [`Facts`]: `[models."provider/id"]` in the config file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FactOverrides {
    /// The id of a model in the catalog whose facts to start from, for a deployment with a name of its own.
    #[serde(deserialize_with = "listed_id")]
    pub like: Option<String>,
    pub context_window: Option<NonZeroU32>,
    pub max_output: Option<NonZeroU32>,
    pub vision: Option<bool>,
    pub thinking: Option<Thinking>,
    pub efforts: Option<Vec<Effort>>,
    /// Replaces all prices, tiers included.
    pub prices: Option<Prices>,
}

impl FactOverrides {
    /// Refuses a `like` that the catalog lacks.
    pub fn check(&self) -> Result<(), &'static str> {
        match self.like.as_ref().map(|id| catalog::find("", id)) {
            Some(None) => Err("`like` must be a model in the catalog, such as gpt-6.2-sol"),
            _ => Ok(()),
        }
    }

    /// Changes the facts that are set here.
    pub fn apply(&self, facts: &mut Facts) {
        if let Some(listed) = self.like.as_ref().and_then(|id| catalog::find("", id)) {
            *facts = listed;
        }
        facts.context_window = self.context_window.map_or(facts.context_window, NonZeroU32::get);
        facts.max_output =
            self.max_output.map_or(facts.max_output, NonZeroU32::get).min(facts.context_window);
        facts.vision = self.vision.unwrap_or(facts.vision);
        facts.thinking = self.thinking.unwrap_or(facts.thinking);
        if let Some(efforts) = &self.efforts {
            facts.efforts.clone_from(efforts);
        }
        if self.prices.is_some() {
            facts.prices.clone_from(&self.prices);
        }
    }
}
