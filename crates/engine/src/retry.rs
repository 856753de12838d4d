//! What to do when a request fails: wait, make room, leave something out, or give up.

use outboard_models::{Failure, FailureKind};

use crate::{Dropped, Engine, Entry, TurnError};

const FIRST_DELAY_MS: u64 = 500;
const LONGEST_DELAY_MS: u64 = 16_000;
/// A provider that asks for a longer wait than this is not coming back soon.
const LONGEST_ASKED_DELAY_MS: u64 = 90_000;

impl Engine {
    pub(crate) fn step_failed(&mut self, failure: Failure, max_output: u32) {
        let step = self.state.next_step();
        let error = match failure.kind {
            FailureKind::Overflow { window } => {
                return self.overflowed(window, max_output, failure.into());
            }
            FailureKind::Transient { retry_after_ms } => {
                match self.retry(Some(step), retry_after_ms, failure.into()) {
                    Ok(()) => return,
                    Err(error) => error,
                }
            }
            FailureKind::Fatal => failure.into(),
        };
        match self.blamed_by(&error) {
            Some(what) => self.leave_out(step, what, error),
            None => self.fail_turn(error),
        }
    }

    /// Plans another attempt, or says why there will be none.
    pub(crate) fn retry(
        &mut self,
        step: Option<u32>,
        asked_ms: Option<u64>,
        error: TurnError,
    ) -> Result<(), TurnError> {
        let attempt = self.state.retry.map_or(0, |retry| retry.attempts) + 1;
        let delay_ms = asked_ms.unwrap_or_else(|| self.backoff_ms(attempt));
        let why = if delay_ms > LONGEST_ASKED_DELAY_MS {
            format!("the provider asks for a wait of {} seconds", delay_ms / 1000)
        } else if attempt >= self.settings.max_attempts {
            format!("gave up after {attempt} attempts")
        } else {
            self.emit(Entry::Retrying { step, attempt, delay_ms, error });
            return Ok(());
        };
        Err(TurnError {
            message: format!("{} ({why}; send a message to try again)", error.message),
            ..error
        })
    }

    /// Doubles each time, less up to a quarter, so that sessions that failed together do not return together.
    fn backoff_ms(&self, attempt: u32) -> u64 {
        let full = (FIRST_DELAY_MS << (attempt - 1).min(16)).min(LONGEST_DELAY_MS);
        let seed = self
            .settings
            .session
            .bytes()
            .fold(self.head, |seed, byte| seed.wrapping_mul(131) ^ u64::from(byte));
        full - fastrand::Rng::with_seed(seed).u64(..=full / 4)
    }

    /// The stored thing that this refusal names. Left in, it would fail every later request too.
    fn blamed_by(&self, error: &TurnError) -> Option<Dropped> {
        if !["request_refused", "images_refused", "stale_reasoning", "provider_error"]
            .contains(&&*error.code)
        {
            return None;
        }
        let message = error.message.replace(&self.state.model.name(), "").to_lowercase();
        let names = |words: &[&str]| words.iter().any(|word| message.contains(word));
        let suspects: &[Dropped] = if names(&["image"]) {
            &[Dropped::NewImages, Dropped::AllImages]
        } else if names(&[
            "signature",
            "encrypted content",
            "encrypted_content",
            "different conversation",
            "redacted_thinking",
            "thinking block",
            "required following item",
            "required 'reasoning' item",
        ]) {
            &[Dropped::Reasoning]
        } else {
            &[]
        };
        suspects.iter().copied().find(|what| self.state.history.holds(*what))
    }

    fn leave_out(&mut self, step: u32, what: Dropped, error: TurnError) {
        let images = match what {
            Dropped::NewImages => Some("the images since your last reply"),
            Dropped::AllImages => Some("all images so far"),
            Dropped::Reasoning => None,
        };
        let notice = images.map(|images| {
            format!(
                "The provider refused an image, so {images} were removed. It said: {:.300}",
                error.message
            )
        });
        self.emit(Entry::Dropped { step, what, error });
        if let Some(notice) = notice {
            self.remark(&notice);
        }
    }
}
