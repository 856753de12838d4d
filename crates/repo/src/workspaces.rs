//! The crate's entry point.

use std::path::{Path, PathBuf};

use outboard_sandbox::Sandbox;

use crate::access::Access;
use crate::advertised::Revision;
use crate::instructions::{
    Source, Tree, folders_on_the_way, folders_with_instructions, read_folders,
};
use crate::mirror::Mirror;
use crate::origin::{Checkout, Dir};
use crate::push::Push;
use crate::remote::Remote;
use crate::repo::{checked_author, checked_reference};
use crate::{
    Diff, Error, Instructions, Origin, Pushed, Repo, Result, Warning, checkout, diff, uncommitted,
};

/// The mirrors in one data folder. Any number of sessions and processes may use them at once.
#[derive(Clone, Debug)]
pub struct Workspaces {
    mirrors: PathBuf,
}

/// What a new session starts with.
#[derive(Debug, Default)]
pub struct Prepared {
    /// To be stored with the session.
    pub origin: Origin,
    /// For the first request.
    pub instructions: Vec<Instructions>,
    /// What the workspace will lack.
    pub warnings: Vec<Warning>,
}

/// How many folders with instructions an [`Origin`] lists.
const LISTED_FOLDERS_LIMIT: usize = 1000;

impl Workspaces {
    /// Touches no disk.
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        let mirrors = data_dir.as_ref().join("mirrors");
        Self { mirrors: std::path::absolute(&mirrors).unwrap_or(mirrors) }
    }

    /// Resolves what a new session starts from and reads the instructions at its root. Needs no sandbox.
    ///
    /// The repository is always asked, so a session without access gets nothing from a mirror that another has filled.
    pub async fn prepare(&self, repo: Option<&Repo>, dir: Option<&Path>) -> Result<Prepared> {
        let mut warnings = Vec::new();
        let origin = match (repo, dir) {
            (None, None) => return Ok(Default::default()),
            (Some(_), Some(_)) => {
                let problem = "and `dir` both say what the workspace is; give only one";
                return Err(Error::invalid("repo", problem));
            }
            (Some(repo), None) => {
                let remote = Remote::new(&repo.url, repo.token.as_deref())?;
                let uncommitted = async { Ok(uncommitted::warning(&remote).await) };
                let (checkout, warning) = tokio::try_join!(self.pin(repo, &remote), uncommitted)?;
                warnings.extend(warning);
                Origin { repo: Some(checkout), dir: None }
            }
            (None, Some(dir)) => Origin { repo: None, dir: Some(Dir::locate(dir).await?) },
        };
        let mut instructions = Vec::new();
        if let Some(mut tree) = self.tree(&origin) {
            let folders = [vec![String::new()], folders_on_the_way(&tree.prefix)].concat();
            instructions = read_folders(&mut tree, &folders).await?;
        }
        Ok(Prepared { origin, instructions, warnings })
    }

    /// The instructions of the subfolders on the way to a path (relative, or absolute in the sandbox), outermost first.
    ///
    /// Files that cannot be read are left out: the agent's call should not fail for that.
    pub async fn instructions_for(&self, origin: &Origin, touched_path: &str) -> Vec<Instructions> {
        let Some(mut tree) = self.tree(origin) else { return Vec::new() };
        let folders = origin.folders_to_read(touched_path);
        let folders: Vec<_> =
            folders.iter().map(|folder| format!("{}{folder}", tree.prefix)).collect();
        read_folders(&mut tree, &folders).await.unwrap_or_default()
    }

    /// Whether [`Workspaces::instructions_for`] would read the mirror for this path.
    pub fn needs_mirror_for(&self, origin: &Origin, touched_path: &str) -> bool {
        origin.repo.is_some() && !origin.folders_to_read(touched_path).is_empty()
    }

    /// Fills a sandbox before its first use, and returns what it lacks. It may be run again, also after a crash.
    ///
    /// `repo` gives the current token, for submodules and LFS files.
    pub async fn provision(
        &self,
        origin: &Origin,
        repo: Option<&Repo>,
        sandbox: &Sandbox,
    ) -> Result<Vec<Warning>> {
        match (&origin.repo, &origin.dir) {
            (Some(checkout), _) => {
                let root = &remote_of(checkout, repo.unwrap_or(&Repo::new(&checkout.url)))?;
                let access = Access { root, sandbox, mirrors: &self.mirrors };
                checkout::check_out(&self.mirror(checkout, root).await?, checkout, &access).await
            }
            (None, Some(_)) => diff::take_baseline(origin, sandbox).await,
            (None, None) => Ok(Vec::new()),
        }
    }

    /// Fetches the session's commit again if this data folder lacks it.
    pub async fn restore(&self, origin: &Origin, repo: &Repo) -> Result<()> {
        let Some(checkout) = &origin.repo else { return Ok(()) };
        self.mirror(checkout, &remote_of(checkout, repo)?).await.map(drop)
    }

    /// All changes since the start, committed or not, as a patch for `git apply`.
    pub async fn diff(&self, origin: &Origin, sandbox: &Sandbox) -> Result<Diff> {
        diff::diff(origin, sandbox).await
    }

    /// Pushes the agent's commits, and one with `message` for what is uncommitted.
    pub async fn push(
        &self,
        origin: &Origin,
        repo: &Repo,
        sandbox: &Sandbox,
        branch: &str,
        message: Option<&str>,
    ) -> Result<Pushed> {
        let Some(checkout) = &origin.repo else {
            let problem = "is not set for this session, so there is nowhere to push; use diff";
            return Err(Error::invalid("repo", problem));
        };
        let push = Push::new(branch, message)?;
        let root = &remote_of(checkout, repo)?;
        let access = Access { root, sandbox, mirrors: &self.mirrors };
        push.run(&self.mirror(checkout, root).await?, checkout, &access).await
    }

    async fn pin(&self, repo: &Repo, remote: &Remote) -> Result<Checkout> {
        let (reference, author) = (checked_reference(repo)?, checked_author(repo)?);
        if let (Some(path), Ok(mirrors)) = (remote.path(), self.mirrors.canonicalize())
            && path.starts_with(mirrors)
        {
            let problem = "is one of Outboard's own mirrors; give the repository's URL";
            return Err(Error::invalid("repo.url", problem));
        }
        let target = Revision::resolve(remote, reference).await?;
        let mirror = Mirror::new(&self.mirrors, &remote.url);
        let commit = mirror.pin(remote, &target).await?;
        let instruction_folders = match &commit {
            Some(commit) => Some(folders_with_instructions(&mirror, commit).await?),
            None => None,
        };
        let branch = match target {
            Revision::Ref { name, .. } => name.strip_prefix("refs/heads/").map(str::to_owned),
            Revision::Commit { .. } => None,
            Revision::Empty { branch } => Some(branch),
        };
        let instruction_folders =
            instruction_folders.filter(|folders| folders.len() <= LISTED_FOLDERS_LIMIT);
        Ok(Checkout { url: remote.url.clone(), commit, branch, author, instruction_folders })
    }

    /// The mirror, with the checkout's commit in it.
    async fn mirror(&self, checkout: &Checkout, remote: &Remote) -> Result<Mirror> {
        let mirror = Mirror::new(&self.mirrors, &checkout.url);
        if let Some(commit) = &checkout.commit {
            let target = Revision::Commit { id: commit.clone(), sample_id: commit.clone() };
            mirror.pin(remote, &target).await.map_err(|cause| match cause {
                Error::GitMissing => cause,
                _ => Error::MirrorLost { commit: commit.clone(), cause: Box::new(cause) },
            })?;
        }
        Ok(mirror)
    }

    fn tree(&self, origin: &Origin) -> Option<Tree> {
        if let Some(repo) = &origin.repo {
            let source =
                Source::Commit(Mirror::new(&self.mirrors, &repo.url), repo.commit.clone()?);
            return Some(Tree::new(source, ""));
        }
        let dir = origin.dir.as_ref()?;
        let prefix = if dir.is_standalone { "" } else { &dir.prefix };
        let top = dir.path.ancestors().nth(prefix.matches('/').count())?;
        Some(Tree::new(Source::Dir(top.to_owned()), prefix))
    }
}

/// The session's repository with its current token. A relative path keeps the meaning that it had at the start.
fn remote_of(checkout: &Checkout, repo: &Repo) -> Result<Remote> {
    let url = if checkout.url.starts_with('/') { &checkout.url } else { &repo.url };
    Remote::new(url, repo.token.as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compiles only if callers can spawn these.
    fn _futures_are_send(
        all: &Workspaces,
        origin: &Origin,
        repo: &Repo,
        sandbox: &Sandbox,
    ) -> impl Send {
        (
            all.prepare(Some(repo), None),
            all.instructions_for(origin, ""),
            all.restore(origin, repo),
            all.provision(origin, Some(repo), sandbox),
            all.diff(origin, sandbox),
            all.push(origin, repo, sandbox, "", None),
        )
    }
}
