//! Sessions in a kind of sandbox that was registered on the builder.

#[allow(dead_code, reason = "its `main`")]
#[path = "../../../sandbox/examples/driver.rs"]
mod example;

use outboard::Outboard;
use outboard::sandbox::SandboxConfig;
use outboard_testkit::{Answer, ModelServer, Steps};

use self::example::{UNSHARE, Unshare};
use crate::test_env::*;

#[tokio::test]
async fn a_session_keeps_its_files_through_a_backend_that_lacks_its_driver() {
    let steps = Steps::new()
        .on("write", [exec("echo kept >file"), Answer::text("ok")])
        .on("read", [exec("cat file"), Answer::echo()]);
    let model = ModelServer::start(steps).await;
    let mut test = TestEnv::with(model, |builder| builder.driver(UNSHARE, Unshare::new)).await;
    let agent = agent().sandbox(SandboxConfig::new().kind(UNSHARE));
    let session = test.session(agent.clone()).await;
    session.ask("write").await.unwrap();
    test.outboard.shut_down().await;

    let without = Outboard::builder(test.data()).variables(test.model.env()).open().await.unwrap();
    without.recover().await.unwrap();
    let error = without.session(agent).await.unwrap_err();
    assert!(error.to_string().contains(r#"unknown sandbox kind "unshare""#), "{error}");
    let sandbox = without.get_session(session.id()).await.unwrap().sandbox().await.unwrap();
    let error = sandbox.exec("true").await.unwrap_err();
    assert!(error.to_string().contains("no driver for unshare sandboxes"), "{error}");
    without.close().await;

    let session = test.restart(&session).await;
    assert!(session.ask("read").await.unwrap().contains("kept"));
    test.finish().await;
}
