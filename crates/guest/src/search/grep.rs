use std::io::{self, BufRead, Read, Seek};
use std::path::{Path, PathBuf};

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, sinks};
use outboard_text::TextReader;
use unicode_normalization::UnicodeNormalization;

use super::pattern::{Pattern, names_git, split_folder};
use super::walk::{Item, walk};
use super::{FileSystem, Results, display_path, search_root};
use crate::protocol::{EntryKind, Fault, Found, Grep, Match, SkipReason};
use crate::text::whole_characters;

/// How much of a matching line is shown.
const SHOWN_BYTES: usize = 400;
const MAX_LINE_BYTES: usize = 32 << 20;
/// Larger binary files are searched only when they are named, or they would use up the time.
const MAX_BINARY_BYTES: u64 = 8 << 20;
/// How PDF, zip (and so Word and Excel), gzip, bzip2, xz and zstd files start.
const COMPRESSED: [&[u8]; 6] =
    [b"%PDF-", b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];

/// Finds the lines that match, in a file or beneath a folder.
pub fn grep(files: &impl FileSystem, request: &Grep) -> Result<Found<Match>, Fault> {
    let glob = request.glob.as_deref().filter(|glob| !glob.is_empty());
    let path = request.path.as_deref().or_else(|| folder_outside(files, glob?)).unwrap_or(".");
    let failed = |error| Fault::io("search", path, &error);
    let root = search_root(files, path);
    let mut search = LineSearch::new(&request.pattern, request.limit)?;
    if files.kind(&root).map_err(failed)? != EntryKind::Directory {
        search.file(files, &root, Ok(files.open(&root).map_err(failed)?), true);
        return Ok(search.results.finish(files));
    }

    let filter = glob.map(|glob| Filter::new(glob, &root, files.workspace())).transpose()?;
    let mut any_wanted = false;
    let enters_git = glob.is_some_and(names_git);
    for Item { path, kind, skipped, .. } in walk(files, &root, usize::MAX, enters_git) {
        let is_folder = kind == EntryKind::Directory;
        let is_wanted = filter.as_ref().is_none_or(|it| it.wants(&path, is_folder));
        if kind == EntryKind::Other || !is_wanted {
            continue;
        }
        any_wanted |= !is_folder;
        match skipped {
            Some(reason) => search.results.skip(reason, display_path(files, &path, kind)),
            None if is_folder => {}
            None => search.file(files, &path, files.open(&path), false),
        }
        if search.results.found.truncated {
            break;
        }
    }
    if filter.is_some() && !any_wanted && !files.should_stop() {
        search.results.skip(SkipReason::Filtered, display_path(files, &root, EntryKind::Directory));
    }
    Ok(search.results.finish(files))
}

/// The folder that an absolute glob starts with, if there is one and a walk of the workspace would miss it.
fn folder_outside<'a>(files: &impl FileSystem, glob: &'a str) -> Option<&'a str> {
    let (folder, _) = split_folder(glob);
    let (path, workspace) = (Path::new(folder), files.workspace());
    let is_outside = !path.starts_with(workspace) && !workspace.starts_with(path);
    // `/lib/*` may also mean the workspace's `lib`.
    let is_also_inside = || files.kind(&workspace.join(&folder[1..])).is_ok();
    (path.is_absolute() && is_outside && files.kind(path).is_ok() && !is_also_inside())
        .then_some(folder)
}

pub(crate) struct LineSearch {
    matcher: RegexMatcher,
    searcher: Searcher,
    pub results: Results<Match>,
}

impl LineSearch {
    pub(crate) fn new(pattern: &str, limit: u32) -> Result<Self, Fault> {
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).crlf(true).size_limit(10 << 20).dfa_size_limit(10 << 20);
        let matcher =
            builder.build(&with_either_accent(pattern)).or_else(|_| builder.build(pattern));
        let matcher = matcher.map_err(|error| {
            Fault::invalid(format!("`pattern` is not a regular expression for one line: {error}"))
        })?;
        let searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .bom_sniffing(false)
            .heap_limit(Some(MAX_LINE_BYTES))
            .build();
        Ok(Self { matcher, searcher, results: Results::new(limit) })
    }

    /// The lines of a binary file are shown only if it is the one that was asked for. Otherwise it is only named.
    fn file(
        &mut self,
        files: &impl FileSystem,
        path: &Path,
        opened: io::Result<(impl Read + Seek, u64)>,
        is_asked_for: bool,
    ) {
        let name = display_path(files, path, EntryKind::File);
        let outcome = opened.and_then(|(file, size)| {
            let mut text = TextReader::new(file)?;
            let is_compressed = text.is_binary() && {
                let head = text.fill_buf()?;
                COMPRESSED.iter().any(|start| head.starts_with(start))
            };
            if is_asked_for || !text.is_binary() {
                self.read(&name, text)?;
            } else if size > MAX_BINARY_BYTES {
                return Ok(Some(SkipReason::TooLarge));
            } else if self.has_match(text)? {
                return Ok(Some(SkipReason::BinaryMatch));
            }
            Ok(is_compressed.then_some(SkipReason::Compressed))
        });
        let skipped = outcome.unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::TimedOut => None,
            // The searcher's own error, for a line that is too long.
            io::ErrorKind::Other => Some(SkipReason::TooLarge),
            _ => Some(SkipReason::Unreadable),
        });
        if let Some(reason) = skipped {
            self.results.skip(reason, name);
        }
    }

    pub(crate) fn read(
        &mut self,
        name: &str,
        mut text: TextReader<impl Read + Seek>,
    ) -> io::Result<()> {
        let before = self.results.found.items.len();
        let sink = sinks::Bytes(|line, bytes| {
            let at = self.matcher.find(bytes).ok().flatten().map_or(0, |found| found.start());
            let found = Match { path: name.into(), line, text: excerpt(bytes, at), encoding: None };
            Ok(self.results.add(found.path.len() + found.text.len(), found))
        });
        let outcome = self.searcher.search_reader(&self.matcher, &mut text, sink);
        for found in &mut self.results.found.items[before..] {
            found.encoding = text.encoding().map(Into::into);
        }
        outcome
    }

    fn has_match(&mut self, bytes: impl Read) -> io::Result<bool> {
        let mut has_match = false;
        let sink = sinks::Bytes(|_, _| {
            has_match = true;
            Ok(false)
        });
        self.searcher.search_reader(&self.matcher, bytes, sink).map(|()| has_match)
    }
}

/// Lets `é` match both the one character and `e` with a combining accent, except within `[…]`.
fn with_either_accent(pattern: &str) -> String {
    let (mut result, mut depth, mut is_escaped) = (String::new(), 0usize, false);
    for character in pattern.nfc() {
        match character {
            _ if is_escaped => {}
            '[' => depth += 1,
            ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_escaped = character == '\\' && !is_escaped;
        match character.nfd().collect::<String>() {
            parts if depth == 0 && !parts.starts_with(character) => {
                result += &format!("(?:{character}|{parts})")
            }
            _ => result.push(character),
        }
    }
    // Some characters, such as the sign for ohms, have no place in either form.
    match pattern.nfc().eq(pattern.chars()) {
        true => result,
        false => format!("(?:{result})|(?:{pattern})"),
    }
}

/// `grep`'s `glob`, which is like a line of `.gitignore`.
struct Filter {
    pattern: Pattern,
    /// People write it from the folder searched as often as from the workspace, so either works.
    bases: Vec<PathBuf>,
    excludes: bool,
    /// Whether a folder that matches stands for all that it holds. `*.js` does not mean `chart.js/README`.
    takes_folders: bool,
}

impl Filter {
    fn new(glob: &str, root: &Path, workspace: &Path) -> Result<Self, Fault> {
        let (excludes, glob) = glob.strip_prefix('!').map_or((false, glob), |rest| (true, rest));
        let mut bases = vec![root.to_owned(), workspace.to_owned()];
        bases.extend(glob.starts_with('/').then(|| "/".into()));
        let last = glob.rsplit('/').next().unwrap_or_default();
        let takes_folders = excludes || !last.contains(['*', '?']);
        let glob = match glob.trim_start_matches("./").trim_end_matches('/') {
            "" | "." => "**".to_owned(),
            glob if glob.contains('/') => glob.trim_start_matches('/').to_owned(),
            glob => format!("**/{glob}"),
        };
        Ok(Self { pattern: Pattern::new("glob", &glob)?, bases, excludes, takes_folders })
    }

    /// A folder is wanted if files in it may be.
    fn wants(&self, path: &Path, is_folder: bool) -> bool {
        let levels = if self.takes_folders { usize::MAX } else { 1 };
        let relatives = self.bases.iter().filter_map(|base| path.strip_prefix(base).ok());
        let matches = relatives
            .flat_map(|relative| relative.ancestors().take(levels))
            .any(|part| part != "" && self.pattern.matches(part));
        if self.excludes { !matches } else { matches || is_folder }
    }
}

fn excerpt(line: &[u8], at: usize) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if line.len() <= SHOWN_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    let start = at.saturating_sub(SHOWN_BYTES / 4).min(line.len() - SHOWN_BYTES);
    let start = whole_characters(&line[..start]).len();
    let part = match &line[start..] {
        rest if rest.len() > SHOWN_BYTES + 3 => whole_characters(&rest[..SHOWN_BYTES]),
        rest => rest,
    };
    let gap = |is_cut| if is_cut { "…" } else { "" };
    let text = String::from_utf8_lossy(part);
    format!("{}{text}{}", gap(start > 0), gap(start + part.len() < line.len()))
}
