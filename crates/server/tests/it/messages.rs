use outboard_testkit::{Answer, Api, Gate, Point, Steps};
use serde_json::json;

use super::test_server::TestServer;

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

#[tokio::test(flavor = "multi_thread")]
async fn a_message_during_a_turn_steers_queues_or_is_refused() {
    let gate = Gate::new();
    let server = TestServer::new(
        Steps::new().on("first", [Answer::text("On it.").hold(Point::Midway, &gate)]),
    )
    .await;
    let session = server.session(json!({"message": "first"})).await;
    let messages = format!("{session}/messages");
    gate.reached().await;
    server.post(&messages, json!({"text": "no", "when_busy": "reject"})).await.refused(409, "busy");
    let queued =
        server.post(&messages, json!({"text": "later", "when_busy": "queue"})).await.json(202);
    let steered = server.post(&messages, json!({"text": "now"})).await.json(202);
    gate.open();
    assert_eq!(server.event(&session, json!({"id": steered["id"]})).await["turn"], 1);
    assert_eq!(server.event(&session, json!({"id": queued["id"]})).await["turn"], 2);
    assert_eq!(server.ended(&session, 2).await, "done");
    server.model.assert_sound();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_megabyte_of_text_reaches_the_model_unchanged() {
    let server = TestServer::plain().await;
    let text = "{[\"é\\,".repeat(150_000);
    let session = server.session(json!({"context_window": 2_000_000})).await;
    server.say(&session, &text).await;
    assert!(server.model.wait_for_requests(1).await[0].user_texts().contains(&&*text));
    let longer = json!({"text": "x".repeat(5 << 20)});
    server.post(&format!("{session}/messages"), longer).await.refused(413, "the limit is");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attached_image_reaches_the_model_and_can_be_fetched() {
    let server = TestServer::plain().await;
    let wrapped = format!("data:image/png;base64,{}\n{}", &PIXEL[..76], &PIXEL[76..]);
    let attachments = json!([{"data": PIXEL, "media_type": "image/png"}, {"data": wrapped}]);
    let session =
        server.session(json!({"message": {"text": "see", "attachments": attachments}})).await;
    assert_eq!(server.model.wait_for_requests(1).await[0].images().len(), 2);
    let message = server.event(&session, json!({"type": "user.message"})).await;
    let id = message["attachments"][1]["id"].as_str().unwrap();
    let image = server.get(&format!("{session}/attachments/{id}")).await;
    assert!(image.body.starts_with(b"\x89PNG") && image.headers["content-type"] == "image/png");
    server.get(&format!("{session}/attachments/att_1_0")).await.refused(404, "no attachment");

    for (attachment, words) in [
        (json!({"data": "!"}), "not base64"),
        (json!({"data": "aGVsbG8"}), "attachment 1"),
        (json!({"data": PIXEL, "media_type": "application/pdf"}), "only images"),
    ] {
        let body = json!({"attachments": [attachment]});
        server.post(&format!("{session}/messages"), body).await.refused(422, words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_may_change_the_model_and_the_effort() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let message = json!({"text": "hi", "model": Api::Responses.model(), "effort": "high"});
    server.post(&format!("{session}/messages"), message).await.json(202);
    assert_eq!(server.ended(&session, 1).await, "done");
    let now = server.get(&session).await.json(200);
    assert_eq!((&now["model"], &now["effort"]), (&json!(Api::Responses.model()), &json!("high")));
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_on_request_keeps_the_history_readable() {
    let server = TestServer::plain().await;
    let session = server.session(json!({"message": "one ".repeat(2000)})).await;
    server.ended(&session, 1).await;
    server.post(&format!("{session}/compact"), json!({})).await.json(202);
    server.event(&session, json!({"type": "context.compacted", "reason": "requested"})).await;
    server.event(&session, json!({"type": "user.message", "turn": 1})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_refuses_more() {
    let server = TestServer::new(Answer::text("Never ends").stall(Point::Midway)).await;
    let messages = format!("{}/messages", server.session(json!({"message": "first"})).await);
    let queue = || server.post(&messages, json!({"text": "next", "when_busy": "queue"}));
    for _ in 0..20 {
        let replies = futures_util::future::join_all((0..50).map(|_| queue())).await;
        assert!(replies.iter().all(|reply| reply.status == 202));
    }
    queue().await.refused(429, "queue_full");
}
