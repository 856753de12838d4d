//! The clouds that resell models: where each serves them, and through which API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::family_name;
use crate::{Api, Model};

/// A cloud that serves several makers' models below one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    /// Amazon Bedrock's runtime endpoint.
    Bedrock,
    /// Azure OpenAI and Microsoft Foundry.
    Azure,
    /// Google Cloud's Vertex AI.
    Vertex,
}

/// Reads an environment variable.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Vertex takes this in the body, in place of the header `anthropic-version`.
pub(crate) const VERTEX_VERSION: &str = "vertex-2023-10-16";

/// A model can choose a subagent's model, so an id must not be able to point the key at another path.
const ESCAPED_IN_ID: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

impl Cloud {
    /// The API that serves `id`. `None` if the id does not tell, as a deployment's name may not.
    pub(crate) fn api_for(self, id: &str) -> Option<Api> {
        let name = family_name(id).to_ascii_lowercase();
        let names_a_maker = id.rsplit('/').next().is_some_and(|last| last.contains('.'));
        match self {
            _ if name.starts_with("claude") => Some(Api::Messages),
            Self::Bedrock if name.starts_with("gpt-") && !name.starts_with("gpt-oss") => {
                Some(Api::Responses)
            }
            Self::Bedrock if names_a_maker => Some(Api::Chat),
            _ => None,
        }
    }

    /// The header for the key. Tokens from Microsoft Entra and from Google are bearer tokens.
    pub(crate) fn key_header(self, api: Api, is_token: bool) -> Option<&'static str> {
        match self {
            Self::Vertex => Some("authorization"),
            Self::Azure if is_token => Some("authorization"),
            Self::Azure if api != Api::Messages => Some("api-key"),
            Self::Azure | Self::Bedrock => None,
        }
    }

    /// The address above all its APIs, or what to set so that there is one.
    pub(crate) fn address(self, url: Option<&str>, variable: Variables) -> Result<String, String> {
        // These become part of a host's name or of a path, which they must not be able to leave.
        let word = |names: &[&str], others: &str| {
            let found = names.iter().find_map(|name| Some((name, variable(name)?)));
            let Some((name, value)) = found else { return Ok(None) };
            let is_word = value.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
            if is_word { Ok(Some(value)) } else { Err(format!("{name} to a name alone")) }
        };
        let url = url.map(root);
        match (self, url) {
            (Self::Vertex, Some(url)) if url.contains("/projects/") => Ok(url),
            (Self::Vertex, url) => {
                let project =
                    word(&["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"], "-.:")?;
                let project = project.ok_or("GOOGLE_CLOUD_PROJECT")?;
                let location = word(&["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"], "-")?;
                let location = location.as_deref().unwrap_or("global");
                let host = url.unwrap_or_else(|| match location {
                    "global" => "https://aiplatform.googleapis.com".into(),
                    "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com"),
                    _ => format!("https://{location}-aiplatform.googleapis.com"),
                });
                let host = host.trim_end_matches("/v1");
                Ok(format!("{host}/v1/projects/{project}/locations/{location}"))
            }
            (_, Some(url)) => Ok(url),
            (Self::Bedrock, None) => {
                let region = word(&["AWS_REGION", "AWS_DEFAULT_REGION"], "-")?;
                Ok(format!("https://bedrock-runtime.{}.amazonaws.com", region.ok_or("AWS_REGION")?))
            }
            (Self::Azure, None) => {
                let resource = word(&["ANTHROPIC_FOUNDRY_RESOURCE"], "-")?;
                let resource = resource.ok_or("ANTHROPIC_FOUNDRY_RESOURCE")?;
                Ok(format!("https://{resource}.services.ai.azure.com"))
            }
        }
    }
}

/// Portals and SDKs give the address with one API's path on it.
fn root(url: &str) -> String {
    let parts = url.split('?').next().unwrap_or(url).trim_end_matches('/').split('/');
    let is_above_the_apis = |(index, part): &(usize, &str)| {
        *index < 3 || !matches!(*part, "openai" | "anthropic" | "publishers")
    };
    let parts = parts.enumerate().take_while(is_above_the_apis).map(|(_, part)| part);
    Vec::from_iter(parts).join("/")
}

impl Model {
    /// Where its requests go, below the provider's address.
    pub(crate) fn path(&self, is_streamed: bool) -> String {
        let id = utf8_percent_encode(self.id.trim_start_matches("models/"), ESCAPED_IN_ID);
        let gemini = |parent: &str| format!("/{parent}/models/{id}:streamGenerateContent?alt=sse");
        match (self.api, self.dialect.cloud) {
            (Api::Messages, None) => "/v1/messages".into(),
            (Api::Messages, Some(Cloud::Vertex)) => {
                let method = if is_streamed { "streamRawPredict" } else { "rawPredict" };
                format!("/publishers/anthropic/models/{id}:{method}")
            }
            (Api::Messages, Some(_)) => "/anthropic/v1/messages".into(),
            (Api::Responses, None) => "/responses".into(),
            (Api::Responses, Some(_)) => "/openai/v1/responses".into(),
            (Api::Chat, None) => "/chat/completions".into(),
            (Api::Chat, Some(Cloud::Vertex)) => "/endpoints/openapi/chat/completions".into(),
            (Api::Chat, Some(_)) => "/openai/v1/chat/completions".into(),
            (Api::Gemini, Some(_)) => gemini("publishers/google"),
            (Api::Gemini, None) => gemini(self.dialect.version.as_deref().unwrap_or("v1beta")),
        }
    }

    /// Fits a request that another harness wrote for the maker's own API to this provider, and returns its path.
    pub fn adapt_request(&self, request: &mut Value) -> String {
        if let (Api::Messages, Some(Cloud::Vertex), Some(fields)) =
            (self.api, self.dialect.cloud, request.as_object_mut())
        {
            fields.shift_remove("model");
            let version = self.dialect.version.as_deref().unwrap_or(VERTEX_VERSION);
            fields.insert("anthropic_version".into(), version.into());
        }
        self.path(request["stream"] == true)
    }
}
