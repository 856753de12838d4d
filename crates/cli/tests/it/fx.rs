//! The fx harness through the binary: `doctor`, and the real module where there is one.

use outboard_testkit::{Answer, Api, FxStandIn, Gate, Point, Steps};
use serde_json::{Value, json};

use crate::serve::Served;
use crate::test_env::TestEnv;

async fn diagnosis(env: &TestEnv, code: i32) -> Value {
    let findings = env.run(["doctor", "--json"]).await.exited(code, "").json();
    let mut checks = findings["checks"].as_array().unwrap().iter();
    checks.find(|check| check["subject"] == "fx").unwrap().clone()
}

#[tokio::test]
async fn doctor_says_what_a_module_supports_or_what_is_wrong_with_it() {
    let mut env = TestEnv::new(Steps::new()).await;
    assert_eq!(diagnosis(&env, 0).await["status"], "unused");
    env.write("home/.config/outboard/fx.wasm", std::fs::read(FxStandIn::Old.path()).unwrap());
    env.config("fx_module = 'fx.wasm'");
    let finding = diagnosis(&env, 0).await["finding"].to_string();
    assert!(finding.contains("older generation: no tools, no steering, no journal"), "{finding}");
    assert_eq!(env.run(["run", "--harness", "fx", "hi"]).await.succeeded().stdout, "Done.\n");

    env.set("OUTBOARD_FX_MODULE", FxStandIn::New.path());
    let finding = diagnosis(&env, 0).await["finding"].to_string();
    assert!(finding.contains("newer generation: tools, steering, journal"), "{finding}");
    env.set("OUTBOARD_FX_MODULE", env.write("page.wasm", "<html>"));
    let check = diagnosis(&env, 1).await;
    assert!(check["finding"].to_string().contains("is not WebAssembly"), "{check}");
    assert!(check["fix"].to_string().contains("libfx"), "{check}");
}

async fn with_real_module(steps: Steps) -> TestEnv {
    let mut env = TestEnv::new(steps).await;
    let module = std::env::var("OUTBOARD_FX_MODULE").expect("OUTBOARD_FX_MODULE names the module");
    env.set("OUTBOARD_FX_MODULE", module);
    env
}

async fn chats_cancels_and_restores(api: Api) {
    let (cancelled, killed) = (Gate::new(), Gate::new());
    let steps = Steps::new()
        .on("cue-chat", [Answer::reasoning("Hm.").and_text("It is a **plum**.")])
        .on("cue-cancel", [Answer::text("Never finished.").hold(Point::Midway, &cancelled)])
        .on("cue-kill", [Answer::text("Caught up.").hold(Point::Midway, &killed)])
        .on("cue-steer", [Answer::text("Steered.")]);
    let env = with_real_module(steps).await;
    let server = Served::start(&env).await;
    let agent = json!({"harness": "fx", "model": api.model(), "instructions": "Speak Latin."});
    let session = &server.create("/v1/sessions", agent).await;
    let send = async |server: &Served, text: &str| {
        server.post(&format!("{session}/messages"), json!({"text": text})).await.json(202);
    };
    let ends = async |server: &Served, turn: u32, reason: &str| {
        let end = server.event(session, json!({"type": "turn.ended", "turn": turn})).await;
        assert_eq!(end["reason"], reason, "{end}");
    };

    send(&server, "cue-chat").await;
    ends(&server, 1, "done").await;
    send(&server, "cue-cancel").await;
    cancelled.reached().await;
    server.post(&format!("{session}/cancel"), json!({})).await.json(202);
    ends(&server, 2, "cancelled").await;
    send(&server, "cue-kill").await;
    killed.reached().await;
    server.kill().await;

    let server = Served::start(&env).await;
    env.model.wait_for_requests(4).await;
    send(&server, "cue-steer").await;
    killed.open();
    ends(&server, 3, "done").await;
    send(&server, "cue-memory").await;
    ends(&server, 4, "done").await;

    let last = env.model.last_request();
    let cues = last.user_texts().into_iter().filter(|text| text.starts_with("cue-"));
    assert_eq!(
        Vec::from_iter(cues),
        ["cue-chat", "cue-cancel", "cue-kill", "cue-steer", "cue-memory"]
    );
    assert_eq!(last.assistant_texts(), ["It is a **plum**.", "Caught up.", "Steered."]);
    assert!(last.mentions("Speak Latin.") && env.model.rewrites().is_empty());
    assert!(api != Api::Messages || last.reasoning() == ["Hm."] && last.cache_read_tokens > 0);
    assert_eq!(server.get(session).await.json(200)["sandbox"]["state"], "none");
    assert!(!env.path("data/sandboxes").exists());
    env.model.assert_sound();
}

#[tokio::test]
#[ignore = "needs fx-core.wasm: set OUTBOARD_FX_MODULE to its full path and pass --ignored"]
async fn the_real_module_chats_cancels_and_restores_through_messages() {
    chats_cancels_and_restores(Api::Messages).await;
}

#[tokio::test]
#[ignore = "needs fx-core.wasm: set OUTBOARD_FX_MODULE to its full path and pass --ignored"]
async fn the_real_module_chats_cancels_and_restores_through_chat_completions() {
    chats_cancels_and_restores(Api::Chat).await;
}

#[tokio::test]
#[ignore = "needs fx-core.wasm: set OUTBOARD_FX_MODULE to its full path and pass --ignored"]
async fn the_real_module_shortens_its_history_and_no_signature_goes_stale() {
    let env = with_real_module(Steps::new().otherwise(Answer::reasoning("Hm.").and_text("Noted.")));
    let env = env.await;
    assert_eq!(diagnosis(&env, 0).await["status"], "ok");
    let server = Served::start(&env).await;
    let agent = json!({"harness": "fx", "model": Api::Messages.model(), "context_window": 1000});
    let session = &server.create("/v1/sessions", agent).await;
    let text = |turn| format!("Note {turn}: {}", "word ".repeat(80));
    for turn in 1..=4 {
        server.post(&format!("{session}/messages"), json!({"text": text(turn)})).await.json(202);
        server.event(session, json!({"type": "turn.ended", "turn": turn, "reason": "done"})).await;
    }
    let last = env.model.last_request();
    assert!(last.mentions(&text(3)) && !last.mentions(&text(1)), "{:?}", last.user_texts());
    assert_eq!(env.model.request_count(), 4);
    env.model.assert_sound();
}
