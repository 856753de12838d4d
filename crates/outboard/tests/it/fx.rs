//! The fx harness, with stand-ins for its module.

use outboard::{
    Agent, Answer as Reply, Approval, Builder, ClientTool, Effort, Harness, Limits, Message,
    Outboard, Session, Status, ToolGroup,
};
use outboard_testkit::{
    Answer, Api, Conversation, FxStandIn, Gate, ModelServer, Point, Script, Steps,
};
use serde_json::{Value, json};

use crate::test_env::*;

type Module = fn(Builder) -> Builder;

const OLD: Module = |builder| builder.fx_module(FxStandIn::Old.path());
const CHECKPOINTS: Module = |builder| builder.fx_module(FxStandIn::Checkpoints.path());
const NEW: Module = |builder| builder.fx_module(FxStandIn::New.path());

async fn env_of(module: Module, script: impl Script) -> TestEnv {
    TestEnv::with(ModelServer::start(script).await, module).await
}

fn fx() -> Agent {
    agent().harness(Harness::Fx)
}

fn chat() -> Agent {
    fx().tools([])
}

async fn ask(session: &Session, message: impl Into<Message>) -> String {
    soon(session.ask(message)).await.unwrap()
}

/// The code and message of the error that a message leads to.
async fn failure(session: &Session, text: &str) -> String {
    let error = soon(session.ask(text)).await.unwrap_err();
    format!("{}: {error}", error.code())
}

async fn types(session: &Session) -> Vec<Value> {
    let events = history(session).await.into_iter().map(|event| json!(event)["type"].take());
    events.filter(|kind| kind != "sandbox.state").collect()
}

#[tokio::test]
async fn every_provider_gets_the_requests_and_users_the_events_of_a_native_session() {
    let look =
        Answer::reasoning("Hm.").and_text("**Looking**.").and_call("process_list", json!({}));
    let steps = Steps::new()
        .on("first", [look, Answer::reasoning("So.").and_text("It is `idle`.")])
        .on("second", [Answer::empty()])
        .on("reply was empty", [Answer::text("A grey square.")]);
    for (module, api) in
        [(NEW, Api::Messages), (NEW, Api::Responses), (CHECKPOINTS, Api::Chat), (NEW, Api::Gemini)]
    {
        let mut seen = Vec::new();
        for harness in [Harness::Native, Harness::Fx] {
            let test = env_of(module, steps.clone()).await;
            let agent = Agent::new(api.model()).harness(harness).effort(Effort::High);
            let session = test.session(agent.tools([ToolGroup::Processes])).await;
            assert_eq!(ask(&session, "first").await, "It is `idle`.");
            ask(&session, Message::new("second").image(png(8, 8))).await;
            let mut last = test.model.last_request().json();
            last.as_object_mut().unwrap().retain(|name, _| name != "prompt_cache_key");
            let usage = session.info().await.unwrap().usage;
            assert!(test.model.rewrites().is_empty() && states(&session).await.is_empty());
            seen.push((types(&session).await, last, usage));
            test.finish().await;
        }
        assert_eq!(seen[0], seen[1]);
    }
}

#[tokio::test]
async fn each_generation_remembers_through_a_cancel_a_failure_a_restart_and_a_fork() {
    for module in [OLD, CHECKPOINTS, NEW] {
        let gate = Gate::new();
        let steps = Steps::new()
            .on("one", [Answer::reasoning("Hm.").and_text("First.").after([Answer::status(503)])])
            .on("two", [Answer::text("Never finished.").hold(Point::Midway, &gate)])
            .on("three", [Answer::quota_exhausted()])
            .on("four", [Answer::text("Done.")]);
        let mut test = env_of(module, steps).await;
        let session = test.session(chat().instructions("Speak Latin.")).await;
        assert_eq!(ask(&session, "one").await, "First.");
        assert_eq!(all(&session, "model.retrying").await.len(), 1);
        session.send("two").await.unwrap();
        gate.reached().await;
        session.cancel().await.unwrap();
        assert!(!failure(&session, "three").await.starts_with("harness"));
        assert_eq!(turn_end(&session, 2).await["reason"], "cancelled");
        ask(&session, "four fx-open").await;

        let session = test.restart(&session).await.fork().await.unwrap();
        ask(&session, "five").await;
        let last = test.model.last_request();
        let said = last.user_texts().into_iter().filter(|text| !text.starts_with("<notice>"));
        assert_eq!(Vec::from_iter(said), ["one", "two", "three", "four fx-open", "five"]);
        assert_eq!(last.assistant_texts(), ["First.", "Done."]);
        assert_eq!((last.reasoning(), last.mentions("Speak Latin.")), (vec!["Hm."], true));
        assert_eq!(test.model.request_count(), 6);
        test.finish().await;
    }
}

#[tokio::test]
async fn a_refusal_in_unknown_words_is_an_overflow_only_if_a_shorter_request_is_taken() {
    let script = |asked: &Conversation| match asked.input_tokens() {
        ..=9000 if !asked.mentions("poison") => Answer::text("Noted."),
        _ => Answer::refuse(outboard_testkit::Refusal::new(400, "invalid_request", "E1042")),
    };
    let test = env_of(NEW, script).await;
    // The stand-in never shortens its history, so its overflow ends the turn.
    for (message, code) in
        [("poison".into(), "request_refused"), ("word ".repeat(2000), "context_overflow")]
    {
        let session = test.session(chat()).await;
        ask(&session, "word ".repeat(6000)).await;
        let failure = failure(&session, &message).await;
        assert!(failure.starts_with(code), "{failure}");
    }
}

#[tokio::test]
async fn steering_joins_the_turn_in_each_generation_whatever_its_size() {
    let long = format!("steer {}", "x".repeat(66_000));
    for (module, steer) in [(OLD, "steer"), (NEW, "steer"), (NEW, long.as_str())] {
        let gate = Gate::new();
        let steps = Steps::new()
            .on("start", [Answer::text("Started.").hold(Point::Midway, &gate)])
            .on("steer", [Answer::text("Steered.")]);
        let test = env_of(module, steps).await;
        let session = test.session(chat()).await;
        session.send("start").await.unwrap();
        gate.reached().await;
        session.send(steer).await.unwrap();
        gate.open();
        let end = turn_end(&session, 1).await;
        assert_eq!(end["reason"], "done", "{end}");
        let last = all(&session, "agent.message").await.pop().unwrap();
        assert_eq!((&last["text"], &last["turn"]), (&json!("Steered."), &json!(1)));
        assert_eq!(test.model.last_request().last_user_text(), steer);
        test.finish().await;
    }
}

#[tokio::test]
async fn a_call_waits_for_approval_with_no_instance_and_no_step_is_paid_for_twice() {
    let lookup = ClientTool::new("look_up", "Looks up.", json!({"type": "object"}));
    let steps = [Answer::call("look_up", json!({})), exec("echo x >> runs"), Answer::text("Ran.")];
    let mut test = env_of(NEW, Steps::new().on("go", steps)).await;
    let agent = fx().tools([ToolGroup::Shell]).client_tool(lookup).approval("exec", Approval::Ask);
    let mut session = test.session(agent).await;
    session.send("go fx-compact").await.unwrap();
    for (on, answer) in
        [("client", Reply::output("é".repeat(40_000))), ("approval", Reply::approve())]
    {
        let waiting = event(&session, json!({"type": "tool.waiting", "on": on})).await;
        session = test.restart(&session).await;
        assert_eq!(session.wait().await.unwrap().status, Status::Waiting);
        assert_eq!((test.outboard.stats().live_sessions, states(&session).await.len()), (0, 0));
        session.answer(waiting["call"].as_str().unwrap(), answer).await.unwrap();
    }
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    assert_eq!((read(&session, "runs").await.as_str(), test.model.request_count()), ("x\n", 4));
    test.finish().await;
}

#[tokio::test]
async fn subagents_are_fx_too_and_work_at_once_in_the_parents_sandbox() {
    let both = Answer::call("subagent", json!({"task": "red"}))
        .and_call("subagent", json!({"task": "blue"}))
        .and_call("subagent", json!({"task": "fx-trap"}));
    let steps = Steps::new()
        .on("paint", [both, Answer::text("Painted.")])
        .on("red", [exec(&held("red")), Answer::text("did red")])
        .on("blue", [exec(&held("blue")), Answer::text("did blue")]);
    let mut test = env_of(NEW, steps).await;
    let session = test.session(fx().tools([ToolGroup::Shell, ToolGroup::Subagents])).await;
    session.send("paint").await.unwrap();
    until_held(&session, "red").await;
    until_held(&session, "blue").await;
    let session = test.restart(&session).await;
    let_go(&session, "red").await;
    let_go(&session, "blue").await;
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    let last = test.model.last_request();
    let reports: Vec<_> = last.latest_results().iter().map(|it| it.output.as_str()).collect();
    assert!(reports[..2] == ["did red", "did blue"] && reports[2].contains("fx module trapped"));
    assert_eq!(read(&session, "red.runs").await + &read(&session, "blue.runs").await, "x\nx\n");
    test.finish().await;
}

#[tokio::test]
async fn instructions_and_exits_reach_the_model_and_outlast_a_summary_by_fx() {
    let spawn = Answer::call("spawn", json!({"command": "exit 5"}));
    let steps = Steps::new()
        .on("fx-summarise", [Answer::text("The gist.")])
        .on("start", [spawn, Answer::reasoning("Hm.").and_text("Started.")]);
    let test = env_of(NEW, steps).await;
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("AGENTS.md"), "Indent with tabs.").unwrap();
    let sandbox = outboard::sandbox::SandboxConfig::default().dir(dir.path());
    let session = test.session(fx().tools([ToolGroup::Processes]).sandbox(sandbox)).await;
    ask(&session, "start").await;
    event(&session, json!({"type": "process.exited"})).await;
    ask(&session, "well?").await;
    assert!(test.model.last_request().mentions("exited with code 5"));

    let before = session.info().await.unwrap().usage.output_tokens;
    assert_eq!(ask(&session, "fx-compact").await, "Done.");
    let last = test.model.last_request();
    assert!(last.mentions("Indent with tabs.") && last.mentions("The gist."));
    assert!(!last.mentions("Started.") && !last.mentions("web_search"));
    let shown = all(&session, "agent.message").await;
    assert!(shown.iter().all(|message| message["text"] != "The gist."));
    let step = shown.last().unwrap()["usage"]["output_tokens"].as_u64().unwrap();
    assert!(session.info().await.unwrap().usage.output_tokens > before + step);
    test.finish().await;
}

#[tokio::test]
async fn reasoning_is_left_out_once_fx_changes_what_it_was_signed_over() {
    let think = |_: &_| Answer::reasoning("Hm.").and_text("Noted.");
    let test = env_of(OLD, think).await;
    let session = test.session(chat()).await;
    for (text, replies, with_reasoning) in
        [("a", 0, 0), ("b", 1, 1), ("fx-trim", 1, 0), ("d", 2, 1)]
    {
        ask(&session, text).await;
        let last = test.model.last_request();
        assert_eq!((last.replies(), last.reasoning().len()), (replies, with_reasoning), "{text}");
    }
    test.finish().await;
}

#[tokio::test]
async fn only_calls_that_the_model_made_and_fx_asked_for_run_and_limits_hold() {
    let again = |_: &_| Answer::call("exec", json!({"command": "true"}));
    let test = env_of(NEW, again).await;
    let limits = Limits::default().steps_per_turn(3);
    let session = test.session(fx().tools([ToolGroup::Shell]).limits(limits)).await;
    assert!(failure(&session, "fx-skip").await.starts_with("step_limit"));
    assert_eq!((test.model.request_count(), all(&session, "tool.started").await.len()), (3, 0));
    test.finish().await;

    let test = env_of(NEW, Steps::new()).await;
    let session = test.session(fx().limits(Limits::default().usd_per_session(1.0))).await;
    ask(&session, "fx-forge").await;
    let spent = session.info().await.unwrap().usage.cost_usd.unwrap();
    let little_left = Limits::default().usd_per_session(spent + 1e-6);
    session.update(outboard::SessionUpdate::default().limits(little_left)).await.unwrap();
    assert!(failure(&session, "fx-compact").await.starts_with("cost_limit"));
    assert_eq!((test.model.request_count(), states(&session).await.len()), (1, 0));
    test.finish().await;

    let test = env_of(NEW, Answer::text("never").stall(outboard_testkit::Point::Midway)).await;
    let session = test.session(fx().limits(Limits::default().seconds_per_turn(1))).await;
    assert!(failure(&session, "hello").await.starts_with("time_limit"));
    test.finish().await;
}

#[tokio::test]
async fn a_model_that_sends_only_broken_arguments_is_stopped_and_can_be_changed() {
    let test = env_of(NEW, |asked: &Conversation| match asked.asks("again") {
        true => Answer::text("Better."),
        false => Answer::raw_call("exec", r#"{"command": "#),
    });
    let test = test.await;
    let session = test.session(fx().tools([ToolGroup::Shell])).await;
    assert!(failure(&session, "go").await.starts_with("invalid_tool_calls"));
    assert_eq!(ask(&session, Message::new("again").model(Api::Chat.model())).await, "Better.");
    assert_eq!((test.model.last_request().results().len(), test.model.request_count()), (3, 4));
    test.finish().await;
}

#[tokio::test]
async fn a_turn_that_a_restart_cut_off_goes_on_with_its_image() {
    let gate = Gate::new();
    let mut test = env_of(NEW, Answer::text("A square.").hold(Point::Midway, &gate)).await;
    let session = test.session(chat()).await;
    session.send(Message::new("").image(png(8, 8))).await.unwrap();
    gate.reached().await;
    let session = test.restart(&session).await;
    gate.open();
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    let requests = test.model.requests();
    assert_eq!((requests[1].json(), requests[1].images().len()), (requests[0].json(), 1));
    test.finish().await;
}

#[tokio::test]
async fn the_model_is_told_of_calls_that_a_trap_made_fx_forget() {
    let steps = Steps::new().on("fx-late", [Answer::call("process_list", json!({}))]);
    let test = env_of(NEW, steps).await;
    let session = test.session(fx().tools([ToolGroup::Processes])).await;
    assert!(failure(&session, "fx-late").await.starts_with("harness_failed"));
    ask(&session, "again").await;
    let last = test.model.last_request();
    assert!(last.calls().is_empty() && last.mentions("The latest:\nprocess_list {}"));
    test.finish().await;
}

#[tokio::test]
async fn half_a_reply_is_no_answer_and_half_a_summary_replaces_nothing() {
    let steps = Steps::new()
        .on("fx-summarise", [Answer::text("The gi").length()])
        .on("start", [Answer::text("It is").length()]);
    let test = env_of(NEW, steps).await;
    let session = test.session(chat()).await;
    assert!(failure(&session, "start").await.starts_with("output_limit"));
    assert!(failure(&session, "fx-compact").await.starts_with("harness_failed"));
    ask(&session, "again").await;
    assert_eq!(test.model.last_request().assistant_texts(), ["It is"]);
    test.finish().await;
}

#[tokio::test]
async fn a_module_that_breaks_fails_that_turn_alone() {
    let test = env_of(NEW, Steps::new()).await;
    let session = test.session(chat()).await;
    ask(&session, "before").await;
    for (cue, cause) in [
        ("fx-trap", "out of cheese"),
        ("fx-grow", "more than 256 MiB"),
        ("fx-exit", "with code 3"),
        ("fx-mute", "without the model's answer (end_turn: No home folder.)"),
    ] {
        let error = failure(&session, cue).await;
        assert!(error.starts_with("harness_failed") && error.contains(cause), "{error}");
    }
    ask(&session, "after").await;
    assert!(test.model.last_request().mentions("before"));
    assert_eq!(all(&session, "agent.message").await.len(), 2);
    test.finish().await;
}

#[tokio::test]
async fn a_conversation_that_does_not_fit_ends_its_turn_and_not_the_session() {
    let model = ModelServer::builder().context_window(3000).start(Steps::new()).await;
    let test = TestEnv::with(model, OLD).await;
    let session = test.session(chat()).await;
    ask(&session, "before").await;
    assert!(failure(&session, &"word ".repeat(4000)).await.starts_with("context_overflow"));
    assert_eq!(ask(&session, "after").await, "Done.");
    test.outboard.shut_down().await;
}

#[tokio::test]
async fn a_missing_module_is_refused_and_a_faulty_one_fails_turns_until_it_is_mended() {
    let test = TestEnv::new(Steps::new()).await;
    let path = test.data().join("fx-core.wasm");
    let builder = Outboard::builder(test.data()).variables(test.model.env()).fx_module(&path);
    let outboard = builder.open().await.unwrap();
    for outboard in [&test.outboard, &outboard] {
        let error = outboard.session(fx()).await.unwrap_err();
        assert!(error.code() == "harness_missing" && error.to_string().contains("libfx"));
    }
    std::fs::write(&path, "<html>").unwrap();
    let session = outboard.session(chat()).await.unwrap();
    assert!(failure(&session, "one").await.contains("fx-core.wasm is not WebAssembly"));
    std::fs::copy(FxStandIn::New.path(), &path).unwrap();
    ask(&session, "two").await;
    outboard.close().await;

    let older =
        OLD(Outboard::builder(test.data()).variables(test.model.env())).open().await.unwrap();
    let session = older.get_session(session.id()).await.unwrap();
    assert!(failure(&session, "three").await.contains("another generation"));
    older.close().await;
    test.finish().await;
}

#[tokio::test]
async fn what_a_generation_cannot_honour_is_refused() {
    let tool = |name: String| ClientTool::new(name, "A tool.", json!({"type": "object"}));
    let many = (0..65).fold(chat(), |agent, index| agent.client_tool(tool(format!("t{index}"))));
    for (module, agent, words) in [
        (OLD, fx().tools([ToolGroup::Shell]), "older generation"),
        (OLD, fx().client_tool(tool("mine".into())), "such as `mine`"),
        (OLD, fx().approval("*", Approval::Ask), "`approval`"),
        (NEW, many, "limit is 64"),
        (NEW, fx().instructions("x".repeat(65_536)), "`instructions`"),
    ] {
        let test = env_of(module, Steps::new()).await;
        let error = test.outboard.session(agent).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        test.finish().await;
    }
    let test = env_of(OLD, Steps::new()).await;
    let session = test.session(fx()).await;
    assert_eq!(session.agent().await.unwrap().tools, Some(Vec::new()));
    assert_eq!(session.compact().await.unwrap_err().code(), "unsupported");
    test.finish().await;
}

#[tokio::test]
async fn a_late_turn_adds_no_more_to_the_journal_than_an_early_one() {
    for module in [OLD, NEW] {
        let test = env_of(module, Steps::new()).await;
        let session = test.session(chat()).await;
        for turn in 0..8 {
            ask(&session, format!("{turn} {}", format!("word{turn:02} ").repeat(30))).await;
        }
        let store = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
        let bytes = |turn: u32| -> u32 {
            let query = "SELECT sum(length(body)) FROM entries WHERE body ->> 'turn' = ?1";
            store.query_row(query, [turn], |row| row.get(0)).unwrap()
        };
        assert!(bytes(8) < bytes(2) + 200, "{} and {}", bytes(2), bytes(8));
        test.finish().await;
    }
}

#[tokio::test]
async fn loading_starts_after_what_fx_has_forgotten_and_the_model_sees_no_change() {
    let look = [Answer::reasoning("Hm.").and_call("process_list", json!({})), Answer::text("No.")];
    let steps = Steps::new().on("fx-summarise", [Answer::text("The gist.")]).on("look", look);
    let mut test = env_of(NEW, steps).await;
    let mut session = test.session(fx().tools([ToolGroup::Processes])).await;
    let store = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    for round in 0..2 {
        ask(&session, format!("look {}", "stale ".repeat(1800))).await;
        ask(&session, "look fx-compact").await;
        let rewrites = test.model.rewrites().len();
        ask(&session, "look again").await;
        session = test.restart(&session).await;
        ask(&session, "look once more").await;

        let last = test.model.last_request();
        assert!(last.mentions("Today is") && last.mentions("The gist."), "{round}");
        assert_eq!((last.reasoning().len(), test.model.rewrites().len()), (3, rewrites));
        let query = "SELECT group_concat(body) FROM entries, sessions \
            WHERE position & 0xffffffff >= snapshot";
        let loaded: String = store.query_row(query, [], |row| row.get(0)).unwrap();
        assert!(loaded.contains("look again") && !loaded.contains("stale stale"));
    }
    test.finish().await;
}
