//! What `call.sh` printed. The sandbox may have printed anything, so whatever is malformed counts as missing.

use outboard_sandbox::ExecOutput;
use outboard_text::{measure_json, parse_json};
use serde::Deserialize;
use serde_json::Value;

/// The prefix of the console message with which `every_page.js` reports a dialog.
const DIALOG: &str = "outboard-dialog ";

/// Parsed, a value takes many times its text, so a reply is bounded by their number too.
const MAX_VALUES: usize = 300_000;
pub(super) const TOO_LARGE: &str =
    "The page's answer is too large. Ask for a part of it with browser_eval.";

pub(super) struct Report<'a> {
    pub output: &'a ExecOutput,
    lines: Vec<(&'a str, &'a str)>,
    pub action: Vec<Step>,
    after: Vec<Step>,
}

/// The outcome of one command in a batch.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Step {
    pub error: Option<String>,
    result: Value,
}

/// The page that the browser shows.
#[derive(Deserialize)]
pub(super) struct PageState {
    pub url: String,
    pub title: String,
    /// 0 if unknown.
    pub status: u16,
    pub loading: bool,
    /// Whether the last snapshot was of this page.
    pub seen: bool,
    /// In pixels: where the visible part starts, its height, and that of the whole page.
    pub top: u64,
    pub shown: u64,
    pub height: u64,
}

impl<'a> Report<'a> {
    pub(super) fn read(output: &'a ExecOutput) -> Self {
        let lines = output.stdout.lines().take(100);
        let lines = lines.map(|line| line.split_once(' ').unwrap_or((line, ""))).collect();
        let mut report = Self { output, lines, action: Vec::new(), after: Vec::new() };
        [report.action, report.after] =
            ["action", "after"].map(|name| report.line(name).map(steps).unwrap_or_default());
        report
    }

    pub(super) fn line(&self, name: &str) -> Option<&'a str> {
        self.lines(name).next()
    }

    pub(super) fn lines(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().filter(move |line| line.0 == name).map(|line| line.1)
    }

    pub(super) fn page(&self) -> Option<PageState> {
        self.after.iter().rev().find_map(|step| PageState::deserialize(&step.result["result"]).ok())
    }

    /// The type and message of each dialog that was answered since the last call.
    pub(super) fn dialogs(&self) -> Vec<(&str, &str)> {
        let open = self.after.first().map(|step| &step.result);
        let open = open.and_then(|it| it["type"].as_str().zip(it["message"].as_str()));
        let logged = value(&self.after, "messages").as_array().into_iter().flatten();
        let logged =
            logged.filter_map(|it| it["text"].as_str()?.strip_prefix(DIALOG)?.split_once(' '));
        open.into_iter().chain(logged).collect()
    }
}

/// A failure before the batch begins is one object.
pub(super) fn steps(reply: &str) -> Vec<Step> {
    let reply = reply.as_bytes();
    if measure_json(reply).values > MAX_VALUES {
        return vec![Step { error: Some(TOO_LARGE.into()), ..Step::default() }];
    }
    let one = |_| parse_json(reply).map(|step| vec![step]);
    parse_json(reply).or_else(one).unwrap_or_default()
}

/// This field of the last result that has it.
pub(super) fn value<'a>(steps: &'a [Step], field: &str) -> &'a Value {
    steps.iter().rev().find_map(|step| step.result.get(field)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_of_very_many_values_is_refused_but_not_a_long_text() {
        let many = "0,".repeat(MAX_VALUES);
        let error = |result: String| steps(&format!(r#"[{{"result":{result}}}]"#)).remove(0).error;
        assert!(error(format!(r#"["\\",{many}0]"#)).unwrap().contains("too large"));
        assert_eq!(error(format!(r#""\"{many}""#)), None);
    }
}
