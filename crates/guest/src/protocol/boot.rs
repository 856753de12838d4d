//! Git settings that the backend installs at boot, and what is lost when the guest exits.

use serde::{Deserialize, Serialize};

use super::bounded;

/// The folder for [`GitFile`]s, from the home folder.
pub const GIT_FOLDER: &str = ".outboard/git";
/// The [`GitFile`] with settings that a repository's own and `git config --global` override.
pub const GIT_CONFIG: &str = "config";
/// The [`GitFile`] with settings that override a repository's own.
pub const GIT_OVERRIDES: &str = "overrides";
/// The [`GitFile`] with the user's global ignore rules.
pub const GIT_IGNORE: &str = "ignore";

/// A file of the user's git settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitFile {
    /// Its name in [`GIT_FOLDER`].
    pub name: String,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// What commands have left behind that does not outlast the boot. Each list holds only the first few.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftovers {
    /// The command lines of programs that have outlived the command that started them.
    #[serde(deserialize_with = "bounded")]
    pub daemons: Vec<String>,
    /// The paths of files in `/tmp` and the like.
    #[serde(deserialize_with = "bounded")]
    pub files: Vec<String>,
}
