//! Keeps a push from linking to a commit that nobody else can fetch.

use std::collections::{BTreeMap, BTreeSet};

use outboard_api::unstable::printable;

use super::Incoming;
use crate::access::{Access, resolve};
use crate::git::Git;
use crate::report::listed;
use crate::submodules;
use crate::{Error, Result};

const LINKS_LIMIT: usize = 200;

/// Each gitlink that a new commit sets must be one of the start's, or be found at its submodule's URL.
pub(super) async fn check(incoming: &Incoming<'_>) -> Result<()> {
    let Incoming { access, quarantine, start, .. } = *incoming;
    let commits = Git::new(quarantine, "rev-list").args(incoming.range()).text().await?;
    let git = Git::new(quarantine, "diff-tree --stdin -r -m -z --root --ignore-submodules=none");
    let records = git.input(&format!("{commits}\n"))?.records().await?;
    // A commit's id is followed by a line of modes and ids, then a path, for each of its changes.
    let (mut links, mut commit, mut records) = (BTreeMap::new(), "", records.iter());
    while let Some(record) = records.next() {
        if !record.starts_with(':') {
            commit = record.trim();
        } else if let (Some(path), [_, "160000", _, target, _]) =
            (records.next(), &record.split(' ').collect::<Vec<_>>()[..])
        {
            links.entry((path.as_str(), *target)).or_insert(commit);
        }
    }
    if links.is_empty() {
        return Ok(());
    }
    let mut at_start = Vec::new();
    if !start.is_empty() {
        let pinned = submodules::gitlinks(quarantine, start).await?;
        let pinned = BTreeSet::from_iter(pinned.iter().map(|(commit, _)| commit.as_str()));
        links.retain(|(_, target), _| !pinned.contains(target));
        at_start = submodules::declared(quarantine, start).await?;
    }
    if links.len() > LINKS_LIMIT {
        let why = format!("the commits move submodules more than {LINKS_LIMIT} times");
        return Err(Error::Incomplete(why));
    }
    for ((path, target), commit) in links {
        let declared = submodules::declared(quarantine, commit).await?;
        let (name, short) = (listed(&[path], 0), commit.get(..12).unwrap_or(commit));
        let Some(submodule) = declared.iter().find(|it| it.path == path) else {
            return Err(Error::Incomplete(format!(
                "commit {short} has the repository {name} as a link, without its files; have the agent delete that \
                 repository's `.git` and redo the commit with the files"
            )));
        };
        let is_known = at_start.iter().any(|known| known.url == submodule.url);
        if let Err(reason) = find(access, &submodule.url, is_known, target).await {
            return Err(Error::Incomplete(format!(
                "commit {short} moves the submodule {name} to a commit that cannot be fetched ({}); have the agent \
                 redo the commit without that",
                printable(&reason)
            )));
        }
    }
    Ok(())
}

/// A URL that `is_known` from the start was not written by the agent.
async fn find(access: &Access<'_>, url: &str, is_known: bool, commit: &str) -> Result<(), String> {
    let url = resolve(access.root, url)?;
    let remote =
        if is_known { access.follow(&url).await? } else { access.follow_as_agent(&url).await? };
    submodules::fetch(access.mirrors, &remote, commit).await.map(drop)
}
