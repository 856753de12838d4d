//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_driver::Storage;
pub use outboard_driver::host::{CHROMIUM_NAMES, HostPath};
pub use outboard_guest::protocol::is_credential_file;

pub use crate::egress::BackendProxy;
pub use crate::git_guard::enclosing_repository;
pub use crate::location::{COPY_NAME, Database, Ownership};
pub use crate::record::SandboxRecord;
pub use crate::records::Records;
pub use crate::sandbox::hosting::{
    accept_gateway, error_output, gateway_port, lossless, release_all, trim_output,
};
pub use crate::sandbox::secrets::{
    add_secret, find_secrets, find_secrets_if_awake, known_secrets, may_have_masked, note_masking,
    secrets_in_dir,
};
pub use crate::secrets::{MASK, RotatingSecret, Secrets};
use crate::{Awake, Kind, Result, Sandbox, Sandboxes, SandboxesBuilder};

/// Fills a new sandbox before its `setup` command and its first use.
#[async_trait]
pub trait Provisioner: Send + Sync + 'static {
    /// Runs until it has succeeded once, each time on a fresh disk. `seed` is that of the sandbox's record.
    ///
    /// Use the handle given here: any other waits for this to return.
    async fn provision(
        &self,
        sandbox: &Sandbox,
        seed: &serde_json::Value,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

/// Keeps records here instead of in files. Give each store a [label](SandboxesBuilder::label) of its own.
pub fn with_records(mut builder: SandboxesBuilder, records: Arc<dyn Records>) -> SandboxesBuilder {
    builder.options.records = Some(records);
    builder
}

/// Says where the records are, if that is not the data folder.
pub fn with_database(
    mut builder: SandboxesBuilder,
    database: Option<Database>,
) -> SandboxesBuilder {
    builder.options.database = database;
    builder
}

/// What a new record must be marked with.
pub fn ownership(sandboxes: &Sandboxes) -> &Ownership {
    sandboxes.manager.ownership()
}

/// The ids of the sandboxes that this process has awake, and in which nothing runs or waits to be collected.
pub fn idle_sandboxes(sandboxes: &Sandboxes) -> Vec<String> {
    sandboxes.manager.idle_ids()
}

/// The kinds whose sandboxes every node of a cluster can reach.
pub fn remote_kinds(sandboxes: &Sandboxes) -> Vec<Kind> {
    sandboxes.manager.drivers.kinds_in(Storage::Remote)
}

/// Runs this on each new sandbox.
pub fn with_provisioner(
    mut builder: SandboxesBuilder,
    provisioner: Arc<dyn Provisioner>,
) -> SandboxesBuilder {
    builder.options.provisioner = Some(provisioner);
    builder
}

/// Masks these secrets for every sandbox.
pub fn with_secrets(mut builder: SandboxesBuilder, secrets: Secrets) -> SandboxesBuilder {
    builder.options.secrets = secrets;
    builder
}

/// The sandbox of a record that the caller has loaded.
pub fn open_record(sandboxes: &Sandboxes, record: &SandboxRecord) -> Sandbox {
    sandboxes.open(record)
}

/// Disarms the repositories that a sandbox has made in its `dir`, and returns the code and message of each warning.
///
/// The observer is not notified, so this is for a caller that the observer would wait for.
pub async fn sweep_git(sandboxes: &Sandboxes, id: &str) -> Vec<(&'static str, String)> {
    match sandboxes.manager.existing_instance(id) {
        Some(instance) => instance.sweep_git_and_take_warnings().await,
        None => Vec::new(),
    }
}

/// Like [`Sandbox::if_awake`], but `None` also where [`Sandbox::wake`] has checks to make before the next operation.
pub fn if_ready(sandbox: &Sandbox) -> Option<Awake> {
    sandbox.if_awake().filter(|_| sandbox.instance.git.is_none())
}

/// Names the daemon that holds this kind's sandboxes, if it has one. Processes that get the same name
/// reach the same sandboxes.
pub async fn daemon_id(sandboxes: &Sandboxes, kind: Kind) -> Result<Option<String>> {
    sandboxes.manager.driver(kind)?.daemon_id().await
}

/// Whether its files have ever been lost. Never starts it.
pub async fn was_lost(sandbox: &Sandbox) -> Result<bool> {
    let record = sandbox.instance.load().await?;
    Ok(record.was_lost || record.unreported_loss)
}
