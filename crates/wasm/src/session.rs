//! One open session: an engine, and the half of a host that needs no I/O.

use std::collections::VecDeque;

use outboard_api::ErrorCode;
use outboard_engine::{
    Effect, Engine, Funds, Inbound, InboxItem, Input, Purpose, Record, RequestId, Setup, Status,
    Streamed, Timestamp,
};
use outboard_models::{Decoder, Failure, Model, Request, ToolResult};
use serde_json::json;

use crate::agent::Agent;
use crate::answer::{Answer, HostEffect, KeyPlace};
use crate::error::{Code, Result};
use crate::events::Events;
use crate::journal::Journal;

const OUTCOME_UNKNOWN: &str = "The host stopped while this call ran, so its outcome is unknown. \
    Check what it did before you repeat it.";

pub(crate) struct Session {
    pub(crate) engine: Engine,
    pub(crate) agent: Agent,
    pub(crate) in_flight: Option<ModelRequest>,
    /// Whether a provider has answered since the session was opened or restored.
    pub(crate) was_answered: bool,
    journal: Journal,
    events: Events,
}

/// The model request that the host is working on.
pub(crate) struct ModelRequest {
    /// As the host knows it.
    pub(crate) number: u64,
    pub(crate) id: RequestId,
    pub(crate) purpose: Purpose,
    pub(crate) decoder: Decoder,
    /// `None` until the reply begins, and then whether it has had any output.
    pub(crate) had_output: Option<bool>,
    pub(crate) streamed: Streamed,
}

impl Session {
    fn new(engine: Engine, agent: Agent, journal: Journal, events: Events) -> Self {
        Self { engine, agent, in_flight: None, was_answered: false, journal, events }
    }

    pub(crate) fn open(now: Timestamp, agent: Agent, setup: Setup) -> (Self, Answer) {
        let (engine, output) = Engine::create(now, agent.settings.clone(), setup);
        let events = Events::new(&agent.settings.session);
        let mut session = Self::new(engine, agent, Journal::default(), events);
        let answer = session.finish_answer(&output.records, Answer::default());
        (session, answer)
    }

    pub(crate) fn restore(
        now: Timestamp,
        agent: Agent,
        lines: &[u8],
        with_history: bool,
        requests: &mut u64,
    ) -> Result<(Self, Answer)> {
        let (mut events, mut history) =
            (Events::new(&agent.settings.session), with_history.then(Vec::new));
        let (journal, records) = Journal::read(lines, |record| {
            if let (Some(event), Some(history)) = (events.of(record), &mut history) {
                history.push(event);
            }
        })?;
        let engine = Engine::load(agent.settings.clone(), records)
            .map_err(|error| Code::BadJournal.error(error))?;
        agent.providers.find(&engine.model().provider).map_err(|why| Code::BadParams.error(why))?;
        agent.check_prices(engine.model())?;

        let resume = Input::Resume { inbox: journal.inbox.clone() };
        let mut session = Self::new(engine, agent, journal, events);
        let answer =
            session.advance(now, Some(resume), requests, Answer { history, ..Answer::default() });
        Ok((session, answer))
    }

    pub(crate) fn enqueue(&mut self, body: Inbound) -> InboxItem {
        let item = InboxItem { id: self.journal.new_id(self.engine.head()), body };
        self.journal.inbox.push(item.clone());
        item
    }

    /// Gives the engine an input, then the results of the effects that need no host.
    pub(crate) fn advance(
        &mut self,
        now: Timestamp,
        input: Option<Input>,
        requests: &mut u64,
        mut answer: Answer,
    ) -> Answer {
        let (mut inputs, mut records) = (VecDeque::from_iter(input), Vec::new());
        while let Some(input) = inputs.pop_front() {
            let output = self.engine.handle(now, input);
            records.extend(output.records);
            output.consumed.into_iter().for_each(|id| self.journal.consume(id));
            for effect in output.effects {
                inputs.extend(self.handle_effect(effect, requests, &mut answer));
            }
        }
        self.finish_answer(&records, answer)
    }

    /// Adds an effect to the answer, or carries it out here and returns the engine's next input.
    fn handle_effect(
        &mut self,
        effect: Effect,
        requests: &mut u64,
        answer: &mut Answer,
    ) -> Option<Input> {
        let effect = match effect {
            Effect::FindTools => return Some(Input::ToolsFound(Vec::new())),
            Effect::CheckCall { .. } => return None,
            Effect::Reserve { id, quote, .. } => {
                let (budget, spent) = (self.agent.settings.budget?, self.engine.usage().cost);
                // It has no subagents, so there is nothing to wait for.
                let grant = quote.grant(Funds { budget, spent, reserved: 0 }).transpose()?;
                let max_output = grant.map(|it| it.max_output);
                return Some(Input::Reserved { request: id, max_output });
            }
            Effect::CallModel { id, model, request, purpose } => {
                *requests += 1;
                let number = *requests;
                let effect = match self.call_model_effect(number, &model, &request) {
                    Ok(effect) => effect,
                    Err(why) => {
                        return Some(Input::ModelFinished { request: id, result: Err(why) });
                    }
                };
                let (decoder, streamed) = (Decoder::new(&model), Streamed::default());
                self.in_flight =
                    Some(ModelRequest { number, id, purpose, decoder, had_output: None, streamed });
                answer.body = request.body;
                effect
            }
            Effect::AbortModel { id } => {
                HostEffect::AbortModel { request: self.in_flight.take_if(|it| it.id == id)?.number }
            }
            Effect::RunCall { call, name, resumed: true, .. } if !self.agent.may_repeat(&name) => {
                let result = ToolResult::error(OUTCOME_UNKNOWN);
                return Some(Input::CallFinished { call, result });
            }
            Effect::RunCall { call, name, input, resumed, .. } => {
                let after_commit = !self.agent.only_reads(&name);
                HostEffect::RunTool { call, name, input, after_commit, resumed }
            }
            Effect::AbortCall { call } => HostEffect::AbortTool { call },
            Effect::NeedSandbox { call } => {
                let result = ToolResult::error("This host has no sandbox.");
                return Some(Input::CallFinished { call, result });
            }
        };
        answer.effects.push(effect);
        None
    }

    /// It fails only for a queued message whose provider was not given to `restore`.
    fn call_model_effect(
        &self,
        number: u64,
        model: &Model,
        request: &Request,
    ) -> Result<HostEffect, Failure> {
        let found = self.agent.providers.find(&model.provider);
        let (provider, base_url) =
            found.map_err(|why| Failure::fatal(ErrorCode::UnknownProvider, why))?;
        let (header, prefix) = provider.auth_header(model.api, "");
        let own = request.headers.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        let added = provider.headers.0.into_iter().map(|(name, it)| (name.to_lowercase(), it));
        Ok(HostEffect::CallModel {
            request: number,
            url: base_url + &request.path,
            headers: own.chain(added).collect(),
            key: KeyPlace { header, prefix, required: provider.key_required },
            provider: provider.name,
        })
    }

    fn finish_answer(&mut self, records: &[Record], mut answer: Answer) -> Answer {
        answer.events.extend(records.iter().filter_map(|record| self.events.of(record)));
        let waiting = self.engine.waiting_calls();
        Answer {
            commit: self.journal.commit(records),
            status: match self.engine.status() {
                Status::Idle => "idle",
                Status::Running => "running",
                Status::Waiting => "waiting",
            },
            waiting: waiting
                .map(|it| json!({"call": it.call, "name": it.name, "input": it.input}))
                .collect(),
            totals: self.engine.usage().clone(),
            deadline: self.engine.deadline().map(|due| due.0.div_ceil(1000)),
            ..answer
        }
    }
}
