//! Sends `Connection: close` with a response to a request whose body was not read to its end.
//!
//! hyper closes such a connection without announcing it, so a client that had pooled it would lose its next request.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

/// Whether a request's body has been read to its end.
pub(crate) struct BodyProgress(Arc<AtomicBool>);

struct TrackedBody {
    body: Body,
    is_read: Arc<AtomicBool>,
}

impl BodyProgress {
    pub(crate) fn track(request: Request) -> (Request, Self) {
        let is_read = Arc::new(AtomicBool::new(request.body().is_end_stream()));
        let progress = Self(is_read.clone());
        (request.map(|body| Body::new(TrackedBody { body, is_read })), progress)
    }

    pub(crate) fn announce_close(self, response: &mut Response) {
        if !self.0.load(Relaxed) && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

impl HttpBody for TrackedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.is_read.store(true, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
