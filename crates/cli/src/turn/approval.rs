//! Asks at the terminal whether a call may run.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::os::fd::AsFd;

use outboard::tools::Toolbox;
use outboard_client::{Agent, Answer, ToolGroup};
use rustix::termios::{QueueSelector, tcflush};
use serde_json::Value;

use super::View;
use crate::terminal::{self, Line, Style, format};

const NO_TERMINAL: &str = "it needs approval, and there is no terminal to ask at";

pub(crate) struct Approver {
    /// Tools that the user has allowed until this command ends.
    allowed: HashSet<String>,
    /// Tools that take the rule of another, as `spawn` takes that of `exec`.
    follows: HashMap<&'static str, &'static str>,
}

impl Approver {
    pub(crate) fn new(agent: &Agent) -> Self {
        let groups: Vec<_> =
            agent.tools.as_deref().unwrap_or(ToolGroup::DEFAULT).iter().map(format::name).collect();
        let follows = Toolbox::all()
            .iter()
            .filter(|tool| groups.iter().any(|group| group == tool.group().as_str()))
            // A tool's own rule comes first.
            .filter(|tool| !agent.approval.iter().any(|rules| rules.contains_key(tool.name())))
            .filter_map(|tool| Some((tool.name(), tool.approval_follows()?)));
        Self { allowed: HashSet::new(), follows: follows.collect() }
    }

    pub(super) async fn ask(
        &mut self,
        view: &mut View,
        session: &str,
        tool: &str,
        input: &Value,
    ) -> Answer {
        if self.always_allows(tool) {
            return Answer::Approve;
        }
        let Some(keyboard) = keyboard() else {
            view.warn(&format!(
                "{tool} is denied: {NO_TERMINAL}. `--approval {tool}=allow` allows it"
            ));
            return Answer::Deny(Some(NO_TERMINAL.into()));
        };
        question(view.formatter.subagent_number(session), tool, input)
            .iter()
            .for_each(|line| view.screen.line(line));
        loop {
            let Some(typed) = read_line(&keyboard, &format!("  {}: ", choices(tool))).await else {
                terminal::write_stderr("\n");
                return Answer::Deny(None);
            };
            if let Some(answer) = self.parse_answer(tool, &typed) {
                return answer;
            }
        }
    }

    pub(crate) fn always_allows(&self, tool: &str) -> bool {
        self.allowed.contains(tool)
            || self.follows.get(tool).is_some_and(|other| self.allowed.contains(*other))
    }

    /// What the user means by `typed`, if it is one of the [`choices`].
    pub(crate) fn parse_answer(&mut self, tool: &str, typed: &str) -> Option<Answer> {
        let (word, reason) = typed.trim().split_once([' ', ',']).unwrap_or((typed.trim(), ""));
        match (word.to_lowercase().as_str(), reason.trim()) {
            ("y" | "yes", "") => Some(Answer::Approve),
            ("a" | "always", "") => {
                self.allowed.insert(tool.to_owned());
                Some(Answer::Approve)
            }
            ("n" | "no" | "", "") => Some(Answer::Deny(None)),
            ("n" | "no", reason) => Some(Answer::Deny(Some(reason.to_owned()))),
            _ => None,
        }
    }
}

pub(crate) fn choices(tool: &str) -> String {
    format!("Allow it? y = yes, a = always allow {tool}, n [reason] = no")
}

/// Who asks, and the whole input, since a part that was left out could be the part that matters.
pub(crate) fn question(subagent: Option<usize>, tool: &str, input: &Value) -> Vec<Line> {
    let asker = subagent.map_or("The agent".into(), |number| format!("Subagent {number}"));
    let heading = format!("{asker} wants to call {tool}");
    let mut lines = vec![Line::new(Style::WARN, "? ").then(Style::BOLD, &heading)];
    for (name, value) in input.as_object().into_iter().flatten() {
        let name = format!("  {}: ", terminal::visible(name).replace('\n', "\\n"));
        let text =
            terminal::visible(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        if text.contains('\n') {
            lines.push(Line::new(Style::DIM, &name));
            lines.extend(
                text.lines().map(|line| Line::new(Style::DIM, "  │ ").then(Style::PLAIN, line)),
            );
        } else {
            lines.push(Line::new(Style::DIM, &name).then(Style::PLAIN, &text));
        }
    }
    lines
}

/// Where the person who reads stderr types. Stdin may have brought the prompt instead.
fn keyboard() -> Option<File> {
    if !io::stderr().is_terminal() {
        None
    } else if io::stdin().is_terminal() {
        io::stdin().as_fd().try_clone_to_owned().ok().map(File::from)
    } else {
        File::open("/dev/tty").ok()
    }
}

/// `None` at the end of input.
async fn read_line(keyboard: &File, question: &str) -> Option<String> {
    // What was typed before the question is no answer to it.
    let _ = tcflush(keyboard, QueueSelector::IFlush);
    terminal::write_stderr(&terminal::plain(question));
    let mut keyboard = BufReader::new(keyboard.try_clone().ok()?);
    let read = move || {
        let mut line = Vec::new();
        keyboard.read_until(b'\n', &mut line).ok().filter(|size| *size > 0)?;
        Some(String::from_utf8_lossy(&line).into_owned())
    };
    tokio::task::spawn_blocking(read).await.ok()?
}
