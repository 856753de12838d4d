//! Looking up names. Each look-up blocks a thread until the resolver answers, even if nobody waits any more.

use std::net::{SocketAddr, ToSocketAddrs};
use std::{io, sync::Arc};

use tokio::sync::Semaphore;

use super::policy::{Host, Target};

const MAX_ADDRESSES: usize = 16;
const MAX_CONCURRENT: usize = 16;

/// The limit for all sandboxes together: a quarter of Tokio's blocking threads, which the store needs too.
static THREADS: Semaphore = Semaphore::const_new(128);

/// One sandbox's share of those threads.
#[derive(Clone)]
pub(super) struct Lookups(Arc<Semaphore>);

impl Default for Lookups {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_CONCURRENT)))
    }
}

impl Lookups {
    pub(super) async fn resolve(&self, target: &Target) -> io::Result<Vec<SocketAddr>> {
        let target = match &target.host {
            Host::Address(address) => return Ok(vec![SocketAddr::new(*address, target.port)]),
            Host::Name(name) => (name.clone(), target.port),
        };
        self.run_limited(move || Ok(target.to_socket_addrs()?.take(MAX_ADDRESSES).collect())).await
    }

    async fn run_limited<T: Send + 'static>(
        &self,
        look_up: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let own = self.0.clone().acquire_owned().await.map_err(io::Error::other)?;
        let shared = THREADS.acquire().await.map_err(io::Error::other)?;
        let work = move || {
            let _permits = (own, shared);
            look_up()
        };
        tokio::task::spawn_blocking(work).await?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn look_ups_that_were_given_up_still_count_against_their_sandbox_alone() {
        let lookups = Lookups::default();
        let mut resolvers = Vec::new();
        for _ in 0..3 * MAX_CONCURRENT {
            let (answer, answered) = mpsc::channel::<()>();
            let given_up = lookups.run_limited(move || Ok(answered.recv()));
            assert!(tokio::task::unconstrained(given_up).now_or_never().is_none());
            resolvers.push(answer);
        }
        Lookups::default().run_limited(|| Ok(())).await.unwrap();
        // One that never got a thread has dropped its end.
        assert_eq!(
            resolvers.iter().filter(|answer| answer.send(()).is_ok()).count(),
            MAX_CONCURRENT
        );
        lookups.run_limited(|| Ok(())).await.unwrap();
    }
}
