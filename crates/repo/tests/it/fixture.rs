//! A data folder, a project on the host, and sandboxes made from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use outboard_repo::{Error, Origin, Repo, Workspaces};
use outboard_sandbox::{Sandbox, SandboxConfig, Sandboxes};
use tempfile::TempDir;

pub(crate) struct World {
    root: TempDir,
    pub(crate) workspaces: Workspaces,
    pub(crate) project: PathBuf,
}

impl World {
    /// The project is an empty folder.
    pub(crate) fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let project = root.path().join("my project");
        fs::create_dir(&project).unwrap();
        Self { workspaces: Workspaces::new(root.path().join("data")), project, root }
    }

    /// The project is a repository with one commit of these files on `main`.
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let world = Self::new();
        world.sh("git init -q -b main");
        world.commit(files);
        world
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> String {
        files.iter().for_each(|(path, content)| self.write(path, content));
        self.sh("git add -A && git commit -q --allow-empty -m change && git rev-parse HEAD")
    }

    /// Runs a script on the host, in the project.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        sh(&self.project, script)
    }

    pub(crate) fn repo(&self) -> Repo {
        Repo::new(self.project.to_str().unwrap())
    }

    pub(crate) async fn pin(&self, repo: &Repo) -> Result<Origin, Error> {
        Ok(self.workspaces.prepare(Some(repo), None).await?.0)
    }

    pub(crate) fn mirror(&self) -> PathBuf {
        let mut entries =
            fs::read_dir(self.path("data/mirrors")).unwrap().map(|entry| entry.unwrap().path());
        entries.find(|path| path.extension().is_some_and(|ending| ending == "git")).unwrap()
    }

    pub(crate) async fn session(&self, repo: &Repo) -> Session<'_> {
        self.start(self.pin(repo).await.unwrap(), SandboxConfig::local()).await
    }

    pub(crate) async fn session_in_dir(&self) -> Session<'_> {
        let (origin, _) = self.workspaces.prepare(None, Some(&self.project)).await.unwrap();
        self.start(origin, SandboxConfig::local().dir(self.project.clone()).toolchains(false)).await
    }

    pub(crate) async fn start(&self, origin: Origin, config: SandboxConfig) -> Session<'_> {
        let sandbox = Sandboxes::builder(self.path("data")).build().create(config).await.unwrap();
        let origin = serde_json::from_value(serde_json::to_value(origin).unwrap()).unwrap();
        let session = Session { world: self, origin, sandbox };
        session.provision().await.unwrap();
        session
    }
}

pub(crate) struct Session<'a> {
    world: &'a World,
    pub(crate) origin: Origin,
    pub(crate) sandbox: Sandbox,
}

impl Session<'_> {
    /// Runs a script as the agent.
    pub(crate) async fn sh(&self, script: &str) -> String {
        let output = self.sandbox.exec(format!("set -e; {script}")).await.unwrap();
        assert_eq!(output.exit_code, 0, "{script}: {}", output.stderr);
        output.stdout.trim_end().to_owned()
    }

    pub(crate) async fn provision(&self) -> Result<(), Error> {
        self.world.workspaces.provision(&self.origin, &self.sandbox).await
    }

    pub(crate) async fn diff(&self) -> Result<Vec<u8>, Error> {
        self.world.workspaces.diff(&self.origin, &self.sandbox).await
    }

    pub(crate) async fn push(&self, repo: &Repo, branch: &str) -> Result<String, Error> {
        self.world
            .workspaces
            .push(&self.origin, repo, &self.sandbox, branch, Some("It's $done"))
            .await
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ = tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(self.sandbox.delete())
        });
    }
}

#[track_caller]
pub(crate) fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    for role in ["AUTHOR", "COMMITTER"] {
        command
            .env(format!("GIT_{role}_NAME"), "Owner")
            .env(format!("GIT_{role}_EMAIL"), "owner@example.com");
    }
    let output = command.env("GIT_CONFIG_NOSYSTEM", "1").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, code: &str, words: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(words), "{}: {error}", error.code());
}

/// Runs one test in a process of its own, with these variables.
#[track_caller]
pub(crate) fn passes_with(test: &str, variables: &[(&str, &str)]) {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    let output = tests.arg(test).envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
