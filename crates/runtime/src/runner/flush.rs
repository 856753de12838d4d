//! Storing what the engine has emitted, and what must come before that.

use futures_util::FutureExt;
use outboard_api::Error;
use outboard_engine::{self as engine, Inbound};
use outboard_store::Status;

use super::Runner;
use crate::{Submission, to_stored};

impl Runner {
    pub(super) fn status(&self) -> Status {
        match self.state.engine.status() {
            _ if self.parked.is_some() => Status::Failed,
            engine::Status::Idle => Status::Idle,
            engine::Status::Running if !self.calls.are_all_waiting(&self.state) => Status::Running,
            engine::Status::Running | engine::Status::Waiting => Status::Waiting,
        }
    }

    /// Has the tools clean up, and journals their warnings.
    pub(super) async fn clean_up(&mut self) {
        let warnings = self.calls.executor.before_turn_ends().await;
        for warning in warnings {
            self.accept(Submission::new(Inbound::Observed(warning)).item);
        }
    }

    /// A person waits for a turn's first request, so it goes out before the write beside it takes a core.
    pub(super) async fn send_before_storing(&mut self) {
        if self.model.is_streaming() && self.state.journal.begins_turn() {
            match self.model.next(true).now_or_never() {
                Some(event) => self.handle_request_event(event),
                // The connection's own task does the sending.
                None => tokio::task::yield_now().await,
            }
        }
    }

    /// Starts the journal's next write, if it has one.
    pub(super) async fn flush(&mut self) -> Result<(), Error> {
        let (status, state) = (self.status(), &mut self.state);
        self.calls.subagents.keep_parent_ahead(status, state).await?;
        if let Some(usage) = state.new_usage(|ids| &ids.id) {
            state.journal.also(usage);
        }
        state.journal.flush(status, || {
            state.summary.update(&state.engine);
            if let Some(address) = self.runtime.models.answered_address(state.engine.model()) {
                address.clone_into(&mut state.summary.answered_address);
            }
            to_stored(&state.summary)
        });
        Ok(())
    }

    /// Waits until all that the engine has emitted is on disk.
    pub(super) async fn flush_all(&mut self) -> Result<(), Error> {
        while !self.state.journal.is_flushed() {
            self.flush().await?;
            self.state.journal.next_commit().await?;
        }
        Ok(())
    }
}
