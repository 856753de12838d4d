//! Input that is piped to a command which may not have been meant to read it.

use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

/// Programs and CI jobs often pass on a pipe that nothing will ever write to or close.
pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

/// Whether stdin gives some input, or its end, within [`TIMEOUT`].
pub(super) fn becomes_readable() -> bool {
    wait(Timespec::try_from(TIMEOUT).ok())
}

/// The next bytes, whenever they come. There are none at the end.
pub(super) fn read() -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 256 << 10];
    loop {
        match rustix::io::read(io::stdin(), &mut bytes[..]) {
            Ok(size) => {
                bytes.truncate(size);
                return Ok(bytes);
            }
            // `nohup` leaves a stdin that is open only for writing.
            Err(Errno::BADF) => return Ok(Vec::new()),
            // Another program has made the pipe non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => drop(wait(None)),
            Err(cause) => return Err(cause.into()),
        }
    }
}

/// False if the time ran out. An error is left for the read to report.
fn wait(limit: Option<Timespec>) -> bool {
    let stdin = io::stdin();
    retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], limit.as_ref())) != Ok(0)
}
