//! For hosting a program that talks to the host, such as another agent's harness.

use outboard_guest::protocol::{Channel, MAX_KEPT_BYTES, ReadLog};

use super::{Awake, PortStream, Process, Sandbox, Spawn};
use crate::{Result, lifecycle::Reason};

const ERROR_BYTES: u32 = 4096;

impl Sandbox {
    /// The next connection that a program made to the [gateway port](Awake::gateway_port), whatever `network` is.
    ///
    /// A few wait until they are taken, and further ones are closed. Safe to cancel.
    pub async fn accept_gateway(&self) -> PortStream {
        let tunnel = self.cell.gateway.next().await;
        PortStream::new(Box::new(tunnel), self.cell.hold(Reason::Stream), self.clone())
    }

    /// [Releases](Self::release) every operation whose name starts with `prefix`, whichever process sent it.
    pub fn release_all(&self, prefix: &str) {
        self.cell.uncollected(prefix).iter().for_each(|operation| self.release(operation));
    }
}

impl Awake {
    /// The port on the sandbox's loopback that leads to [`Sandbox::accept_gateway`]. It changes with each wake.
    pub fn gateway_port(&self) -> u16 {
        self.gateway_port
    }
}

impl Spawn {
    /// Keeps stdout apart from [stderr](Process::errors) and loses none of it: once 64 MiB are held, the process
    /// waits until they are [trimmed](Process::trim).
    pub fn lossless(mut self) -> Self {
        (self.request.merge, self.request.lossless) = (false, true);
        self.request.log_bytes = MAX_KEPT_BYTES;
        self
    }
}

impl Process {
    /// Drops its output before this offset.
    pub async fn trim(&self, offset: u64) -> Result<()> {
        let trim =
            |machine: crate::machine::Live| async move { machine.trim(self.id(), offset).await };
        self.sandbox.if_running(trim).await.map(drop)
    }

    /// The last 4 KiB of a [lossless](Spawn::lossless) process's stderr; nothing once the sandbox has slept.
    pub async fn errors(&self) -> Result<String> {
        let request =
            &ReadLog { channel: Channel::Stderr, ..self.request(None, ERROR_BYTES, false) };
        let log = self
            .sandbox
            .if_running(|machine| async move { machine.log(request.clone()).await })
            .await?;
        Ok(log.map(|log| String::from_utf8_lossy(&log.bytes).into_owned()).unwrap_or_default())
    }
}
