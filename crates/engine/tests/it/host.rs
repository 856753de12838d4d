//! A host with no I/O. It fails the test on any request that a provider would refuse or that changes what was sent
//! before, and on any writing call that is started twice.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use outboard_engine::{
    CallId, Effect, EndReason, Engine, Entry, Funds, Gate, Inbound, InboxItem, Input, Output,
    Place, Purpose, Quote, Record, RequestId, Settings, Setup, Timestamp, ToolRule, WhenBusy,
};
use outboard_models::{Decoder, Failure, Image, Model, Reply, Request, ToolResult, ToolSpec};
use outboard_testkit::{
    Answer, Api, Conversation, Refusal,
    rules::{self, Key, Response, Rules},
};
use serde_json::json;

/// Name, place, whether concurrent, gate. Only `read` may run before its commit.
const TOOLS: [(&str, Place, bool, Gate); 6] = [
    ("read", Place::Backend, true, Gate::Allow),
    ("write", Place::Backend, false, Gate::Allow),
    ("exec", Place::Sandbox, false, Gate::Allow),
    ("deploy", Place::Sandbox, false, Gate::Ask),
    ("wipe", Place::Sandbox, false, Gate::Deny),
    ("pick", Place::Client, true, Gate::Allow),
];

pub(crate) struct TestHost {
    pub(crate) engine: Engine,
    pub(crate) settings: Settings,
    pub(crate) now: Timestamp,
    /// The provider's real window, where it has one.
    pub(crate) window: Option<u64>,
    /// Whether outputs wait for [`TestHost::commit`].
    pub(crate) slow_disk: bool,
    /// Committed or not.
    pub(crate) journal: Vec<Record>,
    pub(crate) inbox: Vec<InboxItem>,
    pub(crate) uncommitted: VecDeque<Output>,
    pub(crate) request: Option<Sent>,
    /// A request that the budget has yet to be asked for.
    reserving: Option<(RequestId, Quote)>,
    pub(crate) checking: BTreeSet<CallId>,
    pub(crate) waking: BTreeSet<CallId>,
    /// Each with whether it was resumed.
    pub(crate) running: BTreeMap<CallId, bool>,
    pub(crate) aborted: BTreeSet<CallId>,
    pub(crate) overflows: usize,
    /// Whether the next refusals are the test's own doing.
    pub(crate) expects_refusals: bool,
    written: BTreeSet<CallId>,
    /// Recent steps' requests, each with the length of the journal then.
    steps: VecDeque<(usize, Conversation)>,
    items: u32,
}

pub(crate) struct Sent {
    pub(crate) id: RequestId,
    pub(crate) purpose: Purpose,
    pub(crate) body: Vec<u8>,
    pub(crate) checked: Result<Conversation, Refusal>,
    model: Arc<Model>,
}

pub(crate) fn model(api: Api) -> Model {
    let (provider, id) = api.model().split_once('/').unwrap();
    outboard_models::presets().iter().find(|preset| preset.name == provider).unwrap().model(id)
}

fn api_of(model: &Model) -> Api {
    Api::ALL.into_iter().find(|api| api.model() == model.name()).unwrap()
}

/// A reply that reasons and then calls these tools.
pub(crate) fn calls(names: &[&str]) -> Answer {
    names.iter().fold(Answer::reasoning("Let me see."), |answer, name| {
        answer.and_call(name, json!({"b": 1, "a": 2}))
    })
}

/// A session whose first reply has just called these tools.
pub(crate) fn calling(names: &[&str]) -> TestHost {
    let mut host = TestHost::new(Api::Messages);
    host.say("go");
    host.reply(calls(names));
    host
}

pub(crate) fn message(text: &str, when_busy: WhenBusy) -> Inbound {
    Inbound::Message { text: text.into(), images: Vec::new(), when_busy, model: None, effort: None }
}

pub(crate) fn switch(text: &str, api: Api) -> Inbound {
    let (when_busy, model) = (WhenBusy::Steer, Some(model(api)));
    Inbound::Message { text: text.into(), images: Vec::new(), when_busy, model, effort: None }
}

pub(crate) fn picture(text: &str, image: Image) -> Inbound {
    Inbound::Message {
        text: text.into(),
        images: vec![image],
        when_busy: WhenBusy::Steer,
        model: None,
        effort: None,
    }
}

pub(crate) fn pixel() -> Image {
    let data = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    Image { media_type: "image/png".into(), data: data.into(), width: 1, height: 1, note: None }
}

/// About that many tokens of text.
pub(crate) fn filler(tokens: usize) -> String {
    "and so on, ".repeat(tokens * 4 / 11)
}

impl TestHost {
    pub(crate) fn new(api: Api) -> Self {
        Self::with(model(api), |_| {})
    }

    /// A session whose window is known, and enforced by its provider.
    pub(crate) fn windowed(api: Api, window: u32) -> Self {
        Self {
            window: Some(window.into()),
            ..Self::with(model(api), |settings| settings.context_window = Some(window))
        }
    }

    pub(crate) fn with(model: Model, change: impl FnOnce(&mut Settings)) -> Self {
        let rules = TOOLS.map(|(name, place, concurrent, gate)| {
            (name.into(), ToolRule { place, concurrent, gate })
        });
        let mut settings =
            Settings { session: "test".into(), rules: rules.into(), ..Settings::default() };
        change(&mut settings);
        let input_schema = json!({"type": "object", "properties": {}});
        let tool = |(name, ..): (&str, _, _, _)| ToolSpec {
            name: name.into(),
            description: "A tool.".into(),
            input_schema: input_schema.clone(),
        };
        let setup = Setup {
            system: "Help.".into(),
            tools: TOOLS.into_iter().map(tool).collect(),
            model,
            effort: None,
            notices: vec![],
        };
        let (engine, output) = Engine::create(Timestamp(1_000_000), settings.clone(), setup);
        Self::around(engine, settings, output.records)
    }

    /// A new host for a copy of a journal, with an empty inbox.
    pub(crate) fn fork(&self, records: usize) -> Self {
        let journal = self.journal[..records].to_vec();
        let engine = Engine::load(self.settings.clone(), &journal).unwrap();
        let mut fork = Self {
            now: self.now,
            window: self.window,
            ..Self::around(engine, self.settings.clone(), journal)
        };
        fork.items = self.items;
        fork.handle(Input::Resume { inbox: Vec::new() });
        fork
    }

    fn around(engine: Engine, settings: Settings, journal: Vec<Record>) -> Self {
        Self {
            engine,
            settings,
            now: Timestamp(1_000_000),
            window: None,
            slow_disk: false,
            journal,
            inbox: Vec::new(),
            uncommitted: VecDeque::new(),
            request: None,
            reserving: None,
            checking: BTreeSet::new(),
            waking: BTreeSet::new(),
            running: BTreeMap::new(),
            aborted: BTreeSet::new(),
            overflows: 0,
            expects_refusals: false,
            written: BTreeSet::new(),
            steps: VecDeque::new(),
            items: 0,
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        self.now.0 += 1;
        let mut output = self.engine.handle(self.now, input);
        for record in &output.records {
            assert_eq!(record.seq, self.journal.len() as u64 + 1);
            self.journal.push(record.clone());
        }
        for effect in std::mem::take(&mut output.effects) {
            match effect {
                Effect::RunCall { ref name, .. } if name != "read" => output.effects.push(effect),
                effect => self.carry_out(effect),
            }
        }
        self.uncommitted.push_back(output);
        while !self.slow_disk && self.commit() {}
        if let Some((request, quote)) = self.reserving.take() {
            let (budget, spent) = (self.settings.budget.unwrap(), self.engine.usage().cost);
            let grant = quote.grant(Funds { budget, spent, reserved: 0 });
            self.handle(Input::Reserved {
                request,
                max_output: grant.map(|it| it.unwrap().max_output),
            });
        }
    }

    /// Stores the oldest output, if there is one, and starts its writing calls.
    pub(crate) fn commit(&mut self) -> bool {
        let Some(output) = self.uncommitted.pop_front() else { return false };
        for id in &output.consumed {
            self.inbox
                .remove(self.inbox.iter().position(|item| item.id == *id).expect("consumed twice"));
        }
        output.effects.into_iter().for_each(|effect| self.carry_out(effect));
        true
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::FindTools => {}
            Effect::CheckCall { call, .. } => assert!(self.checking.insert(call)),
            Effect::Reserve { id, quote, .. } => self.reserving = Some((id, quote)),
            Effect::CallModel { id, model, request, purpose } => {
                assert!(self.request.is_none(), "two requests at once");
                self.request = Some(self.check(id, model, &request, purpose));
            }
            Effect::AbortModel { id } => {
                assert_eq!(self.request.take().map(|sent| sent.id), Some(id))
            }
            Effect::NeedSandbox { call } => assert!(self.waking.insert(call)),
            Effect::RunCall { call, name, resumed, .. } => {
                assert!(name != "wipe", "a denied call ran");
                assert!(
                    name == "read" || self.written.insert(call) || resumed,
                    "{call} was started twice"
                );
                assert!(self.running.insert(call, resumed).is_none(), "{call} is running already");
            }
            Effect::AbortCall { call } => assert!(self.aborted.insert(call)),
        }
    }

    fn check(
        &mut self,
        id: RequestId,
        model: Arc<Model>,
        request: &Request,
        purpose: Purpose,
    ) -> Sent {
        let body = request.body.concat();
        let rules = Rules { key: Key::Optional, context_window: self.window };
        let checked = rules.check(api_of(&model), &request.path, &request.headers, &body);
        match &checked {
            Err(refusal) if refusal.is_overflow() => self.overflows += 1,
            Err(refusal) => {
                assert!(self.expects_refusals, "{refusal:?}\n{}", String::from_utf8_lossy(&body))
            }
            Ok(conversation) => {
                assert_eq!(conversation.dropped_reasoning, 0, "void reasoning was sent")
            }
        }
        if let (Ok(conversation), Purpose::Step { .. }) = (&checked, purpose)
            && !self.is_probing()
        {
            if let Some((since, earlier)) = self.steps.back() {
                let rewritten = self.journal[*since..].iter().any(|record| {
                    matches!(
                        record.entry,
                        Entry::Compacted(_)
                            | Entry::ModelChanged { .. }
                            | Entry::ToolsChanged { .. }
                            | Entry::Dropped { .. }
                    )
                });
                assert!(
                    rewritten || conversation.extends(earlier),
                    "{earlier:#?}\nbecame\n{conversation:#?}"
                );
            }
            self.steps.push_back((self.journal.len(), conversation.clone()));
            self.steps.drain(..self.steps.len().saturating_sub(4));
        }
        Sent { id, purpose, body, checked, model }
    }

    /// Loses all that is not committed, and loads the session from the JSON of its newest snapshot onwards.
    pub(crate) fn crash(&mut self) {
        let lost: usize = self.uncommitted.drain(..).map(|output| output.records.len()).sum();
        self.journal.truncate(self.journal.len() - lost);
        self.steps.retain(|(since, _)| *since <= self.journal.len());
        (self.request, self.checking, self.waking, self.running, self.aborted) = Default::default();
        let start = self
            .journal
            .iter()
            .rposition(|record| matches!(record.entry, Entry::Compacted(_)))
            .unwrap_or(0);
        let stored = serde_json::to_string(&(&self.journal[start..], &self.inbox)).unwrap();
        let (records, inbox): (Vec<Record>, _) = serde_json::from_str(&stored).unwrap();
        self.engine = Engine::load(self.settings.clone(), records).unwrap();
        self.handle(Input::Resume { inbox });
    }

    /// Stores an item in the inbox, without telling the engine.
    pub(crate) fn store(&mut self, body: Inbound) -> InboxItem {
        self.items += 1;
        let item = InboxItem { id: format!("item_{}", self.items), body };
        self.inbox.push(item.clone());
        item
    }

    pub(crate) fn send(&mut self, body: Inbound) {
        let item = self.store(body);
        self.handle(Input::Inbox(item));
    }

    pub(crate) fn say(&mut self, text: &str) {
        self.send(message(text, WhenBusy::Steer));
    }

    pub(crate) fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.handle(Input::Settings(self.settings.clone()));
    }

    /// The request under way, as the provider read it.
    pub(crate) fn sees(&self) -> &Conversation {
        self.request.as_ref().expect("no request is under way").checked.as_ref().unwrap()
    }

    /// Whether steps are sent with a shortened conversation that the session has not taken on.
    pub(crate) fn is_probing(&self) -> bool {
        let newest_first = self.journal.iter().rev().map(|record| &record.entry);
        newest_first
            .take_while(|entry| {
                !matches!(
                    entry,
                    Entry::Compacted(_) | Entry::CompactionFailed { .. } | Entry::TurnEnded { .. }
                )
            })
            .any(|entry| matches!(entry, Entry::Summarised { .. }))
    }

    /// Ends the request under way with a failure that only a host can see.
    pub(crate) fn fail(&mut self, failure: Failure) {
        let request = self.request.take().expect("no request is under way").id;
        self.handle(Input::ModelFinished { request, result: Err(failure) });
    }

    pub(crate) fn is_summarising(&self) -> bool {
        self.request.as_ref().is_some_and(|sent| sent.purpose == Purpose::Summary)
    }

    /// Answers the request under way, unless the provider refuses it.
    pub(crate) fn reply(&mut self, answer: Answer) {
        self.reply_edited(answer, |_| {});
    }

    pub(crate) fn reply_edited(&mut self, answer: Answer, edit: impl FnOnce(&mut Reply)) {
        let sent = self.request.take().expect("no request is under way");
        let mut result = decode(
            &sent.model,
            &match &sent.checked {
                Ok(conversation) => rules::respond(conversation, &answer),
                Err(refusal) => refusal.response(api_of(&sent.model)),
            },
        );
        result.as_mut().map(edit).ok();
        self.handle(Input::ModelFinished { request: sent.id, result });
    }

    pub(crate) fn wake(&mut self) {
        let call = self.waking.pop_first().expect("no call needs the sandbox");
        self.handle(Input::SandboxReady { call, boot: "boot".into() });
    }

    /// Finishes the first of the running calls.
    pub(crate) fn finish(&mut self, output: &str) {
        self.finish_with(ToolResult::text(output));
    }

    pub(crate) fn finish_with(&mut self, result: ToolResult) {
        let (call, _) = self.running.pop_first().expect("no call is running");
        self.handle(Input::CallFinished { call, result });
    }

    /// Lets time pass until the deadline.
    pub(crate) fn wait(&mut self) {
        self.now = self.engine.deadline().expect("there is no deadline");
        self.handle(Input::Tick);
    }

    /// A whole turn without calls.
    pub(crate) fn chat(&mut self, text: &str, answer: &str) {
        self.say(text);
        self.reply(Answer::reasoning("Easy.").and_text(answer));
    }

    /// Shows that the session is still of use.
    pub(crate) fn goes_on(&mut self) {
        self.say("Message to finish with.");
        while self.is_summarising()
            || self.request.as_ref().is_some_and(|sent| sent.checked.is_err())
        {
            self.reply(Answer::text("The story so far."));
        }
        assert_eq!(self.sees().last_user_text(), "Message to finish with.");
        self.reply(Answer::text("Done."));
        assert_eq!(self.ending(), (EndReason::Done, ""));
    }

    /// The message of the error that the last record holds.
    pub(crate) fn last_error(&self) -> &str {
        match &self.journal.last().unwrap().entry {
            Entry::TurnEnded { error: Some(error), .. } | Entry::CompactionFailed { error } => {
                &error.message
            }
            other => panic!("{other:?} is no ending with an error"),
        }
    }

    /// How the last turn ended, and its error's code.
    pub(crate) fn ending(&self) -> (EndReason, &str) {
        let mut newest_first = self.journal.iter().rev().map(|record| &record.entry);
        match newest_first
            .find(|entry| matches!(entry, Entry::TurnEnded { .. } | Entry::TurnStarted))
        {
            Some(Entry::TurnEnded { reason, error }) => {
                (*reason, error.as_ref().map_or("", |error| &error.code))
            }
            _ => panic!("the turn has not ended"),
        }
    }

    pub(crate) fn count(&self, wanted: impl Fn(&Entry) -> bool) -> usize {
        self.journal.iter().filter(|record| wanted(&record.entry)).count()
    }

    /// The outputs of the last reply's calls, as the model gets them.
    pub(crate) fn results(&self) -> Vec<&str> {
        self.sees().latest_results().iter().map(|result| result.output.as_str()).collect()
    }

    /// The positions in their reply of the running calls.
    pub(crate) fn running(&self) -> Vec<usize> {
        self.running.keys().map(|call| call.index()).collect()
    }

    /// Answers the first of the parked calls, and says which that was.
    pub(crate) fn answer(&mut self, answer: outboard_engine::Answer) -> CallId {
        let call = self.engine.waiting_calls().next().expect("no call is waiting").call;
        self.send(Inbound::Answer { call, answer });
        call
    }
}

fn decode(model: &Model, response: &Response) -> Result<Reply, Failure> {
    if response.status != 200 {
        return Err(Failure::from_response(
            model,
            response.status,
            &response.headers,
            &response.body(),
            0,
        ));
    }
    let mut decoder = Decoder::new(model);
    decoder.feed(&response.body(), &mut Vec::new())?;
    decoder.finish()
}
