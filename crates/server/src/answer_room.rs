//! The budget for large answers, and large pieces of streams, that clients have not read yet.
//!
//! While one waits for room, the [socket](crate::socket) drops clients that hold some and don't read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use outboard::Error;
use outboard::unstable::{Reservation, Room};
use parking_lot::Mutex;

use crate::app::{Shared, State};
use crate::connection::Connection;
use crate::error::{ApiError, Result};
use crate::limits::SMALL_BYTES;
use crate::openapi::Describe;

/// One request's room. A handler that knows that its answer will be large reserves before it makes it.
#[derive(Clone)]
pub(crate) struct AnswerRoom {
    app: Shared,
    connection: Arc<Connection>,
    patience: Option<Duration>,
    /// For the next piece that is sent.
    held: Arc<Mutex<Option<Held>>>,
}

struct Held {
    _reservation: Reservation,
    connection: Arc<Connection>,
}

/// hyper drops it once all of it is written.
struct Piece {
    bytes: Bytes,
    _held: Option<Held>,
}

pub(crate) async fn bound_answer(
    app: State,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let patience = Some(app.limits.budget_wait);
    let room = AnswerRoom { app: app.0, connection, patience, held: Arc::default() };
    request.extensions_mut().insert(room.clone());
    let response = match *request.method() {
        Method::GET => room.get(request, next).await?,
        _ => next.run(request).await,
    };
    let ((parts, body), room) = (response.into_parts(), room.unhurried());
    let body = match body.size_hint().exact() {
        Some(..=SMALL_BYTES) => body,
        Some(_) => {
            let whole = axum::body::to_bytes(body, usize::MAX).await;
            room.charge(whole.map_err(|_| ApiError::internal())?).await.into()
        }
        None => Body::from_stream(
            body.into_data_stream().and_then(move |piece| room.clone().charge(piece).map(Ok)),
        ),
    };
    Ok(Response::from_parts(parts, body))
}

impl AnswerRoom {
    /// For a stream or work that is done, neither of which can be refused any more.
    pub(crate) fn unhurried(self) -> Self {
        Self { patience: None, ..self }
    }

    /// An answer that finds no room is dropped and made again, so that it holds nothing while it waits.
    async fn get(&self, request: Request, next: Next) -> Result<Response> {
        let (parts, _) = request.into_parts();
        let response = next.clone().run(Request::from_parts(parts.clone(), Body::empty())).await;
        let bytes = response.body().size_hint().exact().unwrap_or_default();
        if bytes <= SMALL_BYTES || self.held.lock().is_some() {
            return Ok(response);
        }
        if let Some(reservation) = self.app.answers.try_reserve(bytes) {
            self.hold(reservation);
            return Ok(response);
        }
        drop(response);
        self.reserve(bytes as usize).await?;
        Ok(next.run(Request::from_parts(parts, Body::empty())).await)
    }

    async fn charge(self, bytes: Bytes) -> Bytes {
        if bytes.len() as u64 <= SMALL_BYTES {
            self.held.lock().take();
            return bytes;
        }
        if self.held.lock().is_none() {
            let _ = self.reserve(bytes.len()).await;
        }
        let _held = self.held.lock().take();
        Bytes::from_owner(Piece { bytes, _held })
    }

    fn hold(&self, _reservation: Reservation) {
        self.connection.reservations.fetch_add(1, Relaxed);
        *self.held.lock() = Some(Held { _reservation, connection: self.connection.clone() });
    }
}

impl Room for AnswerRoom {
    fn reserve(&self, bytes: usize) -> BoxFuture<'_, Result<(), Error>> {
        self.held.lock().take();
        Box::pin(async move {
            if bytes as u64 > SMALL_BYTES {
                self.hold(self.app.answers.reserve(bytes as u64, self.patience).await?);
            }
            Ok(())
        })
    }
}

impl Describe for Extension<AnswerRoom> {}

impl Drop for Held {
    fn drop(&mut self) {
        self.connection.reservations.fetch_sub(1, Relaxed);
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
