//! How another vendor's loop takes the place of the engine's.

use std::task::{Context, Poll};

use outboard_api::{DeltaKind, Error};
use outboard_engine::{Engine, Input};

use crate::state::SessionState;

/// Runs a session whose [mode](outboard_engine::Mode) is not native. It must work from the engine's state alone, since
/// a new one is made whenever the session is loaded.
pub trait Harness: Send {
    /// Drives its work, and is ready when that has an event for [`Self::advance`], which is called next.
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<()>;

    /// Handles that event, if there is one, and does whatever the engine's state calls for.
    fn advance(&mut self, host: &mut dyn Host);

    /// The runner is about to end. Aborts its requests, and reports what they have used.
    fn detach(&mut self, _host: &mut dyn Host) {}
}

/// The session's runner, as its harness sees it.
pub trait Host {
    fn engine(&self) -> &Engine;

    fn session(&mut self) -> &mut SessionState;

    /// What is fed with no wait in between is stored in one write.
    fn feed(&mut self, input: Input);

    /// Shows a piece of the reply that the harness is reading.
    fn show(&mut self, kind: DeltaKind, text: String) {
        let state = self.session();
        state.step = state.engine.step() + 1;
        state.show(kind, None, text);
    }

    /// Ends the turn with this error.
    fn fail(&mut self, error: &Error) {
        self.feed(Input::Fail { code: error.code().into(), message: error.to_string() });
    }
}

/// Fails every turn of a stored session whose harness this backend cannot run.
pub struct UnavailableHarness(pub Error);

impl Harness for UnavailableHarness {
    fn poll_event(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    fn advance(&mut self, host: &mut dyn Host) {
        while host.engine().guided().is_some() || host.engine().supervised_turn().is_some() {
            host.fail(&self.0);
        }
    }
}
