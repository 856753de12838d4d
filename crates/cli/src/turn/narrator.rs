//! Turns events into lines of progress. It prints nothing itself.

use std::collections::HashMap;
use std::time::Duration;

use outboard::sandbox::State;
use outboard::{
    Delta, DeltaKind, EndReason, Event, EventKind, Timestamp, Update, Usage, WaitingOn,
};

use super::call::Call;
use crate::terminal::{Line, Style, columns, figures, fit};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// A few lines for each call, once it has ended. Until then it is in [`Narrator::running`].
    Compact,
    /// The two ends of each command's output.
    Brief,
    /// All output, and the model's reasoning.
    Full,
}

/// Tells all but the root session's own messages, whose place depends on the command.
pub(crate) struct Narrator {
    /// What is going on, for a status line.
    pub activity: String,
    /// By the sessions that it has heard from.
    pub spent: Usage,
    root: String,
    detail: Detail,
    subagents: Vec<String>,
    /// By session and call.
    calls: HashMap<(String, String), Call>,
    /// The call that the last line was about. Any other needs its heading again.
    current: Option<(String, String)>,
    starting_since: Option<Timestamp>,
    /// Reasoning that has streamed and not yet filled a line, and whether any has in this step.
    thought: Option<String>,
    /// Each warning so far, and the session that it first came from.
    warned: HashMap<String, String>,
}

const THINKING: &str = "thinking";

impl Narrator {
    pub(crate) fn new(root: &str, detail: Detail) -> Self {
        Self {
            activity: THINKING.into(),
            spent: Usage::default(),
            root: root.to_owned(),
            detail,
            subagents: Vec::new(),
            calls: HashMap::new(),
            current: None,
            starting_since: None,
            thought: None,
            warned: HashMap::new(),
        }
    }

    pub(crate) fn tell(&mut self, session: &str, update: &Update) -> Vec<Line> {
        let lines = match update {
            Update::Event(event) => self.event(event),
            Update::Delta(delta) => self.delta(session, delta),
            _ => Vec::new(),
        };
        self.attributed(session, lines)
    }

    /// The calls that are under way, oldest first, each with its latest output.
    pub(crate) fn running(&self) -> Vec<Line> {
        let is_running = |call: &Call| call.since.is_some() && !call.is_delegated;
        let mut calls: Vec<_> = self.calls.iter().filter(|(_, call)| is_running(call)).collect();
        calls.sort_by_key(|(key, call)| (call.since, *key));
        calls
            .iter()
            .flat_map(|((session, _), call)| self.attributed(session, call.live()))
            .collect()
    }

    fn attributed(&self, session: &str, lines: Vec<Line>) -> Vec<Line> {
        match self.number_of(session) {
            Some(number) => lines
                .into_iter()
                .map(|line| line.after(Style::ACCENT, &format!("  [{number}] ")))
                .collect(),
            None => lines,
        }
    }

    /// The lines so far never reached the screen.
    pub(crate) fn forget_shown(&mut self) {
        self.current = None;
    }

    pub(crate) fn number_of(&self, session: &str) -> Option<usize> {
        self.subagents.iter().position(|id| id == session).map(|index| index + 1)
    }

    fn delta(&mut self, session: &str, delta: &Delta) -> Vec<Line> {
        let has_thoughts = self.detail == Detail::Full && session == self.root;
        match (delta.kind, &delta.call) {
            (DeltaKind::Output, Some(call)) => {
                let key = (session.to_owned(), call.clone());
                let Some(call) = self.calls.get_mut(&key) else { return Vec::new() };
                let lines = call.output(&delta.text);
                self.activity = call.activity();
                if lines.is_empty() { lines } else { self.beneath(key, lines) }
            }
            (DeltaKind::Reasoning, _) if has_thoughts => {
                let thought = self.thought.get_or_insert_default();
                thought.push_str(&delta.text);
                let whole = delta
                    .text
                    .rfind('\n')
                    .map_or(0, |end| thought.len() - delta.text.len() + end + 1);
                dim_lines(thought.drain(..whole).as_str())
            }
            (DeltaKind::Text, _) if has_thoughts => self
                .thought
                .as_mut()
                .map(|thought| dim_lines(&std::mem::take(thought)))
                .unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    fn event(&mut self, event: &Event) -> Vec<Line> {
        let key = |call: &String| (event.session.clone(), call.clone());
        let is_root = event.session == self.root;
        match &event.kind {
            EventKind::AgentMessage { reasoning, calls, usage, .. } => {
                self.spent.accumulate(usage);
                self.calls
                    .extend(calls.iter().map(|call| (key(&call.id), Call::new(call, self.detail))));
                self.current = None;
                let has_thoughts = self.detail == Detail::Full && is_root;
                if has_thoughts {
                    dim_lines(self.thought.take().as_ref().unwrap_or(reasoning))
                } else {
                    Vec::new()
                }
            }
            EventKind::ToolStarted { call, .. } => {
                let Some(started) = self.calls.get_mut(&key(call)) else { return Vec::new() };
                started.since = Some(event.at);
                self.activity = started.activity();
                let is_announced = started.is_slow() && self.detail != Detail::Compact;
                if is_announced { self.beneath(key(call), Vec::new()) } else { Vec::new() }
            }
            EventKind::ToolWaiting { name, on: WaitingOn::Client, .. } => {
                self.note(Style::DIM, &format!("{name} waits for a client's result"))
            }
            EventKind::ToolFinished { call, output, is_error, .. } => {
                let Some(finished) = self.calls.get_mut(&key(call)) else { return Vec::new() };
                let lines = finished.finish(output, *is_error, event.at);
                let is_told_by_child = finished.is_delegated && !is_error;
                let lines =
                    if is_told_by_child { Vec::new() } else { self.beneath(key(call), lines) };
                self.calls.remove(&key(call));
                let running = self.calls.values().find(|call| call.since.is_some());
                self.activity = running.map_or_else(|| THINKING.into(), Call::activity);
                lines
            }
            EventKind::SubagentStarted { call, child, .. } => {
                self.subagents.push(child.clone());
                let Some(call) = self.calls.get_mut(&key(call)) else { return Vec::new() };
                call.delegate(self.subagents.len());
                self.current = None;
                vec![call.heading()]
            }
            EventKind::TurnEnded { reason, .. } if !is_root => {
                self.calls.retain(|(session, _), _| *session != event.session);
                let style = if *reason == EndReason::Done { Style::DIM } else { Style::WARN };
                self.note(style, &figures::word(reason))
            }
            EventKind::TurnEnded { .. } => {
                self.calls.clear();
                Vec::new()
            }
            EventKind::SandboxState { state, .. }
                if self.detail == Detail::Compact && *state != State::Lost =>
            {
                Vec::new()
            }
            EventKind::SandboxState { state, .. } if is_root => self.sandbox(*state, event.at),
            EventKind::ModelRetrying { attempt, wait_ms, error, .. }
            | EventKind::HarnessRestarted { attempt, wait_ms, error, .. } => {
                self.thought = None;
                let wait = figures::duration(Duration::from_millis(*wait_ms));
                self.note(
                    Style::WARN,
                    &format!("{} (attempt {attempt}); retrying in {wait}", error.message),
                )
            }
            EventKind::ModelWaiting { error, .. } => {
                self.note(Style::WARN, &format!("{}; waiting in line", error.message))
            }
            EventKind::ContextCompacted { tokens_before, tokens_after, usage, .. } => {
                self.spent.accumulate(usage);
                let (before, after) =
                    (figures::count(*tokens_before), figures::count(*tokens_after));
                self.note(Style::DIM, &format!("context compacted from {before} to {after} tokens"))
            }
            EventKind::ModelUsed { usage, .. } => {
                self.spent.accumulate(usage);
                Vec::new()
            }
            EventKind::McpState { server, available: true, .. } => {
                self.note(Style::DIM, &format!("the MCP server {server} is back, with its tools"))
            }
            EventKind::CompactionFailed { error, .. } => {
                self.note(Style::WARN, &format!("the context was not compacted: {}", error.message))
            }
            EventKind::Warning { message, .. } => self.warning(&event.session, message),
            EventKind::UserMessage { attachments, .. } => {
                let notes = (1..).zip(attachments).filter_map(|(number, image)| {
                    Some(format!("image {number}: {}", image.note.as_ref()?))
                });
                notes.flat_map(|text| self.note(Style::WARN, &text)).collect()
            }
            EventKind::ProcessExited { process, command, exit_code, .. } => {
                let how = exit_code.map_or("ended with its sandbox".into(), |code| {
                    format!("exited with code {code}")
                });
                self.note(
                    Style::DIM,
                    &format!("process {process} {how}: {}", fit(command, columns() / 2)),
                )
            }
            _ => Vec::new(),
        }
    }

    fn sandbox(&mut self, state: State, at: Timestamp) -> Vec<Line> {
        match (state, self.starting_since.take()) {
            (State::Starting, _) => {
                (self.starting_since, self.activity) = (Some(at), "starting the sandbox".into());
                Vec::new()
            }
            (State::Awake, Some(since)) => {
                self.activity = THINKING.into();
                self.note(
                    Style::DIM,
                    &format!("sandbox awake in {}", figures::duration(at.since(since))),
                )
            }
            (State::None, _) => Vec::new(),
            (State::Lost, _) => self.note(Style::WARN, "sandbox lost, with its files"),
            _ => self.note(Style::DIM, &format!("sandbox {state}")),
        }
    }

    /// In full, since it ends with what to do; and once, although subagents get their root's too.
    fn warning(&mut self, session: &str, message: &str) -> Vec<Line> {
        let first = self.warned.entry(message.to_owned()).or_insert_with(|| session.to_owned());
        if first != session {
            return Vec::new();
        }
        self.current = None;
        vec![Line::new(Style::WARN, &format!("! {message}"))]
    }

    fn note(&mut self, style: Style, text: &str) -> Vec<Line> {
        self.current = None;
        vec![Line::new(style, &format!("· {}", fit(text, 600)))]
    }

    /// `lines`, after their call's heading unless that is the last one shown.
    fn beneath(&mut self, key: (String, String), mut lines: Vec<Line>) -> Vec<Line> {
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
