//! The memory budget for large responses, and large chunks of streams, that clients have not read yet.
//!
//! While a request waits for it, [`Socket`](crate::socket::Socket) drops the clients that hold some and do not read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use outboard::unstable::{MemoryReservation, PageMemory};
use parking_lot::Mutex;

use crate::app::App;
use crate::connection::Connection;
use crate::error::{Result, internal};
use crate::handler::{Context, Extract};
use crate::limits::SMALL_BYTES;

/// One request's share of the budget. A handler that expects a large response reserves before it makes it.
#[derive(Clone)]
pub(crate) struct ResponseBudget {
    app: Arc<App>,
    /// Without one, nothing is reserved.
    connection: Option<Arc<Connection>>,
    timeout: Option<Duration>,
    /// For the next chunk that is sent.
    reserved: Arc<Mutex<Option<Reserved>>>,
}

struct Reserved {
    _reservation: MemoryReservation,
    connection: Arc<Connection>,
}

/// hyper drops it, and so its reservation, once all of it is written.
struct Chunk {
    bytes: Bytes,
    _reserved: Reserved,
}

impl ResponseBudget {
    pub(crate) fn new(app: &Arc<App>, connection: Option<&Arc<Connection>>) -> Self {
        let (connection, timeout) = (connection.cloned(), Some(app.limits.budget_wait));
        Self { app: app.clone(), connection, timeout, reserved: Arc::default() }
    }

    /// For a stream that has begun or a change that has been made, which can no longer be refused.
    pub(crate) fn without_timeout(self) -> Self {
        Self { timeout: None, ..self }
    }

    /// Waits for `bytes`, in the place of any earlier reservation.
    pub(crate) async fn reserve(&self, bytes: u64) -> Result<()> {
        self.reserved.lock().take();
        if self.needs_reservation(bytes) {
            self.keep(self.app.response_budget.reserve(bytes, self.timeout).await?);
        }
        Ok(())
    }

    /// Whether a response of this size can be sent without waiting.
    pub(crate) fn try_reserve(&self, bytes: u64) -> bool {
        !self.needs_reservation(bytes)
            || self.app.response_budget.try_reserve(bytes).map(|it| self.keep(it)).is_some()
    }

    /// Makes each large chunk of the body hold a reservation until it has been written.
    pub(crate) async fn charge(self, response: Response) -> Result<Response> {
        let ((parts, body), budget) = (response.into_parts(), self.without_timeout());
        let body = match body.size_hint().exact() {
            _ if budget.connection.is_none() => body,
            Some(..=SMALL_BYTES) => body,
            Some(_) => {
                let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(|_| internal())?;
                budget.charge_chunk(bytes).await.into()
            }
            None => {
                let charge = move |chunk| budget.clone().charge_chunk(chunk).map(Ok);
                Body::from_stream(body.into_data_stream().and_then(charge))
            }
        };
        Ok(Response::from_parts(parts, body))
    }

    async fn charge_chunk(self, bytes: Bytes) -> Bytes {
        if self.needs_reservation(bytes.len() as u64) {
            let _ = self.reserve(bytes.len() as u64).await;
        }
        match self.reserved.lock().take() {
            Some(_reserved) if bytes.len() as u64 > SMALL_BYTES => {
                Bytes::from_owner(Chunk { bytes, _reserved })
            }
            _ => bytes,
        }
    }

    fn needs_reservation(&self, bytes: u64) -> bool {
        bytes > SMALL_BYTES && self.connection.is_some() && self.reserved.lock().is_none()
    }

    fn keep(&self, _reservation: MemoryReservation) {
        let Some(connection) = self.connection.clone() else { return };
        connection.reservations.fetch_add(1, Relaxed);
        *self.reserved.lock() = Some(Reserved { _reservation, connection });
    }
}

impl PageMemory for ResponseBudget {
    fn reserve(&self, bytes: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.reserve(bytes as u64))
    }
}

impl Extract for ResponseBudget {
    async fn extract(context: &mut Context) -> Result<Self> {
        Ok(context.response_budget.clone())
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.connection.reservations.fetch_sub(1, Relaxed);
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
