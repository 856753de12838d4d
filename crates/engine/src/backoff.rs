//! How long to wait before a failed request is sent again, and when to give up.

use outboard_models::{Failure, FailureKind};

const FIRST_DELAY_MS: u64 = 500;
const LONGEST_DELAY_MS: u64 = 16_000;
/// For this many attempts, a `retry-after` takes the place of the backoff even if it is shorter.
const TRUSTED_ATTEMPTS: u32 = 3;
const MOST_ADDED_JITTER_MS: u64 = 5000;
/// With one attempt's time to connect added, this stays under a minute.
const UNREACHABLE_MS: u64 = 30_000;
/// The waits after replies that broke. Each may be billed, so there are few, spread over more than five minutes.
const BROKEN_DELAYS_MS: [u64; 7] = [500, 1000, 2000, 4000, 20_000, 90_000, 300_000];

/// What has been tried for one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempts {
    pub failed: u32,
    /// How many of those broke after their reply had begun.
    pub broken: u32,
    /// How much of `limits.retry_seconds` is used. Its owner updates it before each use.
    pub waited_ms: u64,
}

impl Attempts {
    /// Counts a failure, and returns the wait before the next attempt, or the final failure.
    pub fn fail(
        &mut self,
        failure: &Failure,
        retry_seconds: u32,
        seed: u64,
    ) -> Result<u64, Failure> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut jittered = |full: u64| full - rng.u64(..=full / 4);
        let backoff = |doublings: u32| (FIRST_DELAY_MS << doublings.min(16)).min(LONGEST_DELAY_MS);
        let (earlier, left_ms) = (self.failed, self.left_ms(failure, retry_seconds));
        self.failed = earlier.saturating_add(1);
        let delay_ms = match failure.kind {
            FailureKind::Fatal | FailureKind::Overflow { .. } => return Err(failure.clone()),
            _ if left_ms == 0 => return Err(self.out_of_time(failure, retry_seconds)),
            FailureKind::Transient { retry_after_ms: Some(asked) } if asked > left_ms => {
                let why = format!(
                    "the provider asks for a wait of {} seconds, and only {} of `limits.retry_seconds` are left; \
                     send a message later, or raise that limit",
                    asked.div_ceil(1000),
                    left_ms / 1000
                );
                return Err(with_reason(failure, &why));
            }
            FailureKind::Transient { retry_after_ms: Some(asked) } => {
                let least = earlier.checked_sub(TRUSTED_ATTEMPTS).map(backoff).map(jittered);
                (asked + rng.u64(..=(asked / 4).min(MOST_ADDED_JITTER_MS))).max(least.unwrap_or(0))
            }
            FailureKind::Broken => {
                let delay_ms = BROKEN_DELAYS_MS.get(self.broken as usize);
                self.broken = self.broken.saturating_add(1);
                let advice = "send a message to try again";
                let why =
                    format!("{} replies broke off, and each may be billed; {advice}", self.broken);
                jittered(*delay_ms.ok_or_else(|| with_reason(failure, &why))?)
            }
            FailureKind::Transient { .. } | FailureKind::Unreachable => jittered(backoff(earlier)),
        };
        // The last attempt is made as the time runs out.
        Ok(delay_ms.min(left_ms))
    }

    /// How much longer this failure may be retried.
    pub fn left_ms(&self, failure: &Failure, retry_seconds: u32) -> u64 {
        let most = if failure.kind == FailureKind::Unreachable { UNREACHABLE_MS } else { u64::MAX };
        (u64::from(retry_seconds) * 1000).min(most).saturating_sub(self.waited_ms)
    }

    /// The final failure, for when no time is left.
    pub fn out_of_time(&self, failure: &Failure, retry_seconds: u32) -> Failure {
        let why = match failure.kind {
            FailureKind::Unreachable => {
                "it has never answered; check the provider's base URL, and that it runs"
            }
            _ => &format!(
                "gave up, since `limits.retry_seconds` is {retry_seconds}; send a message to try again"
            ),
        };
        with_reason(failure, why)
    }
}

fn with_reason(failure: &Failure, why: &str) -> Failure {
    Failure { message: format!("{} ({why})", failure.message), ..failure.clone() }
}
