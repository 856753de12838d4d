//! Leads a port on the host to one in a sandbox.

use std::net::Ipv4Addr;
use std::time::Duration;

use outboard::sandbox::Sandbox;
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::note;
use crate::client::sandboxes::Handle;
use crate::failure::Failure;
use crate::terminal::{self, Report};

#[derive(Serialize)]
struct Forwarded {
    url: String,
}

/// Ends only on an error, unless a server holds the port.
pub(super) async fn run(
    handle: &dyn Handle,
    port: u16,
    to: Option<u16>,
    json: bool,
) -> Result<(), Failure> {
    let Some(sandbox) = handle.embedded() else {
        if to.is_some() {
            return Err(Failure::usage("a server picks the port itself; leave out --to"));
        }
        return terminal::show(&Forwarded { url: handle.port_url(port).await? }, json);
    };
    let announce = |url| {
        terminal::show(&Forwarded { url }, json)?;
        note(&format!("forwarding to port {port} until Ctrl-C"));
        Ok::<_, Failure>(())
    };
    let Some(to) = to else {
        let _awake = sandbox.wake().await?;
        announce(handle.port_url(port).await?)?;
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
                Ok((client, _)) => drop(connections.spawn(relay(client, sandbox.clone(), port))),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn relay(client: TcpStream, sandbox: Sandbox, port: u16) {
    let _ = client.set_nodelay(true);
    match sandbox.connect(port).await {
        Ok(inside) => drop(inside.relay(client).await),
        Err(error) => note(&error.to_string()),
    }
}

impl Report for Forwarded {
    fn text(&self) -> String {
        terminal::plain(&self.url) + "\n"
    }
}
