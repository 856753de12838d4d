//! From a tool's input to commands for `agent-browser`.
//!
//! They travel as JSON, and a model's text is only ever in a place where no flag is looked for.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Action, FOLDER};
use crate::ToolOutput;
use crate::input::Input;
use crate::text::excerpt;

/// How long a page that has appeared may go on loading before a call returns.
const LOAD_MS: u64 = 3000;

/// A call whose input makes sense.
pub(crate) enum Request<'a> {
    Open { url: String },
    Snapshot { offset: u64 },
    Click { reference: &'a str },
    Fill { reference: &'a str, text: &'a str },
    GetText { element: &'a str },
    Wait { text: Option<&'a str>, ms: u64 },
    Back,
    Reload,
    Eval { js: &'a str },
    Screenshot,
    ReadImage { url: &'a str },
}

/// What is to be filled. `agent-browser` would report success on anything, and type elsewhere.
#[derive(Debug, PartialEq)]
pub(super) enum Target {
    Field,
    Dropdown,
    Other(&'static str),
}

/// The arguments and input of `call.sh`.
pub(super) struct Plan {
    pub seconds: u64,
    pub mode: &'static str,
    pub batches: String,
}

impl<'a> Request<'a> {
    pub(crate) fn new(action: Action, input: &Input<'a>) -> Result<Self, ToolOutput> {
        let reference = || {
            let given = excerpt(input.text("ref"), 60);
            let advice = "Use one that browser_snapshot shows, such as e2.";
            as_ref(input.text("ref"))
                .ok_or_else(|| ToolOutput::error(format!("Error: {given:?} is no ref. {advice}")))
        };
        Ok(match action {
            Action::Open => Self::Open { url: address(input.text("url"))? },
            Action::Snapshot => {
                Self::Snapshot { offset: input.integer("offset").unwrap_or(1).max(1) }
            }
            Action::Click => Self::Click { reference: reference()? },
            Action::Fill => Self::Fill { reference: reference()?, text: input.text("text") },
            Action::GetText => Self::GetText { element: input.text("ref") },
            Action::Wait => {
                let text = input.optional_text("text");
                let ms = input.integer("ms").filter(|ms| *ms > 0);
                Self::Wait { text, ms: ms.unwrap_or(if text.is_some() { 10_000 } else { 1000 }) }
            }
            Action::Back => Self::Back,
            Action::Reload => Self::Reload,
            Action::Eval => Self::Eval { js: input.text("js") },
            Action::Screenshot => Self::Screenshot,
            Action::ReadImage => Self::ReadImage { url: input.text("url").trim() },
        })
    }

    /// Whether it can lead to another page.
    pub(super) fn may_navigate(&self) -> bool {
        use Request::{Back, Click, Eval, Fill, Open, Reload};
        matches!(self, Open { .. } | Click { .. } | Fill { .. } | Back | Reload | Eval { .. })
    }
}

impl Plan {
    pub(super) fn new(
        request: &Request,
        target: Target,
        page_timeout: Duration,
    ) -> Result<Self, ToolOutput> {
        let mut seconds = page_timeout.as_secs().max(1);
        // The page's own time limits come first, since they leave the browser open.
        let script_ms = seconds * 1000 * 5 / 7;
        // After a link is followed, an old ref would hit whatever has the same name there.
        let on_ref = |command: Value| json!([in_page("requireSeen", json!([])), command]);
        let action = match request {
            Request::Open { url } => json!([["open", url]]),
            Request::Snapshot { .. } => json!([in_page("markSeen", json!([])), ["snapshot", "-c"]]),
            Request::Click { reference } => on_ref(json!(["click", format!("@{reference}")])),
            Request::Fill { reference, text } => {
                let command = match target {
                    Target::Field => "fill",
                    Target::Dropdown => "select",
                    Target::Other(role) => {
                        return Err(ToolOutput::error(format!(
                            "Error: {reference} has the role {role}, which takes no text. Use \
                             browser_click, or the ref of a textbox or a combobox."
                        )));
                    }
                };
                on_ref(json!([command, format!("@{reference}"), text]))
            }
            Request::GetText { element } => match as_ref(element) {
                Some(reference) => on_ref(json!(["get", "text", format!("@{reference}")])),
                None => {
                    json!([in_page("countMatches", json!([element])), ["get", "text", element]])
                }
            },
            Request::Wait { text, ms } => {
                seconds += ms.div_ceil(1000);
                let shows = |text| format!("document.body?.innerText.includes({})", json!(text));
                match text {
                    Some(text) => {
                        json!([["wait", "--fn", shows(text), "--timeout", ms.to_string()]])
                    }
                    None => json!([["wait", ms.to_string()]]),
                }
            }
            Request::Back => json!([in_page("leavePopup", json!([])), ["back"]]),
            Request::Reload => json!([["reload"]]),
            Request::Eval { js } => json!([in_page("evaluate", json!([js, script_ms]))]),
            Request::Screenshot => json!([["screenshot", format!("{FOLDER}/screenshot.png")]]),
            Request::ReadImage { url } => json!([in_page("fetchImage", json!([url, script_ms]))]),
        };

        // A window that a page opens has real dialogs. One of those blocks all else, so it goes first.
        let mut after = vec![json!(["dialog", "status"]), json!(["dialog", "dismiss"])];
        if request.may_navigate() {
            // Each of these fails if the page is replaced under it.
            after.extend([in_page("pause", json!([])), in_page("describe", json!([LOAD_MS]))]);
        }
        after.push(in_page("describe", json!([0])));
        after.extend([json!(["console"]), json!(["console", "--clear"])]);
        let elsewhere = json!([in_page("fetchImage", json!([null, script_ms]))]);
        let mode = match request {
            Request::Open { .. } | Request::ReadImage { .. } => "start",
            Request::Snapshot { .. } => "snapshot",
            _ => "other",
        };
        Ok(Self { seconds, mode, batches: format!("{action}\n{}\n{elsewhere}\n", json!(after)) })
    }
}

/// The command that calls a function of `in_page.js`.
fn in_page(function: &str, arguments: Value) -> Value {
    let functions = include_str!("in_page.js").trim_end().trim_end_matches(';');
    json!(["eval", format!("{functions}.{function}(...{arguments})")])
}

/// `e2`, from the ways in which models write it.
fn as_ref(text: &str) -> Option<&str> {
    let text = text.trim().trim_start_matches('@');
    let text = text.strip_prefix("[ref=").and_then(|it| it.strip_suffix(']')).unwrap_or(text);
    let text = text.strip_prefix("ref=").unwrap_or(text);
    let number = text.strip_prefix('e')?;
    ((1..12).contains(&number.len()) && number.bytes().all(|it| it.is_ascii_digit()))
        .then_some(text)
}

/// A URL with its scheme. `file:` and the browser's own pages would get round the rules for the file tools.
fn address(url: &str) -> Result<String, ToolOutput> {
    let url = url.trim();
    let (start, rest) = url.split_once(':').unwrap_or((url, "0"));
    let start = start.to_ascii_lowercase();
    if url == "about:blank" || url.contains(':') && matches!(&*start, "http" | "https" | "data") {
        return Ok(url.to_owned());
    }
    let host = start.split(['/', '?', '#']).next().unwrap_or_default();
    let port = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let is_host = host.starts_with(|it: char| it.is_alphanumeric()) && !host.contains(' ');
    if !is_host || host == start && port.parse::<u16>().is_err() {
        return Err(ToolOutput::error(format!(
            "Error: {:?} is no http or https URL. To see a file of the sandbox, serve its folder, \
             as with `python3 -m http.server`, and open it on localhost.",
            excerpt(url, 100)
        )));
    }
    let is_local = host.ends_with("localhost") || host.parse::<std::net::Ipv4Addr>().is_ok();
    Ok(format!("{}://{url}", if is_local { "http" } else { "https" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_get_a_scheme_and_only_the_web_s_are_taken() {
        for (given, opened) in [
            ("localhost:3000/a?b=c:d", "http://localhost:3000/a?b=c:d"),
            ("127.0.0.1:80", "http://127.0.0.1:80"),
            (" example.com/wiki/Help:Links", "https://example.com/wiki/Help:Links"),
            ("HTTP://example.com", "HTTP://example.com"),
        ] {
            assert_eq!(address(given).unwrap(), opened);
        }
        for given in [
            "file:///etc/passwd",
            "FILE:/a",
            "view-source:file:///a",
            "chrome://gpu",
            "javascript:1()",
            "--help",
            "/workspace/a.html",
            " ",
        ] {
            assert!(address(given).is_err(), "{given}");
        }
    }

    #[test]
    fn refs_are_taken_as_a_snapshot_shows_them() {
        assert_eq!(["e2", "@e2", "ref=e2", "[ref=e2]"].map(as_ref), [Some("e2"); 4]);
        assert_eq!(["e", "em", "2", "--help", "e2 e3"].map(as_ref), [None; 5]);
    }
}
