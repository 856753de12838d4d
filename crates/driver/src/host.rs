//! Helpers for drivers that show a sandbox the host's files.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The names under which a sandbox's browser is looked for, the lightest first.
pub const CHROMIUM_NAMES: &[&str] = &[
    "chromium-headless-shell",
    "chrome-headless-shell",
    "headless_shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "chrome",
];

/// The host's `PATH`, as a place to find programs that a sandbox is then shown.
#[derive(Clone, Copy, Debug)]
pub struct HostPath<'a> {
    path: &'a str,
    dir: Option<&'a Path>,
}

impl<'a> HostPath<'a> {
    /// Programs in the sandbox's `dir` are ignored: an agent could have put a link to any of the user's files there.
    pub fn new(path: &'a str, dir: Option<&'a Path>) -> Self {
        Self { path, dir }
    }

    /// The real path of the first program called `command`.
    pub fn find(&self, command: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(self.path).filter(|folder| folder.is_absolute());
        folders.filter_map(|folder| self.real(&folder.join(command))).next()
    }

    /// The real path of a file, unless the agent could have planted it.
    pub fn real(&self, file: &Path) -> Option<PathBuf> {
        if !file.is_file() || leads_through(file, self.dir) {
            return None;
        }
        file.canonicalize().ok()
    }

    /// This processor, as npm's packages name it.
    pub fn npm_architecture() -> &'static str {
        if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" }
    }
}

/// Whether `path`, or a folder above it, resolves to a place in `dir`.
pub fn leads_through(path: &Path, dir: Option<&Path>) -> bool {
    let is_within = |step: &Path, dir| step.canonicalize().is_ok_and(|real| real.starts_with(dir));
    dir.is_some_and(|dir| path.ancestors().any(|step| is_within(step, dir)))
}

/// Refuses a host folder that contains one of the [hidden paths](crate::Context::hidden_paths).
pub fn refuse_if_containing(setting: &str, path: &Path, hidden: &[PathBuf]) -> Result<()> {
    let Some(hidden) = hidden.iter().find(|hidden| hidden.starts_with(path)) else { return Ok(()) };
    let why = format!(
        "it contains {}, which holds Outboard's data or settings; name a project's own folder, or \
         keep those elsewhere (OUTBOARD_DATA_DIR, --config)",
        hidden.display()
    );
    Err(refusal(setting, path, &why))
}

pub fn refusal(setting: &str, path: &Path, why: &str) -> Error {
    Error::Invalid(format!("cannot use {} in `{setting}`: {why}", path.display()))
}
