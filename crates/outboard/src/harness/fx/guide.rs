//! Answers an instance's wishes from the journal, and cues the engine for what is not there yet.

use std::future::pending;
use std::mem;
use std::sync::Arc;

use outboard_engine::{Cue, Guidance, Input};
use outboard_fx::{Outcome, Response, Wish};
use outboard_models::{Failure, Reply};

use super::reader::{Ahead, INTERRUPTED};
use super::run::{Run, Stopped, Wanted, keep, midway, warn_of_lost_calls};
use super::source::faulty;
use super::weave::{Loom, Woven};
use super::wire::{self, Prompt};
use crate::backend::Backend;
use crate::harness::Host;

const MAX_STRAYS: u32 = 32;
const TOO_LONG: &str = "prompt is too long: it exceeds the model's context window";

pub(crate) struct Guide {
    backend: Arc<Backend>,
    run: Option<Run>,
}

pub(crate) enum News {
    Wished(Wish),
    Aside(u64, Result<Reply, Failure>),
    Ended(Result<Outcome, Stopped>),
}

impl Guide {
    pub(crate) fn new(backend: Arc<Backend>) -> Self {
        Self { backend, run: None }
    }

    /// Runs the instance, if there is one. Safe to drop and call again.
    pub(crate) async fn next(&mut self) -> News {
        let Some(Run { work, wishes, aside, .. }) = &mut self.run else { return pending().await };
        if let Some((digest, call)) = aside {
            let news = News::Aside(*digest, call.await);
            *aside = None;
            return news;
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
                    warn_of_lost_calls(host);
                    keep(
                        host,
                        Guidance::Saved { through, change: None, whole: false, forgotten: 0 },
                    );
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
            Some(News::Aside(digest, result)) => run.aside_ended(host, digest, result),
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
                return Some(wire::reply(place + guided.guide.shift, reply));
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
        let loom = Loom::new(head, guided.items, guided.guide);
        let Woven { transcript, digest, forgotten } = loom.weave(&prompt.messages);
        run.forgotten = forgotten;
        host.feed(Input::Guided(Cue::Ask { transcript: Box::new(transcript), digest }));
        None
    }

    /// Nobody is shown these replies. They are journaled, so that each is paid for once.
    fn aside(&self, run: &mut Run, host: &mut dyn Host, prompt: &Prompt) -> Option<Response> {
        let engine = host.engine();
        let guided = engine.guided().filter(|_| run.aside.is_none())?;
        let model = engine.model();
        let loom = Loom::new((model, &prompt.system, &[]), &[], guided.guide);
        let Woven { transcript, digest, .. } = loom.weave(&prompt.messages);
        if let Some(text) = guided.guide.asides.get(&digest) {
            return Some(run.stray(wire::text(text)));
        }
        let max_output = (guided.window / 6).clamp(64, 16_000) as u32;
        let caller = host.caller();
        let call = async move { caller.ask(&transcript, max_output, None, "harness").await };
        run.aside = Some((digest, Box::pin(call)));
        None
    }
}
