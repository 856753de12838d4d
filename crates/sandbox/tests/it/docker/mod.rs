//! The Docker sandbox, on a real daemon.

mod disk;
mod failures;
mod folders;
mod hardening;
mod network;
mod registry;
mod roots;

use std::{process::Command, sync::Arc};

use async_trait::async_trait;
use outboard_sandbox::conformance::Subject;
use outboard_sandbox::{Observer, Progress, Sandbox, SandboxConfig, SandboxEvent, Sandboxes};
use outboard_testkit::supplied;
use parking_lot::Mutex;
use tempfile::TempDir;

/// A backend. Its sandboxes are deleted when it is dropped.
struct Backend {
    sandboxes: Sandboxes,
    progress: Arc<ProgressLog>,
    folder: TempDir,
}

#[derive(Default)]
struct ProgressLog(Mutex<Vec<Progress>>);

#[async_trait]
impl Observer for ProgressLog {
    async fn observe(&self, _: &str, _: SandboxEvent) -> outboard_sandbox::Result<()> {
        Ok(())
    }

    fn progress(&self, _: &str, progress: Progress) {
        self.0.lock().push(progress);
    }
}

impl Backend {
    fn new() -> Self {
        Self::at(&supplied("OUTBOARD_TEST_DOCKER_HOST"))
    }

    fn at(host: &str) -> Self {
        let (folder, progress) = (tempfile::tempdir().unwrap(), Arc::<ProgressLog>::default());
        Self { sandboxes: open(&folder, host, &progress), progress, folder }
    }

    /// Detaches from its sandboxes and opens them again, as a new process would.
    async fn restart(&mut self) {
        self.sandboxes.detach().await;
        self.sandboxes = open(&self.folder, &supplied("OUTBOARD_TEST_DOCKER_HOST"), &self.progress);
    }

    async fn create(&self, config: SandboxConfig) -> Sandbox {
        self.sandboxes.create(config).await.unwrap()
    }

    /// Why a sandbox does not start, having checked that the attempt left nothing.
    async fn failure(&self, config: SandboxConfig) -> String {
        let sandbox = self.create(config).await;
        let error = sandbox.exec("true").await.unwrap_err().to_string();
        assert_eq!(traces(&sandbox), "", "{error}");
        error
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        crate::commands::delete_all(&self.sandboxes);
    }
}

fn open(folder: &TempDir, host: &str, progress: &Arc<ProgressLog>) -> Sandboxes {
    let builder = Sandboxes::builder(folder.path().join("data")).observer(progress.clone());
    builder.variable("DOCKER_HOST", host).build()
}

pub(crate) fn subject() -> Subject {
    Subject::new(config()).variable("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"))
}

fn config() -> SandboxConfig {
    SandboxConfig::docker(supplied("OUTBOARD_TEST_DOCKER_IMAGE"))
}

/// Runs a script on the host, in which `docker` talks to the tests' daemon.
fn sh(script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The containers and volumes that a sandbox has.
fn traces(sandbox: &Sandbox) -> String {
    let filter = format!("--quiet --filter label=outboard.sandbox={}", sandbox.id());
    sh(&format!("docker ps --all {filter}; docker volume ls {filter}"))
}
