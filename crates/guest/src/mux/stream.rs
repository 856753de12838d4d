use std::future::poll_fn;
use std::io::{self, Read};
use std::sync::Arc;
use std::task::{Context, Poll};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CLOSE, CREDIT, CloseReason, DATA, END, MAX_FRAME, Mux, Slot, WINDOW, add_waker};

type Transfer = Poll<Result<usize, StreamError>>;

/// A two-way byte stream. Clones share it, and it closes when the last is dropped; what was written still arrives.
#[derive(Clone)]
pub struct Stream(Arc<Handle>);

struct Handle {
    mux: Mux,
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error("the other end closed the stream")]
    Reset,
    #[error("a message is malformed or too long")]
    BadMessage,
    /// The whole connection has closed.
    #[error("{0}")]
    Disconnected(CloseReason),
}

impl Stream {
    pub(super) fn new(mux: Mux, id: u64) -> Self {
        Self(Arc::new(Handle { mux, id }))
    }

    /// Gives 0 only if the peer ended the stream on purpose, so a cut transfer never looks complete.
    pub fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Transfer {
        let state = &mut *self.0.mux.lock();
        let slot = state.streams.get_mut(&self.0.id).ok_or(StreamError::Reset)?;
        if !slot.received.is_empty() {
            let count = slot.received.read(buffer).unwrap_or_default();
            slot.uncredited += count;
            if slot.uncredited >= WINDOW / 4 {
                let uncredited = std::mem::take(&mut slot.uncredited);
                state.emit(CREDIT, self.0.id, uncredited, &[]);
            }
            return Poll::Ready(Ok(count));
        }
        Poll::Ready(match &state.close_reason {
            _ if slot.peer_ended => Ok(0),
            Some(reason) => Err(StreamError::Disconnected(reason.clone())),
            None if slot.peer_closed => Err(StreamError::Reset),
            None => {
                add_waker(&mut slot.wakers, context.waker());
                return Poll::Pending;
            }
        })
    }

    /// Writes as much as the window allows.
    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Transfer {
        let state = &mut *self.0.mux.lock();
        if let Some(reason) = &state.close_reason {
            return Poll::Ready(Err(StreamError::Disconnected(reason.clone())));
        }
        let slot = state.streams.get_mut(&self.0.id).ok_or(StreamError::Reset)?;
        if slot.peer_closed || slot.sent_end {
            return Poll::Ready(Err(StreamError::Reset));
        }
        // Bulk data waits while the pipe is behind, so that short messages find little ahead of them.
        let backlog = if bytes.len() > 4096 { 2 * MAX_FRAME } else { 16 * MAX_FRAME };
        let congested = state.outgoing.len() >= backlog;
        if congested {
            add_waker(&mut state.congested, context.waker());
        }
        if congested || slot.in_flight == WINDOW {
            add_waker(&mut slot.wakers, context.waker());
            return Poll::Pending;
        }
        let count = bytes.len().min(MAX_FRAME).min(WINDOW - slot.in_flight);
        slot.in_flight += count;
        state.emit(DATA, self.0.id, count, &bytes[..count]);
        Poll::Ready(Ok(count))
    }

    /// Says that nothing more will be written. Reading goes on.
    pub fn end(&self) {
        let mut state = self.0.mux.lock();
        let slot = state.streams.get_mut(&self.0.id);
        if slot.is_some_and(|slot| !std::mem::replace(&mut slot.sent_end, true)) {
            state.emit(END, self.0.id, 0, &[]);
        }
    }

    /// Whether the peer has dropped the stream or the connection is over. There may still be bytes to read.
    pub fn is_closed(&self) -> bool {
        let state = self.0.mux.lock();
        state.close_reason.is_some()
            || state.streams.get(&self.0.id).is_none_or(|it| it.peer_closed)
    }

    /// Waits until [`Self::is_closed`].
    pub async fn closed(&self) {
        poll_fn(|context| {
            let state = &mut *self.0.mux.lock();
            let is_open = |slot: &&mut Slot| state.close_reason.is_none() && !slot.peer_closed;
            let Some(slot) = state.streams.get_mut(&self.0.id).filter(is_open) else {
                return Poll::Ready(());
            };
            add_waker(&mut slot.wakers, context.waker());
            Poll::Pending
        })
        .await;
    }

    /// See [`Self::poll_read`].
    pub async fn read(&self, buffer: &mut [u8]) -> Result<usize, StreamError> {
        poll_fn(|context| self.poll_read(context, buffer)).await
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> Result<(), StreamError> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|context| self.poll_write(context, bytes)).await?..];
        }
        Ok(())
    }

    /// Writes a message: its length, then its encoding.
    pub async fn send(&self, message: &impl Serialize) -> Result<(), StreamError> {
        self.write_all(&Self::encode(message)?).await
    }

    /// The bytes that [`Self::send`] writes.
    pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, StreamError> {
        let mut bytes =
            postcard::to_extend(message, vec![0; 4]).map_err(|_| StreamError::BadMessage)?;
        let length = u32::try_from(bytes.len() - 4).map_err(|_| StreamError::BadMessage)?;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Ok(bytes)
    }

    /// Reads a message of at most `limit` bytes. `partial` holds what has come so far, which makes this safe to cancel.
    pub async fn receive<T: DeserializeOwned>(
        &self,
        partial: &mut Vec<u8>,
        limit: usize,
    ) -> Result<T, StreamError> {
        loop {
            let length =
                partial.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
            if length > limit {
                return Err(StreamError::BadMessage);
            }
            let have = partial.len();
            if have == 4 + length {
                return postcard::from_bytes(&std::mem::take(partial)[4..])
                    .map_err(|_| StreamError::BadMessage);
            }
            let read = poll_fn(|context| {
                partial.resize((4 + length).min(have + MAX_FRAME), 0);
                let read = self.poll_read(context, &mut partial[have..]);
                let count = if let Poll::Ready(Ok(count)) = read { count } else { 0 };
                partial.truncate(have + count);
                read
            });
            if read.await? == 0 {
                return Err(StreamError::Reset);
            }
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.mux.lock();
        if !state.is_ours(self.id) {
            state.peer_streams_left += 1;
        }
        if state.streams.remove(&self.id).is_some_and(|slot| !slot.peer_closed) {
            state.emit(CLOSE, self.id, 0, &[]);
        }
    }
}

impl From<StreamError> for io::Error {
    fn from(error: StreamError) -> Self {
        let kind = match error {
            StreamError::Reset => io::ErrorKind::ConnectionReset,
            StreamError::BadMessage => io::ErrorKind::InvalidData,
            StreamError::Disconnected(_) => io::ErrorKind::ConnectionAborted,
        };
        Self::new(kind, error)
    }
}
