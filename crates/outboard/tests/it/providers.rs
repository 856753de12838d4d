use std::time::Duration;

use outboard::{Agent, Effort, Message, Outboard, ProviderSettings};
use outboard_testkit::{Answer, Api, Conversation, Gate, ModelServer, Point, Steps};
use serde_json::json;

use crate::rig::*;

/// Tools, parallel calls, reasoning, a steer, a cancel, a crash and a compaction, each turn on the next of `apis`.
async fn long_work(apis: &[Api]) {
    let gate = Gate::new();
    let write = |path| json!({"path": path, "content": path});
    let think = || Answer::reasoning("First the files.");
    let steps = Steps::new()
        .on(
            "write",
            [
                think().and_call("write_file", write("a")).and_call("write_file", write("b")),
                think()
                    .and_call("read_file", json!({"path": "a"}))
                    .and_call("grep", json!({"pattern": "b"}))
                    .hold(Point::Midway, &gate),
            ],
        )
        .on("steer", [think().and_text("steered")])
        .on("linger", [think().and_call("exec", json!({"command": held("cancelled")}))])
        .on(
            "crash",
            [
                think().and_call("exec", json!({"command": held("crashed") + "; echo survived"})),
                Answer::echo(),
            ],
        )
        .on("recall", [think().and_call("exec", json!({"command": "cat a b"})), Answer::echo()])
        .summary(Answer::text("Goal: keep the files a and b."));
    let mut rig = Rig::new(steps).await;
    let mut models = apis.iter().cycle().map(|api| api.model());
    let session = rig.session(Agent::new(apis[0].model()).effort(Effort::High)).await;
    let mut say = |text| Message::new(text).model(models.next().unwrap());

    session.send(say("write")).await.unwrap();
    gate.reached().await;
    session.send("steer").await.unwrap();
    gate.open();
    assert_eq!(turn_end(&session, 1).await["reason"], "done");
    event(&session, json!({"text": "steered", "reasoning": "First the files."})).await;

    session.send(say("linger")).await.unwrap();
    until_held(&session, "cancelled").await;
    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 2).await["reason"], "cancelled");

    session.send(say("crash")).await.unwrap();
    until_held(&session, "crashed").await;
    let session = rig.restart(&session).await;
    let_go(&session, "crashed").await;
    assert_eq!(turn_end(&session, 3).await["reason"], "done");
    assert!(outputs(&session).await.last().unwrap().contains("survived"));
    assert_eq!(read(&session, "crashed.runs").await, "x\n");
    if apis.len() == 1 {
        assert_eq!(
            rig.model.rewrites(),
            [] as [usize; 0],
            "each request extends the last, across the restart too"
        );
    }

    session.compact().await.unwrap();
    event(&session, json!({"type": "context.compacted", "reason": "requested"})).await;
    assert!(session.ask(say("recall")).await.unwrap().contains("ab"));
    assert!(rig.model.last_request().conversation.mentions("keep the files a and b"));
    assert_eq!(all(&session, "user.message").await.len(), 5, "the whole history stays readable");
    for api in apis {
        assert!(rig.model.requests().iter().any(|request| request.conversation.api == *api));
    }
    rig.finish().await;
}

#[tokio::test]
async fn long_work_on_each_api() {
    for api in Api::ALL {
        long_work(&[api]).await;
    }
}

#[tokio::test]
async fn long_work_with_another_provider_at_each_turn() {
    long_work(&Api::ALL).await;
    long_work(&[Api::Gemini, Api::Chat, Api::Responses, Api::Messages]).await;
}

#[tokio::test]
async fn a_passing_failure_is_retried_and_its_output_thrown_away() {
    let half = || Answer::text("half").and_call("exec", json!({"command": "touch ran"}));
    let now = |status| Answer::status(status).header("retry-after-ms", 1);
    let faults = [
        now(429),
        now(503),
        half().cut(Point::Midway),
        half().reset(Point::Midway),
        half().stream_error(Point::Midway),
    ];
    let runs = Api::ALL.into_iter().flat_map(|api| faults.clone().map(|fault| (api, fault))).map(
        async |(api, fault)| {
            let rig = Rig::new(Answer::text("whole").after([fault])).await;
            let session = rig.session(Agent::new(api.model())).await;
            assert_eq!(session.ask("hello").await.unwrap(), "whole");
            assert_eq!(all(&session, "model.retrying").await.len(), 1);
            assert_eq!(outputs(&session).await, [] as [String; 0]);
            rig.finish().await;
        },
    );
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn a_connection_that_closes_before_any_answer_is_replaced_at_once_but_only_once() {
    for (closes, retries) in [(1, 0), (2, 1)] {
        let rig = Rig::new(
            Answer::text("whole").after(vec![Answer::empty().reset(Point::BeforeHeaders); closes]),
        )
        .await;
        let session = rig.session(agent()).await;
        assert_eq!(session.ask("hello").await.unwrap(), "whole");
        assert_eq!(all(&session, "model.retrying").await.len(), retries);
    }
}

#[tokio::test]
async fn a_provider_that_falls_silent_is_given_up_on() {
    for point in [Point::BeforeHeaders, Point::Midway] {
        let model =
            ModelServer::start(Answer::text("whole").after([Answer::text("half").stall(point)]))
                .await;
        let rig =
            Rig::with(model, |builder| builder.model_timeout(Duration::from_millis(500))).await;
        let session = rig.session(agent()).await;
        assert_eq!(session.ask("hello").await.unwrap(), "whole");
        let retry = event(&session, json!({"type": "model.retrying"})).await;
        assert!(retry["error"]["message"].as_str().unwrap().contains("sent nothing"), "{retry}");
    }
}

#[tokio::test]
async fn a_lasting_failure_ends_the_turn_and_the_next_message_works() {
    for (fault, told) in [
        (Answer::status(401), "ANTHROPIC_API_KEY"),
        (Answer::status(429).header("retry-after", 86400), "429"),
        (Answer::status(503).header("retry-after-ms", 1), "503"),
        (Answer::status(307).header("location", "/elsewhere"), "307"),
        (Answer::raw_call("exec", r#"{"command": "rm -r build/tm"#).length(), "replies"),
    ] {
        let script = move |asked: &Conversation| {
            if asked.mentions("again") { Answer::text("ok") } else { fault.clone() }
        };
        let rig = Rig::new(script).await;
        let session = rig.session(agent()).await;
        let error = soon(session.ask("hello")).await.unwrap_err();
        assert!(error.to_string().contains(told), "{error}");
        assert_eq!(all(&session, "tool.started").await.len(), 0);
        assert_eq!(session.ask("again").await.unwrap(), "ok");
        rig.finish().await;
    }
}

#[tokio::test]
async fn a_key_that_a_provider_quotes_is_not_stored() {
    let key = "sk-very-secret-0123456789";
    let quote =
        json!({"error": {"message": format!("Incorrect API key provided: {key}")}}).to_string();
    let model = ModelServer::builder()
        .key(outboard_testkit::rules::Key::Optional)
        .start(Answer::status(401).body(quote))
        .await;
    let data = tempfile::tempdir().unwrap();
    let provider = ProviderSettings::chat(format!("{}/v1", model.url())).key_variable("MINE_KEY");
    let builder =
        Outboard::builder(data.path()).provider("mine", provider).variables([("MINE_KEY", key)]);
    let outboard = builder.open().await.unwrap();
    let error =
        outboard.session(Agent::new("mine/m")).await.unwrap().ask("hello").await.unwrap_err();
    assert!(error.to_string().contains("MINE_KEY"), "{error}");
    assert_eq!(model.last_request().header("authorization").unwrap(), format!("Bearer {key}"));
    outboard.close().await;
    let stored = std::fs::read(data.path().join("outboard.db")).unwrap();
    let holds = |text: &str| stored.windows(text.len()).any(|window| window == text.as_bytes());
    assert!(holds("Incorrect API key") && !holds(key));
}

#[tokio::test]
async fn an_overflow_mid_turn_is_compacted_away_and_survives_a_restart() {
    for api in Api::ALL {
        let count = std::sync::atomic::AtomicUsize::new(0);
        let script = move |asked: &Conversation| match asked.is_summary_request() {
            true => Answer::text("Goal: go on listing."),
            false if count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) >= 30 => {
                Answer::text("done")
            }
            false => Answer::text("words ".repeat(300)).and_call("process_list", json!({})),
        };
        let model = ModelServer::builder().context_window(8000).start(script).await;
        let mut rig = Rig::with(model, |builder| builder).await;
        let session = rig.session(Agent::new(api.model())).await;
        session.send("list for ever").await.unwrap();
        event(&session, json!({"type": "context.compacted"})).await;
        let session = rig.restart(&session).await;
        assert_eq!(turn_end(&session, 1).await["reason"], "done", "{api:?}");
        rig.outboard.shut_down().await;
    }
}
