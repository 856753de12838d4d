//! Sandboxes that last as long as a task.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt};

use super::Sandbox;
use crate::lifecycle::{Instance, Manager};
use crate::record::Lifetime;
use crate::{Error, Result, SandboxConfig, SandboxRecord};

/// How long the end of a program may be held up for one sandbox.
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(30);

/// Shared by the handles of a temporary sandbox, and deletes it when the last one goes.
pub(super) struct Scope(Arc<Instance>);

/// Deletes a sandbox on a thread of its own unless it is disarmed, as happens when the runtime is shutting down.
struct FallbackDelete(Option<Arc<Instance>>);

impl Sandbox {
    pub(crate) fn temporary(
        manager: &Arc<Manager>,
        config: SandboxConfig,
        seed: serde_json::Value,
    ) -> Self {
        let checked = manager.checked(config.clone());
        let mut record = SandboxRecord::new(checked.clone().unwrap_or(config)).with_seed(seed);
        record.lifetime = Lifetime::Temporary;
        let instance = manager.instance(&record);
        instance.defer(checked.map(|_| record));
        Self { _scope: Some(Arc::new(Scope(instance.clone()))), ..Self::of(instance) }
    }

    /// Keeps a temporary sandbox until it is deleted, so that any process can open it by its id.
    pub async fn keep(&self) -> Result<()> {
        self.instance.keep().await
    }

    /// Runs a task with the sandbox, and has deleted it on return: after success, an error or a panic.
    ///
    /// If deleting fails too, the task's error is still the one returned: as [`Error::CleanUp`] if it is this crate's,
    /// and otherwise with the second failure logged. A temporary sandbox is also deleted if this future is dropped.
    pub async fn scope<T, E>(self, task: impl AsyncFnOnce(&Sandbox) -> Result<T, E>) -> Result<T, E>
    where
        E: From<Error> + 'static,
    {
        let outcome = AssertUnwindSafe(task(&self)).catch_unwind().await;
        let clean_up = self.delete().await;
        if let Err(error) = &clean_up {
            tracing::error!(sandbox = self.id(), %error, "could not delete the sandbox");
        }
        match outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(value) => clean_up.map(|()| value).map_err(E::from),
            Err(mut first) => {
                if let Some(first) = (&mut first as &mut dyn Any).downcast_mut::<Error>() {
                    *first = first.clone().after_clean_up(clean_up);
                }
                Err(first)
            }
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if !self.0.is_temporary() || self.0.forget_if_unused() {
            return;
        }
        let (instance, fallback) = (self.0.clone(), FallbackDelete(Some(self.0.clone())));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                match instance.delete().await {
                    Ok(()) => fallback.disarm(),
                    // A shutdown can cancel the deletion's own tasks before this one.
                    Err(_) => drop(tokio::task::spawn_blocking(move || drop(fallback))),
                }
            });
        }
    }
}

impl FallbackDelete {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for FallbackDelete {
    fn drop(&mut self) {
        let Some(instance) = self.0.take() else { return };
        let deleting = std::thread::Builder::new().spawn(move || {
            let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build()
            else {
                return;
            };
            // The first attempt may collide with a deletion that the ending runtime has begun.
            let attempts = async { instance.delete_on_new_runtime().or_else(|_| instance.delete_on_new_runtime()).await };
            let outcome = runtime.block_on(async { tokio::time::timeout(FALLBACK_TIMEOUT, attempts).await });
            if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::Failed("it took too long".into()))) {
                tracing::error!(sandbox = instance.id, %error, "could not delete a temporary sandbox; recovery will");
            }
        });
        let _ = deleting.map(std::thread::JoinHandle::join);
    }
}
