use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use outboard_testkit::{Answer, Client, Conversation, Reply};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Served, log_of, sandboxed_processes, until};
use crate::rig::{Rig, patiently};

pub(super) const SESSIONS: usize = 50;
pub(super) const MESSAGES: usize = 3;
const KILLS: usize = 30;

/// "job N" has N appended to a file twice, with a pause between for a kill to fall in.
pub(super) fn script(conversation: &Conversation) -> Answer {
    let texts = conversation.user_texts();
    let job = texts.iter().rfind(|text| text.starts_with("job ")).unwrap();
    match conversation.replies_since(job) {
        Some(0) => Answer::call(
            "exec",
            json!({"command": format!("echo {job} >> log; sleep 0.2; echo end >> log")}),
        ),
        _ => Answer::text(format!("did {job}")),
    }
}

pub(super) fn seed() -> u64 {
    std::env::var("OUTBOARD_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// `seen` is what a client saw of the session's events, as they came.
pub(super) async fn assert_each_job_done_once(server: &Client, session: &str, seen: &[Value]) {
    let seed = seed();
    let each = |line: fn(usize) -> String| (1..=MESSAGES).map(line).collect::<String>();
    assert!(server.events(session).await.starts_with(seen), "{session}: events changed");
    let story = seen.iter().map(|event| match event["type"].as_str().unwrap() {
        "user.message" | "agent.message" => format!("{},", event["text"].as_str().unwrap()),
        "tool.finished" => format!("failed {},", event["is_error"]),
        "turn.ended" => format!("{};", event["reason"].as_str().unwrap()),
        _ => String::new(),
    });
    let expected = each(|job| format!("job {job},,failed false,did job {job},done;"));
    assert_eq!(story.collect::<String>(), expected, "seed {seed}: {:#}", Value::from(seen));
    let log = server.get(&format!("{}/files?path=log", server.sandbox_of(session).await)).await;
    assert_eq!(log.text(), each(|job| format!("job {job}\nend\n")), "seed {seed}: {session}");
}

/// A client that repeats each request, with its key, until a server has answered it.
struct Persistent<'a> {
    server: &'a RefCell<Client>,
    progress: &'a watch::Sender<usize>,
}

impl Persistent<'_> {
    async fn send(&self, method: &str, path: &str, key: &str, body: Value) -> Reply {
        loop {
            let request = self.server.borrow().request(method, path).header("idempotency-key", key);
            let request = if body.is_null() { request } else { request.json(&body) };
            match Reply::try_to(request).await {
                Ok(reply) => return reply,
                Err(_) => sleep(Duration::from_millis(30)).await,
            }
        }
    }

    /// Returns the session's path and the events that it saw on the way.
    async fn converse(&self, number: usize) -> (String, Vec<Value>) {
        let made =
            self.send("POST", "/v1/sessions", &format!("{number}"), json!({})).await.json(201);
        let session = format!("/v1/sessions/{}", made["id"].as_str().unwrap());
        let mut seen = Vec::<Value>::new();
        for job in 1..=MESSAGES {
            let message = json!({"text": format!("job {job}"), "when_busy": "queue"});
            self.send("POST", &format!("{session}/messages"), &format!("{number} {job}"), message)
                .await
                .json(202);
            self.progress.send_modify(|steps| *steps += 1);
            while !seen.iter().any(|event| event["type"] == "turn.ended" && event["turn"] == job) {
                let after = seen.last().map_or(0, |event| event["seq"].as_u64().unwrap());
                let path = format!("{session}/events?after={after}&wait=60");
                seen.extend(self.send("GET", &path, "none", Value::Null).await.list());
            }
            self.progress.send_modify(|steps| *steps += 1);
        }
        (session, seen)
    }
}

#[tokio::test]
async fn under_many_kills_every_message_is_answered_and_every_command_runs_once() {
    let mut random = fastrand::Rng::with_seed(seed());
    let rig = Rig::new(script).await;
    // An address of its own, since clients go on calling a killed server's port, which another test may be given.
    let start = || Served::by(&rig, rig.command(["serve", "--listen", "127.0.0.76:0"]));
    let mut server = start().await;
    let (client, progress) = (RefCell::new(server.clone()), watch::Sender::new(0));
    let (kills, finished) = (watch::Sender::new(0), Cell::new(0));

    // Sessions join as the kills go on, so that however fast the machine, each kill hits work.
    let user = async |number: usize| {
        kills.subscribe().wait_for(|&kills| kills >= number * KILLS / SESSIONS).await.unwrap();
        let outcome = Persistent { server: &client, progress: &progress }.converse(number).await;
        finished.set(finished.get() + 1);
        outcome
    };
    let killer = async {
        for _ in 0..KILLS {
            let (mut steps, target) =
                (progress.subscribe(), *progress.borrow() + random.usize(0..=2));
            steps.wait_for(|&steps| steps >= target).await.unwrap();
            sleep(Duration::from_millis(random.u64(0..150))).await;
            assert!(finished.get() < SESSIONS);
            server.kill().await;
            server = start().await;
            client.replace(server.clone());
            kills.send_modify(|kills| *kills += 1);
        }
        server
    };
    let (sessions, server) =
        patiently(async { tokio::join!(join_all((0..SESSIONS).map(user)), killer) }).await;

    assert_eq!(server.get("/v1/sessions").await.list().len(), SESSIONS);
    for (session, seen) in &sessions {
        assert_each_job_done_once(&server, session, seen).await;
    }

    assert!(sandboxed_processes(&rig).len() >= SESSIONS);
    for (session, _) in &sessions {
        assert_eq!(server.delete(session).await.status, 204);
    }
    until(async || sandboxed_processes(&rig).is_empty()).await;
    assert!(server.get("/v1/sandboxes").await.list().is_empty());
    assert!(!log_of(&rig).contains("panicked"), "{}", log_of(&rig));
    rig.model.assert_sound();
}
