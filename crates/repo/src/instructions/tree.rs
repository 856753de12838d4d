//! One view of the files of a commit or of a `dir`. It follows links itself, so none can lead outside.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::{NAMES, beneath, join};
use crate::Result;
use crate::mirror::Mirror;

pub(crate) struct Tree {
    source: Source,
    /// The workspace's folder in the tree: empty, or with a final slash.
    pub(crate) prefix: String,
    listings: HashMap<String, Listing>,
}

pub(crate) enum Source {
    Commit(Mirror, String),
    Dir(PathBuf),
}

pub(super) type Listing = BTreeMap<String, Kind>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    File,
    Folder,
    Link,
}

const LINKS_LIMIT: usize = 16;

impl Tree {
    pub(crate) fn new(source: Source, prefix: &str) -> Self {
        Self { source, prefix: prefix.to_owned(), listings: HashMap::new() }
    }

    /// A path of the tree, relative to the workspace.
    pub(super) fn shown(&self, path: &str) -> String {
        let shared =
            Path::new(&self.prefix).iter().zip(Path::new(path)).take_while(|(a, b)| a == b).count();
        let up = "../".repeat(self.prefix.matches('/').count() - shared);
        format!("{up}{}", path.splitn(shared + 1, '/').last().unwrap_or_default())
    }

    /// The path, without links, of the regular file that `path` leads to.
    /// Letter case matters only where it tells two names apart.
    pub(super) async fn find(&mut self, path: &str) -> Result<Option<String>> {
        let reversed = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let (mut ahead, mut folder, mut links) = (reversed(path), String::new(), 0);
        while let Some(part) = ahead.pop() {
            match part.as_str() {
                "" | "." => continue,
                ".." if folder.is_empty() => return Ok(None),
                ".." => {
                    folder.truncate(folder.rfind('/').unwrap_or(0));
                    continue;
                }
                _ if part.eq_ignore_ascii_case(".git") => return Ok(None),
                _ => {}
            }
            let listing = self.list(&folder).await?;
            let similar = || listing.iter().find(|(name, _)| name.eq_ignore_ascii_case(&part));
            let Some((name, &kind)) = listing.get_key_value(&part).or_else(similar) else {
                return Ok(None);
            };
            let path = join(&folder, name);
            match kind {
                Kind::Folder => folder = path,
                Kind::File => {
                    // An agent can write an import, and must not get at a file such as `../.env` with it.
                    let is_allowed = path.starts_with(&self.prefix)
                        || path.to_ascii_lowercase().ends_with(".md");
                    return Ok((ahead.is_empty() && is_allowed).then_some(path));
                }
                Kind::Link => match self.link_target(path).await? {
                    Some(target) if links < LINKS_LIMIT && !target.starts_with('/') => {
                        links += 1;
                        ahead.extend(reversed(&target));
                    }
                    _ => return Ok(None),
                },
            }
        }
        Ok(None)
    }

    /// The start of a file; nothing if a `dir` no longer has it or will not let it be read.
    pub(super) async fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        match &self.source {
            Source::Commit(mirror, commit) => {
                let git = mirror.git("cat-file blob").args([&format!("{commit}:{path}")]);
                git.output_limit(limit).output().await.map(Some)
            }
            Source::Dir(root) => {
                Ok(in_dir(root, path, move |root, path| beneath::read(root, path, limit)).await)
            }
        }
    }

    async fn link_target(&self, path: String) -> Result<Option<String>> {
        let target = match &self.source {
            Source::Commit(..) => self.read(&path, 4096).await?,
            Source::Dir(root) => in_dir(root, &path, beneath::link_target).await,
        };
        Ok(target.and_then(|target| String::from_utf8(target).ok()))
    }

    /// Empty if it is no folder.
    pub(super) async fn list(&mut self, folder: &str) -> Result<&Listing> {
        if !self.listings.contains_key(folder) {
            let listing = match &self.source {
                Source::Commit(mirror, commit) => {
                    let git = mirror.git("ls-tree -z").args([&format!("{commit}:{folder}")]);
                    let entries = git.output().await?;
                    entries.split(|&byte| byte == 0).filter_map(parse_entry).collect()
                }
                Source::Dir(root) => in_dir(root, folder, beneath::list).await.unwrap_or_default(),
            };
            self.listings.insert(folder.to_owned(), listing);
        }
        Ok(&self.listings[folder])
    }
}

/// The folders of a commit that hold an instruction file; `""` is the root.
pub(crate) async fn folders_with_instructions(
    mirror: &Mirror,
    commit: &str,
) -> Result<BTreeSet<String>> {
    let empty_tree = mirror.git("hash-object -t tree --stdin").text().await?;
    let git = mirror.git("diff-tree -r -z --name-only").args([&empty_tree, commit, "--"]);
    let paths = git.args(NAMES.map(|name| format!(":(icase,glob)**/{name}"))).output().await?;
    let paths = paths.split(|&byte| byte == 0).filter_map(|path| str::from_utf8(path).ok());
    let folder = |path: &str| path.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned();
    Ok(paths.filter(|path| !path.is_empty()).map(folder).collect())
}

fn parse_entry(entry: &[u8]) -> Option<(String, Kind)> {
    let (details, name) = str::from_utf8(entry).ok()?.split_once('\t')?;
    let kind = match details.get(..3)? {
        "100" => Kind::File,
        "040" => Kind::Folder,
        "120" => Kind::Link,
        _ => return None,
    };
    Some((name.to_owned(), kind))
}

/// The agent may be changing a `dir`, so what cannot be opened there counts as absent.
async fn in_dir<T: Send + 'static>(
    root: &Path,
    path: &str,
    look: impl FnOnce(&Path, &str) -> std::io::Result<T> + Send + 'static,
) -> Option<T> {
    let (root, path) = (root.to_owned(), path.to_owned());
    tokio::task::spawn_blocking(move || look(&root, &path)).await.ok()?.ok()
}
