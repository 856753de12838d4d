//! MCP servers that bend the protocol. The CLI's tests have one that follows it.

use outboard::Builder;
use outboard_testkit::{Answer, ModelServer, Script, Steps, supplied};
use serde_json::json;

use crate::images::png;
use crate::rig::*;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/careless_server.py");

/// Each way of listing tools, the tools that a session then has, and words of its warning.
const MODES: [(&str, &[&str], &[&str]); 7] = [
    ("empty_cursor", &["query"], &[]),
    ("refused_cursor", &["query"], &[]),
    ("valid_empty_cursor", &["query", "second"], &[]),
    ("same_cursor", &["query"], &["may have more tools"]),
    ("endless", &["query"], &["over 100 pages"]),
    (
        "malformed",
        &["bare", "query"],
        &["without a name", "two tools", "malformed__huge is left out"],
    ),
    ("down", &[], &["the MCP server down answered: no"]),
];

async fn rig(script: impl Script) -> Rig {
    Rig::with(ModelServer::start(script).await, |builder| {
        MODES.iter().fold(builder, |builder: Builder, (mode, ..)| {
            let python = supplied("OUTBOARD_TEST_PYTHON");
            let settings = json!({"command": python, "args": [SERVER, mode]});
            builder.mcp(*mode, serde_json::from_value(settings).unwrap())
        })
    })
    .await
}

#[tokio::test]
async fn the_tools_that_can_be_had_are_offered_and_user_and_model_hear_of_the_rest() {
    let rig = rig(Steps::new()).await;
    for (mode, tools, problems) in MODES {
        let session = rig.session(agent().tools([]).mcp(mode)).await;
        session.ask("hi").await.unwrap();
        let sent = rig.model.last_request().conversation;
        let wanted: Vec<_> = tools.iter().map(|tool| format!("{mode}__{tool}")).collect();
        assert_eq!(sent.tool_names(), wanted);
        let warnings = all(&session, "warning").await;
        assert_eq!(warnings.is_empty(), problems.is_empty(), "{mode}: {warnings:?}");
        for words in problems {
            assert!(warnings[0]["message"].as_str().unwrap().contains(words), "{warnings:?}");
            assert!(sent.mentions(words), "{words}");
        }
    }
    rig.finish().await;
}

#[tokio::test]
async fn a_result_has_its_structured_content_and_the_sizes_of_a_shrunk_image() {
    let image = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&image, png(32, 4000)).unwrap();
    let call = Answer::call("empty_cursor__query", json!({"image": image.path()}));
    let rig = rig(Steps::new().on("go", [call, Answer::echo()])).await;
    let result = rig.session(agent().mcp("empty_cursor")).await.ask("go").await.unwrap();
    assert!(result.starts_with("one row\n[Image 1]\n{\"name\":\"Ada\"}\n"), "{result}");
    assert!(result.contains("from 32x4000 to 16x2000"), "{result}");
    rig.finish().await;
}
