//! The one shape of every error.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use outboard::{Error, ErrorKind, sandbox, unstable};
use schemars::JsonSchema;
use serde::Serialize;

use crate::reply::json;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A refusal. Its response carries it as an extension, for the layers on the way out.
#[derive(Debug, Clone)]
pub(crate) struct ApiError {
    status: StatusCode,
    pub cause: Error,
}

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub(crate) struct ErrorBody {
    error: Detail,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Detail {
    /// A stable name for the cause.
    code: String,
    /// The cause and the next step.
    message: String,
}

impl ApiError {
    /// A refusal that only HTTP has.
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, cause: Error::new(ErrorKind::Invalid, code, message) }
    }

    pub(crate) fn invalid(message: impl AsRef<str>) -> Self {
        Error::new(ErrorKind::Invalid, "invalid_input", unstable::explain(message.as_ref())).into()
    }

    pub(crate) fn not_found(message: impl AsRef<str>) -> Self {
        Error::new(ErrorKind::NotFound, "not_found", unstable::explain(message.as_ref())).into()
    }

    pub(crate) fn body(&self) -> ErrorBody {
        ErrorBody {
            error: Detail { code: self.cause.code().into(), message: self.cause.to_string() },
        }
    }

    pub(crate) fn closing() -> Self {
        let message =
            "the server is stopping, so the rest of the output is lost; check what the command did";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "closing", message)
    }

    pub(crate) fn internal() -> Self {
        let message = "the server failed on this request; its log has the cause";
        Error::new(ErrorKind::Internal, "internal", message).into()
    }
}

impl From<Error> for ApiError {
    fn from(cause: Error) -> Self {
        let status = match cause.kind() {
            ErrorKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            // Not 502, which clients and load balancers would take for a fault of this server.
            ErrorKind::Dependency => StatusCode::FAILED_DEPENDENCY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, cause }
    }
}

impl From<sandbox::Error> for ApiError {
    fn from(error: sandbox::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = json(self.status, &self.body());
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        if let Some((name, value)) = advice {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response.extensions_mut().insert(self);
        response
    }
}
