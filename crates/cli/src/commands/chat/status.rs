//! What the session is doing and what it has cost, for the lines around the input.

use std::time::Instant;

use outboard::sandbox::Progress;
use outboard_client::sandbox::State;
use outboard_client::{DeltaKind, EventKind, SessionInfo, Update, Usage};

use crate::terminal::{Line, SPINNER, Style, fit, format};
use crate::turn::usage_of;

/// How much of the model's reasoning is kept, to show its latest line.
const REASONING_BYTES: usize = 2000;
const WAITING: &str = "waiting for the provider";

#[derive(Default)]
pub(super) struct StatusLine {
    pub is_in_turn: bool,
    pub is_compacting: bool,
    pub is_cancelling: bool,
    pub is_offline: bool,
    /// What the session and its subagents have used.
    pub usage: Usage,
    /// The tokens of the last request and its reply.
    context: u64,
    sandbox: Option<State>,
    starting: Option<String>,
    phase: &'static str,
    reasoning: String,
    since: Option<Instant>,
}

impl StatusLine {
    pub(super) fn new(info: &SessionInfo) -> Self {
        let (usage, sandbox) = (info.total_usage.clone(), Some(info.sandbox.state));
        Self { usage, sandbox, phase: "thinking", ..Self::default() }
    }

    pub(super) fn handle_update(&mut self, update: &Update, is_root: bool, is_past: bool) {
        let kind = match update {
            Update::Delta(delta) if is_root && delta.kind == DeltaKind::Reasoning => {
                if self.phase == WAITING {
                    self.set_phase("thinking");
                }
                self.reasoning += &delta.text;
                let excess = self.reasoning.len().saturating_sub(REASONING_BYTES);
                return drop(self.reasoning.drain(..self.reasoning.floor_char_boundary(excess)));
            }
            Update::Delta(delta) if is_root && delta.kind == DeltaKind::Text => {
                return self.set_phase("writing");
            }
            Update::Event(event) => &event.kind,
            _ => return,
        };
        if let Some(usage) = usage_of(kind).filter(|_| !is_past) {
            self.usage.accumulate(usage);
        }
        match kind {
            _ if !is_root => {}
            EventKind::TurnStarted { .. } => {
                self.is_in_turn = true;
                self.set_phase("thinking");
            }
            EventKind::TurnEnded { .. } => (self.is_in_turn, self.is_cancelling) = (false, false),
            EventKind::AgentMessage { usage, calls, .. } => {
                let Usage { input_tokens, cache_read_tokens, cache_write_tokens, .. } = *usage;
                let parts = [input_tokens, cache_read_tokens, cache_write_tokens];
                self.context = parts.into_iter().fold(usage.output_tokens, u64::saturating_add);
                self.set_phase(if calls.is_empty() { "thinking" } else { "working" });
            }
            EventKind::ToolStarted { .. } => self.set_phase("working"),
            EventKind::ToolFinished { .. } => self.set_phase("thinking"),
            EventKind::ModelRetrying { .. } | EventKind::ModelWaiting { .. } => {
                self.set_phase(WAITING)
            }
            EventKind::ContextCompacted { tokens_after, .. } => {
                (self.context, self.is_compacting) = (*tokens_after, false);
            }
            EventKind::CompactionFailed { .. } => self.is_compacting = false,
            EventKind::SandboxState { state, .. } => {
                (self.sandbox, self.starting) = (Some(*state), None)
            }
            _ => {}
        }
    }

    pub(super) fn handle_progress(&mut self, progress: &Progress) {
        self.starting = Some(format::progress(progress));
    }

    /// The line with the spinner. It is there for as long as `is_busy`, and counts that time.
    pub(super) fn activity(&mut self, is_busy: bool, columns: usize) -> Option<Line> {
        if !is_busy && !self.is_offline {
            (self.since, self.is_cancelling) = (None, false);
            return None;
        }
        let elapsed = self.since.get_or_insert_with(Instant::now).elapsed();
        let (phase, hint) = match self {
            Self { is_offline: true, .. } => ("the server is out of reach", "trying again"),
            Self { is_cancelling: true, .. } => ("cancelling", "Ctrl-C again leaves"),
            Self { sandbox: Some(State::Starting), starting, .. } => {
                ("starting the sandbox", starting.as_deref().unwrap_or("Ctrl-C cancels"))
            }
            Self { is_compacting: true, is_in_turn: false, .. } => ("compacting", "Ctrl-C cancels"),
            Self { is_in_turn: false, .. } => ("working", "Ctrl-C cancels"),
            Self { phase, reasoning, .. } => {
                let reasoning = reasoning.lines().rfind(|line| !line.trim().is_empty());
                (*phase, reasoning.unwrap_or("type to steer, Ctrl-C cancels"))
            }
        };
        let frame = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        let rest = format!(" · {} s · {hint}", elapsed.as_secs());
        let rest = fit(&rest, columns.saturating_sub(phase.len() + 2));
        Some(Line::new(Style::ACCENT, &format!("{frame} {phase}")).then(Style::DIM, &rest))
    }

    /// The line beneath the input. In a narrow terminal the model's name is cut first.
    pub(super) fn summary(&self, model: &str, columns: usize) -> Line {
        let cost = format::cost(&self.usage);
        let context = (self.context > 0 && columns >= 70)
            .then(|| format!("{} in context", format::count(self.context)));
        let (style, sandbox) = match self.sandbox.unwrap_or(State::None) {
            State::None => (Style::DIM, "no sandbox yet".to_owned()),
            State::Awake => (Style::GOOD, "sandbox awake".to_owned()),
            State::Lost => (Style::WARN, "sandbox lost".to_owned()),
            state => (Style::DIM, format!("sandbox {state}")),
        };
        let numbers: String = cost.into_iter().chain(context).map(|part| part + " · ").collect();
        let rest = Line::new(Style::DIM, &format!(" · {numbers}")).then(style, &sandbox);
        let model = fit(model, columns.saturating_sub(rest.width() + 1));
        Line::new(Style::DIM, &format!("  {model}")).join(rest)
    }

    fn set_phase(&mut self, phase: &'static str) {
        self.phase = phase;
        self.reasoning.clear();
    }
}
