//! Walks the files in memory for `grep` and `glob`.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use outboard_guest::{
    protocol::{EntryKind, Found, Glob, Grep, Match},
    search::{LineSearch, PathSearch},
    text::decode,
};

use super::disk::{Disk, WORKSPACE, absolute};
use crate::{Error, Result};

pub(super) async fn grep(disk: &Disk, request: &Grep) -> Result<Found<Match>> {
    let start = request.path.as_deref().unwrap_or(WORKSPACE);
    let root = absolute(start);
    let mut search =
        LineSearch::new(request, &root, Path::new(WORKSPACE)).map_err(Error::from_guest)?;
    let files = if disk.stat(start).await?.kind == EntryKind::Directory {
        let mut files = walk(disk, &root).await?;
        files.retain(|(path, kind)| *kind == EntryKind::File && search.wants(path));
        files
    } else {
        vec![(root, EntryKind::File)]
    };
    for (path, _) in files {
        let Ok(content) = disk.files.read_file(&path).await else { continue };
        if !search.read(&path, &content[..]) {
            break;
        }
        tokio::task::yield_now().await;
    }
    Ok(search.finish())
}

pub(super) async fn glob(disk: &Disk, request: &Glob) -> Result<Found<String>> {
    let mut search = PathSearch::new(request, Path::new(WORKSPACE)).map_err(Error::from_guest)?;
    search.root = bashkit::normalize_path(&search.root);
    // A folder that is not there holds no matches.
    let paths = walk(disk, &search.root).await.unwrap_or_default();
    Ok(search.among(paths.into_iter().map(|(path, _)| path)))
}

/// All but folders beneath `start`, in order of name, without `.git` and what a `.gitignore` names.
async fn walk(disk: &Disk, start: &Path) -> Result<Vec<(PathBuf, EntryKind)>> {
    let mut rules = Vec::new();
    for folder in start.ancestors().skip(1) {
        rules.splice(..0, ignore_rules(disk, folder).await);
    }
    let (mut files, mut folders) = (Vec::new(), vec![start.to_owned()]);
    while let Some(folder) = folders.pop() {
        rules.retain(|rules| folder.starts_with(rules.path()));
        rules.extend(ignore_rules(disk, &folder).await);
        for entry in disk.list(&folder.to_string_lossy()).await? {
            let (path, is_folder) = (folder.join(&entry.name), entry.kind == EntryKind::Directory);
            let verdict = rules
                .iter()
                .rev()
                .map(|rules| rules.matched(&path, is_folder))
                .find(|it| !it.is_none());
            match entry.kind {
                _ if entry.name == ".git" || verdict.is_some_and(|verdict| verdict.is_ignore()) => {
                }
                EntryKind::Directory => folders.push(path),
                kind => files.push((path, kind)),
            }
        }
        tokio::task::yield_now().await;
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

async fn ignore_rules(disk: &Disk, folder: &Path) -> Option<Gitignore> {
    let content = disk.files.read_file(&folder.join(".gitignore")).await.ok()?;
    let mut rules = GitignoreBuilder::new(folder);
    for line in decode(&content).trim_start_matches('\u{feff}').lines() {
        // Git passes over a line that it cannot read.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok()
}
