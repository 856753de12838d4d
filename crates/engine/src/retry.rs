//! What to do when a request fails: wait, compact, leave something out, or give up.

use std::ops::ControlFlow::{Break, Continue};

use outboard_api::ErrorCode;
use outboard_models::{Failure, FailureKind};

use crate::{
    Attempts, Dropped, Effect, Engine, Entry, Hold, Notice, Observation, RequestId, Timestamp,
    TurnError,
    engine::{InFlight, RequestKind},
    fold::Retry,
    probe::UNEXPLAINED,
    turn::Flow,
};

/// Some servers refuse an image with a 500. After this many attempts, the image is left out.
const ATTEMPTS_BEFORE_LEAVING_OUT: u32 = 8;
const REPEAT_DELAY_MS: u64 = 1000;
/// What providers say when they refuse stored reasoning.
const REASONING_ERRORS: [&str; 8] = [
    "signature",
    "encrypted content",
    "encrypted_content",
    "different conversation",
    "redacted_thinking",
    "thinking block",
    "required following item",
    "required 'reasoning' item",
];

impl Engine {
    /// How many times the request under way has failed before.
    pub fn failed_attempts(&self) -> u32 {
        self.state.retry.map_or(0, |retry| retry.attempts.failed)
    }

    /// Plans another attempt, or returns the failure that waiting will not cure.
    pub(crate) fn retry(&mut self, sent: &InFlight, failure: Failure) -> Result<(), Failure> {
        let mut attempts = self.attempts(sent, &failure);
        let session = self.settings.session.bytes();
        let seed = session.fold(self.head, |seed, byte| seed.wrapping_mul(131) ^ u64::from(byte));
        let delay_ms = attempts.fail(&failure, self.settings.retry_seconds, seed)?;
        let Attempts { failed: attempt, broken, waited_ms } = attempts;
        let step = matches!(sent.kind, RequestKind::Step).then(|| self.state.next_step());
        let error = failure.clone().into();
        let may_leave_out = step.is_some() && attempt >= ATTEMPTS_BEFORE_LEAVING_OUT;
        if may_leave_out && self.refused_content(&error).is_some() {
            return Err(failure);
        }
        self.emit(Entry::Retrying { step, attempt, delay_ms, error, broken, waited_ms });
        Ok(())
    }

    /// Plans to send a request that was refused once more, as it is.
    pub(crate) fn repeat_refused(&mut self, step: Option<u32>, error: TurnError) {
        let retry = self.state.retry;
        let (attempt, delay_ms) = (self.failed_attempts().saturating_add(1), REPEAT_DELAY_MS);
        let broken = retry.map_or(0, |retry| retry.attempts.broken);
        let waited_ms = retry.map_or(0, |retry| self.waited_ms(retry));
        self.emit(Entry::Retrying { step, attempt, delay_ms, error, broken, waited_ms });
    }

    pub(crate) fn handle_hold(&mut self, request: RequestId, hold: Option<Hold>) {
        let Some(mut sent) = self.request.take_if(|sent| sent.id == request) else { return };
        if let Some(Hold::Busy(_)) = sent.hold {
            self.resumed_at = self.now;
        }
        match (hold.clone(), self.state.retry) {
            (Some(Hold::ProviderFailing(failure)), _) => {
                let waited_ms = self.attempts(&sent, &failure).waited_ms;
                self.emit(Entry::Held { waited_ms, error: failure.into() });
            }
            (Some(Hold::Busy(error)), Some(retry)) => {
                self.emit(Entry::Held { waited_ms: self.waited_ms(retry), error })
            }
            (Some(Hold::Busy(error)), None) => self.observe(Observation::ModelWaiting { error }),
            (None, _) => {}
        }
        sent.hold = hold;
        self.request = Some(sent);
    }

    /// When to give up on a request that is held back.
    pub(crate) fn end_of_hold(&self) -> Option<Timestamp> {
        let sent = self.request.as_ref()?;
        let Some(Hold::ProviderFailing(failure)) = &sent.hold else { return None };
        let left_ms = self.attempts(sent, failure).left_ms(failure, self.settings.retry_seconds);
        Some(self.now.after_ms(left_ms))
    }

    /// Waits for the request under way, unless it has been held back for too long.
    pub(crate) fn await_request(&mut self) -> Flow {
        if self.end_of_hold() == Some(self.now)
            && let Some(mut sent) = self.request.take()
            && let Some(Hold::ProviderFailing(failure)) = sent.hold.take()
        {
            self.output.effects.push(Effect::AbortModel { id: sent.id });
            self.model_finished(sent, Err(failure));
            return Continue(());
        }
        Break(())
    }

    /// The clock starts at a request's first failure, and stands still while no backend runs the session.
    fn attempts(&self, sent: &InFlight, failure: &Failure) -> Attempts {
        let Some(retry) = self.state.retry else {
            // Finding that nothing answers can take most of the time that is allowed for it.
            let is_slow = failure.kind == FailureKind::Unreachable;
            let waited_ms = if is_slow { self.now.ms_since(sent.made_at) } else { 0 };
            return Attempts { waited_ms, ..Attempts::default() };
        };
        Attempts { waited_ms: self.waited_ms(retry), ..retry.attempts }
    }

    fn waited_ms(&self, retry: Retry) -> u64 {
        let since = self.now.ms_since(retry.at).saturating_sub(self.resumed_at.ms_since(retry.due));
        retry.attempts.waited_ms.saturating_add(since)
    }

    pub(crate) fn step_failed(&mut self, sent: &InFlight, failure: Failure) {
        let (kind, error) = (failure.kind, TurnError::from(failure));
        if let Some(what) = self.refused_content(&error) {
            return self.leave_out(what, error);
        }
        match (kind, &sent.shortened) {
            (FailureKind::Overflow { window }, None) => {
                self.overflowed(window, sent.max_output, error)
            }
            (FailureKind::Fatal, _) if error.error_code() != UNEXPLAINED => self.fail_turn(error),
            (FailureKind::Fatal, None) => self.step_refused(sent.max_output, error),
            (FailureKind::Fatal | FailureKind::Overflow { .. }, Some(items)) => {
                self.shortened_step_refused(items, error)
            }
            _ => self.fail_turn(error),
        }
    }

    /// The content that this refusal names. Left in, it would fail every later request too.
    fn refused_content(&self, error: &TurnError) -> Option<Dropped> {
        use ErrorCode::{ImagesRefused, ProviderError, RequestRefused, StaleReasoning};
        let code = error.error_code();
        if !matches!(code, RequestRefused | ImagesRefused | StaleReasoning | ProviderError) {
            return None;
        }
        let message = error.message.replace(&self.state.model.name(), "").to_lowercase();
        let suspects: &[Dropped] = if message.contains("image") {
            &[Dropped::NewImages, Dropped::AllImages]
        } else if REASONING_ERRORS.iter().any(|words| message.contains(words)) {
            &[Dropped::Reasoning]
        } else {
            &[]
        };
        suspects.iter().copied().find(|what| self.state.history.holds(*what))
    }

    fn leave_out(&mut self, what: Dropped, error: TurnError) {
        let cause = format!("It said: {:.300}", error.message);
        self.emit(Entry::Dropped { step: self.state.next_step(), what, error });
        let images = match what {
            Dropped::NewImages => "the images since your last reply",
            Dropped::AllImages => "all images so far",
            Dropped::Reasoning => return,
        };
        let text = format!("The provider refused an image, so {images} were removed. {cause}");
        self.notify(Notice::tagged(&text));
    }
}
