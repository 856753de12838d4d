use std::time::Duration;

use outboard::{Agent, Limits, ModelSettings, NewSession, Outboard, ProviderSettings};
use outboard_testkit::{Answer, Api, Conversation, ModelServer, Point};
use serde_json::json;

use crate::test_env::*;

#[tokio::test]
async fn a_transient_failure_is_retried_and_its_output_thrown_away() {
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
            let test = TestEnv::new(Answer::text("whole").after([fault])).await;
            let session = test.session(Agent::new(api.model())).await;
            assert_eq!(session.ask("hello").await.unwrap(), "whole");
            assert_eq!(all(&session, "model.retrying").await.len(), 1);
            assert_eq!(outputs(&session).await, [] as [String; 0]);
            test.finish().await;
        },
    );
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn a_connection_that_closes_before_any_answer_is_replaced_at_once_but_only_once() {
    for (closes, retries) in [(1, 0), (2, 1)] {
        let test = TestEnv::new(
            Answer::text("whole").after(vec![Answer::empty().reset(Point::BeforeHeaders); closes]),
        )
        .await;
        let session = test.session(agent()).await;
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
        let test =
            TestEnv::with(model, |builder| builder.model_timeout(Duration::from_millis(500))).await;
        let session = test.session(agent()).await;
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
        (Answer::status(503), "503"),
        (Answer::status(307).header("location", "/elsewhere"), "307"),
        (Answer::raw_call("exec", r#"{"command": "rm -r build/tm"#).length(), "replies"),
    ] {
        let script = move |asked: &Conversation| {
            if asked.mentions("again") { Answer::text("ok") } else { fault.clone() }
        };
        let test = TestEnv::new(script).await;
        let session = test.session(agent().limits(Limits::default().retry_seconds(1))).await;
        let error = soon(session.ask("hello")).await.unwrap_err();
        assert!(error.to_string().contains(told), "{error}");
        assert_eq!(all(&session, "tool.started").await.len(), 0);
        assert_eq!(session.ask("again").await.unwrap(), "ok");
        test.finish().await;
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
        let mut test = TestEnv::with(model, |builder| builder).await;
        let session = test.session(Agent::new(api.model())).await;
        session.send("list for ever").await.unwrap();
        event(&session, json!({"type": "context.compacted"})).await;
        let session = test.restart(&session).await;
        assert_eq!(turn_end(&session, 1).await["reason"], "done", "{api:?}");
        test.outboard.shut_down().await;
    }
}

#[tokio::test]
async fn a_price_or_a_budget_that_is_no_amount_of_money_is_refused() {
    let model = ModelServer::start(Answer::text("ok")).await;
    let test = TestEnv::with(model, |builder| builder.agent("named", agent())).await;
    for wrong in [f64::NAN, f64::INFINITY, -1.0] {
        let priced = ModelSettings::default().prices(1.0, wrong);
        let opened = Outboard::builder(test.data()).model(Api::Chat.model(), priced).open().await;
        assert!(opened.unwrap_err().to_string().contains("`prices`"));

        let new = NewSession::new(agent().limits(Limits::default().usd_per_session(wrong)));
        for new in [new.clone(), new.base("named")] {
            let refusal = test.outboard.session(new).await.unwrap_err();
            assert!(refusal.to_string().contains("usd_per_session"), "{refusal}");
        }
    }
    test.finish().await;
}
