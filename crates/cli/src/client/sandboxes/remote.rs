//! Sandboxes in a server, through its HTTP API.

use std::io;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt};
use outboard::sandbox::{ProcessInfo, SandboxConfig, SandboxInfo, Written};
use outboard::tools::ToolOutput;
use outboard::{Error, ErrorKind, Page};
use reqwest::{Body, Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Command, Ended, Exec, Handle, Sandboxes, Sink, Source};
use crate::client::http::Http;

/// When the server removes a temporary sandbox whose command was killed.
const ABANDONED_AFTER_SECONDS: u32 = 24 * 60 * 60;
/// The API's default is two minutes, and it takes this for no timeout.
const FOR_EVER_SECONDS: f64 = 1e12;
/// Escaped, this still fits in a request's body.
const MAX_INPUT_BYTES: usize = 8 << 20;
const CHUNK_BYTES: usize = 64 << 10;

pub(in crate::client) struct Remote(pub Http);

struct Opened {
    http: Http,
    id: String,
}

#[async_trait]
impl Sandboxes for Remote {
    async fn create(&self, config: SandboxConfig) -> Result<SandboxInfo, Error> {
        self.0.json(self.0.request(Method::POST, &["sandboxes"]).json(&config)).await
    }

    async fn temporary(&self, mut config: SandboxConfig) -> Result<Box<dyn Handle>, Error> {
        config.delete_after_seconds = Some(ABANDONED_AFTER_SECONDS);
        Ok(Box::new(Opened { id: self.create(config).await?.id, http: self.0.clone() }))
    }

    async fn get(&self, id: &str) -> Result<Box<dyn Handle>, Error> {
        let info: SandboxInfo =
            self.0.json(self.0.request(Method::GET, &["sandboxes", id])).await?;
        Ok(Box::new(Opened { http: self.0.clone(), id: info.id }))
    }

    async fn list(&self) -> Result<Vec<SandboxInfo>, Error> {
        all_pages(&self.0, &["sandboxes"]).await
    }
}

#[async_trait]
impl Handle for Opened {
    fn id(&self) -> &str {
        &self.id
    }

    async fn exec(&self, exec: Exec, sinks: Option<(Sink<'_>, Sink<'_>)>) -> Result<Ended, Error> {
        let mut body = body_of(&exec.command);
        let seconds = exec.timeout.map_or(FOR_EVER_SECONDS, |timeout| timeout.as_secs_f64());
        body["timeout_seconds"] = seconds.into();
        if let Some(input) = exec.stdin {
            body["stdin"] = read_text(input).await?.into();
        }
        let mut ended: Ended = self.once(self.request(Method::POST, &["exec"]).json(&body)).await?;
        let Some((stdout, stderr)) = sinks else { return Ok(ended) };
        if ended.stdout.contains(char::REPLACEMENT_CHARACTER) {
            let note = "a server passes on only text, so bytes that are not UTF-8 were replaced; \
                        write them to a file and `get` that";
            ended.notes.push(note.into());
        }
        pass_on(&std::mem::take(&mut ended.stdout), stdout).await?;
        pass_on(&std::mem::take(&mut ended.stderr), stderr).await?;
        Ok(ended)
    }

    async fn spawn(&self, command: Command) -> Result<ProcessInfo, Error> {
        self.http.json(self.request(Method::POST, &["processes"]).json(&body_of(&command))).await
    }

    async fn processes(&self) -> Result<Vec<ProcessInfo>, Error> {
        all_pages(&self.http, &["sandboxes", &self.id, "processes"]).await
    }

    async fn process_output(&self, process: &str) -> Result<Vec<u8>, Error> {
        let request = self.request(Method::GET, &["processes", process, "output"]);
        Ok(self.text_field(request, "output").await?.into_bytes())
    }

    async fn stop_process(&self, process: &str) -> Result<ProcessInfo, Error> {
        self.http.json(self.request(Method::DELETE, &["processes", process])).await
    }

    async fn upload(&self, path: &str, content: Source) -> Result<Written, Error> {
        let body = Body::wrap_stream(ReaderStream::with_capacity(content, CHUNK_BYTES));
        self.once(self.request(Method::PUT, &["files"]).query(&[("path", path)]).body(body)).await
    }

    async fn download(&self, path: &str) -> Result<Source, Error> {
        let request = self.request(Method::GET, &["files"]).query(&[("path", path)]);
        let chunks = self.http.once(request).await?.bytes_stream();
        Ok(Box::new(StreamReader::new(chunks.map_err(io::Error::other).boxed())))
    }

    async fn port_url(&self, port: u16) -> Result<String, Error> {
        let request = self.request(Method::POST, &["ports"]).json(&json!({"port": port}));
        self.text_field(request, "url").await
    }

    async fn call_tool(&self, name: &str, input: Value) -> Result<ToolOutput, Error> {
        #[derive(Deserialize)]
        struct Answer {
            output: String,
            is_error: bool,
            images: Vec<String>,
        }
        let request = self.request(Method::POST, &["tools", name]).json(&input);
        let answer: Answer = self.once(request).await?;
        let mut output = ToolOutput::new(answer.output);
        output.is_error = answer.is_error;
        for image in answer.images {
            let file = BASE64_STANDARD.decode(image).map_err(|cause| self.http.strange(&cause))?;
            output.images.push(file);
        }
        Ok(output)
    }

    async fn sleep(&self) -> Result<SandboxInfo, Error> {
        self.http.json(self.request(Method::POST, &["sleep"])).await
    }

    async fn delete(&self) -> Result<(), Error> {
        match self.http.bytes(self.request(Method::DELETE, &[])).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

impl Opened {
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.http.request(method, &[&["sandboxes", self.id.as_str()][..], path].concat())
    }

    /// One attempt with no idempotency key, so that hanging up stops the work.
    async fn once<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let (client, request) = request.build_split();
        let mut request = request.map_err(|cause| self.http.strange(&cause))?;
        request.headers_mut().remove("idempotency-key");
        let response = self.http.once(RequestBuilder::from_parts(client, request)).await?;
        response.json().await.map_err(|cause| self.http.strange(&cause))
    }

    async fn text_field(&self, request: RequestBuilder, name: &str) -> Result<String, Error> {
        let answer: Value = self.http.json(request).await?;
        let missing = || self.http.strange(&format!("there is no `{name}`"));
        answer[name].as_str().map(str::to_owned).ok_or_else(missing)
    }
}

fn body_of(command: &Command) -> Value {
    let mut body = json!({"command": command.line(), "env": command.env});
    if let Some(folder) = &command.cwd {
        body["cwd"] = folder.as_str().into();
    }
    body
}

pub(in crate::client) async fn all_pages<T: DeserializeOwned + Send>(
    http: &Http,
    path: &[&str],
) -> Result<Vec<T>, Error> {
    let (mut all, mut after) = (Vec::new(), None::<String>);
    loop {
        let query = [("limit", Some("1000")), ("after", after.as_deref())];
        let request = http.request(Method::GET, path).query(&query);
        let page: Page<T> = http.json(request).await?;
        all.extend(page.data);
        if page.next.is_none() {
            return Ok(all);
        }
        after = page.next;
    }
}

async fn read_text(input: Source) -> Result<String, Error> {
    let invalid = |message: String| Error::new(ErrorKind::Invalid, "invalid_input", message);
    let mut bytes = Vec::new();
    let read = input.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await;
    read.map_err(|cause| invalid(format!("cannot read stdin: {cause}")))?;
    String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_INPUT_BYTES).ok_or_else(|| {
        let advice = "send it as a file, with `outboard sandbox put`";
        invalid(format!("through a server, stdin must be UTF-8 text of at most 8 MiB; {advice}"))
    })
}

async fn pass_on(text: &str, sink: Sink<'_>) -> Result<(), Error> {
    let written = sink.write_all(text.as_bytes()).await;
    written.and(sink.flush().await).map_err(|cause| {
        let message = format!("could not pass on the command's output: {cause}");
        Error::new(ErrorKind::Internal, "failed", message)
    })
}
