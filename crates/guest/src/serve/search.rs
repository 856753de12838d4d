//! Finding files by content and by name.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::overrides::OverrideBuilder;

use super::walk::walk;
use super::worker::Patience;
use super::{Guest, files};
use crate::mux::Stream;
use crate::protocol::{Fault, Found, Glob, Grep, MAX_FOUND_BYTES, MAX_FOUND_ITEMS, Match, Reply};
use crate::text::{decode, whole_characters};

/// How much of a matching line is shown.
const SHOWN_BYTES: usize = 400;
const MAX_LINE_BYTES: usize = 32 << 20;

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
    let matcher = RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .size_limit(10 << 20)
        .dfa_size_limit(10 << 20)
        .build(&request.pattern)
        .map_err(|error| {
            Fault::invalid(format!("`pattern` is not a regular expression for one line: {error}"))
        })?;
    let wanted =
        file_filter(request.glob.as_deref().filter(|glob| !glob.is_empty()), [&root, workspace])?;
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_LINE_BYTES))
        .build();

    let mut results = Results::new(request.limit);
    for (path, _) in
        walk(&root, None, patience).filter(|(path, is_file)| !is_folder || *is_file && wanted(path))
    {
        let Ok((file, _)) = files::open(&path) else { continue };
        let sink = sinks::Bytes(|line, bytes| {
            let at = matcher.find(bytes).ok().flatten().map_or(0, |found| found.start());
            let found = Match { path: shown(workspace, &path), line, text: excerpt(bytes, at) };
            Ok(results.add(found.path.len() + found.text.len(), found))
        });
        let failed = searcher.search_reader(&matcher, patience.limit(file), sink).is_err();
        if results.is_full {
            break;
        }
        results.found.truncated |= failed;
    }
    results.found.truncated |= patience.is_over();
    Ok(results.found)
}

/// People write a glob from the folder searched as often as from the workspace, so either works.
fn file_filter(
    glob: Option<&str>,
    bases: [&Path; 2],
) -> Result<impl Fn(&Path) -> bool + use<>, Fault> {
    let excludes = glob.is_some_and(|glob| glob.starts_with('!'));
    let mut filters = Vec::new();
    for (glob, base) in
        glob.into_iter().flat_map(|glob| bases.map(|base| (glob.trim_start_matches("./"), base)))
    {
        let base: PathBuf = base.components().collect();
        let filter = OverrideBuilder::new(&base).add(glob).and_then(|builder| builder.build());
        filters.push((
            base,
            filter.map_err(|error| Fault::invalid(format!("`glob` is not valid: {error}")))?,
        ));
    }
    Ok(move |path: &Path| {
        let matches = |(base, filter): &(PathBuf, ignore::overrides::Override)| {
            let Ok(relative) = path.strip_prefix(base) else { return false };
            match excludes {
                true => relative
                    .ancestors()
                    .any(|part| filter.matched(part, part != relative).is_ignore()),
                false => filter.matched(relative, false).is_whitelist(),
            }
        };
        filters.is_empty() || filters.iter().any(matches) != excludes
    })
}

fn find_paths(
    workspace: &Path,
    request: &Glob,
    patience: &Patience,
) -> Result<Found<String>, Fault> {
    // The walk starts at the folder that the pattern spells out, even an ignored one or one outside the workspace.
    let pattern = request.pattern.as_str();
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
    let rest = match rest {
        "" => "**".to_owned(),
        _ if pattern.contains('/') => rest.to_owned(),
        _ => format!("**/{rest}"),
    };
    let glob = GlobBuilder::new(&rest).literal_separator(true).build();
    let glob = glob.and_then(|glob| globset::GlobSetBuilder::new().add(glob).build());
    let glob = glob.map_err(|error| {
        Fault::invalid(format!("`pattern` is not a valid glob: {}", error.kind()))
    })?;
    let depth = (!rest.contains("**")).then(|| rest.split('/').count());

    let root = workspace.join(folder);
    let mut results = Results::new(request.limit);
    for (path, _) in walk(&root, depth, patience) {
        if path.strip_prefix(&root).is_ok_and(|relative| glob.is_match(relative)) {
            let path = shown(workspace, &path);
            if !results.add(path.len(), path) {
                break;
            }
        }
    }
    results.found.truncated |= patience.is_over();
    Ok(results.found)
}

fn shown(workspace: &Path, path: &Path) -> String {
    path.strip_prefix(workspace).unwrap_or(path).display().to_string()
}

fn excerpt(line: &[u8], at: usize) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if line.len() <= SHOWN_BYTES {
        return decode(line).into_owned();
    }
    let start =
        whole_characters(&line[..at.saturating_sub(SHOWN_BYTES / 4).min(line.len() - SHOWN_BYTES)])
            .len();
    let part = if line.len() - start > SHOWN_BYTES + 3 {
        whole_characters(&line[start..][..SHOWN_BYTES])
    } else {
        &line[start..]
    };
    let gap = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", gap(start > 0), decode(part), gap(start + part.len() < line.len()))
}

/// Gathers items up to a limit of number and of size.
pub(super) struct Results<T> {
    pub(super) found: Found<T>,
    limit: usize,
    bytes: usize,
    is_full: bool,
}

impl<T> Results<T> {
    pub(super) fn new(limit: u32) -> Self {
        let found = Found { items: Vec::new(), truncated: false };
        Self { found, limit: (limit as usize).min(MAX_FOUND_ITEMS), bytes: 0, is_full: false }
    }

    /// False if there was no room.
    pub(super) fn add(&mut self, bytes: usize, item: T) -> bool {
        self.bytes += bytes;
        self.is_full = self.found.items.len() == self.limit || self.bytes > MAX_FOUND_BYTES;
        self.found.truncated |= self.is_full;
        self.found.items.extend((!self.is_full).then_some(item));
        !self.is_full
    }
}
