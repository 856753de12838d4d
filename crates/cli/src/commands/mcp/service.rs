//! Reads lines of JSON-RPC, and turns each into its reply.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::ready;
use std::io;

use futures_util::future::join_all;
use futures_util::{Stream, StreamExt, stream};
use outboard::tools::Toolbox;
use outboard_client::sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Stdin};
use tokio_util::sync::CancellationToken;

use super::protocol::{
    self, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, RpcError, reply,
};

/// The most tool calls at one time, and the most messages in a batch.
const MAX_CALLS: usize = 128;
const MAX_LINE_BYTES: usize = 16 << 20;

enum Line {
    Whole(Vec<u8>),
    /// It was past the limit, and has been skipped.
    TooLong,
}

pub(super) struct Service<'a> {
    sandbox: &'a Sandbox,
    toolbox: Toolbox,
    /// Cancelled at the end of stdin.
    closed: CancellationToken,
    /// The calls in flight, by their requests' ids as JSON.
    calls: RefCell<HashMap<String, CancellationToken>>,
}

impl<'a> Service<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, toolbox: Toolbox) -> Self {
        Self { sandbox, toolbox, closed: CancellationToken::new(), calls: RefCell::default() }
    }

    /// The replies to the lines of stdin, in the order in which they are ready.
    pub(super) fn replies(&self) -> impl Stream<Item = Value> {
        let input = BufReader::with_capacity(64 << 10, tokio::io::stdin());
        let lines =
            stream::unfold((input, self.closed.clone().drop_guard()), async |(mut input, open)| {
                let line = read_line(&mut input).await;
                let line = line.inspect_err(|error| tracing::warn!(%error, "cannot read stdin"));
                Some((line.ok()??, (input, open)))
            });
        // More than the calls alone, so that pings and cancellations still get through.
        lines.map(|line| self.handle_line(line)).buffer_unordered(2 * MAX_CALLS).filter_map(ready)
    }

    /// `None` for a blank line, a notification or a cancelled call.
    async fn handle_line(&self, line: Line) -> Option<Value> {
        let refuse = |code, why: String| Some(reply(&Value::Null, Err(RpcError::new(code, why))));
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
                    join_all(batch.into_iter().map(|message| self.handle_message(message))).await;
                let replies: Vec<Value> = replies.into_iter().flatten().collect();
                (!replies.is_empty()).then_some(Value::Array(replies))
            }
            Ok(message) => self.handle_message(message).await,
        }
    }

    async fn handle_message(&self, mut message: Value) -> Option<Value> {
        let params = message.get_mut("params").map(Value::take).unwrap_or_default();
        let id = message.get("id").filter(|id| id.is_string() || id.is_number());
        let method = message["method"].as_str().filter(|_| message["jsonrpc"] == "2.0");
        match (method, id) {
            (Some(method), Some(id)) => {
                Some(reply(id, self.handle_request(id, method, params).await.transpose()?))
            }
            (Some(method), None) if message.get("id").is_none() => {
                if method == "notifications/cancelled"
                    && let Some(call) = self.calls.borrow().get(&params["requestId"].to_string())
                {
                    call.cancel();
                }
                None
            }
            // A response is ignored, since answering an error with an error could go on for ever.
            _ if message.get("result").or(message.get("error")).is_some() => None,
            _ => {
                let why =
                    r#"a request needs "jsonrpc": "2.0", a method, and a string or number as id"#;
                Some(reply(id.unwrap_or(&Value::Null), Err(RpcError::new(INVALID_REQUEST, why))))
            }
        }
    }

    async fn handle_request(
        &self,
        id: &Value,
        method: &str,
        params: Value,
    ) -> Result<Option<Value>, RpcError> {
        let is_stateless = protocol::is_stateless(&params)? || method == "server/discover";
        let mut result = match method {
            "initialize" => protocol::initialize_result(&params),
            "server/discover" => protocol::discover_result(),
            "ping" => json!({}),
            "tools/list" => {
                json!({"tools": self.toolbox.iter().map(protocol::tool).collect::<Vec<_>>()})
            }
            "tools/call" => match self.call(id.to_string(), params).await? {
                Some(result) => result,
                None => return Ok(None),
            },
            _ => {
                let why = format!("there is no method `{method:.80}`; this server has only tools");
                return Err(RpcError::new(METHOD_NOT_FOUND, why));
            }
        };
        if is_stateless {
            protocol::add_stateless_fields(&mut result, method);
        }
        Ok(Some(result))
    }

    /// A failure that a model can correct is a result, and not a JSON-RPC error, so that the model sees it.
    async fn call(&self, id: String, mut params: Value) -> Result<Option<Value>, RpcError> {
        let input = params.get_mut("arguments").map(Value::take).filter(|input| !input.is_null());
        let (name, input) =
            (params["name"].as_str().unwrap_or_default(), input.unwrap_or(json!({})));
        let failure = |text: &str| protocol::tool_result(text, &[], true);
        match self.toolbox.check(name, &input) {
            Ok(()) => {}
            Err(output) if self.toolbox.get(name).is_some() => {
                return Ok(Some(failure(&output.text)));
            }
            Err(output) => return Err(RpcError::new(INVALID_PARAMS, output.text)),
        }
        if self.calls.borrow().contains_key(&id) {
            return Err(RpcError::new(INVALID_REQUEST, "a call with this id is still running"));
        }
        if self.calls.borrow().len() >= MAX_CALLS {
            let text = format!("Error: {MAX_CALLS} calls are running. Wait for one to end.");
            return Ok(Some(failure(&text)));
        }
        let cancelled = self.closed.child_token();
        self.calls.borrow_mut().insert(id.clone(), cancelled.clone());
        let outcome = cancelled.run_until_cancelled(self.sandbox.call_tool(name, input)).await;
        self.calls.borrow_mut().remove(&id);
        Ok(outcome.map(|outcome| match outcome {
            Ok(output) => protocol::tool_result(&output.text, &output.images, output.is_error),
            Err(error) => failure(&format!("Error: {error}")),
        }))
    }
}

/// The next line of `input`, or `None` at its end.
async fn read_line(input: &mut BufReader<Stdin>) -> io::Result<Option<Line>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        let size = input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        if size <= MAX_LINE_BYTES || line.ends_with(b"\n") {
            let whole = (size > 0).then_some(Line::Whole(line));
            return Ok(if is_too_long { Some(Line::TooLong) } else { whole });
        }
        is_too_long = true;
        line.clear();
    }
}
