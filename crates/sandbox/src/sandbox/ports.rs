use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use outboard_api::unstable::require;
use outboard_driver::Pipe;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Sandbox;
use crate::lifecycle::{Hold, Reason};
use crate::port_proxy::{AllowedHosts, proxy};
use crate::{Ability, Result};

/// A TCP connection to a port in a sandbox, which stays awake while this is open.
pub struct PortStream {
    pipe: Box<dyn Pipe>,
    _keeps: (Hold, Sandbox),
}

impl Sandbox {
    /// A URL on the host that leads to this port, for HTTP, WebSocket or plain TCP, whatever `network` is.
    ///
    /// It answers while the sandbox is awake, and is the same after a sleep or a restart unless another program has
    /// taken its port. An HTTP request whose `Host` is foreign gets 403.
    pub async fn port_url(&self, port: u16) -> Result<String> {
        self.check_port(port)?;
        let _awake = self.enter().await?;
        self.instance.port_url(port).await
    }

    /// Connects to this port without opening one on the host.
    pub async fn connect(&self, port: u16) -> Result<PortStream> {
        self.check_port(port)?;
        let hold = self.instance.hold(Reason::Stream);
        let pipe = self.read(|machine| async move { machine.tunnel(port).await }).await?;
        Ok(PortStream::new(pipe, hold, self.clone()))
    }

    fn check_port(&self, port: u16) -> Result<()> {
        self.require(Ability::Ports, "ports")?;
        require(port != 0, || "`port` must be from 1 to 65535".into())
    }
}

impl PortStream {
    pub(super) fn new(pipe: Box<dyn Pipe>, hold: Hold, sandbox: Sandbox) -> Self {
        Self { pipe, _keeps: (hold, sandbox) }
    }

    /// Joins it to a client of a listener of your own on loopback, until both have ended.
    ///
    /// An HTTP request gets 403 unless its `Host` is an address or `localhost`, which keeps web pages out.
    pub async fn relay(self, client: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        proxy(client, self, &AllowedHosts::default()).await
    }
}

impl AsyncRead for PortStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_read(cx, buffer)
    }
}

impl AsyncWrite for PortStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.pipe).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}

impl fmt::Debug for PortStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortStream").finish_non_exhaustive()
    }
}
