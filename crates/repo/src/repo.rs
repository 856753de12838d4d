//! Checks of the `repo` option.

use serde::{Deserialize, Serialize};

use crate::remote::Remote;
use crate::{Error, Repo, Result};

pub(crate) fn checked_reference(repo: &Repo) -> Result<Option<&str>> {
    let reference =
        repo.reference.as_deref().map(str::trim).filter(|name| !matches!(*name, "" | "HEAD"));
    reference.map(|name| check_ref_name("repo.ref", name)).transpose()
}

pub(crate) fn checked_author(repo: &Repo) -> Result<Author> {
    let author = repo.author.as_deref().map(str::trim).filter(|author| !author.is_empty());
    let is_plain = |part: &str| {
        !part.is_empty() && !part.contains(|c: char| c.is_control() || "<>".contains(c))
    };
    match author.unwrap_or(DEFAULT_AUTHOR).strip_suffix('>').and_then(|rest| rest.split_once('<')) {
        Some((name, email)) if is_plain(name.trim()) && is_plain(email.trim()) => {
            Ok(Author { name: name.trim().to_owned(), email: email.trim().to_owned() })
        }
        _ => Err(Error::invalid("repo.author", "must look like `Ada Lovelace <ada@example.com>`")),
    }
}

/// Checks the form of every field, without reaching the repository.
pub fn validate(repo: &Repo) -> Result<()> {
    Remote::new(&repo.url, repo.token.as_deref())?;
    checked_reference(repo)?;
    checked_author(repo).map(drop)
}

const DEFAULT_AUTHOR: &str = "Outboard <agent@outboard.invalid>";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Author {
    pub(crate) name: String,
    pub(crate) email: String,
}

/// Applies git's rules for names of refs, and refuses what git would read as an option or a forced refspec.
pub(crate) fn check_ref_name<'a>(option: &'static str, name: &'a str) -> Result<&'a str> {
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    let is_malformed = name.len() > 250
        || name == "@"
        || name.starts_with('+')
        || name.ends_with('.')
        || name.contains("..")
        || name.contains("@{")
        || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        || name.split('/').any(is_bad_part);
    let problem = if name.starts_with('-') {
        "starts with `-`, which git would read as an option; give a plain name".to_owned()
    } else if is_malformed {
        let shown = format!("{name:.80}");
        format!("is {shown:?}, which is no valid git name; use one like `fix/login`")
    } else {
        return Ok(name);
    };
    Err(Error::invalid(option, problem))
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
