//! Answers an instance's wishes from the journal, and cues the engine for what is not there yet.

use std::collections::BTreeMap;
use std::future::pending;
use std::mem;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use outboard_engine::{Cue, Engine, Guidance, Guided, Input, Item, Observation};
use outboard_fx::{Change, Job, Outcome, Response, Tool, ToolOutput, Wish};
use outboard_models::{Failure, FailureKind, Reply, RequestOptions};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use super::reader::{Ahead, INTERRUPTED, Reader};
use super::source::{faulty, gave_up};
use super::weave::Loom;
use super::wire::{self, Prompt};
use crate::backend::Backend;
use crate::harness::Host;
use crate::models::{ModelCall, Progress};
use crate::{Error, ErrorKind};

/// How many of its requests between two steps may be for something other than a step or a call.
const MAX_STRAYS: u32 = 32;
const TOO_LONG: &str = "prompt is too long: it exceeds the model's context window";

pub(crate) struct Guide {
    backend: Arc<Backend>,
    session: String,
    run: Option<Run>,
}

/// One instance, for one prompt.
struct Run {
    turn: u32,
    /// The window that it was told of.
    window: u64,
    work: BoxFuture<'static, Result<Outcome, Stopped>>,
    wishes: mpsc::Receiver<Wish>,
    wanted: Option<Wanted>,
    reader: Reader,
    /// A request for fx's own use that is under way.
    aside: Option<ModelCall>,
    asides_read: usize,
    overflows_read: u32,
    strays: u32,
}

/// A wish that could not be answered at once.
enum Wanted {
    Reply(Prompt, oneshot::Sender<Response>),
    Result { place: usize, position: usize, answer: oneshot::Sender<ToolOutput> },
}

pub(crate) enum News {
    Wished(Wish),
    Aside(Result<Reply, Failure>),
    Ended(Result<Outcome, Stopped>),
}

pub(crate) struct Stopped {
    error: Error,
    /// If so, fx goes on without what it had not saved, since reading that again could stop it again.
    was_prompted: bool,
}

impl Guide {
    pub(crate) fn new(backend: Arc<Backend>, session: String) -> Self {
        Self { backend, session, run: None }
    }

    /// Runs the instance, if there is one. Safe to drop and call again.
    pub(crate) async fn next(&mut self) -> News {
        let Some(Run { work, wishes, aside, .. }) = &mut self.run else { return pending().await };
        while let Some(call) = aside {
            if let Progress::Finished(result) = call.next().await {
                *aside = None;
                return News::Aside(result);
            }
        }
        tokio::select! {
            biased;
            ended = work => News::Ended(ended),
            Some(wish) = wishes.recv() => News::Wished(wish),
        }
    }

    /// Goes as far as it can. To be called after all news and every change to the engine.
    pub(crate) fn catch_up(&mut self, host: &mut dyn Host, mut news: Option<News>) {
        loop {
            let head = host.engine().head();
            if let Err(Stopped { error, was_prompted }) = self.advance(host, news.take()) {
                self.run = None;
                if let Some(guided) = host.engine().guided().filter(|_| was_prompted) {
                    let through = guided.items.len();
                    keep(host, Guidance::Saved { through, change: None });
                }
                host.feed(Input::Fail { code: error.code().into(), message: error.to_string() });
            }
            if host.engine().head() == head {
                return;
            }
        }
    }

    fn advance(&mut self, host: &mut dyn Host, news: Option<News>) -> Result<(), Stopped> {
        let (run, engine) = (self.run.take(), host.engine());
        let Some(guided) = engine.guided() else { return Ok(()) };
        // One that assumed too large a window is replaced, so that fx makes its history fit.
        let run = run.filter(|run| run.turn == engine.turn() && run.window <= guided.window);
        let Some(mut run) = run else {
            self.run = Run::start(&self.backend, engine, &guided)?;
            if self.run.is_none() {
                host.feed(Input::Guided(Cue::Finish));
            }
            return Ok(());
        };
        match news {
            Some(News::Ended(ended)) => return run.end(host, ended?),
            Some(News::Wished(wish)) => run.hear(host, wish)?,
            Some(News::Aside(result)) => run.aside_ended(host, result),
            None => {}
        }
        run.wanted = match run.wanted.take() {
            Some(Wanted::Reply(prompt, answer)) => match self.reply(&mut run, host, &prompt) {
                Some(response) => answer.send(response).ok().and(None),
                None => Some(Wanted::Reply(prompt, answer)),
            },
            Some(Wanted::Result { place, position, answer }) => {
                match run.result(host, place, position) {
                    Some(output) => answer.send(output).ok().and(None),
                    None => Some(Wanted::Result { place, position, answer }),
                }
            }
            None => None,
        };
        if run.strays > MAX_STRAYS {
            return Err(midway(faulty(&"keeps asking for what is neither a step nor a call")));
        }
        self.run = Some(run);
        Ok(())
    }

    /// `None` until there is one.
    fn reply(&self, run: &mut Run, host: &mut dyn Host, prompt: &Prompt) -> Option<Response> {
        let engine = host.engine();
        let guided = engine.guided()?;
        let is_instructed = self.backend.fx.takes_instructions();
        if is_instructed && prompt.is_aside(engine.system(), engine.tools()) {
            return self.aside(run, host, prompt);
        }
        match run.reader.ahead(&guided) {
            Ahead::Reply(place, reply) => {
                run.reader.read_reply(place, reply);
                run.strays = 0;
                return Some(wire::reply(place, reply));
            }
            Ahead::Message => return Some(run.stray(wire::text(INTERRUPTED))),
            Ahead::Nothing => {}
        }
        if guided.overflows > mem::replace(&mut run.overflows_read, guided.overflows) {
            return Some(wire::refusal(400, TOO_LONG));
        }
        let (engine, guided) = run.prepare(host)?;
        let system = match is_instructed {
            true => prompt.system.clone(),
            false => format!("{}\n\n{}", prompt.system, engine.system()),
        };
        let head = (engine.model(), system.as_str(), &*prompt.offered(engine.tools()));
        let loom = Loom::new(head, guided.items, &guided.guide.digests);
        let (transcript, digest) = loom.weave(&prompt.messages);
        host.feed(Input::Guided(Cue::Ask { transcript: Box::new(transcript), digest }));
        None
    }

    /// Nobody is shown these replies. They are journaled, so that each is paid for once.
    fn aside(&self, run: &mut Run, host: &mut dyn Host, prompt: &Prompt) -> Option<Response> {
        let guided = host.engine().guided().filter(|_| run.aside.is_none())?;
        if let Some(text) = guided.guide.asides.get(run.asides_read) {
            run.asides_read += 1;
            return Some(run.stray(wire::text(text)));
        }
        if let Ahead::Reply(..) = run.reader.ahead(&guided) {
            return Some(run.stray(wire::refusal(400, "this step has had its reply")));
        }
        let (engine, guided) = run.prepare(host)?;
        let (model, no_digests) = (engine.model(), BTreeMap::new());
        let loom = Loom::new((model, &prompt.system, &[]), &[], &no_digests);
        let (transcript, _) = loom.weave(&prompt.messages);
        let max_output = (guided.window / 6).clamp(64, 16_000) as u32;
        let options = RequestOptions { max_output, effort: None, cache_key: &self.session };
        let request = transcript.request(&options);
        run.aside = Some(ModelCall::new(&self.backend.providers, Arc::new(model.clone()), request));
        None
    }
}

impl Run {
    /// `None` if fx has had every message.
    fn start(
        backend: &Arc<Backend>,
        engine: &Engine,
        guided: &Guided,
    ) -> Result<Option<Self>, Stopped> {
        let Some((reader, prompt)) = Reader::start(guided) else { return Ok(None) };
        let changes = guided.guide.changes.iter().map(Change::deserialize);
        let tools = engine.tools().iter().cloned().map(|tool| Tool {
            name: tool.name,
            description: tool.description,
            input_schema: tool.input_schema,
        });
        let job = Job {
            prompt,
            instructions: engine.system().to_owned(),
            tools: tools.collect(),
            context_window: guided.window,
            max_output: u64::from(engine.model().facts.max_output).min(guided.window / 4),
            changes: changes
                .collect::<Result<_, _>>()
                .map_err(|cause| early(Error::damaged("state of fx", cause)))?,
        };
        let (backend, (sender, wishes)) = (backend.clone(), mpsc::channel(1));
        let work = Box::pin(async move {
            let module = backend.fx.module().await.map_err(early)?;
            if let Some(tool) = job.tools.first().filter(|_| !module.abilities().tools) {
                return Err(early(super::no_tools(&tool.name)));
            }
            module.run(job, sender).await.map_err(|failed| Stopped {
                error: faulty(&failed.cause),
                was_prompted: failed.was_prompted,
            })
        });
        Ok(Some(Self {
            turn: engine.turn(),
            window: guided.window,
            work,
            wishes,
            wanted: None,
            reader,
            aside: None,
            asides_read: 0,
            overflows_read: guided.overflows,
            strays: 0,
        }))
    }

    fn hear(&mut self, host: &mut dyn Host, wish: Wish) -> Result<(), Stopped> {
        match wish {
            Wish::Model { request, answer } => {
                let prompt = Prompt::parse(&request).map_err(|cause| {
                    let cause = cause.to_string();
                    midway(faulty(&format!("made a request that cannot be read: {cause:.200}")))
                })?;
                self.wanted = Some(Wanted::Reply(prompt, answer));
            }
            Wish::Tool { id, name, arguments, answer } => {
                match self.reader.find_call(&id, &name, &arguments) {
                    Some((place, position)) => {
                        self.wanted = Some(Wanted::Result { place, position, answer });
                    }
                    None => {
                        let text = "The model made no such call, so nothing was run.".into();
                        let _ = answer.send(self.stray(ToolOutput { text, is_error: true }));
                    }
                }
            }
            Wish::Steering { take, room, answer } => {
                let is_live = |guided: Guided| matches!(self.reader.ahead(&guided), Ahead::Nothing);
                if self.reader.is_between_steps() && host.engine().guided().is_some_and(is_live) {
                    host.feed(Input::Guided(Cue::Steer));
                }
                let guided = host.engine().guided();
                let _ = answer.send(guided.and_then(|it| self.reader.steering(&it, take, room)));
            }
        }
        Ok(())
    }

    /// `None` until there is one.
    fn result(&mut self, host: &mut dyn Host, place: usize, position: usize) -> Option<ToolOutput> {
        let Some(result) = host.engine().guided()?.result(place, position) else {
            host.feed(Input::Guided(Cue::Run(position)));
            return None;
        };
        self.reader.read_result(position);
        Some(ToolOutput { text: result.output.clone(), is_error: result.is_error })
    }

    /// `None` unless the model may be called now.
    fn prepare<'a>(&self, host: &'a mut dyn Host) -> Option<(&'a Engine, Guided<'a>)> {
        host.feed(Input::Guided(Cue::Prepare));
        let engine = host.engine();
        let guided = engine.guided().filter(|it| it.may_ask && engine.turn() == self.turn)?;
        Some((engine, guided))
    }

    fn aside_ended(&mut self, host: &mut dyn Host, result: Result<Reply, Failure>) {
        match result {
            Ok(reply) => {
                let (model, usage) = (host.engine().model(), reply.usage);
                let (model, cost) = (model.name(), model.cost(&usage));
                host.feed(Input::Observed(Observation::ModelUsed { model, usage, cost }));
                keep(host, Guidance::Aside { text: reply.text() });
            }
            // Whether to try again is for fx to say.
            Err(Failure { kind, message, .. }) => {
                let status = if matches!(kind, FailureKind::Transient { .. }) { 503 } else { 400 };
                if let Some(Wanted::Reply(_, answer)) = self.wanted.take() {
                    let _ = answer.send(self.stray(wire::refusal(status, &message)));
                }
            }
        }
    }

    fn end(self, host: &mut dyn Host, outcome: Outcome) -> Result<(), Stopped> {
        let Some(guided) = host.engine().guided() else { return Ok(()) };
        let (through, overflowed) = (self.reader.end(&guided), guided.overflows > 0);
        let is_answered = match guided.items.last() {
            Some(Item::Reply(reply)) => reply.calls().next().is_none() && !outcome.is_error,
            _ => false,
        };
        let is_fine = is_answered || through < guided.items.len();
        let change = outcome.change.and_then(|change| serde_json::to_value(change).ok());
        keep(host, Guidance::Saved { through, change });
        if is_fine {
            return Ok(());
        }
        let too_long = "fx's request does not fit the model's context window; send less, or choose \
                        a `model` with a larger window";
        Err(early(match overflowed {
            true => Error::new(ErrorKind::Turn, "context_overflow", too_long),
            false => gave_up(&outcome.last_words),
        }))
    }

    fn stray<T>(&mut self, answer: T) -> T {
        self.strays += 1;
        answer
    }
}

fn keep(host: &mut dyn Host, guidance: Guidance) {
    host.feed(Input::Guided(Cue::Keep(guidance)));
}

fn early(error: Error) -> Stopped {
    Stopped { error, was_prompted: false }
}

fn midway(error: Error) -> Stopped {
    Stopped { error, was_prompted: true }
}
