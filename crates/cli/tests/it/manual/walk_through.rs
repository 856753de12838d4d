//! The walk-through of the HTTP API.

use outboard_testkit::{Answer, Conversation, supplied};
use serde_json::{Value, json};

use super::{Example, new_env};
use crate::serve::Served;
use crate::test_env::{Exited, in_time};

examples! {
    a_session_is_streamed_steered_and_cancelled: "sh" in "docs/api.md#a-walk-through",
}

async fn a_session_is_streamed_steered_and_cancelled(example: Example) {
    let example = example.with("jq ", &format!("'{}' ", supplied("OUTBOARD_TEST_JQ")));
    let mut env = new_env(|conversation: &Conversation| match conversation.replies() {
        0 => Answer::call("exec", json!({"command": "until [ -e steered ]; do sleep 0.05; done"})),
        1 => Answer::call("exec", json!({"command": "sleep 600"})),
        _ => Answer::text("The tests pass."),
    })
    .await;
    let server = Served::start(&env).await;
    env.set("OUTBOARD_URL", &server.url);
    env.set("OUTBOARD_TOKEN", &server.token);
    let shell = example.start(&env);

    // The first command ends only once the steering message has been taken.
    let release = async {
        server.poll("/metrics", r#"/messages",status="202""#).await;
        let session = server.get("/v1/sessions").await.list().remove(0);
        let exec = format!("/v1/sandboxes/{}/exec", session["sandbox"]["id"].as_str().unwrap());
        server.post(&exec, json!({"command": "touch steered"})).await.json(200);
        std::future::pending().await
    };
    let ran: Exited = in_time(async {
        tokio::select! { ran = Exited::of(shell) => ran, ran = release => ran }
    })
    .await;

    let printed = ran.succeeded().stdout;
    let events = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events: Vec<_> = events.filter(|event| event["seq"].is_u64()).collect();
    assert!(events.is_sorted_by(|a, b| a["seq"].as_u64() < b["seq"].as_u64()), "{printed}");
    let story = events.iter().filter_map(|event| match event["type"].as_str().unwrap() {
        "user.message" => Some(format!("{}: {}", event["turn"], event["text"].as_str().unwrap())),
        "tool.finished" => Some(format!("failed: {}", event["is_error"])),
        "turn.ended" => event["reason"].as_str().map(str::to_owned),
        _ => None,
    });
    let expected = "1: Run the tests | failed: false | 1: Then start the long build | failed: true | \
                    cancelled | 2: What did you get done? | done";
    assert_eq!(story.collect::<Vec<_>>().join(" | "), expected);
    assert!(server.get("/v1/sessions").await.list().is_empty());
    env.model.assert_sound();
}
