use std::{
    fmt,
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use outboard_guest::protocol;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::{Edited, Entry, Found, LineRange, Lines, Match, Sandbox, Written};
use crate::{
    Error, Result,
    lifecycle::{Hold, Reason},
    machine::Reader,
};

/// The largest file that is read into memory.
const MAX_READ_BYTES: u64 = 256 << 20;
const MAX_PATH_BYTES: usize = 4096;

/// A file's bytes as they come. A stream that is cut short ends with an error.
pub struct FileReader {
    entry: Entry,
    bytes: Reader,
    _keeps: (Hold, Sandbox),
}

/// A search that runs when it is awaited.
#[must_use = "the search only runs when this is awaited"]
pub struct Grep {
    sandbox: Sandbox,
    request: protocol::Grep,
}

impl Sandbox {
    /// Reads a file of up to 256 MiB. [`open_file`](Self::open_file) takes any size.
    pub async fn read_file(&self, path: impl AsRef<str>) -> Result<Vec<u8>> {
        let path = checked(path.as_ref())?;
        let too_large = || {
            Error::TooLarge(format!("{path:?} is over 256 MiB; stream it, or read a part of it"))
        };
        self.read(|machine| async move {
            let (entry, reader) = machine.read(path, 0, None).await?;
            if entry.size > MAX_READ_BYTES {
                return Err(too_large());
            }
            let mut content = Vec::new();
            match reader.take(MAX_READ_BYTES + 1).read_to_end(&mut content).await {
                Ok(size) if size as u64 > MAX_READ_BYTES => Err(too_large()),
                Ok(_) => Ok(content),
                Err(error) if machine.is_closed() => Err(Error::Disconnected(error.to_string())),
                Err(error) => Err(Error::Failed(error.to_string())),
            }
        })
        .await
    }

    /// Reads a UTF-8 file as it is. [`read_lines`](Self::read_lines) decodes others.
    pub async fn read_text(&self, path: impl AsRef<str>) -> Result<String> {
        let path = path.as_ref();
        String::from_utf8(self.read_file(path).await?).map_err(|_| {
            Error::Invalid(format!("{path:?} is not UTF-8 text; use `read_file` or `read_lines`"))
        })
    }

    /// Reads some lines of a text file, however large it is.
    pub async fn read_lines(&self, path: impl AsRef<str>, range: LineRange) -> Result<Lines> {
        let path = checked(path.as_ref())?;
        self.read(|machine| async move { machine.lines(range.of(path)).await })
            .await
            .map(Into::into)
    }

    /// Streams a file.
    pub async fn open_file(&self, path: impl AsRef<str>) -> Result<FileReader> {
        self.open_range(path, 0, None).await
    }

    /// Streams a file from `offset`: `length` bytes, or to its end.
    pub async fn open_range(
        &self,
        path: impl AsRef<str>,
        offset: u64,
        length: Option<u64>,
    ) -> Result<FileReader> {
        let path = checked(path.as_ref())?;
        let hold = self.cell.hold(Reason::Stream);
        let (entry, bytes) =
            self.read(|machine| async move { machine.read(path, offset, length).await }).await?;
        Ok(FileReader { entry: entry.into(), bytes, _keeps: (hold, self.clone()) })
    }

    /// Writes a file whole or not at all, and makes its parent folders.
    pub async fn write_file(
        &self,
        path: impl AsRef<str>,
        content: impl AsRef<[u8]>,
    ) -> Result<Written> {
        let (path, content) = (checked(path.as_ref())?, Bytes::copy_from_slice(content.as_ref()));
        let send = |machine: crate::machine::Live, once| {
            let content = Box::new(Cursor::new(content.clone()));
            async move { machine.write(path, content, once).await }
        };
        self.begin().await?.run(send).await.map(Into::into)
    }

    /// Like [`write_file`](Self::write_file), from a stream and in constant memory.
    pub async fn upload(
        &self,
        path: impl AsRef<str>,
        content: impl AsyncRead + Send + Unpin + 'static,
    ) -> Result<Written> {
        let path = checked(path.as_ref())?;
        let mut operation = self.begin().await?;
        let outcome =
            operation.machine.write(path, Box::new(content), operation.once.clone()).await;
        operation.finish(outcome).map(Into::into)
    }

    /// Replaces `old` with `new`: its one match, or `all` of them. Line ends, encoding and mode are kept.
    pub async fn edit_file(
        &self,
        path: impl AsRef<str>,
        old: impl Into<String>,
        new: impl Into<String>,
        all: bool,
    ) -> Result<Edited> {
        let edit = &protocol::Edit {
            path: checked(path.as_ref())?.to_owned(),
            old: old.into(),
            new: new.into(),
            all,
        };
        let mut operation = self.begin().await?;
        operation
            .run(|machine, once| async move { machine.edit(edit.clone(), once).await })
            .await
            .map(Into::into)
    }

    /// Makes a folder and its parents. Succeeds if it exists.
    pub async fn make_dir(&self, path: impl AsRef<str>) -> Result<()> {
        let path = checked(path.as_ref())?;
        self.begin()
            .await?
            .run(|machine, once| async move { machine.make_dir(path, once).await })
            .await
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(&self, path: impl AsRef<str>) -> Result<()> {
        self.remove_path(checked(path.as_ref())?, false).await
    }

    /// Like [`remove`](Self::remove), along with all that a folder holds.
    pub async fn remove_all(&self, path: impl AsRef<str>) -> Result<()> {
        self.remove_path(checked(path.as_ref())?, true).await
    }

    async fn remove_path(&self, path: &str, recursive: bool) -> Result<()> {
        self.begin()
            .await?
            .run(|machine, once| async move { machine.remove(path, recursive, once).await })
            .await
    }

    /// Describes a file or folder, following links.
    pub async fn stat(&self, path: impl AsRef<str>) -> Result<Entry> {
        let path = checked(path.as_ref())?;
        self.read(|machine| async move { machine.stat(path).await }).await.map(Into::into)
    }

    /// Lists a folder.
    pub async fn list_dir(&self, path: impl AsRef<str>) -> Result<Found<Entry>> {
        let (path, limit) = (checked(path.as_ref())?, protocol::MAX_FOUND_ITEMS as u32);
        self.read(|machine| async move { machine.list(path, limit).await }).await.map(Into::into)
    }

    /// Searches the workspace for a regular expression in ripgrep's syntax, leaving out binary and ignored files.
    pub fn grep(&self, pattern: impl Into<String>) -> Grep {
        let request =
            protocol::Grep { pattern: pattern.into(), path: None, glob: None, limit: 1000 };
        Grep { sandbox: self.clone(), request }
    }

    /// Finds up to `limit` files by a pattern such as `src/**/*.rs`, leaving out ignored ones.
    pub async fn glob(&self, pattern: impl Into<String>, limit: u32) -> Result<Found<String>> {
        let request = &protocol::Glob { pattern: pattern.into(), limit };
        self.read(|machine| async move { machine.glob(request.clone()).await })
            .await
            .map(Into::into)
    }
}

impl Grep {
    /// Searches only this file or folder.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.request.path = Some(path.into());
        self
    }

    /// Searches only files that match, such as `*.rs`.
    pub fn glob(mut self, glob: impl Into<String>) -> Self {
        self.request.glob = Some(glob.into());
        self
    }

    /// Stops after this many matches. Default: 1000.
    pub fn limit(mut self, limit: u32) -> Self {
        self.request.limit = limit;
        self
    }
}

impl IntoFuture for Grep {
    type Output = Result<Found<Match>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let request = &self.request;
            self.sandbox
                .read(|machine| async move { machine.grep(request.clone()).await })
                .await
                .map(Into::into)
        })
    }
}

impl FileReader {
    /// The whole file, as it was when it was opened.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }
}

impl AsyncRead for FileReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_read(cx, buffer)
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileReader").field("entry", &self.entry).finish_non_exhaustive()
    }
}

fn checked(path: &str) -> Result<&str> {
    let problem = match path {
        "" => "is empty; use \".\" for the workspace",
        _ if path.contains('\0') => "holds a NUL byte",
        _ if path.len() > MAX_PATH_BYTES => "is over 4096 bytes long",
        _ => return Ok(path),
    };
    Err(Error::Invalid(format!("the path {problem}")))
}
