//! Examples of settings: Outboard's own, and an MCP client's.

use outboard_testkit::Steps;
use serde_json::{Value, json};

use super::{Example, new_env, pages};
use crate::mcp::Peer;
use crate::serve::Served;

examples! {
    a_wrong_key_is_pointed_at: "console" in "docs/configuration.md#outboardtoml",
    a_client_starts_the_mcp_server: "json" in "docs/mcp.md#a-sandbox-for-any-mcp-client",
}

/// As a client, the command reads and checks the whole file, and calls none of the addresses in it.
#[tokio::test]
async fn every_toml_block_is_a_valid_config_file() {
    let mut env = new_env(Steps::new()).await;
    let server = Served::start(&env).await;
    env.set("OUTBOARD_URL", &server.url);
    let blocks = pages().iter().flat_map(|page| &page.blocks);
    for block in blocks.filter(|block| block.language == "toml") {
        env.config(&block.text);
        let ran = env.run(["sessions", "list"]).await;
        assert_eq!(ran.code, Some(0), "{}: {}", block.section, ran.stderr);
    }
    env.config("[agents.a]\napproval = { exce = 'deny' }");
    env.run(["sessions", "list"]).await.exited(2, "`exec`");
}

async fn a_wrong_key_is_pointed_at(example: Example) {
    let env = new_env(Steps::new()).await;
    let file = Example::of("docs/configuration.md#outboardtoml", "toml");
    env.config(file.with("memory_mb", "memory").text);
    let example = example.with("/home/you", env.path("home").to_str().unwrap());
    example.assert_shown_in(&env.run(example.arguments()).await.exited(2, "").stderr);
}

async fn a_client_starts_the_mcp_server(example: Example) {
    let env = new_env(Steps::new()).await;
    env.write("work/notes", "In the project.");
    let example = example.with("/home/you/project", env.path("work").to_str().unwrap());
    let server = &example.text.parse::<Value>().unwrap()["mcpServers"]["sandbox"];
    let arguments = server["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    let arguments: Vec<_> = arguments.collect();
    assert!(server["command"] == "outboard" && arguments[0] == "mcp");
    let mut peer = Peer::start(&env, &arguments[1..]);
    let read = json!({"name": "read_file", "arguments": {"path": "notes"}});
    let answer = peer.ask("tools/call", read).await.to_string();
    assert!(answer.contains("In the project."), "{answer}");
    peer.end().await.succeeded();
}
