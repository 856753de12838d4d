//! Money, time and subagents: each limit holds for the whole tree, and each dollar counts once.

use outboard::{Approval, Limits, Session, SessionFilter, SessionInfo, SessionUpdate};
use outboard_testkit::{Answer, Conversation, Gate, Point, Steps, Usage};
use serde_json::{Value, json};

use crate::test_env::*;

fn delegate(task: &str, times: usize) -> Answer {
    (0..times).fold(Answer::empty(), |answer, number| {
        answer.and_call("subagent", json!({"task": format!("{task} {number}")}))
    })
}

/// The stand-in would bill its tasks as output.
fn cheaply(answer: Answer) -> Answer {
    answer.usage(Usage { input: 10, output: 10, ..Usage::default() })
}

async fn with_budget(test: &TestEnv, usd: f64) -> Session {
    test.session(agent().limits(Limits::default().usd_per_session(usd))).await
}

async fn everyone(test: &TestEnv) -> Vec<SessionInfo> {
    test.outboard.sessions(SessionFilter::default().limit(1000)).await.unwrap().data
}

async fn spent(session: &Session) -> f64 {
    session.info().await.unwrap().total_usage.cost_usd.unwrap()
}

async fn delete_a_subagent(test: &TestEnv, parent: &Session) {
    let started = event(parent, json!({"type": "subagent.started"})).await;
    let child = test.outboard.get_session(started["child"].as_str().unwrap()).await.unwrap();
    child.delete().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_subagents_with_long_prompts_stay_within_the_budget() {
    let task = format!("read {}", "word ".repeat(20_000));
    let steps = Steps::new().on("top", [cheaply(delegate(&task, 8)), Answer::text("done")]);
    let test = TestEnv::new(steps).await;
    for (budget, sent) in [(0.03, 0..=0), (0.25, 1..=3)] {
        let session = with_budget(&test, budget).await;
        assert_eq!(soon(session.ask("top")).await.unwrap_err().code(), "cost_limit");
        let refused =
            outputs(&session).await.iter().filter(|it| it.contains("usd_per_session")).count();
        assert!(sent.contains(&(8 - refused)), "{refused}");
        assert!(spent(&session).await <= budget);
    }
    test.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_fit_one_after_another_wait_and_those_that_fit_together_run_together() {
    let gate = Gate::new();
    let steps = Steps::new()
        .on("cue-tight", [delegate("cue-free", 8), Answer::text("done")])
        .on("cue-free", [cheaply(Answer::text("ok"))])
        .on("cue-ample", [delegate("cue-held", 8), Answer::text("done")])
        .on("cue-held", [Answer::text("ok").hold(Point::Midway, &gate)]);
    let test = TestEnv::new(steps).await;
    let session = with_budget(&test, 0.04).await;
    assert_eq!(soon(session.ask("cue-tight")).await.unwrap(), "done");
    assert_eq!(outputs(&session).await, ["ok"; 8]);

    let (session, before) = (with_budget(&test, 2.0).await, test.model.request_count());
    session.send("cue-ample").await.unwrap();
    soon(test.model.wait_for_requests(before + 9)).await;
    gate.open();
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    test.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn subagents_that_write_all_they_may_stay_within_the_budget_and_deleting_one_gives_nothing_back()
 {
    let mut test = TestEnv::new(|asked: &Conversation| match asked.system.contains("subagent") {
        true => Answer::call("process_list", json!({})).usage(Usage {
            input: 10,
            output: asked.max_output.unwrap(),
            ..Usage::default()
        }),
        false => delegate("write", 8),
    })
    .await;
    let session = with_budget(&test, 1.0).await;
    assert_eq!(soon(session.ask("top")).await.unwrap_err().code(), "cost_limit");
    let (total, requests) = (spent(&session).await, test.model.request_count());
    assert!((0.95..=1.0).contains(&total), "{total}");

    delete_a_subagent(&test, &session).await;
    let session = test.restart(&session).await;
    assert_eq!(soon(session.ask("long ".repeat(20_000))).await.unwrap_err().code(), "cost_limit");
    assert_eq!((spent(&session).await, test.model.request_count()), (total, requests));
    test.finish().await;
}

#[tokio::test]
async fn a_reply_that_breaks_or_is_stopped_is_billed_and_events_sessions_and_stats_agree() {
    let long = || Answer::text("word ".repeat(400));
    let steps = Steps::new()
        .on("cue-cut", [Answer::text("whole").after([long().cut(Point::Midway)])])
        .on("cue-stall", [long().stall(Point::Midway)]);
    let mut test = TestEnv::new(steps).await;
    let session = test.session(agent()).await;
    assert_eq!(session.ask("cue-cut").await.unwrap(), "whole");
    assert_eq!(test.outboard.stats().usage, session.info().await.unwrap().usage);

    let mut follower = session.follow(session.info().await.unwrap().last_seq);
    session.send("cue-stall").await.unwrap();
    while !matches!(soon(follower.next()).await.unwrap(), outboard::Update::Delta(_)) {}
    let session = test.restart(&session).await;
    assert_eq!(all(&session, "model.used").await.len(), 2);
    session.cancel().await.unwrap();
    turn_end(&session, 2).await;

    let mut total = outboard::Usage::default();
    for event in [all(&session, "model.used").await, all(&session, "agent.message").await].concat()
    {
        let usage: outboard::Usage = serde_json::from_value(event["usage"].clone()).unwrap();
        assert!(usage.output_tokens > 0 && usage.cost_usd > Some(0.0), "{event}");
        total.accumulate(&usage);
    }
    assert_eq!(session.info().await.unwrap().usage, total);
    test.finish().await;
}

#[tokio::test]
async fn a_subagent_that_is_deleted_in_mid_reply_leaves_that_on_the_bill() {
    let gate = Gate::new();
    let long =
        Answer::text("word ".repeat(400)).hold(Point::BeforeHeaders, &gate).stall(Point::Midway);
    let test =
        TestEnv::new(Steps::new().on("cue-top", [delegate("cue-long", 1)]).on("cue-long", [long]))
            .await;
    let session = test.session(agent()).await;
    session.send("cue-top").await.unwrap();
    let started = event(&session, json!({"type": "subagent.started"})).await;
    let child = test.outboard.get_session(started["child"].as_str().unwrap()).await.unwrap();
    let mut follower = child.follow(0);
    gate.open();
    while !matches!(soon(follower.next()).await.unwrap(), outboard::Update::Delta(_)) {}
    child.delete().await.unwrap();
    turn_end(&session, 1).await;
    let info = session.info().await.unwrap();
    assert!(info.total_usage.cost_usd > info.usage.cost_usd, "{info:?}");
    test.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tree_has_200_subagents_in_all_whatever_is_deleted_or_restarted() {
    let steps = Steps::new()
        .on("cue-top", [delegate("cue-middle", 3), Answer::text("done")])
        .on("cue-middle", [delegate("cue-leaf", 70), Answer::text("done")])
        .on("cue-leaf", [Answer::text("ok")])
        .on("cue-more", [delegate("cue-leaf", 1), Answer::echo()]);
    let mut test = TestEnv::new(steps).await;
    let session = test.session(agent()).await;
    soon(session.ask("cue-top")).await.unwrap();
    assert_eq!(everyone(&test).await.len(), 201);

    delete_a_subagent(&test, &session).await;
    let session = test.restart(&session).await;
    let result = session.ask("cue-more").await.unwrap();
    assert!(result.starts_with("No subagent was started: the limit of 200"), "{result}");
    test.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_runs_out_of_time_stops_its_subagents_and_waiting_for_approval_takes_none() {
    let steps = Steps::new()
        .on("cue-top", [delegate("cue-ask", 1)])
        .on("cue-ask", [exec("true"), Answer::text("never").stall(Point::Midway)])
        .on("cue-stall", [Answer::text("never").stall(Point::Midway)]);
    let mut test = TestEnv::new(steps).await;
    let limit = SessionUpdate::default().limits(Limits::default().seconds_per_turn(2));
    let session = test.session(agent().approval("exec", Approval::Ask)).await;
    session.update(limit.clone()).await.unwrap();
    session.send("cue-top").await.unwrap();
    let child = event(&session, json!({"type": "subagent.waiting"})).await;

    // While this one runs out of time, so would the first.
    let other = test.session(agent()).await;
    other.send("cue-stall").await.unwrap();
    other.update(limit).await.unwrap();
    let other = test.restart(&other).await;
    assert_eq!(turn_end(&other, 1).await["error"]["code"], "time_limit");

    let session = test.outboard.get_session(session.id()).await.unwrap();
    let child = test.outboard.get_session(child["child"].as_str().unwrap()).await.unwrap();
    let call = event(&child, json!({"type": "tool.waiting"})).await;
    child.answer(call["call"].as_str().unwrap(), outboard::Answer::approve()).await.unwrap();
    let (approved, ended) =
        (event(&child, json!({"type": "tool.approved"})).await, turn_end(&session, 1).await);
    assert_eq!(
        (&ended["reason"], &ended["error"]["code"]),
        (&json!("limit"), &json!("time_limit"))
    );
    let at =
        |event: &Value| serde_json::from_value::<outboard::Timestamp>(event["at"].clone()).unwrap();
    assert!(at(&ended) > at(&approved) && all(&child, "tool.started").await.len() == 1);
    assert_eq!(child.wait().await.unwrap().status, outboard::Status::Idle);
    test.finish().await;
}
