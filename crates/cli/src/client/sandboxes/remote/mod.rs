//! Sandboxes in a server, through its HTTP API.

mod stdin;

use std::io;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt};
use outboard::sandbox::{
    ProcessInfo, SandboxConfig, SandboxInfo, UnknownFilter, UnknownSandboxes, Written,
};
use outboard::tools::ToolOutput;
use outboard::{Error, ErrorKind, Problem};
use reqwest::{Body, Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::io::{ReaderStream, StreamReader};

use self::stdin::input_body;
use super::{Command, Ended, Exec, Handle, KeptOutput, Sandboxes, Sink, Source};
use crate::client::http::Http;
use crate::client::sse::EventStream;

/// When the server removes a temporary sandbox whose command was killed.
const ABANDONED_AFTER_SECONDS: u32 = 24 * 60 * 60;
/// The API's default is two minutes, and it takes this for no timeout.
const FOR_EVER_SECONDS: f64 = 1e12;
const CHUNK_BYTES: usize = 64 << 10;

pub(in crate::client) struct Remote(pub Http);

struct Opened {
    http: Http,
    id: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum ExecEvent {
    Stdout {
        data: String,
    },
    Stderr {
        data: String,
    },
    Exit(Ended),
    Error {
        error: Problem,
    },
    #[serde(other)]
    Unknown,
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
        self.0.all_pages(&["sandboxes"]).await
    }

    async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes, Error> {
        self.0.json(self.0.request(Method::GET, &["unknown-sandboxes"]).query(filter)).await
    }

    async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<SandboxInfo, Error> {
        let request = self.0.request(Method::POST, &["unknown-sandboxes", id, "adopt"]);
        self.0.json(request.json(filter)).await
    }

    async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<(), Error> {
        let request = self.0.request(Method::POST, &["unknown-sandboxes", id, "delete"]);
        self.0.bytes(request.json(filter)).await.map(drop)
    }

    async fn delete(&self, id: &str) -> Result<(), Error> {
        self.0.delete(&["sandboxes", id]).await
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
        let stdin = exec.stdin.map(|input| (uuid::Uuid::new_v4().to_string(), input));
        if let Some((id, _)) = &stdin {
            body["stdin_id"] = id.as_str().into();
        }
        let request = self.request(Method::POST, &["exec"]).json(&body);
        let run = async {
            match sinks {
                Some((stdout, stderr)) => self.follow(request, stdout, stderr).await,
                None => self.once(request).await,
            }
        };
        let Some((id, input)) = stdin else { return run.await };
        // Hanging up stops the command, which must not take part of its input for the whole.
        tokio::select! {
            biased;
            ended = run => ended,
            Err(error) = self.feed(&id, input) => Err(error),
        }
    }

    async fn spawn(&self, command: Command) -> Result<ProcessInfo, Error> {
        self.http.json(self.request(Method::POST, &["processes"]).json(&body_of(&command))).await
    }

    async fn processes(&self) -> Result<Vec<ProcessInfo>, Error> {
        self.http.all_pages(&["sandboxes", &self.id, "processes"]).await
    }

    async fn daemons(&self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            commands: Vec<String>,
        }
        Ok(self.once::<Answer>(self.request(Method::GET, &["daemons"])).await?.commands)
    }

    async fn process_output(&self, process: &str) -> Result<KeptOutput, Error> {
        #[derive(Deserialize)]
        struct Answer {
            output: String,
            offset: u64,
        }
        let request = self.request(Method::GET, &["processes", process, "output"]);
        let answer: Answer = self.http.json(request.query(&[("base64", true)])).await?;
        let bytes =
            BASE64_STANDARD.decode(answer.output).map_err(|cause| self.http.strange(&cause))?;
        Ok(KeptOutput { bytes, dropped: answer.offset })
    }

    async fn masked_output(&self, process: &str) -> Result<String, Error> {
        let request = self.request(Method::GET, &["processes", process, "output"]);
        self.http.text_field(request, "output").await
    }

    async fn process_input(&self, process: &str, bytes: &[u8]) -> Result<(), Error> {
        let request = self.request(Method::POST, &["processes", process, "input"]);
        self.http.once(self.attended(request.json(&input_body(bytes)))?).await.map(drop)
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
        self.http.text_field(request, "url").await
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

    async fn update(&self, update: outboard::sandbox::SandboxUpdate) -> Result<SandboxInfo, Error> {
        self.http.json(self.request(Method::PATCH, &[]).json(&update)).await
    }

    async fn sleep(&self) -> Result<SandboxInfo, Error> {
        self.http.json(self.request(Method::POST, &["sleep"])).await
    }

    async fn delete(&self) -> Result<(), Error> {
        self.http.delete(&["sandboxes", &self.id]).await
    }
}

impl Opened {
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.http.request(method, &[&["sandboxes", self.id.as_str()][..], path].concat())
    }

    async fn once<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let response = self.http.once(self.attended(request)?).await?;
        response.json().await.map_err(|cause| self.http.strange(&cause))
    }

    /// Takes off the idempotency key, so that hanging up stops the work.
    fn attended(&self, request: RequestBuilder) -> Result<RequestBuilder, Error> {
        let (client, request) = request.build_split();
        let mut request = request.map_err(|cause| self.http.strange(&cause))?;
        request.headers_mut().remove("idempotency-key");
        Ok(RequestBuilder::from_parts(client, request))
    }

    /// Runs a command, and passes on its output as it comes.
    async fn follow(
        &self,
        request: RequestBuilder,
        stdout: Sink<'_>,
        stderr: Sink<'_>,
    ) -> Result<Ended, Error> {
        let mut events = EventStream::open(&self.http, self.attended(request)?).await?;
        let decode = |data| BASE64_STANDARD.decode(data).map_err(|cause| self.http.strange(&cause));
        loop {
            let event = serde_json::from_str(&events.next().await?);
            match event.map_err(|cause| self.http.strange(&cause))? {
                ExecEvent::Stdout { data } => pass_on(&decode(data)?, stdout).await?,
                ExecEvent::Stderr { data } => pass_on(&decode(data)?, stderr).await?,
                ExecEvent::Exit(ended) => return Ok(ended),
                ExecEvent::Error { error } => {
                    return Err(Error::new(ErrorKind::Dependency, error.code, error.message));
                }
                ExecEvent::Unknown => {}
            }
        }
    }
}

fn body_of(command: &Command) -> Value {
    let mut body = json!({"command": command.line(), "env": command.env});
    if let Some(folder) = &command.cwd {
        body["cwd"] = folder.as_str().into();
    }
    body
}

async fn pass_on(bytes: &[u8], sink: Sink<'_>) -> Result<(), Error> {
    let written = sink.write_all(bytes).await;
    written.and(sink.flush().await).map_err(|cause| {
        let message = format!("could not pass on the command's output: {cause}");
        Error::new(ErrorKind::Internal, "failed", message)
    })
}
