//! Many byte streams over one pipe, each with its own flow control.
//!
//! Both ends use this module. It does no I/O and needs no particular runtime: its owner passes what it reads to
//! [`Mux::receive`] and writes what [`Mux::outgoing`] gives. Memory stays bounded whatever the peer sends.

#[cfg(test)]
mod fuzz;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

pub use stream::{Stream, StreamError};

use crate::protocol::VERSION;

/// The most data in one frame.
pub const MAX_FRAME: usize = 64 << 10;
/// The most that a stream's sender may be ahead of its reader.
const WINDOW: usize = 256 << 10;
/// A peer that provokes this much output without reading it is cut off.
const MAX_OUTGOING: usize = 4 << 20;

const MAGIC: &[u8; 8] = b"outboard";
const HEADER: usize = 13;

const OPEN: u8 = 1;
const DATA: u8 = 2;
const CREDIT: u8 = 3;
const END: u8 = 4;
const CLOSE: u8 = 5;

/// One end of a connection.
#[derive(Clone)]
pub struct Mux(Arc<Mutex<State>>);

/// Which end this is. The backend's streams have odd numbers and the guest's even ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Backend,
    Guest,
}

/// Why a connection has closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    /// The pipe ended, or this end closed it.
    #[error("{0}")]
    Closed(String),
    /// The peer violated the protocol.
    #[error("{0}")]
    Violation(String),
    #[error("the other end speaks version {0}, not {VERSION}")]
    Version(u32),
}

#[derive(Default)]
struct State {
    greeted: bool,
    close_reason: Option<CloseReason>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    streams: BTreeMap<u64, Slot>,
    next_id: u64,
    /// How many more streams the peer may have open.
    peer_streams_left: usize,
    writer: Option<Waker>,
    /// Tasks that wait for space in `outgoing`.
    congested: Vec<Waker>,
}

#[derive(Default)]
struct Slot {
    received: VecDeque<u8>,
    /// Read, but not yet credited to the peer.
    uncredited: usize,
    /// Sent, but not yet credited by the peer.
    in_flight: usize,
    sent_end: bool,
    peer_ended: bool,
    peer_closed: bool,
    wakers: Vec<Waker>,
}

impl Mux {
    /// How many streams the guest may have open towards the backend.
    pub const GUEST_STREAMS: usize = 256;
    const BACKEND_STREAMS: usize = 4096;

    pub fn new(side: Side) -> Self {
        let (next_id, peer_streams_left) = match side {
            Side::Backend => (1, Self::GUEST_STREAMS),
            Side::Guest => (2, Self::BACKEND_STREAMS),
        };
        let outgoing = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let state = State { outgoing, next_id, peer_streams_left, ..State::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Opens a stream. On a closed connection, using it gives the error.
    pub fn open(&self) -> Stream {
        let mut state = self.lock();
        let id = state.next_id;
        state.next_id += 2;
        state.streams.insert(id, Slot::default());
        state.emit(OPEN, id, 0, &[]);
        Stream::new(self.clone(), id)
    }

    /// Takes bytes from the pipe, in pieces of any size, and returns the streams that the peer opened.
    pub fn receive(&self, bytes: &[u8]) -> Result<Vec<Stream>, CloseReason> {
        let mut opened = Vec::new();
        let mut state = self.lock();
        if state.close_reason.is_none() {
            let mut incoming = mem::take(&mut state.incoming);
            incoming.extend_from_slice(bytes);
            match state.parse(&incoming, &mut opened) {
                Ok(used) => state.incoming = incoming[used..].to_vec(),
                Err(reason) => state.close(reason),
            }
        }
        let close_reason = state.close_reason.clone();
        drop(state);
        let opened = opened.into_iter().map(|id| Stream::new(self.clone(), id)).collect();
        close_reason.map_or(Ok(opened), Err)
    }

    /// Waits for bytes to write to the pipe. `None` once the connection is over and all has been handed out.
    pub async fn outgoing(&self) -> Option<Vec<u8>> {
        poll_fn(|context| {
            let mut state = self.lock();
            if !state.outgoing.is_empty() {
                state.congested.drain(..).for_each(Waker::wake);
                return Poll::Ready(Some(mem::take(&mut state.outgoing)));
            }
            if state.close_reason.is_some() {
                return Poll::Ready(None);
            }
            state.writer = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Ends the connection. The first reason given is the one that streams report.
    pub fn close(&self, reason: CloseReason) {
        self.lock().close(reason);
    }

    pub fn close_reason(&self) -> Option<CloseReason> {
        self.lock().close_reason.clone()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Handles the whole frames at the start of `bytes`, and says how many bytes they took.
    fn parse(&mut self, bytes: &[u8], opened: &mut Vec<u64>) -> Result<usize, CloseReason> {
        let mut rest = bytes;
        if !self.greeted {
            if !MAGIC.starts_with(&rest[..rest.len().min(MAGIC.len())]) {
                let start = String::from_utf8_lossy(&rest[..rest.len().min(300)]);
                let what = format!("in place of a greeting came {:?}", start.trim());
                return Err(CloseReason::Violation(what));
            }
            let after_magic = rest.get(MAGIC.len()..).unwrap_or_default();
            let Some((version, frames)) = after_magic.split_first_chunk() else { return Ok(0) };
            match u32::from_le_bytes(*version) {
                VERSION => (self.greeted, rest) = (true, frames),
                other => return Err(CloseReason::Version(other)),
            }
        }
        while let Some((&[kind, id @ .., a, b, c, d], after)) = rest.split_first_chunk::<HEADER>() {
            let (id, amount) = (u64::from_le_bytes(id), u32::from_le_bytes([a, b, c, d]) as usize);
            let length = if kind == DATA { amount } else { 0 };
            if length > MAX_FRAME {
                return Err(CloseReason::Violation(format!("a frame of {length} bytes")));
            }
            let Some((data, after)) = after.split_at_checked(length) else { break };
            match self.handle(kind, id, amount, data) {
                Ok(is_opened) => opened.extend(is_opened.then_some(id)),
                Err(what) => return Err(CloseReason::Violation(what.to_owned())),
            }
            rest = after;
        }
        Ok(bytes.len() - rest.len())
    }

    /// Returns whether the frame has opened a stream.
    fn handle(&mut self, kind: u8, id: u64, amount: usize, data: &[u8]) -> Result<bool, &str> {
        if !(OPEN..=CLOSE).contains(&kind) {
            return Err("an unknown kind of frame");
        }
        if kind == OPEN {
            if self.is_ours(id) || self.streams.contains_key(&id) {
                return Err("a stream opened with a number that is not free");
            }
            if self.peer_streams_left == 0 {
                self.emit(CLOSE, id, 0, &[]);
                return Ok(false);
            }
            self.peer_streams_left -= 1;
            self.streams.insert(id, Slot::default());
            return Ok(true);
        }
        // The frame may have crossed our CLOSE on the way.
        let Some(slot) = self.streams.get_mut(&id) else { return Ok(false) };
        match kind {
            DATA if slot.peer_ended || slot.peer_closed => {
                return Err("data after the end of a stream");
            }
            DATA if slot.received.len() + slot.uncredited + data.len() > WINDOW => {
                return Err("data beyond the window");
            }
            DATA => slot.received.extend(data),
            CREDIT => {
                slot.in_flight =
                    slot.in_flight.checked_sub(amount).ok_or("credit for data never sent")?
            }
            END => slot.peer_ended = true,
            _ => slot.peer_closed = true,
        }
        slot.wakers.drain(..).for_each(Waker::wake);
        Ok(false)
    }

    fn is_ours(&self, id: u64) -> bool {
        id % 2 == self.next_id % 2
    }

    fn emit(&mut self, kind: u8, id: u64, amount: usize, data: &[u8]) {
        if self.outgoing.len() > MAX_OUTGOING {
            self.close(CloseReason::Violation("the other end has stopped reading".to_owned()));
        }
        if self.close_reason.is_some() {
            return;
        }
        self.outgoing.push(kind);
        self.outgoing.extend_from_slice(&id.to_le_bytes());
        self.outgoing.extend_from_slice(&(amount as u32).to_le_bytes());
        self.outgoing.extend_from_slice(data);
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    fn close(&mut self, reason: CloseReason) {
        self.close_reason.get_or_insert(reason);
        let streams = self.streams.values_mut().flat_map(|slot| slot.wakers.drain(..));
        streams.chain(self.congested.drain(..)).chain(self.writer.take()).for_each(Waker::wake);
    }
}

/// Adds a waker to a list that may hold it already.
pub(crate) fn add_waker(list: &mut Vec<Waker>, waker: &Waker) {
    if !list.iter().any(|other| other.will_wake(waker)) {
        list.push(waker.clone());
    }
}
