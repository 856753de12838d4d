//! Passing on a request that another harness wrote.

use outboard_models::{Failure, Model};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Response, StatusCode};
use secrecy::ExposeSecret;

use super::Providers;
use super::call::{read_failure, unreachable, unusable};

/// A request that the provider did not take. Nothing in it holds the key.
pub(crate) struct Rejection {
    pub failure: Failure,
    pub status: StatusCode,
    /// The provider's own words, from which a harness learns what to change.
    pub body: Option<String>,
}

impl Providers {
    /// Adds the key, and returns once a successful response has begun.
    pub(crate) async fn forward(
        &self,
        model: &Model,
        path: &str,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response, Rejection> {
        let unsent = |failure| Rejection { failure, status: StatusCode::BAD_GATEWAY, body: None };
        let endpoint = self.endpoint(&model.provider).map_err(|error| unsent(unusable(&error)))?;
        let route = endpoint.route().map_err(|error| unsent(unusable(&error)))?;
        let post =
            route.post(path).headers(headers).header(CONTENT_TYPE, "application/json").body(body);
        let exchange = async {
            let response =
                post.send().await.map_err(|cause| unsent(unreachable(&route.host, cause)))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let (failure, body) = read_failure(model, response).await;
            let key = endpoint.key.as_ref().map_or("", |key| key.expose_secret());
            let body = String::from_utf8_lossy(&body).into_owned();
            let is_fit =
                !matches!(status.as_u16(), 401 | 403) && (key.len() < 8 || !body.contains(key));
            Err(Rejection {
                failure: failure.without_key(key),
                status,
                body: is_fit.then_some(body),
            })
        };
        tokio::time::timeout(self.silence, exchange).await.unwrap_or_else(|_| {
            let silent = format!("{} sent nothing for {:?}", route.host, self.silence);
            Err(unsent(Failure::transport(silent)))
        })
    }

    /// How long a provider may send nothing.
    pub(crate) fn silence(&self) -> std::time::Duration {
        self.silence
    }
}
