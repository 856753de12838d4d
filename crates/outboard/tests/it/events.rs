use outboard::{DeltaKind, ErrorKind, EventKind, EventRange, Message, NewSession, Update};
use outboard_testkit::{Answer, Conversation, Gate, Point, Steps};
use serde_json::json;

use crate::test_env::*;

#[tokio::test]
async fn live_text_comes_between_the_events_that_it_belongs_between() {
    let gate = Gate::new();
    let command = format!("echo early; {}", held("a"));
    let first = Answer::reasoning("Let me think.")
        .and_text("Running it.")
        .and_call("exec", json!({"command": command}));
    let test = TestEnv::new(
        Steps::new().on("go", [first.hold(Point::Midway, &gate), Answer::text("Done.")]),
    )
    .await;
    let session = test.session(agent()).await;
    let mut follower = session.follow(0);
    follower.next_event().await.unwrap();
    session.send("go").await.unwrap();

    let (mut order, mut text) = (Vec::new(), String::new());
    while order.last().is_none_or(|last| last != "tool.finished") {
        let update = soon(follower.next()).await.unwrap();
        let name = json!(update)
            .get("kind")
            .unwrap_or(&json!(update)["type"])
            .as_str()
            .unwrap()
            .to_owned();
        match &update {
            Update::Delta(delta) if delta.kind == DeltaKind::Output => {
                assert_eq!((delta.turn, delta.step, &*delta.text), (1, 1, "early\n"));
                let_go(&session, "a").await;
            }
            Update::Delta(delta) => {
                text += &delta.text;
                gate.open();
            }
            _ => {}
        }
        assert_eq!(serde_json::from_value::<Update>(json!(update)).unwrap(), update);
        order.push(name);
    }
    order.retain(|name| name != "sandbox.state");
    order.dedup();
    assert_eq!(
        order[1..],
        [
            "user.message",
            "reasoning",
            "text",
            "agent.message",
            "tool.started",
            "output",
            "tool.finished"
        ]
    );
    assert_eq!(text, "Let me think.Running it.");
    turn_end(&session, 1).await;
    test.finish().await;
}

#[tokio::test]
async fn a_follower_that_does_not_read_slows_nobody_and_misses_no_event() {
    let script = |asked: &Conversation| match asked.replies() {
        ..200 => Answer::text("Still working on it.").and_call("process_list", json!({})),
        _ => Answer::text("done"),
    };
    let test = TestEnv::new(script).await;
    let session = test.session(agent()).await;
    let mut idle = session.follow(0);
    let mut seen = vec![idle.next_event().await.unwrap()];
    assert_eq!(session.ask("go").await.unwrap(), "done");
    while !matches!(seen.last().unwrap().kind, EventKind::TurnEnded { .. }) {
        seen.push(soon(idle.next_event()).await.unwrap());
    }
    assert!(seen.len() > 600);
    assert_eq!(seen, history(&session).await);
    test.finish().await;
}

#[tokio::test]
async fn pages_cover_the_events_exactly_in_both_directions() {
    let test = TestEnv::new(Answer::text("ok")).await;
    let session = test.session(agent()).await;
    for _ in 0..3 {
        session.ask("hello").await.unwrap();
    }
    let whole = history(&session).await;
    assert_eq!((whole.len(), whole[0].seq), (13, 1));
    for limit in 1..=14 {
        let (mut forward, mut next) = (Vec::new(), Some("0".to_owned()));
        while let Some(cursor) = next {
            let page =
                session.events(EventRange::After(cursor.parse().unwrap()), limit).await.unwrap();
            assert!(page.data.len() <= limit);
            forward.extend(page.data);
            next = page.next;
        }
        let (mut backward, mut next) = (Vec::new(), Some(u64::MAX.to_string()));
        while let Some(cursor) = next {
            let page =
                session.events(EventRange::Before(cursor.parse().unwrap()), limit).await.unwrap();
            backward.splice(0..0, page.data);
            next = page.next;
        }
        assert_eq!((&forward, &backward), (&whole, &whole), "limit {limit}");
    }
}

#[tokio::test]
async fn a_follower_sees_what_another_process_does_and_ends_with_the_session() {
    let test = TestEnv::new(Answer::text("ok")).await;
    let session = test.session(agent()).await;
    let mut follower = session.follow(0);
    follower.next_event().await.unwrap();
    test.second()
        .await
        .get_session(session.id())
        .await
        .unwrap()
        .ask("from elsewhere")
        .await
        .unwrap();
    while !matches!(soon(follower.next_event()).await.unwrap().kind, EventKind::TurnEnded { .. }) {}

    session.delete().await.unwrap();
    assert_eq!(soon(follower.next()).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn images_are_shrunk_for_the_model_and_kept_as_attachments() {
    let steps = Steps::new()
        .on("look", [Answer::call("read_file", json!({"path": "wide.png"})), Answer::text("ok")]);
    let test = TestEnv::new(steps).await;
    let new = NewSession::new(agent());
    let session = test.outboard.session(new).await.unwrap();
    session.sandbox().await.unwrap().write_file("wide.png", png(2162, 322)).await.unwrap();
    session.ask(Message::new("look").image(png(30, 20))).await.unwrap();
    let widths: Vec<_> =
        test.model.last_request().conversation.images().iter().map(|image| image.width).collect();
    assert!(widths.len() == 2 && widths[0] == 30 && widths[1] <= 2000, "{widths:?}");

    let sent = event(&session, json!({"type": "user.message"})).await;
    let found = session.attachment(sent["attachments"][0]["id"].as_str().unwrap()).await.unwrap();
    assert_eq!((found.media_type, found.bytes), ("image/png".to_owned(), png(30, 20)));
    let read = event(&session, json!({"type": "tool.finished"})).await;
    session.attachment(read["attachments"][0]["id"].as_str().unwrap()).await.unwrap();
    for wrong in ["att_1_0", "att_0_0", "att_99999999999_0", "../x"] {
        assert_eq!(session.attachment(wrong).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    test.finish().await;
}
