//! A session's repository, and the work that comes out of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::setters;

/// The code of the warning about files that git ignores.
pub const IGNORED_FILES: &str = "ignored_files";
const WARNING_MARK: &str = "# warning ";

/// A git repository to check out in the workspace.
///
/// Serializing keeps the token, so show only what [`Repo::redacted`] returns.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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

    setters! { reference: impl Into<String>, token: impl Into<String>, author: impl Into<String> }

    /// A copy without the token, wherever it was written.
    #[must_use]
    pub fn redacted(&self) -> Self {
        Self { url: split_credentials(&self.url).0, token: None, ..self.clone() }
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

/// The changes to a workspace, and what they lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// For `git apply`. It is empty if nothing has changed.
    pub patch: Vec<u8>,
    /// The work that is not in the patch.
    pub warnings: Vec<Warning>,
}

impl Diff {
    /// Drops the warning about ignored files, which nearly every build gives.
    #[must_use]
    pub fn without_ignored(mut self) -> Self {
        self.warnings.retain(|warning| warning.code != IGNORED_FILES);
        self
    }

    /// The patch, after a line `# warning CODE: MESSAGE` for each warning. `git apply` skips those lines.
    pub fn into_bytes(self) -> Vec<u8> {
        let line = |Warning { code, message }| format!("{WARNING_MARK}{code}: {message}\n");
        let mut bytes = self.patch;
        bytes.splice(..0, self.warnings.into_iter().flat_map(|it| line(it).into_bytes()));
        bytes
    }

    /// Reads what [`Diff::into_bytes`] gives.
    pub fn from_bytes(mut bytes: Vec<u8>) -> Self {
        let (mut warnings, mut length) = (Vec::new(), 0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = str::from_utf8(line).ok().and_then(|it| it.strip_prefix(WARNING_MARK));
            let Some((code, message)) = text.and_then(|it| it.split_once(": ")) else { break };
            warnings.push(Warning::new(code, message.trim_end()));
            length += line.len();
        }
        bytes.drain(..length);
        Self { patch: bytes, warnings }
    }
}

/// What was pushed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Pushed {
    /// The branch's new head.
    pub commit: String,
    /// The work that is not in the branch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// Something that a checkout, a diff or a push lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Warning {
    /// A stable name for the cause, such as `files_left_out`.
    pub code: String,
    /// One line that names what is missing and says why.
    pub message: String,
}

impl Warning {
    /// The message may quote a repository, a server or a sandbox. It stays one line, and cannot form a tag.
    #[doc(hidden)]
    pub fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self { code: code.to_owned(), message: printable(message.as_ref()) }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Escapes control characters and `<`.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for letter in text.chars() {
        match letter {
            '<' => line.push('‹'),
            _ if letter.is_control() => line.extend(letter.escape_debug()),
            _ => line.push(letter),
        }
    }
    line
}

/// Separates a URL from the `user:password` or token written into it. An SSH URL keeps its user.
pub fn split_credentials(url: &str) -> (String, Option<String>) {
    let url = url.trim();
    let Some((scheme, rest)) = url.split_once("://") else { return (url.to_owned(), None) };
    let authority = rest.split('/').next().unwrap_or_default();
    // What looks like a port but is no number is the start of a password with an unescaped slash.
    let is_cut = !authority.starts_with('[')
        && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let Some(at) = authority.rfind('@').or_else(|| rest.rfind('@').filter(|_| is_cut)) else {
        return (url.to_owned(), None);
    };
    let (credentials, place) = (&rest[..at], &rest[at + 1..]);
    if scheme.eq_ignore_ascii_case("ssh") {
        let user = credentials.split(':').next().unwrap_or_default();
        return (format!("{scheme}://{user}@{place}"), None);
    }
    (format!("{scheme}://{place}"), Some(credentials.to_owned()))
}
