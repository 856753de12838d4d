//! The command as a client of `outboard serve`.

use std::process::Stdio;

use outboard_testkit::{Answer, Gate, Point, Steps};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Child;

use crate::test_env::{TestEnv, exec, in_time};
use crate::watch::Running;

/// Starts a server, and makes the test environment's later commands its clients. Returns it and its address.
pub(crate) async fn serve(env: &mut TestEnv, address: &str) -> (Child, String) {
    let mut command = env.command(["serve", "--listen", address]);
    let mut server = command.env_remove("OUTBOARD_URL").stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let line = in_time(lines.next_line()).await.unwrap().expect("the server did not start");
    let address = line.rsplit("http://").next().unwrap().to_owned();
    env.set("OUTBOARD_URL", format!("http://{address}"));
    (server, address)
}

#[tokio::test]
async fn a_run_survives_a_killed_server_with_no_event_lost_or_doubled() {
    let gate = Gate::new();
    let last = Answer::text("All of the answer, once.").hold(Point::Midway, &gate);
    let mut env = TestEnv::new(Steps::new().on("go", [exec("echo hello"), last])).await;
    // An address of its own, so that no other test is given the port while the server is down.
    let (mut server, address) = serve(&mut env, "127.0.0.77:0").await;
    let mut text = Running::start(env.command(["run", "go"]));
    text.expect("Exit code 0").await;
    let mut json = Running::start(env.command(["run", "--json", "--session", "last"]));
    let mut events = BufReader::new(json.child.stdout.take().unwrap()).lines();
    let mut lines = vec![in_time(events.next_line()).await.unwrap().unwrap()];
    gate.reached().await;

    server.kill().await.unwrap();
    text.expect("out of reach").await;
    gate.open();
    let _server = serve(&mut env, &address).await;
    assert_eq!(
        text.end().await.exited(0, "the server is back").stdout,
        "All of the answer, once.\n"
    );
    while let Some(line) = in_time(events.next_line()).await.unwrap() {
        lines.push(line);
    }
    json.end().await.succeeded();
    let received: Vec<Value> =
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(received.last().unwrap()["type"], "turn.ended");
    assert!(env.session("last").await["events"].as_array().unwrap()[1..].starts_with(&received));
}

#[tokio::test]
async fn a_request_whose_answer_is_lost_is_repeated_and_takes_effect_once() {
    let mut env = TestEnv::new(Steps::new()).await;
    let (_server, address) = serve(&mut env, "127.0.0.1:0").await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    env.set("OUTBOARD_URL", format!("http://{}/", proxy.local_addr().unwrap()));
    tokio::spawn(async move {
        for number in 0.. {
            let (mut client, mut server) =
                (proxy.accept().await.unwrap().0, TcpStream::connect(&address).await.unwrap());
            tokio::spawn(async move {
                if number > 0 {
                    return drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
                }
                let (mut answer, mut request) = server.split();
                tokio::select! {
                    _ = tokio::io::copy(&mut client, &mut request) => {}
                    _ = answer.read_u8() => {}
                }
            });
        }
    });
    assert_eq!(env.run(["run", "hi"]).await.succeeded().stdout, "Done.\n");
    assert_eq!(
        env.run(["sessions", "list", "--json"]).await.json()["data"].as_array().unwrap().len(),
        1
    );
    assert_eq!(env.model.request_count(), 1);
}

#[tokio::test]
async fn a_wrong_address_or_token_is_named() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.run(["run", "hi", "--url", "localhost:7700"]).await.exited(2, "must look like http://");
    env.run(["run", "hi", "--url", &env.model.url()]).await.exited(2, "set OUTBOARD_TOKEN");
    let (mut server, _) = serve(&mut env, "127.0.0.78:0").await;
    assert!(env.run(["doctor"]).await.succeeded().stdout.contains("takes the token"));

    env.set("OUTBOARD_TOKEN", "not-the-token-of-this-server");
    env.run(["sessions", "list"]).await.exited(2, "refused the token");
    env.run(["doctor"]).await.exited(1, "");
    server.kill().await.unwrap();
    env.run(["run", "hi"]).await.exited(1, "cannot reach http://127.0.0.78:");
}

#[tokio::test]
async fn a_request_to_an_overloaded_server_is_sent_again_and_failed_turns_are_listed() {
    let mut env = TestEnv::new(Answer::status(401)).await;
    let (_server, address) = serve(&mut env, "127.0.0.1:0").await;
    assert!(!env.command(["run", "go"]).output().await.unwrap().status.success());
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    env.set("OUTBOARD_URL", format!("http://{}", proxy.local_addr().unwrap()));
    let list = Running::start(env.command(["sessions", "list", "--last-turn", "error"]));

    let (mut refused, body) = (
        proxy.accept().await.unwrap().0,
        r#"{"error":{"code":"too_many_streams","message":"no"}}"#,
    );
    assert!(refused.read(&mut [0; 4096]).await.unwrap() > 0);
    let head = "HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close";
    let refusal = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    refused.write_all(refusal.as_bytes()).await.unwrap();
    let mut client = in_time(proxy.accept()).await.unwrap().0;
    let mut server = TcpStream::connect(address).await.unwrap();
    let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    let listed = list.end().await.succeeded().stdout;
    assert!(listed.contains("idle") && listed.contains("error"), "{listed}");
}
