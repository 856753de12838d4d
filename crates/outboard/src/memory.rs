//! Bytes of memory that one kind of work may hold at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, ErrorCode};

/// Hands out memory in the order of asking. Work that is larger than all of it runs alone.
#[derive(Debug)]
pub struct MemoryBudget {
    /// What it is for, in the plural.
    purpose: &'static str,
    kibibytes: u32,
    free: Arc<Semaphore>,
    /// Each request that waits holds a clone.
    waiting: Arc<()>,
}

/// Memory from a [`MemoryBudget`], until it is dropped.
#[derive(Debug)]
pub struct MemoryReservation(OwnedSemaphorePermit);

impl MemoryBudget {
    /// `purpose` names it in a refusal.
    pub fn new(purpose: &'static str, bytes: u64) -> Self {
        let kibibytes = bytes.div_ceil(1024).clamp(1, 1 << 28) as u32;
        let free = Arc::new(Semaphore::new(kibibytes as usize));
        Self { purpose, kibibytes, free, waiting: Arc::default() }
    }

    /// Waits until that much is free. After `timeout`, if there is one, it fails with the code `overloaded`.
    pub async fn reserve(
        &self,
        bytes: u64,
        timeout: Option<Duration>,
    ) -> Result<MemoryReservation, Error> {
        if let Some(reservation) = self.try_reserve(bytes) {
            return Ok(reservation);
        }
        let _counted = self.waiting.clone();
        let permit = self.free.clone().acquire_many_owned(self.permits(bytes));
        match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), permit).await {
            Ok(Ok(permit)) => Ok(MemoryReservation(permit)),
            _ => Err(self.refusal()),
        }
    }

    /// A reservation, if that much is free now and nobody waits for it.
    pub fn try_reserve(&self, bytes: u64) -> Option<MemoryReservation> {
        self.free.clone().try_acquire_many_owned(self.permits(bytes)).ok().map(MemoryReservation)
    }

    /// Whether anyone waits.
    pub fn is_contended(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    /// How many bytes are reserved, or set aside for the first that waits.
    pub fn used(&self) -> u64 {
        (u64::from(self.kibibytes) - self.free.available_permits() as u64) * 1024
    }

    /// What a request is told that could not reserve its memory.
    pub fn refusal(&self) -> Error {
        let message = format!(
            "the memory for {} is all in use, so nothing was done; try again shortly",
            self.purpose
        );
        Error::from_code(ErrorCode::Overloaded, message)
    }

    fn permits(&self, bytes: u64) -> u32 {
        bytes.div_ceil(1024).min(self.kibibytes.into()) as u32
    }
}

impl MemoryReservation {
    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: u64) {
        let kept = usize::try_from(bytes.div_ceil(1024)).unwrap_or(usize::MAX);
        drop(self.0.split(self.0.num_permits().saturating_sub(kept)));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn oversized_work_runs_alone_and_those_behind_it_wait_or_are_refused() {
        let budget = MemoryBudget::new("tests", 4096);
        let mut all = budget.reserve(u64::MAX, None).await.unwrap();
        let refusal = budget.reserve(1, Some(Duration::ZERO)).await.unwrap_err();
        assert_eq!((refusal.code(), budget.is_contended()), ("overloaded", false));

        let mut next = Box::pin(budget.reserve(3000, None));
        assert!((&mut next).now_or_never().is_none() && budget.is_contended());
        all.shrink_to(1000);
        let _next = next.await.unwrap();
        assert_eq!((budget.used(), budget.is_contended()), (4096, false));
    }
}
