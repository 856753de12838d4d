use std::sync::Arc;

use outboard_guest::mux::{MAX_FRAME, Stream};
use outboard_guest::protocol::{
    Call, Fault, FaultKind, MAX_REQUEST_BYTES, OperationId, Reply, Request,
};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{LinkError, Pipe, Result, Tunnel};

/// A function that takes the content out of one kind of [`Reply`].
macro_rules! pick {
    ($variant:ident) => {
        |reply| {
            if let outboard_guest::protocol::Reply::$variant(content) = reply {
                Some(content)
            } else {
                None
            }
        }
    };
}
pub(super) use pick;

const MAX_FAULT_BYTES: usize = 16 << 10;

/// The stream of one request, from which its replies are read.
pub(super) struct Replies {
    pub(super) pipe: Arc<Pipe>,
    stream: Stream,
    partial: Vec<u8>,
    limit: usize,
}

impl Replies {
    /// Sends a request whose replies may each have `limit` bytes.
    pub(super) async fn open(
        pipe: &Arc<Pipe>,
        op_id: Option<OperationId>,
        request: Request,
        limit: usize,
    ) -> Result<Self> {
        let call = Stream::encode(&Call { op_id, request })
            .ok()
            .filter(|call| call.len() <= MAX_REQUEST_BYTES);
        let call = call.ok_or_else(|| {
            let message = "a command with its input, or an edit, may have at most 64 MiB; write the data to a file instead";
            LinkError::Fault(Fault::new(FaultKind::TooLarge, message))
        })?;
        let stream = pipe.mux.open();
        stream.write_all(&call).await.map_err(|error| pipe.explain(error))?;
        Ok(Self { pipe: pipe.clone(), stream, partial: Vec::new(), limit })
    }

    /// The next reply, of the kind that `pick` takes. Safe to cancel.
    pub(super) async fn expect<T>(&mut self, pick: impl FnOnce(Reply) -> Option<T>) -> Result<T> {
        match self
            .stream
            .receive(&mut self.partial, self.limit)
            .await
            .map_err(|error| self.pipe.explain(error))?
        {
            Reply::Fault(mut fault) => {
                fault.message.truncate(fault.message.floor_char_boundary(MAX_FAULT_BYTES));
                Err(LinkError::Fault(fault))
            }
            reply => {
                pick(reply).ok_or_else(|| self.pipe.violated("a reply does not fit its request"))
            }
        }
    }

    pub(super) async fn done(&mut self) -> Result<()> {
        self.expect(|reply| matches!(reply, Reply::Done).then_some(())).await
    }

    /// Sends `source` while waiting for the reply, which comes early if the guest refuses or has done this before.
    pub(super) async fn upload<T>(
        mut self,
        mut source: impl AsyncRead + Unpin,
        pick: fn(Reply) -> Option<T>,
    ) -> Result<T> {
        let stream = self.stream.clone();
        let send = async {
            let mut buffer = Vec::with_capacity(MAX_FRAME);
            while source.read_buf(&mut buffer).await? > 0 {
                if stream.write_all(&buffer).await.is_err() {
                    return Ok(());
                }
                buffer.clear();
            }
            stream.end();
            Ok(())
        };
        tokio::select! {
            reply = self.expect(pick) => reply,
            Err(error) = send => Err(LinkError::Source(error)),
        }
    }

    /// The same stream, for raw bytes.
    pub(super) fn tunnel(&self) -> Tunnel {
        Tunnel::new(self.stream.clone(), Some(self.pipe.clone()))
    }
}
