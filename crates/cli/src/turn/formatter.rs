//! Turns events into lines of progress. It prints nothing itself.

use std::collections::HashMap;
use std::time::Duration;

use outboard_client::sandbox::State;
use outboard_client::{
    Delta, DeltaKind, EndReason, Event, EventKind, Timestamp, Update, Usage, WaitingOn,
};

use super::call::Call;
use super::usage_of;
use crate::terminal::{Line, Style, columns, fit, format};

const THINKING: &str = "thinking";

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Detail {
    /// A few lines for each call, once it has ended. Until then it is in [`EventFormatter::running`].
    Compact,
    /// The two ends of each command's output.
    #[default]
    Brief,
    /// All output, and the model's reasoning.
    Full,
}

/// A session's id and a call's.
type CallKey = (String, String);

/// Formats all but the root session's own messages, which each command shows in its own way.
#[derive(Default)]
pub(crate) struct EventFormatter {
    /// What is going on, for a status line.
    pub activity: String,
    /// The usage in all the events so far.
    pub usage: Usage,
    root: String,
    detail: Detail,
    subagents: Vec<String>,
    calls: HashMap<CallKey, Call>,
    /// The call that the last line was about. Any other needs its heading again.
    current: Option<CallKey>,
    sandbox_starting_since: Option<Timestamp>,
    /// Streamed reasoning that has not filled a line yet; `None` if this step has streamed none.
    reasoning: Option<String>,
    /// Each warning so far, and the session that it first came from.
    warnings: HashMap<String, String>,
}

impl EventFormatter {
    pub(crate) fn new(root: &str, detail: Detail) -> Self {
        Self { activity: THINKING.into(), root: root.to_owned(), detail, ..Self::default() }
    }

    pub(crate) fn format(&mut self, session: &str, update: &Update) -> Vec<Line> {
        let lines = match update {
            Update::Event(event) => self.event(event),
            Update::Delta(delta) => self.delta(session, delta),
            _ => None,
        };
        self.with_prefix(session, lines.unwrap_or_default())
    }

    /// The last lines were not shown, so the next ones need their call's heading.
    pub(crate) fn forget_heading(&mut self) {
        self.current = None;
    }

    /// The calls that are running, oldest first, each with its latest output.
    pub(crate) fn running(&self) -> Vec<Line> {
        let is_running = |call: &Call| call.started_at.is_some() && !call.is_delegated;
        let mut calls: Vec<_> = self.calls.iter().filter(|(_, call)| is_running(call)).collect();
        calls.sort_by_key(|(key, call)| (call.started_at, *key));
        calls.iter().flat_map(|(key, call)| self.with_prefix(&key.0, call.live())).collect()
    }

    /// The number by which the screen refers to a subagent.
    pub(crate) fn subagent_number(&self, session: &str) -> Option<usize> {
        self.subagents.iter().position(|id| id == session).map(|index| index + 1)
    }

    fn with_prefix(&self, session: &str, lines: Vec<Line>) -> Vec<Line> {
        let Some(number) = self.subagent_number(session) else { return lines };
        let prefix = Line::new(Style::ACCENT, &format!("  [{number}] "));
        lines.into_iter().map(|line| prefix.clone().join(line)).collect()
    }

    fn delta(&mut self, session: &str, delta: &Delta) -> Option<Vec<Line>> {
        let shows_reasoning = self.detail == Detail::Full && session == self.root;
        match delta.kind {
            DeltaKind::Output => {
                let key = (session.to_owned(), delta.call.clone()?);
                let call = self.calls.get_mut(&key)?;
                let lines = call.output(&delta.text);
                self.activity = call.activity();
                (!lines.is_empty()).then(|| self.under_heading(key, lines))
            }
            DeltaKind::Reasoning if shows_reasoning => {
                let reasoning = self.reasoning.get_or_insert_default();
                let start = reasoning.len();
                reasoning.push_str(&delta.text);
                Some(dim_lines(reasoning.drain(..=start + delta.text.rfind('\n')?).as_str()))
            }
            DeltaKind::Text if shows_reasoning => {
                Some(dim_lines(&std::mem::take(self.reasoning.as_mut()?)))
            }
            _ => None,
        }
    }

    fn event(&mut self, event: &Event) -> Option<Vec<Line>> {
        let key = |call: &String| (event.session.clone(), call.clone());
        let is_root = event.session == self.root;
        usage_of(&event.kind).into_iter().for_each(|usage| self.usage.accumulate(usage));
        match &event.kind {
            EventKind::AgentMessage { reasoning, calls, .. } => {
                let calls = calls.iter().map(|call| (key(&call.id), Call::new(call, self.detail)));
                self.calls.extend(calls);
                self.current = None;
                (self.detail == Detail::Full && is_root)
                    .then(|| dim_lines(self.reasoning.take().as_ref().unwrap_or(reasoning)))
            }
            EventKind::ToolStarted { call, .. } => {
                let started = self.calls.get_mut(&key(call))?;
                started.started_at = Some(event.at);
                self.activity = started.activity();
                (started.is_slow() && self.detail != Detail::Compact)
                    .then(|| self.under_heading(key(call), Vec::new()))
            }
            EventKind::ToolWaiting { name, on: WaitingOn::Client, .. } => {
                self.note(Style::DIM, &format!("{name} waits for a client's result"))
            }
            EventKind::ToolFinished { call, output, is_error, .. } => {
                let finished = self.calls.get_mut(&key(call))?;
                let lines = finished.finish(output, *is_error, event.at);
                // A subagent's own events have shown its success.
                let lines = (!finished.is_delegated || *is_error)
                    .then(|| self.under_heading(key(call), lines));
                self.calls.remove(&key(call));
                let running = self.calls.values().find(|call| call.started_at.is_some());
                self.activity = running.map_or_else(|| THINKING.into(), Call::activity);
                lines
            }
            EventKind::SubagentStarted { call, child, .. } => {
                self.subagents.push(child.clone());
                let call = self.calls.get_mut(&key(call))?;
                call.delegate(self.subagents.len());
                self.current = None;
                Some(vec![call.heading()])
            }
            EventKind::TurnEnded { reason, .. } => {
                self.calls.retain(|(session, _), _| !is_root && *session != event.session);
                let style = if *reason == EndReason::Done { Style::DIM } else { Style::WARN };
                if is_root { None } else { self.note(style, &format::name(reason)) }
            }
            EventKind::SandboxState { state, .. }
                if is_root && (self.detail != Detail::Compact || *state == State::Lost) =>
            {
                self.sandbox_state(*state, event.at)
            }
            EventKind::ModelRetrying { attempt, wait_ms, error, .. }
            | EventKind::HarnessRestarted { attempt, wait_ms, error, .. } => {
                self.reasoning = None;
                let (cause, wait) =
                    (&error.message, format::duration(Duration::from_millis(*wait_ms)));
                self.note(Style::WARN, &format!("{cause} (attempt {attempt}); retrying in {wait}"))
            }
            EventKind::ModelWaiting { error, .. } => {
                self.note(Style::WARN, &format!("{}; waiting in line", error.message))
            }
            EventKind::ContextCompacted { tokens_before, tokens_after, .. } => {
                let [before, after] = [*tokens_before, *tokens_after].map(format::count);
                self.note(Style::DIM, &format!("context compacted from {before} to {after} tokens"))
            }
            EventKind::McpState { server, available: true, .. } => {
                self.note(Style::DIM, &format!("the MCP server {server} is back, with its tools"))
            }
            EventKind::CompactionFailed { error, .. } => {
                self.note(Style::WARN, &format!("the context was not compacted: {}", error.message))
            }
            // It is shown once, although subagents get their root's warnings too, and is never cut short.
            EventKind::Warning { message, .. } => {
                let first = self.warnings.entry(message.clone()).or_insert(event.session.clone());
                (*first == event.session).then(|| {
                    self.current = None;
                    vec![Line::warning(message)]
                })
            }
            EventKind::UserMessage { attachments, .. } => {
                let notes = (1..).zip(attachments).filter_map(|(number, image)| {
                    self.note(Style::WARN, &format!("image {number}: {}", image.note.as_ref()?))
                });
                Some(notes.flatten().collect())
            }
            EventKind::ProcessExited { process, command, exit_code, .. } => {
                let how = exit_code.map(|code| format!("exited with code {code}"));
                let how = how.as_deref().unwrap_or("ended with its sandbox");
                let command = fit(command, columns() / 2);
                self.note(Style::DIM, &format!("process {process} {how}: {command}"))
            }
            _ => None,
        }
    }

    fn sandbox_state(&mut self, state: State, at: Timestamp) -> Option<Vec<Line>> {
        match (state, self.sandbox_starting_since.take()) {
            (State::Starting, _) => {
                self.sandbox_starting_since = Some(at);
                self.activity = "starting the sandbox".into();
                None
            }
            (State::Awake, Some(since)) => {
                self.activity = THINKING.into();
                let time = format::duration(at.since(since));
                self.note(Style::DIM, &format!("sandbox awake in {time}"))
            }
            (State::None, _) => None,
            (State::Lost, _) => self.note(Style::WARN, "sandbox lost, with its files"),
            _ => self.note(Style::DIM, &format!("sandbox {state}")),
        }
    }

    fn note(&mut self, style: Style, text: &str) -> Option<Vec<Line>> {
        self.current = None;
        Some(vec![Line::new(style, &format!("· {}", fit(text, 600)))])
    }

    /// `lines`, after their call's heading unless that is the last one shown.
    fn under_heading(&mut self, key: CallKey, mut lines: Vec<Line>) -> Vec<Line> {
        if self.current.as_ref() != Some(&key) {
            lines.splice(..0, self.calls.get(&key).map(Call::heading));
            self.current = Some(key);
        }
        lines
    }
}

fn dim_lines(text: &str) -> Vec<Line> {
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| Line::new(Style::DIM, &format!("  {line}"))).collect()
}
