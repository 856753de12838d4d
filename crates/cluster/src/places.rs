//! Which nodes can reach a sandbox. Only those may take its lease.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use outboard_sandbox::unstable::{SandboxRecord, daemon_id};
use outboard_sandbox::{Kind, State};
use outboard_store as store;

use outboard_api::{Error, ErrorCode};

use crate::{Node, POLL};

/// Names a data folder, whichever process has it and wherever it is moved.
const FILE: &str = "node";

/// A shared value, set once any node has used Docker. Until then the others leave their daemons alone.
const DOCKER_IS_USED: &str = "docker";
const DAEMON_TIMEOUT: Duration = Duration::from_secs(5);

/// From where a sandbox can be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Anywhere,
    /// With the data folder of the node that made it.
    Folder,
    /// With the Docker daemon that has its container.
    Daemon,
}

impl Reach {
    pub fn of(record: &SandboxRecord, remote_kinds: &[Kind]) -> Self {
        let config = record.config();
        let is_unmade = matches!(record.state(), State::None | State::Lost);
        match config.kind.unwrap_or_default() {
            // The same path on another machine is another folder.
            _ if config.dir.is_some() || !config.mounts.is_empty() => Self::Folder,
            kind if is_unmade || remote_kinds.contains(&kind) => Self::Anywhere,
            Kind::Docker => Self::Daemon,
            _ => Self::Folder,
        }
    }
}

impl Node {
    pub(crate) async fn place_of(&self, record: &str) -> Result<Option<String>, store::Error> {
        let remote_kinds = self.local.get().map_or(&[][..], |local| &local.remote_kinds);
        let reach =
            serde_json::from_str(record).map_or(Reach::Folder, |it| Reach::of(&it, remote_kinds));
        Ok(match reach {
            Reach::Anywhere => None,
            Reach::Folder => Some(self.folder.clone()),
            // A daemon that is down can't say who else reaches it. The next save corrects this.
            Reach::Daemon => self.daemon().await?.or_else(|| Some(self.folder.clone())),
        })
    }

    /// Apart from the poll, which a daemon that hangs must not hold up.
    pub(crate) async fn keep_looking_for_daemon(self: Arc<Self>) {
        while self.sandboxes().is_some() {
            let _ = self.look_for_daemon().await;
            tokio::time::sleep(POLL).await;
        }
    }

    /// Offers this node's daemon to the cluster, if there is a use for it.
    pub(crate) async fn look_for_daemon(&self) -> Result<(), store::Error> {
        let is_known = self.registration.lock().await.daemon.is_some();
        if !is_known && self.cluster().shared_value(DOCKER_IS_USED).await?.is_some() {
            self.daemon().await?;
        }
        Ok(())
    }

    async fn daemon(&self) -> Result<Option<String>, store::Error> {
        if let Some(place) = &self.registration.lock().await.daemon {
            return Ok(Some(place.clone()));
        }
        let sandboxes = self.sandboxes().ok_or(store::Error::Closed)?;
        let asked = tokio::time::timeout(DAEMON_TIMEOUT, daemon_id(&sandboxes, Kind::Docker)).await;
        let Ok(Ok(Some(id))) = asked else { return Ok(None) };
        let place = format!("docker {id}");
        self.cluster().shared_value_or_insert(DOCKER_IS_USED, "yes").await?;
        self.register(|next| next.daemon = Some(place.clone())).await?;
        Ok(Some(place))
    }
}

/// The place of the sandboxes in a data folder. The first call names the folder.
pub async fn folder_place(data_dir: &Path) -> Result<String, Error> {
    let folder = data_dir.to_owned();
    let named = tokio::task::spawn_blocking(move || name_of(&folder)).await;
    let name = named.map_err(|_| Error::closed())?.map_err(|cause| {
        let message = format!("cannot use {}: {cause}", data_dir.join(FILE).display());
        Error::from_code(ErrorCode::DataDir, message)
    })?;
    Ok(format!("folder {name}"))
}

fn name_of(folder: &Path) -> io::Result<String> {
    let mut private = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
    private.recursive(true).create(folder)?;
    let path = folder.join(FILE);
    let mut file = std::fs::File::options().append(true).create(true).open(&path)?;
    // Of two processes that start together, the first writes and the second reads.
    file.lock()?;
    if file.metadata()?.len() == 0 {
        writeln!(file, "{}", uuid::Uuid::new_v4().simple())?;
        file.sync_all()?;
    }
    Ok(std::fs::read_to_string(&path)?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use outboard_sandbox::SandboxConfig;
    use serde_json::json;

    use super::*;

    fn reach(config: serde_json::Value, state: &str) -> Reach {
        let config: SandboxConfig = serde_json::from_value(config).unwrap();
        let mut record = serde_json::to_value(SandboxRecord::new(config)).unwrap();
        record["state"] = state.into();
        Reach::of(&serde_json::from_value(record).unwrap(), &[Kind::E2b, Kind::Kubernetes])
    }

    #[test]
    fn a_sandbox_is_tied_to_a_machine_only_once_something_of_it_is_there() {
        for (kind, made) in [
            ("local", Reach::Folder),
            ("memory", Reach::Folder),
            ("docker", Reach::Daemon),
            ("kubernetes", Reach::Anywhere),
            ("e2b", Reach::Anywhere),
        ] {
            for state in ["none", "lost"] {
                assert_eq!(reach(json!({"kind": kind}), state), Reach::Anywhere, "{kind}");
            }
            for state in ["starting", "awake", "asleep"] {
                assert_eq!(reach(json!({"kind": kind}), state), made, "{kind}");
            }
        }
        assert_eq!(reach(json!({"kind": "docker", "dir": "/src"}), "none"), Reach::Folder);
    }

    #[test]
    fn a_data_folder_keeps_its_name_and_another_gets_its_own() {
        let root = tempfile::tempdir().unwrap();
        let name = |folder| name_of(&root.path().join(folder)).unwrap();
        assert_eq!(name("a"), name("a"));
        assert_ne!(name("a"), name("b"));
    }
}
