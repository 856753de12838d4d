use outboard_testkit::{Repository, Steps, supplied};
use serde_json::json;

use super::{Served, is_isolated, log_of, succeed};
use crate::test_env::TestEnv;

/// Generated input names hosts and paths. The namespace keeps it from the first, and the hooks from the second.
#[tokio::test]
async fn as_root_schemathesis_finds_no_server_error_and_no_departure_from_the_document() {
    if !is_isolated().await {
        return;
    }
    let mut env = TestEnv::new(Steps::new()).await;
    let repository = Repository::with_files([("README", "hello\n")]);
    let server = Served::start(&env).await;
    let session = server.create("/v1/sessions", json!({"message": "hello"})).await;
    let hooks = env.write("work/hooks.py", include_str!("schemathesis_hooks.py"));
    env.set("SCHEMATHESIS_HOOKS", hooks);
    env.set("PINNED_REPOSITORY", repository.path());
    env.set("PINNED_FOLDER", env.write("folder/file", "").parent().unwrap());
    env.set("KNOWN_SESSION", &session);
    env.set("KNOWN_SANDBOX", server.create("/v1/sandboxes", json!({})).await);

    let examples = std::env::var("OUTBOARD_TEST_EXAMPLES").unwrap_or("10".into());
    let mut schemathesis = env.program(supplied("OUTBOARD_TEST_PYTHON").as_ref());
    schemathesis
        .args(["-m", "schemathesis.cli", "run", &format!("{}/openapi.json", server.url)])
        .args(["--header", &format!("Authorization: Bearer {}", server.token)])
        .args(["--seed", "1", "--max-examples", &examples, "--phases", "coverage,fuzzing"])
        .args(["--request-timeout", "120", "--suppress-health-check", "all"])
        // No schema can say which models, cursors and branches exist.
        .args(["--checks", "all", "--exclude-checks", "positive_data_acceptance"])
        // Its answers are those of whatever listens in the sandbox, and 502 if nothing does.
        .args(["--exclude-operation-id", "proxyPort"]);
    succeed(&mut schemathesis).await;

    let metrics = server.get("/metrics").await.text();
    for route in
        ["/exec\",status=\"200", "/messages\",status=\"202", "/v1/sandboxes\",status=\"201"]
    {
        assert!(metrics.contains(route), "no request got as far as {route}: {metrics}");
    }
    assert!(!metrics.contains("status=\"5") && !log_of(&env).contains("panicked"), "{metrics}");
}
