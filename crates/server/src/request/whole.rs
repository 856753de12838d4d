//! Bodies that are read whole, within a budget.
//!
//! Small ones need no room. Medium and large ones have a budget each, so neither waits for the other.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures_util::TryStreamExt;
use outboard::unstable::{Budget, Reservation};
use outboard::{Error, ErrorKind};
use tokio::time::{Instant, sleep, timeout_at};

use super::body::bounded;
use crate::app::App;
use crate::error::Result;
use crate::limits::SMALL_BYTES;

/// While others wait for its room, a body must bring so many bytes in each period.
const LEAST_BYTES: usize = 64 << 10;
const PERIOD: Duration = Duration::from_secs(1);

/// How long a body that outgrows its room may keep others waiting for that.
const OUTGROWN: Duration = Duration::from_millis(250);

pub(crate) struct BodyBudgets {
    medium: Budget,
    /// A body for a sandbox is held for as long as its command runs, so messages must not wait behind those.
    medium_for_sandboxes: Budget,
    large: Budget,
    largest_medium: u64,
}

/// A whole body. As an extension of a request, it stands for the body that a layer has read.
#[derive(Clone)]
pub(crate) struct WholeBody {
    pub bytes: Bytes,
    pub reservation: Option<Arc<Reservation>>,
}

/// Keeps a body's room for as long as its handler runs, since what was parsed from it lives that long.
#[derive(Clone, Default)]
pub(super) struct KeptRoom(pub Arc<OnceLock<Option<Arc<Reservation>>>>);

/// The room of a body that is still arriving.
struct Arrival<'a> {
    budget: &'a Budget,
    reservation: Reservation,
    bytes: u64,
    since: Instant,
    /// When its pace is next checked, and how long the body was at the last check.
    check: (Instant, usize),
}

pub(crate) async fn keep_body_room(mut request: Request, next: Next) -> Response {
    let kept = KeptRoom::default();
    request.extensions_mut().insert(kept.clone());
    next.run(request).await
}

/// Room is reserved once a body proves not to be small, so headers alone can take none.
pub(crate) async fn read_body(app: &App, path: &str, body: Body) -> Result<WholeBody> {
    let medium = match path.starts_with("/v1/sandboxes/") {
        true => &app.bodies.medium_for_sandboxes,
        false => &app.bodies.medium,
    };
    let announced = body.size_hint().exact();
    let mut chunks = bounded(app, body, "the body", app.limits.body_bytes)?;
    let (mut all, mut arrival) = (Vec::new(), None::<Arrival<'_>>);
    loop {
        let next = match &mut arrival {
            None => chunks.try_next().await,
            Some(arrival) => match timeout_at(arrival.check.0, chunks.try_next()).await {
                Ok(next) => next,
                Err(_) => {
                    arrival.check_pace(all.len(), app.limits.stall_timeout)?;
                    continue;
                }
            },
        };
        let Some(chunk) = next? else { break };
        let length = (all.len() + chunk.len()) as u64;
        if length > arrival.as_ref().map_or(SMALL_BYTES, |arrival| arrival.bytes) {
            let bytes = announced.unwrap_or(match length <= app.bodies.largest_medium {
                true => app.bodies.largest_medium,
                false => app.limits.body_bytes,
            });
            arrival = Some(Arrival::take(app, medium, bytes, arrival, all.len()).await?);
            // Growing by steps would copy it, and hold it twice meanwhile.
            let _ = all.try_reserve_exact((bytes as usize).saturating_sub(all.len()));
        }
        all.extend_from_slice(&chunk);
    }
    let reservation = arrival.map(|Arrival { mut reservation, .. }| {
        reservation.shrink_to(all.len() as u64);
        Arc::new(reservation)
    });
    Ok(WholeBody { bytes: all.into(), reservation })
}

impl BodyBudgets {
    pub(crate) fn new(bytes: u64) -> Self {
        Self {
            medium: Budget::new("request bodies", bytes / 3),
            medium_for_sandboxes: Budget::new("requests to sandboxes", bytes / 3),
            large: Budget::new("large request bodies", bytes - bytes / 3),
            largest_medium: bytes / 24,
        }
    }

    pub(crate) fn used(&self) -> u64 {
        self.medium.used() + self.medium_for_sandboxes.used() + self.large.used()
    }
}

impl<'a> Arrival<'a> {
    async fn take(
        app: &'a App,
        medium: &'a Budget,
        bytes: u64,
        outgrown: Option<Self>,
        length: usize,
    ) -> Result<Self, Error> {
        let BodyBudgets { large, largest_medium, .. } = &app.bodies;
        let budget = if bytes <= *largest_medium { medium } else { large };
        let is_in_the_way = async {
            sleep(OUTGROWN).await;
            while !medium.is_contended() {
                sleep(OUTGROWN).await;
            }
        };
        let reservation = tokio::select! {
            biased;
            reservation = budget.reserve(bytes, Some(app.limits.budget_wait)) => reservation?,
            () = is_in_the_way, if outgrown.is_some() => return Err(budget.refusal()),
        };
        let since = Instant::now();
        Ok(Self { budget, reservation, bytes, since, check: (since + PERIOD, length) })
    }

    fn check_pace(&mut self, length: usize, longest: Duration) -> Result<(), Error> {
        let (_, before) = std::mem::replace(&mut self.check, (Instant::now() + PERIOD, length));
        let is_slow = length - before < LEAST_BYTES || self.since.elapsed() > longest;
        if is_slow && self.budget.is_contended() {
            let message =
                "the body came too slowly while other requests waited for its room; send it again";
            return Err(Error::new(ErrorKind::Unavailable, "overloaded", message));
        }
        Ok(())
    }
}
