//! A data folder, a project on the host, and sandboxes made from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use outboard_repo::{Diff, Error, Origin, Pushed, Repo, Warning, Workspaces};
use outboard_sandbox::{Network, Sandbox, SandboxConfig, Sandboxes};
use outboard_testkit::supplied;
use tempfile::TempDir;

pub(crate) struct World {
    root: TempDir,
    pub(crate) workspaces: Workspaces,
    pub(crate) project: PathBuf,
}

/// The sandboxes that differ for git.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Local,
    WithoutLfs,
    Docker,
}

impl Place {
    pub(crate) fn config(self) -> SandboxConfig {
        match self {
            Self::Docker => SandboxConfig::docker(supplied("OUTBOARD_TEST_DOCKER_IMAGE")),
            _ => SandboxConfig::local().toolchains(false),
        }
    }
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
        Ok(self.workspaces.prepare(Some(repo), None).await?.origin)
    }

    pub(crate) fn mirror(&self) -> PathBuf {
        let mut entries =
            fs::read_dir(self.path("data/mirrors")).unwrap().map(|entry| entry.unwrap().path());
        entries.find(|path| path.extension().is_some_and(|ending| ending == "git")).unwrap()
    }

    pub(crate) async fn session(&self, repo: &Repo) -> Session<'_> {
        self.checkout(repo, Place::Local, Network::Web).await
    }

    pub(crate) async fn checkout(
        &self,
        repo: &Repo,
        place: Place,
        network: Network,
    ) -> Session<'_> {
        self.start_at(
            self.pin(repo).await.unwrap(),
            Some(repo),
            place,
            place.config().network(network),
        )
        .await
    }

    pub(crate) async fn session_in_dir(&self) -> Session<'_> {
        self.session_in(&self.project, Place::Local).await
    }

    pub(crate) async fn session_in(&self, dir: &Path, place: Place) -> Session<'_> {
        if place == Place::Docker {
            // It takes no folder of root's.
            self.sh("[ $(id -u) != 0 ] || chown -R 1234:1234 .");
        }
        let origin = self.workspaces.prepare(None, Some(dir)).await.unwrap().origin;
        self.start_at(origin, None, place, place.config().dir(dir.to_owned())).await
    }

    pub(crate) async fn start(&self, origin: Origin, config: SandboxConfig) -> Session<'_> {
        self.start_at(origin, None, Place::Local, config).await
    }

    async fn start_at(
        &self,
        origin: Origin,
        repo: Option<&Repo>,
        place: Place,
        config: SandboxConfig,
    ) -> Session<'_> {
        // `../home/.gitconfig` has the user's own settings.
        let home = self.path("home");
        fs::create_dir_all(&home).unwrap();
        let mut builder =
            Sandboxes::builder(self.path("data")).variable("HOME", home.to_str().unwrap());
        if place == Place::Docker {
            builder = builder.variable("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
        }
        let sandbox = builder.build().create(config).await.unwrap();
        let origin = serde_json::from_value(serde_json::to_value(origin).unwrap()).unwrap();
        let mut session = Session { world: self, origin, sandbox, warnings: Vec::new() };
        if place == Place::WithoutLfs {
            let programs = session
                .sh("mkdir ~/bin; ln -s /usr/bin/* ~/bin; rm ~/bin/git-lfs; echo ~/bin")
                .await;
            let variables = [("PATH", &*programs), ("GIT_CONFIG_NOSYSTEM", "1")];
            session
                .sandbox
                .set_env(variables.map(|(name, it)| (name.into(), Some(it.into()))).into())
                .await
                .unwrap();
        }
        session.warnings =
            self.workspaces.provision(&session.origin, repo, &session.sandbox).await.unwrap();
        session
    }

    /// Applies a patch in a folder, as its user would.
    #[track_caller]
    pub(crate) fn apply(&self, folder: &Path, diff: Diff) {
        fs::write(self.path("patch"), diff.into_bytes()).unwrap();
        sh(
            folder,
            &format!(
                "HOME='{}' git apply '{}'",
                self.path("home").display(),
                self.path("patch").display()
            ),
        );
    }
}

pub(crate) struct Session<'a> {
    world: &'a World,
    pub(crate) origin: Origin,
    pub(crate) sandbox: Sandbox,
    /// Those of the checkout.
    pub(crate) warnings: Vec<Warning>,
}

impl Session<'_> {
    /// Runs a script as the agent.
    pub(crate) async fn sh(&self, script: &str) -> String {
        let output = self.sandbox.exec(format!("set -e; {script}")).await.unwrap();
        assert_eq!(output.exit_code, 0, "{script}: {}", output.stderr);
        output.stdout.trim_end().to_owned()
    }

    pub(crate) async fn provision(&self) -> Result<(), Error> {
        self.world.workspaces.provision(&self.origin, None, &self.sandbox).await.map(drop)
    }

    pub(crate) async fn diff(&self) -> Result<Vec<u8>, Error> {
        Ok(self.world.workspaces.diff(&self.origin, &self.sandbox).await?.patch)
    }

    pub(crate) async fn changes(&self) -> Diff {
        self.world.workspaces.diff(&self.origin, &self.sandbox).await.unwrap()
    }

    pub(crate) async fn push(&self, repo: &Repo, branch: &str) -> Result<String, Error> {
        Ok(self.push_with_warnings(repo, branch).await?.commit)
    }

    pub(crate) async fn push_with_warnings(
        &self,
        repo: &Repo,
        branch: &str,
    ) -> Result<Pushed, Error> {
        self.world
            .workspaces
            .push(&self.origin, repo, &self.sandbox, branch, Some("It's $done"))
            .await
    }

    pub(crate) async fn fork(&self) -> Self {
        let sandbox = self.sandbox.fork(SandboxConfig::local()).await.unwrap();
        Self { world: self.world, origin: self.origin.clone(), sandbox, warnings: Vec::new() }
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
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{script}: {printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    printed.trim_end().to_owned()
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, code: &str, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.code().as_str() == code && error.to_string().contains(words),
        "{}: {error}",
        error.code()
    );
}

/// Runs one test in a process of its own, with these variables.
#[track_caller]
pub(crate) fn passes_with(test: &str, variables: &[(&str, &str)]) {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    let output = tests.arg(test).envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

/// Checks that there is one warning for each of these codes, with each of its words.
#[track_caller]
pub(crate) fn assert_warns(warnings: &[Warning], expected: &[(&str, &[&str])]) {
    for (code, words) in expected {
        let fits =
            |it: &Warning| it.code == *code && words.iter().all(|word| it.message.contains(word));
        assert!(warnings.iter().any(fits), "no {code} with {words:?} in {warnings:#?}");
    }
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
}

/// The files of a patch, in order of their names.
pub(crate) fn paths_in(diff: &Diff) -> Vec<String> {
    let patch = String::from_utf8_lossy(&diff.patch);
    let headers = patch.lines().filter_map(|line| line.strip_prefix("diff --git "));
    let mut paths: Vec<_> = headers
        .map(|it| {
            it.rsplit_once("b/")
                .filter(|_| it.ends_with('"'))
                .or(it.split_once(" b/"))
                .unwrap()
                .1
                .to_owned()
        })
        .collect();
    paths.sort();
    paths
}
