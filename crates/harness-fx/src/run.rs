//! One instance of the module: its start, its host calls and its end.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use outboard_api::{Error, ErrorCode};
use outboard_engine::{Engine, Guided, GuidedCommand, GuidedEntry, Input, Item, Notice};
use outboard_models::{Call, Failure, Reply, Stop, ToolResult};
use outboard_runtime::Host;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use crate::reader::{Ahead, Reader};
use crate::source::{Source, faulty, gave_up};
use crate::wasm::{Change, HostCall, Job, Outcome, Response};
use crate::wire::{self, Prompt};

pub(crate) struct Run {
    pub turn: u32,
    /// The window that it was told of.
    pub window: u64,
    pub work: BoxFuture<'static, Result<Outcome, Stopped>>,
    pub host_calls: mpsc::Receiver<HostCall>,
    pub pending: Option<PendingCall>,
    pub reader: Reader,
    /// A request for fx's own use that is under way, and its digest.
    pub side_request: Option<(u64, BoxFuture<'static, Result<Reply, Failure>>)>,
    pub overflows_read: u32,
    /// Its requests since the last step that were for neither a step nor a call.
    pub extra_calls: u32,
    /// Its last request held nothing from before this place.
    pub forgotten: usize,
}

/// A host call that could not be answered at once.
pub(crate) enum PendingCall {
    Reply(Prompt, oneshot::Sender<Response>),
    Result { place: usize, position: usize, answer: oneshot::Sender<ToolResult> },
}

pub(crate) struct Stopped {
    pub error: Error,
    /// If so, fx goes on without what it had not saved, since reading that again could stop it again.
    pub was_prompted: bool,
}

impl Run {
    /// `None` if fx has had every message.
    pub(crate) fn start(
        source: &Arc<Source>,
        engine: &Engine,
        guided: &Guided,
    ) -> Result<Option<Self>, Stopped> {
        let Some((reader, prompt)) = Reader::start(guided) else { return Ok(None) };
        let changes = guided.saved.changes.iter().map(Change::deserialize);
        let changes = changes.collect::<Result<_, _>>();
        let job = Job {
            prompt,
            instructions: engine.system().to_owned(),
            tools: engine.tools().to_vec(),
            context_window: guided.window,
            max_output: u64::from(engine.model().facts.max_output).min(guided.window / 4),
            changes: changes
                .map_err(|cause| before_prompt(Error::damaged("state of fx", cause)))?,
        };
        let (source, (sender, host_calls)) = (source.clone(), mpsc::channel(1));
        let work = Box::pin(async move {
            let module = source.module().await.map_err(before_prompt)?;
            if let Some(tool) = job.tools.first().filter(|_| !module.abilities.tools) {
                return Err(before_prompt(crate::no_tools(&tool.name)));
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
            host_calls,
            pending: None,
            reader,
            side_request: None,
            overflows_read: guided.overflows,
            extra_calls: 0,
            forgotten: 0,
        }))
    }

    pub(crate) fn handle_call(&mut self, host: &mut dyn Host, call: HostCall) -> Result<(), Error> {
        match call {
            HostCall::Model { request, answer } => {
                let unreadable =
                    |why| faulty(&format!("made a request that cannot be read: {why:.200}"));
                let prompt = Prompt::parse(&request).map_err(|it| unreadable(it.to_string()))?;
                self.pending = Some(PendingCall::Reply(prompt, answer));
            }
            HostCall::Tool { id, name, arguments, answer } => {
                if let Some((place, position)) = self.reader.find_call(&id, &name, &arguments) {
                    self.pending = Some(PendingCall::Result { place, position, answer });
                } else {
                    let why = "The model made no such call, so nothing was run.";
                    let _ = answer.send(self.count_extra_call(ToolResult::error(why)));
                }
            }
            HostCall::Steering { take, capacity, answer } => {
                let is_live = |guided: Guided| matches!(self.reader.ahead(&guided), Ahead::Nothing);
                if self.reader.is_between_steps() && host.engine().guided().is_some_and(is_live) {
                    host.feed(Input::Guided(GuidedCommand::Steer));
                }
                let guided = host.engine().guided();
                let _ =
                    answer.send(guided.and_then(|it| self.reader.steering(&it, take, capacity)));
            }
        }
        Ok(())
    }

    pub(crate) fn side_request_ended(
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
                    return record(host, GuidedEntry::SideReply { digest, text });
                }
                "the model's reply was empty, cut off or refused".to_owned()
            }
            Err(Failure { code, message, .. }) if code == ErrorCode::CostLimit.as_str() => {
                return host.feed(Input::Fail { code, message });
            }
            Err(Failure { message, .. }) => message,
        };
        // Transient errors have been retried, so fx is not to try again.
        if let Some(PendingCall::Reply(_, answer)) = self.pending.take() {
            let _ = answer.send(self.count_extra_call(wire::refusal(&message)));
        }
    }

    pub(crate) fn end(self, host: &mut dyn Host, outcome: Outcome) -> Result<(), Stopped> {
        let Some(guided) = host.engine().guided() else { return Ok(()) };
        let (through, overflowed) = (self.reader.end(&guided), guided.overflows > 0);
        let last = guided.items.iter().rfind(|item| !matches!(item, Item::Notice { .. }));
        let last = last.and_then(Item::as_reply);
        let is_answered = !outcome.is_error && last.is_some_and(|it| it.calls().next().is_none());
        let is_fine = is_answered || through < guided.items.len();
        if !is_fine || matches!(self.reader.ahead(&guided), Ahead::Reply(..)) {
            warn_of_lost_calls(host);
        }
        let whole = outcome.change.as_ref().is_some_and(Change::is_whole);
        let change = outcome.change.and_then(|change| serde_json::to_value(change).ok());
        record(host, GuidedEntry::Saved { through, change, whole, forgotten: self.forgotten });
        if is_fine {
            return Ok(());
        }
        let too_long = "fx's request does not fit the model's context window; send less, or choose \
                        a `model` with a larger window";
        Err(before_prompt(match overflowed {
            true => Error::from_code(ErrorCode::ContextOverflow, too_long),
            false => gave_up(&outcome.last_output),
        }))
    }

    pub(crate) fn count_extra_call<T>(&mut self, answer: T) -> T {
        self.extra_calls += 1;
        answer
    }
}

/// For when fx goes on without what it had not saved. The model is told of its calls, so that it does not repeat them.
pub(crate) fn warn_of_lost_calls(host: &mut dyn Host) {
    const LISTED: usize = 40;
    let Some(guided) = host.engine().guided() else { return };
    let replies = guided.items.iter().skip(guided.saved.unsaved).filter_map(Item::as_reply);
    let describe = |call: &Call| format!("{:.64} {:.200}", call.name, call.arguments);
    let calls: Vec<_> = replies.flat_map(Reply::calls).map(describe).collect();
    if calls.is_empty() {
        return;
    }
    let text = format!(
        "Some of your last turn may be missing above. You made {} tool calls in it, which may \
         have run; check before you repeat them. The latest:\n{}",
        calls.len(),
        calls[calls.len().saturating_sub(LISTED)..].join("\n")
    );
    host.feed(Input::Notice(Notice::tagged(&text)));
}

pub(crate) fn record(host: &mut dyn Host, entry: GuidedEntry) {
    host.feed(Input::Guided(GuidedCommand::Record(entry)));
}

fn before_prompt(error: Error) -> Stopped {
    Stopped { error, was_prompted: false }
}

pub(crate) fn after_prompt(error: Error) -> Stopped {
    Stopped { error, was_prompted: true }
}
