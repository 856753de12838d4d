//! The secrets of one sandbox: the backend's own, those in `env`, and those in its files.

use std::{fs, sync::Arc, sync::atomic::Ordering, time::Duration};

use outboard_driver::machine::Machine;
use outboard_guest::protocol::{
    Credentials, FindCredentials, MAX_CREDENTIAL_FILE_BYTES, MAX_CREDENTIAL_FILES, Request,
    is_credential_file,
};
use outboard_text::Document;

use super::{Sandbox, operation::unresponsive};
use crate::{Result, SandboxConfig, host_folders::read_untrusted, secrets::Secrets};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(120);

/// The secrets that this process has found so far. It does no I/O.
pub fn known_secrets(sandbox: &Sandbox) -> Secrets {
    sandbox.instance.secrets.lock().clone()
}

/// Adds a secret that has to do with this sandbox but is not given to it.
pub fn add_secret(sandbox: &Sandbox, name: &str, value: &str) {
    sandbox.instance.secrets.lock().add_named(name, value);
}

/// Records that a model which works in this sandbox has been shown the mask.
pub fn note_masking(sandbox: &Sandbox) {
    sandbox.instance.has_masked.store(true, Ordering::Relaxed);
}

/// Whether the mask may stand for a secret here. Where there are only the backend's, it mostly is just a word.
pub fn may_have_masked(sandbox: &Sandbox) -> bool {
    let instance = &sandbox.instance;
    instance.has_masked.load(Ordering::Relaxed)
        || instance.secrets.lock().has_more_than(&instance.manager.options.secrets)
}

/// The known secrets, after a look at the sandbox's files. Starts it, unless this is a [`once`](Sandbox::once) handle.
pub async fn find_secrets(sandbox: &Sandbox) -> Result<Secrets> {
    if sandbox.op_id.is_some() {
        return find_secrets_if_awake(sandbox).await;
    }
    sandbox.read(|machine| scan_files(sandbox, machine)).await?;
    Ok(known_secrets(sandbox))
}

/// The known secrets, after a look at the files of a sandbox that is awake.
pub async fn find_secrets_if_awake(sandbox: &Sandbox) -> Result<Secrets> {
    sandbox.if_running(|machine| scan_files(sandbox, machine)).await?;
    Ok(known_secrets(sandbox))
}

/// The secrets in the files at the top of `dir`. This needs no sandbox, and is quick however large the folder is.
pub async fn secrets_in_dir(config: &SandboxConfig) -> Secrets {
    let Some(dir) = config.dir.clone() else { return Secrets::default() };
    let search = move || {
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let names = names.filter(|name| is_credential_file(name)).take(MAX_CREDENTIAL_FILES);
        let mut secrets = Secrets::default();
        for name in names.chain([".git/config".to_owned()]) {
            let bytes = read_untrusted(&dir.join(&name), MAX_CREDENTIAL_FILE_BYTES);
            secrets.add_file(&name, Document::new(&bytes.unwrap_or_default()).text());
        }
        secrets
    };
    tokio::task::spawn_blocking(search).await.unwrap_or_default()
}

async fn scan_files(sandbox: &Sandbox, machine: Arc<dyn Machine>) -> Result<()> {
    let request = Request::Credentials(FindCredentials {
        mounts: sandbox.instance.settings().mounts.iter().map(|mount| mount.to.clone()).collect(),
        known: *sandbox.instance.credentials_digest.lock(),
    });
    let found = tokio::time::timeout(SEARCH_TIMEOUT, machine.ask(&request)).await;
    let found: Credentials = found.map_err(|_| unresponsive())??;
    let mut secrets = sandbox.instance.secrets.lock();
    for file in found.files {
        secrets.add_file(&file.name, Document::new(&file.bytes).text());
    }
    *sandbox.instance.credentials_digest.lock() = found.digest;
    Ok(())
}
