//! A stand-in for Anthropic's Messages API that is cheap enough not to be what is measured.
//!
//! It parses no JSON. A prompt of `steps=N` gets N calls to `noop` and then `done`, and each call's
//! id says how many are left. `steps=hold` gets a stream that never ends. `GET /seen` tells how many
//! requests have come, and when the last did. A request to the Responses API gets `done` at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use memchr::memmem::{find, rfind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static LAST_NS: AtomicU64 = AtomicU64::new(0);

pub(crate) async fn serve() -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(8192)?;
    println!("http://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(serve_connection(stream));
    }
}

async fn serve_connection(mut stream: TcpStream) -> Result<()> {
    let mut buffer = Vec::with_capacity(16 << 10);
    loop {
        buffer.clear();
        while length_of(&buffer).is_none_or(|length| buffer.len() < length) {
            buffer.reserve(16 << 10);
            if stream.read_buf(&mut buffer).await? == 0 {
                return Ok(());
            }
        }
        let response = if buffer.starts_with(b"GET") {
            let seen = format!("[{},{}]", REQUESTS.load(Relaxed), LAST_NS.load(Relaxed));
            format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{seen}", seen.len())
        } else {
            answer(&buffer).context("the prompt has no steps=")?
        };
        stream.write_all(response.as_bytes()).await?;
    }
}

/// The length of the request that `buffer` begins with, once its head is there.
fn length_of(buffer: &[u8]) -> Option<usize> {
    let head = find(buffer, b"\r\n\r\n")? + 4;
    let body = number_after(&buffer[..head].to_ascii_lowercase(), b"content-length: ");
    Some(head + body.unwrap_or(0))
}

fn answer(request: &[u8]) -> Option<String> {
    let received = (crate::measure::now() * 1e6) as u64;
    LAST_NS.store(received, Relaxed);
    let serial = REQUESTS.fetch_add(1, Relaxed);
    let end = &request[request.len().saturating_sub(4096)..];
    let left = number_after(end, b"toolu_").or_else(|| number_after(request, b"steps="));
    let is_summary = find(end, b"Write a summary of the conversation").is_some();

    let event = |name: &str, fields: &str| {
        format!("event: {name}\ndata: {{\"type\":\"{name}\"{fields}}}\n\n")
    };
    let usage = format!(r#""usage":{{"input_tokens":{},"output_tokens":1}}"#, request.len() / 4);
    let message = format!(
        r#""id":"msg_{serial}","type":"message","role":"assistant","model":"model","content":[]"#
    );
    let mut body =
        event("message_start", &format!(r#","message":{{{message},"stop_reason":null,{usage}}}"#));
    let head = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nx-received-ns: {received}\r\n"
    );
    if request.starts_with(b"POST /v1/responses") {
        let item = format!(
            r#"{{"type":"message","id":"msg_{serial}","role":"assistant","content":[{{"type":"output_text","text":"done"}}]}}"#
        );
        let response = format!(
            r#","response":{{"id":"resp_{serial}","status":"completed","output":[{item}]}}"#
        );
        let body =
            event("response.output_item.done", &format!(r#","output_index":0,"item":{item}"#))
                + &event("response.completed", &response);
        return Some(format!("{head}content-length: {}\r\n\r\n{body}", body.len()));
    }

    let text = |text: &str| {
        let delta = format!(r#""type":"text_delta","text":"{text}""#);
        (r#""type":"text","text":"""#.to_owned(), delta, "end_turn")
    };
    let (block, delta, stop) = match left {
        None => return find(request, b"steps=hold").map(|_| format!("{head}\r\n{body}")),
        Some(left) if is_summary => text(&format!("The goal is steps={left} and no more.")),
        Some(0) => text("done"),
        Some(left) => {
            let id = format!("toolu_{}-{serial}", left - 1);
            let block = format!(r#""type":"tool_use","id":"{id}","name":"noop","input":{{}}"#);
            (block, r#""type":"input_json_delta","partial_json":"{}""#.to_owned(), "tool_use")
        }
    };
    let outcome = format!(r#","delta":{{"stop_reason":"{stop}"}},"usage":{{"output_tokens":5}}"#);
    body.extend([
        event("content_block_start", &format!(r#","index":0,"content_block":{{{block}}}"#)),
        event("content_block_delta", &format!(r#","index":0,"delta":{{{delta}}}"#)),
        event("content_block_stop", r#","index":0"#),
        event("message_delta", &outcome),
        event("message_stop", ""),
    ]);
    Some(format!("{head}content-length: {}\r\n\r\n{body}", body.len()))
}

/// The number that follows the last `mark`.
fn number_after(bytes: &[u8], mark: &[u8]) -> Option<usize> {
    let rest = &bytes[rfind(bytes, mark)? + mark.len()..];
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}

/// How many requests the model at `url` has had, and when the last arrived.
pub(crate) async fn seen(client: &reqwest::Client, url: &str) -> Result<(u64, f64)> {
    let (requests, last_ns): (u64, u64) =
        client.get(format!("{url}/seen")).send().await?.json().await?;
    Ok((requests, last_ns as f64 / 1e6))
}
