//! Checking the providers' settings, without calling a model.

use futures_util::future::join_all;
use outboard_models::Flavor;
use serde::Serialize;

use crate::Providers;
use crate::endpoint::Endpoint;
use crate::info::has_ended;
use crate::ollama::Ollama;
use outboard_api::Error;

/// A provider that has a key or settings of its own.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ProviderInfo {
    /// The part before the slash in `provider/id`.
    pub name: String,
    /// Whether its key comes from a command, which was run.
    pub has_key_command: bool,
    /// The names of the headers that it adds to each request.
    pub headers: Vec<String>,
    /// Why it can't be used.
    pub error: Option<String>,
}

impl Providers {
    pub async fn examine(&self) -> Vec<ProviderInfo> {
        let in_use = self.endpoints.iter().filter(|at| at.has_key() || at.is_configured);
        join_all(in_use.map(|endpoint| endpoint.examine())).await
    }

    pub async fn warnings(&self, name: &str) -> Result<Vec<String>, Error> {
        let model = self.resolve(Some(name))?;
        let mut warnings = Vec::from_iter(model.ends().map(|date| {
            let verb = if has_ended(&date) { "ended" } else { "ends" };
            format!("{} {verb} on {date}; choose another `model`", model.name())
        }));
        if model.dialect.flavor == Flavor::Ollama {
            let endpoint = self.endpoint(&model.provider)?;
            let route = endpoint.route()?;
            let ask = async {
                let key = endpoint.key(None).await?;
                let ollama = Ollama::new(endpoint, route, &model, key.as_deref());
                ollama.window().await.map(|window| window.and_then(|it| ollama.warning(it)))
            };
            warnings.extend(match tokio::time::timeout(self.idle_timeout, ask).await {
                Ok(Ok(warning)) => warning,
                Ok(Err(failure)) => Some(format!("{failure}; check that Ollama runs")),
                Err(_) => Some(format!("{} does not answer; check that Ollama runs", route.host)),
            });
        }
        Ok(warnings)
    }
}

impl Endpoint {
    async fn examine(&self) -> ProviderInfo {
        let error = match self.check() {
            Ok(_) => self.key(None).await.err().map(|failure| failure.message),
            Err(error) => Some(error.to_string()),
        };
        ProviderInfo {
            name: self.provider.name.clone(),
            has_key_command: self.key_command.is_some(),
            headers: self.header_names(),
            error,
        }
    }
}
