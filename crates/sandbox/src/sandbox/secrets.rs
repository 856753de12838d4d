//! The secrets of one sandbox: the backend's own, those in `env`, and those in its files.

use std::time::Duration;

use outboard_guest::protocol::FindCredentials;
use outboard_text::Document;

use super::Sandbox;
use crate::{Error, Result, machine::Live, secrets::Secrets};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(120);

/// What this process has learnt so far. It costs nothing.
pub fn known_secrets(sandbox: &Sandbox) -> Secrets {
    sandbox.cell.secrets.lock().clone()
}

/// Adds a secret that has to do with this sandbox but is not given to it.
pub fn add_secret(sandbox: &Sandbox, name: &str, value: &str) {
    sandbox.cell.secrets.lock().add_named(name, value);
}

/// The known secrets, after a look at the sandbox's files. Starts it, unless this is a [`once`](Sandbox::once) handle.
pub async fn find_secrets(sandbox: &Sandbox) -> Result<Secrets> {
    if sandbox.once.is_some() {
        return find_secrets_if_awake(sandbox).await;
    }
    sandbox.read(|machine| learn(sandbox, machine)).await?;
    Ok(known_secrets(sandbox))
}

/// The known secrets, after a look at the files of a sandbox that is awake.
pub async fn find_secrets_if_awake(sandbox: &Sandbox) -> Result<Secrets> {
    sandbox.if_running(|machine| learn(sandbox, machine)).await?;
    Ok(known_secrets(sandbox))
}

async fn learn(sandbox: &Sandbox, machine: Live) -> Result<()> {
    let request = FindCredentials {
        mounts: sandbox.cell.settings.mounts.iter().map(|mount| mount.to.clone()).collect(),
        known: *sandbox.cell.credentials_digest.lock(),
    };
    let found = tokio::time::timeout(SEARCH_TIMEOUT, machine.credentials(request)).await;
    let found = found.map_err(|_| Error::unresponsive())??;
    let mut secrets = sandbox.cell.secrets.lock();
    for file in found.files {
        secrets.add_file(&file.name, Document::new(&file.bytes).text());
    }
    *sandbox.cell.credentials_digest.lock() = found.digest;
    Ok(())
}
