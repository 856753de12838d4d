use std::io;
use std::sync::{Arc, OnceLock};

use futures_util::TryStreamExt;
use http::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Entry, Found, Sandbox, Written};
use crate::request::Request;
use crate::{Error, Result};

const CHUNK_BYTES: usize = 256 << 10;

/// Files. A relative path starts at the workspace.
impl Sandbox {
    /// Reads a whole file.
    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.file(Method::GET, path).send().await?.into_body())
    }

    /// Reads a file of any size as a stream.
    pub async fn open_file(&self, path: &str) -> Result<impl AsyncRead + Send + Unpin + use<>> {
        self.open_range(path, 0, None).await
    }

    /// Like [`Self::open_file`], from `offset` and for at most `length` bytes.
    pub async fn open_range(
        &self,
        path: &str,
        offset: u64,
        length: Option<u64>,
    ) -> Result<impl AsyncRead + Send + Unpin + use<>> {
        let request =
            self.file(Method::GET, path).query(json!({"offset": offset, "length": length}));
        Ok(StreamReader::new(request.open().await?.into_body().map_err(io::Error::other)))
    }

    /// Writes a file whole or not at all, and makes its folders.
    pub async fn write_file(&self, path: &str, content: impl Into<Vec<u8>>) -> Result<Written> {
        self.file(Method::PUT, path).body(content.into().into()).fetch().await
    }

    /// Like [`Self::write_file`], streaming content of any size. It is never retried.
    pub async fn upload(
        &self,
        path: &str,
        content: impl AsyncRead + Send + 'static,
    ) -> Result<Written> {
        // The server only sees a body that was cut short, so the cause is kept here.
        let read_error = Arc::new(OnceLock::new());
        let slot = read_error.clone();
        let chunks = ReaderStream::with_capacity(content, CHUNK_BYTES).inspect_err(move |cause| {
            slot.get_or_init(|| Error::invalid(format!("cannot read the content: {cause}")));
        });
        match self.file(Method::PUT, path).send_stream(reqwest::Body::wrap_stream(chunks)).await {
            Ok(response) => self.client.parse(response.body()),
            Err(error) => Err(read_error.get().cloned().unwrap_or(error)),
        }
    }

    /// Lists a folder, by name.
    pub async fn list_dir(&self, path: &str) -> Result<Found<Entry>> {
        #[derive(Deserialize)]
        struct Listing {
            data: Vec<Entry>,
            next: Option<String>,
            truncated: bool,
        }
        let (mut entries, mut after) = (Vec::new(), None);
        loop {
            let request = self.request(Method::GET, &["dir"]);
            let page: Listing =
                request.query(json!({"path": path, "after": after})).fetch().await?;
            entries.extend(page.data);
            if page.next.is_none() {
                return Ok(Found::new(entries, page.truncated, Vec::new()));
            }
            after = page.next;
        }
    }

    fn file(&self, method: Method, path: &str) -> Request {
        self.request(method, &["files"]).query(json!({"path": path}))
    }
}
