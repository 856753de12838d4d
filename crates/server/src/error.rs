//! Errors as HTTP responses.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use outboard::{Error, ErrorCode, ErrorKind, Problem, unstable};
use schemars::JsonSchema;
use serde::Serialize;

use crate::response::json;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
pub(crate) struct ErrorBody {
    error: Problem,
}

pub(crate) fn problem(error: &Error) -> Problem {
    Problem::new(error.code().into(), error.to_string())
}

pub(crate) fn invalid(message: impl AsRef<str>) -> Error {
    Error::from_code(ErrorCode::InvalidInput, unstable::explain(message.as_ref()))
}

pub(crate) fn not_found(message: impl AsRef<str>) -> Error {
    Error::from_code(ErrorCode::NotFound, unstable::explain(message.as_ref()))
}

pub(crate) fn internal() -> Error {
    let message = "the server failed on this request; its log has the cause";
    Error::from_code(ErrorCode::Internal, message)
}

/// The response carries the error as an extension, for the middleware to read.
pub(crate) fn error_response(error: Error) -> Response {
    let status = status_of(&error);
    let mut response = json(status, &ErrorBody { error: problem(&error) });
    let headers = response.headers_mut();
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    } else if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response.extensions_mut().insert(error);
    response
}

fn status_of(error: &Error) -> StatusCode {
    match (error.kind(), error.error_code()) {
        (_, ErrorCode::BadJson | ErrorCode::CutShort) => StatusCode::BAD_REQUEST,
        (_, ErrorCode::Unauthorized) => StatusCode::UNAUTHORIZED,
        (_, ErrorCode::MethodNotAllowed) => StatusCode::METHOD_NOT_ALLOWED,
        (_, ErrorCode::Stalled) => StatusCode::REQUEST_TIMEOUT,
        (_, ErrorCode::BadGateway | ErrorCode::PortClosed) => StatusCode::BAD_GATEWAY,
        (ErrorKind::Invalid, _) => StatusCode::UNPROCESSABLE_ENTITY,
        (ErrorKind::NotFound, _) => StatusCode::NOT_FOUND,
        (ErrorKind::Conflict, _) => StatusCode::CONFLICT,
        (ErrorKind::TooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
        (ErrorKind::TooMany, _) => StatusCode::TOO_MANY_REQUESTS,
        (ErrorKind::StorageFull, _) => StatusCode::INSUFFICIENT_STORAGE,
        (ErrorKind::Unavailable, _) => StatusCode::SERVICE_UNAVAILABLE,
        // Not 502, which clients and load balancers would take for a fault of this server.
        (ErrorKind::Dependency, _) => StatusCode::FAILED_DEPENDENCY,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
