//! Keeping a process that has lost a sandbox from touching it through its driver.
//!
//! The guest refuses an old lease, but Docker and the like know nothing of leases, and a process
//! may be paused in the middle of a start or a stop and resume after another has taken over.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::time::Instant;

use super::Instance;
use crate::Result;

/// Well within the time for which [`Records::confirm`](crate::Records::confirm) guarantees a lease.
const CONFIRMATION_TTL: Duration = Duration::from_secs(2);

impl Instance {
    /// Lets a driver's call go on only while the lease has just been confirmed.
    pub(super) async fn as_owner<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let lease = self.claimed().await?.lease;
        guarded(|| self.manager.records.confirm(&self.id, lease), call).await
    }
}

async fn guarded<T, F: Future<Output = Result<()>>>(
    confirm: impl Fn() -> F,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut call = pin!(call);
    loop {
        let asked = Instant::now();
        confirm().await?;
        // The clock is read at each poll, because after a pause a socket may wake us before a timer.
        let outcome = poll_fn(|context| match asked.elapsed() < CONFIRMATION_TTL {
            true => call.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        });
        if let Some(outcome) = outcome.await {
            return outcome;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::Error;

    /// A call whose second step comes after a pause, during which the lease may go.
    async fn steps_taken(is_taken_over: bool) -> (Result<()>, u32) {
        let steps = Cell::new(0);
        let confirm = || async {
            if is_taken_over && steps.get() > 0 { Err(Error::Owned("it".into())) } else { Ok(()) }
        };
        let call = async {
            steps.set(1);
            tokio::time::sleep(CONFIRMATION_TTL).await;
            steps.set(2);
            Ok(())
        };
        (guarded(confirm, call).await, steps.get())
    }

    #[tokio::test]
    async fn a_call_goes_on_after_a_pause_only_if_the_lease_is_still_ours() {
        let (kept, lost) = tokio::join!(steps_taken(false), steps_taken(true));
        assert!(matches!(kept, (Ok(()), 2)));
        assert!(matches!(lost, (Err(Error::Owned(_)), 1)));
    }
}
