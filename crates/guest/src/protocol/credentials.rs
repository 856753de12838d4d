//! The files in which projects keep credentials, which the backend reads so that it can mask them.

use serde::{Deserialize, Serialize};

use super::bounded;

/// How much of each file is read.
pub const MAX_CREDENTIAL_FILE_BYTES: usize = 256 << 10;
/// Of all the files of one answer, with their names.
pub const MAX_CREDENTIAL_BYTES: usize = 4 << 20;
/// In one answer. Those nearest to the workspace's root come first.
pub const MAX_CREDENTIAL_FILES: usize = 1024;

/// Asks for the credential files in the workspace, its repository, the home folder and `mounts`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindCredentials {
    /// More places to look.
    pub mounts: Vec<String>,
    /// The digest of the last answer. If it is still right, no files are sent.
    pub known: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Credentials {
    /// Changes whenever the files do.
    pub digest: u64,
    /// Empty if the digest is the known one.
    #[serde(deserialize_with = "bounded")]
    pub files: Vec<CredentialFile>,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct CredentialFile {
    /// Without its folder.
    pub name: String,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl std::fmt::Debug for CredentialFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CredentialFile").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Whether a file of this name usually holds credentials.
pub fn is_credential_file(name: &str) -> bool {
    const NAMES: &[&str] = &[
        ".dev.vars",
        ".envrc",
        ".flaskenv",
        ".git-credentials",
        ".my.cnf",
        ".netrc",
        ".npmrc",
        ".pgpass",
        ".pypirc",
        ".s3cfg",
        ".secrets",
        ".sentryclirc",
        ".terraformrc",
        ".yarnrc.yml",
        "_netrc",
        "credentials",
        "credentials.yaml",
        "credentials.yml",
        "gradle.properties",
        "id_dsa",
        "id_ecdsa",
        "id_ed25519",
        "id_rsa",
        "key.properties",
        "keystore.properties",
        "local.properties",
        "local.settings.json",
        "secrets.yaml",
        "secrets.yml",
    ];
    const STARTS: [&str; 3] = [".env.", ".env-", ".env_"];
    const ENDS: &[&str] = &[
        ".env",
        ".key",
        ".pem",
        ".tfvars",
        ".tfvars.json",
        "credentials.json",
        "credentials.toml",
        "secrets.json",
        "secrets.toml",
    ];
    // As Google's console names its downloads, and as people rename them.
    const IN_JSON: [&str; 5] =
        ["adminsdk", "client_secret", "service-account", "service_account", "serviceaccount"];
    const TEMPLATES: [&str; 4] = ["dist", "example", "sample", "template"];

    let name = name.to_ascii_lowercase();
    let is_usual = NAMES.contains(&name.as_str())
        || STARTS.iter().any(|start| name.starts_with(start))
        || ENDS.iter().any(|end| name.ends_with(end))
        || name.ends_with(".json") && IN_JSON.iter().any(|part| name.contains(part));
    is_usual && !name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))
}

/// Whether the folders within one of this name are other people's packages, whose sample keys are no secrets.
/// Its own files count, since a project may have an app called `vendor` or `registry`.
pub fn is_package_folder(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        ".cache",
        ".npm",
        ".rustup",
        ".tox",
        ".venv",
        "__pycache__",
        "node_modules",
        "registry",
        "site-packages",
        "target",
        "vendor",
        "venv",
    ];
    NAMES.contains(&name)
}
