//! Paths as models write them.

use outboard_sandbox::{Result, Sandbox};

/// Puts the home folder in place of a first part that a shell would take for it.
pub(crate) async fn expand(sandbox: &Sandbox, path: &str) -> Result<String> {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    Ok(match first {
        "~" | "$HOME" | "${HOME}" => sandbox.home().await? + rest,
        _ => path.to_owned(),
    })
}

/// A file beside a missing one whose name is nearly the same, as with another case or another kind of space.
pub(crate) async fn nearest(sandbox: &Sandbox, path: &str) -> Option<String> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let name = Some(name).filter(|name| name.len() <= 255)?.to_lowercase();
    let listing = sandbox.list_dir(if folder.is_empty() { "." } else { folder }).await.ok()?;
    let names =
        listing.items.iter().map(|entry| &entry.name).filter(|it| it.len() <= 255).take(2000);
    let scored = names.map(|it| (strsim::normalized_levenshtein(&name, &it.to_lowercase()), it));
    let (_, best) = scored.filter(|(score, _)| *score >= 0.8).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("{folder}{best}")).filter(|best| best != path)
}
