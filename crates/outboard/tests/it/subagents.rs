use outboard::{Approval, ErrorKind, Limits, NewSession, Session, SessionFilter, Status};
use outboard_testkit::{Answer, Api, Conversation, Gate, Point, Steps};
use serde_json::{Value, json};

use crate::test_env::*;

fn delegate(tasks: &[&str]) -> Answer {
    tasks
        .iter()
        .fold(Answer::empty(), |answer, task| answer.and_call("subagent", json!({"task": task})))
}

async fn children(test: &TestEnv, parent: &Session) -> Vec<Session> {
    let mut found = Vec::new();
    for started in all(parent, "subagent.started").await {
        found.push(test.outboard.get_session(started["child"].as_str().unwrap()).await.unwrap());
    }
    found
}

#[tokio::test]
async fn three_subagents_edit_one_sandbox_at_once_through_a_restart() {
    const NAMES: [&str; 3] = ["red", "green", "blue"];
    let mut steps = Steps::new().on("paint", [delegate(&NAMES), Answer::text("painted")]);
    for name in NAMES {
        let edit = Answer::call(
            "edit_file",
            json!({"path": "shared", "old": name, "new": name.to_uppercase()}),
        );
        steps = steps.on(name, [exec(&held(name)), edit, Answer::text(format!("did {name}"))]);
    }
    let mut test = TestEnv::new(steps).await;
    let session = test.session(agent()).await;
    session.sandbox().await.unwrap().write_file("shared", "red green blue").await.unwrap();
    session.send("paint").await.unwrap();
    for name in NAMES {
        until_held(&session, name).await;
    }
    let session = test.restart(&session).await;
    for name in NAMES {
        let_go(&session, name).await;
    }
    assert_eq!(turn_end(&session, 1).await["reason"], "done");

    let results = test.model.last_request().conversation;
    assert_eq!(
        results.results().iter().map(|result| &*result.output).collect::<Vec<_>>(),
        ["did red", "did green", "did blue"]
    );
    assert_eq!(read(&session, "shared").await, "RED GREEN BLUE");
    let (info, mut total) = (session.info().await.unwrap(), session.info().await.unwrap().usage);
    for (child, name) in children(&test, &session).await.iter().zip(NAMES) {
        assert_eq!(read(child, &format!("{name}.runs")).await, "x\n");
        let child = child.info().await.unwrap();
        assert_eq!(
            (child.parent.as_deref(), &child.sandbox.id),
            (Some(session.id()), &info.sandbox.id)
        );
        total.accumulate(&child.usage);
    }
    assert_eq!(info.total_usage, total);
    assert_eq!(all(&session, "subagent.finished").await.len(), 3);
    assert_eq!(test.outboard.sessions(SessionFilter::default()).await.unwrap().data.len(), 4);

    session.delete().await.unwrap();
    assert_eq!(test.outboard.sessions(SessionFilter::default()).await.unwrap().data, []);
    test.finish().await;
}

#[tokio::test]
async fn cancel_reaches_subagents_of_subagents_and_those_still_waiting_their_turn() {
    let steps = Steps::new()
        .on("top", [delegate(&["middle"])])
        .on("middle", [delegate(&["bottom"; 10])])
        .on("bottom", [exec(&held("a"))])
        .on("next", [Answer::text("ok")]);
    let test = TestEnv::new(steps).await;
    let session = test.outboard.session(NewSession::new(agent()).message("top")).await.unwrap();
    until_held(&session, "a").await;
    let bottom = test.model.wait_for_request(|asked| asked.asks("bottom")).await.conversation;
    assert!(!bottom.tool_names().contains(&"subagent"), "the depth is limited");
    assert!(bottom.mentions("The workspace is /workspace"));
    session.cancel().await.unwrap();
    assert_eq!(session.ask("next").await.unwrap(), "ok");

    let everyone = test.outboard.sessions(SessionFilter::default()).await.unwrap().data;
    assert_eq!(everyone.len(), 12);
    assert!(everyone.iter().all(|info| info.status == Status::Idle), "{everyone:#?}");
    assert!(everyone.iter().filter(|info| info.turn == 0).count() >= 2, "only eight run at once");
    test.finish().await;
}

#[tokio::test]
async fn a_subagent_has_its_parents_approvals() {
    let steps = Steps::new()
        .on("top", [delegate(&["task"]), Answer::echo()])
        .on("task", [exec("true"), Answer::echo()]);
    let test = TestEnv::new(steps).await;
    let session = test.session(agent().approval("exec", Approval::Deny)).await;
    assert!(session.ask("top").await.unwrap().contains("rules deny"));
    assert_eq!(states(&session).await, [] as [Value; 0]);

    let session = test
        .outboard
        .session(NewSession::new(agent().approval("exec", Approval::Ask)).message("top"))
        .await
        .unwrap();
    let child = event(&session, json!({"type": "subagent.started"})).await;
    let child = test.outboard.get_session(child["child"].as_str().unwrap()).await.unwrap();
    let call = event(&child, json!({"type": "tool.waiting"})).await;
    child.answer(call["call"].as_str().unwrap(), outboard::Answer::approve()).await.unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    test.finish().await;
}

#[tokio::test]
async fn subagents_spend_from_their_parents_budget() {
    let script = |asked: &Conversation| match asked.system.contains("subagent") {
        true => Answer::call("process_list", json!({})),
        false => delegate(&["loop", "loop"]),
    };
    let test = TestEnv::new(script).await;
    let session = test.session(agent().limits(Limits::default().usd_per_session(0.05))).await;
    assert_eq!(soon(session.ask("top")).await.unwrap_err().code(), "cost_limit");
    assert!(outputs(&session).await.iter().all(|output| output.contains("usd_per_session")));
    let info = session.info().await.unwrap();
    let (own, total) = (info.usage.cost_usd.unwrap(), info.total_usage.cost_usd.unwrap());
    assert!(own < 0.05 && (0.04..=0.05).contains(&total), "{own} {total}");
    test.finish().await;
}

#[tokio::test]
async fn a_subagent_may_use_another_model_and_a_bad_request_starts_none() {
    let calls = Answer::call("subagent", json!({"task": "task", "model": Api::Gemini.model()}))
        .and_call("subagent", json!({"task": "task", "model": "nobody/x"}))
        .and_call("subagent", json!({"tsak": "task"}));
    let test = TestEnv::new(
        Steps::new().on("top", [calls, Answer::text("ok")]).on("task", [Answer::text("done")]),
    )
    .await;
    let session = test.session(agent()).await;
    session.ask("top").await.unwrap();
    let results = test.model.last_request().conversation;
    assert_eq!(
        results.results().iter().map(|result| result.is_error).collect::<Vec<_>>(),
        [false, true, true]
    );
    let [child] = &children(&test, &session).await[..] else { panic!("expected one child") };
    assert_eq!(child.info().await.unwrap().model, Api::Gemini.model());
    let update = outboard::SessionUpdate::default().approval("exec", Approval::Allow);
    assert_eq!(child.update(update).await.unwrap_err().kind(), ErrorKind::Invalid);
    test.finish().await;
}

#[tokio::test]
async fn a_parent_that_panics_takes_its_subagents_with_it() {
    let calls = delegate(&["task"]).and_call("bug", json!({}));
    let test = TestEnv::new(Steps::new().on("top", [calls]).on("task", [exec(&held("a"))])).await;
    let (go, gone) = tokio::sync::watch::channel(false);
    let bug = outboard::Tool::new("bug", "", move |_: Value| {
        let mut gone = gone.clone();
        async move { gone.changed().await.map(|()| -> String { panic!("out of cheese") }) }
    });
    let session = test
        .outboard
        .session(NewSession::new(agent().tool(bug.read_only())).message("top"))
        .await
        .unwrap();
    until_held(&session, "a").await;
    go.send(true).unwrap();
    assert_eq!(turn_end(&children(&test, &session).await[0], 1).await["reason"], "cancelled");
    test.finish().await;
}

#[tokio::test]
async fn a_subagent_that_its_parent_gave_up_is_cancelled_once_the_store_is_back() {
    let steps = Steps::new()
        .on("top", [delegate(&["task"]).and_call("bug", json!({}))])
        .on("task", [Answer::text("half").stall(Point::Midway)]);
    let test = TestEnv::new(steps).await;
    let (go, gone) = tokio::sync::watch::channel(false);
    let bug = outboard::Tool::new("bug", "", move |_: Value| {
        let mut gone = gone.clone();
        async move { gone.changed().await.map(|()| -> String { panic!("out of cheese") }) }
    });
    let new = NewSession::new(agent().tool(bug.read_only())).message("top");
    let session = test.outboard.session(new).await.unwrap();
    test.model.wait_for_request(|asked| asked.asks("task")).await;
    let child = children(&test, &session).await.remove(0);
    event(&child, json!({"type": "user.message"})).await;

    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let fault = "CREATE TRIGGER fault BEFORE UPDATE ON sessions WHEN old.parent IS NOT NULL \
                 BEGIN SELECT RAISE(FAIL, 'no'); END";
    database.execute_batch(fault).unwrap();
    // A panic gives the call up at once, as a cancel does after ten seconds.
    go.send(true).unwrap();
    soon(async {
        while test.outboard.stats().store_failures == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    })
    .await;
    database.execute_batch("DROP TRIGGER fault").unwrap();
    assert_eq!(turn_end(&child, 1).await["reason"], "cancelled");
    test.finish().await;
}

#[tokio::test]
async fn a_subagent_that_gets_over_a_failed_write_before_its_parent_still_has_the_functions() {
    let gate = Gate::new();
    let steps = Steps::new()
        .on("top", [delegate(&["task"]).and_call("tick", json!({})), Answer::text("ok")])
        .on("task", [Answer::call("price", json!({})).hold(Point::Midway, &gate), Answer::echo()]);
    let test = TestEnv::new(steps).await;
    let (go, gone) = tokio::sync::watch::channel(false);
    let tick = outboard::Tool::new("tick", "", move |_: Value| {
        let mut gone = gone.clone();
        async move { gone.changed().await.map(|()| "ticked") }
    });
    let price = outboard::Tool::new("price", "", async |_: Value| Ok::<_, String>("ten"));
    let new = NewSession::new(agent().tool(tick.read_only()).tool(price.read_only()));
    let session = test.outboard.session(new.message("top")).await.unwrap();
    gate.reached().await;
    let child = children(&test, &session).await.remove(0);
    event(&child, json!({"type": "user.message"})).await;

    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let fail = |name: &str, parent: &str| {
        let fault = format!(
            "CREATE TRIGGER {name} BEFORE UPDATE ON sessions WHEN old.parent IS {parent} \
             BEGIN SELECT RAISE(FAIL, 'no'); END"
        );
        database.execute_batch(&fault).unwrap();
    };
    fail("root_fault", "NULL");
    go.send(true).unwrap();
    soon(async {
        while test.outboard.stats().store_failures == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    })
    .await;
    fail("child_fault", "NOT NULL");
    child.send("refused").await.unwrap_err();

    database.execute_batch("DROP TRIGGER child_fault").unwrap();
    gate.open();
    turn_end(&child, 1).await;
    assert_eq!(outputs(&child).await, ["ten"]);
    database.execute_batch("DROP TRIGGER root_fault").unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    test.finish().await;
}

#[tokio::test]
async fn the_root_is_told_of_a_process_that_outlives_the_subagent_that_spawned_it() {
    let spawn = Answer::call("spawn", json!({"command": held("job")}));
    let steps = Steps::new()
        .on("top", [delegate(&["task"]), Answer::text("ok")])
        .on("task", [spawn, Answer::text("ok")]);
    let test = TestEnv::new(steps).await;
    let session = test.session(agent()).await;
    session.ask("top").await.unwrap();
    let_go(&session, "job").await;
    event(&session, json!({"type": "process.exited", "exit_code": 0})).await;
    test.finish().await;
}

/// A session, out of memory, and its subagents' subagents with the calls that they wait on.
async fn waiting_family(test: &TestEnv, cue: &str) -> (Session, Vec<(Session, String)>) {
    let pay = outboard::Tool::new("pay", "", async |_: Value| Ok::<_, String>("paid"));
    let new = NewSession::new(agent().tool(pay).approval("pay", Approval::Ask)).message(cue);
    let session = test.outboard.session(new).await.unwrap();
    assert_eq!(soon(session.wait()).await.unwrap().status, Status::Waiting);
    let mut calls = Vec::new();
    for middle in children(test, &session).await {
        assert_eq!(middle.info().await.unwrap().status, Status::Waiting);
        for child in children(test, &middle).await {
            let waiting = event(&child, json!({"type": "tool.waiting"})).await;
            calls.push((child, waiting["call"].as_str().unwrap().to_owned()));
        }
    }
    soon(async {
        while test.outboard.stats().live_sessions > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    })
    .await;
    (session, calls)
}

fn payments() -> Steps {
    Steps::new()
        .on("many", [delegate(&["crowd"]), Answer::echo()])
        .on("crowd", [delegate(&["settle"; 10]), Answer::echo()])
        .on("single", [delegate(&["lone"]), Answer::echo()])
        .on("lone", [delegate(&["settle"]), Answer::echo()])
        .on("settle", [Answer::call("pay", json!({})), Answer::echo()])
}

#[tokio::test]
async fn parents_leave_memory_while_their_subagents_wait_and_come_back_with_their_functions() {
    let test = TestEnv::new(payments()).await;
    let (session, calls) = waiting_family(&test, "many").await;
    assert_eq!(calls.len(), 10, "those that wait make room for the rest");
    for (child, call) in &calls {
        assert_eq!(soon(session.wait()).await.unwrap().status, Status::Waiting);
        child.answer(call, outboard::Answer::approve()).await.unwrap();
        turn_end(child, 1).await;
        assert_eq!(outputs(child).await, ["paid"]);
    }
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    assert!(outputs(&session).await[0].contains("paid"));
    test.finish().await;
}

#[tokio::test]
async fn whatever_ends_a_subagents_wait_after_a_restart_ends_its_parents_too() {
    let mut test = TestEnv::new(payments()).await;
    for (how, reason) in [
        ("deny", "done"),
        ("rule", "done"),
        ("cancel child", "done"),
        ("delete child", "done"),
        ("cancel root", "cancelled"),
    ] {
        let (session, calls) = waiting_family(&test, "single").await;
        let session = test.restart(&session).await;
        let child = test.outboard.get_session(calls[0].0.id()).await.unwrap();
        let rule = outboard::SessionUpdate::default().approval("pay", Approval::Deny);
        let ended = match how {
            "deny" => child.answer(&calls[0].1, outboard::Answer::deny(None)).await,
            "rule" => session.update(rule).await,
            "cancel child" => child.cancel().await,
            "delete child" => child.delete().await,
            _ => session.cancel().await,
        };
        ended.unwrap();
        assert_eq!(turn_end(&session, 1).await["reason"], reason, "{how}");
        let everyone = test.outboard.sessions(SessionFilter::default()).await.unwrap().data;
        assert!(everyone.iter().all(|info| info.status == Status::Idle), "{how}: {everyone:#?}");
    }
    test.finish().await;
}
