use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use futures_util::{StreamExt, future::BoxFuture};
use outboard_driver::machine::{Machine, Reader};
use outboard_guest::protocol::{self, Request};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::{Edited, LineRange, Lines, Sandbox, Saved, entries};
use crate::lifecycle::{Hold, Reason};
use crate::{Entry, Error, Found, Result, Written};

/// The largest file that is read into memory.
const MAX_READ_BYTES: u64 = 256 << 20;
const MAX_PATH_BYTES: usize = 4096;

/// A file's bytes as they come. A stream that is cut short ends with an error.
pub struct FileReader {
    entry: Entry,
    bytes: Reader,
    _keeps: (Hold, Sandbox),
}

impl Sandbox {
    /// Reads a file of up to 256 MiB. [`open_file`](Self::open_file) takes any size.
    pub async fn read_file(&self, path: impl AsRef<str>) -> Result<Vec<u8>> {
        let path = checked(path.as_ref())?;
        let too_large = || {
            Error::TooLarge(format!("{path:?} is over 256 MiB; stream it, or read a part of it"))
        };
        self.read(|machine| async move {
            let (entry, reader) = open(machine.clone(), path, 0, None).await?;
            if entry.size > MAX_READ_BYTES {
                return Err(too_large());
            }
            let mut content = Vec::with_capacity(entry.size as usize);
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
        self.query(Request::Lines(range.of(checked(path.as_ref())?))).await.map(Lines::from_guest)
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
        let hold = self.instance.hold(Reason::Stream);
        let (entry, bytes) = self.read(|machine| open(machine, path, offset, length)).await?;
        Ok(FileReader { entry, bytes, _keeps: (hold, self.clone()) })
    }

    /// Writes a file whole or not at all, and makes its parent folders.
    pub async fn write_file(
        &self,
        path: impl AsRef<str>,
        content: impl AsRef<[u8]>,
    ) -> Result<Written> {
        let request = Request::Write { path: checked(path.as_ref())?.into(), mode: None };
        let (content, mut operation) = (content.as_ref(), self.begin().await?);
        loop {
            match operation.upload(&request, &mut { content }).await {
                Err(Error::Disconnected(cause)) => operation.reconnect(cause).await?,
                outcome => return outcome.map(entries::written),
            }
        }
    }

    /// Like [`write_file`](Self::write_file), from a stream and in constant memory.
    pub async fn upload(
        &self,
        path: impl AsRef<str>,
        mut content: impl AsyncRead + Send + Unpin,
    ) -> Result<Written> {
        let request = Request::Write { path: checked(path.as_ref())?.into(), mode: None };
        self.begin().await?.upload(&request, &mut content).await.map(entries::written)
    }

    /// Makes a folder and its parents. Succeeds if it exists.
    pub async fn make_dir(&self, path: impl AsRef<str>) -> Result<()> {
        self.mutate(Request::MakeDir { path: checked(path.as_ref())?.into() }).await
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(&self, path: impl AsRef<str>) -> Result<()> {
        self.mutate(Request::Remove { path: checked(path.as_ref())?.into(), recursive: false })
            .await
    }

    /// Like [`remove`](Self::remove), along with all that a folder holds.
    pub async fn remove_all(&self, path: impl AsRef<str>) -> Result<()> {
        self.mutate(Request::Remove { path: checked(path.as_ref())?.into(), recursive: true }).await
    }

    /// Describes a file or folder, following links.
    pub async fn stat(&self, path: impl AsRef<str>) -> Result<Entry> {
        self.query(Request::Stat { path: checked(path.as_ref())?.into() }).await.map(entries::entry)
    }

    /// Lists a folder.
    pub async fn list_dir(&self, path: impl AsRef<str>) -> Result<Found<Entry>> {
        let (path, limit) = (checked(path.as_ref())?.into(), protocol::MAX_FOUND_ITEMS as u32);
        Ok(entries::found(self.query(Request::List { path, limit }).await?, entries::entry))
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

async fn open(
    machine: Arc<dyn Machine>,
    path: &str,
    offset: u64,
    length: Option<u64>,
) -> Result<(Entry, Reader)> {
    let mut replies =
        machine.stream(&Request::Read { path: path.into(), offset, length }, None, None).await?;
    let entry = machine.content_of(replies.next().await.unwrap_or(Err(Error::OutcomeUnknown))?)?;
    let bytes = machine.download(replies).take(length.unwrap_or(u64::MAX));
    Ok((entries::entry(entry), Box::new(bytes)))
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

/// An edit that is made when it is awaited.
#[must_use = "the edit is only made when this is awaited"]
pub struct Edit {
    sandbox: Sandbox,
    request: protocol::Edit,
}

impl Sandbox {
    /// Replaces the one match of `old` with `new`. Line ends, encoding and mode are kept.
    pub fn edit_file(
        &self,
        path: impl AsRef<str>,
        old: impl Into<String>,
        new: impl Into<String>,
    ) -> Edit {
        let (path, old, new) = (path.as_ref().to_owned(), old.into(), new.into());
        Edit { sandbox: self.clone(), request: protocol::Edit { path, old, new, all: false } }
    }

    /// Writes a text file as an editor would: one that is there keeps its encoding, byte order mark and line ends.
    /// A new one is UTF-8. Fails if the encoding lacks a character of the text.
    pub async fn save_text(&self, path: impl AsRef<str>, text: impl Into<String>) -> Result<Saved> {
        let request = protocol::Save { path: checked(path.as_ref())?.into(), text: text.into() };
        self.mutate(Request::Save(request)).await.map(Saved::from_guest)
    }
}

impl Edit {
    /// Whether to replace every match. Default: false, and more than one is an error.
    pub fn all(mut self, all: bool) -> Self {
        self.request.all = all;
        self
    }
}

impl IntoFuture for Edit {
    type Output = Result<Edited>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            checked(&self.request.path)?;
            self.sandbox.mutate(Request::Edit(self.request)).await.map(Edited::from_guest)
        })
    }
}
