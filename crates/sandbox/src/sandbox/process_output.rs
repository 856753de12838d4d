//! Reading what a background process writes.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use outboard_driver::machine::Replies;
use outboard_guest::protocol::{Channel, Log, ReadLog, Request};

use super::{Process, process::known};
use crate::{Ability, ProcessOutput, Result, record::ProcessRecord};

/// The most output in one answer, which is also all that a process's log holds.
const MAX_OUTPUT_BYTES: u32 = 1 << 20;
/// A follower that is not read holds one such part.
const FOLLOWED_BYTES: u32 = 64 << 10;

/// A process's output as it comes. It is also a `futures::Stream`.
pub struct OutputStream(Replies<ProcessOutput>);

impl Process {
    /// Its output from this offset, as far as it is kept: the last 1 MiB, and 16 KiB once the sandbox has slept.
    pub async fn output(&self, from: u64) -> Result<ProcessOutput> {
        self.read(Some(from), MAX_OUTPUT_BYTES).await
    }

    /// The end of its output.
    pub async fn tail(&self, max_bytes: u32) -> Result<ProcessOutput> {
        self.read(None, max_bytes).await
    }

    /// Its output from this offset, as it comes. The last item is no longer `running`.
    pub fn follow(&self, from: u64) -> OutputStream {
        let follow = stream::try_unfold(Some((self.clone(), from, None)), |state| async move {
            let Some((process, from, logs)) = state else { return Ok(None) };
            let (output, logs) = process.next_output(from, logs).await?;
            let is_last =
                !output.running && (logs.is_none() || output.next_offset() >= output.total);
            let state = (!is_last).then(|| (process, output.next_offset(), logs));
            Ok(Some((output, state)))
        });
        OutputStream(follow.fuse().boxed())
    }

    async fn read(&self, from: Option<u64>, max_bytes: u32) -> Result<ProcessOutput> {
        self.sandbox.require(Ability::Processes, "background processes")?;
        let request = Request::Log(self.request(from, max_bytes, false));
        if let Some(log) = known(self.sandbox.query_if_running(request).await)?.flatten() {
            return Ok(process_output(log));
        }
        let ProcessRecord { info, tail, total, .. } = self.record().await?;
        let wanted =
            from.map_or(max_bytes.into(), |from| total.saturating_sub(from)).min(tail.len() as u64);
        let start = tail.ceil_char_boundary(tail.len() - wanted as usize);
        let bytes = tail.as_bytes()[start..].to_vec();
        let offset = total.saturating_sub(bytes.len() as u64);
        Ok(ProcessOutput::new(offset, bytes, total, false, info.exit_code))
    }

    /// Subscribes again after a broken connection, and falls back on the record when the boot is over.
    async fn next_output(
        &self,
        from: u64,
        mut logs: Option<Replies<Log>>,
    ) -> Result<(ProcessOutput, Option<Replies<Log>>)> {
        self.sandbox.require(Ability::Processes, "background processes")?;
        if let Some(replies) = &mut logs
            && let Some(Ok(log)) = replies.next().await
        {
            return Ok((process_output(log), logs));
        }
        let request = &Request::Log(self.request(Some(from), FOLLOWED_BYTES, true));
        let first = self.sandbox.if_running(|machine| async move {
            let Some(mut logs) = known(machine.subscribe(request).await)? else {
                return Ok(None);
            };
            Ok(known(logs.try_next().await)?.flatten().map(|log| (process_output(log), Some(logs))))
        });
        match first.await?.flatten() {
            Some(first) => Ok(first),
            None => Ok((self.output(from).await?, None)),
        }
    }

    pub(super) fn request(&self, from: Option<u64>, max_bytes: u32, follow: bool) -> ReadLog {
        ReadLog { process: self.id().to_owned(), channel: Channel::Stdout, from, max_bytes, follow }
    }
}

impl OutputStream {
    /// The next part; `None` after the last, or after an error. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<ProcessOutput>> {
        self.0.next().await
    }
}

impl Stream for OutputStream {
    type Item = Result<ProcessOutput>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for OutputStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutputStream").finish_non_exhaustive()
    }
}

fn process_output(Log { offset, bytes, total, exit_code }: Log) -> ProcessOutput {
    ProcessOutput::new(offset, bytes, total, exit_code.is_none(), exit_code)
}
