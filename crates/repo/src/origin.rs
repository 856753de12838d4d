//! What a workspace started from.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use outboard_sandbox::unstable::enclosing_repository;
use serde::{Deserialize, Serialize};

use crate::instructions::folders_on_the_way;
use crate::repo::Author;
use crate::{Error, Result};

/// A repository at a commit, a `dir`, or (the default) nothing. It holds no secret, and its JSON is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) repo: Option<Checkout>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dir: Option<Dir>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkout {
    pub(crate) url: String,
    /// Absent for an empty repository.
    pub(crate) commit: Option<String>,
    /// Absent for a tag or a commit id.
    pub(crate) branch: Option<String>,
    pub(crate) author: Author,
    /// The subfolders with instructions, so that touching any other costs nothing. Absent if there are very many.
    #[serde(rename = "instructed")]
    pub(crate) instruction_folders: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dir {
    /// With links resolved.
    pub(crate) path: PathBuf,
    pub(crate) as_given: PathBuf,
    /// Its path in the repository around it, with a final slash. Empty if there is none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) prefix: String,
    /// That repository ignores it, or is not shown to the sandbox.
    #[serde(rename = "is_apart", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_standalone: bool,
}

impl Origin {
    /// Whether the workspace starts with nothing, and so needs no provisioning.
    pub fn is_empty(&self) -> bool {
        self.repo.is_none() && self.dir.is_none()
    }

    /// The commit that was checked out.
    pub fn commit(&self) -> Option<&str> {
        self.repo.as_ref()?.commit.as_deref()
    }

    /// What the paths of a patch start with. `git apply` reads them from the top of the repository, wherever it runs.
    pub(crate) fn prefix(&self) -> &str {
        self.dir.as_ref().map_or("", |dir| &dir.prefix)
    }

    /// The folders on the way to a path that may hold instructions, outermost first.
    pub(crate) fn folders_to_read(&self, touched_path: &str) -> Vec<String> {
        let mut folders = self.relative(touched_path).map(folders_on_the_way).unwrap_or_default();
        if let Some(Checkout { instruction_folders: Some(listed), .. }) = &self.repo {
            folders.retain(|folder| listed.contains(folder));
        }
        folders
    }

    /// A path as the sandbox names it, made relative to the workspace; none if it is elsewhere.
    fn relative<'a>(&self, path: &'a str) -> Option<&'a str> {
        if !path.starts_with('/') {
            return Some(path);
        }
        let own = self.dir.iter().flat_map(|dir| [dir.path.as_path(), dir.as_given.as_path()]);
        let mut roots = own.chain([Path::new("/workspace")]);
        roots.find_map(|root| Path::new(path).strip_prefix(root).ok())?.to_str()
    }
}

impl Dir {
    pub(crate) async fn locate(dir: &Path) -> Result<Self> {
        let given = dir.to_owned();
        let found = async { tokio::task::spawn_blocking(move || Self::find(&given)).await? };
        found.await.map_err(|error| {
            Error::invalid("dir", format!("must be a folder, but {dir:?} cannot be used: {error}"))
        })
    }

    fn find(dir: &Path) -> io::Result<Self> {
        let (path, as_given) = (dir.canonicalize()?, std::path::absolute(dir)?);
        if !path.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        if path.to_str().and(as_given.to_str()).is_none() {
            return Err(io::Error::other("its name is not valid UTF-8"));
        }
        let is_top =
            |folder: &&Path| folder.join(".git/HEAD").is_file() || folder.join(".git").is_file();
        let top = path.ancestors().find(is_top).unwrap_or(&path);
        let names = path.iter().skip(top.iter().count());
        let prefix = names.map(|name| format!("{}/", name.display())).collect();
        let is_standalone = top != path && enclosing_repository(&path).as_deref() != Some(top);
        Ok(Self { path, as_given, prefix, is_standalone })
    }
}
