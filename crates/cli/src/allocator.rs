//! The allocator, and giving back to the system what it has kept.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Under load, a fifth of the backend's time went to glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PERIOD: Duration = Duration::from_secs(1);

/// mimalloc returns free memory only in the course of allocating, so a server that falls idle after a
/// peak would keep all of it. Returning it at every free would slow each step.
pub(crate) fn return_free_memory(runtime: &mut tokio::runtime::Builder) {
    // Only its own thread can give up a page that is still in use for allocating.
    runtime.on_thread_park(|| {
        thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
        if LAST.get().elapsed() >= PERIOD {
            LAST.set(Instant::now());
            mimalloc::collect(false);
        }
    });
    let started = std::thread::Builder::new().name("outboard-memory".into()).spawn(|| {
        loop {
            std::thread::sleep(PERIOD);
            mimalloc::collect(true);
        }
    });
    if let Err(error) = started {
        tracing::warn!(%error, "free memory will be kept");
    }
}
