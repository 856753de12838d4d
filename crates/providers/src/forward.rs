//! Forwarding a request that another harness wrote.

use std::sync::Arc;

use outboard_models::{Cloud, Failure, Model};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

use crate::Providers;
use crate::endpoint::Endpoint;
use crate::send::{Outgoing, Rejection, unusable};

/// Removes a provider's keys and headers from what it says. It is an extension of the response.
#[derive(Clone)]
pub struct Redactor(Arc<Endpoint>);

impl Redactor {
    pub fn redact(&self, text: &str) -> String {
        self.0.redact(text)
    }
}

impl Providers {
    /// Adds the provider's headers and key, and returns once a successful response has begun.
    pub async fn forward(
        &self,
        model: &Model,
        path: &str,
        mut headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response, Rejection> {
        let endpoint = self.endpoint(&model.provider).map_err(|error| unusable(&error))?;
        let host = &endpoint.route().map_err(|error| unusable(&error))?.host;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // The harness believes that it talks to the model's maker.
        match (model.dialect.cloud, model.dialect.version.as_deref().map(HeaderValue::from_str)) {
            (Some(Cloud::Vertex), _) => drop(headers.remove("anthropic-version")),
            (Some(_), Some(Ok(version))) if headers.contains_key("anthropic-version") => {
                headers.insert("anthropic-version", version);
            }
            _ => {}
        }
        let request = Outgoing { path: path.into(), headers, body: vec![body.into()] };
        match tokio::time::timeout(self.idle_timeout, endpoint.send(model, request)).await {
            Ok(sent) => sent.map(|mut response| {
                response.extensions_mut().insert(Redactor(endpoint.clone()));
                response
            }),
            Err(_) => {
                Err(Failure::transport(format!("{host} sent nothing for {:?}", self.idle_timeout))
                    .into())
            }
        }
    }

    /// How long a provider may send nothing.
    pub fn idle_timeout(&self) -> std::time::Duration {
        self.idle_timeout
    }
}
