//! The built-in providers. `scripts/refresh_catalog.py` reads the default models from the calls of `defaulting_to`.

use super::Provider;
use crate::{Api, Cloud, Dialect, FactOverrides};

/// The built-in providers, in the order to prefer them when several have a key.
pub fn presets() -> Vec<Provider> {
    let hosted = |name, api, url: &str, key: &str| Provider {
        key_variable: Some(key.into()),
        key_required: true,
        ..Provider::new(name, api, url)
    };
    let cloud = |name, cloud, api, key: Option<&str>| Provider {
        base_url: None,
        key_variable: key.map(Into::into),
        key_required: true,
        dialect: Dialect { cloud: Some(cloud), ..Dialect::default() },
        ..Provider::new(name, api, "")
    };
    let (anthropic, google) =
        ("https://api.anthropic.com", "https://generativelanguage.googleapis.com");
    let openrouter = "https://openrouter.ai/api/v1";
    vec![
        hosted("anthropic", Api::Messages, anthropic, "ANTHROPIC_API_KEY")
            .with_url_variable("ANTHROPIC_BASE_URL")
            .defaulting_to("claude-opus-5-6"),
        hosted("openai", Api::Responses, "https://api.openai.com/v1", "OPENAI_API_KEY")
            .with_url_variable("OPENAI_BASE_URL")
            .defaulting_to("gpt-6.2-sol"),
        hosted("google", Api::Gemini, google, "GEMINI_API_KEY")
            .with_url_variable("GOOGLE_GEMINI_BASE_URL")
            .defaulting_to("gemini-4-carbon"),
        hosted("openrouter", Api::Chat, openrouter, "OPENROUTER_API_KEY")
            .defaulting_to("anthropic/claude-opus-5.5"),
        Provider {
            defaults: FactOverrides { vision: Some(false), ..FactOverrides::default() },
            ..hosted("deepseek", Api::Chat, "https://api.deepseek.com", "DEEPSEEK_API_KEY")
        }
        .defaulting_to("deepseek-v4-pro"),
        Provider {
            name: "compat".into(),
            key_variable: Some("OUTBOARD_COMPAT_API_KEY".into()),
            ..Provider::default()
        }
        .with_url_variable("OUTBOARD_COMPAT_BASE_URL"),
        Provider {
            // Until Ollama has been asked.
            defaults: FactOverrides {
                context_window: 32_768.try_into().ok(),
                ..FactOverrides::default()
            },
            ..Provider::new("ollama", Api::Chat, "http://127.0.0.1:11434/v1")
        },
        // On the clouds, Opus 5.6 refuses an account until its owner has turned data retention on.
        cloud("bedrock", Cloud::Bedrock, Api::Messages, Some("AWS_BEARER_TOKEN_BEDROCK"))
            .with_url_variable("ANTHROPIC_BEDROCK_BASE_URL")
            .defaulting_to("global.anthropic.claude-opus-5-5"),
        cloud("azure", Cloud::Azure, Api::Responses, Some("AZURE_OPENAI_API_KEY"))
            .with_url_variable("AZURE_OPENAI_ENDPOINT")
            .defaulting_to("gpt-6.2-sol"),
        cloud("foundry", Cloud::Azure, Api::Messages, Some("ANTHROPIC_FOUNDRY_API_KEY"))
            .with_url_variable("ANTHROPIC_FOUNDRY_BASE_URL")
            .defaulting_to("claude-opus-5-5"),
        cloud("vertex", Cloud::Vertex, Api::Gemini, None)
            .with_url_variable("GOOGLE_VERTEX_BASE_URL")
            .defaulting_to("gemini-4-carbon"),
    ]
}

impl Provider {
    fn with_url_variable(self, url_variable: &str) -> Self {
        Self { url_variable: Some(url_variable.into()), ..self }
    }

    fn defaulting_to(self, model: &str) -> Self {
        Self { default_model: Some(model.into()), ..self }
    }
}
