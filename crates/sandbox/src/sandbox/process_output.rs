//! Reading what a background process writes.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use outboard_guest::protocol::{Channel, Log, ReadLog};

use super::{Process, process::known};
use crate::{Ability, ProcessOutput, Result, machine::Feed, record::ProcessRecord};

/// The most output in one answer, which is also all that a process's log holds.
const MAX_OUTPUT_BYTES: u32 = 1 << 20;
/// A follower that is not read holds one such part.
const FOLLOWED_BYTES: u32 = 64 << 10;

/// A process's output as it comes. It is also a `futures::Stream`.
pub struct OutputStream(Feed<ProcessOutput>);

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
            let Some((process, from, feed)) = state else { return Ok(None) };
            let (output, feed) = process.next_output(from, feed).await?;
            let is_last =
                !output.running && (feed.is_none() || output.next_offset() >= output.total);
            let state = (!is_last).then(|| (process, output.next_offset(), feed));
            Ok(Some((output, state)))
        });
        OutputStream(follow.fuse().boxed())
    }

    async fn read(&self, from: Option<u64>, max_bytes: u32) -> Result<ProcessOutput> {
        self.sandbox.require(Ability::Processes, "background processes")?;
        let request = &self.request(from, max_bytes, false);
        let live = self
            .sandbox
            .if_running(|machine| async move { known(machine.log(request.clone()).await) })
            .await?;
        if let Some(log) = live.flatten() {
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

    /// Opens the feed again after a cut pipe, and falls back on the record when the boot is over.
    async fn next_output(
        &self,
        from: u64,
        mut feed: Option<Feed<Log>>,
    ) -> Result<(ProcessOutput, Option<Feed<Log>>)> {
        self.sandbox.require(Ability::Processes, "background processes")?;
        if let Some(Some(Ok(log))) = match &mut feed {
            Some(feed) => Some(feed.next().await),
            None => None,
        } {
            return Ok((process_output(log), feed));
        }
        let request = &self.request(Some(from), FOLLOWED_BYTES, true);
        let first = self.sandbox.if_running(|machine| async move {
            let Some(mut feed) = known(machine.follow(request.clone()).await)? else {
                return Ok(None);
            };
            Ok(known(feed.try_next().await)?.flatten().map(|log| (process_output(log), Some(feed))))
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
