//! Keeps secrets out of what tools show, and keeps their mask from being written in their place.

use std::borrow::Cow;

use outboard_sandbox::unstable::{
    MASK, Secrets, find_secrets, find_secrets_if_awake, is_credential_file, known_secrets,
    may_have_masked, note_masking,
};
use outboard_sandbox::{LineRange, Result, Sandbox};
use serde_json::Value;

use crate::output::clip;
use crate::tool::Action;
use crate::toolbox::OnOutput;
use crate::{ToolOutput, paths};

const NOTE: &str = "[Secrets are shown as [redacted]. Files and programs have the real values.]";
const SAVED_NOTE: &str = "[The file has [redacted] as those very letters. If it stood for a secret where you \
    read it, copy that with a command instead.]";
/// More than any tool makes. Further ones are the sandbox's own text.
const MAX_CUTS: usize = 1024;

/// The secrets that a call might show or overwrite.
pub(crate) async fn secrets_before(
    sandbox: &Sandbox,
    action: Action,
    input: &Value,
) -> Result<Secrets> {
    match action {
        Action::WriteFile if !has_mask(input) => Ok(known_secrets(sandbox)),
        Action::Glob | Action::PortUrl | Action::ProcessList => Ok(known_secrets(sandbox)),
        Action::ProcessOutput | Action::ProcessInput | Action::ProcessStop | Action::Browser(_) => {
            find_secrets_if_awake(sandbox).await
        }
        _ => find_secrets(sandbox).await,
    }
}

/// A tool's result without secrets. It says so if there were any.
pub fn mask_result(secrets: &Secrets, text: String) -> String {
    mask_with_cuts(secrets, cuts(&text), text)
}

/// Like [`mask_result`], using what is known from the call's input.
pub(crate) async fn mask_output(
    sandbox: &Sandbox,
    action: Action,
    input: &Value,
    mut output: ToolOutput,
) -> ToolOutput {
    if matches!(action, Action::Exec | Action::Spawn | Action::Browser(_)) {
        // The command may have fetched secrets and printed them. Its result must not be lost to a failure here.
        let _ = find_secrets_if_awake(sandbox).await;
    }
    let (secrets, mut cuts) = (&known_secrets(sandbox), cuts(&output.text));
    // Output from an offset may start within a secret. Only then may its start be taken for the end of one.
    if action == Action::ProcessOutput && !input["offset"].is_null() {
        cuts.push(0);
    }
    output.text = mask_with_cuts(secrets, cuts, output.text);
    if output.text.contains(NOTE) {
        note_masking(sandbox);
    }
    let is_saved = matches!(action, Action::WriteFile | Action::EditFile) && !output.is_error;
    if is_saved && !secrets.is_empty() && has_mask(input) {
        output.text = format!("{}\n{SAVED_NOTE}", output.text);
    }
    output
}

fn mask_with_cuts(secrets: &Secrets, cuts: Vec<usize>, text: String) -> String {
    let Cow::Owned(masked) = secrets.mask_around_cuts(&text, &cuts) else { return text };
    // The last note, such as an exit code, stays last.
    clip(match masked.rsplit_once("\n[").filter(|(_, last)| is_note(last)) {
        Some((content, last)) => format!("{content}\n{NOTE}\n[{last}"),
        None => format!("{}\n{NOTE}", masked.strip_suffix('\n').unwrap_or(&masked)),
    })
}

fn is_note(after_bracket: &str) -> bool {
    after_bracket.starts_with(char::is_uppercase)
        && after_bracket.ends_with(']')
        && !after_bracket.contains('\n')
}

/// Where a result's content may have been cut: beside an ellipsis, and around a note of more output.
fn cuts(text: &str) -> Vec<usize> {
    let (mut cuts, mut at) = (Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        let is_cut =
            ["left out", "no longer kept", "process_output"].iter().any(|it| line.contains(it));
        if line.starts_with('[') && is_cut {
            cuts.extend([at.max(1) - 1, at + line.len()]);
        }
        at += line.len();
    }
    for (at, ellipsis) in text.match_indices('…') {
        cuts.extend([text[..at].trim_end_matches('[').len(), at + ellipsis.len()]);
    }
    cuts.truncate(MAX_CUTS);
    cuts
}

/// Masks live output, also where a secret arrives in two pieces.
pub(crate) fn mask_live(secrets: Secrets, show: OnOutput) -> OnOutput {
    let mut live = LiveOutput { secrets, show, held: String::new() };
    Box::new(move |text| live.push(text))
}

struct LiveOutput {
    secrets: Secrets,
    show: OnOutput,
    held: String,
}

impl LiveOutput {
    fn push(&mut self, text: &str) {
        self.held += text;
        let ready = self.held.len() - self.secrets.unfinished(self.held.as_bytes());
        if ready > 0 {
            (self.show)(&self.secrets.mask(self.held.drain(..ready).as_str()));
        }
    }
}

impl Drop for LiveOutput {
    fn drop(&mut self) {
        if !self.held.is_empty() && !std::thread::panicking() {
            (self.show)(&self.secrets.mask_around_cuts(&self.held, &[self.held.len()]));
        }
    }
}

/// Why a call that writes must not run, if it could put the mask where a secret belongs.
///
/// `path` is the one file that it changes. The mask is ordinary text in a file that has nothing to do with secrets.
pub async fn refuse_mask(
    sandbox: &Sandbox,
    secrets: &Secrets,
    input: &Value,
    path: Option<&str>,
) -> Option<String> {
    if secrets.is_empty() || !has_mask(input) {
        return None;
    }
    let advice = match path {
        Some(path) if !holds_secrets(sandbox, secrets, path).await => return None,
        Some(_) => {
            "Edit only the text beside it, leaving it out of the old and the new text, or append or copy with a command."
        }
        None if !may_have_masked(sandbox) => return None,
        None => {
            "Take the value from its variable or file instead, as in \"$NAME\". If you mean those very letters, \
             split or escape them."
        }
    };
    Some(format!(
        "{MASK} only hides a secret from you, and must not be written in its place. {advice}"
    ))
}

fn has_mask(input: &Value) -> bool {
    match input {
        Value::String(text) => text.contains(MASK),
        Value::Array(items) => items.iter().any(has_mask),
        Value::Object(fields) => fields.values().any(has_mask),
        _ => false,
    }
}

/// A file that cannot be read whole counts as holding some.
async fn holds_secrets(sandbox: &Sandbox, secrets: &Secrets, path: &str) -> bool {
    if is_credential_file(path.rsplit('/').next().unwrap_or(path)) {
        return true;
    }
    let Ok(path) = paths::expand(sandbox, path).await else { return true };
    let all = LineRange::new(1, u32::MAX).max_bytes(u32::MAX).max_line_bytes(u32::MAX);
    match sandbox.read_lines(path, all).await {
        Ok(file) => {
            file.more || file.lines.iter().any(|line| line.cut > 0 || secrets.are_in(&line.text))
        }
        Err(error) => !error.is_not_found(),
    }
}
