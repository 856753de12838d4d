//! fx's own imports: its model, tools, steering and storage. No address that it names is ever fetched.

use std::collections::BTreeMap;

use outboard_models::ToolResult;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::wasm::imports::{Fx, MAX_PARAMETERS};
use crate::wasm::machine::Machine;
use crate::wasm::wasi::MODEL;
use crate::wasm::{Error, HostCall, Job, Response};

const FAILED: i32 = -1;
/// The most that fx itself saves.
const MAX_STATE: u32 = 16 << 20;
const MAX_REQUEST: u32 = 32 << 20;
const MAX_STEERING: usize = 64 << 10;
/// The id under which a module hands out a blob. Only the last is held.
const HANDED_OUT: u32 = 1 << 20;

pub(crate) struct HostImports {
    host_calls: mpsc::Sender<HostCall>,
    catalog: Vec<u8>,
    /// fx has one request under way at a time.
    stream: Option<Stream>,
    /// The session as it was last saved.
    pub document: Vec<u8>,
    pub attachments: BTreeMap<u32, Vec<u8>>,
    /// What it has told the user since it last asked the model.
    pub user_output: String,
}

enum Stream {
    Opened(Vec<u8>),
    Answered { response: Response, read: usize },
}

impl HostImports {
    pub(crate) fn new(job: &Job, host_calls: mpsc::Sender<HostCall>) -> Self {
        let model = json!({
            "id": MODEL,
            "type": "language",
            "tags": ["tool-use"],
            "context_window": job.context_window,
            "max_tokens": job.max_output,
        });
        let catalog = json!({"object": "list", "data": [model]}).to_string().into_bytes();
        let (document, attachments, user_output) = Default::default();
        Self { host_calls, catalog, stream: None, document, attachments, user_output }
    }

    pub(crate) async fn call(
        &mut self,
        machine: &mut Machine,
        import: Fx,
        arguments: [u32; MAX_PARAMETERS],
    ) -> Result<i32, Error> {
        let memory = &mut machine.memory();
        match (import, arguments) {
            (Fx::StreamOpen, [_, _, _, _, _, _, _, length, ..])
            | (Fx::ToolCall, [_, _, _, length, ..])
                if length > MAX_REQUEST =>
            {
                Err(Error::Protocol("it made a request of over 32 MiB".into()))
            }
            (Fx::StreamOpen, [_, _, url, url_length, _, _, body, length, ..]) => {
                self.stream = Some(match self.fixed_response(memory.bytes(url, url_length)?) {
                    Some(response) => Stream::Answered { response, read: 0 },
                    None => Stream::Opened(memory.bytes(body, length)?.to_vec()),
                });
                Ok(1)
            }
            (Fx::StreamStatus, [_, out, ..]) => {
                if let Some(Stream::Opened(request)) = &mut self.stream {
                    let request = std::mem::take(request);
                    let response =
                        self.host_call(|answer| HostCall::Model { request, answer }).await?;
                    machine.has_waited();
                    self.user_output.clear();
                    self.stream = Some(Stream::Answered { response, read: 0 });
                }
                let Some(Stream::Answered { response, .. }) = &self.stream else {
                    return Ok(FAILED);
                };
                machine.memory().write(out, &response.status.to_le_bytes()).map(|()| 1)
            }
            (Fx::StreamNext, [_, out, capacity, ..]) => {
                let Some(Stream::Answered { response, read }) = &mut self.stream else {
                    return Ok(FAILED);
                };
                let rest = &response.body[*read..];
                let piece = &rest[..rest.len().min(capacity as usize)];
                *read += piece.len();
                memory.fill((out, capacity), piece, FAILED)
            }
            (Fx::StreamClose, _) => {
                self.stream = None;
                Ok(0)
            }
            (Fx::Request, [_, _, url, url_length, .., status, out, capacity]) => {
                let Some(response) = self.fixed_response(memory.bytes(url, url_length)?) else {
                    return Ok(FAILED);
                };
                memory.write(status, &response.status.to_le_bytes())?;
                memory.fill((out, capacity), &response.body, -2)
            }
            (Fx::SessionLoad, _) if self.document.is_empty() => Ok(-2),
            // Nothing else writes to an instance's session, so one revision will do.
            (Fx::SessionLoad, [_, _, out, capacity, revision, revision_size, length, ..]) => {
                memory.fill((revision, revision_size), b"1", FAILED)?;
                memory.write_size(length, 1)?;
                memory.fill((out, capacity), &self.document, -3)
            }
            (Fx::SessionCommit, [_, _, _, size, ..]) if size > MAX_STATE => Ok(FAILED),
            (Fx::SessionCommit, [_, _, at, size, _, _, revision, revision_size, length, ..]) => {
                self.document = memory.bytes(at, size)?.to_vec();
                memory.fill((revision, revision_size), b"1", FAILED)?;
                memory.write_size(length, 1).map(|()| 0)
            }
            (Fx::ToolCall, _) => self.call_tool(machine, arguments).await,
            // fx flushes so that no tool runs unrecorded, which the engine ensures already.
            (Fx::JournalFlush, _) => Ok(0),
            (Fx::SteeringTake, [out, capacity, ..]) => {
                let text = self.steering(true, capacity.saturating_sub(1) as usize).await?;
                // The first line is for an id, which is optional.
                let Some(text) = text.map(|text| format!("\n{text}")) else { return Ok(0) };
                memory.fill((out, capacity), text.as_bytes(), FAILED)
            }
            (Fx::SteeringState, _) => Ok(self.steering(false, usize::MAX).await?.map_or(0, |_| 2)),
            (Fx::AttachmentSize, [id, ..]) => {
                let blob = self.attachments.get(&id);
                Ok(blob.and_then(|blob| blob.len().try_into().ok()).unwrap_or(FAILED))
            }
            (Fx::AttachmentTake, [id, out, capacity, ..]) => match self.attachments.remove(&id) {
                Some(blob) => memory.fill((out, capacity), &blob, FAILED),
                None => Ok(FAILED),
            },
            (Fx::AttachmentPut, [_, length, ..]) if length > MAX_STATE => Ok(FAILED),
            (Fx::AttachmentPut, [at, length, ..]) => {
                self.attachments.insert(HANDED_OUT, memory.bytes(at, length)?.to_vec());
                Ok(HANDED_OUT.cast_signed())
            }
        }
    }

    /// `None` for a request to the model.
    fn fixed_response(&self, url: &[u8]) -> Option<Response> {
        let path = url.split(|byte| *byte == b'?').next()?;
        match path.rsplit(|byte| *byte == b'/').next()? {
            b"language-model" => None,
            b"models" => Some(Response { status: 200, body: self.catalog.clone() }),
            _ => Some(Response { status: 404, body: b"{}".to_vec() }),
        }
    }

    async fn call_tool(
        &self,
        machine: &mut Machine,
        arguments: [u32; MAX_PARAMETERS],
    ) -> Result<i32, Error> {
        let [name, name_length, input, input_length, out, capacity, status, id, id_length, ..] =
            arguments;
        let mut memory = machine.memory();
        let (id, name) = (memory.text(id, id_length)?, memory.text(name, name_length)?);
        let arguments = memory.text(input, input_length)?;
        let ToolResult { output: text, is_error, .. } =
            self.host_call(|answer| HostCall::Tool { id, name, arguments, answer }).await?;
        machine.has_waited();

        let text = if is_error && text.is_empty() { "The tool failed." } else { &text };
        let text = &text[..text.floor_char_boundary(capacity as usize)];
        machine.memory().write(status, &[is_error.into()])?;
        machine.memory().fill((out, capacity), text.as_bytes(), FAILED)
    }

    async fn steering(&self, take: bool, capacity: usize) -> Result<Option<String>, Error> {
        // A steering message would make it drop the reply that it is reading, which is complete and paid for.
        if self.stream.is_some() {
            return Ok(None);
        }
        let capacity = capacity.min(MAX_STEERING);
        self.host_call(|answer| HostCall::Steering { take, capacity, answer }).await
    }

    async fn host_call<T>(
        &self,
        host_call: impl FnOnce(oneshot::Sender<T>) -> HostCall,
    ) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        let _ = self.host_calls.send(host_call(answer)).await;
        answered.await.map_err(|_| Error::Protocol("it asked for what its host cannot give".into()))
    }
}
