//! What a request may cost, and how much of a budget it gets. All money is in nano-dollars.
//!
//! A request reserves its input and the whole of its output limit, so the limit is lowered to what the budget can pay.

use std::sync::Arc;

use outboard_api::ErrorCode;
use outboard_models::{Model, Usage};

use crate::TurnError;

/// The least that a request which shares the budget gets, in tokens. Few replies are longer.
const USUAL_OUTPUT: u32 = 4096;
/// A shorter reply would not be worth its input.
const LEAST_OUTPUT: u32 = 64;

/// A request that is about to be sent.
#[derive(Clone, Debug)]
pub struct Quote {
    pub model: Arc<Model>,
    /// Its input, as the provider is likely to count it.
    pub input: Usage,
    /// The output limit that it would have with no budget.
    pub max_output: u32,
    /// Below this it is not sent.
    pub min_output: u32,
    /// Whether it takes a lower limit, so that others can run beside it.
    pub shares: bool,
}

/// Where a budget stands.
#[derive(Clone, Copy, Debug)]
pub struct Funds {
    pub budget: u64,
    /// What finished requests have cost.
    pub spent: u64,
    /// What those under way may still cost.
    pub reserved: u64,
}

/// Permission to send a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub max_output: u32,
    /// What to reserve until its cost is counted.
    pub cost: u64,
}

impl Quote {
    /// For `tokens` of input, of which the provider's cache holds `cached`.
    pub fn new(model: Arc<Model>, tokens: u64, cached: u64, max_output: u32) -> Self {
        let cache_read_tokens = cached.min(tokens);
        let mut input = Usage { cache_read_tokens, ..Usage::default() };
        let prices = model.facts.prices.as_ref();
        if prices.is_some_and(|it| it.cache_write.is_some()) && !model.dialect.no_cache_hints {
            input.cache_write_tokens = tokens - cache_read_tokens;
        } else {
            input.input_tokens = tokens - cache_read_tokens;
        }
        Self { model, input, max_output, min_output: LEAST_OUTPUT, shares: false }
    }

    /// `None` if it must wait for a request under way, and an error if no wait would help.
    pub fn grant(&self, funds: Funds) -> Result<Option<Grant>, TurnError> {
        let Funds { budget, spent, reserved } = funds;
        if self.model.facts.prices.is_none() {
            let name = self.model.name();
            let advice =
                format!("set `prices` under [models.{name:?}] in the config, or change `model`");
            let message = format!("`limits.usd_per_session` needs prices for {name}; {advice}");
            return Err(TurnError::new(ErrorCode::CostLimit, message));
        }
        let (left, least) = (budget.saturating_sub(spent), self.min_output.min(self.max_output));
        if left == 0 || self.cost(least) > left {
            return Err(cost_limit(budget, spent, (left > 0).then(|| self.cost(least))));
        }
        let free = left.saturating_sub(reserved);
        let wanted = self.cost(if self.shares { USUAL_OUTPUT } else { u32::MAX });
        if reserved > 0 && wanted > free {
            return Ok(None);
        }
        let allowance = wanted.max(free / 4).min(free);
        let (mut fits, mut most) = (least, self.max_output);
        while fits < most {
            let middle = most - (most - fits) / 2;
            if self.cost(middle) <= allowance { fits = middle } else { most = middle - 1 }
        }
        Ok(Some(Grant { max_output: fits, cost: self.cost(fits) }))
    }

    fn cost(&self, output: u32) -> u64 {
        let output_tokens = output.min(self.max_output).into();
        self.model.cost(&Usage { output_tokens, ..self.input }).unwrap_or_default()
    }
}

/// `next` is the least that the request which was not sent would cost.
pub(crate) fn cost_limit(budget: u64, spent: u64, next: Option<u64>) -> TurnError {
    let dollars = |nano_dollars| nano_dollars as f64 / 1e9;
    let next = next.map_or_else(String::new, |next| {
        format!(", and its next model call would cost about ${:.4} or more", dollars(next))
    });
    let (spent, budget) = (dollars(spent), dollars(budget));
    let advice = "raise `limits.usd_per_session` and send a message to go on";
    let message = format!("the session has spent ${spent:.4} of its ${budget}{next}; {advice}");
    TurnError::new(ErrorCode::CostLimit, message)
}
