//! Fetches to the backend all that a checkout needs beside its own commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use tempfile::TempDir;

use crate::access::{Access, resolve};
use crate::git::Git;
use crate::lfs::{self, Files, Pointer};
use crate::mirror::Mirror;
use crate::origin::Checkout;
use crate::remote::Remote;
use crate::report::listed;
use crate::submodules::{self, Submodule};
use crate::{Result, Warning};

/// At all depths together.
const SUBMODULES_LIMIT: usize = 500;
const FETCHES_AT_ONCE: usize = 8;

/// One repository of the checkout: the project itself, or a submodule.
pub(super) struct Repository {
    /// Its folder in the workspace: empty, or with a final slash.
    pub(super) path: String,
    /// Relative to the workspace.
    pub(super) git_dir: String,
    pub(super) remote: Remote,
    /// Empty for an empty repository.
    pub(super) commit: String,
    pub(super) branch: Option<String>,
    /// A repository that reads the mirror, with the commit in its index.
    pub(super) scratch: TempDir,
    pub(super) lfs_files: Files,
    /// Where the content of LFS files is on the backend.
    pub(super) lfs_objects: BTreeMap<Pointer, PathBuf>,
    /// The names of its submodules that were fetched.
    pub(super) submodules: Vec<String>,
}

/// Paths by the reason why they are missing.
#[derive(Default)]
struct Missing(BTreeMap<String, Vec<String>>);

/// The repositories, each after the one that holds it.
pub(super) async fn gather(
    mirror: &Mirror,
    checkout: &Checkout,
    access: &Access<'_>,
) -> Result<(Vec<Repository>, Vec<Warning>)> {
    let commit = checkout.commit.as_deref().unwrap_or_default();
    let root = Repository::open(mirror, access.root.clone(), commit).await?;
    let mut repositories = vec![Repository { branch: checkout.branch.clone(), ..root }];
    let (mut submodules, mut files) = (Missing::default(), Missing::default());
    let (mut next, mut remaining) = (0, SUBMODULES_LIMIT);
    while let Some(repository) = repositories.get_mut(next).filter(|it| !it.commit.is_empty()) {
        repository.fetch_lfs(access, &mut files).await?;
        let children = repository.fetch_submodules(access, &mut remaining, &mut submodules).await?;
        repositories.extend(children);
        next += 1;
    }
    let mut warnings = submodules.warnings("submodule_not_fetched", "submodules are empty folders");
    warnings.extend(files.warnings("lfs_not_fetched", "Git LFS files hold only a pointer"));
    Ok((repositories, warnings))
}

impl Repository {
    async fn open(mirror: &Mirror, remote: Remote, commit: &str) -> Result<Self> {
        let scratch = mirror.scratch_repository(commit).await?;
        let lfs_files = match commit {
            "" => Files::default(),
            _ => Files::of_commit(scratch.path(), commit).await?,
        };
        Ok(Self {
            path: String::new(),
            git_dir: ".git".to_owned(),
            remote,
            commit: commit.to_owned(),
            branch: None,
            scratch,
            lfs_files,
            lfs_objects: BTreeMap::new(),
            submodules: Vec::new(),
        })
    }

    /// False if it has no LFS files.
    pub(super) fn has_all_lfs_objects(&self) -> bool {
        let mut pointers = self.lfs_files.pointers.iter().map(|(_, pointer)| pointer);
        !self.lfs_objects.is_empty() && pointers.all(|it| self.lfs_objects.contains_key(it))
    }

    async fn fetch_lfs(&mut self, access: &Access<'_>, missing: &mut Missing) -> Result<()> {
        if self.lfs_files.pointers.is_empty() {
            return Ok(());
        }
        let settings = lfs::Settings::of_commit(self.scratch.path(), &self.commit).await?;
        let excluded = settings.excluded(self.scratch.path(), &self.lfs_files).await?;
        let files = self.lfs_files.pointers.iter();
        let wanted = files.clone().filter(|(path, _)| !excluded.contains(path));
        let wanted = BTreeSet::from_iter(wanted.map(|(_, pointer)| pointer.clone()));
        let fetched = lfs::fetch(access, &self.remote, &settings, wanted).await;
        for (path, pointer) in files {
            let path = format!("{}{path}", self.path);
            match fetched.get(pointer) {
                Some(Ok(file)) => drop(self.lfs_objects.insert(pointer.clone(), file.clone())),
                Some(Err(reason)) => missing.add(reason, path),
                None => missing.add("`.lfsconfig` excludes them", path),
            }
        }
        Ok(())
    }

    async fn fetch_submodules(
        &mut self,
        access: &Access<'_>,
        remaining: &mut usize,
        missing: &mut Missing,
    ) -> Result<Vec<Self>> {
        let gitlinks = submodules::gitlinks(self.scratch.path(), &self.commit).await?;
        if gitlinks.is_empty() {
            return Ok(Vec::new());
        }
        let declared = submodules::declared(self.scratch.path(), &self.commit).await?;
        let mut wanted: Vec<(&Submodule, &str)> = Vec::new();
        for (commit, path) in &gitlinks {
            let reason = match declared.iter().find(|it| it.path == *path && !it.url.is_empty()) {
                _ if *remaining == 0 => {
                    &format!("a checkout has at most {SUBMODULES_LIMIT} submodules")
                }
                None => "`.gitmodules` gives no URL for them",
                Some(it) if it.is_skipped => "`.gitmodules` says `update = none`",
                Some(it) if !is_safe_name(&it.name, wanted.iter().map(|(it, _)| &*it.name)) => {
                    "their name in `.gitmodules` is not a safe folder name"
                }
                Some(submodule) => {
                    *remaining -= 1;
                    wanted.push((submodule, commit));
                    continue;
                }
            };
            missing.add(reason, format!("{}{path}", self.path));
        }

        let mut children = Vec::new();
        for batch in wanted.chunks(FETCHES_AT_ONCE) {
            let mut fetches = Vec::new();
            for (submodule, commit) in batch {
                fetches.push(self.fetch_submodule(access, submodule, commit));
            }
            for ((submodule, _), child) in batch.iter().zip(join_all(fetches).await) {
                let path = format!("{}{}", self.path, submodule.path);
                match child {
                    Ok(child) => {
                        let git_dir = format!("{}/modules/{}", self.git_dir, submodule.name);
                        children.push(Self { path: format!("{path}/"), git_dir, ..child });
                        self.submodules.push(submodule.name.clone());
                    }
                    Err(reason) => missing.add(&reason, path),
                }
            }
        }
        Ok(children)
    }

    async fn fetch_submodule(
        &self,
        access: &Access<'_>,
        submodule: &Submodule,
        commit: &str,
    ) -> Result<Self, String> {
        let from = async |url: String| {
            let remote = access.follow(&url).await?;
            let mirror = submodules::fetch(access.mirrors, &remote, commit).await?;
            Self::open(&mirror, remote, commit).await.map_err(|error| error.to_string())
        };
        if let Some(copy) = self.copy_in_clone(submodule).await
            && let Ok(repository) = from(copy).await
        {
            return Ok(repository);
        }
        from(resolve(&self.remote, &submodule.url)?).await
    }

    /// A clone's URLs are meant for its origin, and may need its owner's keys. Its own checkout has the commit as a rule.
    async fn copy_in_clone(&self, submodule: &Submodule) -> Option<String> {
        let clone = self.remote.path()?;
        let copy = clone.join(&submodule.path);
        copy.join(".git").symlink_metadata().ok()?;
        let origin = Git::new(&clone.join(".git"), "config remote.origin.url");
        origin.output().await.ok()?;
        copy.into_os_string().into_string().ok()
    }
}

/// A name becomes a folder in `.git/modules`, which must be neither outside that nor inside another's.
fn is_safe_name<'a>(name: &str, mut others: impl Iterator<Item = &'a str>) -> bool {
    name.len() <= 255
        && !name.contains(|c: char| c.is_control() || c == '\\')
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
        && others
            .all(|other| !Path::new(name).starts_with(other) && !Path::new(other).starts_with(name))
}

impl Missing {
    fn add(&mut self, reason: &str, path: String) {
        self.0.entry(reason.to_owned()).or_default().push(path);
    }

    /// One for each of the first few reasons, and one for the rest.
    fn warnings(self, code: &str, effect: &str) -> Vec<Warning> {
        let mut groups: Vec<_> = self.0.into_iter().collect();
        let rest: Vec<_> =
            groups.drain(groups.len().min(10)..).flat_map(|(_, paths)| paths).collect();
        groups.extend((!rest.is_empty()).then(|| ("there were other failures".to_owned(), rest)));
        let warning = |(reason, paths): (String, Vec<String>)| {
            let paths = listed(&paths, 0);
            let message = format!("These {effect}, as they were not fetched: {paths} ({reason}).");
            Warning::new(code, message)
        };
        groups.into_iter().map(warning).collect()
    }
}
