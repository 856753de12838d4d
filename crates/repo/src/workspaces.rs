//! The crate's entry point.

use std::io;
use std::path::{Path, PathBuf};

use outboard_sandbox::Sandbox;

use crate::advertised::Target;
use crate::instructions::{Source, Tree, folders_with_instructions, read_folder};
use crate::mirror::Mirror;
use crate::origin::{Checkout, Dir};
use crate::push::Push;
use crate::remote::Remote;
use crate::{Error, Instructions, Origin, Repo, checkout, diff};

/// The mirrors in one data folder. Any number of sessions and processes may use them at once.
#[derive(Clone, Debug)]
pub struct Workspaces {
    mirrors: PathBuf,
}

/// How many folders with instructions an [`Origin`] lists.
const LISTED_FOLDERS_LIMIT: usize = 1000;

impl Workspaces {
    /// Touches no disk.
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        let mirrors = data_dir.as_ref().join("mirrors");
        Self { mirrors: std::path::absolute(&mirrors).unwrap_or(mirrors) }
    }

    /// Settles what a new session starts from and reads the instructions at its root. Needs no sandbox.
    ///
    /// The repository is always asked, so a session without access gets nothing from a mirror that another has filled.
    pub async fn prepare(
        &self,
        repo: Option<&Repo>,
        dir: Option<&Path>,
    ) -> Result<(Origin, Vec<Instructions>), Error> {
        let origin = match (repo, dir) {
            (None, None) => return Ok(Default::default()),
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "repo",
                    "and `dir` both say what the workspace is; give only one",
                ));
            }
            (Some(repo), None) => Origin { repo: Some(self.pin(repo).await?), dir: None },
            (None, Some(dir)) => Origin { repo: None, dir: Some(locate(dir).await?) },
        };
        let instructions = match self.tree(&origin) {
            Some(mut tree) => read_folder(&mut tree, "").await?,
            None => Vec::new(),
        };
        Ok((origin, instructions))
    }

    /// The instructions of the subfolders on the way to a path (relative, or absolute in the sandbox), outermost first.
    ///
    /// Files that cannot be read are left out: the agent's call should not fail for that.
    pub async fn instructions_for(&self, origin: &Origin, touched_path: &str) -> Vec<Instructions> {
        let mut found: Vec<Instructions> = Vec::new();
        let Some(mut tree) = self.tree(origin) else { return found };
        for folder in origin.folders_to_read(touched_path) {
            for file in read_folder(&mut tree, &folder).await.unwrap_or_default() {
                if found.iter().all(|other| other.key != file.key) {
                    found.push(file);
                }
            }
        }
        found
    }

    /// Whether [`Workspaces::instructions_for`] would read the mirror for this path.
    pub fn needs_mirror_for(&self, origin: &Origin, touched_path: &str) -> bool {
        origin.repo.is_some() && !origin.folders_to_read(touched_path).is_empty()
    }

    /// Fills a sandbox before its first use. It may be run again, also after a crash.
    pub async fn provision(&self, origin: &Origin, sandbox: &Sandbox) -> Result<(), Error> {
        match (&origin.repo, &origin.dir) {
            (Some(repo), _) => {
                checkout::check_out(
                    &self.mirror(repo, &Remote::new(&repo.url, None)?).await?,
                    repo,
                    sandbox,
                )
                .await
            }
            (None, Some(_)) => diff::take_baseline(sandbox).await,
            (None, None) => Ok(()),
        }
    }

    /// Fetches the session's commit again if this data folder lacks it.
    ///
    /// [`Workspaces::provision`] tries that too but has no token, so call this first for a private repository.
    pub async fn restore(&self, origin: &Origin, repo: &Repo) -> Result<(), Error> {
        match &origin.repo {
            Some(checkout) => self.mirror(checkout, &remote_of(checkout, repo)?).await.map(drop),
            None => Ok(()),
        }
    }

    /// All changes since the start, committed or not, as a patch for `git apply`.
    pub async fn diff(&self, origin: &Origin, sandbox: &Sandbox) -> Result<Vec<u8>, Error> {
        diff::diff(origin, sandbox).await
    }

    /// Pushes the agent's commits, and one with `message` for what is uncommitted. Returns the branch's new commit.
    pub async fn push(
        &self,
        origin: &Origin,
        repo: &Repo,
        sandbox: &Sandbox,
        branch: &str,
        message: Option<&str>,
    ) -> Result<String, Error> {
        let Some(checkout) = &origin.repo else {
            return Err(Error::invalid(
                "repo",
                "is not set for this session, so there is nowhere to push; use diff",
            ));
        };
        let push = Push::new(branch, message)?;
        let remote = remote_of(checkout, repo)?;
        push.run(&self.mirror(checkout, &remote).await?, &remote, checkout, sandbox).await
    }

    async fn pin(&self, repo: &Repo) -> Result<Checkout, Error> {
        let remote = Remote::new(&repo.url, repo.token.as_deref())?;
        let (reference, author) = (repo.checked_reference()?, repo.checked_author()?);
        if let (Some(path), Ok(mirrors)) = (remote.path(), self.mirrors.canonicalize())
            && path.starts_with(mirrors)
        {
            return Err(Error::invalid(
                "repo.url",
                "is one of Outboard's own mirrors; give the repository's URL",
            ));
        }
        let target = Target::resolve(&remote, reference).await?;
        let mirror = Mirror::new(&self.mirrors, &remote.url);
        let commit = mirror.pin(&remote, &target).await?;
        let instructed = match &commit {
            Some(commit) => Some(folders_with_instructions(&mirror, commit).await?),
            None => None,
        };
        let branch = match target {
            Target::Ref { name, .. } => name.strip_prefix("refs/heads/").map(str::to_owned),
            Target::Commit { .. } => None,
            Target::Empty { branch } => Some(branch),
        };
        let instructed = instructed.filter(|folders| folders.len() <= LISTED_FOLDERS_LIMIT);
        Ok(Checkout { url: remote.url, commit, branch, author, instructed })
    }

    /// The mirror, with the checkout's commit in it.
    async fn mirror(&self, checkout: &Checkout, remote: &Remote) -> Result<Mirror, Error> {
        let mirror = Mirror::new(&self.mirrors, &checkout.url);
        if let Some(commit) = &checkout.commit {
            let target = Target::Commit { id: commit.clone(), format_of: commit.clone() };
            mirror.pin(remote, &target).await.map_err(|cause| match cause {
                Error::GitMissing => cause,
                _ => Error::MirrorLost { commit: commit.clone(), cause: Box::new(cause) },
            })?;
        }
        Ok(mirror)
    }

    fn tree(&self, origin: &Origin) -> Option<Tree> {
        let source = match (&origin.repo, &origin.dir) {
            (Some(repo), _) => {
                Source::Commit(Mirror::new(&self.mirrors, &repo.url), repo.commit.clone()?)
            }
            (None, dir) => Source::Dir(dir.as_ref()?.path.clone()),
        };
        Some(Tree::new(source))
    }
}

/// The session's repository with its current token. A relative path keeps the meaning that it had at the start.
fn remote_of(checkout: &Checkout, repo: &Repo) -> Result<Remote, Error> {
    let url = if checkout.url.starts_with('/') { &checkout.url } else { &repo.url };
    Remote::new(url, repo.token.as_deref())
}

async fn locate(dir: &Path) -> Result<Dir, Error> {
    let found = async {
        let path = tokio::fs::canonicalize(dir).await?;
        if !tokio::fs::metadata(&path).await?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let as_given = std::path::absolute(dir)?;
        if path.to_str().and(as_given.to_str()).is_none() {
            return Err(io::Error::other("its name is not valid UTF-8"));
        }
        Ok(Dir { path, as_given })
    };
    found.await.map_err(|error| {
        Error::invalid("dir", format!("must be a folder, but {dir:?} cannot be used: {error}"))
    })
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
            all.provision(origin, sandbox),
            all.diff(origin, sandbox),
            all.push(origin, repo, sandbox, "", None),
        )
    }
}
