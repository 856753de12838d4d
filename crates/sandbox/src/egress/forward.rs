//! Carries connections to a port of the sandbox's loopback on to the same port of the backend's.

use tokio::io::copy_bidirectional;

use super::{Egress, dial::Refusal, proxy::LINGER};
use crate::link::Tunnel;

impl Egress {
    /// The ports of the entries in `allow` that commands would take for their own loopback. `None` is every port.
    pub(crate) fn loopback_ports(&self) -> Vec<Option<u16>> {
        self.policy.loopback_ports()
    }

    /// The client speaks no HTTP to us, so the reason for a failure goes only into the command's notes.
    pub(crate) async fn forward(&self, mut client: Tunnel, port: u16) {
        let Some(target) = self.policy.loopback_target(port) else { return };
        let mut server = match self.tunnel(&target).await {
            Ok(server) => server,
            Err(Refusal(_, reason)) => {
                return self
                    .record_refusal(&format!("{reason}; `allow` leads that port to the host"));
            }
        };
        let dropped = client.dropped();
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut server) => {}
            () = async { dropped.await; tokio::time::sleep(LINGER).await } => {}
        }
    }
}
