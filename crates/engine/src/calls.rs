//! A reply's tool calls, from the checks on them to their one result each.

use std::ops::ControlFlow::{Break, Continue};

use outboard_models::{Reply, Stop, ToolResult, ToolSpec};
use serde_json::Value;

use crate::{
    Answer, CallId, Checked, Effect, Engine, Entry, Gate, Place, ToolRule, WaitingOn,
    fold::{OpenCall, Stage},
    turn::Flow,
};

/// A call that is parked until someone answers it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaitingCall<'a> {
    pub call: CallId,
    pub name: &'a str,
    pub input: &'a Value,
    pub on: WaitingOn,
}

/// Why an answer would be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AnswerError {
    #[error("that call is not waiting; it may have been answered or cancelled")]
    NotWaiting,
    #[error("that call waits for approval; answer with `approve`")]
    NeedsApproval,
    #[error("that call waits for its result; answer with `output`")]
    NeedsResult,
    #[error("that call has been approved already, and waits for its result")]
    AlreadyApproved,
}

/// The host's decision on a call.
#[derive(Clone, Debug, PartialEq)]
pub enum CallCheck {
    /// It may run, with `input` in place of the model's if that is set.
    Passed { checked: Checked, input: Option<Value> },
    /// It does not run, and the model is told this.
    Denied(String),
}

/// What the host is doing for a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    Checking,
    Waking,
    Running,
    Aborting,
}

impl Engine {
    /// The parked calls, in order. There can be some while others run.
    pub fn waiting_calls(&self) -> impl Iterator<Item = WaitingCall<'_>> {
        self.state.calls.iter().filter_map(|call| match (&call.stage, &call.input) {
            (Stage::Waiting(on), Ok(input)) => {
                Some(WaitingCall { call: call.id, name: &call.name, input, on: *on })
            }
            _ => None,
        })
    }

    /// Whether this answer would be taken now.
    pub fn check_answer(&self, call: CallId, answer: &Answer) -> Result<(), AnswerError> {
        let call = self.state.call(call).ok_or(AnswerError::NotWaiting)?;
        match (&call.stage, matches!(answer, Answer::Result(_))) {
            (Stage::Waiting(WaitingOn::Approval), true) => Err(AnswerError::NeedsApproval),
            (Stage::Waiting(_), false) if call.was_approved => Err(AnswerError::AlreadyApproved),
            (Stage::Waiting(WaitingOn::Client), false) => Err(AnswerError::NeedsResult),
            (Stage::Waiting(_), _) => Ok(()),
            _ => Err(AnswerError::NotWaiting),
        }
    }

    /// Advances each call that is ready. Concurrent calls run side by side; any other runs alone, in its place.
    pub(crate) fn run_calls(&mut self) -> Flow {
        self.rejoin_started_calls();
        let mut earlier_open = false;
        for index in 0..self.state.calls.len() {
            let call = &self.state.calls[index];
            let (id, rule) = (call.id, self.settings.rules.get(&call.name).copied());
            let alone = !rule.is_some_and(|rule| rule.concurrent);
            match (&call.stage, &call.input, rule) {
                (Stage::Finished(_), ..) => continue,
                (Stage::Started { .. }, ..) => {}
                (_, _, Some(ToolRule { gate: Gate::Deny, .. })) => self.refuse(id, DENIED_BY_RULE),
                _ if self.work.contains_key(&id) => {}
                (_, Err(why), _) => self.refuse(id, why.clone()),
                (_, _, None) => self.refuse(id, TOOL_GONE),
                _ if alone && earlier_open => break,
                (Stage::New, ..) if !earlier_open && self.awaits_harness(id) => break,
                (_, _, Some(rule)) => self.dispatch(id, rule),
            }
            match self.state.call(id).map(|call| &call.stage) {
                None => return Continue(()),
                Some(Stage::Finished(_)) => {}
                Some(_) if alone => break,
                Some(_) => earlier_open = true,
            }
        }
        Break(())
    }

    /// Takes a call that is not denied and not yet started one stage further, if it can go.
    fn dispatch(&mut self, call: CallId, rule: ToolRule) {
        let Some(OpenCall { name, input: Ok(input), stage, checked, .. }) = self.state.call(call)
        else {
            return;
        };
        let (checked, input) = match self.checks.get(&call) {
            Some((checked, changed)) => (Some(*checked), changed.as_ref().unwrap_or(input)),
            None => (*checked, input),
        };
        let gate = if checked == Some(Checked::Ask) { Gate::Ask } else { rule.gate };
        let wait =
            |on| Entry::CallWaiting { call, name: name.clone(), input: input.clone(), on, checked };
        match (stage, gate, rule.place) {
            (Stage::Waiting(WaitingOn::Client), ..)
            | (Stage::Waiting(WaitingOn::Approval), Gate::Ask, _) => {}
            // The rule was relaxed while the call waited.
            (Stage::Waiting(WaitingOn::Approval), ..) => {
                self.emit(Entry::CallApproved { call });
                self.dispatch(call, rule);
            }
            _ if self.settings.checks_calls && checked.is_none() => {
                let (name, input) = (name.clone(), input.clone());
                self.work.insert(call, Work::Checking);
                self.output.effects.push(Effect::CheckCall { call, name, input });
            }
            (Stage::New, Gate::Ask, _) => self.emit(wait(WaitingOn::Approval)),
            (.., Place::Client) => self.emit(wait(WaitingOn::Client)),
            (.., Place::Backend) => self.start(call, None),
            (.., Place::Sandbox) => {
                self.work.insert(call, Work::Waking);
                self.output.effects.push(Effect::NeedSandbox { call });
            }
        }
    }

    /// The decision is journaled with the call's next record. After a crash before that, the call is checked again.
    pub(crate) fn call_checked(&mut self, call: CallId, check: CallCheck) {
        if self.work.get(&call) != Some(&Work::Checking) {
            return;
        }
        self.work.remove(&call);
        // A call is approved before its check only if it began to wait before the host had checks.
        let was_approved = self.state.call(call).is_some_and(|call| call.was_approved);
        match check {
            CallCheck::Denied(why) => self.refuse(call, why),
            CallCheck::Passed { input: Some(_), .. } if was_approved => {
                self.refuse(call, CHANGED_AFTER_APPROVAL)
            }
            CallCheck::Passed { checked, input } => _ = self.checks.insert(call, (checked, input)),
        }
    }

    pub(crate) fn sandbox_ready(&mut self, call: CallId, boot: String) {
        if self.work.get(&call) == Some(&Work::Waking) {
            self.start(call, Some(boot));
        }
    }

    fn start(&mut self, call: CallId, boot: Option<String>) {
        let Some(open) = self.state.call(call) else { return };
        let changed = self.checks.remove(&call).and_then(|(_, input)| input);
        let input = if open.is_changed { open.input.clone().ok() } else { changed };
        let name = open.name.clone();
        self.emit(Entry::CallStarted { call, name, boot, input });
        self.run(call, false);
    }

    pub(crate) fn run(&mut self, call: CallId, resumed: bool) {
        if let Some(OpenCall { name, input: Ok(input), stage: Stage::Started { boot }, .. }) =
            self.state.call(call)
        {
            let (name, input, boot) = (name.clone(), input.clone(), boot.clone());
            self.work.insert(call, Work::Running);
            self.output.effects.push(Effect::RunCall { call, name, input, boot, resumed });
        }
    }

    pub(crate) fn answer(&mut self, call: CallId, answer: Answer) {
        if self.check_answer(call, &answer).is_err() {
            return;
        }
        match answer {
            Answer::Approve => self.emit(Entry::CallApproved { call }),
            Answer::Deny { reason: None } => self.refuse(call, DENIED_BY_USER),
            Answer::Deny { reason: Some(why) } => {
                self.refuse(call, format!("{DENIED_BY_USER} Their reason: {why}"))
            }
            Answer::Result(result) => self.finish(call, result),
        }
    }

    pub(crate) fn call_finished(&mut self, call: CallId, result: ToolResult) {
        if self.work.contains_key(&call) {
            self.finish(call, result);
        }
    }

    /// Gives a call an error for its result.
    pub(crate) fn refuse(&mut self, call: CallId, why: impl Into<String>) {
        self.finish(call, ToolResult::error(why));
    }

    fn finish(&mut self, call: CallId, result: ToolResult) {
        self.work.remove(&call);
        self.checks.remove(&call);
        if let Some(name) = self.state.call(call).map(|call| call.name.clone()) {
            self.emit(Entry::CallFinished { call, name, result });
        }
    }
}

const DENIED_BY_RULE: &str = "This session's approval rules deny this tool, so nothing was run. Do not try to get \
    the same effect another way; if the task needs it, tell the user.";
const DENIED_BY_USER: &str =
    "The user denied this call, so nothing was run. Do not repeat it unless they ask.";
const CHANGED_AFTER_APPROVAL: &str =
    "A hook changed this call after it was approved, so nothing was run. Send the call again.";
const TOOL_GONE: &str = "This tool is not available any more. Go on without it.";
const CUT_OFF: &str = "Your reply reached the output limit and this call was cut off, so nothing was run. Send less \
    at once: for example, write a long file in several parts.";

/// The calls of the reply in record `seq`, each with its input or the reason that it must not run.
pub(crate) fn open(seq: u64, reply: &Reply, tools: &[ToolSpec]) -> Vec<OpenCall> {
    let count = reply.calls().count();
    let calls = reply.calls().enumerate().map(|(index, call)| {
        let input = match reply.stop {
            Stop::Refused => Err("The provider stopped this reply, so nothing was run.".to_owned()),
            // What was cut may still parse: no arguments at all read as `{}`.
            Stop::Length | Stop::WindowFull if index + 1 == count => Err(CUT_OFF.to_owned()),
            _ if tools.is_empty() => Err("You have no tools in this session. Answer in text.".to_owned()),
            _ if !tools.iter().any(|tool| tool.name == call.name) => {
                let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
                Err(format!("Unknown tool `{:.64}`, so nothing was run. The tools are: {}.", call.name, names.join(", ")))
            }
            _ => call.input().map_err(|why| {
                format!(
                    "Nothing was run: {why}. Send the call again, with one JSON object for its arguments. If it was \
                     cut off at your output limit, send less at once."
                )
            }),
        };
        let (id, name) = (CallId::new(seq, index), call.name.clone());
        OpenCall { id, name, input, stage: Stage::New, was_approved: false, checked: None, is_changed: false, subagent_waits: false }
    });
    calls.collect()
}
