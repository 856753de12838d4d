//! Secrets that are replaced while the backend runs, such as a short-lived key.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Secrets;

/// A replaced value often stays valid for a while.
const KEPT_VALUES: usize = 16;

/// The latest values of one secret. Clones share them.
#[derive(Clone, Default)]
pub struct RotatingSecret(Arc<Mutex<Values>>);

#[derive(Default)]
struct Values {
    newest_first: VecDeque<String>,
    secrets: Secrets,
}

impl RotatingSecret {
    /// Adds its new value to every set that [follows](Secrets::follow) it.
    pub fn set(&self, value: &str) {
        let Values { newest_first, secrets } = &mut *self.0.lock();
        newest_first.retain(|earlier| earlier != value);
        newest_first.push_front(value.to_owned());
        newest_first.truncate(KEPT_VALUES);
        *secrets = Secrets::default();
        newest_first.iter().for_each(|value| secrets.add(value));
    }

    pub(super) fn latest(&self) -> Secrets {
        self.0.lock().secrets.clone()
    }
}

impl PartialEq for RotatingSecret {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for RotatingSecret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RotatingSecret").finish_non_exhaustive()
    }
}
