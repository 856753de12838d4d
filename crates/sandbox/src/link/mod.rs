//! The backend's end of the guest's protocol, over any byte pipe.
//!
//! The guest is not trusted: every reply has a size limit, and a malformed one closes the link.

mod exchange;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod transport;
mod tunnel;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use outboard_driver::Pipe;
use outboard_driver::machine::{Machine, Reader, Replies};
use outboard_guest::protocol::{Hello, OperationId, Reply, Request, Welcome};
use tokio::io::AsyncRead;

pub(crate) use self::tunnel::Tunnel;
use self::{exchange::Exchange, transport::Transport};
use crate::{Error, Result, egress::Egress};

const UNEXPECTED_REPLY: &str = "a reply does not fit its request";

/// Takes the connections that programs make to the guest's gateway port.
pub(crate) type Gateway = Arc<dyn Fn(Tunnel) + Send + Sync>;

/// A connection to a guest. It closes when this, and every stream and tunnel got from it, is dropped.
pub(crate) struct Link {
    transport: Arc<Transport>,
    welcome: Welcome,
}

impl Link {
    /// Performs the handshake with the guest at the other end of `pipe`. It has no timeout.
    pub(crate) async fn connect(
        pipe: Box<dyn Pipe>,
        hello: Hello,
        egress: Egress,
        gateway: Gateway,
    ) -> Result<Self> {
        let ports = egress.policy.loopback_ports();
        let transport = Transport::start(pipe, egress, gateway);
        let mut handshake = Exchange::open(&transport, &Request::Hello(hello), None).await?;
        let Reply::Welcome(welcome) = handshake.next().await? else {
            return Err(transport.violation(UNEXPECTED_REPLY));
        };
        // The boot id is stored in records and journals.
        let boot = &welcome.boot;
        if !(1..=64).contains(&boot.len()) || !boot.bytes().all(|it| it.is_ascii_alphanumeric()) {
            return Err(transport.violation("a malformed boot id"));
        }
        let link = Self { transport, welcome };
        // The guest of an earlier release refuses this request, and is still usable.
        if !ports.is_empty()
            && let Err(error) = link.call(&Request::Forward(ports), None).await
            && link.is_closed()
        {
            return Err(error);
        }
        Ok(link)
    }
}

#[async_trait]
impl Machine for Link {
    fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    async fn call(&self, request: &Request, op_id: Option<&OperationId>) -> Result<Reply> {
        Exchange::open(&self.transport, request, op_id).await?.next().await
    }

    async fn stream(
        &self,
        request: &Request,
        op_id: Option<&OperationId>,
        stdin: Option<Reader>,
    ) -> Result<Replies> {
        Ok(Exchange::open(&self.transport, request, op_id).await?.into_replies(stdin))
    }

    async fn upload(
        &self,
        request: &Request,
        op_id: Option<&OperationId>,
        content: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<Reply> {
        Exchange::open(&self.transport, request, op_id).await?.upload(content).await
    }

    async fn tunnel(&self, port: u16) -> Result<Box<dyn Pipe>> {
        let mut exchange =
            Exchange::open(&self.transport, &Request::Connect { port }, None).await?;
        match exchange.next().await {
            Ok(Reply::Done) => Ok(Box::new(exchange.tunnel())),
            Ok(_) => Err(self.unexpected_reply()),
            Err(Error::PortClosed(_)) => Err(Error::PortClosed(port)),
            Err(error) => Err(error),
        }
    }

    fn release(&self, operation: &str) {
        let transport = self.transport.clone();
        let request = Request::Release { operation: operation.into() };
        let mut send =
            Box::pin(async move { drop(Exchange::open(&transport, &request, None).await) });
        // Polled at once, so that it is sent ahead of a `close` that follows.
        if send.as_mut().now_or_never().is_none() {
            self.transport.runtime.spawn(send);
        }
    }

    fn is_closed(&self) -> bool {
        self.transport.mux.close_reason().is_some()
    }

    async fn closed(&self) {
        self.transport.closed.cancelled().await;
    }

    fn close(&self) {
        self.transport.close();
    }

    fn unexpected_reply(&self) -> Error {
        self.transport.violation(UNEXPECTED_REPLY)
    }
}
