//! What `.gitmodules` says, and fetching a submodule's commit.

use std::path::Path;

use crate::advertised::Revision;
use crate::git::Git;
use crate::mirror::Mirror;
use crate::remote::Remote;
use crate::{Error, Result};

/// One section of `.gitmodules`. No other key of it is ever used.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Submodule {
    pub(crate) name: String,
    pub(crate) path: String,
    pub(crate) url: String,
    /// It has `update = none`.
    pub(crate) is_skipped: bool,
}

/// The submodules that a commit declares. A file that git cannot parse declares none.
pub(crate) async fn declared(git_dir: &Path, commit: &str) -> Result<Vec<Submodule>> {
    let mut found = std::collections::BTreeMap::<String, Submodule>::new();
    for (key, value) in config_in_commit(git_dir, commit, ".gitmodules").await? {
        let Some((name, key)) = key.strip_prefix("submodule.").and_then(|it| it.rsplit_once('.'))
        else {
            continue;
        };
        let submodule = found.entry(name.to_owned()).or_default();
        submodule.name = name.to_owned();
        match key {
            "path" => submodule.path = value.trim_end_matches('/').to_owned(),
            "url" => submodule.url = value,
            "update" => submodule.is_skipped = value == "none",
            _ => {}
        }
    }
    Ok(found.into_values().collect())
}

/// The commit and the path of each gitlink in a commit.
pub(crate) async fn gitlinks(git_dir: &Path, commit: &str) -> Result<Vec<(String, String)>> {
    let entries = Git::new(git_dir, "ls-tree -r -d -z").args([commit]).records().await?;
    let links = entries.iter().filter_map(|it| it.strip_prefix("160000 commit ")?.split_once('\t'));
    Ok(links.map(|(commit, path)| (commit.to_owned(), path.to_owned())).collect())
}

/// The keys and values of a file in git's own format.
pub(crate) async fn config_in_commit(
    git_dir: &Path,
    commit: &str,
    file: &str,
) -> Result<Vec<(String, String)>> {
    let git = Git::new(git_dir, "config -z --no-includes --list --blob");
    Ok(git.args([format!("{commit}:{file}")]).finish().await?.settings())
}

/// The mirror of `remote`, with the commit in it. The repository is always asked, as it is for `repo.url`.
pub(crate) async fn fetch(mirrors: &Path, remote: &Remote, commit: &str) -> Result<Mirror, String> {
    let mirror = Mirror::new(mirrors, &remote.url);
    let pinned =
        async { mirror.pin(remote, &Revision::resolve(remote, Some(commit)).await?).await };
    let url = &remote.url;
    match (pinned.await, remote.refusal()) {
        (Ok(Some(pinned)), _) if pinned == commit => Ok(mirror),
        (Err(_), Some(refusal)) => Err(refusal),
        (Ok(_) | Err(Error::UnknownRef { .. }), _) => Err(format!("{url} has no commit {commit}")),
        (Err(Error::Unreachable { detail, .. }), _) => Err(format!("cannot reach {url}: {detail}")),
        (Err(Error::Denied { .. }), _) if remote.login.is_none() && remote.http_url().is_some() => {
            Err(format!(
                "{url} wants a login, and `repo.token` goes only to the host in `repo.url`"
            ))
        }
        (Err(error), _) => Err(error.to_string()),
    }
}
