//! What an error's body says, in whichever shape it comes.

use std::time::UNIX_EPOCH;

use outboard_text::parse_json;
use serde_json::Value;

use super::FailureKind;

pub(super) struct Report {
    /// The provider's words: one short line.
    pub(super) message: String,
    pub(super) wait_ms: Option<u64>,
    /// The status that the body names.
    status: Option<u16>,
    /// The whole error in lower case, codes included.
    haystack: String,
}

const MAX_BODY: usize = 64 << 10;
const MAX_MESSAGE: usize = 500;

impl Report {
    pub(super) fn from_body(body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&body[..body.len().min(MAX_BODY)]);
        let text = text.trim_start_matches('\u{feff}').trim();
        let json = text.lines().find_map(|line| line.strip_prefix("data:")).unwrap_or(text);
        match parse_json(json.as_bytes()) {
            Ok(json) => Self::from_json(&json),
            Err(_) if text.starts_with('<') => Self::from_json(&page_title(text).into()),
            Err(_) => Self::from_json(&text.into()),
        }
    }

    pub(super) fn from_json(body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let whole = error.to_string();
        let whole = &whole[..whole.floor_char_boundary(MAX_BODY)];
        let stated =
            [&error["message"], &body["message"], &body["Message"], &body["detail"], error]
                .into_iter()
                .find_map(Value::as_str);
        let mut message = stated.unwrap_or(whole).to_owned();
        // OpenRouter's own message is only "Provider returned error".
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        let mut details = error["details"].as_array().into_iter().flatten();
        let delay = details.find_map(|detail| detail["retryDelay"].as_str());
        let status = [&error["code"], &error["status"]]
            .into_iter()
            .find_map(|code| code.as_u64().or_else(|| code.as_str()?.parse().ok()));
        Self {
            message: one_line(&message),
            wait_ms: delay.and_then(|delay| milliseconds(delay.strip_suffix('s')?, 1000.0)),
            status: status.filter(|status| (400..600).contains(status)).map(|status| status as u16),
            haystack: whole.to_lowercase(),
        }
    }

    pub(super) fn mentions(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.haystack.contains(phrase))
    }

    pub(super) fn retry(&self) -> FailureKind {
        FailureKind::Transient { retry_after_ms: self.wait_ms }
    }

    /// The status that an error inside a stream would have had. The request was accepted, so an unknown one is the server's.
    pub(super) fn implied_status(&self) -> u16 {
        const KINDS: [(&[&str], u16); 6] = [
            (&["overloaded"], 529),
            (&["server_error", "api_error"], 500),
            (&["permission_error"], 403),
            (&["not_found_error", "model_not_found"], 404),
            (&["invalid_request", "invalid_prompt", "invalid_argument"], 400),
            (&["image", "data_residency", "_policy"], 400),
        ];
        self.status
            .or_else(|| KINDS.iter().find(|(names, _)| self.mentions(names)).map(|kind| kind.1))
            .unwrap_or(500)
    }

    pub(super) fn context_limit(&self) -> Option<u32> {
        const PREFIXES: [&str; 8] = [
            "\"n_ctx\":",
            "context length is ",
            "prompt length is ",
            "context size (",
            "tokens allowed (",
            "context length of ",
            "(tpm): limit ",
            " > ",
        ];
        PREFIXES.iter().find_map(|prefix| {
            let (_, rest) = self.haystack.split_once(prefix)?;
            let number = rest.split(|c: char| !c.is_ascii_digit() && c != ',').next()?;
            number.replace(',', "").parse().ok().filter(|&limit| limit > 0)
        })
    }
}

/// `retry-after-ms`, else `retry-after` in seconds or as a date.
pub(super) fn wait_in_headers(ms: Option<&str>, after: Option<&str>, now_ms: u64) -> Option<u64> {
    ms.and_then(|ms| milliseconds(ms, 1.0)).or_else(|| milliseconds(after?, 1000.0)).or_else(|| {
        let date = httpdate::parse_http_date(after?).ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some((date.as_secs() * 1000).saturating_sub(now_ms))
    })
}

fn milliseconds(number: &str, per_unit: f64) -> Option<u64> {
    let number: f64 = number.parse().ok()?;
    (number.is_finite() && number >= 0.0).then(|| (number * per_unit).round() as u64)
}

fn page_title(page: &str) -> String {
    let lower = page.to_ascii_lowercase();
    let start = ["<title>", "<h1>"].iter().find_map(|tag| Some(lower.find(tag)? + tag.len()));
    match start.and_then(|start| page[start..].split('<').next()) {
        Some(title) => format!("a web page titled \"{}\"", title.trim()),
        None => "a web page".into(),
    }
}

/// Cut between words, so that no part of a quoted key is left where its whole would have been found and removed.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::new();
    for word in
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty())
    {
        if line.len() + word.len() > MAX_MESSAGE {
            let kept =
                if line.is_empty() { &word[..word.floor_char_boundary(MAX_MESSAGE)] } else { "" };
            return format!("{line}{kept}…");
        }
        line.extend([word, " "]);
    }
    if line.is_empty() { "no explanation".into() } else { line.trim_end().into() }
}
