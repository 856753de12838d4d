//! The result of a call for the model: what happened, and what to do next.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::outline;
use super::plan::Request;
use super::report::{PageState, Report, TOO_LARGE, steps, value};
use crate::ToolOutput;
use crate::output::{CONTENT_BYTES, annotate};
use crate::text::{excerpt, readable};

/// With these, the notes fit beside the content.
const MAX_NOTES: usize = 4;
const MAX_DIALOGS: usize = 2;
const NOTE_BYTES: usize = 400;

const NO_PAGE: &str = "No page is open. Use browser_open.";
const STALE: &str = "That ref is not from a snapshot of the page as it is now, so nothing was done. Take a new \
                     browser_snapshot.";
const COOKIES: &str = "Cookies are kept. Use browser_open to go on.";

/// What to say when `agent-browser`'s error has one of these words.
const ADVICE: [(&[&str], &str); 10] = [
    (&["Unknown ref", "Stale ref", "run snapshot", "Could not locate"], STALE),
    (
        &["box model"],
        "That element is not visible. To choose from a dropdown, use browser_fill on its combobox.",
    ),
    (&["Element not found"], "No element matches that. Use a ref from browser_snapshot."),
    (
        &["waiting for load state"],
        "The page has not finished loading after 25 s. browser_snapshot shows what has arrived.",
    ),
    (&["dialog is blocking"], "A dialog was in the way, so nothing was done. Try again."),
    (
        &["ERR_CONNECTION_REFUSED"],
        "Nothing listens at that address. Start the server, or check the port.",
    ),
    (
        &[
            "ERR_TUNNEL_CONNECTION_FAILED",
            "ERR_PROXY",
            "ERR_INTERNET_DISCONNECTED",
            "ERR_NAME_NOT_RESOLVED",
        ],
        "That host cannot be reached from the sandbox.",
    ),
    (&["ERR_UNSAFE_PORT"], "Browsers refuse that port. Serve on another, such as 8000."),
    (&["ERR_ABORTED"], "That URL gave no page. If it is a file, it goes to ~/Downloads."),
    (
        &["target navigated", "context was destroyed"],
        "The page was replaced during this call. Take a new browser_snapshot.",
    ),
];

pub(super) fn describe_call(request: &Request, report: &Report, seconds: u64) -> ToolOutput {
    let dialogs = report.dialogs();
    let was_declined = matches!(request, Request::Click { .. })
        && dialogs.iter().any(|(kind, _)| *kind != "alert");
    let failure = script_failure(request, report, seconds);
    let (text, image, is_error) = match failure.map_or_else(|| outcome(request, report), Err) {
        Ok((text, image)) => (text, image, was_declined),
        Err(why) => (format!("Error: {why}"), None, true),
    };
    // A refusal by the proxy or a cap explains the rest, so it must not be crowded out.
    let (first, others) = report.output.notes.split_at(report.output.notes.len().min(1));
    let mut notes = first.to_vec();
    notes.extend(dialogs.iter().take(MAX_DIALOGS).map(|(kind, message)| dialog(kind, message)));
    notes.extend(downloads(report));
    notes.extend_from_slice(others);
    let more = notes.len().saturating_sub(MAX_NOTES) + dialogs.len().saturating_sub(MAX_DIALOGS);
    let more = (more > 0).then(|| format!("{more} more dialogs or notes are left out."));
    let notes = notes.iter().take(MAX_NOTES).map(|note| excerpt(note, NOTE_BYTES));
    let text = annotate(text, notes.chain(more));
    ToolOutput { is_error, images: image.into_iter().collect(), ..ToolOutput::new(text) }
}

fn dialog(kind: &str, message: &str) -> String {
    let message = excerpt(message, 150);
    let answer = match kind {
        "confirm" => "true",
        "prompt" => "'text'",
        _ => return format!("The page showed a dialog, now closed: {message:?}"),
    };
    format!(
        "The page asked {message:?} in a dialog, which was dismissed. To answer it, run \
         `window.{kind} = () => {answer}` with browser_eval, and repeat the step."
    )
}

fn downloads(report: &Report) -> Option<String> {
    let files = Vec::from_iter(report.lines("download")).join(", ");
    match report.line("downloads")?.parse().ok()? {
        0u64 => None,
        1 => Some(format!("Downloaded {files}")),
        total => Some(format!("Downloaded {total} files to ~/Downloads, among them {files}")),
    }
}

/// What kept the script from an answer.
fn script_failure(request: &Request, report: &Report, seconds: u64) -> Option<String> {
    let (output, was_on) = (report.output, |url| excerpt(url, 300));
    Some(if let Some(program) = report.line("missing") {
        format!(
            "This sandbox has no {}. Tell the user: it needs the setting `browser`, and an `image` \
             with a browser if it names one. `outboard doctor` checks a local sandbox.",
            excerpt(program, 20)
        )
    } else if let Some(reply) = report.line("unstarted") {
        let why = steps(reply).into_iter().find_map(|step| step.error);
        let why = why.unwrap_or_else(|| output.stderr.trim().to_owned());
        format!("The browser did not start. {}", excerpt(&why.replace('\n', " "), 600))
    } else if let Some(url) = report.line("slept") {
        format!("The sandbox slept, which closed the browser. It was on {}. {COOKIES}", was_on(url))
    } else if let Some(url) = report.line("closed") {
        format!("The browser crashed or was closed. It was on {}. {COOKIES}", was_on(url))
    } else if report.line("hung").is_some() {
        let caution = match request {
            Request::Click { .. } | Request::Fill { .. } | Request::Eval { .. } => {
                "This step may have taken effect, so check before you repeat it. "
            }
            _ => "",
        };
        format!(
            "The page did not answer in {seconds} s: it never loads, is stuck in a script or has \
             crashed. {caution}The browser was closed. {COOKIES}"
        )
    } else if output.interrupted || output.timed_out {
        "Interrupted before it finished. What it had done by then stays done.".to_owned()
    } else if output.stdout.dropped() > 0 {
        TOO_LARGE.to_owned()
    } else if report.action.is_empty() {
        format!("The browser gave no answer. {}", excerpt(output.stderr.trim(), 600))
    } else {
        return None;
    })
}

/// The result's text, and its image.
fn outcome(request: &Request, report: &Report) -> Result<(String, Option<Vec<u8>>), String> {
    let page = report.page();
    let error = report.action.iter().find_map(|step| step.error.as_deref());
    match (request, error) {
        (_, None) => {}
        // It has gone back all the same, so where it now is says more.
        (Request::Back, Some(error))
            if error.contains("navigat") || error.contains("outboard: left") => {}
        (Request::Wait { text: Some(text), ms }, Some(error)) if error.contains("timed out") => {
            let (text, advice) = (excerpt(text, 100), "browser_snapshot shows what it has.");
            return Err(format!("The page did not show {text:?} within {ms} ms. {advice}"));
        }
        (_, Some(error)) => return Err(explain(error)),
    }
    let is_refused = page.as_ref().is_some_and(|page| page.status >= 400);
    let is_blank = page.as_ref().is_some_and(|page| page.url == "about:blank");
    let at = page.as_ref().map_or_else(|| "a page that is still changing".to_owned(), describe);
    let moved = match &page {
        Some(page) if page.seen => String::new(),
        _ => format!(" Now on {at}. Take a new browser_snapshot."),
    };
    let field = |name| value(&report.action, name);
    let image = |base64: Option<&str>, name: String| {
        let file = base64.and_then(|text| BASE64_STANDARD.decode(text).ok());
        Ok((name, Some(file.ok_or("The browser gave no image. Try again.")?)))
    };
    let text = match request {
        Request::Open { .. } | Request::Reload if is_refused => {
            return Err(format!("The server refused {at}. browser_snapshot shows its page."));
        }
        Request::Open { .. } => format!("Opened {at}."),
        Request::Back if is_blank => return Err(format!("There was no earlier page. {NO_PAGE}")),
        Request::Back => format!("Went back to {at}."),
        Request::Reload | Request::Screenshot if is_blank => return Err(NO_PAGE.to_owned()),
        Request::Reload => format!("Reloaded {at}."),
        Request::Snapshot { offset } => {
            let outline = field("snapshot").as_str().unwrap_or_default();
            if is_blank && !outline.starts_with('-') {
                return Err(NO_PAGE.to_owned());
            }
            outline::page(format!("[Page: {at}]"), outline, *offset)?
        }
        Request::Click { reference } => format!("Clicked {reference}.{moved}"),
        Request::Fill { reference, .. } => format!("Filled {reference}.{moved}"),
        Request::GetText { .. } => element_text(
            field("text").as_str().unwrap_or_default(),
            field("result")["matches"].as_u64(),
        ),
        Request::Wait { text: Some(text), .. } => {
            format!("The page shows {:?}.", excerpt(text, 100))
        }
        Request::Wait { text: None, ms } => format!("Waited {ms} ms."),
        Request::Eval { .. } => {
            fitted(field("result")["text"].as_str(), field("result")["length"].as_u64())
        }
        Request::Screenshot => {
            let part = page.filter(|it| it.height > it.shown).map(|PageState { top, shown, height, .. }| {
                let bottom = top.saturating_add(shown);
                format!("It shows pixels {top} to {bottom} of the page's {height}. Scroll with browser_eval to see more.")
            });
            let name = format!("[Screenshot of {at}]");
            return image(report.line("screenshot"), annotate(name, part));
        }
        Request::ReadImage { url } => {
            let shrunk = field("result")["shrunk"].as_str().map(|sizes| {
                let sizes = excerpt(sizes, 60);
                format!("It was shrunk from {sizes} pixels. To see detail, draw a part on a canvas and read that.")
            });
            let name = format!("[Image {}]", excerpt(url, 200));
            return image(field("result")["base64"].as_str(), annotate(name, shrunk));
        }
    };
    Ok((text, None))
}

fn describe(page: &PageState) -> String {
    let mut text = excerpt(&page.url, 300);
    if !page.title.is_empty() {
        text += &format!(" {:?}", excerpt(&page.title, 200));
    }
    if page.status >= 400 {
        text += &format!(" (HTTP {})", page.status);
    }
    text + if page.loading { " (still loading)" } else { "" }
}

fn element_text(text: &str, matches: Option<u64>) -> String {
    let is_empty = text.trim().is_empty();
    let empty = is_empty
        .then(|| "The element has no text. browser_snapshot shows a field's value.".to_owned());
    let others = matches.filter(|matches| *matches > 1).map(|matches| {
        format!(
            "This is the first of {matches} elements that match. browser_eval can read them all."
        )
    });
    annotate(fitted(Some(text), None), empty.into_iter().chain(others))
}

/// The start of a text that is `length` characters long in the page.
fn fitted(text: Option<&str>, length: Option<u64>) -> String {
    let text = text.unwrap_or_default();
    let is_whole = length.is_none_or(|length| length <= text.encode_utf16().count() as u64);
    let length = length.unwrap_or_else(|| text.chars().count() as u64);
    let mut text = readable(text.as_bytes());
    if is_whole && text.len() <= CONTENT_BYTES {
        return text;
    }
    text.truncate(text.floor_char_boundary(CONTENT_BYTES));
    let shown = text.chars().count();
    let advice = "For the rest, slice it in browser_eval.";
    annotate(text, [format!("The first {shown} of {length} characters. {advice}")])
}

fn explain(error: &str) -> String {
    let thrown = error.strip_prefix("Evaluation error: ");
    if let Some(ours) = thrown.and_then(|it| it.strip_prefix("Error: outboard: ")?.lines().next()) {
        return excerpt(if ours == "stale" { STALE } else { ours }, NOTE_BYTES);
    }
    // What a script throws may have any words in it, and the stack is mostly our own.
    if let Some(thrown) = thrown {
        let message = thrown.split("\n    at ").next().unwrap_or_default();
        return format!("The script threw {}", excerpt(&message.replace('\n', " "), 1000));
    }
    let advice = ADVICE.iter().find(|(words, _)| words.iter().any(|word| error.contains(word)));
    advice.map_or_else(|| excerpt(&error.replace('\n', " "), 1000), |advice| advice.1.to_owned())
}
