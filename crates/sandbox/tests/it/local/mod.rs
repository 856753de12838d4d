//! The local sandbox, seen from inside. `plain_user` runs all of this again without root.

mod caps;
mod disk;
mod folders;
mod installs;
mod isolation;
mod lifetime;
mod plain_user;
mod toolchains;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use outboard_sandbox::{Sandbox, SandboxConfig, Sandboxes, SandboxesBuilder};
use tempfile::TempDir;

/// A scratch folder, with the data folder in it. Its sandboxes are deleted when it is dropped.
struct Host {
    sandboxes: Sandboxes,
    root: PathBuf,
    _folder: TempDir,
}

impl Host {
    fn new() -> Self {
        Self::with(|root| Sandboxes::builder(root.join("data")))
    }

    fn with(builder: impl FnOnce(&Path) -> SandboxesBuilder) -> Self {
        // Not in /tmp, where the sandbox's own /tmp would hide everything anyway.
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = folder.path().canonicalize().unwrap();
        Self { sandboxes: builder(&root).build(), root, _folder: folder }
    }

    async fn create(&self, config: SandboxConfig) -> Sandbox {
        self.sandboxes.create(config).await.unwrap()
    }

    /// Runs a script on the host, in the scratch folder.
    fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.root).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "A").env(format!("GIT_{role}_EMAIL"), "a@b.test");
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn write(&self, path: &str, content: &str) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn folder_of(&self, sandbox: &Sandbox) -> PathBuf {
        self.root.join("data/sandboxes/local").join(sandbox.id())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        crate::commands::delete_all(&self.sandboxes);
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
