//! Reading what a background process writes.

use std::{
    borrow::Cow,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use outboard_guest::protocol::{Channel, Log, ReadLog};

use super::{Process, process::known};
use crate::{Ability, Result, machine::Feed, record::ProcessRecord};

/// The most output in one answer, which is also all that a process's log holds.
const MAX_OUTPUT_BYTES: u32 = 1 << 20;
/// A follower that is not read holds one such part.
const FOLLOWED_BYTES: u32 = 64 << 10;

/// Part of a process's output: stdout and stderr, in the order written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessOutput {
    /// The offset of the first byte. It is past the one asked for if older output has been dropped.
    pub offset: u64,
    /// The output.
    pub bytes: Vec<u8>,
    /// How much the process has written in all.
    pub total: u64,
    /// Whether it still runs.
    pub running: bool,
    /// `None` while it runs, and if the sandbox stopped before the code was known.
    pub exit_code: Option<i32>,
}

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
            return Ok(ProcessOutput::from_guest(log));
        }
        let ProcessRecord { info, tail, total, .. } = self.record().await?;
        let wanted =
            from.map_or(max_bytes.into(), |from| total.saturating_sub(from)).min(tail.len() as u64);
        let start = tail.ceil_char_boundary(tail.len() - wanted as usize);
        let bytes = tail.as_bytes()[start..].to_vec();
        let offset = total.saturating_sub(bytes.len() as u64);
        Ok(ProcessOutput { offset, bytes, total, running: false, exit_code: info.exit_code })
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
            return Ok((ProcessOutput::from_guest(log), feed));
        }
        let request = &self.request(Some(from), FOLLOWED_BYTES, true);
        let first = self.sandbox.if_running(|machine| async move {
            let Some(mut feed) = known(machine.follow(request.clone()).await)? else {
                return Ok(None);
            };
            Ok(known(feed.try_next().await)?
                .flatten()
                .map(|log| (ProcessOutput::from_guest(log), Some(feed))))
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

impl ProcessOutput {
    /// The output, with invalid bytes replaced.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    /// The offset to ask for next.
    pub fn next_offset(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }

    fn from_guest(Log { offset, bytes, total, exit_code }: Log) -> Self {
        Self { offset, bytes, total, running: exit_code.is_none(), exit_code }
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
