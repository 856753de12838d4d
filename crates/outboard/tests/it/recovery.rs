use outboard::sandbox::SandboxConfig;
use outboard::{Message, NewSession, SessionUpdate, Status, WhenBusy};
use outboard_testkit::{Answer, Gate, Point, Steps};
use serde_json::json;

use crate::test_env::*;

#[tokio::test]
async fn a_reply_that_was_cut_off_is_asked_for_again_with_its_image_and_the_queue_is_kept() {
    let stalled = Answer::text("half").stall(Point::Midway);
    let steps = Steps::new()
        .on("look", [Answer::text("whole").after([stalled])])
        .on("later", [Answer::text("then")]);
    let mut test = TestEnv::new(steps).await;
    let session = test
        .outboard
        .session(NewSession::new(agent()).message(Message::new("look").image(png(8, 8))))
        .await;
    let session = session.unwrap();
    test.model.wait_for_requests(1).await;
    session.send(Message::new("later").when_busy(WhenBusy::Queue)).await.unwrap();

    let session = test.restart(&session).await;
    turn_end(&session, 2).await;
    let replies: Vec<_> =
        all(&session, "agent.message").await.iter().map(|reply| reply["text"].clone()).collect();
    assert_eq!(replies, ["whole", "then"]);
    let requests = test.model.requests();
    assert_eq!(requests[0].json(), requests[1].json());
    assert_eq!(requests[1].conversation.images().len(), 1);
    test.finish().await;
}

#[tokio::test]
async fn a_command_whose_sandbox_ended_with_the_backend_is_not_run_again() {
    let both = exec(&held("a")).and_call("exec", json!({"command": "echo second"}));
    let mut test = TestEnv::new(Steps::new().on("go", [both, Answer::text("ok")])).await;
    let session = test.outboard.session(NewSession::new(agent()).message("go")).await.unwrap();
    until_held(&session, "a").await;
    test.outboard.close().await;
    test.outboard = test.second().await;
    let session = test.outboard.get_session(session.id()).await.unwrap();
    session.sandbox().await.unwrap().sleep().await.unwrap();
    session.resume().await.unwrap();

    turn_end(&session, 1).await;
    let outputs = outputs(&session).await;
    assert!(outputs[0].contains("unknown") && outputs[1].contains("second"), "{outputs:?}");
    assert_eq!(read(&session, "a.runs").await, "x\n");
    test.finish().await;
}

#[tokio::test]
async fn a_live_session_belongs_to_one_process_and_passes_on_when_that_ends() {
    let gate = Gate::new();
    let mut test = TestEnv::new(Answer::text("ok").hold(Point::Midway, &gate)).await;
    let session = test.outboard.session(NewSession::new(agent()).message("hello")).await.unwrap();
    gate.reached().await;

    let other = test.second().await;
    other.recover().await.unwrap();
    let seen = other.get_session(session.id()).await.unwrap();
    assert_eq!(seen.info().await.unwrap().status, Status::Running);
    for refused in [
        seen.send("mine").await.map(drop),
        seen.cancel().await,
        seen.update(SessionUpdate::default().title("mine")).await,
        seen.delete().await,
    ] {
        assert!(refused.unwrap_err().to_string().contains("OUTBOARD_URL"));
    }
    assert_eq!(test.model.request_count(), 1);

    std::mem::replace(&mut test.outboard, other).close().await;
    assert_eq!(session.send("late").await.unwrap_err().code(), "closing");
    gate.open();
    assert_eq!(turn_end(&seen, 1).await["reason"], "done");
    test.finish().await;
}

#[tokio::test]
async fn two_processes_can_take_turns_with_an_idle_session() {
    let test = TestEnv::new(Answer::text("ok")).await;
    let here = test.session(agent()).await;
    let there = test.second().await.get_session(here.id()).await.unwrap();
    for session in [&here, &there, &here, &there] {
        assert_eq!(session.ask("hello").await.unwrap(), "ok");
    }
    assert_eq!(test.model.last_request().conversation.replies(), 3);
    assert_eq!(test.model.rewrites(), [] as [usize; 0]);
    test.finish().await;
}

#[tokio::test]
async fn while_the_journal_cannot_be_written_nothing_is_acknowledged_shown_or_run() {
    let gate = Gate::new();
    let test = TestEnv::new(
        Steps::new()
            .on("go", [exec("echo x >> runs").hold(Point::Midway, &gate), Answer::text("ok")]),
    )
    .await;
    let session = test.session(agent()).await;
    let sandbox = session.sandbox().await.unwrap();
    let _awake = sandbox.wake().await.unwrap();
    session.send("go").await.unwrap();
    gate.reached().await;

    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    database
        .execute_batch(
            "CREATE TRIGGER fault BEFORE UPDATE ON sessions BEGIN SELECT RAISE(FAIL, 'no'); END",
        )
        .unwrap();
    let before = history(&session).await;
    gate.open();
    soon(async {
        while test.outboard.stats().store_failures < 3 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
    assert_eq!(test.model.request_count(), 1, "the reply is kept, not paid for again");
    session.send("refused").await.unwrap_err();
    assert_eq!(history(&session).await, before);
    assert!(sandbox.read_text("runs").await.unwrap_err().is_not_found());

    database.execute_batch("DROP TRIGGER fault").unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    assert_eq!(read(&session, "runs").await, "x\n");
    assert_eq!(all(&session, "user.message").await.len(), 1);
    test.finish().await;
}

#[tokio::test]
async fn while_a_sandbox_cannot_be_recorded_a_turn_waits_and_a_request_is_refused() {
    let test = TestEnv::new(Steps::new().on("go", [exec("echo ran"), Answer::text("ok")])).await;
    let session = test.session(agent()).await;
    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let fault = "CREATE TRIGGER fault BEFORE UPDATE OF body ON sandboxes \
                 BEGIN SELECT RAISE(FAIL, 'no'); END";
    database.execute_batch(fault).unwrap();
    let refusal = session.sandbox().await.unwrap().exec("true").await.unwrap_err();
    assert_eq!(refusal.code(), "records_unavailable");

    session.send("go").await.unwrap();
    soon(async {
        while test.outboard.stats().store_failures < 3 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
    database.execute_batch("DROP TRIGGER fault").unwrap();
    turn_end(&session, 1).await;
    assert!(outputs(&session).await[0].starts_with("ran"));
    test.finish().await;
}

#[tokio::test]
async fn a_call_whose_start_waits_for_the_store_keeps_its_sandbox_awake() {
    let test = TestEnv::new(Steps::new().on("go", [exec("echo ran"), Answer::text("ok")])).await;
    let session = test.session(agent().sandbox(SandboxConfig::new().idle_seconds(1))).await;
    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let fault = "CREATE TRIGGER fault BEFORE INSERT ON entries \
                 WHEN instr(NEW.body, 'call_started') BEGIN SELECT RAISE(FAIL, 'no'); END";
    database.execute_batch(fault).unwrap();

    session.send("go").await.unwrap();
    // The pauses between so many tries add up to more than `idle_seconds`.
    soon(async {
        while test.outboard.stats().store_failures < 5 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
    database.execute_batch("DROP TRIGGER fault").unwrap();
    turn_end(&session, 1).await;
    let outputs = outputs(&session).await;
    assert!(outputs[0].starts_with("ran"), "{outputs:?}");
    test.finish().await;
}

#[tokio::test]
async fn a_result_that_is_stored_at_a_later_try_lets_its_sandbox_sleep() {
    let test = TestEnv::new(Steps::new().on("go", [exec("echo ran"), Answer::text("ok")])).await;
    let session = test.session(agent().sandbox(SandboxConfig::new().idle_seconds(1))).await;
    let awake = session.sandbox().await.unwrap().wake().await.unwrap();
    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let fault = "CREATE TRIGGER fault BEFORE INSERT ON entries \
                 WHEN instr(NEW.body, 'call_finished') BEGIN SELECT RAISE(FAIL, 'no'); END";
    database.execute_batch(fault).unwrap();

    session.send("go").await.unwrap();
    soon(async {
        while test.outboard.stats().store_failures == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
    database.execute_batch("DROP TRIGGER fault").unwrap();
    turn_end(&session, 1).await;
    assert!(outputs(&session).await[0].starts_with("ran"));
    drop(awake);
    // A result that is not released would keep it awake for ten minutes.
    event(&session, json!({"state": "asleep"})).await;
    test.finish().await;
}

#[tokio::test]
async fn a_deletion_that_was_cut_short_is_finished_by_recovery() {
    let mut test = TestEnv::new(Steps::new().on("go", [exec("true"), Answer::text("ok")])).await;
    let (doomed, kept) = (test.session(agent()).await, test.session(agent()).await);
    doomed.ask("go").await.unwrap();
    test.outboard.close().await;
    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    database
        .execute("UPDATE sessions SET status = 'deleting' WHERE id = ?1", [doomed.id()])
        .unwrap();

    test.restart(&kept).await;
    assert_eq!(test.outboard.sandboxes().list(None, 9).await.unwrap().len(), 1);
    assert_eq!(database.query_row("SELECT count(*) FROM sessions", [], |row| row.get(0)), Ok(1));
    test.finish().await;
}

#[tokio::test]
async fn neither_shutting_down_nor_a_look_at_its_sandbox_goes_on_with_a_turn() {
    let both = exec(&held("a")).and_call("exec", json!({"command": "touch second"}));
    let mut test = TestEnv::new(Steps::new().on("go", [both, Answer::text("ok")])).await;
    let session = test.outboard.session(NewSession::new(agent()).message("go")).await.unwrap();
    until_held(&session, "a").await;
    test.outboard.shut_down().await;

    test.outboard = test.second().await;
    let session = test.outboard.get_session(session.id()).await.unwrap();
    assert_eq!(session.info().await.unwrap().sandbox.state.as_str(), "asleep");
    let files = session.sandbox().await.unwrap().exec("ls").await.unwrap();
    assert_eq!((&*files.stdout, test.outboard.stats().live_sessions), ("a.runs\n", 0));
    assert_eq!(outputs(&session).await.len(), 0);

    session.resume().await.unwrap();
    turn_end(&session, 1).await;
    assert_eq!(states(&session).await, ["starting", "awake", "asleep", "starting", "awake"]);
    test.finish().await;
}

#[tokio::test]
async fn prices_that_are_added_to_the_config_count_against_the_budget_of_an_old_session() {
    let mut test = TestEnv::new(Answer::text("ok")).await;
    let session = test.session(outboard::Agent::new("compat/mine")).await;
    let budget =
        || SessionUpdate::default().limits(outboard::Limits::default().usd_per_session(0.01));
    session.update(budget()).await.unwrap_err();

    let priced = outboard::ModelSettings::default().prices(1e6, 1e6);
    let builder = outboard::Outboard::builder(test.data())
        .variables(test.model.env())
        .model("compat/mine", priced);
    test.outboard = builder.open().await.unwrap();
    let session = test.outboard.get_session(session.id()).await.unwrap();
    session.update(budget()).await.unwrap();
    let refusal = session.ask("hello").await.unwrap_err();
    assert!(
        refusal.code() == "cost_limit" && refusal.to_string().contains("would cost"),
        "{refusal}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_of_a_later_release_is_left_out_of_lists_and_hides_no_other() {
    let test = TestEnv::new(Steps::new()).await;
    let (sandboxes, mut ids) = (test.outboard.sandboxes(), Vec::new());
    for _ in 0..3 {
        ids.push(sandboxes.create(Default::default()).await.unwrap().id().to_owned());
    }
    ids.sort();
    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let upgrade = "UPDATE sandboxes SET body = json_set(body, '$.format', 999) WHERE id = ?1";
    database.execute(upgrade, [ids.remove(0)]).unwrap();
    let listed = sandboxes.list(None, 2).await.unwrap();
    assert_eq!(Vec::from_iter(listed.into_iter().map(|info| info.id)), ids);
}
