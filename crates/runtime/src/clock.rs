//! The time that goes into journals.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use outboard_engine::Timestamp;
use tokio::time::Instant;

thread_local! {
    static SIMULATED: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

/// The wall clock, which unlike Tokio's keeps running while the machine is suspended.
pub fn now() -> Timestamp {
    Timestamp(match SIMULATED.get() {
        Some((start, since)) => start.0 + since.elapsed().as_micros() as u64,
        None => outboard_api::Timestamp::now().unix_micros(),
    })
}

/// Makes [`now`] on this thread start at `start` and follow Tokio's clock, for a test that pauses that clock.
pub fn simulate(start: Timestamp) {
    SIMULATED.set(Some((start, Instant::now())));
}

pub(crate) async fn sleep_until(deadline: Option<Timestamp>) {
    let Some(deadline) = deadline else { return pending().await };
    tokio::time::sleep(Duration::from_micros(deadline.0.saturating_sub(now().0))).await;
}
