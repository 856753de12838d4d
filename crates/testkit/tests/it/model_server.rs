//! The server's gates, faults and records, seen from a bare socket.

use outboard_testkit::rules::Key;
use outboard_testkit::{Answer, Api, Conversation, Gate, ModelServer, Point, Script};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::samples::Sample;

const CLEAN_END: &str = "\r\n0\r\n\r\n";

async fn start(script: impl Script) -> ModelServer {
    ModelServer::builder().key(Key::Any).start(script).await
}

async fn send(model: &ModelServer, sample: &Sample) -> TcpStream {
    let mut stream = TcpStream::connect(model.url().trim_start_matches("http://")).await.unwrap();
    let headers: String =
        sample.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let (path, body) = (sample.path, sample.body.to_string());
    let head = format!(
        "POST {path} HTTP/1.1\r\n{headers}connection: close\r\ncontent-type: application/json\r\n"
    );
    stream
        .write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
        .unwrap();
    stream
}

async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

async fn exchange(answer: Answer) -> String {
    let model = start(answer).await;
    rest(send(&model, &Sample::opening(Api::Messages)).await).await
}

#[tokio::test]
async fn a_gate_holds_a_stream_after_the_name_of_a_call() {
    let gate = Gate::new();
    let model =
        start(Answer::call("exec", json!({"command": "uname -a"})).hold(Point::Midway, &gate))
            .await;
    let mut stream = send(&model, &Sample::opening(Api::Messages)).await;
    gate.reached().await;
    let mut early = Vec::new();
    while !String::from_utf8_lossy(&early).contains("command") {
        assert_ne!(stream.read_buf(&mut early).await.unwrap(), 0);
    }
    let early = String::from_utf8(early).unwrap();
    assert!(early.contains("exec") && !early.contains("uname"), "{early}");
    gate.open();
    assert!(rest(stream).await.contains("message_stop"));
    assert_eq!(model.hangups(), 0);
}

#[tokio::test]
async fn a_client_that_leaves_a_stalled_response_is_noticed() {
    for point in [Point::BeforeHeaders, Point::BeforeContent, Point::Midway, Point::BeforeEnd] {
        let model = start(Answer::text("Hello").stall(point)).await;
        let stream = send(&model, &Sample::opening(Api::Chat)).await;
        model.wait_for_request(|request| request.asks("go")).await;
        assert_eq!(model.hangups(), 0);
        drop(stream);
        model.wait_for_hangups(1).await;
    }
}

#[tokio::test]
async fn a_cut_stream_ends_cleanly_and_a_reset_one_does_not() {
    let answer = || Answer::text("first second");
    let cut = exchange(answer().cut(Point::Midway)).await;
    assert!(cut.contains("first") && !cut.contains("second") && cut.ends_with(CLEAN_END), "{cut}");
    let reset = exchange(answer().reset(Point::BeforeEnd)).await;
    assert!(
        reset.contains("second") && !reset.contains("message_delta") && !reset.ends_with(CLEAN_END),
        "{reset}"
    );
    assert_eq!(exchange(answer().reset(Point::BeforeHeaders)).await, "");
}

#[tokio::test]
async fn an_error_carries_the_scripted_headers() {
    let response = exchange(Answer::status(529).header("retry-after", 7)).await;
    assert!(
        response.starts_with("HTTP/1.1 529") && response.contains("retry-after: 7"),
        "{response}"
    );
    assert!(response.contains("overloaded_error"));
}

#[tokio::test]
async fn rewrites_are_recorded_though_requests_are_not_kept() {
    let model =
        ModelServer::builder().key(Key::Any).keep_requests(false).start(Answer::text("ok")).await;
    let opening = Sample::opening(Api::Gemini);
    for sample in [opening.clone(), opening.clone().with_step(), opening] {
        rest(send(&model, &sample).await).await;
    }
    assert_eq!((model.request_count(), model.requests().len(), model.rewrites()), (3, 0, vec![2]));
    assert_eq!(model.last_request().replies(), 0);
    model.assert_sound();
}

#[tokio::test]
#[should_panic(expected = "dropped 1 blocks of reasoning")]
async fn silently_dropped_reasoning_is_not_sound() {
    let model = start(Answer::text("ok")).await;
    rest(
        send(
            &model,
            &Sample::opening(Api::Responses).with_step().set("/instructions", json!("New.")),
        )
        .await,
    )
    .await;
    model.assert_sound();
}

#[tokio::test]
#[should_panic(expected = "script panicked")]
async fn a_script_that_panics_fails_the_test() {
    let model = start(|_: &Conversation| -> Answer { panic!("unexpected") }).await;
    assert!(
        rest(send(&model, &Sample::opening(Api::Chat)).await).await.starts_with("HTTP/1.1 400")
    );
    model.assert_sound();
}
