//! Moves bytes between a pipe and the multiplexer, and routes the streams that the guest opens.

use std::{sync::Arc, time::Duration};

use outboard_driver::Pipe;
use outboard_guest::mux::{CloseReason, MAX_FRAME, Mux, Side, Stream, StreamError};
use outboard_guest::protocol::{TunnelTarget, VERSION};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Gateway, Tunnel};
use crate::{Error, egress::Egress};

/// How long the last bytes of a connection that the sandbox has dropped are still passed on.
const LINGER: Duration = Duration::from_secs(5);

/// Closes the pipe when it is dropped.
pub(super) struct Transport {
    pub mux: Mux,
    pub closed: CancellationToken,
    pub egress: Egress,
    pub runtime: Handle,
}

/// Where the streams that the guest opens lead.
#[derive(Clone)]
struct Router {
    egress: Egress,
    gateway: Gateway,
    closed: CancellationToken,
}

impl Transport {
    pub(super) fn start(pipe: Box<dyn Pipe>, egress: Egress, gateway: Gateway) -> Arc<Self> {
        let (mux, closed) = (Mux::new(Side::Backend), CancellationToken::new());
        let (reader, writer) = tokio::io::split(pipe);
        let router = Router { egress: egress.clone(), gateway, closed: closed.clone() };
        tokio::spawn(read_pipe(reader, mux.clone(), router));
        tokio::spawn(write_pipe(writer, mux.clone(), closed.clone()));
        Arc::new(Self { mux, closed, egress, runtime: Handle::current() })
    }

    pub(super) fn close(&self) {
        self.mux.close(CloseReason::Closed("the backend closed it".to_owned()));
        self.closed.cancel();
    }

    /// Closes the pipe to a guest that has broken the protocol, and returns the error for that.
    pub(super) fn violation(&self, what: &str) -> Error {
        self.mux.close(CloseReason::Violation(what.to_owned()));
        self.closed.cancel();
        protocol_error(what)
    }

    pub(super) fn error(&self, error: StreamError) -> Error {
        match error {
            StreamError::Reset => protocol_error("a request was dropped without an answer"),
            StreamError::BadMessage => self.violation("a reply is malformed or too long"),
            StreamError::Disconnected(CloseReason::Closed(why)) => Error::Disconnected(why),
            StreamError::Disconnected(CloseReason::Violation(what)) => protocol_error(&what),
            StreamError::Disconnected(CloseReason::Version(guest)) => Error::Failed(format!(
                "the sandbox was started by another version of Outboard (protocol {guest}, not {VERSION})"
            )),
        }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.close();
    }
}

fn protocol_error(what: &str) -> Error {
    Error::Failed(format!("the sandbox broke the protocol: {what}"))
}

impl Router {
    async fn route(self, stream: Stream) {
        let Ok(target) = stream.receive(&mut Vec::new(), 16).await else { return };
        let tunnel = Tunnel { stream: stream.clone(), _transport: None };
        let serving = async {
            match target {
                TunnelTarget::Proxy => self.egress.serve(tunnel).await,
                TunnelTarget::Forwarded(port) => self.egress.forward(tunnel, port).await,
                TunnelTarget::Gateway => (self.gateway)(tunnel),
            }
        };
        tokio::select! {
            () = serving => {}
            () = async { stream.closed().await; tokio::time::sleep(LINGER).await } => {}
            () = self.closed.cancelled() => {}
        }
    }
}

async fn read_pipe(mut reader: impl AsyncRead + Unpin, mux: Mux, router: Router) {
    let mut buffer = vec![0; MAX_FRAME];
    let read = async {
        loop {
            let count = match reader.read(&mut buffer).await {
                Ok(0) => return CloseReason::Closed("the pipe ended".to_owned()),
                Ok(count) => count,
                Err(error) => return CloseReason::Closed(error.to_string()),
            };
            let opened = match mux.receive(&buffer[..count]) {
                Ok(opened) => opened,
                Err(reason) => return reason,
            };
            for stream in opened {
                tokio::spawn(router.clone().route(stream));
            }
        }
    };
    if let Some(reason) = router.closed.run_until_cancelled(read).await {
        mux.close(reason);
        router.closed.cancel();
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
            // The reader may still find a better reason, such as a version mismatch.
            let _ = tokio::time::timeout(Duration::from_secs(1), closed.cancelled()).await;
            mux.close(CloseReason::Closed(error.to_string()));
        },
        () = grace => {}
    }
    closed.cancel();
}
