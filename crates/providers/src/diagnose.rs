//! Describes providers and models, and checks their settings without calling a model.

use futures_util::future::join_all;
use outboard_api::{Error, ModelInfo, Prices, Timestamp};
use outboard_models::{self as models, Flavor, Model};
use serde::Serialize;

use crate::{Endpoint, Ollama, Providers};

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
    pub async fn diagnose(&self) -> Vec<ProviderInfo> {
        let in_use = self.endpoints.iter().filter(|at| at.has_key() || at.is_configured);
        join_all(in_use.map(|endpoint| endpoint.diagnose())).await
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
                let ollama = Ollama { endpoint, route, model: &model, key: key.as_deref() };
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
    async fn diagnose(&self) -> ProviderInfo {
        let error = match self.check() {
            Ok(_) => self.key(None).await.err().map(|failure| failure.message),
            Err(error) => Some(error.to_string()),
        };
        ProviderInfo {
            name: self.provider.name.clone(),
            has_key_command: self.key_command.is_some(),
            headers: self
                .headers
                .iter()
                .flat_map(|it| it.keys())
                .map(ToString::to_string)
                .collect(),
            error,
        }
    }
}

pub(crate) fn describe(model: Model, available: bool) -> ModelInfo {
    let (id, ends, facts) = (model.name(), model.ends(), model.facts);
    let available = available && !ends.as_deref().is_some_and(has_ended);
    let prices =
        facts.prices.map(|models::Prices { input, output, cache_read, cache_write, .. }| {
            Prices::new(input, output, cache_read.unwrap_or(input), cache_write.unwrap_or(input))
        });
    let models::Facts { context_window, max_output, vision, efforts, .. } = facts;
    ModelInfo::new(id, available, ends, context_window, max_output, vision, efforts, prices)
}

/// Dates of this form are in order as text.
fn has_ended(date: &str) -> bool {
    *date <= *Timestamp::now().to_string()
}
