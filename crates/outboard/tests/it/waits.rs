//! Turns that wait for their provider. The gate's policy has simulations of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::join_all;
use outboard::{Agent, Limits, Outboard, ProviderSettings, Session, SessionUpdate};
use outboard_testkit::rules::Key;
use outboard_testkit::{Answer, Conversation, Gate, ModelServer, Point, Steps};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::test_env::*;

async fn waiting(session: &Session, kind: &str) -> String {
    let told = event(session, json!({"type": kind})).await;
    let wait = session.info().await.unwrap().model_wait.expect("the session does not say so");
    assert_eq!(told["error"]["code"], wait.error.code);
    wait.error.code
}

/// The address of a proxy to `model`, which disconnects on new connections while `is_down`.
async fn proxy(model: &ModelServer, is_down: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let onward = model.url().replace("http://", "");
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            if !is_down.load(SeqCst) {
                let mut far = TcpStream::connect(&onward).await.unwrap();
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut near, &mut far).await },
                );
            }
        }
    });
    url
}

async fn open(data: &tempfile::TempDir, provider: ProviderSettings) -> Outboard {
    Outboard::builder(data.path()).provider("mine", provider).open().await.unwrap()
}

#[tokio::test]
async fn a_long_wait_is_shown_survives_a_restart_and_ends_with_a_cancel() {
    let mut test = TestEnv::new(Answer::status(429).header("retry-after", 900)).await;
    let session = test.session(agent()).await;
    session.send("hello").await.unwrap();
    assert_eq!(waiting(&session, "model.retrying").await, "rate_limited");
    let session = test.restart(&session).await;
    let wait = session.info().await.unwrap().model_wait.unwrap();
    assert!((900..=905).contains(&wait.retry_at.unwrap().since(wait.since).as_secs()));

    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "cancelled");
    assert_eq!((session.info().await.unwrap().model_wait, test.model.request_count()), (None, 1));

    let limits = Limits::default().retry_seconds(600);
    session.update(SessionUpdate::default().limits(limits)).await.unwrap();
    let error = soon(session.ask("again")).await.unwrap_err();
    assert!(error.to_string().contains("900 seconds, and only 600"), "{error}");
}

#[tokio::test]
async fn sessions_queue_during_an_outage_and_all_finish_after_it() {
    let is_down = Arc::new(AtomicBool::new(true));
    let switch = is_down.clone();
    let script = move |_: &Conversation| {
        if switch.load(SeqCst) { Answer::status(529) } else { Answer::text("ok") }
    };
    let test = TestEnv::new(script).await;
    let mut sessions = Vec::new();
    for number in 0..30 {
        sessions.push(test.session(agent()).await);
        sessions[number].send("hello").await.unwrap();
        if number < 3 {
            assert_eq!(waiting(&sessions[number], "model.retrying").await, "overloaded");
        }
    }
    assert_eq!(waiting(&sessions[29], "model.waiting").await, "provider_error");
    assert!(test.outboard.stats().queued_model_requests > 0);

    let hasty = test.session(agent().limits(Limits::default().retry_seconds(0))).await;
    assert_eq!(soon(hasty.ask("hello")).await.unwrap_err().code(), "provider_error");

    is_down.store(false, SeqCst);
    for ended in join_all(sessions.iter().map(|session| turn_end(session, 1))).await {
        assert_eq!(ended["reason"], "done");
    }
    let stats = test.outboard.stats();
    assert_eq!((stats.open_model_requests, stats.queued_model_requests), (0, 0));
}

#[tokio::test]
async fn max_concurrent_queues_requests_with_no_time_limit() {
    let gate = Gate::new();
    let steps = Steps::new().on("first", [Answer::text("one two").hold(Point::Midway, &gate)]);
    let model = ModelServer::builder().key(Key::Optional).start(steps).await;
    let (data, provider) =
        (tempfile::tempdir().unwrap(), ProviderSettings::chat(model.url() + "/v1"));
    let outboard = open(&data, provider.max_concurrent(1)).await;
    let agent = Agent::new("mine/m").limits(Limits::default().retry_seconds(0));
    let mut sessions = Vec::new();
    for message in ["first", "second", "third"] {
        let session = outboard.session(agent.clone()).await.unwrap();
        session.send(message).await.unwrap();
        sessions.push(session);
    }
    assert_eq!(waiting(&sessions[2], "model.waiting").await, "max_concurrent");
    sessions[1].cancel().await.unwrap();
    assert_eq!(turn_end(&sessions[1], 1).await["reason"], "cancelled");
    assert_eq!(model.request_count(), 1);
    gate.open();
    assert_eq!(turn_end(&sessions[2], 1).await["reason"], "done");
    assert_eq!(model.request_count(), 2);
}

#[tokio::test]
async fn a_new_backend_tells_an_outage_from_an_address_that_never_answered() {
    let model = ModelServer::builder().key(Key::Optional).start(Answer::text("ok")).await;
    let (data, is_down) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let (right, wrong) =
        (proxy(&model, is_down.clone()).await, proxy(&model, is_down.clone()).await);
    let outboard = open(&data, ProviderSettings::chat(&right)).await;
    let agent = Agent::new("mine/m").limits(Limits::default().retry_seconds(0));
    let session = outboard.session(agent).await.unwrap();
    session.ask("hello").await.unwrap();
    outboard.close().await;

    is_down.store(true, SeqCst);
    for (url, told) in [(wrong, "it has never answered"), (right, "`limits.retry_seconds` is 0")] {
        let outboard = open(&data, ProviderSettings::chat(url)).await;
        let session = outboard.get_session(session.id()).await.unwrap();
        let error = soon(session.ask("again")).await.unwrap_err();
        assert!(error.code() == "connection_failed" && error.to_string().contains(told), "{error}");
        outboard.close().await;
    }
}
