//! Finding files on the disk, by content and by name.

use std::path::Path;

use super::walk::walk;
use super::worker::Patience;
use super::{Guest, files};
use crate::mux::Stream;
use crate::protocol::{Fault, Found, Glob, Grep, Match, Reply};
use crate::search::{LineSearch, PathSearch};

pub(super) async fn grep(guest: &Guest, request: Grep, caller: Stream) -> Result<Reply, Fault> {
    let workspace = guest.workspace.clone();
    guest
        .search_worker
        .run(move || find_lines(&workspace, &request, &Patience::new(caller)).map(Reply::Matches))
        .await
}

pub(super) async fn glob(guest: &Guest, request: Glob, caller: Stream) -> Result<Reply, Fault> {
    let workspace = guest.workspace.clone();
    guest
        .search_worker
        .run(move || find_paths(&workspace, &request, &Patience::new(caller)).map(Reply::Paths))
        .await
}

fn find_lines(
    workspace: &Path,
    request: &Grep,
    patience: &Patience,
) -> Result<Found<Match>, Fault> {
    let path = request.path.as_deref().unwrap_or(".");
    let root = workspace.join(path);
    let is_folder = root.is_dir();
    if !is_folder {
        files::open(&root).map_err(|error| Fault::io("search", path, &error))?;
    }
    let mut search = LineSearch::new(request, &root, workspace)?;
    for (path, is_file) in walk(&root, None, patience) {
        if is_folder && !(is_file && search.wants(&path)) {
            continue;
        }
        let Ok((file, _)) = files::open(&path) else { continue };
        if !search.read(&path, patience.limit(file)) {
            break;
        }
    }
    let mut found = search.finish();
    found.truncated |= patience.is_over();
    Ok(found)
}

fn find_paths(
    workspace: &Path,
    request: &Glob,
    patience: &Patience,
) -> Result<Found<String>, Fault> {
    let search = PathSearch::new(request, workspace)?;
    let mut found = search.among(walk(&search.root, search.depth, patience).map(|(path, _)| path));
    found.truncated |= patience.is_over();
    Ok(found)
}
