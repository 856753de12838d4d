//! MCP's messages, in each version.

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard::tools::{Access, SandboxTool};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const METHOD_NOT_FOUND: i32 = -32601;
pub(super) const INVALID_PARAMS: i32 = -32602;
const UNSUPPORTED_VERSION: i32 = -32022;

/// The versions that begin with `initialize`, newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// The version that has no handshake: each request names it.
const STATELESS_VERSION: &str = "2026-07-28";

const INSTRUCTIONS: &str = "These tools work in a sandbox, apart from the user's own computer. It starts at the \
                            first call. Relative paths start at its workspace, where files last between calls.";

#[derive(Serialize)]
pub(super) struct RpcError {
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<Value>>,
}

impl RpcError {
    pub(super) fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

pub(super) fn reply(id: &Value, outcome: Result<Value, RpcError>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// Whether a request with these parameters is in the stateless version.
pub(super) fn is_stateless(params: &Value) -> Result<bool, RpcError> {
    match params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
        Some(STATELESS_VERSION) => Ok(true),
        Some(other) if !HANDSHAKE_VERSIONS.contains(&other) => Err(RpcError {
            data: Some(Box::new(json!({"supported": versions(), "requested": other}))),
            ..RpcError::new(UNSUPPORTED_VERSION, "this protocol version is not supported")
        }),
        _ => Ok(false),
    }
}

/// Adds what the stateless version wants in the result of `method`.
pub(super) fn add_stateless_fields(result: &mut Value, method: &str) {
    result["resultType"] = "complete".into();
    result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info()});
    if matches!(method, "server/discover" | "tools/list") {
        result["ttlMs"] = 0.into();
        result["cacheScope"] = "private".into();
    }
}

/// A client whose version is unknown is offered the newest, and may disconnect.
pub(super) fn initialize_result(params: &Value) -> Value {
    let wanted = params["protocolVersion"].as_str();
    let version = wanted.filter(|wanted| HANDSHAKE_VERSIONS.contains(wanted));
    json!({
        "protocolVersion": version.unwrap_or(HANDSHAKE_VERSIONS[0]),
        "capabilities": {"tools": {}},
        "serverInfo": server_info(),
        "instructions": INSTRUCTIONS,
    })
}

pub(super) fn discover_result() -> Value {
    json!({"supportedVersions": versions(), "capabilities": {"tools": {}}, "instructions": INSTRUCTIONS})
}

pub(super) fn tool(tool: &SandboxTool) -> Value {
    let definition = tool.definition();
    json!({
        "name": definition.name,
        "description": definition.description,
        "inputSchema": definition.input_schema,
        "annotations": {"readOnlyHint": tool.access() == Access::Reads},
    })
}

pub(super) fn tool_result(text: &str, images: &[Vec<u8>], is_error: bool) -> Value {
    let mut content = vec![json!({"type": "text", "text": text})];
    for file in images {
        let media_type = match file[..] {
            [0xff, 0xd8, ..] => "image/jpeg",
            [b'G', b'I', b'F', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', ..] => "image/webp",
            _ => "image/png",
        };
        let data = BASE64_STANDARD.encode(file);
        content.push(json!({"type": "image", "data": data, "mimeType": media_type}));
    }
    json!({"content": content, "isError": is_error})
}

fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(HANDSHAKE_VERSIONS).collect()
}

fn server_info() -> Value {
    json!({"name": "outboard", "version": env!("CARGO_PKG_VERSION")})
}
