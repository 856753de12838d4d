//! What Docker's containers and Kubernetes' pods have in common.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::remote::one_line;

/// In the abstract namespace, which needs no writable folder.
pub(super) const SOCKET: &str = "@outboard";
pub(super) const SITE_LABEL: &str = "outboard.site";
pub(super) const LOCATION_LABEL: &str = "outboard.location";
pub(super) const ID_LABEL: &str = "outboard.sandbox";
/// The number by which both mark a piece of an exec's standard output.
pub(super) const STDOUT: u8 = 1;

/// Waits until the relay says on stderr that it has reached the guest, and returns what came on stdout meanwhile:
/// the guest's greeting may overtake that word. The error is all that was said instead.
pub(super) async fn await_relay<E>(
    output: &mut (impl Stream<Item = Result<(u8, Bytes), E>> + Unpin),
) -> Result<Vec<u8>, String> {
    const READY: &[u8] = b"ready\n";
    let (mut early, mut said) = (Vec::new(), Vec::new());
    let hear = async {
        while said != READY && early.len() + said.len() < 64 * 1024 {
            let Some(Ok((stream, data))) = output.next().await else { break };
            if stream == STDOUT { &mut early } else { &mut said }.extend_from_slice(&data);
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(120), hear).await;
    // Docker puts its own errors on stdout.
    if said == READY { Ok(early) } else { Err(one_line([early, said].concat())) }
}

/// Makes text safe as a part of a path or a query.
pub(super) fn escape(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, UNSAFE).to_string()
}
