//! The backend's end of the guest's protocol: typed operations over any byte pipe.
//!
//! The guest is not trusted. Every reply has a size limit, and one that is malformed or out of place ends the link.

mod commands;
mod files;
mod program;
mod replies;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod tunnel;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use outboard_guest::mux::{CloseReason, MAX_FRAME, Mux, Side, Stream, StreamError};
use outboard_guest::protocol::{
    Fault, FaultKind, GitFile, Hello, Leftovers, OperationId, Reply, Request, TunnelTarget,
    VERSION, Welcome,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub(crate) use self::commands::{Execution, Feed};
pub(crate) use self::program::GuestProgram;
use self::replies::Replies;
pub(crate) use self::tunnel::Tunnel;
use crate::egress::Egress;

/// The limit on a reply that holds no output or list. A fault may quote a long path.
const SMALL_REPLY: usize = 2 << 20;

/// A connection to a guest. The pipe closes when the last clone, and everything got from one, is dropped.
#[derive(Clone)]
pub(crate) struct Link {
    pipe: Arc<Pipe>,
    welcome: Arc<Welcome>,
}

/// What a link needs besides its pipe.
pub(crate) struct LinkOptions {
    pub(crate) hello: Hello,
    pub(crate) egress: Egress,
    /// Takes connections made to the guest's gateway port. Without it they are closed.
    pub(crate) gateway: Option<Gateway>,
}

pub(crate) type Gateway = Arc<dyn Fn(Tunnel) + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error(transparent)]
    Fault(Fault),
    /// Connect again, and send the operation again with the same [`OperationId`].
    #[error("the connection to the sandbox was lost: {0}")]
    Disconnected(String),
    #[error("the sandbox broke the protocol: {0}")]
    Protocol(String),
    #[error(
        "the sandbox was started by another version of Outboard (protocol {guest}, not {VERSION})"
    )]
    Version { guest: u32 },
    /// The caller's own reader failed.
    #[error("cannot read the data to send: {0}")]
    Source(io::Error),
}

type Result<T> = std::result::Result<T, LinkError>;

struct Pipe {
    mux: Mux,
    closed: CancellationToken,
    egress: Egress,
    runtime: Handle,
}

impl Link {
    /// Greets the guest at the other end of `pipe`. It waits for as long as that takes.
    pub(crate) async fn connect(
        pipe: impl AsyncRead + AsyncWrite + Send + 'static,
        options: LinkOptions,
    ) -> Result<Self> {
        let LinkOptions { hello, egress, gateway } = options;
        let (mux, closed) = (Mux::new(Side::Backend), CancellationToken::new());
        let (reader, writer) = tokio::io::split(pipe);
        let doors = Doors { egress: egress.clone(), gateway, closed: closed.clone() };
        tokio::spawn(read_pipe(reader, mux.clone(), doors));
        tokio::spawn(write_pipe(writer, mux.clone(), closed.clone()));

        let pipe = Arc::new(Pipe { mux, closed, egress, runtime: Handle::current() });
        let mut replies = Replies::open(&pipe, None, Request::Hello(hello), SMALL_REPLY).await?;
        let welcome = replies.expect(replies::pick!(Welcome)).await?;
        // The boot id ends up in records and journals.
        if !(1..=64).contains(&welcome.boot.len())
            || !welcome.boot.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return Err(pipe.violated("a malformed boot id"));
        }
        let link = Self { pipe, welcome: Arc::new(welcome) };
        let ports = link.pipe.egress.loopback_ports();
        if !ports.is_empty() {
            match link.perform(None, Request::Forward(ports)).await {
                // A guest of an earlier release goes on as it was.
                Ok(()) | Err(LinkError::Fault(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(link)
    }

    pub(crate) fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    pub(crate) fn boot(&self) -> &str {
        &self.welcome.boot
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.pipe.mux.close_reason().is_some()
    }

    pub(crate) async fn closed(&self) {
        self.pipe.closed.cancelled().await;
    }

    /// Hangs up. Commands that have a [`OperationId`] and background processes go on.
    pub(crate) fn close(&self) {
        self.pipe.close();
    }

    /// Replaces the variables that the hello gave.
    pub(crate) async fn set_env(&self, variables: Vec<(String, String)>) -> Result<()> {
        self.perform(None, Request::SetEnv(variables)).await
    }

    pub(crate) async fn limit_disk(&self, cap_mb: Option<u32>) -> Result<()> {
        match self.perform(None, Request::LimitDisk(cap_mb)).await {
            // A guest of an earlier release keeps its commands, and the cap holds from the next boot on.
            Err(LinkError::Fault(Fault { kind: FaultKind::Other, .. })) => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) async fn configure_git(&self, files: Vec<GitFile>) -> Result<()> {
        self.perform(None, Request::ConfigureGit(files)).await
    }

    pub(crate) async fn leftovers(&self, boot: impl Into<String>) -> Result<Leftovers> {
        let request = Request::Leftovers { boot: boot.into() };
        self.ask(None, request, SMALL_REPLY, replies::pick!(Leftovers)).await
    }

    /// Ends the sandbox's processes and its guest, if that is still `boot`.
    pub(crate) async fn shutdown(&self, boot: impl Into<String>) -> Result<()> {
        let mut replies =
            self.open(None, Request::Shutdown { boot: boot.into() }, SMALL_REPLY).await?;
        match replies.done().await {
            // The guest may be gone before its answer has come through a relay.
            Ok(()) | Err(LinkError::Disconnected(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Connects to a port on the sandbox's loopback, IPv4 or IPv6.
    pub(crate) async fn tunnel(&self, port: u16) -> Result<Tunnel> {
        let mut replies = self.open(None, Request::Connect { port }, SMALL_REPLY).await?;
        replies.done().await?;
        Ok(replies.tunnel())
    }

    async fn open(
        &self,
        op_id: Option<OperationId>,
        request: Request,
        limit: usize,
    ) -> Result<Replies> {
        Replies::open(&self.pipe, op_id, request, limit).await
    }

    async fn perform(&self, op_id: Option<OperationId>, request: Request) -> Result<()> {
        self.open(op_id, request, SMALL_REPLY).await?.done().await
    }

    async fn ask<T>(
        &self,
        op_id: Option<OperationId>,
        request: Request,
        limit: usize,
        pick: fn(Reply) -> Option<T>,
    ) -> Result<T> {
        self.open(op_id, request, limit).await?.expect(pick).await
    }
}

impl Pipe {
    fn close(&self) {
        self.mux.close(CloseReason::Closed("the backend closed it".to_owned()));
        self.closed.cancel();
    }

    fn violated(&self, what: &str) -> LinkError {
        self.mux.close(CloseReason::Violation(what.to_owned()));
        self.closed.cancel();
        LinkError::Protocol(what.to_owned())
    }

    fn explain(&self, error: StreamError) -> LinkError {
        match error {
            StreamError::Reset => {
                LinkError::Protocol("a request was dropped without an answer".to_owned())
            }
            StreamError::BadMessage => self.violated("a reply is malformed or too long"),
            StreamError::Disconnected(CloseReason::Closed(why)) => LinkError::Disconnected(why),
            StreamError::Disconnected(CloseReason::Violation(what)) => LinkError::Protocol(what),
            StreamError::Disconnected(CloseReason::Version(guest)) => LinkError::Version { guest },
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.close();
    }
}

/// Where the streams that the guest opens lead.
#[derive(Clone)]
struct Doors {
    egress: Egress,
    gateway: Option<Gateway>,
    closed: CancellationToken,
}

impl Doors {
    async fn admit(self, stream: Stream) {
        match (stream.receive(&mut Vec::new(), 16).await, self.gateway) {
            (Ok(TunnelTarget::Proxy), _) => {
                self.closed.run_until_cancelled(self.egress.serve(Tunnel::new(stream, None))).await;
            }
            (Ok(TunnelTarget::Forwarded(port)), _) => {
                let forwarding = self.egress.forward(Tunnel::new(stream, None), port);
                self.closed.run_until_cancelled(forwarding).await;
            }
            (Ok(TunnelTarget::Gateway), Some(gateway)) => gateway(Tunnel::new(stream, None)),
            _ => {}
        }
    }
}

async fn read_pipe(mut reader: impl AsyncRead + Unpin, mux: Mux, doors: Doors) {
    let mut buffer = vec![0; MAX_FRAME];
    let read = async {
        loop {
            let count = match reader.read(&mut buffer).await {
                Ok(0) => return CloseReason::Closed("the pipe ended".to_owned()),
                Ok(count) => count,
                Err(error) => return CloseReason::Closed(error.to_string()),
            };
            match mux.receive(&buffer[..count]) {
                Ok(streams) => streams
                    .into_iter()
                    .for_each(|stream| drop(tokio::spawn(doors.clone().admit(stream)))),
                Err(reason) => return reason,
            }
        }
    };
    if let Some(reason) = doors.closed.run_until_cancelled(read).await {
        mux.close(reason);
        doors.closed.cancel();
    }
}

async fn write_pipe(mut writer: impl AsyncWrite + Unpin, mux: Mux, closed: CancellationToken) {
    let write = async {
        while let Some(bytes) = mux.outgoing().await {
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };
    let grace = async {
        closed.cancelled().await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    tokio::select! {
        written = write => if let Err(error) = written {
            // The guest's last words may say more than our failure to write does.
            let _ = tokio::time::timeout(Duration::from_secs(1), closed.cancelled()).await;
            mux.close(CloseReason::Closed(error.to_string()));
        },
        () = grace => {}
    }
    closed.cancel();
}
