use outboard_testkit::e2b::E2bServer;
use tokio::process::Command;

/// Runs one function of `e2b_sdk.py` against a new stand-in.
async fn check_with_the_official_sdk(scenario: &str) {
    let server = E2bServer::start().await;
    let mut command = Command::from(outboard_testkit::python());
    command.args(["-c", include_str!("e2b_sdk.py"), scenario]).envs(server.env());
    let output = command.output().await.unwrap();
    assert_eq!(server.refusals(), [""; 0]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_official_sdk_creates_finds_pauses_resumes_and_kills() {
    check_with_the_official_sdk("lifecycle").await;
}

#[tokio::test]
async fn the_official_sdk_runs_commands_and_moves_files() {
    check_with_the_official_sdk("commands_and_files").await;
}

#[tokio::test]
async fn the_official_sdk_meets_the_awkward_side_of_envd() {
    check_with_the_official_sdk("awkward_envd").await;
}
