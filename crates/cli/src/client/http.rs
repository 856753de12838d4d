//! Requests to a server, which are repeated, safely, while it is out of reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use outboard::{Error, ErrorKind, Page};
use reqwest::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;

/// How long to wait for a server that has answered before: long enough for a deploy.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
/// And for one that never has, which more likely is not there at all.
const FIRST_PATIENCE: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub(super) struct Http {
    client: reqwest::Client,
    base: Url,
    authorization: HeaderValue,
    has_answered: Arc<AtomicBool>,
}

impl Http {
    pub(super) fn new(url: &str, settings: &Settings) -> Result<Self, Failure> {
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none();
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut base = base.filter(is_plain).ok_or_else(|| {
            Failure::usage(
                "OUTBOARD_URL (or --url) must look like http://127.0.0.1:7700, with no password",
            )
        })?;
        base.set_query(None);
        base.set_fragment(None);
        let path = base.path().trim_end_matches('/');
        base.set_path(&format!("{}/v1", path.strip_suffix("/v1").unwrap_or(path)));
        let is_here = !settings.has_distant_server();

        // The file's token is that of this machine's server, and no other host may be sent it.
        let from_file = || std::fs::read(settings.token_file()).ok().filter(|_| is_here);
        let decode = |bytes: Vec<u8>| {
            outboard::input::decode_text(&bytes).map_err(|cause| {
                let file = settings.token_file();
                Failure::usage(format!("cannot use the token in {}: {cause}", file.display()))
            })
        };
        let token = settings.token().map(Ok).or_else(|| from_file().map(decode)).transpose()?;
        let token = token.ok_or_else(|| {
            Failure::usage(
                "set OUTBOARD_TOKEN to the server's token; `outboard serve` says where it keeps it",
            )
        })?;
        if settings.has_config_flag {
            terminal::warn(
                "the server has its own settings, so --config only says where its token is",
            );
        }
        if settings.has_data_dir_flag && settings.token().is_some() {
            terminal::warn("the server has its own data folder, so --data-dir is not used");
        }
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| {
                Failure::usage("OUTBOARD_TOKEN holds characters that no token has; set it again")
            })?;
        authorization.set_sensitive(true);

        #[allow(
            deprecated,
            reason = "the library uses ring too, since it builds quickly everywhere"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("outboard-cli/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        if is_here {
            client = client.no_proxy();
        }
        if base.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| {
            let advice = "install the system's CA certificates or set SSL_CERT_FILE to a PEM file, in UTF-8 with no BOM";
            Failure::usage(format!("cannot set up HTTPS: {}; {advice}", root_cause(&error)))
        })?;
        Ok(Self { client, base, authorization, has_answered: Arc::default() })
    }

    /// A request to the path beneath `/v1` that has these segments.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path);
        }
        let is_post = method == Method::POST;
        let request =
            self.client.request(method, url).header(AUTHORIZATION, self.authorization.clone());
        if is_post {
            request.header("idempotency-key", uuid::Uuid::new_v4().to_string())
        } else {
            request
        }
    }

    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.bytes(request).await?).map_err(|cause| self.strange(&cause))
    }

    /// One string of the answer.
    pub(super) async fn text_field(
        &self,
        request: RequestBuilder,
        name: &str,
    ) -> Result<String, Error> {
        let answer: Value = self.json(request).await?;
        let missing = || self.strange(&format!("there is no `{name}`"));
        answer[name].as_str().map(str::to_owned).ok_or_else(missing)
    }

    pub(super) async fn delete(&self, path: &[&str]) -> Result<(), Error> {
        match self.bytes(self.request(Method::DELETE, path)).await {
            // The answer to an earlier attempt was lost.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The whole of a list.
    pub(super) async fn all_pages<T: DeserializeOwned>(
        &self,
        path: &[&str],
    ) -> Result<Vec<T>, Error> {
        let (mut all, mut after) = (Vec::new(), None::<String>);
        loop {
            let query = [("limit", Some("1000")), ("after", after.as_deref())];
            let page: Page<T> = self.json(self.request(Method::GET, path).query(&query)).await?;
            all.extend(page.data);
            if page.next.is_none() {
                return Ok(all);
            }
            after = page.next;
        }
    }

    /// The whole body of the answer. Each attempt carries the same idempotency key.
    pub(super) async fn bytes(&self, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let mut retry = Retry::default();
        loop {
            let attempt =
                request.try_clone().ok_or_else(|| self.strange(&"the request is not valid"))?;
            let outcome = async {
                self.once(attempt).await?.bytes().await.map_err(|error| self.unreachable(&error))
            };
            match outcome.await {
                Ok(body) => return Ok(body.into()),
                Err(error) => {
                    let patience =
                        if self.has_answered.load(Relaxed) { PATIENCE } else { FIRST_PATIENCE };
                    retry.pause(error, patience).await?;
                }
            }
        }
    }

    /// Has a request carried out once at most. Any status but a success is an error.
    ///
    /// One for which the server had no room has done nothing, and is sent again when the server says.
    pub(super) async fn once(&self, mut request: RequestBuilder) -> Result<Response, Error> {
        let began = Instant::now();
        loop {
            let again = request.try_clone();
            let response = request.send().await.map_err(|error| self.unreachable(&error))?;
            self.has_answered.store(true, Relaxed);
            let advised = response.headers().get(RETRY_AFTER);
            let seconds = advised.and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
            let pause = Duration::from_secs(seconds.unwrap_or(1).max(1).into());
            request = match (self.judge(response).await, again) {
                (Err(error), Some(again))
                    if matches!(error.code(), "overloaded" | "too_many_streams")
                        && began.elapsed() + pause < PATIENCE =>
                {
                    again
                }
                (outcome, _) => return outcome,
            };
            sleep(pause).await;
        }
    }

    async fn judge(&self, response: Response) -> Result<Response, Error> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let kind = match status.as_u16() {
            401 => {
                let message = format!(
                    "the server at {} refused the token; set OUTBOARD_TOKEN to its own",
                    self.origin()
                );
                return Err(Error::new(ErrorKind::Invalid, "unauthorized", message));
            }
            400 | 422 => ErrorKind::Invalid,
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            413 => ErrorKind::TooLarge,
            424 => ErrorKind::Dependency,
            429 => ErrorKind::TooMany,
            502..=504 => ErrorKind::Unavailable,
            507 => ErrorKind::StorageFull,
            _ => ErrorKind::Internal,
        };
        let body: Value = response.json().await.unwrap_or_default();
        Err(match (body["error"]["code"].as_str(), body["error"]["message"].as_str()) {
            (Some(code), Some(message)) => Error::new(kind, code.to_owned(), message),
            _ if matches!(kind, ErrorKind::Unavailable | ErrorKind::TooLarge) => Error::new(
                kind,
                "proxy",
                format!("a proxy before {} answered {status}", self.origin()),
            ),
            _ => self.strange(&status),
        })
    }

    pub(super) fn unreachable(&self, cause: &dyn std::error::Error) -> Error {
        let advice = "start `outboard serve`, or unset OUTBOARD_URL to work without a server";
        let message = format!("cannot reach {}: {}; {advice}", self.origin(), root_cause(cause));
        Error::new(ErrorKind::Unavailable, "unreachable", message)
    }

    pub(super) fn strange(&self, cause: &dyn std::fmt::Display) -> Error {
        let advice = "check OUTBOARD_URL, and that this command is as new as the server";
        let message = format!(
            "{} did not answer as an Outboard server does ({cause}); {advice}",
            self.origin()
        );
        Error::new(ErrorKind::Invalid, "bad_response", message)
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

/// The pauses between attempts during one outage.
#[derive(Default)]
pub(super) struct Retry {
    since: Option<Instant>,
}

impl Retry {
    /// Waits before the next attempt, or gives `error` back if there should be none.
    pub(super) async fn pause(&mut self, error: Error, patience: Duration) -> Result<(), Error> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if error.kind() != ErrorKind::Unavailable || waited >= patience {
            return Err(error);
        }
        sleep((waited / 2).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        Ok(())
    }
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
