//! A proxy on the backend's loopback, for requests that the backend makes on a sandbox's behalf.

use std::net::{Ipv4Addr, SocketAddr};

use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Egress, Policy};
use crate::{Error, Network, Result, Sandbox};

/// Applies a sandbox's `network` to each connection through it, redirects included, until it is dropped.
pub struct BackendProxy {
    address: SocketAddr,
    egress: Egress,
    _server: AbortOnDropHandle<()>,
}

impl BackendProxy {
    /// The `host:port` in `trusted` can be reached as if `allow` named it.
    pub async fn start(sandbox: &Sandbox, trusted: Option<&str>) -> Result<Self> {
        let settings = sandbox.instance.manager.settings(&sandbox.instance.load().await?.config);
        let policy = match &settings.network {
            // The backend's private network is not the one that the sandbox was given.
            Network::Direct => Policy::Web,
            network => Policy::of(network)?,
        };
        let trusted = trusted.map(str::parse).transpose().map_err(Error::Invalid)?;
        let egress = Egress { trusted, ..Egress::new(policy) }.with_upstream(Matcher::from_env());

        let failed = |error| Error::Failed(format!("cannot listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let (address, shared) = (listener.local_addr().map_err(failed)?, egress.clone());
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let egress = shared.clone();
                let _ = client.set_nodelay(true);
                connections.spawn(async move { egress.serve(client).await });
            }
        });
        Ok(Self { address, egress, _server: AbortOnDropHandle::new(server) })
    }

    /// What to give a client as its proxy.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Why it last refused a connection.
    pub fn last_refusal(&self) -> Option<String> {
        self.egress.refusals_since(0).pop()
    }
}
