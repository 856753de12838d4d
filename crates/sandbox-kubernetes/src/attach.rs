//! The byte pipe to a pod's guest: one exec of `guest relay`.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt, TryStreamExt, future::ready};
use http::Request;
use kube::Client;
use outboard_driver::guest::{SOCKET, STDOUT, wait_until_ready};
use outboard_driver::remote::escape;
use outboard_driver::{Error, Pipe, Result};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::api::{Api, Refusal, time_since};
use super::program::LOADER;
use super::spec::CONTAINER;

/// Each message begins with the number of its stream.
const STDIN: u8 = 0;
const CHUNK: usize = 64 * 1024;
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// Load balancers drop a connection that is silent for a minute, and only writing shows one that has died.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// The inner error says why the exec failed, as in a container that has ended.
pub(super) async fn open(api: &Api<'_>, pod: &str) -> Result<Result<Box<dyn Pipe>, String>> {
    let command =
        [LOADER, "relay", "--socket", SOCKET].map(|word| format!("&command={}", escape(word)));
    let streams = format!("container={CONTAINER}&stdin=true&stdout=true&stderr=true");
    let path = api.path("pods", &format!("/{pod}/exec?{streams}{}", command.concat()));
    let request =
        Request::get(path).body(Vec::new()).map_err(|cause| Error::Failed(cause.to_string()))?;
    let exec = api.cluster.call(request, |client, it| async move { client.connect(it).await });
    let (mut input, output) = match exec.await? {
        Ok(connection) => connection.into_stream().split(),
        Err(refusal @ Refusal { code: 403, .. }) => return Err(refusal.into()),
        Err(refusal) => return Ok(Err(refusal.message)),
    };
    let mut output = output.try_filter_map(|message| {
        let mut data: Bytes = if message.is_binary() { message.into_data() } else { Bytes::new() };
        ready(Ok(data.try_get_u8().ok().map(|stream| (stream, data))))
    });

    let early = match wait_until_ready(&mut output).await {
        Ok(early) => early,
        Err(said) => return Ok(Err(format!("exec failed {said}"))),
    };
    let (ours, theirs) = tokio::io::duplex(2 * CHUNK);
    let (mut from_backend, mut to_backend) = tokio::io::split(ours);
    let send = async move {
        let mut buffer = vec![STDIN; 1 + CHUNK];
        loop {
            let read = tokio::time::timeout(KEEP_ALIVE, from_backend.read(&mut buffer[1..])).await;
            let length = match read {
                Ok(Ok(0) | Err(_)) => return,
                Ok(Ok(length)) => length,
                Err(_) => 0,
            };
            if input.send(buffer[..=length].to_vec().into()).await.is_err() {
                return;
            }
        }
    };
    let receive = async move {
        let _ = to_backend.write_all(&early).await;
        while let Some(Ok((stream, data))) = output.next().await {
            if stream == STDOUT && to_backend.write_all(&data).await.is_err() {
                return;
            }
        }
    };
    let client = api.cluster.credentials().await?.client;
    let deleted = wait_for_deletion(client, api.path("pods", &format!("/{pod}")));
    // When one of these ends, the others are dropped, which closes both the pipe and the connection.
    tokio::spawn(async move {
        tokio::select! { () = send => {}, () = receive => {}, () = deleted => {} }
    });
    Ok(Ok(Box::new(theirs)))
}

/// Returns once the pod is deleted or past its grace period. An exec on a node that has died stays open for much longer.
async fn wait_for_deletion(client: Client, pod: String) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Ok(request) = Request::get(&pod).body(Vec::new()) else { continue };
        match tokio::time::timeout(POLL_INTERVAL, client.request::<Value>(request)).await {
            Ok(Ok(pod)) if !time_since(&pod, "/metadata/deletionTimestamp").is_zero() => return,
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => return,
            _ => {}
        }
    }
}

/// Whether the reason for a failed exec is that the container has ended, which the pod's status shows only later.
pub(super) fn is_gone(why: &str) -> bool {
    let signs = ["container not found", "CONTAINER_EXITED", "container is not created or running"];
    signs.iter().any(|sign| why.contains(sign))
}
