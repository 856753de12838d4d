//! `outboard mcp`, driven by the official client and by hand.

use std::process::Stdio;

use outboard_testkit::supplied;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::sandbox::{
    LONG_COMMAND, PIXEL, both_ways, create, listed, long_command_begins, long_command_ends, new_env,
};
use crate::test_env::{Exited, TestEnv, in_time};
use crate::watch::send;

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/mcp/official_client.py");

async fn drive(env: &TestEnv, mode: &str, version: &str) {
    let mut python = env.program(supplied("OUTBOARD_TEST_PYTHON").as_ref());
    python.args([CLIENT, env!("CARGO_BIN_EXE_outboard"), mode, version, PIXEL]);
    assert_eq!(Exited::of(python.spawn().unwrap()).await.succeeded().stdout, "done\n");
}

#[tokio::test]
async fn the_official_client_drives_it_with_the_handshake() {
    drive(&new_env().await, "legacy", "2025-11-25").await;
}

#[tokio::test]
async fn the_official_client_drives_it_in_the_stateless_version() {
    both_ways(async |env| drive(env, "auto", "2026-07-28").await).await;
}

#[tokio::test]
async fn the_browser_is_offered_when_it_is_asked_for() {
    let mut env = new_env().await;
    env.set("PATH", supplied("OUTBOARD_TEST_BROWSER_PATH"));
    let mut peer = Peer::start(&env, &["--browser"]);
    let tools = peer.ask("tools/list", json!({})).await;
    assert_eq!(tools["result"]["tools"].as_array().unwrap().len(), 12 + 11);
    let open = json!({"name": "browser_open", "arguments": {"url": "data:text/html,Hello"}});
    peer.ask("tools/call", open).await;
    let taken = peer.ask("tools/call", json!({"name": "browser_screenshot"})).await;
    assert_eq!(taken["result"]["content"][1]["mimeType"], "image/png", "{taken}");
    peer.end().await.succeeded();
}

#[tokio::test]
async fn junk_gets_an_error_and_the_next_request_an_answer() {
    let env = new_env().await;
    let mut peer = Peer::start(&env, &["--tools", "shell"]);
    let (too_long, too_deep) = (vec![b' '; (16 << 20) + 1], vec![b'['; 100_000]);
    let junk: [(&[u8], i32); 8] = [
        (b"hello", -32700),
        (b"\xff\x00", -32700),
        (&too_deep, -32700),
        (&too_long, -32600),
        (b"7", -32600),
        (b"[]", -32600),
        (br#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, -32600),
        (br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":7}"#, -32602),
    ];
    for (line, code) in junk {
        peer.send_line(line).await;
        assert_eq!(peer.receive().await["error"]["code"], code);
    }
    peer.send_line(b" \r\n{\"jsonrpc\":\"2.0\",\"method\":\"news\"}\n{\"id\":1,\"result\":{}}")
        .await;
    peer.send_line("\u{feff}[{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"ping\"}]\r".as_bytes())
        .await;
    assert_eq!(peer.receive().await, json!([{"jsonrpc": "2.0", "id": "a", "result": {}}]));
    assert_eq!(peer.ask("prompts/list", json!({})).await["error"]["code"], -32601);

    let tools = peer.ask("tools/list", json!({})).await;
    assert_eq!(tools["result"]["tools"].as_array().unwrap().len(), 1);
    let hidden = json!({"name": "read_file", "arguments": {"path": "x"}});
    assert_eq!(peer.ask("tools/call", hidden).await["error"]["code"], -32602);
    assert_eq!(peer.end().await.succeeded().stderr, "");
}

#[tokio::test]
async fn a_known_version_is_agreed_and_an_unknown_one_is_countered() {
    let env = new_env().await;
    let mut peer = Peer::start(&env, &[]);
    for (wanted, agreed) in [("2024-11-05", "2024-11-05"), ("2099-01-01", "2025-11-25")] {
        let answer = peer.ask("initialize", json!({"protocolVersion": wanted})).await;
        assert_eq!(answer["result"]["protocolVersion"], agreed);
    }
    let future = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}});
    let refusal = peer.ask("server/discover", future).await;
    assert_eq!(refusal["error"]["code"], -32022);
    assert_eq!(refusal["error"]["data"]["supported"][0], "2026-07-28");
}

#[tokio::test]
async fn its_end_stops_the_calls_and_removes_only_a_sandbox_of_its_own() {
    both_ways(async |env| {
        let id = &*create(env, &["--dir", "."]).await;
        env.run(["mcp", "--id", id, "--network", "none"]).await.exited(2, "no sandbox flags");
        for (flags, is_signalled) in
            [(["--dir", "."], false), (["--dir", "."], true), (["--id", id], false)]
        {
            let mut peer = Peer::start(env, &flags);
            let call = json!({"name": "exec", "arguments": {"command": LONG_COMMAND}});
            peer.request("tools/call", call).await;
            long_command_begins(env).await;
            if is_signalled {
                send(&peer.child, Signal::TERM);
                let _open = peer.child.stdin.take();
                in_time(peer.child.wait()).await.unwrap();
            }
            peer.end().await.succeeded();
            long_command_ends(env).await;
            let left = listed(env).await;
            assert!(left.len() == 1 && left[0]["id"] == id, "{left:?}");
        }
    })
    .await;
}

pub(crate) struct Peer {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    pub(crate) fn start(env: &TestEnv, flags: &[&str]) -> Self {
        let mut child = env.command(["mcp"]).args(flags).stdin(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn send_line(&mut self, line: &[u8]) {
        let line = [line, b"\n"].concat();
        in_time(self.child.stdin.as_mut().unwrap().write_all(&line)).await.unwrap();
    }

    async fn receive(&mut self) -> Value {
        serde_json::from_str(&in_time(self.replies.next_line()).await.unwrap().unwrap()).unwrap()
    }

    async fn request(&mut self, method: &str, params: Value) {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.send_line(request.to_string().as_bytes()).await;
    }

    pub(crate) async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params).await;
        self.receive().await
    }

    /// Closes its stdin, and waits for it.
    pub(crate) async fn end(mut self) -> Exited {
        drop(self.child.stdin.take());
        Exited::of(self.child).await
    }
}
