//! Connections carried over the pipe: in to a port of the sandbox, and out to the backend.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use futures_lite::future::try_zip;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use super::runtime::{self, Fd, Notify, unless, with_timeout};
use super::{Guest, loopback};
use crate::mux::{MAX_FRAME, Mux, Stream};
use crate::protocol::{Fault, FaultKind, Reply, TunnelTarget};

/// How long a connection waits for the backend to reconnect.
const BACKEND_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Further connections wait their turn. It is below the backend's limit, which counts some a moment longer than we do.
const MAX_OUTBOUND: usize = Mux::GUEST_STREAMS * 3 / 4;

const NO_BACKEND: &[u8] = b"HTTP/1.1 503 Outboard's backend is not running\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// The guest's listeners on the sandbox's loopback.
pub(super) struct Tunnels {
    pub(super) proxy_port: u16,
    pub(super) gateway_port: u16,
    listeners: [(TunnelTarget, Fd); 2],
    /// The ports that we listen on for the backend's loopback.
    forwarded: RefCell<BTreeSet<u16>>,
    /// Whether requests for the sandbox's own loopback come to the proxy too.
    proxies_loopback: Cell<bool>,
    outbound: Cell<usize>,
    changes: Notify,
}

impl Tunnels {
    pub(super) fn bind() -> io::Result<Self> {
        let any_port = || listen((Ipv4Addr::LOCALHOST, 0).into());
        let ((proxy_port, proxy), (gateway_port, gateway)) = (any_port()?, any_port()?);
        Ok(Self {
            proxy_port,
            gateway_port,
            listeners: [(TunnelTarget::Proxy, proxy), (TunnelTarget::Gateway, gateway)],
            forwarded: RefCell::default(),
            proxies_loopback: Cell::new(false),
            outbound: Cell::new(0),
            changes: Notify::default(),
        })
    }

    pub(super) fn open(&'static self, guest: &'static Guest) {
        for (target, listener) in &self.listeners {
            runtime::spawn(self.serve(guest, *target, listener.clone()));
        }
    }

    /// Listening on a port serves every program. Where there is no port to listen on, the proxy has to do.
    pub(super) fn forward(&'static self, guest: &'static Guest, ports: Vec<Option<u16>>) {
        for port in ports {
            if port.is_none_or(|port| self.listen_for_backend(guest, port).is_err()) {
                self.proxies_loopback.set(true);
                guest.environment.no_proxy.replace(format!("127.0.0.1:{}", self.gateway_port));
            }
        }
    }

    fn listen_for_backend(&'static self, guest: &'static Guest, port: u16) -> io::Result<()> {
        if self.forwarded.borrow().contains(&port) {
            return Ok(());
        }
        let ipv4 = listen((Ipv4Addr::LOCALHOST, port).into())?;
        // A sandbox need not have IPv6.
        let ipv6 = listen((Ipv6Addr::LOCALHOST, port).into());
        self.forwarded.borrow_mut().insert(port);
        for (_, listener) in [ipv4].into_iter().chain(ipv6) {
            runtime::spawn(self.serve(guest, TunnelTarget::Forwarded(port), listener));
        }
        Ok(())
    }

    async fn serve(&'static self, guest: &'static Guest, target: TunnelTarget, listener: Fd) {
        loop {
            let socket = listener.accept().await;
            self.changes.until(|| self.outbound.get() < MAX_OUTBOUND).await;
            self.outbound.update(|count| count + 1);
            runtime::spawn(async move {
                let already_read = match target {
                    TunnelTarget::Proxy if self.proxies_loopback.get() => {
                        loopback::serve_if_own(&socket, self.proxy_port).await
                    }
                    _ => Some(Vec::new()),
                };
                if let Some(bytes) = already_read {
                    tunnel_to_backend(guest, target, socket, &bytes).await;
                }
                self.outbound.update(|count| count - 1);
                self.changes.notify_all();
            });
        }
    }

    fn listens_on(&self, port: u16) -> bool {
        [self.proxy_port, self.gateway_port].contains(&port)
            || self.forwarded.borrow().contains(&port)
    }
}

fn listen(address: SocketAddr) -> io::Result<(u16, Fd)> {
    let listener = TcpListener::bind(address)?;
    net::listen(&listener, 1024)?;
    Ok((listener.local_addr()?.port(), Fd::new(listener)?))
}

async fn tunnel_to_backend(guest: &Guest, target: TunnelTarget, socket: Fd, already_read: &[u8]) {
    let open = || {
        let backend = guest.backend.borrow();
        Some(backend.as_ref().filter(|it| it.mux.close_reason().is_none())?.mux.open())
    };
    if let Some(stream) = with_timeout(BACKEND_TIMEOUT, guest.changes.until_some(open)).await
        && stream.send(&target).await.is_ok()
        && stream.write_all(already_read).await.is_ok()
    {
        return splice(&socket, &stream).await;
    }
    // Closing over an unread request would reset the connection and lose the answer.
    socket.drain(drop);
    let _ = socket.write_all(NO_BACKEND).await;
}

pub(super) async fn connect(guest: &Guest, port: u16, stream: Stream) {
    // A port URL must not turn into a way to the proxy, the gateway or the backend's loopback.
    if !guest.tunnels.listens_on(port)
        && let Some(socket) = dial_loopback(port).await
    {
        if stream.send(&Reply::Done).await.is_ok() {
            splice(&socket, &stream).await;
        }
        return;
    }
    let message = format!("nothing in the sandbox is listening on port {port}");
    let _ = stream.send(&Reply::Fault(Fault::new(FaultKind::PortClosed, message))).await;
}

pub(super) async fn dial_loopback(port: u16) -> Option<Fd> {
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let address = SocketAddr::new(address, port);
        if let Some(Ok(socket)) = with_timeout(CONNECT_TIMEOUT, dial(address)).await {
            return Some(socket);
        }
    }
    None
}

async fn dial(address: SocketAddr) -> io::Result<Fd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket =
        Fd::new(net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)?;
    match net::connect(&socket, &address) {
        Err(Errno::INPROGRESS) => socket.ready(PollFlags::OUT).await,
        connected => connected?,
    }
    sockopt::socket_error(&socket)??;
    Ok(socket)
}

/// Copies both ways. Each direction ends on its own, and a failure ends both.
async fn splice(socket: &Fd, stream: &Stream) {
    let _ = sockopt::set_tcp_nodelay(socket, true);
    let inward = async {
        let mut buffer = vec![0; MAX_FRAME / 4];
        loop {
            let count = stream.read(&mut buffer).await?;
            // After a failed write there may still be an answer to pass on.
            if count == 0 || socket.write_all(&buffer[..count]).await.is_err() {
                let _ = net::shutdown(socket, Shutdown::Write);
                return io::Result::Ok(());
            }
        }
    };
    let outward = async {
        while let Some(bytes) = unless(stream.closed(), socket.read()).await.transpose()? {
            if bytes.is_empty() || stream.write_all(&bytes).await.is_err() {
                stream.end();
                break;
            }
        }
        Ok(())
    };
    let _ = try_zip(inward, outward).await;
}
