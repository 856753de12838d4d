//! What the session is doing and what it has cost, for the lines around the input.

use std::time::Instant;

use outboard::sandbox::{Progress, State};
use outboard::{DeltaKind, EventKind, SessionInfo, Update, Usage};

use crate::terminal::{Line, SPINNER, Style, figures, fit};

/// How much of the model's reasoning is kept, to show its latest line.
const THOUGHT_BYTES: usize = 2000;
const WAITING: &str = "waiting for the provider";

pub(super) struct Status {
    pub is_in_turn: bool,
    pub is_compacting: bool,
    pub is_cancelling: bool,
    pub is_offline: bool,
    /// What the session and its subagents have used.
    pub usage: Usage,
    /// The tokens of the last request and its reply.
    context: u64,
    sandbox: State,
    starting: Option<String>,
    doing: &'static str,
    thought: String,
    since: Option<Instant>,
}

impl Status {
    pub(super) fn new(info: &SessionInfo) -> Self {
        Self {
            is_in_turn: false,
            is_compacting: false,
            is_cancelling: false,
            is_offline: false,
            usage: info.total_usage.clone(),
            context: 0,
            sandbox: info.sandbox.state,
            starting: None,
            doing: "thinking",
            thought: String::new(),
            since: None,
        }
    }

    pub(super) fn hear(&mut self, update: &Update, is_root: bool, is_past: bool) {
        let kind = match update {
            Update::Delta(delta) if is_root && delta.kind == DeltaKind::Reasoning => {
                if self.doing == WAITING {
                    self.begin("thinking");
                }
                self.thought += &delta.text;
                let excess = self.thought.len().saturating_sub(THOUGHT_BYTES);
                return drop(self.thought.drain(..self.thought.floor_char_boundary(excess)));
            }
            Update::Delta(delta) if is_root && delta.kind == DeltaKind::Text => {
                return self.begin("writing");
            }
            Update::Event(event) => &event.kind,
            _ => return,
        };
        if let EventKind::AgentMessage { usage, .. }
        | EventKind::ContextCompacted { usage, .. }
        | EventKind::ModelUsed { usage, .. } = kind
            && !is_past
        {
            self.usage.accumulate(usage);
        }
        match kind {
            _ if !is_root => {}
            EventKind::TurnStarted { .. } => {
                self.is_in_turn = true;
                self.begin("thinking");
            }
            EventKind::TurnEnded { .. } => (self.is_in_turn, self.is_cancelling) = (false, false),
            EventKind::AgentMessage { usage, calls, .. } => {
                let Usage { input_tokens, cache_read_tokens, cache_write_tokens, .. } = *usage;
                let parts = [input_tokens, cache_read_tokens, cache_write_tokens];
                self.context = parts.into_iter().fold(usage.output_tokens, u64::saturating_add);
                self.begin(if calls.is_empty() { "thinking" } else { "working" });
            }
            EventKind::ToolStarted { .. } => self.begin("working"),
            EventKind::ToolFinished { .. } => self.begin("thinking"),
            EventKind::ModelRetrying { .. } | EventKind::ModelWaiting { .. } => self.begin(WAITING),
            EventKind::ContextCompacted { tokens_after, .. } => {
                (self.context, self.is_compacting) = (*tokens_after, false);
            }
            EventKind::CompactionFailed { .. } => self.is_compacting = false,
            EventKind::SandboxState { state, .. } => (self.sandbox, self.starting) = (*state, None),
            _ => {}
        }
    }

    pub(super) fn note_progress(&mut self, progress: Progress) {
        self.starting = Some(figures::progress(&progress));
    }

    /// The line with the spinner. It is there for as long as `is_busy`, and counts that time.
    pub(super) fn activity(&mut self, is_busy: bool, columns: usize) -> Option<Line> {
        if !is_busy && !self.is_offline {
            (self.since, self.is_cancelling) = (None, false);
            return None;
        }
        let elapsed = self.since.get_or_insert_with(Instant::now).elapsed();
        let (doing, hint) = match self {
            Self { is_offline: true, .. } => ("the server is out of reach", "trying again"),
            Self { is_cancelling: true, .. } => ("cancelling", "Ctrl-C again leaves"),
            Self { sandbox: State::Starting, starting, .. } => {
                ("starting the sandbox", starting.as_deref().unwrap_or("Ctrl-C cancels"))
            }
            Self { is_compacting: true, is_in_turn: false, .. } => ("compacting", "Ctrl-C cancels"),
            Self { is_in_turn: false, .. } => ("working", "Ctrl-C cancels"),
            Self { doing, thought, .. } => {
                let thought = thought.lines().rfind(|line| !line.trim().is_empty());
                (*doing, thought.unwrap_or("type to steer, Ctrl-C cancels"))
            }
        };
        let frame = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        let rest = format!(" · {} s · {hint}", elapsed.as_secs());
        let rest = fit(&rest, columns.saturating_sub(doing.len() + 2));
        Some(Line::new(Style::ACCENT, &format!("{frame} {doing}")).then(Style::DIM, &rest))
    }

    /// The line beneath the input. In a narrow terminal the model's name gives way first.
    pub(super) fn summary(&self, model: &str, columns: usize) -> Line {
        let cost = figures::cost(&self.usage);
        let context = (self.context > 0 && columns >= 70)
            .then(|| format!("{} in context", figures::count(self.context)));
        let (style, sandbox) = match self.sandbox {
            State::None => (Style::DIM, "no sandbox yet".to_owned()),
            State::Awake => (Style::GOOD, "sandbox awake".to_owned()),
            State::Lost => (Style::WARN, "sandbox lost".to_owned()),
            state => (Style::DIM, format!("sandbox {state}")),
        };
        let figures: String = cost.into_iter().chain(context).map(|part| part + " · ").collect();
        let rest = Line::new(Style::DIM, &format!(" · {figures}")).then(style, &sandbox);
        let model = fit(model, columns.saturating_sub(rest.width() + 1));
        Line::new(Style::DIM, &format!("  {model}")).join(rest)
    }

    fn begin(&mut self, doing: &'static str) {
        self.doing = doing;
        self.thought.clear();
    }
}
