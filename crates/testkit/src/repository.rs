//! Git repositories for tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

/// A repository with a work tree, on the branch `main`, in a temporary folder. Its methods panic on failure.
///
/// ```
/// let repository = outboard_testkit::Repository::with_files([("AGENTS.md", "Be brief.\n")]);
/// repository.symlink("CLAUDE.md", "AGENTS.md").write("src/main.py", "print(1)\n").commit("Add a program");
/// assert_eq!(repository.show("main", "src/main.py"), "print(1)\n");
/// ```
#[derive(Clone, Debug)]
pub struct Repository(Arc<TempDir>);

impl Repository {
    /// One with no commit.
    pub fn empty() -> Self {
        let repository = Self(Arc::new(TempDir::new().expect("there is a temporary folder")));
        repository.git(&["init", "--quiet", "--initial-branch=main", "--template="]);
        repository.git(&["config", "receive.denyCurrentBranch", "updateInstead"]);
        repository
    }

    /// One with these files in its first commit.
    pub fn with_files(
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Self {
        let repository = Self::empty();
        for (path, content) in files {
            repository.write(path, content);
        }
        repository.commit("Start");
        repository
    }

    /// Its work tree.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file of the work tree, making its folders.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.place(path.as_ref()), content).expect("the work tree is writable");
        self
    }

    /// Makes a symbolic link in the work tree.
    pub fn symlink(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> &Self {
        std::os::unix::fs::symlink(target, self.place(path.as_ref()))
            .expect("the link's name is free");
        self
    }

    /// Has the real git-lfs store the files that match this pattern, from the next commit on.
    pub fn track_with_lfs(&self, pattern: &str) -> &Self {
        self.git(&["lfs", "install", "--local", "--skip-repo"]);
        self.git(&["lfs", "track", pattern]);
        self
    }

    /// Stages a submodule at the `HEAD` of another repository, under any URL. Its folder stays empty.
    pub fn add_submodule(&self, path: &str, url: &str, other: &Self) -> &Self {
        fs::create_dir_all(self.path().join(path)).expect("the work tree is writable");
        for (key, value) in [("path", path), ("url", url)] {
            self.git(&[
                "config",
                "--file",
                ".gitmodules",
                &format!("submodule.{path}.{key}"),
                value,
            ]);
        }
        self.git(&["update-index", "--add", "--cacheinfo", "160000", &other.resolve("HEAD"), path]);
        self
    }

    /// Commits the whole work tree, and returns the commit's id.
    pub fn commit(&self, message: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.resolve("HEAD")
    }

    /// The id of the commit that a branch, tag or other revision names.
    #[track_caller]
    pub fn resolve(&self, revision: &str) -> String {
        self.git(&["rev-parse", "--verify", &format!("{revision}^{{commit}}")]).trim().to_owned()
    }

    /// A file as a revision has it.
    #[track_caller]
    pub fn show(&self, revision: &str, path: &str) -> String {
        self.git(&["show", &format!("{revision}:{path}")])
    }

    /// Runs git in it, apart from the user's own configuration, and returns what it prints.
    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output().expect("git is installed");
        assert!(
            output.status.success(),
            "git {arguments:?} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The command that [`git`](Self::git) runs, for input or for a failure that is expected.
    pub fn command(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0")]);
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
        git
    }

    fn place(&self, path: &Path) -> PathBuf {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().expect("a file has a folder"))
            .expect("the work tree is writable");
        path
    }
}
