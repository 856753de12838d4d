use outboard_testkit::{Answer, Steps};

use crate::test_env::{TestEnv, exec};

#[tokio::test]
async fn each_line_is_a_turn_however_the_file_was_saved() {
    let steps = Steps::new()
        .on("first é", [exec("echo made > file"), Answer::text("One\x1b[31m.")])
        .on("second", [Answer::text("Two.")]);
    let env = TestEnv::new(steps).await;
    let lines = "\u{feff}first é\r\n\r\n/diff\r\n/compact\r\nsecond";
    let utf16: Vec<u8> = lines.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [lines.as_bytes(), &utf16] {
        let ran = env.run_with_input(["chat"], input).await.exited(0, "context compacted");
        assert!(ran.stdout.starts_with("One.\ndiff --git"), "{ran:?}");
        assert!(ran.stdout.ends_with("+made\nTwo.\n") && !ran.stderr.contains('\x1b'), "{ran:?}");
        assert_eq!(env.model.last_request().conversation.last_user_text(), "second");
    }
}

#[tokio::test]
async fn a_script_stops_at_its_first_failure() {
    let env = TestEnv::new(Answer::status(401)).await;
    env.run_with_input(["chat"], b"/nonsense\nnever\n").await.exited(2, "there is no /nonsense");
    env.run_with_input(["chat"], &vec![b'a'; 5 << 20]).await.exited(2, "4 MiB");
    env.run(["chat", "--model", "nobody/nothing"]).await.exited(2, "nobody");
    assert!(env.model.requests().is_empty());
    env.run_with_input(["chat"], b"one\nnever\n").await.exited(1, "401");
    assert_eq!(env.model.requests().len(), 1);
}

#[tokio::test]
async fn a_compaction_that_fails_stops_a_script() {
    let env = TestEnv::new(Steps::new().summary(Answer::status(401))).await;
    let ran = env.run_with_input(["chat"], b"/compact\none\n/compact\nnever\n").await;
    assert_eq!(ran.exited(1, "was not compacted").stdout, "Done.\n");
}

#[tokio::test]
async fn a_known_secret_is_masked_in_the_output_of_a_process() {
    crate::sandbox::both_ways(async |env| {
        env.run(["run", "hi", "--dir", ".", "--env", "DEPLOY_TOKEN=open-sesame-4711"])
            .await
            .succeeded();
        let id = env.session("last").await["sandbox"]["id"].take();
        let line = "echo is $DEPLOY_TOKEN; touch begun; sleep 600";
        let process = env.run(["sandbox", "spawn", id.as_str().unwrap(), "sh", "-c", line]).await;
        crate::sandbox::long_command_begins(env).await;
        let command = format!("/processes {}", process.succeeded().stdout.trim());
        let shown = env.run(["chat", "--session", "last", &command]).await.succeeded().stdout;
        assert!(shown.starts_with("is [") && !shown.contains("sesame"), "{shown}");
    })
    .await;
}
