//! The runner as the host of a harness.

use outboard_engine::{Engine, Input};

use super::Runner;
use crate::{Host, SessionState, tasks::TaskEvent};

impl Host for Runner {
    fn engine(&self) -> &Engine {
        &self.state.engine
    }

    fn session(&mut self) -> &mut SessionState {
        &mut self.state
    }

    fn feed(&mut self, input: Input) {
        self.state.push(input);
        self.run_engine();
    }
}

impl Runner {
    pub(super) fn advance_harness(&mut self) {
        // A cost is journaled ahead of what it bought.
        self.handle_queued_events();
        if let Some(mut harness) = self.harness.take_if(|_| self.parked.is_none()) {
            harness.advance(self);
            self.harness = Some(harness);
            self.handle_queued_events();
        }
    }

    /// Counts the model requests that end with this runner: the harness's, the tools' and the engine's.
    pub(super) fn abandon_requests(&mut self) {
        if let Some(mut harness) = self.harness.take() {
            harness.detach(self);
        }
        while let Some(event) = self.state.tasks.queue.pop() {
            if matches!(event, TaskEvent::RequestWaiting(_) | TaskEvent::RequestUsed(..)) {
                self.handle_task_event(event);
            }
        }
        self.state.abandon_request();
    }

    fn handle_queued_events(&mut self) {
        while let Some(event) = self.state.tasks.queue.pop() {
            self.handle_task_event(event);
        }
    }
}
