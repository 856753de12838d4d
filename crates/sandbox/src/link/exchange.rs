//! One request and its replies, on a stream of their own.

use std::{io, sync::Arc};

use futures_util::{StreamExt, stream};
use outboard_driver::machine::{Reader, Replies, fault_error};
use outboard_guest::mux::{MAX_FRAME, Stream};
use outboard_guest::protocol::*;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Transport, Tunnel};
use crate::{Error, Result};

/// The limit on a reply that holds no output or list. A fault may quote a long path.
const SMALL_REPLY: usize = 2 << 20;
const MAX_FAULT_BYTES: usize = 16 << 10;

pub(super) struct Exchange {
    transport: Arc<Transport>,
    stream: Stream,
    /// The start of a reply that has not come in full.
    partial: Vec<u8>,
    max_reply_bytes: usize,
    /// How many connections the proxy had refused before the request.
    earlier_refusals: u64,
    disk_limit: Option<DiskLimit>,
}

impl Exchange {
    pub(super) async fn open(
        transport: &Arc<Transport>,
        request: &Request,
        op_id: Option<&OperationId>,
    ) -> Result<Self> {
        // Messages are encoded by position, so this is a `Call` that borrows its fields.
        let call = Stream::encode(&(op_id, request)).ok();
        let call = call.filter(|call| call.len() <= MAX_REQUEST_BYTES).ok_or_else(|| {
            let message = "a command with its input, or an edit, may have at most 64 MiB; write the data to a file instead";
            Error::TooLarge(message.into())
        })?;
        let exchange = Self {
            transport: transport.clone(),
            stream: transport.mux.open(),
            partial: Vec::new(),
            max_reply_bytes: max_reply_bytes(request),
            earlier_refusals: transport.egress.refusal_count(),
            disk_limit: None,
        };
        exchange.stream.write_all(&call).await.map_err(|error| transport.error(error))?;
        Ok(exchange)
    }

    /// The next reply. A fault is an error, and an `Exited` names the limits that the command hit. Safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Reply> {
        loop {
            let reply = self.stream.receive(&mut self.partial, self.max_reply_bytes).await;
            match reply.map_err(|error| self.transport.error(error))? {
                Reply::Fault(mut fault) => {
                    fault.message.truncate(fault.message.floor_char_boundary(MAX_FAULT_BYTES));
                    return Err(fault_error(fault));
                }
                Reply::DiskLimit(limit) if self.disk_limit.is_none() => {
                    self.disk_limit = Some(limit);
                }
                Reply::Exited(outcome) => {
                    let refusals = self.transport.egress.refusals_since(self.earlier_refusals);
                    let disk_limit = self.disk_limit;
                    return Ok(Reply::Exited(Outcome { refusals, disk_limit, ..outcome }));
                }
                reply => return Ok(reply),
            }
        }
    }

    /// `stdin` is sent while the replies are polled.
    pub(super) fn into_replies(self, stdin: Option<Reader>) -> Replies {
        let sending = stdin.map(|stdin| send(stdin, self.stream.clone()));
        let replies =
            stream::try_unfold(self, async |mut this| Ok(Some((this.next().await?, this))));
        let Some(sending) = sending else { return replies.boxed() };
        let failure = stream::once(sending).filter_map(async |sent| sent.err().map(Err));
        stream::select(replies, failure).boxed()
    }

    /// Sends `content` while waiting for the reply, which comes early if the guest refuses or has done this before.
    pub(super) async fn upload(mut self, content: impl AsyncRead + Unpin) -> Result<Reply> {
        let sending = send(content, self.stream.clone());
        tokio::select! {
            reply = self.next() => reply,
            Err(error) = sending => Err(error),
        }
    }

    /// The same stream, for raw bytes.
    pub(super) fn tunnel(self) -> Tunnel {
        Tunnel { stream: self.stream, _transport: Some(self.transport) }
    }
}

/// Fails only if `source` does: the guest is free to stop reading.
async fn send(mut source: impl AsyncRead + Unpin, stream: Stream) -> Result<()> {
    let unreadable =
        |error: io::Error| Error::Failed(format!("cannot read the data to send: {error}"));
    let mut buffer = Vec::with_capacity(MAX_FRAME);
    while source.read_buf(&mut buffer).await.map_err(unreadable)? > 0 {
        if stream.write_all(&buffer).await.is_err() {
            return Ok(());
        }
        buffer.clear();
    }
    stream.end();
    Ok(())
}

fn max_reply_bytes(request: &Request) -> usize {
    match request {
        Request::Exec(exec) => 2 * exec.keep_bytes.min(MAX_KEPT_BYTES) as usize + SMALL_REPLY,
        Request::Processes { .. } => 4 << 20,
        Request::Log(_) => MAX_FOUND_BYTES + 1024,
        // One line may triple when it is decoded, and each item has a few numbers.
        Request::Lines(_) | Request::List { .. } | Request::Grep(_) | Request::Glob(_) => {
            3 * MAX_FOUND_BYTES + 32 * MAX_FOUND_ITEMS
        }
        Request::Credentials(_) => MAX_CREDENTIAL_BYTES + SMALL_REPLY,
        _ => SMALL_REPLY,
    }
}
