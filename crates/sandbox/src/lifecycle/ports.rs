//! Listeners on the host that lead to ports in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Instance, Reason, detached, status::Run};
use crate::port_proxy::{AllowedHosts, proxy};
use crate::{Error, Result};

const MAX_PORTS: usize = 64;
const MAX_CONNECTIONS: usize = 1024;

/// Listens while its sandbox is awake. The record remembers the host's port for the next time.
pub(super) struct Listener {
    host_port: u16,
    task: AbortOnDropHandle<()>,
}

impl Listener {
    /// Returns once the host's port is free.
    pub(super) async fn close(self) {
        self.task.abort();
        let _ = self.task.await;
    }
}

impl Instance {
    /// The sandbox must be awake.
    pub(crate) async fn port_url(self: &Arc<Self>, port: u16) -> Result<String> {
        let this = self.clone();
        let host_port = detached(async move { this.open_port(port).await }).await?;
        Ok(self.url_of(port, host_port))
    }

    fn url_of(&self, port: u16, host_port: u16) -> String {
        let bound = self.settings().port_bind;
        let host = match if bound.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { bound } {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        let template =
            self.manager.options.port_url_template.as_deref().unwrap_or("http://{host}:{port}");
        template
            .replace("{host}", &host)
            .replace("{port}", &host_port.to_string())
            .replace("{sandbox}", &self.id)
            .replace("{sandbox_port}", &port.to_string())
    }

    async fn open_port(self: &Arc<Self>, port: u16) -> Result<u16> {
        let mut claim = self.claimed().await?;
        let open = |run: &Run| Some(run.listeners.get(&port)?.host_port);
        if let Some(host_port) = self.status.lock().run.as_ref().and_then(open) {
            return Ok(host_port);
        }
        let remembered = claim.record.ports.get(&port).copied();
        if remembered.is_none() && claim.record.ports.len() >= MAX_PORTS {
            return Err(Error::TooLarge(format!(
                "a sandbox has at most {MAX_PORTS} port URLs; reuse one of its ports"
            )));
        }
        let listener = match self.listen(port, remembered.unwrap_or(0)).await {
            Err(_) if remembered.is_some() => self.listen(port, 0).await,
            outcome => outcome,
        };
        let address = self.settings().port_bind;
        let failed = |why| format!("cannot listen on {address}: {why}; check `port_bind`");
        let listener = listener.map_err(failed).map_err(Error::Invalid)?;
        let host_port = listener.host_port;
        claim.save(|record| record.ports.extend([(port, host_port)])).await?;
        if let Some(run) = &mut self.status.lock().run {
            run.listeners.insert(port, listener);
        }
        Ok(host_port)
    }

    pub(super) async fn listen(self: &Arc<Self>, port: u16, on: u16) -> io::Result<Listener> {
        let address = SocketAddr::new(self.settings().port_bind, on);
        let socket = TcpListener::bind(address).await?;
        let host_port = socket.local_addr()?.port();
        let hosts = AllowedHosts::of(&self.url_of(port, host_port), self.settings().port_bind);
        Ok(Listener { host_port, task: self.clone().serve(socket, port, hosts) })
    }

    fn serve(
        self: Arc<Self>,
        socket: TcpListener,
        port: u16,
        hosts: AllowedHosts,
    ) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Some(_) = connections.join_next() => {}
                    accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                        Ok((client, _)) => {
                            let permit = CONNECTIONS.acquire().await;
                            let proxying = self.clone().connect_client(client, port, hosts.clone());
                            connections.spawn(proxying.map(|()| drop(permit)));
                        }
                        // Out of descriptors, most likely.
                        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                    },
                }
            }
        }))
    }

    /// A client that finds nothing listening sees its connection close.
    async fn connect_client(self: Arc<Self>, client: TcpStream, port: u16, hosts: AllowedHosts) {
        let Ok(Some(machine)) = self.running().await else { return };
        let Ok(tunnel) = machine.tunnel(port).await else { return };
        // Only now, so that a browser that keeps retrying a dead port does not keep the sandbox awake.
        let _hold = self.hold(Reason::Stream);
        let _ = client.set_nodelay(true);
        let _ = proxy(client, tunnel, &hosts).await;
    }
}

/// Limits the connections to all ports of all sandboxes. They need no token, and must leave descriptors
/// for model calls and sandboxes.
static CONNECTIONS: LazyLock<Semaphore> = LazyLock::new(|| {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((files / 8).min(4096) as usize)
});
