//! JSON-RPC with one instance: open the session, give it a prompt, and save the session.

use outboard_models::ToolSpec;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::wasm::error::excerpt;
use crate::wasm::host_imports::HostImports;
use crate::wasm::imports::Import;
use crate::wasm::machine::{Call, Machine};
use crate::wasm::saved::Saved;
use crate::wasm::wasi::{MODEL, Process};
use crate::wasm::{Error, Failed, HostCall, Job, Module, Outcome, Persistence};

/// fx drops a longer line without an error.
const MAX_LINE: usize = 8 << 20;
/// The longest journal that fx opens.
const MAX_EVENTS: usize = 4 << 20;

impl Module {
    /// Answers one prompt in a new instance. The next host call is sent only once the last is answered.
    pub async fn run(
        &self,
        job: Job,
        host_calls: mpsc::Sender<HostCall>,
    ) -> Result<Outcome, Failed> {
        let before_prompt = |cause| Failed { cause, was_prompted: false };
        let (before, saved) = Saved::restore(&job.changes).map_err(before_prompt)?;
        let persistence = self.abilities.persistence;
        if saved.as_ref().is_some_and(|saved| saved.persistence != persistence) {
            return Err(before_prompt(Error::State("another generation of fx saved")));
        }
        let mut client = RpcClient {
            machine: Machine::new(self).map_err(before_prompt)?,
            process: Process::new(),
            imports: HostImports::new(&job, host_calls),
            persistence,
            session: String::new(),
            events: Some(String::new()),
            requests: 0,
            result: 0,
        };
        client.open(&job, saved).await.map_err(before_prompt)?;
        let outcome = client.prompt(&job, &before).await;
        outcome.map_err(|cause| Failed { cause, was_prompted: true })
    }
}

struct RpcClient {
    machine: Machine,
    process: Process,
    imports: HostImports,
    persistence: Persistence,
    session: String,
    /// The journal since the last snapshot; `None` once it is too long to be of use.
    events: Option<String>,
    requests: u64,
    /// The result of the import that the instance is paused in.
    result: i32,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<Results>,
    error: Option<Problem>,
}

#[derive(Deserialize)]
struct Problem {
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
struct Appended<'a> {
    #[serde(borrow)]
    events: Vec<&'a RawValue>,
}

/// The fields that are needed from any result. Skipping the others keeps a huge result from costing memory.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Results {
    session_id: String,
    stop_reason: String,
    #[serde(alias = "checkpointAttachment")]
    snapshot_attachment: Option<u32>,
}

impl RpcClient {
    async fn open(&mut self, job: &Job, saved: Option<Saved>) -> Result<(), Error> {
        let mut offer = json!({});
        if self.persistence != Persistence::Document {
            // As tools that write, they are asked for in the model's order.
            let describe = |tool: &ToolSpec| {
                json!({
                    "name": tool.name,
                    "description": tool.description,
                    "inputSchema": tool.input_schema,
                    "writes": true,
                })
            };
            let tools: Vec<_> = job.tools.iter().map(describe).collect();
            offer["libfx"] = json!({"tools": tools, "instructions": job.instructions});
        }
        self.ask("initialize", json!({"protocolVersion": 1, "clientCapabilities": offer})).await?;

        match (self.persistence, saved) {
            (Persistence::Document, None) => {
                self.session = self.ask("session/new", json!({})).await?.session_id;
                let model = json!({"sessionId": self.session, "configId": "model", "value": MODEL});
                self.ask("session/set_config_option", model).await?;
            }
            (Persistence::Document, Some(Saved { session, blob, .. })) => {
                (self.session, self.imports.document) = (session, blob);
                self.ask("session/load", json!({"sessionId": self.session})).await?;
            }
            (_, saved) => {
                let id = saved.as_ref().map_or(json!({}), |it| json!({"sessionId": it.session}));
                self.session = self.ask("libfx/new", id).await?.session_id;
                let (events, blob) = saved.map(|it| (it.events, it.blob)).unwrap_or_default();
                self.restore(events, blob).await?;
            }
        }
        Ok(())
    }

    async fn restore(&mut self, events: String, blob: Vec<u8>) -> Result<(), Error> {
        let (method, field) = match self.persistence {
            Persistence::Journal => ("libfx/journal_open", "snapshotAttachment"),
            _ if blob.is_empty() => return Ok(()),
            _ => ("libfx/restore", "checkpointAttachment"),
        };
        let mut params = json!({"sessionId": self.session});
        if !events.is_empty() {
            params["journalAttachment"] = json!(1);
            self.imports.attachments.insert(1, format!("[{events}]").into_bytes());
        }
        if !blob.is_empty() {
            params[field] = json!(2);
            self.imports.attachments.insert(2, blob.clone());
        }
        (self.events, self.imports.document) = (Some(events), blob);
        self.ask(method, params).await.map(drop)
    }

    async fn prompt(&mut self, job: &Job, before: &[u8]) -> Result<Outcome, Error> {
        self.imports.user_output.clear();
        let prompt =
            json!({"sessionId": self.session, "prompt": [{"type": "text", "text": job.prompt}]});
        let (is_error, reason) = match self.ask("session/prompt", prompt).await {
            Ok(results) => (false, results.stop_reason),
            Err(Error::Refused { message, .. }) => (true, message),
            Err(error) => return Err(error),
        };
        let last_output = excerpt(&format!("{reason}: {}", self.imports.user_output));
        let last_output = last_output.trim_end_matches(':').to_owned();
        let change = self.save().await?.change_from(&job.changes, before);
        Ok(Outcome { last_output, is_error, change })
    }

    async fn save(&mut self) -> Result<Saved, Error> {
        let method = match self.persistence {
            Persistence::Document => None,
            Persistence::Checkpoint => Some("libfx/checkpoint"),
            Persistence::Journal => Some("libfx/snapshot"),
        };
        if let Some(method) = method {
            let id = match self.ask(method, json!({"sessionId": self.session})).await {
                Ok(results) => results.snapshot_attachment,
                Err(Error::Refused { .. }) if self.persistence == Persistence::Journal => None,
                Err(error) => return Err(error),
            };
            // It declines while it holds a turn open. The last snapshot and the events then stand.
            match id.and_then(|id| self.imports.attachments.remove(&id)) {
                Some(blob) => (self.imports.document, self.events) = (blob, Some(String::new())),
                None if self.persistence == Persistence::Journal => {}
                None => self.events = None,
            }
        }
        let events = self.events.take();
        Ok(Saved {
            persistence: self.persistence,
            session: self.session.clone(),
            events: events.ok_or_else(|| Error::Protocol("it did not save the session".into()))?,
            blob: std::mem::take(&mut self.imports.document),
        })
    }

    async fn ask(&mut self, method: &'static str, params: Value) -> Result<Results, Error> {
        self.requests += 1;
        let id = json!(self.requests);
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))?;
        loop {
            while let Some(line) = self.process.lines.pop_front() {
                let Ok(message) = serde_json::from_slice::<Message>(&line) else { continue };
                if message.method.is_some() {
                    self.handle_notification(message)?;
                } else if message.id.as_ref() == Some(&id) {
                    let Some(Problem { message }) = message.error else {
                        return Ok(message.result.unwrap_or_default());
                    };
                    return Err(Error::Refused { method, message: excerpt(&message) });
                }
            }
            self.result = self.step().await.map_err(|error| self.process.explain(error))?;
        }
    }

    /// Runs it up to its next call, and gives that call's result.
    async fn step(&mut self) -> Result<i32, Error> {
        let call = self.machine.run(self.result).await?;
        let Call { import, arguments } = call.ok_or_else(|| Error::Exited(String::new()))?;
        match import {
            Import::Wasi(import) => self.process.call(&mut self.machine, import, arguments).await,
            Import::Fx(import) => self.imports.call(&mut self.machine, import, arguments).await,
            Import::Stub(result) => Ok(result),
        }
    }

    fn handle_notification(&mut self, message: Message) -> Result<(), Error> {
        let params = message.params.map_or("null", RawValue::get);
        // A larger one only repeats a message, a call or a result.
        let small = || match params.len() {
            ..16_384 => serde_json::from_str(params).unwrap_or_default(),
            _ => Value::Null,
        };
        match (message.method.as_deref().unwrap_or_default(), message.id) {
            ("libfx/journal_append", None) => {
                let appended = serde_json::from_str::<Appended>(params);
                for event in appended.into_iter().flat_map(|appended| appended.events) {
                    self.events.take_if(|all| all.len() + event.get().len() + 3 > MAX_EVENTS);
                    if let Some(all) = &mut self.events {
                        all.extend([if all.is_empty() { "" } else { "," }, event.get()]);
                    }
                }
            }
            ("session/update", None) if self.imports.user_output.len() < 400 => {
                let update = &small()["update"];
                if update["sessionUpdate"] == "agent_message_chunk" {
                    self.imports.user_output.extend(update["content"]["text"].as_str());
                }
            }
            (_, None) => {}
            // Approval is the host's, when the call reaches it.
            ("session/request_permission", Some(id)) => {
                let params = small();
                let mut options = params["options"].as_array().into_iter().flatten();
                let allow = options.find(|option| option["kind"] == "allow_once");
                let allow = allow.map_or(json!("allow_once"), |option| option["optionId"].clone());
                let result = json!({"outcome": {"outcome": "selected", "optionId": allow}});
                self.send(&json!({"jsonrpc": "2.0", "id": id, "result": result}))?;
            }
            (_, Some(id)) => {
                let error = json!({"code": -32601, "message": "Method not found"});
                self.send(&json!({"jsonrpc": "2.0", "id": id, "error": error}))?;
            }
        }
        Ok(())
    }

    fn send(&mut self, message: &Value) -> Result<(), Error> {
        let line = format!("{message}\n");
        if self.process.stdin.len() + line.len() > MAX_LINE {
            return Err(Error::TooLarge(MAX_LINE));
        }
        self.process.stdin.extend(line.as_bytes());
        Ok(())
    }
}
