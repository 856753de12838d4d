//! Makes sure that a turn leaves no git hook or command of the agent's in the user's folder.

use outboard_engine::{Inbound, Observation};
use outboard_sandbox::unstable::sweep_git;

use super::Post;
use super::runner::Runner;
use super::supervisor::Desk;

impl Runner {
    /// Each call is followed by a sweep of its own, so this finds what background processes have made since.
    pub(super) async fn sweep_git(&mut self, desk: &Desk) {
        for (code, message) in
            Box::pin(sweep_git(&self.backend.sandboxes, &self.seat.sandbox)).await
        {
            let warning = Observation::Warning { code: code.to_owned(), message };
            self.accept(desk, Post::new(Inbound::Observed(warning)).item);
        }
    }
}
