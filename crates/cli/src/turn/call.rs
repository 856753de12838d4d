//! How one tool call looks: a heading, some of its output, and how it ended.

use std::collections::VecDeque;

use outboard_client::{Timestamp, ToolCall};
use serde_json::Value;

use super::Detail;
use crate::terminal::{Line, Sanitizer, Style, columns, fit, format, plain};

/// Lines shown from the start and from the end of a long output.
const HEAD_LINES: usize = 6;
const TAIL_LINES: usize = 6;
/// In compact detail: the last lines of an output, and the most of each side of a change.
const RECENT_LINES: usize = 5;
const MAX_CHANGED_LINES: usize = 16;
/// A line that never ends is cut here, so that it cannot fill the memory.
const MAX_LINE_BYTES: usize = 4096;

/// Their results are of use to the model only, and come too soon for a heading of their own.
const QUICK_TOOLS: &[&str] =
    &["edit_file", "glob", "grep", "process_list", "read_file", "subagent", "write_file"];

#[derive(Default)]
pub(super) struct Call {
    pub started_at: Option<Timestamp>,
    pub is_delegated: bool,
    name: String,
    input: Value,
    detail: Detail,
    sanitizer: Sanitizer,
    unfinished_line: String,
    recent: VecDeque<String>,
    /// The first lines that were shown live, and how many were in all.
    head: Vec<String>,
    shown: usize,
}

impl Call {
    pub(super) fn new(call: &ToolCall, detail: Detail) -> Self {
        Self { name: fit(&call.name, 70), input: call.input.clone(), detail, ..Self::default() }
    }

    pub(super) fn is_slow(&self) -> bool {
        !self.is_delegated && !QUICK_TOOLS.contains(&self.name.as_str())
    }

    pub(super) fn delegate(&mut self, number: usize) {
        (self.name, self.is_delegated) = (format!("{} [{number}]", self.name), true);
    }

    pub(super) fn heading(&self) -> Line {
        let subject = self.clip(&self.subject(), self.name.len() + 10);
        Line::new(Style::ACCENT, "● ")
            .then(Style::BOLD, &self.name)
            .then(Style::PLAIN, &format!(" {subject}"))
    }

    /// For a status line.
    pub(super) fn activity(&self) -> String {
        let latest = self.latest().next_back();
        format!("{}: {}", self.name, fit(latest.map_or(&self.subject(), |line| line), columns()))
    }

    /// The heading and the latest output, for a part of the screen that is drawn again and again.
    pub(super) fn live(&self) -> Vec<Line> {
        let older = self.latest().count().saturating_sub(RECENT_LINES);
        let output = self.latest().skip(older).map(|line| self.body(Style::DIM, line));
        [self.heading()].into_iter().chain(output).collect()
    }

    fn latest(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.recent.iter().chain([&self.unfinished_line]).filter(|line| !line.trim().is_empty())
    }

    /// The lines to show now for a piece of live output.
    pub(super) fn output(&mut self, piece: &str) -> Vec<Line> {
        let mut lines = Vec::new();
        for part in self.sanitizer.push(piece).split_inclusive('\n') {
            let free = MAX_LINE_BYTES.saturating_sub(self.unfinished_line.len());
            self.unfinished_line.push_str(&part[..part.floor_char_boundary(free)]);
            if !part.ends_with('\n') {
                break;
            }
            let line = std::mem::take(&mut self.unfinished_line).trim_end().to_owned();
            let is_head = self.shown < HEAD_LINES && self.detail != Detail::Compact;
            if is_head {
                self.head.push(line.clone());
            }
            if is_head || self.detail == Detail::Full {
                lines.push(self.body(Style::DIM, &line));
                self.shown += 1;
            }
            if self.recent.len() == RECENT_LINES {
                self.recent.pop_front();
            }
            self.recent.push_back(line);
        }
        lines
    }

    /// What is still to be shown, taken from the stored result, since live output may have gaps.
    pub(super) fn finish(&mut self, result: &str, is_error: bool, at: Timestamp) -> Vec<Line> {
        let result = plain(result);
        let mut text: Vec<_> = result.lines().map(str::trim_end).collect();
        if !is_error && !self.is_slow() && self.detail != Detail::Full {
            return self.edit();
        }
        let exit =
            text.pop_if(|last| self.name == "exec" && last.starts_with('[') && last.ends_with(']'));
        text.pop_if(|last| *last == "[No output]");
        let is_known = self.head.iter().zip(&text).all(|(shown, line)| line.starts_with(shown));
        let shown = if is_known { self.shown.min(text.len()) } else { 0 };
        let style = if is_error && exit.is_none() { Style::WARN } else { Style::DIM };
        let mut lines = if is_error { Vec::new() } else { self.edit() };
        let kept = match self.detail {
            Detail::Compact => (1, RECENT_LINES),
            _ => (HEAD_LINES.saturating_sub(shown), TAIL_LINES),
        };
        lines.extend(self.excerpt(style, "", &text[shown..], kept));

        let outcome =
            exit.map_or(if is_error { "Failed" } else { "Done" }, |note| &note[1..note.len() - 1]);
        let time = self.started_at.map(|since| format!(" · {}", format::duration(at.since(since))));
        let style = if is_error { Style::WARN } else { Style::DIM };
        lines.push(
            Line::new(Style::DIM, "  └ ")
                .then(style, outcome)
                .then(Style::DIM, &time.unwrap_or_default()),
        );
        lines
    }

    /// The lines that an edit removed and added. Compact detail has one more at each end, and new files.
    fn edit(&self) -> Vec<Line> {
        let is_compact = self.detail == Detail::Compact;
        let side = |name: &str| self.input[name].as_str().unwrap_or_default().lines().collect();
        let (old, new): (Vec<_>, Vec<_>) = match self.name.as_str() {
            "edit_file" => (side("old"), side("new")),
            "write_file" if is_compact => {
                return self.excerpt(Style::GOOD, "+ ", &side("content"), (HEAD_LINES, 0));
            }
            _ => return Vec::new(),
        };
        let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let from_end = old[start..].iter().rev().zip(new[start..].iter().rev());
        let end = from_end.take_while(|(old, new)| old == new).count();
        let kept = if is_compact { (MAX_CHANGED_LINES, 0) } else { (0, TAIL_LINES) };
        let context = |line: Option<&&str>| {
            line.filter(|_| is_compact).map(|line| self.body(Style::DIM, &format!("  {line}")))
        };
        let mut lines = Vec::from_iter(context(old[..start].last()));
        lines.extend(self.excerpt(Style::REMOVED, "- ", &old[start..old.len() - end], kept));
        lines.extend(self.excerpt(Style::GOOD, "+ ", &new[start..new.len() - end], kept));
        lines.extend(context(old.get(old.len() - end)));
        lines
    }

    /// The first `kept.0` and last `kept.1` lines, or all of them in full detail.
    fn excerpt(&self, style: Style, mark: &str, text: &[&str], kept: (usize, usize)) -> Vec<Line> {
        let line = |text: &&str| self.body(style, &format!("{mark}{text}"));
        let (head, tail) = kept;
        if self.detail == Detail::Full || text.len() <= head + tail + 1 {
            return text.iter().map(line).collect();
        }
        let gap = self.body(Style::DIM, &format!("… {} lines", text.len() - head - tail));
        let (head, tail) = (&text[..head], &text[text.len() - tail..]);
        head.iter().map(line).chain([gap]).chain(tail.iter().map(line)).collect()
    }

    fn body(&self, style: Style, text: &str) -> Line {
        // A note such as a sandbox's reason for not starting is worth reading to its end.
        let text = if style == Style::WARN { fit(text, 1000) } else { self.clip(text, 11) };
        Line::new(Style::DIM, "  │ ").then(style, &text)
    }

    fn clip(&self, text: &str, margin: usize) -> String {
        match self.detail {
            Detail::Full => text.to_owned(),
            _ => fit(text, columns().saturating_sub(margin).max(20)),
        }
    }

    /// The part of the input that says most about the call.
    fn subject(&self) -> String {
        let fields = ["command", "pattern", "path", "task", "url", "id", "port", "js", "focus"];
        match fields.iter().find_map(|name| self.input.get(name)) {
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
            None if self.input.as_object().is_some_and(|input| input.is_empty()) => String::new(),
            None => self.input.to_string(),
        }
    }
}
