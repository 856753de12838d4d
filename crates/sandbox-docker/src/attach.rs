//! The byte pipe to a container's guest: one exec of `guest relay`.

use std::future::ready;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use hyper_util::rt::TokioIo;
use outboard_driver::guest::{SOCKET, STDOUT, wait_until_ready};
use outboard_driver::remote::one_line;
use outboard_driver::{Pipe, Result};
use serde_json::json;
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader};

use super::api::{Api, Body};
use super::spec::GUEST;

/// Docker frames output with the stream's number, three zeroes and a length. Input is not framed.
const HEADER: usize = 8;

pub(super) enum Attach {
    Open(Box<dyn Pipe>),
    /// The container is stopped or gone.
    NotRunning,
    /// It runs, but the exec failed for this reason.
    Failed(String),
}

pub(super) async fn open(api: &Api, container: &str) -> Result<Attach> {
    let exec = json!({
        "Cmd": [GUEST, "relay", "--socket", SOCKET],
        "AttachStdin": true,
        "AttachStdout": true,
        "AttachStderr": true,
    });
    let exec = api.post(&format!("/containers/{container}/exec"), Body::Json(exec)).await?;
    if exec.is_missing() || exec.status == StatusCode::CONFLICT {
        return Ok(Attach::NotRunning);
    }
    let exec = exec.done("reach the container")?.json();
    let start = format!("/exec/{}/start", exec["Id"].as_str().unwrap_or_default());
    let stream = match api.upgrade(&start, Body::Json(json!({ "Detach": false }))).await? {
        Ok(stream) => TokioIo::new(stream),
        Err(refusal) => return Ok(Attach::Failed(refusal.message())),
    };

    let (reader, writer) = tokio::io::split(stream);
    let mut output =
        codec().new_read(reader).map_ok(|mut frame| (frame[0], frame.split_off(HEADER).freeze()));
    let early = match wait_until_ready(&mut output).await {
        Ok(early) => Bytes::from(early),
        Err(reason) => return Ok(Attach::Failed(reason)),
    };
    let later =
        output.try_filter_map(|(stream, data)| ready(Ok((stream == STDOUT).then_some(data))));
    let stdout = stream::iter([Ok(early)]).chain(later);
    Ok(Attach::Open(Box::new(tokio::io::join(StreamReader::new(stdout), writer))))
}

/// The end of the container's log, which says why the guest did not start.
pub(super) async fn last_log_lines(api: &Api, container: &str) -> String {
    let logs = api.get(&format!("/containers/{container}/logs?stderr=1&stdout=1&tail=3")).await;
    let logs = logs.map(|logs| logs.body).unwrap_or_default();
    let frames = codec().new_read(&logs[..]).take_while(|frame| ready(frame.is_ok()));
    let frames: Vec<BytesMut> = frames.try_collect().await.unwrap_or_default();
    one_line(frames.iter().flat_map(|frame| &frame[HEADER..]).copied().collect::<Vec<_>>())
}

/// Yields whole frames, each with its header.
fn codec() -> tokio_util::codec::length_delimited::Builder {
    *LengthDelimitedCodec::builder()
        .length_field_offset(4)
        .length_adjustment(HEADER as isize)
        .num_skip(0)
}
