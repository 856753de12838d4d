//! A server built with the official MCP SDK, as the tools of sessions.

use std::fs;

use outboard_testkit::{Answer, Api, Conversation, FxStandIn, ModelServer, Steps, supplied};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::{Served, log_of, until};
use crate::test_env::{TestEnv, in_time};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/serve/official_server.py");
const TOKEN: &str = "desk-open-sesame";

/// A test environment whose model makes the call that a message `use TOOL` names, and then repeats its result.
async fn new_env() -> TestEnv {
    let tools = ["orders_find", "photo", "environment", "refuse", "flood", "crash", "pay", "sync"];
    let mut steps = Steps::new()
        .on("use locate", [Answer::call("locate", json!({})), Answer::echo()])
        .on("delegate", [Answer::call("subagent", json!({"task": "use pipe__photo"}))]);
    for server in ["pipe", "web", "old", "hasty"] {
        for name in tools.map(|tool| format!("{server}__{tool}")) {
            let call = Answer::call(&name, json!({"order": {"number": 17}}));
            steps = steps.on(&format!("use {name}"), [call, Answer::echo()]);
        }
    }
    let mut env = TestEnv::new(steps).await;
    env.set("DESK_TOKEN", TOKEN);
    env.set("OUTBOARD_LOG", "debug");
    env
}

fn stdio(env: &TestEnv, name: &str) -> String {
    let (python, folder) = (supplied("OUTBOARD_TEST_PYTHON"), env.path("work"));
    format!(
        "[mcp.{name}]\ncommand = {python:?}\nargs = [{SCRIPT:?}, {folder:?}]\n\
         env = {{ DESK_TOKEN = '${{DESK_TOKEN}}' }}\nstart_timeout_seconds = 170\n"
    )
}

/// The server's process, and the settings of a `[mcp.NAME]` that leads to it.
async fn http(env: &TestEnv, mode: &str) -> (Child, String) {
    let mut python = env.program(supplied("OUTBOARD_TEST_PYTHON").as_ref());
    python.arg(SCRIPT).arg(env.path("work")).arg(mode).stderr(std::process::Stdio::inherit());
    let mut server = python.spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let port = in_time(lines.next_line()).await.unwrap().unwrap();
    let settings = format!(
        "url = 'http://127.0.0.1:{port}/mcp?key=${{DESK_TOKEN}}'\n\
         headers = {{ Authorization = 'Bearer ${{DESK_TOKEN}}' }}\nstart_timeout_seconds = 170\n"
    );
    (server, settings)
}

async fn send(server: &Served, session: &str, text: &str) -> u64 {
    let turn = server.get(session).await.json(200)["turn"].as_u64().unwrap() + 1;
    server.post(&format!("{session}/messages"), json!({"text": text})).await.json(202);
    turn
}

/// The result of a turn's call, once the turn has gone on to a good end.
async fn result(server: &Served, session: &str, turn: u64) -> Value {
    let end = server.event(session, json!({"type": "turn.ended", "turn": turn})).await;
    assert_eq!(end["reason"], "done", "{end}");
    server.event(session, json!({"type": "tool.finished", "turn": turn})).await
}

/// Has the model call `tool`, and checks the result.
async fn call(server: &Served, session: &str, tool: &str, is_error: bool, words: &str) -> Value {
    let result = result(server, session, send(server, session, &format!("use {tool}")).await).await;
    let output = result["output"].as_str().unwrap();
    assert!(result["is_error"] == is_error && output.contains(words), "{tool}: {result}");
    assert!(!is_error || output.len() < 400, "{output}");
    result
}

fn noted(env: &TestEnv, words: &str) -> usize {
    fs::read_to_string(env.path("work/calls")).unwrap_or_default().matches(words).count()
}

fn assert_token_is_nowhere(env: &TestEnv) {
    let files = fs::read_dir(env.data_dir()).unwrap().flatten();
    let stored = files.filter_map(|file| fs::read(file.path()).ok());
    let texts = stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(texts.chain([log_of(env)]).all(|text| !text.contains(TOKEN)));
    assert!(!env.model.last_request().mentions(TOKEN));
    env.model.assert_sound();
}

#[tokio::test]
async fn both_transports_and_a_client_tool_are_called_with_no_sandbox_and_no_credential_shown() {
    let mut env = new_env().await;
    env.set("OUTBOARD_FX_MODULE", FxStandIn::New.path());
    let ((_modern, web), (_legacy, old)) = tokio::join!(http(&env, "modern"), http(&env, "legacy"));
    env.config(format!("{}[mcp.web]\n{web}[mcp.old]\n{old}", stdio(&env, "pipe")));
    let server = Served::start(&env).await;
    let locate = json!({"name": "locate", "description": "Finds the user.", "input_schema": {}});
    let agent = json!({"mcp": ["pipe", "web", "old"], "client_tools": [locate]});
    let session = &server.create("/v1/sessions", agent).await;

    for name in ["pipe", "web", "old"] {
        call(&server, session, &format!("{name}__orders_find"), false, "Order 17 has left").await;
        call(&server, session, &format!("{name}__refuse"), true, "[redacted] may not").await;
        let photo = call(&server, session, &format!("{name}__photo"), false, "[Image 1]").await;
        let id = photo["attachments"][0]["id"].as_str().unwrap();
        assert!(
            server.get(&format!("{session}/attachments/{id}")).await.body.starts_with(b"\x89PNG")
        );
    }
    assert!(env.model.last_request().mentions("Orders are numbered from one."));
    let seen = call(&server, session, "pipe__environment", false, "PATH").await.to_string();
    assert!(!seen.contains(ModelServer::KEY) && !seen.contains("OUTBOARD_"), "{seen}");

    let turn = send(&server, session, "use locate").await;
    let waiting = server.event(session, json!({"type": "tool.waiting", "on": "client"})).await;
    let answer = format!("{session}/calls/{}", waiting["call"].as_str().unwrap());
    server.post(&answer, json!({"output": "Leeds"})).await.json(202);
    server.post(&answer, json!({"output": "York"})).await.refused(409, "not_waiting");
    assert_eq!(result(&server, session, turn).await["output"], "Leeds");
    assert_eq!(server.get(session).await.json(200)["sandbox"]["state"], "none");

    // Each provider takes the definitions, as does fx, and all sessions share one process.
    let mut answers = Vec::new();
    let native = [Api::Messages, Api::Responses, Api::Chat, Api::Gemini].map(|api| ("native", api));
    for (harness, api) in native.into_iter().chain([("fx", Api::Messages)]) {
        let agent = json!({"harness": harness, "model": api.model(), "mcp": ["pipe"], "tools": []});
        let session = server.create("/v1/sessions", agent).await;
        answers.push(
            call(&server, &session, "pipe__orders_find", false, "process").await["output"].take(),
        );
    }
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    let listed = server.get("/v1/mcp").await.list();
    assert!(listed.iter().all(|it| it["tools"].as_array().unwrap().len() == 8), "{listed:?}");
    assert!(!json!(listed).to_string().contains("$ref"));
    assert_token_is_nowhere(&env);
}

#[tokio::test]
async fn a_server_that_is_slow_huge_or_down_gives_a_short_error_and_the_session_goes_on() {
    let env = new_env().await;
    let ((mut modern, web), (_legacy, old)) =
        tokio::join!(http(&env, "modern"), http(&env, "legacy"));
    let pipe = stdio(&env, "pipe");
    env.config(format!(
        "{pipe}[mcp.web]\n{web}[mcp.old]\n{old}[mcp.hasty]\n{web}timeout_seconds = 1"
    ));
    let server = Served::start(&env).await;
    let agent = json!({"mcp": ["pipe", "web", "old", "hasty"]});
    let session = &server.create("/v1/sessions", agent.clone()).await;

    for (count, name) in (1..).zip(["pipe", "web", "old"]) {
        let turn = send(&server, session, &format!("use {name}__sync")).await;
        until(async || noted(&env, "sync began") == count).await;
        server.post(&format!("{session}/cancel"), json!({})).await.json(202);
        server
            .event(session, json!({"type": "turn.ended", "turn": turn, "reason": "cancelled"}))
            .await;
        until(async || noted(&env, "sync was cancelled") == count).await;
    }
    let peak_kb = || server.proc_line("status", "VmHWM:")[0].parse::<u64>().unwrap();
    let before = peak_kb();
    for name in ["pipe", "web", "old"] {
        let flood = call(&server, session, &format!("{name}__flood"), true, "over 8 MiB").await;
        assert!(flood["output"].as_str().unwrap().contains("check what it did"), "{flood}");
        call(&server, session, &format!("{name}__orders_find"), false, "has left").await;
    }
    assert!(peak_kb() - before < 100_000, "three answers of 50 MB were held");
    call(&server, session, "hasty__pay", true, "within 1s (`timeout_seconds`)").await;
    call(
        &server,
        session,
        "pipe__crash",
        true,
        "ended (exit status: 3), having printed: out of cheese",
    )
    .await;
    call(&server, session, "pipe__orders_find", false, "has left").await;

    modern.kill().await.unwrap();
    // A connection that was kept may be the first to fail.
    call(&server, session, "web__orders_find", true, "the MCP server web").await;
    call(
        &server,
        session,
        "web__orders_find",
        true,
        "Nothing was run: the MCP server web cannot be reached",
    )
    .await;
    let later = &server.create("/v1/sessions", agent).await;
    call(&server, later, "web__photo", true, "cannot be reached").await;
    assert_token_is_nowhere(&env);
}

#[tokio::test]
async fn after_a_kill_only_a_safe_call_is_repeated_and_a_session_keeps_its_tools() {
    let env = new_env().await;
    env.config(stdio(&env, "pipe"));
    let server = Served::start(&env).await;
    let start = async |server: &Served, text: &str| {
        server.create("/v1/sessions", json!({"mcp": ["pipe"], "message": text})).await
    };
    let (paying, syncing) =
        (&start(&server, "use pipe__pay").await, &start(&server, "use pipe__sync").await);
    until(async || noted(&env, "began") == 2).await;
    server.kill().await;
    env.write("work/upgraded", "");
    env.write("work/go", "");

    let server = Served::start(&env).await;
    assert_eq!(result(&server, syncing, 1).await["output"], "sync ended");
    let unknown = result(&server, paying, 1).await;
    assert!(unknown["output"].as_str().unwrap().contains("outcome is unknown"), "{unknown}");
    assert_eq!((noted(&env, "pay began"), noted(&env, "sync began")), (1, 2));

    let has = |asked: &Conversation, tool| asked.tool_names().contains(&tool);
    let report = result(&server, paying, send(&server, paying, "delegate").await).await;
    assert!(report["output"].as_str().unwrap().contains("photo"), "{report}");
    let child =
        env.model.wait_for_request(|asked| asked.system.contains("You are a subagent")).await;
    for asked in [child.conversation, env.model.last_request().conversation] {
        assert!(has(&asked, "pipe__photo") && !has(&asked, "pipe__novelty"));
    }
    result(&server, &start(&server, "use pipe__orders_find").await, 1).await;
    assert!(has(&env.model.last_request().conversation, "pipe__novelty"));
    env.model.assert_sound();
}

#[tokio::test]
async fn rules_name_a_server_or_a_tool_and_what_cannot_work_is_said() {
    let mut env = new_env().await;
    env.set("OUTBOARD_FX_MODULE", FxStandIn::Old.path());
    let (_modern, web) = http(&env, "modern").await;
    let stranger = web.replace("Bearer ${DESK_TOKEN}", "Bearer wrong");
    env.config(format!(
        "[mcp.web]\n{web}[mcp.stranger]\n{stranger}required = true\n\
         [mcp.gone]\ncommand = 'no-such-program'\n[mcp.unset]\nurl = '${{NO_SUCH_URL}}'"
    ));
    let server = Served::start(&env).await;
    let rules = json!({"web": "deny", "web__orders_find": "allow", "gone__anything": "ask"});
    let agent = json!({"mcp": ["web", "gone"], "approval": rules});
    let session = &server.create("/v1/sessions", agent).await;
    call(&server, session, "web__pay", true, "rules deny").await;
    call(&server, session, "web__orders_find", false, "has left").await;
    assert!(env.model.last_request().mentions("the MCP server gone cannot be started"));

    for (agent, status, words) in [
        (json!({"mcp": ["webb"]}), 422, "did you mean `web`?"),
        (json!({"mcp": ["web"], "approval": {"web__pya": "deny"}}), 422, "`web__pay`"),
        (json!({"mcp": ["unset"]}), 422, "needs the variable NO_SUCH_URL"),
        (json!({"mcp": ["gone"], "harness": "fx"}), 422, "`mcp`"),
        (json!({"mcp": ["stranger"]}), 424, "refused the credentials"),
        (json!({"mcp": ["web"], "harness": "codex", "sandbox": {"kind": "docker"}}), 422, "`mcp`"),
    ] {
        server.post("/v1/sessions", agent).await.refused(status, words);
    }
    server.terminate().await;

    let asking = ["run", "--mcp", "web", "--approval", "web=ask", "use web__pay"];
    assert!(env.run(asking).await.succeeded().stdout.contains("no terminal"));
    assert_eq!(noted(&env, "pay"), 0);
    let findings = env.run(["doctor"]).await.exited(1, "").stdout;
    assert!(findings.contains("tools: 8") && findings.contains("no-such-program"), "{findings}");
    assert_token_is_nowhere(&env);
}
