//! Which files git would leave out: those that an ignore rule covers, unless they are tracked.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::FileSystem;
use crate::git_index;
use crate::protocol::{EntryKind, GIT_FOLDER, GIT_IGNORE};

const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: u64 = 128 << 20;

/// What holds for the entries of one folder.
#[derive(Clone, Default)]
pub(super) struct Ignores {
    /// From the weakest to the strongest.
    rules: Vec<Rc<Gitignore>>,
    repository: Option<Rc<Repository>>,
    /// Whether the folder is ignored, and is entered only for its tracked files.
    covers_all: bool,
}

struct Repository {
    root: PathBuf,
    /// Where its index is, and what its worktrees share.
    git_dir: PathBuf,
    common_dir: PathBuf,
    /// Read when the first ignored path is met.
    tracked: OnceCell<BTreeSet<Box<[u8]>>>,
}

impl Ignores {
    /// Those of the folder that holds `root`. Rules that cover `root` itself give way, since it was asked for.
    pub(super) fn above(files: &impl FileSystem, root: &Path) -> Self {
        let folders: Vec<_> = root.ancestors().collect();
        folders.windows(2).rev().fold(Self::default(), |outer, pair| {
            let mut ignores = outer.within(files, pair[1]);
            if ignores.covers(pair[0], true) {
                ignores.rules.clear();
            }
            Self { covers_all: false, ..ignores }
        })
    }

    /// Those of a folder that is an entry of this one.
    pub(super) fn within(&self, files: &impl FileSystem, folder: &Path) -> Self {
        let mut sources = Vec::new();
        let global = || files.home().join(GIT_FOLDER).join(GIT_IGNORE);
        let mut inner = match Repository::at(files, folder) {
            // A repository does not inherit the rules of one around it.
            Some(repository) => {
                sources.extend([global(), repository.common_dir.join("info/exclude")]);
                Self { repository: Some(Rc::new(repository)), ..Self::default() }
            }
            None => Self { covers_all: self.covers(folder, true), ..self.clone() },
        };
        if inner.repository.is_none() && folder == files.workspace() {
            sources.push(global());
        }
        sources.extend([".gitignore", ".ignore"].map(|name| folder.join(name)));
        let mut builder = GitignoreBuilder::new(folder);
        for text in sources.iter().filter_map(|file| read_text(files, file)) {
            // Git passes over a line that it cannot read.
            text.lines().for_each(|line| _ = builder.add_line(None, line));
        }
        inner.rules.extend(builder.build().ok().filter(|own| !own.is_empty()).map(Rc::new));
        inner
    }

    pub(super) fn leaves_out(&self, files: &impl FileSystem, path: &Path, is_folder: bool) -> bool {
        self.covers(path, is_folder)
            && !self.repository.as_ref().is_some_and(|it| it.tracks(files, path))
    }

    fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(path, is_folder));
        self.covers_all || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
    }
}

impl Repository {
    fn at(files: &impl FileSystem, root: &Path) -> Option<Self> {
        let mut git_dir = root.join(".git");
        if files.kind(&git_dir).ok()? == EntryKind::File {
            git_dir = root.join(read_text(files, &git_dir)?.strip_prefix("gitdir:")?.trim());
        }
        let common = read_text(files, &git_dir.join("commondir")).unwrap_or_default();
        let common_dir = git_dir.join(common.trim());
        Some(Self { root: root.into(), git_dir, common_dir, tracked: OnceCell::new() })
    }

    /// Whether the index has this path, or one beneath it.
    fn tracks(&self, files: &impl FileSystem, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.root) else { return false };
        let tracked = self.tracked.get_or_init(|| self.read_index(files));
        let name = relative.as_os_str().as_encoded_bytes();
        let folder: Box<[u8]> = [name, b"/"].concat().into();
        tracked.contains(name)
            || tracked.range(folder.clone()..).next().is_some_and(|it| it.starts_with(&folder))
    }

    fn read_index(&self, files: &impl FileSystem) -> BTreeSet<Box<[u8]>> {
        let config = read_text(files, &self.common_dir.join("config")).unwrap_or_default();
        let is_sha256 = config.to_lowercase().replace(' ', "").contains("objectformat=sha256");
        let names = files.list(&self.git_dir).unwrap_or_default().into_iter().map(|(name, _)| name);
        // A split index keeps most of its entries in a shared file.
        let indexes =
            names.filter(|it| it == "index" || it.as_encoded_bytes().starts_with(b"sharedindex."));
        let mut tracked = Vec::new();
        for index in indexes.filter_map(|it| read(files, &self.git_dir.join(it), MAX_INDEX_BYTES)) {
            let entries = git_index::entries(&index, if is_sha256 { 32 } else { 20 });
            // Names that share their starts can be far longer than the file.
            let mut remaining = MAX_INDEX_BYTES as usize;
            tracked.extend(entries.map_while(|entry| {
                remaining = remaining.checked_sub(entry.name.len())?;
                Some(entry.name.into_boxed_slice())
            }));
        }
        tracked.into_iter().collect()
    }
}

fn read(files: &impl FileSystem, path: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    files.open(path).ok()?.0.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// As git reads it, which is as bytes.
fn read_text(files: &impl FileSystem, path: &Path) -> Option<String> {
    let bytes = read(files, path, MAX_TEXT_BYTES)?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}
