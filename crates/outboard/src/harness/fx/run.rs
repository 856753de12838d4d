//! One instance of the module: its start, its wishes and its end.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use outboard_engine::{Cue, Engine, Guidance, Guided, Input, Item, Notice};
use outboard_fx::{Change, Job, Outcome, Response, Tool, ToolOutput, Wish};
use outboard_models::{Call, Failure, Reply, Stop};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use super::reader::{Ahead, Reader};
use super::source::{faulty, gave_up};
use super::wire::{self, Prompt};
use crate::backend::Backend;
use crate::harness::Host;
use crate::{Error, ErrorKind};

pub(super) struct Run {
    pub turn: u32,
    /// The window that it was told of.
    pub window: u64,
    pub work: BoxFuture<'static, Result<Outcome, Stopped>>,
    pub wishes: mpsc::Receiver<Wish>,
    pub wanted: Option<Wanted>,
    pub reader: Reader,
    /// A request for fx's own use that is under way, and its digest.
    pub aside: Option<(u64, BoxFuture<'static, Result<Reply, Failure>>)>,
    pub overflows_read: u32,
    /// Its requests since the last step that were for neither a step nor a call.
    pub strays: u32,
    /// Its last request held nothing from before this place.
    pub forgotten: usize,
}

/// A wish that could not be answered at once.
pub(super) enum Wanted {
    Reply(Prompt, oneshot::Sender<Response>),
    Result { place: usize, position: usize, answer: oneshot::Sender<ToolOutput> },
}

pub(crate) struct Stopped {
    pub error: Error,
    /// If so, fx goes on without what it had not saved, since reading that again could stop it again.
    pub was_prompted: bool,
}

impl Run {
    /// `None` if fx has had every message.
    pub(super) fn start(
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
            overflows_read: guided.overflows,
            strays: 0,
            forgotten: 0,
        }))
    }

    pub(super) fn hear(&mut self, host: &mut dyn Host, wish: Wish) -> Result<(), Stopped> {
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
    pub(super) fn result(
        &mut self,
        host: &mut dyn Host,
        place: usize,
        position: usize,
    ) -> Option<ToolOutput> {
        let Some(result) = host.engine().guided()?.result(place, position) else {
            host.feed(Input::Guided(Cue::Run(position)));
            return None;
        };
        self.reader.read_result(position);
        Some(ToolOutput { text: result.output.clone(), is_error: result.is_error })
    }

    /// `None` unless the model may be called now.
    pub(super) fn prepare<'a>(&self, host: &'a mut dyn Host) -> Option<(&'a Engine, Guided<'a>)> {
        host.feed(Input::Guided(Cue::Prepare));
        let engine = host.engine();
        let guided = engine.guided().filter(|it| it.may_ask && engine.turn() == self.turn)?;
        Some((engine, guided))
    }

    pub(super) fn aside_ended(
        &mut self,
        host: &mut dyn Host,
        digest: u64,
        result: Result<Reply, Failure>,
    ) {
        let message = match result {
            Ok(reply) => {
                let text = reply.text();
                // Half a summary would take the place of the history for good.
                if reply.stop == Stop::Done && !text.trim().is_empty() {
                    return keep(host, Guidance::Aside { digest, text });
                }
                "the model's reply was empty, cut off or refused".to_owned()
            }
            Err(Failure { code, message, .. }) if code == "cost_limit" => {
                return host.feed(Input::Fail { code, message });
            }
            Err(Failure { message, .. }) => message,
        };
        // Passing trouble has been waited out, so fx is not to try again.
        if let Some(Wanted::Reply(_, answer)) = self.wanted.take() {
            let _ = answer.send(self.stray(wire::refusal(400, &message)));
        }
    }

    pub(super) fn end(self, host: &mut dyn Host, outcome: Outcome) -> Result<(), Stopped> {
        let Some(guided) = host.engine().guided() else { return Ok(()) };
        let (through, overflowed) = (self.reader.end(&guided), guided.overflows > 0);
        let last = guided.items.iter().rfind(|item| !matches!(item, Item::Notice { .. }));
        let is_answered = match last {
            Some(Item::Reply(reply)) => reply.calls().next().is_none() && !outcome.is_error,
            _ => false,
        };
        let is_fine = is_answered || through < guided.items.len();
        if !is_fine || matches!(self.reader.ahead(&guided), Ahead::Reply(..)) {
            warn_of_lost_calls(host);
        }
        let whole = outcome.change.as_ref().is_some_and(Change::is_whole);
        let change = outcome.change.and_then(|change| serde_json::to_value(change).ok());
        keep(host, Guidance::Saved { through, change, whole, forgotten: self.forgotten });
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

    pub(super) fn stray<T>(&mut self, answer: T) -> T {
        self.strays += 1;
        answer
    }
}

/// For when fx goes on without what it had not saved. Its model must not repeat those calls unawares.
pub(super) fn warn_of_lost_calls(host: &mut dyn Host) {
    const LISTED: usize = 40;
    let Some(guided) = host.engine().guided() else { return };
    let replies = guided.items.iter().skip(guided.guide.unsaved).filter_map(|item| match item {
        Item::Reply(reply) => Some(reply),
        _ => None,
    });
    let describe = |call: &Call| format!("{:.64} {:.200}", call.name, call.arguments);
    let calls: Vec<_> = replies.flat_map(Reply::calls).map(describe).collect();
    if calls.is_empty() {
        return;
    }
    let text = format!(
        "<notice>Some of your last turn may be missing above. You made {} tool calls in it, which may \
         have run; check before you repeat them. The latest:\n{}</notice>",
        calls.len(),
        calls[calls.len().saturating_sub(LISTED)..].join("\n")
    );
    host.feed(Input::Notice(Notice { key: None, text, standing: false }));
}

pub(super) fn keep(host: &mut dyn Host, guidance: Guidance) {
    host.feed(Input::Guided(Cue::Keep(guidance)));
}

fn early(error: Error) -> Stopped {
    Stopped { error, was_prompted: false }
}

pub(super) fn midway(error: Error) -> Stopped {
    Stopped { error, was_prompted: true }
}
