//! `outboard-client`, over HTTP. The command's tests also run it in process.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::{StreamExt, TryStreamExt};
use outboard_client::sandbox::{SandboxConfig, SandboxUpdate, State, UnknownFilter};
use outboard_client::{
    Agent, Answer, Approval, Client, ClientTool, ErrorCode, ErrorKind, Event, EventKind,
    EventRange, Follower, FollowerItem, Limits, Message, NewSession, SessionFilter, SessionUpdate,
    Status, Update, WhenBusy,
};
use outboard_testkit::{Answer as Reply, Gate, Point, Steps};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::test_server::{TOKEN, TestServer};

fn client_of(server: &TestServer) -> Client {
    Client::new(&server.url, TOKEN).unwrap()
}

async fn next_waiting_call(follower: &mut Follower) -> String {
    loop {
        if let EventKind::ToolWaiting { call, .. } = follower.next_event().await.unwrap().kind {
            return call;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_is_asked_steered_cancelled_changed_and_forked() {
    let (steered, cancelled) = (Gate::new(), Gate::new());
    let script = Steps::new()
        .on("write", [Reply::call("exec", json!({"command": "echo hi > new"})), Reply::text("Ok.")])
        .on("begin", [Reply::text("Begun.").hold(Point::Midway, &steered)])
        .on("instead", [Reply::text("Steered.")])
        .on("stall", [Reply::text("Never.").hold(Point::Midway, &cancelled)]);
    let server = TestServer::new(script).await;
    let session = client_of(&server).session(Agent::default()).await.unwrap();

    let keyed = Message::new("write").idempotency_key("once");
    for _ in 0..2 {
        assert_eq!(session.ask(keyed.clone()).await.unwrap(), "Ok.");
    }
    assert_eq!(server.model.request_count(), 2);

    let (answer, ()) = tokio::join!(session.ask("begin"), async {
        steered.reached().await;
        let refused = session.send(Message::new("no").when_busy(WhenBusy::Reject)).await;
        assert_eq!(refused.unwrap_err().error_code(), ErrorCode::Busy);
        session.send("instead").await.unwrap();
        steered.open();
    });
    assert_eq!(answer.unwrap(), "Steered.");

    let (answer, ()) = tokio::join!(session.ask("stall"), async {
        cancelled.reached().await;
        session.cancel().await.unwrap();
    });
    let error = answer.unwrap_err();
    assert_eq!((error.kind(), error.error_code()), (ErrorKind::Turn, ErrorCode::Cancelled));

    let mut limits = Limits::default();
    limits.usd_per_session = Some(5.0);
    let update = SessionUpdate::default().title("New").limits(limits).env("NAME", "value");
    assert_eq!(session.update(update).await.unwrap().title.unwrap(), "New");
    let agent = session.agent().await.unwrap();
    assert_eq!(agent.limits.unwrap().usd_per_session, Some(5.0));
    assert!(agent.sandbox.unwrap().env.contains_key("NAME"));
    session.update(SessionUpdate::default().clear_usd_per_session()).await.unwrap();
    assert_eq!(session.agent().await.unwrap().limits.unwrap_or_default().usd_per_session, None);

    let fork = session.fork().await.unwrap();
    assert!(String::from_utf8(fork.diff().await.unwrap().patch).unwrap().contains("+hi"));
    assert_eq!(fork.push("branch", None).await.unwrap_err().error_code(), ErrorCode::InvalidInput);
    fork.delete().await.unwrap();
    assert_eq!(fork.delete().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_is_approved_and_then_given_its_result() {
    let server =
        TestServer::new(Steps::new().on("go", [Reply::call("order", json!({})), Reply::echo()]))
            .await;
    let tool = ClientTool::new("order", "Looks one up", json!({"type": "object"}));
    let agent = Agent::default().client_tool(tool).approval("order", Approval::Ask);
    let session = client_of(&server).session(NewSession::new(agent).message("go")).await.unwrap();
    assert_eq!(session.wait().await.unwrap().status, Status::Waiting);

    let mut follower = session.follow(0);
    for answer in [Answer::approve(), Answer::output("It was sent.")] {
        session.answer(&next_waiting_call(&mut follower).await, answer).await.unwrap();
    }
    while !matches!(follower.next_event().await.unwrap().kind, EventKind::TurnEnded { .. }) {}
    assert!(server.model.last_request().mentions("It was sent."));
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_read_page_by_page_and_followed() {
    let server = TestServer::plain().await;
    let client = client_of(&server);
    let (label, mut ids) = ("a b&c=d", Vec::new());
    let filter = SessionFilter::default().metadata("team", label).limit(2);
    let mut changes = client.follow_sessions(filter.clone());
    assert!(changes.next().await.unwrap().unwrap().data.is_empty());
    client.session(Agent::default()).await.unwrap();
    for _ in 0..3 {
        let new = NewSession::new(Agent::default()).base("reviewer").metadata("team", label);
        ids.insert(0, client.session(new).await.unwrap().id().to_owned());
    }
    let listed: Vec<_> =
        client.all_sessions(filter).map_ok(|it| it.id).try_collect().await.unwrap();
    assert_eq!(listed, ids);
    while changes.next().await.unwrap().unwrap().next.is_none() {}

    let session = client.get_session(&ids[0]);
    session.ask("hello").await.unwrap();
    let mut events = session.events(EventRange::After(0), 1000).await.unwrap().data;
    for range in [EventRange::After(0), EventRange::Before(u64::MAX)] {
        assert_eq!(session.all_events(range, 2).try_collect::<Vec<_>>().await.unwrap(), events);
        events.reverse();
    }

    assert_eq!(client.agents().await.unwrap()["reviewer"].instructions.as_deref(), Some("Review."));
    assert!(client.models().await.unwrap().iter().any(|model| model.available));
    assert!(client.tools().await.unwrap().iter().any(|tool| tool.name == "exec"));
    assert!(client.mcp_servers().await.unwrap().is_empty());
    client.check_ready().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_reconnects_from_its_last_event() {
    let server = TestServer::plain().await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client =
        Client::new(&format!("http://{}/v1/", proxy.local_addr().unwrap()), TOKEN).unwrap();
    let (address, (cut, cuts)) = (server.url.replace("http://", ""), watch::channel(()));
    tokio::spawn(async move {
        loop {
            let mut client = proxy.accept().await.unwrap().0;
            let (mut server, mut cuts) =
                (TcpStream::connect(&address).await.unwrap(), cuts.clone());
            cuts.mark_unchanged();
            tokio::spawn(async move {
                tokio::select! {
                    _ = copy_bidirectional(&mut client, &mut server) => {}
                    _ = cuts.changed() => {}
                }
            });
        }
    });
    let session = client_of(&server).session(Agent::default()).await.unwrap();
    let mut follower = client.get_session(session.id()).follow(0);
    let mut events = vec![follower.next_event().await.unwrap()];

    cut.send(()).unwrap();
    assert_eq!(follower.next_item().await.unwrap(), FollowerItem::Disconnected);
    session.ask("hello").await.unwrap();
    assert_eq!(follower.next_item().await.unwrap(), FollowerItem::Reconnected);
    let stored = session.events(EventRange::After(0), 1000).await.unwrap().data;
    while events.len() < stored.len() {
        events.push(follower.next_event().await.unwrap());
    }
    assert_eq!(events, stored);
    session.delete().await.unwrap();
    assert_eq!(follower.next().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_has_commands_files_processes_and_tools() {
    let server = TestServer::plain().await;
    let sandboxes = client_of(&server).sandboxes();
    let sandbox = sandboxes.create(SandboxConfig::default()).await.unwrap();

    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    sandbox.write_file("a b/small", "text").await.unwrap();
    sandbox.upload("a b/large", std::io::Cursor::new(bytes.clone())).await.unwrap();
    assert!(sandbox.read_file("a b/large").await.unwrap() == bytes);
    let (mut file, mut part) = (sandbox.open_range("a b/small", 1, Some(2)).await.unwrap(), vec![]);
    file.read_to_end(&mut part).await.unwrap();
    assert_eq!(part, b"ex");
    let names = sandbox.list_dir("a b").await.unwrap().items.into_iter().map(|entry| entry.name);
    assert_eq!(Vec::from_iter(names), ["large", "small"]);
    assert_eq!(sandbox.read_file("gone").await.unwrap_err().error_code(), ErrorCode::FileNotFound);

    let output =
        sandbox.exec("cat $NAME -; exit 3").cwd("a b").env("NAME", "small").stdin("!").await;
    assert_eq!(output.map(|it| (it.stdout, it.exit_code)).unwrap(), ("text!".into(), 3));
    let slow = sandbox.exec_args(["sleep", "600"]).timeout(Duration::from_millis(10));
    assert!(slow.await.unwrap().timed_out);

    // The input is closed only after the output has come, so both must be live.
    let ((mut to_command, stdin), (stdout, mut from_command)) = (duplex(64), duplex(64));
    let run = sandbox.exec("cat; echo end >&2").stdin_from(stdin).stdout_to(stdout);
    let (output, ()) = tokio::join!(run, async move {
        to_command.write_all(b"\xff").await.unwrap();
        assert_eq!(from_command.read_u8().await.unwrap(), 0xff);
    });
    assert_eq!(output.map(|it| [it.stdout, it.stderr]).unwrap(), ["", "end\n"]);

    let process = sandbox.spawn("cat; echo $NAME").env("NAME", "bye").await.unwrap();
    process.input("hi ").await.unwrap();
    process.close_input().await.unwrap();
    assert_eq!(process.follow(0).map_ok(|it| it.bytes).try_concat().await.unwrap(), b"hi bye\n");
    assert_eq!(process.wait().await.unwrap().exit_code, Some(0));
    assert_eq!(process.tail(4).await.unwrap().bytes, b"bye\n");
    assert_eq!(sandbox.processes().await.unwrap()[0].id, process.id());

    let result = sandbox.call_tool("read_file", json!({"path": "a b/small"})).await.unwrap();
    assert!(result.text.contains("text") && !result.is_error);
    assert!(sandbox.port_url(8000).await.unwrap().starts_with("http://"));
    let updated = sandbox.update(SandboxUpdate::default().idle_seconds(77_u32)).await.unwrap();
    assert_eq!(updated.config.idle_seconds, Some(77));
    assert_eq!(sandbox.sleep().await.unwrap().state, State::Asleep);
    assert!(sandboxes.unknown(&UnknownFilter::default()).await.unwrap().data.is_empty());
    sandbox.delete().await.unwrap();
    assert!(sandboxes.list().await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_have_codes_and_an_id_never_names_another_route() {
    let mut server = TestServer::plain().await;
    let client = client_of(&server);
    let session = client.session(Agent::default()).await.unwrap();
    for id in ["", ".", "..", ".\n.", "../sandboxes", &format!("{}/agent", session.id())] {
        assert_eq!(client.get_session(id).agent().await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    let stranger = Client::new(&server.url, "wrong-secret").unwrap();
    assert_eq!(stranger.models().await.unwrap_err().error_code(), ErrorCode::Unauthorized);
    assert!(!format!("{stranger:?}").contains("secret"));
    assert_eq!(
        Client::new("http://me:pw@localhost", TOKEN).unwrap_err().kind(),
        ErrorKind::Invalid
    );

    server.stop().await;
    let error = client.retry_timeout(Duration::ZERO).models().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.error_code()),
        (ErrorKind::Unavailable, ErrorCode::Unreachable)
    );
}

#[tokio::test]
async fn what_a_newer_server_adds_is_ignored() {
    let updates = [
        json!({"type": "delta", "turn": 1, "step": 1, "kind": "sound", "text": ""}),
        json!({"type": "heartbeat"}),
        json!({"type": "new.event", "seq": 2, "at": "2026-01-02T03:04:05Z", "session": "s", "turn": 1}),
    ];
    let text: String = updates.iter().map(|update| format!("data: {update}\n\n")).collect();
    let events = async move || {
        let rest = futures_util::stream::once(pending::<Result<_, Infallible>>());
        axum::body::Body::from_stream(futures_util::stream::once(ready(Ok(text))).chain(rest))
    };
    let agent = r#"{"model": "a/b", "new": 1, "sandbox": {"new": 2}}"#;
    let router = Router::new()
        .route("/v1/sessions/s/events", get(events))
        .route("/v1/sessions/s/agent", get(agent));
    let session = Client::in_process(router).get_session("s");
    assert_eq!(session.agent().await.unwrap().model.unwrap(), "a/b");
    let Update::Event(event) = session.follow(0).next().await.unwrap() else { panic!("a delta") };
    assert!(matches!(*event, Event { seq: 2, kind: EventKind::Unknown, .. }));
}
