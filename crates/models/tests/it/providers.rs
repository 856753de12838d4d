//! Providers that users define.

use outboard_models::{Flavor, Provider, ProviderConfig, Transcript};
use serde_json::{Value, json};

use crate::rig::*;

fn resolve(name: &str, config: Value) -> Result<Provider, String> {
    let config: ProviderConfig =
        serde_json::from_value(config).map_err(|error| error.to_string())?;
    config.resolve(name).map_err(|error| error.to_string())
}

#[test]
fn a_gateway_sets_its_own_version_header_and_cache_hints() {
    let config = json!({"api": "messages", "base_url": "https://gateway.example/", "key_variable": "GATEWAY_KEY",
        "key_header": "Authorization", "version": "2023-06-01", "cache_hints": false, "drop_stale_reasoning": true});
    let gateway = resolve("gateway", config).unwrap();
    assert_eq!(
        (gateway.base_url.as_deref(), gateway.key_required),
        (Some("https://gateway.example"), true)
    );
    assert_eq!(gateway.auth_header("k"), ("authorization".into(), "Bearer k".into()));
    let transcript = Transcript::new(&gateway.model("claude-opus-5-6"), "Be brief.", &[]);
    assert!(
        transcript.request(&OPTIONS).headers.contains(&("anthropic-version", "2023-06-01".into()))
    );
    assert_eq!(accepted(&transcript).cache_marks(), 0);
    assert_eq!(
        body(&transcript)["thinking"]["block_binding"]["prefix_mismatch_behavior"],
        "drop_block"
    );
}

#[test]
fn a_presets_name_changes_only_what_is_set() {
    let ollama = resolve("ollama", json!({"base_url": "http://gpu.example:11434/v1"})).unwrap();
    assert_eq!(ollama.model("qwen"), model("ollama/qwen"));
    let blind = resolve("ollama", json!({"defaults": {"vision": false}})).unwrap().model("qwen");
    assert_eq!((blind.facts.vision, blind.facts.context_window), (false, 32_768));
}

#[test]
fn a_known_host_gets_its_flavor() {
    let provider = resolve("mine", json!({"base_url": "https://api.mistral.ai/v1"})).unwrap();
    assert_eq!(provider.model("any").dialect.flavor, Flavor::Mistral);
}

#[test]
fn settings_that_cannot_work_are_refused_by_name_without_their_value() {
    let url = "https://example.com";
    for (config, named) in [
        (json!({}), "`base_url`"),
        (json!({"base_url": "example.com"}), "https://"),
        (json!({"base_url": url, "api_key": "sk-secret"}), "unknown field `api_key`"),
        (json!({"base_url": url, "key_variable": "sk-secret"}), "`key_variable`"),
        (json!({"base_url": url, "key_header": "a\r\nb"}), "`key_header`"),
        (json!({"base_url": url, "version": "v1"}), "`version`"),
        (json!({"base_url": url, "api": "gemini", "flavor": "mistral"}), "`flavor`"),
    ] {
        let error = resolve("mine", config).unwrap_err();
        assert!(error.contains(named) && !error.contains("sk-secret"), "{error}");
    }
    assert!(resolve("a/b", json!({"base_url": url})).is_err());
}
