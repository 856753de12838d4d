use outboard_testkit::{Reply, Steps};
use serde_json::json;

use super::{Served, log_of};
use crate::test_env::TestEnv;

#[tokio::test]
async fn a_made_token_outlives_a_restart_and_no_secret_reaches_the_log() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.set("OUTBOARD_LOG", "trace");
    let server = Served::start(&env).await;
    let body = json!({"message": "secret words", "sandbox": {"env": {"KEY": "secret value"}}});
    let session = server.create("/v1/sessions", body).await;
    server.event(&session, json!({"type": "turn.ended"})).await;
    server.get("/v1/sessions?metadata.user=secret").await.json(200);
    Reply::to(server.http.get(format!("{}/v1/secret", server.url)).bearer_auth("secret"))
        .await
        .json(401);
    let token = server.token.clone();
    server.terminate().await;

    assert_eq!(Served::start(&env).await.token, token);
    let log = log_of(&env);
    assert!(
        log.contains(session.rsplit('/').next().unwrap()) && log.contains("status=401"),
        "{log}"
    );
    assert!(!log.contains("secret") && !log.contains(&token), "{log}");
}

#[tokio::test]
async fn the_address_and_the_token_come_from_the_settings() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.config("[server]\nlisten = '127.0.0.2:0'\n[agents.terse]\ninstructions = 'Be brief.'");
    env.set("OUTBOARD_TOKEN", "chosen");
    let server = Served::by(&env, env.command(["serve"])).await;
    assert!(server.url.starts_with("http://127.0.0.2:") && !env.path("data/token").exists());
    assert_eq!(server.get("/v1/agents").await.list()[0]["name"], "terse");

    let taken = server.url.trim_start_matches("http://");
    env.run(["serve", "--listen", taken]).await.exited(2, "already in use");
    env.run(["serve", "--listen", "7700"]).await.exited(2, "written like 127.0.0.1:7700");
    env.run(["serve", "--url", &server.url]).await.exited(2, "use --listen");
    env.set("OUTBOARD_TOKEN", "né");
    env.run(["serve"]).await.exited(2, "OUTBOARD_TOKEN");
}
