//! The web console in Chromium. Each scene of `tests/console` plays a user, and cues this side for
//! what a browser cannot do.

use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicI32, Ordering};

use outboard_testkit::{Answer, Client, Conversation, Gate, Point, Steps, supplied};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::{Served, log_of, succeed};
use crate::pty::Terminal;
use crate::test_env::{Exited, TestEnv, exec, in_time};
use crate::watch::send;

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// No other test uses this loopback address, so the port stays free while the server is dead.
const OWN_ADDRESS: &str = "127.0.0.87:0";

struct Scene {
    node: Child,
    cues: Lines<BufReader<ChildStdout>>,
}

impl Scene {
    fn play(env: &TestEnv, name: &str, link: &str) -> Self {
        let mut node = env.program(Path::new(&supplied("OUTBOARD_TEST_NODE")));
        node.arg(format!("{CRATES}/cli/tests/console/{name}.mjs")).arg(link).env_remove("TMPDIR");
        let tools = ["OUTBOARD_TEST_CHROMIUM", "OUTBOARD_TEST_NODE_MODULES"];
        let mut node = node
            .envs(tools.map(|name| (name, supplied(name))))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        Self { cues: BufReader::new(node.stdout.take().unwrap()).lines(), node }
    }

    /// Waits for the scene to ask for `cue`, does it, and lets the scene go on.
    async fn on<T>(mut self, cue: &str, action: impl Future<Output = T>) -> (Self, T) {
        let received = self.cues.next_line().await.unwrap();
        if received.as_deref() != Some(cue) {
            panic!("{received:?} instead of {cue:?}\n{}", Exited::of(self.node).await.stderr);
        }
        let outcome = action.await;
        self.node.stdin.as_mut().unwrap().write_all(b"done\n").await.unwrap();
        (self, outcome)
    }

    /// Each step of a scene has a time limit of its own.
    async fn end(mut self) {
        drop(self.node.stdin.take());
        let output = self.node.wait_with_output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

fn link(server: &Served) -> String {
    format!("{}/#token={}", server.url, server.token)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_steers_approves_and_stops_and_the_page_outlives_a_killed_backend() {
    let gate = Gate::new();
    let plan = format!("Planning {}**the end**.", "the page, ".repeat(30));
    let serve = [
        Answer::call("write_file", json!({"path": "index.html", "content": "<h1>red</h1>\n"})),
        Answer::call("edit_file", json!({"path": "index.html", "old": "red", "new": "blue"})),
        Answer::call("spawn", json!({"command": "python3 -u -m http.server 8000 -b 127.0.0.1"})),
        Answer::call("port_url", json!({"port": 8000})),
        Answer::text("It is served."),
    ];
    let wait = "until [ -e go ]; do echo waiting; sleep 0.2; done; echo built";
    let script = Steps::new()
        .on("Make a page", [Answer::reasoning("Hmm.").and_text(plan).hold(Point::Midway, &gate)])
        .on("blue", serve)
        .on("Build", [exec(wait), exec("echo checked"), Answer::text("Built once.")])
        .on("Delegate", [Answer::call("subagent", json!({"task": "Tidy up"}))])
        .on("Tidy up", [Answer::call("spawn", json!({"command": "rm -r ."})), Answer::echo()])
        .on("Hang", [exec("sleep 600")]);
    let env = TestEnv::new(script).await;
    env.config(
        "agents.careful.approval = { spawn = 'ask' }\n\
         agents.lax.approval = { shell = 'allow', files = 'deny' }",
    );
    let server = Served::by(&env, env.command(["serve", "--listen", OWN_ADDRESS])).await;
    let (address, token) = (server.url.replace("http://", ""), server.token.clone());

    let scene = Scene::play(&env, "journey", &link(&server));
    let (scene, ()) = scene.on("finish the reply", async { gate.open() }).await;
    let (scene, ()) = scene.on("kill -9", server.kill()).await;
    let again = Served::by(&env, env.command(["serve", "--listen", &address]));
    let (scene, _server) = scene.on("restart", again).await;
    scene.end().await;
    env.model.assert_sound();
    assert!(!log_of(&env).contains(&token));
}

#[tokio::test(flavor = "multi_thread")]
async fn hostile_text_file_names_and_contents_stay_text() {
    // The model repeats the scene's message, and then what it finds in the scene's files.
    let env = TestEnv::new(|conversation: &Conversation| {
        let texts = conversation.user_texts();
        let text = *texts.iter().rfind(|text| !text.starts_with("<notice>")).unwrap();
        if conversation.replies() > 0 {
            return Answer::echo();
        }
        Answer::reasoning(text)
            .and_text(text)
            .and_call("exec", json!({"command": "cat ./*.html"}))
            .and_call("read_file", json!({"path": "dot.png"}))
    })
    .await;
    let server = Served::start(&env).await;
    Scene::play(&env, "hostile", &link(&server)).end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_events_open_at_their_end_and_keep_the_page_small() {
    let calls =
        (0..50).fold(Answer::text("More."), |answer, _| answer.and_call("process_list", json!({})));
    let left = AtomicI32::new(100);
    let env = TestEnv::new(move |conversation: &Conversation| {
        if conversation.is_summary_request() {
            Answer::text("A summary.")
        } else if left.fetch_sub(1, Ordering::Relaxed) > 0 {
            calls.clone()
        } else {
            Answer::text("The very end.")
        }
    })
    .await;
    let server = Served::start(&env).await;
    let body = json!({"message": "The very start.", "context_window": 16_000});
    let session = server.create("/v1/sessions", body).await;
    let mut events = server.stream(&format!("{session}/events"), None).await;
    assert_eq!(events.until(&json!({"type": "turn.ended"})).await["reason"], "done");
    Scene::play(&env, "long", &link(&server)).end().await;
}

#[tokio::test]
async fn the_consoles_modules_pass_their_own_tests() {
    let mut node = Command::new(supplied("OUTBOARD_TEST_NODE"));
    let files = std::fs::read_dir(format!("{CRATES}/server/tests/console")).unwrap();
    succeed(node.arg("--test").args(files.map(|file| file.unwrap().path()))).await;
}

#[tokio::test]
async fn the_sign_in_link_works_once_and_goes_to_a_terminal_and_to_a_log_only_if_asked_for() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.set("OUTBOARD_TOKEN", "a-secret");
    let serve = ["serve", "--listen", "127.0.0.1:0"];
    Terminal::start(env.command(serve)).expect("/#code=").await;
    for flag in [None, Some("--sign-in-link")] {
        let mut server = env.command(serve.into_iter().chain(flag)).spawn().unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut printed = String::new();
        while !printed.contains("The console is at http://127.0.0.1:") {
            printed += &in_time(lines.next_line()).await.unwrap().unwrap();
        }
        assert_eq!(printed.contains("/#code="), flag.is_some(), "{printed}");
        assert!(!printed.contains("a-secret"), "{printed}");
        if flag.is_some() {
            Scene::play(&env, "sign-in", printed.rsplit(' ').next().unwrap()).end().await;
        }
    }
}

#[tokio::test]
async fn the_served_demo_needs_no_key_answers_anything_and_leaves_nothing() {
    let env = TestEnv::new(Steps::new()).await;
    let mut demo = env.command(["demo", "--serve"]).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let line = in_time(lines.next_line()).await.unwrap().unwrap();
    let (url, fragment) = line.rsplit(' ').next().unwrap().split_once("/#token=").unwrap();
    let (token, session) = fragment.split_once("&session=").unwrap();
    let client = Client::new(url, token);

    let asked = json!({"agent": "default", "message": "What is the capital of Peru?"});
    let asked = client.create("/v1/sessions", asked).await;
    let answer = client.event(&asked, json!({"type": "agent.message"})).await;
    assert!(answer["text"].as_str().unwrap().contains("What I can do here"));
    let tested = json!({"type": "tool.finished", "name": "exec"});
    let tested = client.event(&format!("/v1/sessions/{session}"), tested).await;
    assert!(tested["output"].as_str().unwrap().contains("ok    Hello World"), "{tested}");
    let waiting = client.poll("/v1/sessions?status=waiting", "Draw a chart").await;
    assert_eq!(waiting.list().len(), 1);

    send(&demo, Signal::INT);
    Exited::of(demo).await.succeeded();
    assert_eq!(std::fs::read_dir(env.path("tmp")).unwrap().count(), 0);
    assert_eq!(env.model.request_count(), 0);
}
