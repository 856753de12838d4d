use std::convert::Infallible;
use std::time::Duration;

use outboard_client::sandbox::{Sandbox, SandboxConfig};
use outboard_client::{Error, ErrorKind};

use crate::backend::Backend;
use crate::failure::Failure;

/// A server deletes the sandbox after this long without use, in case this process was killed.
const EXPIRY_SECONDS: u32 = 24 * 60 * 60;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(3 * 60 * 60);

/// A sandbox that lasts as long as one command.
pub(crate) struct TemporarySandbox {
    pub sandbox: Sandbox,
    /// With no server it is tied to this process, so that the next command removes it if this one is killed.
    local: Option<outboard::sandbox::Sandbox>,
}

impl TemporarySandbox {
    pub(crate) async fn create(
        backend: &Backend,
        mut config: SandboxConfig,
    ) -> Result<Self, Error> {
        let sandboxes = backend.client.sandboxes();
        let Some(outboard) = &backend.local else {
            config.delete_after_seconds = Some(EXPIRY_SECONDS);
            return Ok(Self { sandbox: sandboxes.create(config).await?, local: None });
        };
        let local = outboard.sandboxes().temporary(outboard.sandboxes().checked(config)?);
        Ok(Self { sandbox: sandboxes.get(local.id()), local: Some(local) })
    }

    /// Keeps a server from deleting it as unused.
    pub(crate) async fn keep_alive(&self) -> Infallible {
        loop {
            tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
            if let Err(error) = self.sandbox.exec("true").await {
                tracing::warn!(%error, "the server may remove the sandbox as unused");
            }
        }
    }

    /// Deletes it. A failure to do so never hides the `outcome` of its work.
    pub(crate) async fn remove(self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        let deleted = match &self.local {
            Some(local) => local.delete().await.map_err(Error::from),
            None => self.sandbox.delete().await,
        };
        let error = deleted.err().filter(|error| error.kind() != ErrorKind::NotFound);
        let Some(error) = error else { return outcome };
        let advice = format!("try `outboard sandbox delete {}`", self.sandbox.id());
        let failure = Failure::failed(format!("the sandbox was not removed: {error}; {advice}"));
        if outcome.is_ok() {
            return Err(failure);
        }
        failure.report();
        outcome
    }
}
