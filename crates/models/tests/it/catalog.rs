//! Facts and prices.

use outboard_models::{Effort, FactOverrides, Facts, RequestOptions, Transcript, Usage, presets};
use serde_json::{Value, json};

use crate::helpers::*;

#[test]
fn every_row_is_found_and_its_requests_are_accepted_at_every_effort() {
    let rows = include_str!("../../data/catalog.jsonl")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let listed: Vec<_> = presets().iter().flat_map(|provider| provider.models()).collect();
    assert_eq!(rows.clone().count(), listed.len());
    for mut row in rows {
        let model = model(row["model"].as_str().unwrap());
        assert_eq!(model.facts, serde_json::from_value::<Facts>(row["facts"].take()).unwrap());
        let transcript = Transcript::new(&model, "", &[]);
        for effort in Effort::ALL.iter().copied().map(Some).chain([None]) {
            judge(
                &model,
                &transcript.request(&RequestOptions { effort, max_output: u32::MAX, ..OPTIONS }),
            );
        }
    }
}

#[test]
fn every_default_model_has_prices() {
    for provider in presets().into_iter().filter(|provider| provider.key_required) {
        assert!(
            provider.model(provider.default_model.as_ref().unwrap()).facts.prices.is_some(),
            "{}",
            provider.name
        );
    }
}

#[test]
fn dated_ids_and_gateways_spellings_find_the_same_facts() {
    assert_eq!(
        model("anthropic/claude-haiku-4-5-20251001").facts,
        model("anthropic/claude-haiku-4-5").facts
    );
    assert_eq!(model("openai/gpt-5.5-2026-04-23").facts, model("openai/gpt-5.5").facts);
    assert_eq!(
        model("openrouter/anthropic/claude-opus-5.5").facts,
        model("anthropic/claude-opus-5-5").facts
    );
}

#[test]
fn clouds_spellings_find_the_same_facts() {
    for (name, listed) in [
        ("bedrock/global.anthropic.claude-opus-5-6", "anthropic/claude-opus-5-6"),
        ("bedrock/us-gov.anthropic.claude-opus-4-6-v1", "anthropic/claude-opus-4-6"),
        ("compat/eu.anthropic.claude-haiku-4-5-20251001-v1:0", "anthropic/claude-haiku-4-5"),
        (
            "bedrock/arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5-5",
            "anthropic/claude-opus-5-5",
        ),
        ("bedrock/us.openai.gpt-6.2-sol", GPT),
        ("vertex/claude-haiku-4-5@20251001", "anthropic/claude-haiku-4-5"),
        ("vertex/claude-opus-5-5@default", "anthropic/claude-opus-5-5"),
        ("azure/GPT-6.2-Sol", GPT),
        ("openrouter/openai/gpt-6.2-sol:nitro", GPT),
    ] {
        assert_eq!(model(name).facts, model(listed).facts, "{name}");
    }
    assert_eq!(model("openrouter/openai/gpt-6.2-sol:free").facts.prices, None);
    assert_eq!(model("bedrock/us.anthropic.claude-opus-9").facts.context_window, 200_000);
    let like = serde_json::from_value(json!({"like": "gpt-6.2-sol"})).unwrap();
    assert_eq!(model("azure/prod").with_overrides(&like).facts, model(GPT).facts);
}

#[test]
fn no_default_model_has_an_end() {
    assert_eq!(model("google/gemini-4-argon").ends().unwrap(), "2026-12-15");
    let ending = presets()
        .iter()
        .flat_map(|it| it.models())
        .filter(|it| it.ends().is_some())
        .collect::<Vec<_>>();
    for default in presets().into_iter().filter_map(|provider| provider.default_model) {
        let is_it = |id: &str| default.replace('.', "-").ends_with(&id.replace('.', "-"));
        assert!(!ending.iter().any(|model| is_it(&model.id)), "{default}");
    }
}

#[test]
fn a_gpt_from_before_reasoning_is_not_asked_for_it() {
    for name in ["openai/gpt-4o", "openai/gpt-4o-mini", "openai/gpt-4.1-nano"] {
        let sent = body_with(&begin(name), Some(Effort::High));
        assert!(sent["include"].is_null() && sent["reasoning"].is_null(), "{sent}");
    }
    assert_eq!(body(&begin("openai/gpt-9"))["include"], json!(["reasoning.encrypted_content"]));
}

#[test]
fn an_unknown_id_has_no_price_and_is_asked_for_nothing_special() {
    for name in ["anthropic/claude-next", "openai/界界界界界", "google/gemini-9", "ollama/qwen:7b"]
    {
        assert_eq!(model(name).cost(&Usage { input_tokens: 1, ..Usage::default() }), None);
        let sent = body(&begin(name)).to_string();
        assert!(
            !sent.contains("thinking") && !sent.contains("effort") && !sent.contains("summary"),
            "{sent}"
        );
    }
    assert_eq!(model("ollama/qwen:7b").facts.context_window, 32_768);
}

#[test]
fn a_long_prompt_pays_its_tiers_prices_for_the_whole_request() {
    let prices = json!({"input": 1, "output": 5, "cache_read": 0.1, "cache_write": 1.25,
        "tiers": [{"above": 1000, "prices": {"input": 2, "output": 10, "cache_read": 0.2}}]});
    let model =
        model(CHAT).with_overrides(&serde_json::from_value(json!({"prices": prices})).unwrap());
    let usage = Usage {
        input_tokens: 100,
        cache_read_tokens: 800,
        cache_write_tokens: 100,
        output_tokens: 10,
        reasoning_tokens: 5,
    };
    assert_eq!(model.cost(&usage), Some(100_000 + 80_000 + 125_000 + 50_000));
    assert_eq!(
        model.cost(&Usage { cache_read_tokens: 801, ..usage }),
        Some(200_000 + 160_200 + 200_000 + 100_000)
    );
}

#[test]
fn overrides_change_only_what_they_name_and_refuse_nonsense() {
    let read = serde_json::from_value::<FactOverrides>;
    let facts = model(CLAUDE)
        .with_overrides(&read(json!({"context_window": 20_000, "vision": false})).unwrap())
        .facts;
    assert_eq!(
        facts,
        Facts { context_window: 20_000, max_output: 20_000, vision: false, ..model(CLAUDE).facts }
    );
    for wrong in [
        json!({"window": 1}),
        json!({"like": "gpt-unheard-of"}),
        json!({"max_output": 0}),
        json!({"prices": {"input": -1, "output": 1}}),
    ] {
        assert!(read(wrong).is_err());
    }
}
