//! Turns a line of JSON-RPC into its reply.

use std::cell::RefCell;
use std::collections::HashMap;

use futures_util::future::join_all;
use outboard::tools::{ToolOutput, Toolbox};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::lines::{Line, MAX_LINE_BYTES};
use super::protocol::{
    self, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, Refusal, reply,
};
use crate::client::sandboxes::Handle;

/// The most tool calls at one time, and the most messages in a batch.
pub(super) const MAX_CALLS: usize = 128;

pub(super) struct Service<'a> {
    sandbox: &'a dyn Handle,
    toolbox: Toolbox,
    /// Cancelled when the client has gone.
    closed: CancellationToken,
    /// The calls under way, by their requests' ids as JSON.
    calls: RefCell<HashMap<String, CancellationToken>>,
}

impl<'a> Service<'a> {
    pub(super) fn new(
        sandbox: &'a dyn Handle,
        toolbox: Toolbox,
        closed: CancellationToken,
    ) -> Self {
        Self { sandbox, toolbox, closed, calls: RefCell::default() }
    }

    /// `None` for a blank line, a notification or a cancelled call.
    pub(super) async fn answer(&self, line: Line) -> Option<Value> {
        let refuse = |code, why: String| Some(reply(&Value::Null, Err(Refusal::new(code, why))));
        let parsed = match line {
            Line::Whole(bytes) => {
                match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
                    [] => return None,
                    text => outboard_text::parse_json::<Value>(text),
                }
            }
            Line::TooLong => {
                let advice = "send a large file with `outboard sandbox put`";
                let limit = MAX_LINE_BYTES >> 20;
                return refuse(INVALID_REQUEST, format!("a message is over {limit} MiB; {advice}"));
            }
        };
        match parsed {
            Err(cause) => refuse(PARSE_ERROR, format!("a line is not JSON in UTF-8: {cause}")),
            Ok(Value::Array(batch)) if !(1..=MAX_CALLS).contains(&batch.len()) => {
                refuse(INVALID_REQUEST, format!("a batch holds 1 to {MAX_CALLS} messages"))
            }
            Ok(Value::Array(batch)) => {
                let replies =
                    join_all(batch.into_iter().map(|message| self.receive(message))).await;
                let replies: Vec<Value> = replies.into_iter().flatten().collect();
                (!replies.is_empty()).then_some(Value::Array(replies))
            }
            Ok(message) => self.receive(message).await,
        }
    }

    async fn receive(&self, mut message: Value) -> Option<Value> {
        let params = message.get_mut("params").map(Value::take).unwrap_or_default();
        let id = message.get("id").filter(|id| id.is_string() || id.is_number());
        let method = message["method"].as_str().filter(|_| message["jsonrpc"] == "2.0");
        match (method, id) {
            (Some(method), Some(id)) => {
                Some(reply(id, self.request(id, method, params).await.transpose()?))
            }
            (Some(method), None) if message.get("id").is_none() => {
                if method == "notifications/cancelled"
                    && let Some(call) = self.calls.borrow().get(&params["requestId"].to_string())
                {
                    call.cancel();
                }
                None
            }
            // This server asks nothing, and refusing a refusal could go on for ever.
            _ if message.get("result").or(message.get("error")).is_some() => None,
            _ => {
                let why =
                    r#"a request needs "jsonrpc": "2.0", a method, and a string or number as id"#;
                Some(reply(id.unwrap_or(&Value::Null), Err(Refusal::new(INVALID_REQUEST, why))))
            }
        }
    }

    async fn request(
        &self,
        id: &Value,
        method: &str,
        params: Value,
    ) -> Result<Option<Value>, Refusal> {
        let is_stateless = protocol::is_stateless(&params)? || method == "server/discover";
        let mut result = match method {
            "initialize" => protocol::greeting(&params),
            "server/discover" => protocol::discovery(),
            "ping" => json!({}),
            "tools/list" => {
                json!({"tools": self.toolbox.iter().map(protocol::tool).collect::<Vec<_>>()})
            }
            "tools/call" => match self.call(id.to_string(), params).await? {
                Some(output) => protocol::tool_result(&output),
                None => return Ok(None),
            },
            _ => {
                let why = format!("there is no method `{method:.80}`; this server has only tools");
                return Err(Refusal::new(METHOD_NOT_FOUND, why));
            }
        };
        if is_stateless {
            protocol::stamp(&mut result, method);
        }
        Ok(Some(result))
    }

    /// What a model can mend is a result, and not a refusal, so that the model gets to see it.
    async fn call(&self, id: String, mut params: Value) -> Result<Option<ToolOutput>, Refusal> {
        let input = params.get_mut("arguments").map(Value::take).filter(|input| !input.is_null());
        let (name, input) =
            (params["name"].as_str().unwrap_or_default(), input.unwrap_or(json!({})));
        match self.toolbox.check(name, &input) {
            Ok(()) => {}
            Err(output) if self.toolbox.get(name).is_some() => return Ok(Some(output)),
            Err(output) => return Err(Refusal::new(INVALID_PARAMS, output.text)),
        }
        if self.calls.borrow().contains_key(&id) {
            return Err(Refusal::new(INVALID_REQUEST, "a call with this id is still running"));
        }
        if self.calls.borrow().len() >= MAX_CALLS {
            let text = format!("Error: {MAX_CALLS} calls are running. Wait for one to end.");
            return Ok(Some(ToolOutput::error(text)));
        }
        let cancelled = self.closed.child_token();
        self.calls.borrow_mut().insert(id.clone(), cancelled.clone());
        let outcome = cancelled.run_until_cancelled(self.sandbox.call_tool(name, input)).await;
        self.calls.borrow_mut().remove(&id);
        let failed = |error| ToolOutput::error(format!("Error: {error}"));
        Ok(outcome.map(|outcome| outcome.unwrap_or_else(failed)))
    }
}
