//! The `repo` option.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::remote::{Remote, split_credentials};

/// A git repository to check out in the workspace.
///
/// Serializing keeps the token, so show only what [`Repo::redacted`] returns.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Repo {
    /// An HTTPS, HTTP or SSH URL, or a path on the backend. Credentials in it are treated as `token`.
    pub url: String,
    /// A branch, tag or commit. The default is the repository's default branch.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// A token, or `user:password`, for HTTP(S). It is write-only and never reaches the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Who the agent's commits are by, as `Name <email>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

impl Repo {
    /// The default branch of the repository at this URL or path.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), reference: None, token: None, author: None }
    }

    /// Starts from this branch, tag or commit.
    #[must_use]
    pub fn reference(mut self, reference: impl Into<String>) -> Self {
        self.reference = Some(reference.into());
        self
    }

    /// Fetches and pushes with this token.
    #[must_use]
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Makes commits as `Name <email>`.
    #[must_use]
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.author = Some(author.into());
        self
    }

    /// A copy without the token, wherever it was written.
    #[must_use]
    pub fn redacted(&self) -> Self {
        Self { url: split_credentials(&self.url).0, token: None, ..self.clone() }
    }

    pub(crate) fn checked_reference(&self) -> Result<Option<&str>, Error> {
        let reference =
            self.reference.as_deref().map(str::trim).filter(|name| !matches!(*name, "" | "HEAD"));
        reference.map(|name| check_ref_name("repo.ref", name)).transpose()
    }

    pub(crate) fn checked_author(&self) -> Result<Author, Error> {
        let author = self.author.as_deref().map(str::trim).filter(|author| !author.is_empty());
        let is_plain = |part: &str| {
            !part.is_empty() && !part.contains(|c: char| c.is_control() || "<>".contains(c))
        };
        match author
            .unwrap_or(DEFAULT_AUTHOR)
            .strip_suffix('>')
            .and_then(|rest| rest.split_once('<'))
        {
            Some((name, email)) if is_plain(name.trim()) && is_plain(email.trim()) => {
                Ok(Author { name: name.trim().to_owned(), email: email.trim().to_owned() })
            }
            _ => Err(Error::invalid(
                "repo.author",
                "must look like `Ada Lovelace <ada@example.com>`",
            )),
        }
    }
}

impl From<&str> for Repo {
    fn from(url: &str) -> Self {
        Self::new(url)
    }
}

impl From<String> for Repo {
    fn from(url: String) -> Self {
        Self::new(url)
    }
}

impl fmt::Debug for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repo")
            .field("url", &self.redacted().url)
            .field("ref", &self.reference)
            .field("token", &self.token.as_ref().map(|_| "<hidden>"))
            .field("author", &self.author)
            .finish()
    }
}

/// Checks the form of every field, without reaching the repository.
///
/// It is no method because users get [`Repo`] through `outboard`, and must not meet this crate's error.
pub fn validate(repo: &Repo) -> Result<(), Error> {
    Remote::new(&repo.url, repo.token.as_deref())?;
    repo.checked_reference()?;
    repo.checked_author().map(drop)
}

const DEFAULT_AUTHOR: &str = "Outboard <agent@outboard.invalid>";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Author {
    pub(crate) name: String,
    pub(crate) email: String,
}

/// Applies git's rules for names of refs, and refuses what git would read as an option or a forced refspec.
pub(crate) fn check_ref_name<'a>(option: &'static str, name: &'a str) -> Result<&'a str, Error> {
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    if name.starts_with('-') {
        Err(Error::invalid(
            option,
            "starts with `-`, which git would read as an option; give a plain name",
        ))
    } else if name.len() > 250
        || name == "@"
        || name.starts_with('+')
        || name.ends_with('.')
        || name.contains("..")
        || name.contains("@{")
        || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        || name.split('/').any(is_bad_part)
    {
        let shown: String = name.chars().take(80).collect();
        Err(Error::invalid(
            option,
            format!("is {shown:?}, which is no valid git name; use one like `fix/login`"),
        ))
    } else {
        Ok(name)
    }
}

/// Whether this is a whole SHA-1 or SHA-256 object id, as git prints it.
pub(crate) fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The name of the hash that made this object id.
pub(crate) fn object_format(id: &str) -> &'static str {
    if id.len() == 64 { "sha256" } else { "sha1" }
}
