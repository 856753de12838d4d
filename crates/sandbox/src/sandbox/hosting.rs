//! For hosting a program that talks to the host, such as another agent's harness.

use outboard_guest::protocol::{Channel, Log, MAX_KEPT_BYTES, ReadLog, Request};

use super::{Awake, PortStream, Process, Sandbox, Spawn};
use crate::{Result, lifecycle::Reason};

const ERROR_BYTES: u32 = 4096;

/// The port on the sandbox's loopback that leads to [`accept_gateway`]. It changes with each wake.
pub fn gateway_port(awake: &Awake) -> u16 {
    awake.gateway_port
}

/// The next connection that a program made to the [`gateway_port`], whatever `network` is.
///
/// A few wait until they are taken, and further ones are closed. Safe to cancel.
pub async fn accept_gateway(sandbox: &Sandbox) -> PortStream {
    let tunnel = sandbox.instance.gateway.next().await;
    PortStream::new(Box::new(tunnel), sandbox.instance.hold(Reason::Stream), sandbox.clone())
}

/// [Releases](Sandbox::release) every operation whose name starts with `prefix`, whichever process sent it.
pub fn release_all(sandbox: &Sandbox, prefix: &str) {
    sandbox.instance.uncollected(prefix).iter().for_each(|operation| sandbox.release(operation));
}

/// Keeps stdout apart from [stderr](error_output) and loses none of it: once 64 MiB are held, the process
/// waits until they are [trimmed](trim_output).
pub fn lossless(mut spawn: Spawn) -> Spawn {
    (spawn.request.merge, spawn.request.lossless) = (false, true);
    spawn.request.log_bytes = MAX_KEPT_BYTES;
    spawn
}

/// Drops a process's output before this offset.
pub async fn trim_output(process: &Process, offset: u64) -> Result<()> {
    let request = Request::Trim { process: process.id().to_owned(), offset };
    process.sandbox.query_if_running::<()>(request).await.map(drop)
}

/// The last 4 KiB of a [`lossless`] process's stderr; nothing once the sandbox has slept.
pub async fn error_output(process: &Process) -> Result<String> {
    let request = ReadLog { channel: Channel::Stderr, ..process.request(None, ERROR_BYTES, false) };
    let log: Option<Log> = process.sandbox.query_if_running(Request::Log(request)).await?;
    Ok(log.map(|log| String::from_utf8_lossy(&log.bytes).into_owned()).unwrap_or_default())
}
