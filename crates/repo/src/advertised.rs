//! The refs that a repository advertises. Listing them also proves that a session has access.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::git::{Git, NOWHERE};
use crate::remote::Remote;
use crate::repo::{check_ref_name, is_object_id};
use crate::{Error, Result};

/// What `repo.ref` turned out to mean.
pub(crate) enum Revision {
    /// A ref by its full name, and the commit that it had just now.
    Ref { name: String, commit: String },
    /// A commit id, perhaps shortened, that may or may not exist. `sample_id` is any id of the repository, which
    /// shows its hash function.
    Commit { id: String, sample_id: String },
    /// The repository has no branches yet; work starts on this one.
    Empty { branch: String },
}

impl Revision {
    pub(crate) async fn resolve(remote: &Remote, reference: Option<&str>) -> Result<Self> {
        let mut names = match reference {
            Some(name) if name.starts_with("refs/") => vec![name.to_owned()],
            Some(name) => ["heads/", "tags/", ""].map(|kind| format!("refs/{kind}{name}")).into(),
            None => vec!["HEAD".to_owned()],
        };
        let peeled = names.iter().map(|name| format!("{name}^{{}}"));
        let patterns = names.iter().cloned().chain(peeled).chain(["refs/heads/*".to_owned()]);
        let advertised = Advertised::list(remote, &Vec::from_iter(patterns)).await?;
        let branches: Vec<_> =
            advertised.refs.keys().filter_map(|name| name.strip_prefix("refs/heads/")).collect();

        if reference.is_none() {
            // A bare repository's HEAD often names a branch that was never pushed.
            let only = branches.first().filter(|_| branches.len() == 1);
            let likely =
                ["main", "master"].iter().chain(only).map(|branch| format!("refs/heads/{branch}"));
            names = advertised.head.iter().cloned().chain(names).chain(likely).collect();
        }
        if let Some((name, commit)) =
            names.iter().find_map(|name| Some((name, advertised.commit(name)?)))
        {
            return Ok(Self::Ref { name: name.clone(), commit: commit.to_owned() });
        }
        let is_hex = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_id = |name: &&str| (4..=64).contains(&name.len()) && is_hex(name);
        if let Some(id) = reference.filter(is_id).map(str::to_ascii_lowercase) {
            let sample_id = advertised.refs.values().next().unwrap_or(&id).clone();
            return Ok(Self::Commit { id, sample_id });
        }
        if branches.is_empty() {
            let branch = reference.unwrap_or("main");
            return Ok(Self::Empty { branch: branch.trim_start_matches("refs/heads/").to_owned() });
        }
        Err(unknown_ref(remote, reference.unwrap_or("HEAD"), &branches))
    }
}

pub(crate) fn unknown_ref(remote: &Remote, reference: &str, branches: &[&str]) -> Error {
    let some = branches[..branches.len().min(8)].join(", ");
    let branches = if some.is_empty() { some } else { format!(", such as {some}") };
    Error::UnknownRef { url: remote.url.clone(), reference: reference.to_owned(), branches }
}

pub(crate) struct Advertised {
    refs: BTreeMap<String, String>,
    /// The ref that HEAD names.
    head: Option<String>,
}

impl Advertised {
    pub(crate) async fn list(remote: &Remote, patterns: &[String]) -> Result<Self> {
        let git = Git::new(Path::new(NOWHERE), "ls-remote --symref").remote(remote).args(patterns);
        let listing = git.time_limit(Duration::from_secs(60)).text().await?;
        let mut advertised = Self { refs: BTreeMap::new(), head: None };
        let is_valid = |name: &str| check_ref_name("", name.trim_end_matches("^{}")).is_ok();
        for (value, name) in listing.lines().filter_map(|line| line.split_once('\t')) {
            match value.strip_prefix("ref: ") {
                Some(target) if name == "HEAD" && is_valid(target) => {
                    advertised.head = Some(target.to_owned())
                }
                None if is_object_id(value) && is_valid(name) => {
                    advertised.refs.insert(name.to_owned(), value.to_owned());
                }
                _ => {}
            }
        }
        Ok(advertised)
    }

    /// The commit of a ref, looking through an annotated tag.
    pub(crate) fn commit(&self, name: &str) -> Option<&str> {
        self.refs.get(&format!("{name}^{{}}")).or_else(|| self.refs.get(name)).map(String::as_str)
    }
}
