//! Request bodies that are read into memory, within a budget.
//!
//! Small ones need no reservation. Medium and large ones have a budget each, so neither waits for the other.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use bytes::Bytes;
use futures_util::TryStreamExt;
use outboard::unstable::{MemoryBudget, MemoryReservation};
use outboard::{Error, ErrorCode};
use tokio::time::{Instant, sleep, timeout_at};

use super::body::take_chunks;
use crate::app::App;
use crate::error::Result;
use crate::handler::Context;
use crate::limits::SMALL_BYTES;

/// While other requests wait for its budget, a body must deliver this many bytes in each period.
const MIN_BYTES_PER_PERIOD: usize = 64 << 10;
const PERIOD: Duration = Duration::from_secs(1);

/// How long a body that waits for a large reservation may keep others waiting for its medium one.
const UPGRADE_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct BodyBudgets {
    medium: MemoryBudget,
    /// A body for a sandbox is held for as long as its command runs, so messages must not wait behind those.
    medium_for_sandboxes: MemoryBudget,
    large: MemoryBudget,
    max_medium_bytes: u64,
}

pub(crate) struct BufferedBody {
    pub bytes: Bytes,
    /// Held until the handler returns, since the value that is parsed from the bytes lives that long.
    pub reservation: Option<Arc<MemoryReservation>>,
}

/// The reservation of a body that is still arriving.
struct Receiving<'a> {
    budget: &'a MemoryBudget,
    reservation: MemoryReservation,
    bytes: u64,
    since: Instant,
    next_check: Instant,
    /// How long the body was at the last check.
    checked_length: usize,
}

/// Reads the request's body, unless that has been done.
pub(crate) async fn read_body(context: &mut Context) -> Result<&mut BufferedBody> {
    let body = match context.buffered.take() {
        Some(body) => body,
        None => receive(context).await?,
    };
    Ok(context.buffered.insert(body))
}

/// Memory is reserved once a body proves not to be small, so headers alone can take none.
async fn receive(context: &mut Context) -> Result<BufferedBody> {
    let (app, content_length) = (context.app.clone(), context.body.size_hint().exact());
    let budgets = &app.body_budgets;
    let is_for_sandbox = context.parts.uri.path().starts_with("/v1/sandboxes/");
    let medium = if is_for_sandbox { &budgets.medium_for_sandboxes } else { &budgets.medium };
    let mut chunks = take_chunks(context, "the body", app.limits.body_bytes)?;
    let (mut buffer, mut receiving) = (Vec::new(), None::<Receiving<'_>>);
    loop {
        let next = match &mut receiving {
            None => chunks.try_next().await,
            Some(receiving) => match timeout_at(receiving.next_check, chunks.try_next()).await {
                Ok(next) => next,
                Err(_) => {
                    receiving.check_rate(buffer.len(), app.limits.stall_timeout)?;
                    continue;
                }
            },
        };
        let Some(chunk) = next? else { break };
        let length = (buffer.len() + chunk.len()) as u64;
        if length > receiving.as_ref().map_or(SMALL_BYTES, |receiving| receiving.bytes) {
            let is_medium = length <= budgets.max_medium_bytes;
            let most = if is_medium { budgets.max_medium_bytes } else { app.limits.body_bytes };
            let bytes = content_length.unwrap_or(most);
            receiving =
                Some(Receiving::reserve(&app, medium, bytes, receiving, buffer.len()).await?);
            // Growing by steps would copy the buffer, and hold it twice meanwhile.
            let _ = buffer.try_reserve_exact((bytes as usize).saturating_sub(buffer.len()));
        }
        buffer.extend_from_slice(&chunk);
    }
    let reservation = receiving.map(|Receiving { mut reservation, .. }| {
        reservation.shrink_to(buffer.len() as u64);
        Arc::new(reservation)
    });
    Ok(BufferedBody { bytes: buffer.into(), reservation })
}

impl BodyBudgets {
    pub(crate) fn new(bytes: u64) -> Self {
        Self {
            medium: MemoryBudget::new("request bodies", bytes / 3),
            medium_for_sandboxes: MemoryBudget::new("requests to sandboxes", bytes / 3),
            large: MemoryBudget::new("large request bodies", bytes - bytes / 3),
            max_medium_bytes: bytes / 24,
        }
    }

    pub(crate) fn used(&self) -> u64 {
        self.medium.used() + self.medium_for_sandboxes.used() + self.large.used()
    }
}

impl<'a> Receiving<'a> {
    /// `previous` is a reservation that the body has outgrown, and `length` is how much of it has arrived.
    async fn reserve(
        app: &'a App,
        medium: &'a MemoryBudget,
        bytes: u64,
        previous: Option<Self>,
        length: usize,
    ) -> Result<Self> {
        let BodyBudgets { large, max_medium_bytes, .. } = &app.body_budgets;
        let budget = if bytes <= *max_medium_bytes { medium } else { large };
        let blocks_others = async {
            sleep(UPGRADE_TIMEOUT).await;
            while !medium.is_contended() {
                sleep(UPGRADE_TIMEOUT).await;
            }
        };
        let reservation = tokio::select! {
            biased;
            reservation = budget.reserve(bytes, Some(app.limits.budget_wait)) => reservation?,
            () = blocks_others, if previous.is_some() => return Err(budget.refusal()),
        };
        let (since, next_check) = (Instant::now(), Instant::now() + PERIOD);
        Ok(Self { budget, reservation, bytes, since, next_check, checked_length: length })
    }

    fn check_rate(&mut self, length: usize, max_duration: Duration) -> Result<()> {
        let received = length - std::mem::replace(&mut self.checked_length, length);
        self.next_check = Instant::now() + PERIOD;
        let is_slow = received < MIN_BYTES_PER_PERIOD || self.since.elapsed() > max_duration;
        if is_slow && self.budget.is_contended() {
            let message =
                "the body came too slowly while other requests waited for memory; send it again";
            return Err(Error::from_code(ErrorCode::Overloaded, message));
        }
        Ok(())
    }
}
