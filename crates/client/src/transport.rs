//! Sends one request, over HTTP or to a service in this process, and turns a failure into an [`Error`].

use std::convert::Infallible;
use std::fmt::Display;
use std::future::poll_fn;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use reqwest::{Request, Url};
use serde::Deserialize;
use tower_service::Service;

use crate::{Client, Error, ErrorCode, ErrorKind, Problem, Result};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type ResponseBody = BoxStream<'static, Result<Bytes, BoxError>>;
type ResponseFuture = BoxFuture<'static, Result<Response<ResponseBody>, BoxError>>;

/// A server's address, such as `http://127.0.0.1:7700`. It may have a path, but no user or password.
#[derive(Debug, Clone)]
pub struct ServerUrl(Url);

impl ServerUrl {
    /// Whether the server is on this machine.
    pub fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    }
}

impl FromStr for ServerUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_valid = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
        };
        let mut url = Url::parse(text).ok().filter(is_valid).ok_or_else(|| {
            Error::invalid("the URL must look like http://127.0.0.1:7700, with no password")
        })?;
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix("/v1").unwrap_or(path).to_owned();
        url.set_path(&path);
        url.set_query(None);
        url.set_fragment(None);
        Ok(Self(url))
    }
}

pub(crate) struct Transport {
    pub base: Url,
    pub is_in_process: bool,
    /// Whether the server has ever responded.
    pub has_responded: AtomicBool,
    pub send: Box<dyn Fn(Request) -> ResponseFuture + Send + Sync>,
}

impl Client {
    /// A client of a server's router in this process. It uses no socket and no token, and retries nothing.
    pub fn in_process<S, B>(router: S) -> Self
    where
        S: Service<http::Request<reqwest::Body>, Response = Response<B>, Error = Infallible>,
        S: Service<http::Request<reqwest::Body>, Future: Send> + Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let send = Box::new(move |request: Request| -> ResponseFuture {
            let mut service = router.clone();
            Box::pin(async move {
                let Ok(()) = poll_fn(|cx| service.poll_ready(cx)).await;
                let request = request.try_into()?;
                let Ok(response) = service.call(request).await;
                Ok(response.map(into_stream))
            })
        });
        let base = Url::parse("http://in-process").expect("the URL is valid");
        let transport = Transport { base, is_in_process: true, has_responded: true.into(), send };
        Self { transport: transport.into(), retry_timeout: Duration::ZERO }
    }
}

impl Transport {
    pub(crate) fn http(url: ServerUrl, token: &str) -> Result<Self> {
        let invalid = "the token holds characters that no token has; copy it again";
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Error::from_code(ErrorCode::Token, invalid))?;
        authorization.set_sensitive(true);

        #[allow(deprecated, reason = "ring builds quickly everywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = reqwest::Client::builder()
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, authorization)]))
            .user_agent(concat!("outboard-client/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        if url.is_loopback() {
            client = client.no_proxy();
        }
        // Loading the system's certificates takes milliseconds.
        if url.0.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| {
            let advice = "install the system's CA certificates or set SSL_CERT_FILE to a PEM file, in UTF-8 with no BOM";
            Error::invalid(format!("cannot set up HTTPS: {}; {advice}", root_cause(&error)))
        })?;
        let send = Box::new(move |request| {
            client.execute(request).map(|sent| Ok(Response::from(sent?).map(into_stream))).boxed()
        });
        Ok(Self { base: url.0, is_in_process: false, has_responded: false.into(), send })
    }

    /// The error that a response with this status and body stands for.
    pub(crate) fn status_error(&self, status: StatusCode, body: &[u8]) -> Error {
        #[derive(Deserialize)]
        struct ErrorBody {
            error: Problem,
        }
        let origin = self.origin();
        let kind = match status.as_u16() {
            401 => {
                let message = format!("the server at {origin} refused the token; use its own");
                return Error::from_code(ErrorCode::Unauthorized, message);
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
        match serde_json::from_slice(body) {
            Ok(ErrorBody { error }) => Error::new(kind, error.code, error.message),
            Err(_) if matches!(kind, ErrorKind::Unavailable | ErrorKind::TooLarge) => {
                let message = format!("a proxy before {origin} answered {status}");
                Error::new(kind, ErrorCode::Proxy, message)
            }
            Err(_) => self.bad_response(&status),
        }
    }

    /// The error for a request that got no response, or only part of one.
    pub(crate) fn connection_error(&self, error: BoxError) -> Error {
        let cause = root_cause(&*error);
        if self.is_in_process {
            // A stream that fails in this process ends with the backend's own error.
            let other = || Error::from_code(ErrorCode::Failed, cause.to_string());
            return cause.downcast_ref().cloned().unwrap_or_else(other);
        }
        let message = format!("cannot reach {}: {cause}; check that it is running", self.origin());
        Error::from_code(ErrorCode::Unreachable, message)
    }

    pub(crate) fn bad_response(&self, cause: &dyn Display) -> Error {
        let message = format!(
            "{} did not answer as an Outboard server does ({cause}); \
             check the URL, and that this client is as new as the server",
            self.origin()
        );
        Error::new(ErrorKind::Invalid, ErrorCode::BadResponse, message)
    }

    pub(crate) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

fn into_stream<B>(body: B) -> ResponseBody
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.into_data_stream().map_err(Into::into).boxed()
}

fn root_cause<'a>(
    mut error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error
}
