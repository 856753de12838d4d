//! What a workspace started from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::instructions::folders_on_the_way;
use crate::repo::Author;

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
    pub(crate) instructed: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dir {
    /// With links resolved.
    pub(crate) path: PathBuf,
    pub(crate) as_given: PathBuf,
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

    /// The folders on the way to a path that may hold instructions, outermost first.
    pub(crate) fn folders_to_read(&self, touched_path: &str) -> Vec<String> {
        let mut folders = self.relative(touched_path).map(folders_on_the_way).unwrap_or_default();
        if let Some(listed) = self.repo.as_ref().and_then(|checkout| checkout.instructed.as_ref()) {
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
        own.chain([Path::new("/workspace")])
            .find_map(|root| Path::new(path).strip_prefix(root).ok())?
            .to_str()
    }
}
