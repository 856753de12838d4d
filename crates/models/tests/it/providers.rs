//! Providers that users define.

use outboard_models::{Api, Flavor, Provider, ProviderConfig, Transcript};
use serde_json::{Value, json};

use crate::helpers::*;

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
    assert_eq!(
        gateway.auth_header(Api::Messages, "k"),
        ("authorization".into(), "Bearer k".into())
    );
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
        (json!({"base_url": url, "headers": {"a b": "sk-secret"}}), "`headers`"),
        (json!({"base_url": url, "headers": {"a": "sk-secret\r\nb: c"}}), "`headers`"),
        (json!({"base_url": url, "headers": {"Host": "sk-secret"}}), "`headers`"),
        (json!({"base_url": url, "key_command": []}), "`key_command`"),
        (json!({"base_url": url, "key_command": "sk-secret", "key_variable": "A"}), "remove one"),
        (json!({"base_url": url, "key_ttl_seconds": 5}), "needs `key_command`"),
        (json!({"preset": "vertx"}), "`preset`"),
        (json!({"base_url": url, "version": "v1"}), "`version`"),
        (json!({"base_url": url, "api": "gemini", "flavor": "mistral"}), "`flavor`"),
    ] {
        let error = resolve("mine", config).unwrap_err();
        assert!(error.contains(named) && !error.contains("sk-secret"), "{error}");
    }
    assert!(resolve("a/b", json!({"base_url": url})).is_err());
}

#[test]
fn debug_shows_no_header_value_and_no_command() {
    let config = json!({"headers": {"x-team": "hush"}, "key_command": "echo hush"});
    let shown = format!("{:?}", resolve("openai", config).unwrap());
    assert!(shown.contains("x-team") && !shown.contains("hush"), "{shown}");
}

fn address(name: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    resolve(name, json!({})).unwrap().address(&variable)
}

#[test]
fn a_cloud_is_reached_as_its_own_clients_reach_it() {
    let (region, project) = (("AWS_REGION", "eu-west-1"), ("GOOGLE_CLOUD_PROJECT", "p"));
    let bedrock = "https://bedrock-runtime.eu-west-1.amazonaws.com";
    let azure = "https://openai.openai.azure.com";
    let pasted = format!("{azure}/openai/deployments/d/chat/completions?api-version=1");
    for (name, variables, header, url) in [
        ("bedrock/global.anthropic.claude-opus-5-6", &[region][..], "x-api-key", format!("{bedrock}/anthropic/v1/messages")),
        ("bedrock/us.openai.gpt-6.2-sol", &[region], "authorization", format!("{bedrock}/openai/v1/responses")),
        ("bedrock/qwen.qwen3-32b-v1:0", &[region], "authorization", format!("{bedrock}/openai/v1/chat/completions")),
        ("azure/prod", &[("AZURE_OPENAI_ENDPOINT", pasted.as_str())], "api-key", format!("{azure}/openai/v1/responses")),
        (
            "foundry/prod",
            &[("ANTHROPIC_FOUNDRY_RESOURCE", "r")],
            "x-api-key",
            "https://r.services.ai.azure.com/anthropic/v1/messages".into(),
        ),
        (
            "vertex/gemini-4-carbon",
            &[project],
            "authorization",
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/google/models/gemini-4-carbon:streamGenerateContent?alt=sse".into(),
        ),
        (
            "vertex/claude-haiku-4-5@20251001",
            &[project, ("CLOUD_ML_REGION", "us-east5")],
            "authorization",
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict".into(),
        ),
    ] {
        let transcript = begin(name);
        let (provider, api) = (&transcript.model().provider, transcript.model().api);
        assert_eq!(address(provider, variables).unwrap() + &transcript.request(&OPTIONS).path, url);
        assert_eq!(resolve(provider, json!({})).unwrap().auth_header(api, "k").0, header, "{name}");
        assert_eq!(accepted(&transcript).model, transcript.model().id);
    }
}

#[test]
fn a_cloud_without_an_address_names_the_variable() {
    for (name, variables, named) in [
        ("bedrock", &[][..], "AWS_REGION"),
        ("bedrock", &[("AWS_REGION", "evil.example/")], "AWS_REGION to a name alone"),
        ("azure", &[("ANTHROPIC_FOUNDRY_RESOURCE", "r")], "AZURE_OPENAI_ENDPOINT"),
        ("foundry", &[], "ANTHROPIC_FOUNDRY_RESOURCE"),
        ("vertex", &[], "GOOGLE_CLOUD_PROJECT"),
    ] {
        assert_eq!(address(name, variables).unwrap_err(), named);
    }
}

#[test]
fn a_server_that_is_described_in_full_keeps_its_paths_under_a_clouds_name() {
    let config = json!({"base_url": "https://a.example/openai/v1", "key_variable": "A"});
    let own = resolve("azure", config.clone()).unwrap();
    assert_eq!((own.model("gpt-5.5").api, own.dialect.cloud), (Api::Chat, None));
    let mut config = config;
    config["preset"] = "azure".into();
    let second = resolve("azure-eu", config).unwrap();
    let elsewhere = |_: &str| Some("https://b.example".to_owned());
    assert_eq!(second.address(&elsewhere).unwrap(), "https://a.example");
}
