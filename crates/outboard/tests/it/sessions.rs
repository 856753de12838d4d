use outboard::{
    Agent, ErrorKind, Limits, Message, NewSession, Outboard, SessionFilter, SessionUpdate, Status,
    WhenBusy,
};
use outboard_testkit::{Answer, Gate, ModelServer, Point, Steps};
use serde_json::json;

use crate::test_env::*;

#[tokio::test]
async fn an_answer_that_needs_no_tool_makes_no_sandbox_and_leaves_nothing_in_memory() {
    let test = TestEnv::new(Answer::text("Paris.")).await;
    let session = test.session(agent()).await;
    assert_eq!(session.ask("  What is the capital of France?\n").await.unwrap(), "Paris.");
    assert_eq!(
        test.model.last_request().conversation.last_user_text(),
        "  What is the capital of France?\n"
    );

    let types: Vec<_> =
        history(&session).await.iter().map(|event| json!(event)["type"].clone()).collect();
    assert_eq!(
        types,
        ["session.created", "turn.started", "user.message", "agent.message", "turn.ended"]
    );
    let info = session.info().await.unwrap();
    assert_eq!((info.status, info.sandbox.state.as_str()), (Status::Idle, "none"));
    let mut names: Vec<_> =
        std::fs::read_dir(test.data()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| !name.to_string_lossy().starts_with("outboard.db"));
    names.sort();
    assert_eq!(names, ["backends", "reserve"]);
    soon(async {
        while test.outboard.stats().live_sessions > 0 {
            tokio::task::yield_now().await;
        }
    })
    .await;
    test.finish().await;
}

#[tokio::test]
async fn a_message_during_a_turn_steers_it_queues_or_is_rejected() {
    let gate = Gate::new();
    let steps = Steps::new()
        .on("first", [Answer::text("one").hold(Point::Midway, &gate)])
        .on("steer", [Answer::text("two")])
        .on("queue", [Answer::text("three")]);
    let test = TestEnv::new(steps).await;
    let session = test.outboard.session(NewSession::new(agent()).message("first")).await.unwrap();
    gate.reached().await;

    let busy = session.send(Message::new("reject").when_busy(WhenBusy::Reject)).await.unwrap_err();
    assert_eq!((busy.kind(), busy.code()), (ErrorKind::Conflict, "busy"));
    session.send(Message::new("queue").when_busy(WhenBusy::Queue)).await.unwrap();
    session.send("steer").await.unwrap();
    gate.open();
    turn_end(&session, 2).await;
    let said: Vec<_> =
        all(&session, "user.message").await.iter().map(|e| json!([e["turn"], e["text"]])).collect();
    assert_eq!(said, [json!([1, "first"]), json!([1, "steer"]), json!([2, "queue"])]);
    test.finish().await;
}

#[tokio::test]
async fn cancel_hangs_up_on_the_model_and_a_message_sent_at_once_works() {
    let steps = Steps::new()
        .on("slow", [Answer::text("never").stall(Point::Midway)])
        .on("next", [Answer::text("ok")]);
    let test = TestEnv::new(steps).await;
    let session = test.session(agent()).await;
    let asking = tokio::spawn({
        let session = session.clone();
        async move { session.ask("slow").await }
    });
    test.model.wait_for_requests(1).await;
    session.cancel().await.unwrap();
    assert_eq!(session.ask("next").await.unwrap(), "ok");
    assert_eq!(asking.await.unwrap().unwrap_err().code(), "cancelled");
    test.model.wait_for_hangups(1).await;
    test.finish().await;
}

#[tokio::test]
async fn a_key_makes_a_repeat_do_nothing_also_after_a_restart() {
    let mut test = TestEnv::new(Answer::text("ok")).await;
    let new = || NewSession::new(agent()).message("hello").idempotency_key("make");
    let (one, two) = tokio::join!(test.outboard.session(new()), test.outboard.session(new()));
    let session = one.unwrap();
    assert_eq!(session.id(), two.unwrap().id());
    let message = || Message::new("again").when_busy(WhenBusy::Queue).idempotency_key("send");
    let sent = session.send(message()).await.unwrap();

    let session = test.restart(&session).await;
    assert_eq!(test.outboard.session(new()).await.unwrap().id(), session.id());
    assert_eq!(session.send(message()).await.unwrap(), sent);
    assert_eq!(session.ask(message()).await.unwrap(), "ok");
    assert_eq!(all(&session, "user.message").await.len(), 2);
    for clash in [
        session.send(Message::new("other").idempotency_key("send")).await.unwrap_err(),
        test.outboard.session(new().title("other")).await.unwrap_err(),
    ] {
        assert_eq!(clash.code(), "idempotency_conflict");
    }
    test.finish().await;
}

async fn at_most_once(
    outboard: &outboard::Outboard,
    key: &str,
    request: &[u8],
    work: impl Future<Output = Result<Vec<u8>, outboard::Error>>,
) -> Result<Vec<u8>, outboard::Error> {
    outboard::unstable::at_most_once(outboard, key, request, work, |_| None).await
}

#[tokio::test]
async fn work_under_a_key_runs_at_most_once() {
    let test = TestEnv::new(Answer::text("ok")).await;
    let outboard = &test.outboard;
    let never = || async { panic!("it ran twice") };
    assert_eq!(at_most_once(outboard, "a", b"x", async { Ok(vec![1]) }).await.unwrap(), [1]);
    assert_eq!(at_most_once(outboard, "a", b"x", never()).await.unwrap(), [1]);

    let refused = outboard::Error::new(ErrorKind::Invalid, "invalid_input", "no");
    at_most_once(outboard, "b", b"x", async { Err(refused) }).await.unwrap_err();
    assert_eq!(at_most_once(outboard, "b", b"y", async { Ok(vec![2]) }).await.unwrap(), [2]);

    let (started, has_started) = tokio::sync::oneshot::channel();
    let cut_off = at_most_once(outboard, "c", b"x", async {
        started.send(()).unwrap();
        std::future::pending().await
    });
    tokio::select! { _ = cut_off => unreachable!(), _ = has_started => {} }
    assert_eq!(
        at_most_once(outboard, "c", b"x", never()).await.unwrap_err().code(),
        "outcome_unknown"
    );
}

#[tokio::test]
async fn a_budget_ends_the_turn_and_raising_it_lets_the_session_go_on() {
    let list = || Answer::call("process_list", json!({}));
    let test = TestEnv::new(Steps::new().on("work", [list(), list(), Answer::text("done")])).await;
    let session = test.session(agent().limits(Limits::default().usd_per_session(0.000_001))).await;
    assert_eq!(session.ask("work").await.unwrap_err().code(), "cost_limit");
    assert_eq!(turn_end(&session, 1).await["reason"], "limit");
    assert_eq!(test.model.request_count(), 0);

    session
        .update(SessionUpdate::default().limits(Limits::default().usd_per_session(10.0)))
        .await
        .unwrap();
    assert_eq!(session.ask("work").await.unwrap(), "done");
    let steps = all(&session, "agent.message").await;
    let cost: f64 = steps.iter().map(|step| step["usage"]["cost_usd"].as_f64().unwrap()).sum();
    let usage = session.info().await.unwrap().usage;
    assert!(cost > 0.0 && (usage.cost_usd.unwrap() - cost).abs() < 1e-9, "{usage:?} {cost}");
    test.finish().await;
}

#[tokio::test]
async fn bad_settings_are_refused_with_the_cause_and_store_nothing() {
    let test = TestEnv::new(Answer::text("ok")).await;
    let from = |value| NewSession::new(outboard::input::from_json::<Agent>(value).unwrap());
    let tool = |name: &str| json!([{"name": name, "description": "", "input_schema": {}}]);
    for (new, cause) in [
        (from(json!({"model": "sonnet"})), "provider/id"),
        (from(json!({"model": "antropic/x"})), "did you mean `anthropic`?"),
        (from(json!({"model": "openrouter/x"})), "set OPENROUTER_API_KEY"),
        (from(json!({"model": "compat/x", "limits": {"usd_per_session": 1}})), "needs prices"),
        (from(json!({"limits": {"usd_per_session": -1}})), "0 or more"),
        (from(json!({"client_tools": tool("exec")})), "defined twice"),
        (from(json!({"client_tools": tool("two words")})), "needs a name"),
        (from(json!({"sandbox": {"dir": "/no/such/folder"}})), "/no/such/folder"),
        (from(json!({"sandbox": {"kind": "kubernetes"}})), "kubernetes"),
        (from(json!({"sandbox": {"env": {"KEY": "[redacted]"}}})), "placeholder"),
        (from(json!({})).base("nobody"), "unknown agent"),
        (from(json!({})).message(" \n"), "empty"),
        (from(json!({})).message(Message::new("look").image(*b"not an image")), "attachment 1"),
        (from(json!({})).message("x".repeat(5 << 20)), "the limit is"),
    ] {
        let error = test.outboard.session(new).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(test.outboard.sessions(SessionFilter::default()).await.unwrap().data, []);
    assert_eq!(test.outboard.sandboxes().list(None, 10).await.unwrap(), []);

    let template = |text| Outboard::builder(test.data()).port_url_template(text).validate();
    template("https://{sandbox_port}-{sandbox}.example").unwrap();
    assert!(template("https://{nope}").unwrap_err().to_string().contains("{sandbox_port}"));

    let keyless =
        Outboard::builder(test.data()).variables([("ANTHROPIC_API_KEY", "")]).open().await.unwrap();
    for agent in [Agent::default(), agent()] {
        let error = keyless.session(agent).await.unwrap_err();
        assert!(
            error.code() == "missing_key" && error.to_string().contains("ANTHROPIC_API_KEY"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn sessions_start_from_named_agents_and_are_found_by_their_labels() {
    let model = ModelServer::start(Answer::text("ok")).await;
    let test = TestEnv::with(model, |builder| {
        builder.agent("poet", agent().instructions("Rhyme.").tools([]))
    })
    .await;
    let new =
        NewSession::default().base("poet").metadata("user", "7").message("A sonnet\nabout rain");
    let session = test.outboard.session(new).await.unwrap();
    test.session(agent()).await;
    let asked = test.model.wait_for_requests(1).await.remove(0).conversation;
    assert!(asked.system.ends_with("Rhyme.") && asked.tools.is_empty());

    let mut filter = SessionFilter::default();
    filter.metadata.insert("user".into(), "7".into());
    let found = test.outboard.sessions(filter.clone()).await.unwrap().data;
    assert_eq!(
        found.iter().map(|info| info.title.as_deref()).collect::<Vec<_>>(),
        [Some("A sonnet")]
    );

    let mut update = SessionUpdate::default().title("Rain");
    update.metadata.insert("user".into(), None);
    session.update(update).await.unwrap();
    assert_eq!(test.outboard.sessions(filter).await.unwrap().data, []);
    assert_eq!(session.info().await.unwrap().title.unwrap(), "Rain");
    test.finish().await;
}

#[tokio::test]
async fn a_full_queue_refuses_more_but_still_takes_a_cancel() {
    let test = TestEnv::new(Answer::text("never").stall(Point::Midway)).await;
    let session = test.outboard.session(NewSession::new(agent()).message("first")).await.unwrap();
    let sends = (0..1001).map(|_| session.send("more"));
    let refused: Vec<_> =
        futures_util::future::join_all(sends).await.into_iter().filter_map(Result::err).collect();
    assert_eq!(refused.iter().map(outboard::Error::kind).collect::<Vec<_>>(), [ErrorKind::TooMany]);
    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "cancelled");
}
