//! envd, E2B's daemon in a sandbox: Connect-RPC with JSON. Its answers come from inside, so they are bounded.

use base64::prelude::*;
use bytes::{Buf, BytesMut};
use outboard_driver::{Error, Result};
use reqwest::{Client, RequestBuilder, Response, header::HeaderValue};
use serde_json::{Value, json};

use super::http;

const MAX_FRAME_BYTES: usize = 1 << 20;
const FRAME_HEADER_BYTES: usize = 5;
const FIRST_WITH_RAW_UPLOADS: [u32; 3] = [0, 5, 7];

#[derive(Clone)]
pub(super) struct Envd {
    client: Client,
    url: String,
    vm: String,
    token: HeaderValue,
    takes_raw_uploads: bool,
}

/// What a process does. Whatever it prints while this stream is not open is lost.
pub(super) struct Events {
    response: Response,
    buffer: BytesMut,
}

pub(super) enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exited(i64),
}

impl Envd {
    pub(super) const PORT: u16 = 49983;

    pub(super) fn new(
        client: Client,
        url: String,
        vm: String,
        token: HeaderValue,
        version: Option<&str>,
    ) -> Self {
        // Every version takes a form, so one that can't be read counts as old.
        let numbers = version.unwrap_or_default().trim_start_matches('v').split('.');
        let numbers = numbers.map_while(|number| number.parse::<u32>().ok());
        Self { client, url, vm, token, takes_raw_uploads: numbers.ge(FIRST_WITH_RAW_UPLOADS) }
    }

    pub(super) async fn upload(&self, path: &str, content: &'static [u8]) -> Result<()> {
        let request = self.post("/files").query(&[("path", path), ("username", "root")]);
        let request = if self.takes_raw_uploads {
            request.header("Content-Type", "application/octet-stream").body(content)
        } else {
            let boundary = uuid::Uuid::new_v4().simple();
            let disposition = format!(r#"form-data; name="file"; filename="{path}""#);
            let head = format!("--{boundary}\r\nContent-Disposition: {disposition}\r\n\r\n");
            let tail = format!("\r\n--{boundary}--\r\n");
            request
                .header("Content-Type", format!("multipart/form-data; boundary={boundary}"))
                .body([head.as_bytes(), content, tail.as_bytes()].concat())
        };
        accepted(request).await.map(drop)
    }

    /// Starts `sh` as root. It has no deadline: `Connect-Timeout-Ms` would make envd kill it.
    pub(super) async fn start(&self, tag: &str, arguments: &[&str]) -> Result<Events> {
        let message = json!({"process": {"cmd": "/bin/sh", "args": arguments, "cwd": "/"}, "stdin": true, "tag": tag});
        let message = message.to_string().into_bytes();
        let length = u32::try_from(message.len()).expect("a script and a few settings are small");
        let request = self.call("Start").header("Content-Type", "application/connect+json");
        let request =
            request.header("Keepalive-Ping-Interval", http::LONGEST_SILENCE.as_secs() / 3);
        let response =
            accepted(request.body([&[0], &length.to_be_bytes()[..], &message].concat())).await?;
        Ok(Events { response, buffer: BytesMut::new() })
    }

    /// Calls that overlap have no order, and one that fails may still have been delivered.
    pub(super) async fn write(&self, tag: &str, bytes: &[u8]) -> Result<()> {
        let input = json!({"stdin": BASE64_STANDARD.encode(bytes)});
        self.unary("SendInput", json!({"process": {"tag": tag}, "input": input})).await
    }

    pub(super) async fn kill(&self, tag: &str) -> Result<()> {
        self.unary("SendSignal", json!({"process": {"tag": tag}, "signal": "SIGNAL_SIGKILL"})).await
    }

    async fn unary(&self, method: &str, message: Value) -> Result<()> {
        // Reading the body lets the connection be used again.
        http::body(accepted(self.call(method).json(&message)).await?).await.map(drop)
    }

    fn call(&self, method: &str) -> RequestBuilder {
        let request = self.post(&format!("/process.Process/{method}"));
        request.header("Connect-Protocol-Version", 1).basic_auth("root", None::<&str>)
    }

    fn post(&self, path: &str) -> RequestBuilder {
        let request =
            self.client.post(format!("{}{path}", self.url)).header("X-Access-Token", &self.token);
        request.header("E2b-Sandbox-Id", &self.vm).header("E2b-Sandbox-Port", Self::PORT)
    }
}

async fn accepted(request: RequestBuilder) -> Result<Response> {
    let response = http::send(request).await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let message = http::message(&http::body(response).await?);
    let refusal = format!("E2B answered {}: {message}", status.as_u16());
    Err(match status.as_u16() {
        // The proxy in front of envd says these while a sandbox changes state.
        409 | 429 | 502..=504 => Error::Disconnected(refusal),
        _ => Error::Failed(refusal),
    })
}

impl Events {
    /// A stream that ends before [`Event::Exited`] is an error, never a success.
    pub(super) async fn next(&mut self) -> Result<Event> {
        let malformed = || misbehaved("something that is not its protocol");
        let decode = |text: &Value| BASE64_STANDARD.decode(text.as_str()?).ok();
        loop {
            let frame: Value =
                outboard_text::parse_json(&self.frame().await?).map_err(|_| malformed())?;
            let (error, end, data) =
                (&frame["error"], &frame["event"]["end"], &frame["event"]["data"]);
            if !error.is_null() {
                let reason = http::message(error.to_string().as_bytes());
                return Err(Error::Failed(format!(
                    "E2B could not run a program in the sandbox: {reason}"
                )));
            } else if !end.is_null() {
                // The code is left out when it is 0.
                let code = end.get("exitCode").map_or(Some(0), Value::as_i64);
                return code.map(Event::Exited).ok_or_else(malformed);
            } else if let Some(text) = data.get("stdout") {
                return decode(text).map(Event::Stdout).ok_or_else(malformed);
            } else if let Some(text) = data.get("stderr") {
                return decode(text).map(Event::Stderr).ok_or_else(malformed);
            }
        }
    }

    /// A frame is a flag byte, a length and that much JSON.
    async fn frame(&mut self) -> Result<BytesMut> {
        loop {
            if let Some(mut length) = self.buffer.get(1..FRAME_HEADER_BYTES) {
                let length = length.get_u32() as usize;
                if length > MAX_FRAME_BYTES {
                    return Err(misbehaved("a frame over 1 MiB"));
                }
                if self.buffer.len() >= FRAME_HEADER_BYTES + length {
                    self.buffer.advance(FRAME_HEADER_BYTES);
                    return Ok(self.buffer.split_to(length));
                }
            }
            let chunk = self.response.chunk().await.map_err(|error| http::broken(&error))?;
            let ended = || Error::Disconnected("E2B ended the stream".into());
            self.buffer.extend_from_slice(&chunk.ok_or_else(ended)?);
        }
    }
}

fn misbehaved(what: &str) -> Error {
    Error::Failed(format!("E2B's daemon in the sandbox sent {what}"))
}
