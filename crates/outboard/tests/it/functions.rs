use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use outboard::{CallContext, Status, Tool};
use outboard_testkit::{Answer, Steps};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Barrier, Notify};

use crate::test_env::*;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    /// The number on the receipt.
    id: u32,
}

fn tool<F: Future<Output = String> + Send + 'static>(
    name: &str,
    body: impl Fn() -> F + Send + Sync + 'static,
) -> Tool {
    Tool::new(name, "", move |_: Value| {
        let result = body();
        async { Ok::<_, Infallible>(result.await) }
    })
}

fn calling(name: &str) -> [Answer; 2] {
    [Answer::call(name, json!({})), Answer::echo()]
}

#[tokio::test]
async fn a_function_is_a_tool_whose_mistakes_and_errors_reach_the_model() {
    let calls = Answer::call("order", json!({"id": 17}))
        .and_call("order", json!({"id": 18}))
        .and_call("order", json!({"ids": 17}))
        .and_call("oder", json!({}));
    let test = TestEnv::new(Steps::new().on("where", [calls, Answer::text("Leeds.")])).await;
    let order = Tool::with_context(
        "order",
        "Finds an order.",
        async |context: CallContext, order: Order| match order.id {
            17 => Ok(json!({"in": "Leeds", "for": context.session})),
            _ => Err("no such order"),
        },
    );
    let session = test.session(agent().tool(order)).await;
    assert_eq!(session.ask("where is it?").await.unwrap(), "Leeds.");

    let asked = test.model.last_request().conversation;
    let schema = &asked.tools.last().unwrap().input_schema;
    assert_eq!(schema["properties"]["id"]["description"], "The number on the receipt.");
    let results = asked.results();
    assert_eq!(results[0].output, format!(r#"{{"in":"Leeds","for":"{}"}}"#, session.id()));
    assert_eq!(
        results.iter().map(|result| result.is_error).collect::<Vec<_>>(),
        [false, true, true, true]
    );
    assert!(
        results[1].output == "no such order" && results[2].output.ends_with("did you mean `id`?"),
        "{results:?}"
    );
    assert_eq!(states(&session).await, [] as [Value; 0]);
    test.finish().await;
}

#[tokio::test]
async fn functions_that_only_read_run_side_by_side() {
    let both = Answer::call("meet", json!({})).and_call("meet", json!({}));
    let test = TestEnv::new(Steps::new().on("go", [both, Answer::text("met")])).await;
    let barrier = Arc::new(Barrier::new(2));
    let meet = tool("meet", move || {
        let barrier = barrier.clone();
        async move { barrier.wait().await.is_leader().to_string() }
    });
    assert_eq!(
        soon(test.session(agent().tool(meet.read_only())).await.ask("go")).await.unwrap(),
        "met"
    );
}

#[tokio::test]
async fn sessions_keep_their_own_functions_of_the_same_name() {
    let test = TestEnv::new(Steps::new().on("who", calling("me"))).await;
    let ann = test.session(agent().tool(tool("me", async || "first".into()))).await;
    let bob = test.session(agent().tool(tool("me", async || "second".into()))).await;
    assert!(
        ann.ask("who").await.unwrap().contains("first")
            && bob.ask("who").await.unwrap().contains("second")
    );

    let found = test.outboard.get_session(ann.id()).await.unwrap();
    let found = found.with_tool(tool("me", async || "again".into()));
    assert!(found.ask("who").await.unwrap().contains("again"));
    test.finish().await;
}

#[tokio::test]
async fn cancel_does_not_wait_for_a_function_that_hangs() {
    let test =
        TestEnv::new(Steps::new().on("go", calling("hang")).on("next", [Answer::text("ok")])).await;
    let session = test.session(agent().tool(tool("hang", std::future::pending))).await;
    session.send("go").await.unwrap();
    event(&session, json!({"type": "tool.started"})).await;
    session.cancel().await.unwrap();
    assert_eq!(session.ask("next").await.unwrap(), "ok");
    assert!(outputs(&session).await[0].contains("cancelled while this call ran"));
    test.finish().await;
}

#[tokio::test]
async fn after_a_crash_only_a_function_that_is_safe_to_repeat_runs_again() {
    for (repeatable, runs, told) in [(true, 2, "charged"), (false, 1, "outcome is unknown")] {
        let mut test = TestEnv::new(Steps::new().on("pay", calling("charge"))).await;
        let (count, began) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
        let charge = tool("charge", {
            let (count, began) = (count.clone(), began.clone());
            move || {
                let is_first = count.fetch_add(1, SeqCst) == 0;
                began.notify_one();
                async move { if is_first { std::future::pending().await } else { "charged".into() } }
            }
        });
        let charge = if repeatable { charge.repeatable() } else { charge };
        let session = test.session(agent().tool(charge.clone())).await;
        session.send("pay").await.unwrap();
        began.notified().await;

        test.outboard.close().await;
        test.outboard = test.second().await;
        let session = test.outboard.get_session(session.id()).await.unwrap().with_tool(charge);
        session.resume().await.unwrap();
        assert_eq!(soon(session.wait()).await.unwrap().status, Status::Idle);
        assert!(outputs(&session).await[0].contains(told), "{:?}", outputs(&session).await);
        assert_eq!(count.load(SeqCst), runs);
        test.finish().await;
    }
}

#[tokio::test]
async fn a_panic_ends_one_turn_and_three_in_a_row_park_the_session() {
    let mut test =
        TestEnv::new(Steps::new().on("break", calling("bug")).on("hello", [Answer::text("hi")]))
            .await;
    let session = test.session(agent().tool(tool("bug", async || panic!("out of cheese")))).await;
    let panics = async |times| {
        for _ in 0..times {
            let error = soon(session.ask("break")).await.unwrap_err();
            assert!(
                error.code() == "panic" && error.to_string().contains("out of cheese"),
                "{error}"
            );
        }
    };
    panics(2).await;
    assert_eq!(session.ask("hello").await.unwrap(), "hi");
    panics(3).await;
    assert_eq!(test.session(agent()).await.ask("hello").await.unwrap(), "hi");

    let session = test.restart(&session).await;
    assert_eq!(session.info().await.unwrap().status, Status::Failed);
    assert_eq!(session.send("hello").await.unwrap_err().code(), "session_failed");
    session.resume().await.unwrap();
    assert_eq!(session.ask("hello").await.unwrap(), "hi");
    test.finish().await;
}
