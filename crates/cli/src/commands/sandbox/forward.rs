//! Forwards a port on the host to one in a sandbox.

use std::net::Ipv4Addr;
use std::time::Duration;

use outboard::sandbox::Sandbox;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::note;
use crate::backend::Backend;
use crate::failure::Failure;
use crate::terminal;

/// With no server, this process holds the port, and returns only on an error.
pub(super) async fn run(
    backend: &Backend,
    id: &str,
    port: u16,
    to: Option<u16>,
    json: bool,
) -> Result<(), Failure> {
    let found = backend.find_sandbox(id).await?;
    let show = |url: String| terminal::show(json, &json!({"url": url}), &url);
    let Some(outboard) = &backend.local else {
        if to.is_some() {
            return Err(Failure::usage("a server picks the port itself; leave out --to"));
        }
        return show(found.port_url(port).await?);
    };
    let sandbox = outboard.sandboxes().get(found.id()).await?;
    let announce =
        |url| show(url).map(|()| note(&format!("forwarding to port {port} until Ctrl-C")));
    let Some(to) = to else {
        let _awake = sandbox.wake().await?;
        announce(found.port_url(port).await?)?;
        return std::future::pending().await;
    };
    let taken = |cause| Failure::usage(format!("cannot listen on port {to}: {cause}; change --to"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, to)).await.map_err(taken)?;
    let _awake = sandbox.wake().await?;
    announce(format!("http://{}", listener.local_addr().map_err(taken)?))?;
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => drop(connections.spawn(connect(client, sandbox.clone(), port))),
                // Most likely, the process is out of file descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn connect(client: TcpStream, sandbox: Sandbox, port: u16) {
    let _ = client.set_nodelay(true);
    match sandbox.connect(port).await {
        Ok(inside) => drop(inside.relay(client).await),
        Err(error) => note(&error.to_string()),
    }
}
