//! Serves fx's host calls from the journal, and asks the engine for what is not there yet.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use outboard_engine::{GuidedCommand, GuidedEntry, Input};
use outboard_models::{Failure, Reply};
use outboard_providers::{Providers, RetryingClient};
use outboard_runtime::{Harness, Host};

use crate::reader::{Ahead, INTERRUPTED};
use crate::request::{BuiltRequest, RequestBuilder};
use crate::run::{PendingCall, Run, Stopped, after_prompt, record, warn_of_lost_calls};
use crate::source::{Source, faulty};
use crate::wasm::{HostCall, Outcome, Response};
use crate::wire::{self, Prompt};

const MAX_EXTRA_CALLS: u32 = 32;
const TOO_LONG: &str = "prompt is too long: it exceeds the model's context window";

pub struct FxHarness {
    source: Arc<Source>,
    providers: Arc<Providers>,
    run: Option<Run>,
    /// Polled, and not yet handled.
    event: Option<Event>,
}

enum Event {
    HostCall(HostCall),
    SideReply(u64, Result<Reply, Failure>),
    Ended(Result<Outcome, Stopped>),
}

impl Harness for FxHarness {
    /// The instance runs only while this is polled.
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(Run { work, host_calls, side_request, .. }) = &mut self.run else {
            return Poll::Pending;
        };
        self.event = Some(if let Some((digest, call)) = side_request {
            let event = Event::SideReply(*digest, ready!(call.as_mut().poll(context)));
            *side_request = None;
            event
        } else if let Poll::Ready(ended) = work.as_mut().poll(context) {
            Event::Ended(ended)
        } else {
            let Some(call) = ready!(host_calls.poll_recv(context)) else { return Poll::Pending };
            Event::HostCall(call)
        });
        Poll::Ready(())
    }

    fn advance(&mut self, host: &mut dyn Host) {
        let mut event = self.event.take();
        loop {
            let head = host.engine().head();
            if let Err(Stopped { error, was_prompted }) = self.step(host, event.take()) {
                self.run = None;
                if let Some(guided) = host.engine().guided().filter(|_| was_prompted) {
                    let through = guided.items.len();
                    let saved =
                        GuidedEntry::Saved { through, change: None, whole: false, forgotten: 0 };
                    warn_of_lost_calls(host);
                    record(host, saved);
                }
                host.fail(&error);
            }
            if host.engine().head() == head {
                return;
            }
        }
    }
}

impl FxHarness {
    pub fn new(source: Arc<Source>, providers: Arc<Providers>) -> Self {
        Self { source, providers, run: None, event: None }
    }

    fn step(&mut self, host: &mut dyn Host, event: Option<Event>) -> Result<(), Stopped> {
        let (run, engine) = (self.run.take(), host.engine());
        let Some(guided) = engine.guided() else { return Ok(()) };
        // One that assumed too large a window is replaced, so that fx makes its history fit.
        let run = run.filter(|run| run.turn == engine.turn() && run.window <= guided.window);
        let Some(mut run) = run else {
            self.run = Run::start(&self.source, engine, &guided)?;
            if self.run.is_none() {
                host.feed(Input::Guided(GuidedCommand::Finish));
            }
            return Ok(());
        };
        match event {
            Some(Event::Ended(ended)) => return run.end(host, ended?),
            Some(Event::HostCall(call)) => run.handle_call(host, call).map_err(after_prompt)?,
            Some(Event::SideReply(digest, result)) => run.side_request_ended(host, digest, result),
            None => {}
        }
        match run.pending.take() {
            Some(PendingCall::Reply(prompt, answer)) => match self.reply(&mut run, host, &prompt) {
                Some(response) => _ = answer.send(response),
                None => run.pending = Some(PendingCall::Reply(prompt, answer)),
            },
            Some(PendingCall::Result { place, position, answer }) => {
                let guided = host.engine().guided();
                if let Some(result) = guided.and_then(|it| it.result(place, position)) {
                    run.reader.read_result(position);
                    let _ = answer.send(result.clone());
                } else {
                    host.feed(Input::Guided(GuidedCommand::Run(position)));
                    run.pending = Some(PendingCall::Result { place, position, answer });
                }
            }
            None => {}
        }
        if run.extra_calls > MAX_EXTRA_CALLS {
            let cause = "keeps asking for what is neither a step nor a call";
            return Err(after_prompt(faulty(&cause)));
        }
        self.run = Some(run);
        Ok(())
    }

    /// `None` until there is one.
    fn reply(&self, run: &mut Run, host: &mut dyn Host, prompt: &Prompt) -> Option<Response> {
        let engine = host.engine();
        let guided = engine.guided()?;
        let is_instructed = self.source.takes_instructions();
        if is_instructed && prompt.is_side_request(engine.system(), engine.tools()) {
            return self.side_request(run, host, prompt);
        }
        match run.reader.ahead(&guided) {
            Ahead::Reply(place, reply) => {
                run.reader.read_reply(place, reply);
                run.extra_calls = 0;
                return Some(wire::reply(place + guided.saved.shift, reply));
            }
            Ahead::Message => return Some(run.count_extra_call(wire::text(INTERRUPTED))),
            Ahead::Nothing => {}
        }
        if guided.overflows > mem::replace(&mut run.overflows_read, guided.overflows) {
            return Some(wire::refusal(TOO_LONG));
        }
        host.feed(Input::Guided(GuidedCommand::Prepare));
        let engine = host.engine();
        let guided = engine.guided().filter(|it| it.may_ask && engine.turn() == run.turn)?;
        let system = match is_instructed {
            true => prompt.system.clone(),
            false => format!("{}\n\n{}", prompt.system, engine.system()),
        };
        let head = (engine.model(), system.as_str(), &*prompt.offered(engine.tools()));
        let builder = RequestBuilder::new(head, guided.items, guided.saved);
        let BuiltRequest { transcript, digest, forgotten } = builder.build(&prompt.messages);
        run.forgotten = forgotten;
        host.feed(Input::Guided(GuidedCommand::Ask { transcript: Box::new(transcript), digest }));
        None
    }

    /// Nobody is shown these replies. They are journaled, so that each is paid for once.
    fn side_request(
        &self,
        run: &mut Run,
        host: &mut dyn Host,
        prompt: &Prompt,
    ) -> Option<Response> {
        let engine = host.engine();
        let guided = engine.guided().filter(|_| run.side_request.is_none())?;
        let model = engine.model();
        let builder = RequestBuilder::new((model, &prompt.system, &[]), &[], guided.saved);
        let BuiltRequest { transcript, digest, .. } = builder.build(&prompt.messages);
        if let Some(text) = guided.saved.side_replies.get(&digest) {
            return Some(run.count_extra_call(wire::text(text)));
        }
        let max_output = (guided.window / 6).clamp(64, 16_000) as u32;
        let client = RetryingClient::new(self.providers.clone(), host.session().model_account());
        let call = async move { client.ask(&transcript, max_output, None, "harness").await };
        run.side_request = Some((digest, Box::pin(call)));
        None
    }
}
