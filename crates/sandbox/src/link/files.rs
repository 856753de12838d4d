//! Files, searches and archives.

use std::io;
use std::pin::Pin;

use bytes::Bytes;
use outboard_guest::protocol::{
    Credentials, Edit, Edited, Entry, FindCredentials, Found, Glob, Grep, Lines,
    MAX_CREDENTIAL_BYTES, MAX_FOUND_BYTES, MAX_FOUND_ITEMS, Match, OperationId, ReadLines, Reply,
    Request, Root, Save, Saved, Written,
};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::replies::{Replies, pick};
use super::{Link, Result, SMALL_REPLY};

/// One line may triple when it is decoded, and each item has a few numbers.
const FOUND_REPLY: usize = 3 * MAX_FOUND_BYTES + 32 * MAX_FOUND_ITEMS;

/// Bytes from the sandbox. It ends cleanly only when all have come; its errors hold a [`super::LinkError`].
pub(crate) type Download = Pin<Box<dyn AsyncRead + Send + Sync>>;

impl Link {
    pub(crate) async fn read(
        &self,
        path: impl Into<String>,
        offset: u64,
        length: Option<u64>,
    ) -> Result<(Entry, Download)> {
        let mut replies = self
            .open(None, Request::Read { path: path.into(), offset, length }, SMALL_REPLY)
            .await?;
        let entry = replies.expect(pick!(Entry)).await?;
        Ok((entry, download(replies, length.unwrap_or(u64::MAX))))
    }

    /// The file changes only if `content` is read to its end.
    pub(crate) async fn write(
        &self,
        path: impl Into<String>,
        mode: Option<u32>,
        content: impl AsyncRead + Unpin,
        op_id: Option<OperationId>,
    ) -> Result<Written> {
        self.open(op_id, Request::Write { path: path.into(), mode }, SMALL_REPLY)
            .await?
            .upload(content, pick!(Written))
            .await
    }

    pub(crate) async fn edit(&self, request: Edit, op_id: Option<OperationId>) -> Result<Edited> {
        self.ask(op_id, Request::Edit(request), SMALL_REPLY, pick!(Edited)).await
    }

    pub(crate) async fn save(&self, request: Save, op_id: Option<OperationId>) -> Result<Saved> {
        self.ask(op_id, Request::Save(request), SMALL_REPLY, pick!(Saved)).await
    }

    pub(crate) async fn lines(&self, request: ReadLines) -> Result<Lines> {
        self.ask(None, Request::Lines(request), FOUND_REPLY, pick!(Lines)).await
    }

    pub(crate) async fn stat(&self, path: impl Into<String>) -> Result<Entry> {
        self.ask(None, Request::Stat { path: path.into() }, SMALL_REPLY, pick!(Entry)).await
    }

    pub(crate) async fn make_dir(&self, path: impl Into<String>) -> Result<()> {
        self.perform(None, Request::MakeDir { path: path.into() }).await
    }

    pub(crate) async fn remove(
        &self,
        path: impl Into<String>,
        recursive: bool,
        op_id: Option<OperationId>,
    ) -> Result<()> {
        self.perform(op_id, Request::Remove { path: path.into(), recursive }).await
    }

    pub(crate) async fn list(&self, path: impl Into<String>, limit: u32) -> Result<Found<Entry>> {
        self.ask(None, Request::List { path: path.into(), limit }, FOUND_REPLY, pick!(Listing))
            .await
    }

    pub(crate) async fn grep(&self, request: Grep) -> Result<Found<Match>> {
        self.ask(None, Request::Grep(request), FOUND_REPLY, pick!(Matches)).await
    }

    pub(crate) async fn glob(&self, request: Glob) -> Result<Found<String>> {
        self.ask(None, Request::Glob(request), FOUND_REPLY, pick!(Paths)).await
    }

    pub(crate) async fn credentials(&self, request: FindCredentials) -> Result<Credentials> {
        let limit = MAX_CREDENTIAL_BYTES + SMALL_REPLY;
        self.ask(None, Request::Credentials(request), limit, pick!(Credentials)).await
    }

    /// A tar archive with relative names. A guest packs or unpacks one at a time, so finish it before asking for the next.
    pub(crate) async fn pack(&self, root: Root, without: Vec<String>) -> Result<Download> {
        Ok(download(self.open(None, Request::Pack { root, without }, SMALL_REPLY).await?, u64::MAX))
    }

    pub(crate) async fn unpack(&self, root: Root, archive: impl AsyncRead + Unpin) -> Result<()> {
        let replies = self.open(None, Request::Unpack(root), SMALL_REPLY).await?;
        replies.upload(archive, |reply| matches!(reply, Reply::Done).then_some(())).await
    }
}

fn download(replies: Replies, limit: u64) -> Download {
    let chunks = futures_util::stream::try_unfold(replies, |mut replies| async {
        let pick = |reply| match reply {
            Reply::Chunk(bytes) if !bytes.is_empty() => Some(Some(Bytes::from(bytes))),
            Reply::Done => Some(None),
            _ => None,
        };
        let chunk = replies.expect(pick).await.map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, replies)))
    });
    Box::pin(StreamReader::new(chunks).take(limit))
}
