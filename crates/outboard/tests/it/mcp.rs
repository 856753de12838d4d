//! MCP servers that bend the protocol. The CLI's tests have one that follows it.

use outboard::{Approval, Builder, Outboard, Session};
use outboard_testkit::{Answer, ModelServer, Script, Steps, supplied};
use serde_json::json;

use crate::images::png;
use crate::test_env::*;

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

async fn test(script: impl Script) -> TestEnv {
    TestEnv::with(ModelServer::start(script).await, |builder| {
        MODES.iter().fold(builder, |builder: Builder, (mode, ..)| {
            let python = supplied("OUTBOARD_TEST_PYTHON");
            let settings = json!({"command": python, "args": [SERVER, mode]});
            builder.mcp(*mode, serde_json::from_value(settings).unwrap())
        })
    })
    .await
}

#[tokio::test]
async fn the_tools_that_can_be_had_are_offered_and_user_and_model_are_told_of_the_rest() {
    let test = test(Steps::new()).await;
    for (mode, tools, problems) in MODES {
        let session = test.session(agent().tools([]).mcp(mode)).await;
        session.ask("hi").await.unwrap();
        let sent = test.model.last_request().conversation;
        let wanted: Vec<_> = tools.iter().map(|tool| format!("{mode}__{tool}")).collect();
        assert_eq!(sent.tool_names(), wanted);
        let warnings = all(&session, "warning").await;
        assert_eq!(warnings.is_empty(), problems.is_empty(), "{mode}: {warnings:?}");
        for words in problems {
            assert!(warnings[0]["message"].as_str().unwrap().contains(words), "{warnings:?}");
            assert!(sent.mentions(words), "{words}");
        }
    }
    test.finish().await;
}

#[tokio::test]
async fn a_result_has_its_structured_content_and_the_sizes_of_a_shrunk_image() {
    let image = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&image, png(32, 4000)).unwrap();
    let call = Answer::call("empty_cursor__query", json!({"image": image.path()}));
    let test = test(Steps::new().on("go", [call, Answer::echo()])).await;
    let result = test.session(agent().mcp("empty_cursor")).await.ask("go").await.unwrap();
    assert!(result.starts_with("one row\n[Image 1]\n{\"name\":\"Ada\"}\n"), "{result}");
    assert!(result.contains("from 32x4000 to 16x2000"), "{result}");
    test.finish().await;
}

/// A backend whose server `db` follows the files in `switches`.
async fn switched(test: &TestEnv, switches: &std::path::Path) -> Outboard {
    let python = supplied("OUTBOARD_TEST_PYTHON");
    let settings = json!({"command": python, "args": [SERVER, "empty_cursor", switches]});
    let builder = Outboard::builder(test.data()).variables(test.model.env());
    builder.mcp("db", serde_json::from_value(settings).unwrap()).open().await.unwrap()
}

async fn outage(session: &Session) -> Option<String> {
    session.info().await.unwrap().mcp_unavailable.remove("db")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_was_down_joins_at_the_next_turn_and_one_that_goes_away_is_shown() {
    let (switches, query) =
        (tempfile::tempdir().unwrap(), || Answer::call("db__query", json!({"image": SERVER})));
    let steps = Steps::new()
        .on("cue-think", [Answer::reasoning("Hm.").and_text("ok")])
        .on(
            "cue-delegate",
            [Answer::call("subagent", json!({"task": "cue-query"})), Answer::echo()],
        )
        .on("cue-query", [query(), Answer::echo()])
        .on("cue-twice", [query(), query(), Answer::echo()]);
    let (mut test, up) = (TestEnv::new(steps).await, switches.path().join("up"));
    test.outboard = switched(&test, switches.path()).await;
    let session = test.session(agent().mcp("db")).await;
    let guarded = test.session(agent().mcp("db").approval("db__query", Approval::Deny)).await;
    let misspelt = test.session(agent().mcp("db").approval("db__qeury", Approval::Deny)).await;
    assert!(outage(&session).await.unwrap().contains("the MCP server db"));
    session.ask("cue-think").await.unwrap();
    let fork = session.fork().await.unwrap();

    std::fs::write(&up, "").unwrap();
    // On a busy machine a turn might not wait long enough for Python to start.
    test.outboard.mcp_servers().await;
    assert!(session.ask("cue-delegate").await.unwrap().contains("one row"));
    assert!(fork.ask("cue-query").await.unwrap().contains("one row"));
    assert!(guarded.ask("cue-query").await.unwrap().contains("rules deny"));
    assert!(misspelt.ask("cue-query").await.unwrap().contains("Unknown tool"));
    assert!(outage(&misspelt).await.unwrap().contains("db__qeury"));
    assert_eq!((outage(&session).await, all(&session, "warning").await.len()), (None, 1));

    test.outboard.close().await;
    test.outboard = switched(&test, switches.path()).await;
    let session = test.outboard.get_session(session.id()).await.unwrap();
    assert!(session.ask("cue-query").await.unwrap().contains("one row"));
    let before = test.model.last_request().conversation;
    std::fs::remove_file(&up).unwrap();
    assert!(session.ask("cue-twice").await.unwrap().contains("Nothing was run"));
    assert!(
        outage(&session).await.is_some() && test.model.last_request().conversation.extends(&before)
    );

    // It is given 30 s to list its tools, and the turn does not wait for that.
    std::fs::write(switches.path().join("hang"), "").unwrap();
    session.ask("cue-think").await.unwrap();
    let states = all(&session, "mcp.state").await;
    let mut available: Vec<_> = states.iter().map(|state| state["available"] == true).collect();
    available.dedup();
    assert_eq!(available, [false, true, false]);
    assert!(!outage(&session).await.unwrap().contains("start_timeout_seconds"));
    test.finish().await;
}
