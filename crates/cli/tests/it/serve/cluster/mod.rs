//! Several servers on one PostgreSQL, each with a data folder of its own.

mod any_node;
mod takeover;

use outboard_testkit::{Answer, Client, PostgresServer, Script, supplied};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Served, until};
use crate::test_env::{TestEnv, exec};

struct Cluster {
    env: TestEnv,
    database: PostgresServer,
}

impl Cluster {
    async fn new(script: impl Script) -> Self {
        let (mut env, database) = (TestEnv::new(script).await, PostgresServer::create());
        env.set("OUTBOARD_DATABASE_URL", database.url());
        env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
        Self { env, database }
    }

    /// Starts a node. The same number means the same data folder, as on the same machine.
    async fn node(&self, number: usize) -> Served {
        // Not at 127.0.0.1, where a killed node's port may go to another test's stand-in.
        let mut command = self.env.command(["serve", "--listen", "127.0.0.74:0"]);
        command.env("OUTBOARD_DATA_DIR", self.env.path(&format!("node-{number}")));
        Served::by(&self.env, command).await
    }
}

impl Served {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }
}

/// A sandbox that every node reaches.
fn docker() -> Value {
    json!({"kind": "docker", "image": supplied("OUTBOARD_TEST_DOCKER_IMAGE"), "network": "none"})
}

/// A command that notes its start, and goes on printing until [`release`].
fn held_command() -> Answer {
    exec("echo ran >> log; until [ -e go ]; do echo tick; sleep 0.1; done; echo let go")
}

async fn release(node: &Client, sandbox: &str) {
    let touch = json!({"command": "touch go"});
    until(async || node.post(&format!("{sandbox}/exec"), touch.clone()).await.status == 200).await;
}

/// Makes a session whose [`held_command`] is running, and returns its path and its sandbox's.
async fn at_work(node: &Client, sandbox: Value) -> (String, String) {
    let session = node.create("/v1/sessions", json!({"sandbox": sandbox, "message": "work"})).await;
    node.event(&session, json!({"type": "tool.started"})).await;
    let sandbox = node.sandbox_of(&session).await;
    node.poll(&format!("{sandbox}/files?path=log"), "ran").await;
    (session, sandbox)
}

async fn say(node: &Client, session: &str, text: &str) {
    let message = json!({"text": text, "when_busy": "queue"});
    node.post(&format!("{session}/messages"), message).await.json(202);
}

async fn ended(node: &Client, session: &str, turn: u32) -> Value {
    node.event(session, json!({"type": "turn.ended", "turn": turn})).await["reason"].take()
}

/// The values of one field in the events of one type.
fn all_of(events: &[Value], kind: &str, field: &str) -> Vec<Value> {
    events.iter().filter(|event| event["type"] == kind).map(|event| event[field].clone()).collect()
}
