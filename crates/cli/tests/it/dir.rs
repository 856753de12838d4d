//! Git in `--dir`, with and without a server.

use outboard_testkit::{Answer, Steps};

use crate::test_env::{TestEnv, exec};

#[tokio::test]
async fn git_writable_is_given_to_a_session_and_taken_back_by_flag() {
    let steps = Steps::new().on("add", [exec("git init -q; touch a; git add a"), Answer::echo()]);
    let env = TestEnv::new(steps).await;
    let refused = env.run(["run", "--dir", ".", "add"]).await.succeeded().stdout;
    assert!(
        refused.contains("cannot be made a git repository") && refused.contains("--git-writable"),
        "{refused}"
    );
    let again =
        async |flag| env.run(["run", "--session", "last", flag, "add"]).await.succeeded().stdout;
    assert!(again("--git-writable").await.contains("Exit code 0"));
    assert!(again("--git-writable=false").await.contains("Read-only file system"));
}

#[tokio::test]
async fn a_sandbox_without_a_session_says_what_it_disarmed() {
    let env = TestEnv::new(Steps::new()).await;
    let plant = "git init -q new; git -C new config core.fsmonitor x";
    env.run(["sandbox", "run", "--dir", ".", "sh", "-c", plant])
        .await
        .exited(0, "core.fsmonitor in new/.git/config");
}
