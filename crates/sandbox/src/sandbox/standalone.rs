//! Sandboxes in the user's data folder, for programs that want no set-up.

use std::path::PathBuf;
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};

use super::Sandbox;
use crate::{Result, SandboxConfig, Sandboxes, lifecycle::Manager};

impl Sandbox {
    /// A temporary sandbox: it starts on first use, and is deleted with its last handle unless it is
    /// [kept](Self::keep). Wrong settings are reported at its first use.
    pub fn new(config: SandboxConfig) -> Self {
        Sandboxes::default().temporary(config)
    }

    /// A [temporary](Self::new) sandbox in Linux namespaces, with this machine's programs and none of its secrets.
    pub fn local() -> Self {
        Self::new(SandboxConfig::local())
    }

    /// A [temporary](Self::new) Docker container of this image.
    pub fn docker(image: impl Into<String>) -> Self {
        Self::new(SandboxConfig::docker(image))
    }

    /// A [temporary](Self::new) E2B sandbox of this template.
    pub fn e2b(template: impl Into<String>) -> Self {
        Self::new(SandboxConfig::e2b(template))
    }

    /// A [temporary](Self::new) pod of this image, in the cluster and namespace that `kubectl` would use.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::new(SandboxConfig::kubernetes(image))
    }

    /// A [temporary](Self::new) sandbox that is only files and a shell interpreter in this process's memory.
    pub fn memory() -> Self {
        Self::new(SandboxConfig::memory())
    }

    /// Opens a sandbox that was made by [`new`](Self::new) or a constructor like it, and then kept.
    pub async fn open(id: &str) -> Result<Self> {
        Sandboxes::default().get(id).await
    }
}

impl Default for Sandboxes {
    /// Those in `standalone/` beneath `OUTBOARD_DATA_DIR`, or else beneath the user's data folder.
    ///
    /// Calls on one Tokio runtime share their sandboxes, as clones do.
    /// The first call in a process also removes, in the background, what killed processes have left there.
    fn default() -> Self {
        static SWEEP: Once = Once::new();
        // A manager's tasks and connections end with their runtime, so no other may rely on them.
        static OPEN: Mutex<Vec<(PathBuf, Id, Weak<Manager>)>> = Mutex::new(Vec::new());
        let data_dir = data_dir();
        let build = || Self::builder(data_dir.join("standalone")).hide(&data_dir).build();
        let Ok(runtime) = Handle::try_current() else { return build() };

        let mut open = OPEN.lock();
        open.retain(|(.., manager)| {
            manager.upgrade().is_some_and(|it| it.check_not_detached().is_ok())
        });
        let known =
            open.iter().filter(|(folder, id, _)| *folder == data_dir && *id == runtime.id());
        if let Some(manager) = known.filter_map(|(.., manager)| manager.upgrade()).next_back() {
            return Self { manager };
        }
        let sandboxes = build();
        open.push((data_dir, runtime.id(), Arc::downgrade(&sandboxes.manager)));
        let swept = sandboxes.clone();
        SWEEP.call_once(|| drop(runtime.spawn(async move { swept.sweep().await })));
        sandboxes
    }
}

fn data_dir() -> PathBuf {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let beneath_home =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    variable("OUTBOARD_DATA_DIR").unwrap_or_else(|| {
        let user_data =
            variable("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(beneath_home)));
        user_data.unwrap_or_default().join("outboard")
    })
}
