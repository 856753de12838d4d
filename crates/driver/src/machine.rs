//! One boot of a sandbox, as something that answers the requests of the guest's protocol.
//!
//! Only a driver without a guest needs this module. Like that protocol, it may change in any release.

use std::{io, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
pub use outboard_guest::protocol;
use protocol::*;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use crate::{Error, FileProblem, Pipe, Result};

/// Bytes to read.
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
/// The replies to one request. It ends after an error.
pub type Replies<T = Reply> = BoxStream<'static, Result<T>>;

/// Answers [`Request`]s. Outboard implements it for a pipe to the guest.
///
/// A request with an [`OperationId`] runs once however often it is sent. After [`Error::Disconnected`] the caller
/// reconnects and sends it again.
#[async_trait]
pub trait Machine: Send + Sync + 'static {
    /// The id of this boot, and its folders.
    fn welcome(&self) -> &Welcome;

    /// Sends a request that has one reply.
    async fn call(&self, request: &Request, op_id: Option<&OperationId>) -> Result<Reply>;

    /// Sends a request that has several. `stdin` is the input of an `Exec` with [`Stdin::Stream`].
    async fn stream(
        &self,
        request: &Request,
        op_id: Option<&OperationId>,
        stdin: Option<Reader>,
    ) -> Result<Replies>;

    /// Sends a `Write` or an `Unpack` with its content.
    async fn upload(
        &self,
        request: &Request,
        op_id: Option<&OperationId>,
        content: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<Reply>;

    /// Connects to a port on the sandbox's loopback.
    async fn tunnel(&self, port: u16) -> Result<Box<dyn Pipe>> {
        Err(Error::PortClosed(port))
    }

    /// Discards an operation's result. It is called from `Drop`, so it must not wait.
    fn release(&self, operation: &str);

    /// Whether the connection or the boot has ended.
    fn is_closed(&self) -> bool;

    /// Waits until it [is closed](Self::is_closed).
    async fn closed(&self);

    /// Closes the connection. Background processes and named operations keep running.
    fn close(&self) {}

    /// Handles a reply that is of the wrong type for its request, and returns the error for that.
    fn unexpected_reply(&self) -> Error;
}

impl dyn Machine {
    /// [Calls](Machine::call), and takes the content out of the reply.
    pub async fn ask<T: FromReply>(&self, request: &Request) -> Result<T> {
        self.content_of(self.call(request, None).await?)
    }

    /// [Streams](Machine::stream), and takes the content out of each reply.
    pub async fn subscribe<T: FromReply>(self: Arc<Self>, request: &Request) -> Result<Replies<T>> {
        let replies = self.stream(request, None, None).await?;
        Ok(replies.map(move |reply| self.content_of(reply?)).boxed())
    }

    /// Reads the `Chunk`s of a `Read` or a `Pack`. The reader fails unless they are followed by `Done`.
    pub fn download(self: Arc<Self>, replies: Replies) -> Reader {
        let chunks = replies.try_take_while(|reply| ready(Ok(!matches!(reply, Reply::Done))));
        Box::new(StreamReader::new(chunks.map(move |reply| match reply {
            Ok(Reply::Chunk(bytes)) if !bytes.is_empty() => Ok(Bytes::from(bytes)),
            Ok(_) => Err(io::Error::other(self.unexpected_reply())),
            Err(error) => Err(io::Error::other(error)),
        })))
    }

    /// Fails if the reply is of another type.
    pub fn content_of<T: FromReply>(&self, reply: Reply) -> Result<T> {
        T::from_reply(reply).ok_or_else(|| self.unexpected_reply())
    }
}

/// The error for a fault. The caller fills in the id of `Owned` and the port of `PortClosed`.
pub fn fault_error(Fault { kind, message }: Fault) -> Error {
    match kind {
        FaultKind::NotFound => Error::file(FileProblem::NotFound, message),
        FaultKind::Denied => Error::file(FileProblem::Denied, message),
        FaultKind::NoSpace => Error::file(FileProblem::NoSpace, message),
        FaultKind::Invalid | FaultKind::NoShell => Error::Invalid(message),
        FaultKind::TooLarge => Error::TooLarge(message),
        FaultKind::PortClosed => Error::PortClosed(0),
        FaultKind::Interrupted => Error::Interrupted,
        FaultKind::OtherBoot => Error::OutcomeUnknown,
        FaultKind::Fenced => Error::Owned(String::new()),
        FaultKind::PidsCap | FaultKind::Other => Error::Failed(message),
    }
}

/// The content of one variant of [`Reply`].
pub trait FromReply: Sized + Send + 'static {
    /// `None` for any other variant.
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for () {
    fn from_reply(reply: Reply) -> Option<()> {
        matches!(reply, Reply::Done).then_some(())
    }
}

macro_rules! from_reply {
    ($($variant:ident($content:ty)),* $(,)?) => {$(
        impl FromReply for $content {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(content) = reply { Some(content) } else { None }
            }
        }
    )*};
}

from_reply! {
    Busy(bool), Credentials(Credentials), Edited(Edited), Entry(Entry), Leftovers(Leftovers), Lines(Lines),
    Listing(Found<Entry>), Log(Log), Matches(Found<Match>), Paths(Found<String>), Process(Process),
    Processes(Vec<Process>), Saved(Saved), Written(Written),
}
