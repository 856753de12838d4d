//! The way in, for those who have a session's id.

use std::sync::Arc;

use outboard_api::Error;
use outboard_engine::{Answer, CallId, Engine, Inbound};
use outboard_store::{Backlog, SessionRow, Status};

use crate::admission::{AdmissionState, check_answer};
use crate::{AgentConfig, AgentLoader, Functions, Hooks, Mailboxes, ModelClient, Route, replay};
use crate::{SessionIds, SessionStore, Submission, Summary, ToolRequest, tree::Trees};

/// Runs the sessions of one backend.
pub struct Runtime {
    pub store: Arc<SessionStore>,
    pub mailboxes: Arc<Mailboxes>,
    pub(crate) models: Arc<dyn ModelClient>,
    pub(crate) agents: Arc<dyn AgentLoader>,
    pub(crate) hooks: Arc<Hooks>,
    pub(crate) trees: Arc<Trees>,
}

impl Runtime {
    /// Returns once the submission is admitted and on disk. Every message, answer and cancel of a user comes this way.
    pub async fn submit(
        &self,
        session: &str,
        mut submission: Submission,
        functions: Functions,
    ) -> Result<(), Error> {
        if let Inbound::Answer { call, answer } = &mut submission.item.body
            && matches!(answer, Answer::Result(_))
            && self.hooks.changes_results()
        {
            Box::pin(self.change_client_result(session, *call, answer)).await?;
        }
        match self.store.placement.route(session, submission, functions) {
            Route::Mailbox(submission, functions) => {
                self.mailboxes.submit(session, submission, functions).await
            }
            Route::Store(delivery) => delivery.await,
        }
    }

    /// Admits a submission that takes [`Route::Store`]. An answer must pass [`Self::check_stored_answer`] as well.
    pub async fn admit_stored(
        &self,
        row: &SessionRow,
        backlog: impl Future<Output = Result<Backlog, Error>>,
        submission: &Submission,
    ) -> Result<(), Error> {
        let (settings, backlog) = tokio::try_join!(self.store.settings(&row.root), backlog)?;
        let summary = Summary::parse(&row.summary);
        let state = AdmissionState {
            agent: &*self.agents.clone().load(&settings)?,
            hooks: &self.hooks,
            is_parked: row.status == Status::Failed,
            is_idle: row.status == Status::Idle,
            awaits_task: summary.depth > 0 && summary.turn == 0,
            backlog,
        };
        state.admit(submission)
    }

    /// Drops what is kept in memory for a root session that has been deleted.
    pub fn forget(&self, root: &str) {
        self.trees.forget_functions(root);
    }

    /// Returns the stored session, provided that `call` waits there for such an answer.
    pub async fn check_stored_answer(
        &self,
        session: &str,
        call: CallId,
        answer: &Answer,
    ) -> Result<(SessionRow, Arc<dyn AgentConfig>, Engine), Error> {
        let loaded = self.store.load(session).await?;
        let agent = self.agents.clone().load(&loaded.settings)?;
        let engine = replay(agent.engine_settings(session), loaded.entries).await?;
        check_answer(&engine, call, answer)?;
        Ok((loaded.row, agent, engine))
    }

    /// Comes before the result is stored anywhere.
    async fn change_client_result(
        &self,
        session: &str,
        call: CallId,
        answer: &mut Answer,
    ) -> Result<(), Error> {
        let (row, agent, engine) = self.check_stored_answer(session, call, answer).await?;
        let waiting = engine.waiting_calls().find(|waiting| waiting.call == call);
        if let (Some(waiting), Answer::Result(result)) = (waiting, answer) {
            let (name, input) = (waiting.name.into(), waiting.input.clone());
            let request = ToolRequest::new(&SessionIds::of(&row), call, name, input);
            self.hooks.change_result(request, result).await;
            result.output = agent.clip(std::mem::take(&mut result.output));
        }
        Ok(())
    }
}
