//! `outboard serve --private`, as a client library starts it.

use std::process::Stdio;
use std::time::Duration;

use outboard_testkit::{Client, Steps};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::test_env::{Exited, TestEnv, exec, in_time};

const WAIT_FOR_GO: &str = "echo began >> log; until [ -e go ]; do sleep 0.05; done; cat log";

struct Private {
    client: Client,
    process: Child,
    stdout: BufReader<ChildStdout>,
}

impl Private {
    async fn start(env: &TestEnv) -> Self {
        Self::spawn(env.command(["serve", "--private"])).await
    }

    async fn spawn(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdout, mut line) =
            (BufReader::new(process.stdout.take().unwrap()), String::new());
        in_time(stdout.read_line(&mut line)).await.unwrap();
        let ready: Value = serde_json::from_str(&line).unwrap();
        let client = Client::new(ready["url"].as_str().unwrap(), ready["token"].as_str().unwrap());
        Self { client, process, stdout }
    }

    /// Closes its stdin, which must end it with code 0 and without further output.
    async fn stop(mut self) {
        drop(self.process.stdin.take());
        self.wait_for_end().await;
        let exited = Exited::of(self.process).await.succeeded();
        assert!(!exited.stderr.contains("INFO"), "{}", exited.stderr);
    }

    async fn wait_for_end(&mut self) {
        let mut rest = String::new();
        in_time(self.stdout.read_to_string(&mut rest)).await.unwrap();
        assert_eq!(rest, "");
    }

    /// Starts a turn whose command runs until the file `go` exists. Returns the session and its sandbox.
    async fn start_turn(&self) -> (String, String) {
        let session = self.client.create("/v1/sessions", json!({"message": "work"})).await;
        let sandbox = self.client.sandbox_of(&session).await;
        self.client.poll(&format!("{sandbox}/files?path=log"), "began").await;
        (session, sandbox)
    }
}

#[tokio::test]
async fn it_sleeps_idle_sandboxes_at_exit_and_the_next_rejoins_only_the_session_that_it_is_asked_to()
 {
    let env = TestEnv::new(Steps::new().on("work", [exec(WAIT_FOR_GO)])).await;
    let first = Private::start(&env).await;
    let ((opened, sandbox), (other, _)) = tokio::join!(first.start_turn(), first.start_turn());
    let idle = first.client.create("/v1/sandboxes", json!({})).await;
    first.client.post(&format!("{idle}/exec"), json!({"command": "true"})).await.json(200);
    first.stop().await;
    assert!(!env.data_dir().join("token").exists());

    let second = Private::start(&env).await;
    let client = &second.client;
    assert_eq!(client.get(&idle).await.json(200)["state"], "asleep");
    client.post(&format!("{opened}/resume"), json!({})).await.json(202);
    client.post(&format!("{sandbox}/exec"), json!({"command": "touch go"})).await.json(200);
    let result = client.event(&opened, json!({"type": "tool.finished"})).await;
    assert_eq!(result["output"], "began\n[Exit code 0]");
    client.event(&opened, json!({"type": "turn.ended", "reason": "done"})).await;
    client.poll("/metrics", "outboard_live_sessions 0").await;
    assert_eq!(client.get(&other).await.json(200)["status"], "running");
    second.stop().await;
}

#[tokio::test]
async fn two_share_a_new_data_folder_and_a_conflict_points_to_outboard_serve() {
    let env = TestEnv::new(Steps::new().on("work", [exec(WAIT_FOR_GO)])).await;
    let (first, second) = tokio::join!(Private::start(&env), Private::start(&env));
    assert_ne!(first.client.token, second.client.token);
    let ((session, sandbox), _) = tokio::join!(first.start_turn(), second.start_turn());
    for (path, body) in [
        (format!("{session}/resume"), json!({})),
        (format!("{session}/messages"), json!({"text": "hi"})),
        (format!("{sandbox}/exec"), json!({"command": "true"})),
    ] {
        second.client.post(&path, body).await.refused(409, "`outboard serve`");
    }
    tokio::join!(first.stop(), second.stop());
}

#[tokio::test]
async fn it_outlives_ctrl_c_but_not_its_parent_even_if_stdin_stays_open() {
    let env = TestEnv::new(Steps::new()).await;
    let mut parent = env.program("/bin/sh".as_ref());
    let script = r#"trap : INT; "$0" serve --private; exit"#;
    parent.args(["-c", script, env!("CARGO_BIN_EXE_outboard")]).process_group(0);
    let mut server = Private::spawn(parent).await;
    let _stdin = server.process.stdin.take();
    let group = Pid::from_raw(server.process.id().unwrap().cast_signed()).unwrap();
    kill_process_group(group, Signal::INT).unwrap();
    let session = server.client.create("/v1/sessions", json!({"message": "hi"})).await;
    server.client.event(&session, json!({"type": "turn.ended", "reason": "done"})).await;

    server.process.kill().await.unwrap();
    server.wait_for_end().await;
}

#[tokio::test]
async fn it_deletes_a_sandbox_that_has_expired_and_no_other() {
    let env = TestEnv::new(Steps::new()).await;
    let first = Private::start(&env).await;
    let expiring = first.client.create("/v1/sandboxes", json!({"delete_after_seconds": 1})).await;
    let kept = first.client.create("/v1/sandboxes", json!({"delete_after_seconds": 3600})).await;
    first.stop().await;

    let second = Private::start(&env).await;
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    in_time(async {
        while second.client.get(&expiring).await.status != 404 {
            ticks.tick().await;
        }
    })
    .await;
    second.client.get(&kept).await.json(200);
    second.stop().await;
}

#[tokio::test]
async fn a_failed_start_prints_only_its_error() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.set("OUTBOARD_DATA_DIR", env.write("not-a-folder", ""));
    assert_eq!(env.run(["serve", "--private"]).await.exited(2, "not-a-folder").stdout, "");
}
