//! The real Claude Code and Codex, in sandboxes with no network.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use outboard::sandbox::{Network, SandboxConfig, State};
use outboard::{Agent, Approval, Harness, Limits, Message, Session, SessionUpdate, WhenBusy};
use outboard_testkit::{Account, Answer, Api, ModelServer, Point, Steps, Usage, supplied};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::secrets::{KEY, TOKEN, assert_unseen};
use crate::test_env::*;

const CLAUDE: Harness = Harness::ClaudeCode;

fn modules() -> String {
    supplied("OUTBOARD_TEST_HARNESSES")
}

async fn test(steps: Steps) -> TestEnv {
    TestEnv::with(ModelServer::start(steps).await, |builder| {
        builder.variables([("PATH", format!("{}/.bin", modules()))])
    })
    .await
}

fn agent_in(harness: Harness, sandbox: SandboxConfig) -> Agent {
    let model = if harness == Harness::Codex { "openai/gpt-5.5" } else { Api::Messages.model() };
    Agent::new(model).harness(harness).sandbox(sandbox.network(Network::None))
}

fn local(harness: Harness) -> Agent {
    agent_in(harness, SandboxConfig::local())
}

/// An agent whose `claude` is this script. The real one is under `/modules`.
fn scripted(script: &str) -> (Agent, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("claude");
    std::fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
    for path in [folder.path(), &file] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let sandbox = SandboxConfig::local().mount(folder.path(), "/harness/bin");
    (agent_in(CLAUDE, sandbox.mount(modules(), "/modules")), folder)
}

#[tokio::test]
async fn the_gateway_retries_for_as_long_as_the_limit_says() {
    for harness in [CLAUDE, Harness::Codex] {
        let busy = Answer::status(429).header("retry-after-ms", 1);
        let steps = Steps::new()
            .on("cue-busy", [Answer::text("at last").after(vec![busy; 3])])
            .on("cue-quota", [Answer::status(429).header("retry-after", 3600)]);
        let test = test(steps).await;
        let session = test.session(local(harness)).await;
        assert_eq!(soon(session.ask("cue-busy")).await.unwrap(), "at last");
        assert_eq!(all(&session, "model.retrying").await.len(), 3);
        let error = soon(session.ask("cue-quota")).await.unwrap_err();
        assert!(error.to_string().contains("a wait of 3600 seconds"), "{error}");
        test.finish().await;
    }
}

fn shell(harness: Harness, command: &str) -> Answer {
    match harness {
        Harness::Native => exec(command),
        Harness::Codex => {
            Answer::call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000}))
        }
        _ => Answer::call("Bash", json!({"command": command})),
    }
}

async fn sh(session: &Session, command: &str) {
    soon(session.sandbox().await.unwrap().exec(command)).await.unwrap().check().unwrap();
}

/// Like `until_held`, but a turn that ends first shows why.
async fn until_running(session: &Session, name: &str, turn: u32) {
    let running = async {
        until_held(session, name).await;
        event(session, json!({"type": "tool.started", "turn": turn})).await
    };
    tokio::select! {
        _ = running => {}
        _ = turn_end(session, turn) => panic!("{:#}", json!(history(session).await)),
    }
}

async fn field(session: &Session, kind: &str, name: &str) -> Vec<Value> {
    all(session, kind).await.iter().map(|event| event[name].clone()).collect()
}

/// A shell call with a steer, a cancel, a backend restart, and a sleep before a follow-up.
async fn scenario(agent: Agent) {
    let harness = agent.harness.unwrap();
    let run = |command: String| shell(harness, &command);
    let steps = Steps::new()
        .on("cue-shell", [run(held("a") + "; echo plum$((6*7))")])
        .on("cue-steer", [Answer::text("steered")])
        .on("cue-cancel", [run(format!("echo $$ > b.pid; {}", held("b")))])
        .on("cue-restart", [run(held("c") + "; echo fig; touch c.done"), Answer::text("caught up")])
        .on("cue-queued", [Answer::text("queued")])
        .on("cue-memory", [Answer::text("remembered")]);
    let mut test = test(steps).await;
    let session = test.session(agent.instructions("Mind the gap.")).await;

    session.send("cue-shell").await.unwrap();
    until_running(&session, "a", 1).await;
    session.send("cue-steer").await.unwrap();
    let_go(&session, "a").await;
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    event(&session, json!({"type": "agent.message", "turn": 1, "text": "steered"})).await;

    session.send("cue-cancel").await.unwrap();
    until_running(&session, "b", 2).await;
    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 2).await["reason"], "cancelled");
    sh(&session, "while kill -0 $(cat b.pid); do sleep 0.02; done").await;

    session.send("cue-restart").await.unwrap();
    until_running(&session, "c", 3).await;
    session.send(Message::new("cue-queued").when_busy(WhenBusy::Queue)).await.unwrap();
    test.outboard.close().await;
    test.outboard = test.second().await;
    let session = test.outboard.get_session(session.id()).await.unwrap();
    let_go(&session, "c").await;
    sh(&session, "until [ -e c.done ]; do sleep 0.02; done").await;
    session.resume().await.unwrap();
    assert_eq!(turn_end(&session, 4).await["reason"], "done");
    assert_eq!(read(&session, "c.runs").await, "x\n");

    session.sandbox().await.unwrap().sleep().await.unwrap();
    assert_eq!(soon(session.ask("cue-memory")).await.unwrap(), "remembered");
    let last = test.model.last_request();
    assert!(last.mentions("plum42") && last.mentions("caught up"));
    assert!(last.json().to_string().contains("Mind the gap."));

    let cues =
        ["shell", "steer", "cancel", "restart", "queued", "memory"].map(|it| format!("cue-{it}"));
    assert_eq!(field(&session, "user.message", "text").await, cues);
    for cue in cues {
        assert_eq!(last.user_texts().iter().filter(|text| text.contains(&cue)).count(), 1, "{cue}");
    }
    let replies = field(&session, "agent.message", "text").await;
    assert_eq!(replies[replies.len() - 3..], ["caught up", "queued", "remembered"]);
    let outputs = outputs(&session).await;
    assert!(
        outputs.len() == 3 && outputs[0].contains("plum42") && outputs[2].contains("fig"),
        "{outputs:?}"
    );
    assert_eq!(
        field(&session, "tool.started", "call").await,
        field(&session, "tool.finished", "call").await
    );
    let types: BTreeSet<_> =
        history(&session).await.iter().map(|it| json!(it)["type"].to_string()).collect();
    let expected = "agent.message sandbox.state session.created tool.finished tool.started turn.ended \
                    turn.started user.message";
    assert_eq!(types, expected.split(' ').map(|name| format!("{name:?}")).collect());
    let shown = field(&session, "agent.message", "usage").await;
    let shown: u64 = shown.iter().map(|usage| usage["output_tokens"].as_u64().unwrap()).sum();
    assert!(shown > 0 && shown <= session.info().await.unwrap().usage.output_tokens);
    let database = rusqlite::Connection::open(test.data().join("outboard.db")).unwrap();
    let start: i64 =
        database.query_row("SELECT snapshot FROM sessions", [], |row| row.get(0)).unwrap();
    assert_eq!(start > 1, harness != Harness::Native, "loading starts at record {start}");
    session.delete().await.unwrap();
    test.finish().await;
}

#[tokio::test]
async fn the_native_harness_steers_cancels_recovers_and_remembers() {
    scenario(local(Harness::Native)).await;
}

#[tokio::test]
async fn claude_code_steers_cancels_recovers_and_remembers() {
    scenario(local(CLAUDE)).await;
}

#[tokio::test]
async fn codex_steers_cancels_recovers_and_remembers() {
    scenario(local(Harness::Codex)).await;
}

#[tokio::test]
async fn a_message_changes_the_model_and_the_effort_and_the_conversation_stays() {
    let test = test(Steps::new()).await;
    for (harness, model) in
        [(CLAUDE, "anthropic/claude-opus-5-6"), (Harness::Codex, "openai/gpt-5.4")]
    {
        let session = test.session(local(harness)).await;
        soon(session.ask("cue-first")).await.unwrap();
        soon(session.ask("/clear")).await.unwrap();
        assert!(test.model.last_request().asks("/clear"), "a message is text, never a command");
        let message = Message::new("again").model(model).effort(outboard::Effort::Low);
        soon(session.ask(message)).await.unwrap();
        let last = test.model.last_request();
        assert!(model.ends_with(&last.model) && last.mentions("cue-first"));
        assert_eq!(last.effort.as_deref(), Some("low"));
    }
    test.finish().await;
}

#[tokio::test]
async fn a_session_goes_on_when_a_full_disk_has_damaged_the_harnesss_record_of_it() {
    let test = test(Steps::new()).await;
    for harness in [CLAUDE, Harness::Codex] {
        let session = test.session(local(harness)).await;
        soon(session.ask("cue-first")).await.unwrap();
        let lost_start = "sed -i '1,/\"role\":\"user\".*cue-first/d'";
        for damage in ["truncate -s -20", lost_start, "truncate -s 0", "truncate -s 8192"] {
            // It writes a moment after the fact.
            sh(&session, "until grep -rqs --include='*.jsonl' Done ~; do sleep 0.02; done").await;
            session.sandbox().await.unwrap().sleep().await.unwrap();
            sh(&session, &format!("find ~ -name '*.jsonl' -exec {damage} {{}} +")).await;
            assert_eq!(soon(session.ask("again")).await.unwrap(), "Done.", "{damage}");
            if damage.ends_with("-20") {
                let sent = test.model.last_request().json().to_string();
                assert!(sent.contains("cue-first"), "a torn end cost {harness:?} its conversation");
            }
        }
    }
    test.finish().await;
}

#[tokio::test]
async fn codex_starts_although_it_was_killed_while_it_made_its_index() {
    let test = test(Steps::new()).await;
    let session = test.session(local(Harness::Codex)).await;
    soon(session.ask("first")).await.unwrap();
    session.sandbox().await.unwrap().sleep().await.unwrap();
    let lock = "import sqlite3, sys, time; index = sqlite3.connect(sys.argv[1]); \
        index.execute('UPDATE backfill_state SET status = ?, updated_at = ?', \
        ('running', int(time.time()))); index.commit()";
    let as_if_killed =
        format!("cd ~/.codex && rm -r sessions && python3 -c \"{lock}\" state_*.sqlite");
    sh(&session, &as_if_killed).await;
    assert_eq!(soon(session.ask("again")).await.unwrap(), "Done.");
    test.finish().await;
}

#[tokio::test]
async fn the_gateway_serves_one_model_without_web_tools_and_holds_it_to_the_limits() {
    let ask = |model: &str, content: Value| {
        let body = json!({"model": model, "max_tokens": 99, "stream": true,
            "tools": [{"type": "web_search_20250305", "name": "web_search"}],
            "mcp_servers": [], "messages": [{"role": "user", "content": content}]});
        format!(
            "curl -s -o /dev/null -w '%{{http_code}} ' -H 'anthropic-version: 2023-06-01' \
             -d '{body}' $GATEWAY/v1/messages;"
        )
    };
    let by_url =
        json!([{"type": "image", "source": {"type": "url", "url": "https://example.invalid/"}}]);
    let command = [
        ask("claude-opus-5-6", json!("direct")),
        ask("claude-sonnet-5-6", by_url),
        ask("claude-sonnet-5-6", json!("direct")),
        "curl -s -o /dev/null -w '%{http_code}' $GATEWAY/v1/models".into(),
    ];
    let expensive = Usage { output: 1_000_000, ..Usage::default() };
    let steps = Steps::new()
        .on("cue-gateway", [shell(CLAUDE, &command.concat())])
        .on("cue-spend", [shell(CLAUDE, "true").usage(expensive)]);
    let test = test(steps).await;
    let session = test.session(local(CLAUDE).limits(Limits::default().steps_per_turn(2))).await;

    assert_eq!(soon(session.ask("cue-gateway")).await.unwrap_err().code(), "step_limit");
    assert_eq!(outputs(&session).await, ["400 400 200 404"]);
    assert_eq!(test.model.request_count(), 2);
    assert!(test.model.last_request().tool_names().is_empty());

    let budget = SessionUpdate::default().limits(Limits::default().usd_per_session(1.0));
    session.update(budget).await.unwrap();
    for cue in ["cue-spend", "more"] {
        assert_eq!(soon(session.ask(cue)).await.unwrap_err().code(), "cost_limit");
    }
    assert_eq!(field(&session, "turn.ended", "reason").await, ["limit"; 3]);
    assert_eq!(test.model.request_count(), 3);
    let usage = session.info().await.unwrap().usage;
    assert!((1_000_000..1_001_000).contains(&usage.output_tokens), "{usage:?}");
    test.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_requests_of_a_harness_keep_to_the_budget_and_its_turn_to_the_time_limit() {
    let script = |asked: &outboard_testkit::Conversation| match asked.asks("cue-write") {
        true => Answer::text("much").usage(Usage {
            input: 10,
            output: asked.max_output.unwrap(),
            ..Usage::default()
        }),
        false => shell(CLAUDE, &held("a")),
    };
    let test = TestEnv::with(ModelServer::start(script).await, |builder| {
        builder.variables([("PATH", format!("{}/.bin", modules()))])
    })
    .await;
    let session = test.session(local(CLAUDE).limits(Limits::default().usd_per_session(0.5))).await;
    session.send("cue-hold").await.unwrap();
    until_running(&session, "a", 1).await;
    let (_, model) = Api::Messages.model().split_once('/').unwrap();
    let messages = json!([{"role": "user", "content": "cue-write"}]);
    let body = json!({"model": model, "stream": true, "max_tokens": 15_000, "messages": messages});
    let command = format!(
        "gateway=$(cat /proc/[0-9]*/environ | tr '\\0' '\\n' | sed -n 's/^GATEWAY=//p' | head -1)
         for _ in 1 2 3 4 5 6; do
             curl -s -o /dev/null -H 'anthropic-version: 2023-06-01' -d '{body}' $gateway/v1/messages &
         done; wait"
    );
    sh(&session, &command).await;

    session
        .update(SessionUpdate::default().limits(Limits::default().seconds_per_turn(1)))
        .await
        .unwrap();
    assert_eq!(turn_end(&session, 1).await["error"]["code"], "time_limit");
    let cost = session.info().await.unwrap().usage.cost_usd.unwrap();
    assert!((0.49..=0.5).contains(&cost), "{cost}");
    test.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_harness_whose_prompt_costs_more_than_is_left_sends_nothing() {
    let test = test(Steps::new()).await;
    for harness in [CLAUDE, Harness::Codex] {
        let session =
            test.session(local(harness).limits(Limits::default().usd_per_session(0.005))).await;
        assert_eq!(soon(session.ask("hello")).await.unwrap_err().code(), "cost_limit");
        assert_eq!(turn_end(&session, 1).await["reason"], "limit");
    }
    assert_eq!(test.model.request_count(), 0);
    test.finish().await;
}

#[tokio::test]
async fn a_request_that_is_cut_off_is_paid_for_and_none_reaches_the_accounts_stored_data() {
    let steps = Steps::new()
        .on("cue-midway", [Answer::text("word ".repeat(400)).cut(Point::Midway)])
        .on("cue-silent", [Answer::text("never").stall(Point::BeforeHeaders)]);
    let test = test(steps).await;
    let session = test.session(local(Harness::Codex)).await;
    session.send(format!("cue-silent {}", "long ".repeat(40_000))).await.unwrap();
    test.model.wait_for_requests(1).await;
    let usage = async || session.info().await.unwrap().usage;

    let ask = async |item: Value| {
        let body = json!({"model": "gpt-5.5", "stream": true, "input": [item]});
        let command = format!(
            "gateway=$(cat /proc/[0-9]*/environ | tr '\\0' '\\n' | sed -n 's/^GATEWAY=//p' | head -1)
             curl -s -o /dev/null -w '%{{http_code}}' -d '{body}' $gateway/v1/responses"
        );
        soon(session.sandbox().await.unwrap().exec(command)).await.unwrap().stdout.to_string()
    };
    let file = json!({"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]});
    for stored in [file, json!({"type": "item_reference", "id": "msg_1"})] {
        assert_eq!(ask(stored).await, "400");
    }
    assert_eq!((test.model.request_count(), usage().await.input_tokens), (1, 0));
    ask(json!({"role": "user", "content": "cue-midway"})).await;
    assert_eq!(test.model.last_request().json()["store"], false);

    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "cancelled");
    let usage = usage().await;
    assert!(
        (50_000..100_000).contains(&usage.input_tokens) && usage.output_tokens > 0,
        "{usage:?}"
    );
    assert!(usage.cost_usd.unwrap() > 0.0);
    test.finish().await;
}

#[tokio::test]
async fn the_whole_reply_that_claude_code_asks_for_after_a_broken_stream_is_paid_for() {
    let whole = Answer::text("whole").usage(Usage { output: 7000, ..Usage::default() });
    let broken = Answer::text("half").cut(Point::BeforeContent);
    let test = test(Steps::new().on("cue-work", [whole.after([broken])])).await;
    let session = test.session(local(CLAUDE)).await;
    assert_eq!(soon(session.ask("cue-work")).await.unwrap(), "whole");
    assert_ne!(test.model.last_request().json()["stream"], true);
    assert_eq!(session.info().await.unwrap().usage.output_tokens, 7000);
    test.finish().await;
}

#[tokio::test]
async fn junk_and_failures_of_the_model_are_survived_and_the_sandbox_then_sleeps() {
    let steps = Steps::new()
        .on("cue-flaky", [Answer::text("at last").after([Answer::status(500)])])
        .on("cue-stall", [Answer::text("never").stall(Point::Midway)])
        .on("cue-key", [Answer::status(401)]);
    let test = test(steps).await;
    let junk = r#"printf 'junk\n\377\n[]\n{"type":"novel"}\n{"type":"assistant","message":7}\n{"type":"result"}\n'
        head -c 1200000 /dev/zero; echo; exec /modules/@anthropic-ai/claude-code-linux-*64/claude "$@""#;
    let (mut agent, _folder) = scripted(junk);
    agent.sandbox.as_mut().unwrap().idle_seconds = Some(1);
    let session = test.session(agent).await;

    assert_eq!(
        soon(session.ask(Message::new("cue-flaky").image(png(8, 8)))).await.unwrap(),
        "at last"
    );
    assert_eq!(test.model.last_request().images().len(), 1);
    assert_eq!(all(&session, "model.retrying").await.len(), 1);

    session.send("cue-stall").await.unwrap();
    test.model.wait_for_request(|request| request.mentions("cue-stall")).await;
    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 2).await["reason"], "cancelled");
    test.model.wait_for_hangups(1).await;

    let refused = soon(session.ask("cue-key")).await.unwrap_err();
    assert!(refused.to_string().contains("ANTHROPIC_API_KEY"), "{refused}");
    let mut follower = session.follow(turn_end(&session, 3).await["seq"].as_u64().unwrap());
    assert_eq!(json!(soon(follower.next_event()).await.unwrap())["state"], "asleep");
    assert!(all(&session, "harness.restarted").await.is_empty());
    test.finish().await;
}

#[tokio::test]
async fn a_harness_that_keeps_dying_or_is_missing_fails_the_turn_with_the_cause() {
    let test = test(Steps::new()).await;
    let (agent, _folder) = scripted("echo out of cheese >&2; exit 3");
    let session = test.session(agent).await;
    let error = soon(session.ask("hello")).await.unwrap_err();
    assert!(
        error.code() == "harness_failed" && error.to_string().contains("out of cheese"),
        "{error}"
    );
    assert_eq!(field(&session, "harness.restarted", "wait_ms").await, [250, 1000, 4000]);

    let (agent, _folder) = scripted("exec not-installed");
    let error = soon(test.session(agent).await.ask("hello")).await.unwrap_err();
    assert!(error.code() == "harness_missing" && error.to_string().contains("`image`"), "{error}");
    test.finish().await;

    let bare = TestEnv::new(Steps::new()).await;
    let error = bare.outboard.session(local(Harness::Codex)).await.unwrap_err().to_string();
    assert!(error.contains("npm install --global @openai/codex"), "{error}");
}

#[tokio::test]
async fn a_harness_that_hangs_at_its_start_is_restarted() {
    let hasty = |builder: outboard::Builder| builder.model_timeout(Duration::from_millis(100));
    let test = TestEnv::with(ModelServer::start(Steps::new()).await, hasty).await;
    let (agent, _folder) = scripted("exec sleep 600");
    let session = test.session(agent).await;
    session.send("hello").await.unwrap();
    let restart = event(&session, json!({"type": "harness.restarted"})).await;
    assert!(restart.to_string().contains("did not take its message"), "{restart}");
    session.delete().await.unwrap();
    test.finish().await;
}

#[tokio::test]
async fn what_a_harness_cannot_honour_is_refused() {
    let test = test(Steps::new()).await;
    let tool = outboard::ClientTool::new("pay", "Pays", json!({"type": "object"}));
    for (agent, cause) in [
        (local(CLAUDE).approval("*", Approval::Ask), "`approval`"),
        (local(CLAUDE).tools([]), "`tools`"),
        (local(CLAUDE).client_tool(tool), "`client_tools`"),
        (local(CLAUDE).context_window(9000), "`context_window`"),
        (local(CLAUDE).harness(Harness::Codex), "Responses API"),
        (local(Harness::Codex).harness(CLAUDE), "Messages API"),
        (
            Agent::new(Api::Messages.model()).harness(CLAUDE).sandbox(SandboxConfig::memory()),
            "memory",
        ),
    ] {
        let error = test.outboard.session(agent).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let session = test.session(local(CLAUDE)).await;
    for refused in [
        session.compact().await,
        session.fork().await.map(drop),
        session.update(SessionUpdate::default().approval("*", Approval::Deny)).await,
        session.send(Message::new("hi").model(Api::Gemini.model())).await.map(drop),
    ] {
        assert_eq!(refused.unwrap_err().code(), "unsupported");
    }
    assert_eq!(session.sandbox().await.unwrap().info().await.unwrap().state, State::None);
    test.finish().await;
}

/// Its results are masked, and a call that would write the mask back does not run.
async fn keeps_secrets(harness: Harness) {
    let file = format!("API_KEY={KEY}\n");
    let overwrite = match harness {
        Harness::Codex => shell(harness, "echo 'API_KEY=[redacted]' > .env"),
        _ => Answer::call(
            "Write",
            json!({"file_path": "/workspace/.env", "content": "API_KEY=[redacted]\n"}),
        ),
    };
    let calls = [shell(harness, "cat .env; echo $DEPLOY_TOKEN"), overwrite, Answer::text("done")];
    let test = test(Steps::new().on("cue-look", calls)).await;
    let session =
        test.session(agent_in(harness, SandboxConfig::local().env("DEPLOY_TOKEN", TOKEN))).await;
    session.sandbox().await.unwrap().write_file(".env", file.clone()).await.unwrap();

    assert_eq!(soon(session.ask("cue-look")).await.unwrap(), "done");
    assert!(outputs(&session).await[0].contains("API_KEY=[redacted]"));
    let last = test.model.last_request().json().to_string();
    assert!(last.contains("must not be written in its place"), "{last}");
    assert_eq!(read(&session, ".env").await, file);
    assert_unseen(&test, &session, &[TOKEN, KEY]).await;
    test.finish().await;
}

#[tokio::test]
async fn claude_code_keeps_secrets() {
    keeps_secrets(CLAUDE).await;
}

#[tokio::test]
async fn codex_keeps_secrets() {
    keeps_secrets(Harness::Codex).await;
}

#[tokio::test]
async fn the_gateway_adds_headers_renews_the_key_and_fits_a_request_to_its_provider() {
    let runs = [
        (CLAUDE, Account::SpansWorkspaces, "vertex/claude-opus-5-5"),
        (Harness::Codex, Account::Unverified, "azure/gpt-5.5"),
    ];
    let runs = runs.map(async |(harness, account, name)| {
        let steps = Steps::new().on("look", [shell(harness, "env"), Answer::echo()]);
        let model = ModelServer::builder().account(account).start(steps).await;
        let (data, keys) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let settings = crate::first_requests::stale_key_first(&keys)
            .header("anthropic-workspace-id", "wrkspc_0123456789");
        let variables = [
            ("PATH", format!("{}/.bin", modules())),
            ("GOOGLE_CLOUD_PROJECT", "p".into()),
            ("GOOGLE_VERTEX_BASE_URL", model.url()),
            ("AZURE_OPENAI_ENDPOINT", model.url()),
        ];
        let builder = outboard::Outboard::builder(data.path()).variables(variables);
        let provider = name.split('/').next().unwrap();
        let outboard = builder.provider(provider, settings).open().await.unwrap();
        let sandbox = SandboxConfig::local().network(Network::None);
        let agent = Agent::new(name).harness(harness).sandbox(sandbox);
        let seen = soon(outboard.session(agent).await.unwrap().ask("look")).await.unwrap();
        assert!(seen.contains("PATH=") && !seen.contains("wrkspc_"), "{seen}");
        assert_eq!(
            model.last_request().header("anthropic-workspace-id"),
            Some("wrkspc_0123456789")
        );
        outboard.shut_down().await;
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn an_error_in_a_stream_reaches_the_sandbox_without_the_key() {
    let error = json!({"type": "error", "error": {"message": format!("bad {}", ModelServer::KEY)}});
    let test = TestEnv::new(Answer::empty().body(format!("event: error\ndata: {error}\n\n"))).await;
    let body = r#"{"model":"claude-sonnet-5-6","max_tokens":9,"stream":true,"messages":[{"role":"user","content":"hi"}]}"#;
    let (agent, _folder) = scripted(&format!(
        r#"curl -sS --noproxy '*' -H 'anthropic-version: 2023-06-01' -d '{body}' "$GATEWAY/v1/messages" | rev >/workspace/said"#
    ));
    let session = test.session(agent).await;
    soon(session.ask("hello")).await.unwrap_err();
    // Reversed, so that no later masking can hide a failure.
    let said: String = read(&session, "said").await.chars().rev().collect();
    assert!(said.contains("bad [redacted]"), "{said}");
    test.finish().await;
}
