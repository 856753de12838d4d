//! Connections carried over the pipe: in to a port of the sandbox, and out to the backend.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use futures_lite::future::try_zip;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use super::Guest;
use super::runtime::{self, Changes, Fd, unless, within};
use crate::mux::{MAX_FRAME, Mux, Stream};
use crate::protocol::{Door, Fault, FaultKind, Reply};

/// How long a connection waits for a backend that is away.
const HOLD: Duration = Duration::from_secs(120);
const CONNECT: Duration = Duration::from_secs(10);
/// Further connections wait their turn. It is below the backend's limit, which counts some a moment longer than we do.
const MAX_OUTBOUND: usize = Mux::GUEST_STREAMS * 3 / 4;

const NO_BACKEND: &[u8] = b"HTTP/1.1 503 Outboard's backend is not running\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// The guest's listeners on the sandbox's loopback.
pub(super) struct Doors {
    pub(super) proxy_port: u16,
    pub(super) gateway_port: u16,
    listeners: [(Door, Fd); 2],
    outbound: Cell<usize>,
    changes: Changes,
}

impl Doors {
    pub(super) fn bind() -> io::Result<Self> {
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            net::listen(&listener, 1024)?;
            io::Result::Ok((listener.local_addr()?.port(), Fd::new(listener)?))
        };
        let ((proxy_port, proxy), (gateway_port, gateway)) = (listen()?, listen()?);
        let listeners = [(Door::Proxy, proxy), (Door::Gateway, gateway)];
        Ok(Self {
            proxy_port,
            gateway_port,
            listeners,
            outbound: Cell::new(0),
            changes: Changes::default(),
        })
    }

    pub(super) fn open(&'static self, guest: &'static Guest) {
        for (door, listener) in &self.listeners {
            runtime::spawn(async move {
                loop {
                    let socket = listener.accept().await;
                    self.changes.until(|| self.outbound.get() < MAX_OUTBOUND).await;
                    self.outbound.update(|count| count + 1);
                    runtime::spawn(async move {
                        lead_out(guest, *door, socket).await;
                        self.outbound.update(|count| count - 1);
                        self.changes.announce();
                    });
                }
            });
        }
    }
}

async fn lead_out(guest: &Guest, door: Door, socket: Fd) {
    let open = || {
        Some(
            guest
                .backend
                .borrow()
                .as_ref()
                .filter(|backend| backend.mux.broken().is_none())?
                .mux
                .open(),
        )
    };
    match within(HOLD, guest.changes.until_some(open)).await {
        Some(stream) if stream.send(&door).await.is_ok() => splice(&socket, &stream).await,
        _ => {
            // Closing over an unread request would reset the connection and lose the answer.
            socket.drain(drop);
            let _ = socket.write_all(NO_BACKEND).await;
        }
    }
}

pub(super) async fn connect(guest: &Guest, port: u16, stream: Stream) {
    // A port URL must not turn into a way to the proxy or the gateway.
    if ![guest.doors.proxy_port, guest.doors.gateway_port].contains(&port) {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            if let Some(Ok(socket)) = within(CONNECT, dial(SocketAddr::new(address, port))).await {
                if stream.send(&Reply::Done).await.is_ok() {
                    splice(&socket, &stream).await;
                }
                return;
            }
        }
    }
    let fault = Fault::new(
        FaultKind::PortClosed,
        format!("nothing in the sandbox is listening on port {port}"),
    );
    let _ = stream.send(&Reply::Fault(fault)).await;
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
