use std::path::{Path, PathBuf};

/// The host's `PATH`, as a place to find programs that a sandbox is then shown.
#[derive(Clone, Copy, Debug)]
pub struct HostPath<'a> {
    path: &'a str,
    dir: Option<&'a Path>,
}

impl<'a> HostPath<'a> {
    /// `dir` is the sandbox's. An agent can write there, and so could put there a link to any file of the user's.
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

/// Whether any step of the way to `path` really lies in `dir`.
pub(crate) fn leads_through(path: &Path, dir: Option<&Path>) -> bool {
    let is_within = |step: &Path, dir| step.canonicalize().is_ok_and(|real| real.starts_with(dir));
    dir.is_some_and(|dir| path.ancestors().any(|step| is_within(step, dir)))
}
