//! Takes what arrives for a session: admits it, has it stored, and queues it for the engine.

use std::sync::Arc;

use outboard_api::Error;
use outboard_engine::{Inbound, InboxItem, Input, Observation, Status};
use outboard_store::{Backlog, Change};

use crate::admission::{AdmissionState, check_answer};
use crate::stored::{from_store, parse_item};
use crate::{AgentConfig, ModelClient, SessionState, Submission};

pub(crate) struct Inbox {
    models: Arc<dyn ModelClient>,
    /// The items of a failed session, which its engine is not shown.
    parked: Option<Vec<InboxItem>>,
    /// The ids of the deliveries that were there at the last look.
    seen_deliveries: Vec<String>,
}

impl Inbox {
    pub(crate) fn new(models: Arc<dyn ModelClient>) -> Self {
        Self { models, parked: None, seen_deliveries: Vec::new() }
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    pub(crate) fn park(&mut self, items: Vec<InboxItem>) {
        self.parked = Some(items);
    }

    pub(crate) fn unpark(&mut self, state: &mut SessionState) {
        if let Some(inbox) = self.parked.take() {
            state.summary.panics = 0;
            state.journal.touch();
            state.push(Input::Resume { inbox });
        }
    }

    pub(crate) fn submit(
        &mut self,
        submission: Submission,
        agent: &dyn AgentConfig,
        state: &mut SessionState,
    ) -> Result<(), Error> {
        let admission = AdmissionState {
            agent,
            hooks: &state.hooks,
            is_parked: self.is_parked(),
            is_idle: state.engine.status() == Status::Idle,
            awaits_task: state.summary.depth > 0 && state.engine.turn() == 0,
            backlog: Backlog { count: state.backlog.len(), bytes: state.backlog.values().sum() },
        };
        admission.admit(&submission)?;
        if let Inbound::Answer { call, answer } = &submission.item.body {
            check_answer(&state.engine, *call, answer)?;
        }
        state.journal.add_submission(&submission.item.id, submission.ticket);
        self.accept(submission.item, agent, state);
        Ok(())
    }

    /// What was left in the store for this session, and is to be [accepted](Self::accept). It is admitted already.
    pub(crate) async fn take_deliveries(
        &mut self,
        state: &mut SessionState,
    ) -> Result<Vec<InboxItem>, Error> {
        let session = &state.ids.id;
        let mut rows =
            state.journal.store.placement.deliveries(session).await.map_err(from_store)?;
        let ids = rows.iter().map(|row| row.id.clone()).collect();
        // The write that removes one may still be under way.
        let seen = std::mem::replace(&mut self.seen_deliveries, ids);
        rows.retain(|row| !seen.contains(&row.id));
        for row in &rows {
            state
                .journal
                .also(Change::DeleteDelivery { session: session.clone(), id: row.id.clone() });
        }
        rows.into_iter().map(parse_item).collect()
    }

    pub(crate) fn accept(
        &mut self,
        mut item: InboxItem,
        agent: &dyn AgentConfig,
        state: &mut SessionState,
    ) {
        state.backlog.insert(item.id.clone(), size_of_item(&item));
        if let Some(parked) = &mut self.parked
            && !matches!(item.body, Inbound::Observed(_) | Inbound::Cancel)
        {
            parked.push(item.clone());
            return state.journal.enqueue(item);
        }
        for notice in agent.notices(&item.body, &state.engine) {
            state.push(Input::Notice(notice));
        }
        if let Inbound::Message { model, images, .. } = &mut item.body {
            let current = state.engine.model();
            // Prices, limits and abilities follow the config from the next turn on.
            if model.is_none() && state.is_stored() && state.engine.status() == Status::Idle {
                *model = self.models.find_model(&current.name()).ok().filter(|it| it != current);
            }
            let reader = model.as_ref().unwrap_or(current);
            if !images.is_empty() && !reader.facts.vision {
                let message = format!(
                    "{} cannot see images, so it does not get those of the message. Choose a model that can.",
                    reader.name()
                );
                state.push(Input::Observed(Observation::Warning {
                    code: "images_left_out".into(),
                    message,
                }));
            }
        }
        state.journal.enqueue(item.clone());
        state.push(Input::Inbox(item));
    }
}

/// Roughly the memory that an item holds while it waits.
pub(crate) fn size_of_item(item: &InboxItem) -> usize {
    match &item.body {
        Inbound::Message { text, images, .. } => {
            text.len() + images.iter().map(|image| image.data.len()).sum::<usize>()
        }
        _ => 0,
    }
}
