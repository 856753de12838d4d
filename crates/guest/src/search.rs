//! What a search matches and reports, whatever holds the files.

use std::io::Read;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::overrides::OverrideBuilder;

use crate::protocol::{Fault, Found, Glob, Grep, MAX_FOUND_BYTES, MAX_FOUND_ITEMS, Match};
use crate::text::{as_utf8, decode, whole_characters};

/// How much of a matching line is shown.
const SHOWN_BYTES: usize = 400;
const MAX_LINE_BYTES: usize = 32 << 20;

/// Finds matching lines in the files that it is given.
pub struct LineSearch<'a> {
    workspace: &'a Path,
    matcher: RegexMatcher,
    wanted: Box<dyn Fn(&Path) -> bool + Send>,
    searcher: Searcher,
    results: Results<Match>,
}

impl<'a> LineSearch<'a> {
    /// `root` is the file or folder searched.
    pub fn new(request: &Grep, root: &Path, workspace: &'a Path) -> Result<Self, Fault> {
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .size_limit(10 << 20)
            .dfa_size_limit(10 << 20)
            .build(&request.pattern)
            .map_err(|error| {
                Fault::invalid(format!(
                    "`pattern` is not a regular expression for one line: {error}"
                ))
            })?;
        let wanted = Box::new(file_filter(
            request.glob.as_deref().filter(|glob| !glob.is_empty()),
            [root, workspace],
        )?);
        let searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_LINE_BYTES))
            .build();
        Ok(Self { workspace, matcher, wanted, searcher, results: Results::new(request.limit) })
    }

    /// Whether the request's glob lets this file in.
    pub fn wants(&self, path: &Path) -> bool {
        (self.wanted)(path)
    }

    /// Searches one file. False once there is no room for more matches.
    pub fn read(&mut self, path: &Path, content: impl Read) -> bool {
        let sink = sinks::Bytes(|line, bytes| {
            let at = self.matcher.find(bytes).ok().flatten().map_or(0, |found| found.start());
            let found = Match { path: shown(self.workspace, path), line, text: excerpt(bytes, at) };
            Ok(self.results.add(found.path.len() + found.text.len(), found))
        });
        let failed = self.searcher.search_reader(&self.matcher, as_utf8(content), sink).is_err();
        self.results.found.truncated |= failed;
        !self.results.is_full
    }

    /// The matches.
    pub fn finish(self) -> Found<Match> {
        self.results.found
    }
}

/// People write a glob from the folder searched as often as from the workspace, so either works.
fn file_filter(
    glob: Option<&str>,
    bases: [&Path; 2],
) -> Result<impl Fn(&Path) -> bool + Send + use<>, Fault> {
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

/// Picks the paths that match a glob.
pub struct PathSearch<'a> {
    /// The folder to walk.
    pub root: PathBuf,
    /// How deep a match can lie beneath it.
    pub depth: Option<usize>,
    workspace: &'a Path,
    glob: GlobSet,
    limit: u32,
}

impl<'a> PathSearch<'a> {
    /// Fails if the pattern is not a glob.
    pub fn new(request: &Glob, workspace: &'a Path) -> Result<Self, Fault> {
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
        Ok(Self { root: workspace.join(folder), depth, workspace, glob, limit: request.limit })
    }

    /// The matches among paths beneath `root`.
    pub fn among(&self, paths: impl IntoIterator<Item = PathBuf>) -> Found<String> {
        let mut results = Results::new(self.limit);
        for path in paths {
            if path.strip_prefix(&self.root).is_ok_and(|relative| self.glob.is_match(relative)) {
                let path = shown(self.workspace, &path);
                if !results.add(path.len(), path) {
                    break;
                }
            }
        }
        results.found
    }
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
pub struct Results<T> {
    /// What has been gathered.
    pub found: Found<T>,
    limit: usize,
    bytes: usize,
    is_full: bool,
}

impl<T> Results<T> {
    /// Holds at most `limit` items.
    pub fn new(limit: u32) -> Self {
        let found = Found { items: Vec::new(), truncated: false };
        Self { found, limit: (limit as usize).min(MAX_FOUND_ITEMS), bytes: 0, is_full: false }
    }

    /// False if there was no room.
    pub fn add(&mut self, bytes: usize, item: T) -> bool {
        self.bytes += bytes;
        self.is_full = self.found.items.len() == self.limit || self.bytes > MAX_FOUND_BYTES;
        self.found.truncated |= self.is_full;
        self.found.items.extend((!self.is_full).then_some(item));
        !self.is_full
    }
}
