use std::sync::Arc;

use outboard_engine::{EndReason, Entry, Funds, Inbound, Quote};
use outboard_models::{Model, Prices, Stop, Usage};
use outboard_testkit::{Answer, Api};

use crate::host::*;

const CENT: u64 = 10_000_000;

/// A cent buys 10,000 tokens of input, 100,000 from the cache or 1,000 of output.
fn priced(api: Api) -> Model {
    let mut model = model(api);
    model.facts.prices =
        Some(Prices { input: 1.0, output: 10.0, cache_read: Some(0.1), ..Prices::default() });
    model
}

fn with_budget(api: Api, budget: u64) -> TestHost {
    TestHost::with(priced(api), |settings| settings.budget = Some(budget))
}

#[test]
fn a_request_whose_input_costs_more_than_is_left_is_not_sent() {
    let mut host = with_budget(Api::Messages, CENT);
    host.say(&filler(11_000));
    assert!(host.request.is_none());
    assert_eq!(host.ending(), (EndReason::Limit, "cost_limit"));
    host.send(Inbound::Compact);
    assert!(host.request.is_none() && host.inbox.is_empty());
    host.configure(|settings| settings.budget = Some(2 * CENT));
    host.goes_on();
}

#[test]
fn the_output_limit_is_what_the_budget_can_pay() {
    for api in Api::ALL {
        let mut host = with_budget(api, CENT);
        host.say(&filler(5_000));
        let limit = host.sees().max_output.unwrap();
        assert!((450..=500).contains(&limit), "{api:?}: {limit}");
    }
}

#[test]
fn a_cached_conversation_is_quoted_at_the_caches_price_for_as_long_as_that_lasts() {
    for (cache_write_tokens, minutes, is_sent) in
        [(50_000, 4, true), (50_000, 6, false), (0, 4, false)]
    {
        let mut host = with_budget(Api::Messages, 6 * CENT);
        host.say(&filler(50_000));
        let input_tokens = 50_000 - cache_write_tokens;
        let usage = Usage { input_tokens, cache_write_tokens, ..Usage::default() };
        host.reply_edited(Answer::text("Read."), |reply| reply.usage = usage);
        host.crash();
        host.now.0 += minutes * 60_000_000;
        host.say("And?");
        assert_eq!(host.request.is_some(), is_sent, "{cache_write_tokens} {minutes}");
    }
}

#[test]
fn a_summary_that_the_budget_cut_off_is_paid_for_and_replaces_nothing() {
    let mut host = with_budget(Api::Messages, CENT);
    host.chat("one", "One.");
    let before = host.engine.usage().cost;
    host.send(Inbound::Compact);
    assert!(host.is_summarising());
    host.reply_edited(Answer::text("The sto"), |reply| reply.stop = Stop::Length);
    assert!(host.request.is_none() && host.engine.usage().cost > before);
    assert_eq!(host.count(|entry| matches!(entry, Entry::CompactionFailed { .. })), 1);
}

#[test]
fn a_reply_that_breaks_off_or_is_cancelled_is_counted_once() {
    let mut host = with_budget(Api::Responses, 100 * CENT);
    host.say(&filler(10_000));
    host.engine.set_streamed(Usage { output_tokens: 1000, ..Usage::default() });
    host.reply(Answer::status(503));
    let broken = host.engine.usage().cost;
    assert!((2 * CENT..2 * CENT + CENT / 10).contains(&broken), "the input is estimated: {broken}");
    host.wait();
    host.engine.set_streamed(Usage { input_tokens: 10_000, ..Usage::default() });
    host.send(Inbound::Cancel);
    host.say("again");
    host.send(Inbound::Cancel);
    host.crash();
    assert_eq!(host.engine.usage().cost, broken + CENT);
}

#[test]
fn a_model_with_no_prices_is_not_called_under_a_budget() {
    let mut unpriced = model(Api::Chat);
    unpriced.facts.prices = None;
    let mut host = TestHost::with(unpriced, |settings| settings.budget = Some(CENT));
    host.say("go");
    assert_eq!(host.ending(), (EndReason::Limit, "cost_limit"));
}

#[test]
fn grants_never_add_up_to_more_than_is_left_and_only_a_request_under_way_makes_another_wait() {
    let (model, mut random) = (Arc::new(priced(Api::Messages)), fastrand::Rng::with_seed(1));
    let (mut waits, mut most_at_once) = (0, 0);
    for _ in 0..200 {
        let budget = random.u64(..100 * CENT);
        let mut funds = Funds { budget, spent: random.u64(..=budget), reserved: 0 };
        for at_once in 1..=16 {
            let tokens = random.u64(..50_000);
            let quote = Quote::new(model.clone(), tokens, 0, 64_000);
            match (Quote { shares: random.u8(..8) > 0, ..quote }).grant(funds) {
                Ok(Some(grant)) => {
                    assert_eq!(grant.cost, tokens * 1000 + u64::from(grant.max_output) * 10_000);
                    funds.reserved += grant.cost;
                    most_at_once = most_at_once.max(at_once);
                }
                Ok(None) => {
                    assert!(funds.reserved > 0);
                    waits += 1;
                    break;
                }
                Err(_) => {
                    assert!(tokens * 1000 + 640_000 > budget - funds.spent);
                    break;
                }
            }
            assert!(funds.spent + funds.reserved <= budget);
        }
    }
    assert!(waits > 0 && most_at_once >= 6, "{waits} {most_at_once}");
}
