//! Sends a response event by event, with its gate and its fault.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::watch;

use super::service::Log;
use crate::answer::Fault;
use crate::rules::Response;
use crate::{Answer, Point, listener};

pub(super) async fn play(
    response: Response,
    answer: Answer,
    log: watch::Sender<Log>,
) -> io::Result<listener::Response> {
    let head = hyper::Response::builder().status(response.status);
    let head = response.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
    let mut playback = Playback { response, answer, log, sent: 0, ended: false };
    if let Some((_, gate)) =
        playback.answer.gate.take_if(|(point, _)| *point == Point::BeforeHeaders)
    {
        gate.pass().await;
    }
    if let Some((Point::BeforeHeaders, Fault::Stall | Fault::Cut | Fault::Reset)) =
        playback.answer.fault
    {
        playback.end().await?;
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    let frames = futures_util::stream::try_unfold(playback, |mut playback| async {
        Ok(playback.next().await?.map(|event| (Frame::data(event), playback)))
    });
    head.body(StreamBody::new(frames).boxed_unsync()).map_err(io::Error::other)
}

struct Playback {
    response: Response,
    answer: Answer,
    log: watch::Sender<Log>,
    sent: usize,
    ended: bool,
}

impl Playback {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        // Yielding makes the connection flush, so that each event is a write of its own.
        tokio::task::yield_now().await;
        if let Some((_, gate)) =
            self.answer.gate.take_if(|(point, _)| self.response.events_before(*point) == self.sent)
        {
            gate.pass().await;
        }
        if self.sent == self.response.events.len() {
            return self.end().await.map(|()| None);
        }
        if !self.answer.pace.is_zero() {
            tokio::time::sleep(self.answer.pace).await;
        }
        let event = std::mem::take(&mut self.response.events[self.sent]);
        self.sent += 1;
        // A client may leave as soon as it has the last event.
        self.ended = self.sent == self.response.events.len()
            && !matches!(self.answer.fault, Some((_, Fault::Stall)));
        Ok(Some(event.into()))
    }

    async fn end(&mut self) -> io::Result<()> {
        let fault = self.answer.fault.map(|(_, fault)| fault);
        if fault == Some(Fault::Stall) {
            std::future::pending::<()>().await;
        }
        self.ended = true;
        if fault == Some(Fault::Reset) {
            Err(io::ErrorKind::ConnectionReset.into())
        } else {
            Ok(())
        }
    }
}

impl Drop for Playback {
    fn drop(&mut self) {
        if !self.ended {
            self.log.send_modify(|log| log.hangups += 1);
        }
    }
}
