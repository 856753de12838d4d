//! What `run` does with input that is piped to it.

use std::fs::File;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_testkit::Steps;
use tokio::io::AsyncWriteExt;

use crate::alike::both_ways;
use crate::sandbox::PIXEL;
use crate::test_env::{Exited, TestEnv};
use crate::watch::Running;

both_ways!(
    piped_input_is_sent_with_the_prompt_and_stderr_says_so,
    piped_input_is_the_next_message_of_a_session,
    a_silent_pipe_is_skipped_aloud_and_a_slow_one_is_read_to_its_end,
    a_while_read_loop_keeps_its_lines_with_n,
    input_that_cannot_be_sent_is_refused_and_an_image_can_be_attached,
);

fn script() -> Steps {
    Steps::new()
}

fn last_message(env: &TestEnv) -> String {
    env.model.last_request().conversation.last_user_text().to_owned()
}

/// Runs a line of bash, in which `$0` is the command.
async fn bash(env: &TestEnv, line: &str) -> Exited {
    let mut bash = env.program("bash".as_ref());
    Exited::of(bash.args(["-c", line, env!("CARGO_BIN_EXE_outboard")]).spawn().unwrap()).await
}

async fn piped_input_is_sent_with_the_prompt_and_stderr_says_so(env: &mut TestEnv) {
    env.write("work/log", "it broke\n");
    for line in [
        r#"cat log | "$0" run Explain"#,
        r#""$0" run --quiet Explain < log"#,
        "\"$0\" run --json Explain <<END\nit broke\nEND",
    ] {
        bash(env, line).await.exited(0, "sending 9 bytes from stdin");
        assert_eq!(last_message(env), "Explain\n\n<stdin>\nit broke\n</stdin>");
    }
    assert_eq!(env.session("last").await["title"], "Explain");

    // The second is what `nohup` leaves.
    for line in [r#"true | "$0" run Explain"#, r#""$0" run Explain 0> /dev/null"#] {
        assert!(!bash(env, line).await.succeeded().stderr.contains("stdin"));
        assert_eq!(last_message(env), "Explain");
    }
}

async fn piped_input_is_the_next_message_of_a_session(env: &mut TestEnv) {
    env.run(["run", "first"]).await.succeeded();
    env.run_with_input(["run", "--session", "last"], b"second").await.exited(0, "from stdin");
    assert_eq!(last_message(env), "second");
    env.run_with_input(["run", "-n", "--session", "last"], b"x").await.exited(0, "already ended");
    assert_eq!(env.model.request_count(), 2);
}

async fn a_silent_pipe_is_skipped_aloud_and_a_slow_one_is_read_to_its_end(env: &mut TestEnv) {
    let (silent, _writer) = std::io::pipe().unwrap();
    let child = env.command(["run", "--quiet", "Explain"]).stdin(silent).spawn().unwrap();
    Exited::of(child).await.exited(0, "stdin was silent for 3 s, so it is skipped");
    assert_eq!(last_message(env), "Explain");

    for (flags, early) in [(&[][..], "the start, "), (&["--wait-for-stdin"], "")] {
        let mut command = env.command(["run", "Explain"].iter().chain(flags).copied());
        command.stdin(Stdio::piped());
        let mut running = Running::start(command);
        let mut input = running.child.stdin.take().unwrap();
        input.write_all(early.as_bytes()).await.unwrap();
        running.expect("waiting for the end of stdin").await;
        input.write_all(b"the end").await.unwrap();
        drop(input);
        running.end().await.succeeded();
        assert!(last_message(env).contains(&format!("<stdin>\n{early}the end\n")));
    }
}

async fn a_while_read_loop_keeps_its_lines_with_n(env: &mut TestEnv) {
    let line = r#"printf 'one\ntwo\n' | while read -r task; do "$0" run -n "$task"; done"#;
    assert_eq!(bash(env, line).await.succeeded().stdout, "Done.\nDone.\n");
    assert_eq!(last_message(env), "two");
    env.run(["run", "-n", "-"]).await.exited(2, "cannot go with -n");
}

async fn input_that_cannot_be_sent_is_refused_and_an_image_can_be_attached(env: &mut TestEnv) {
    let image = BASE64_STANDARD.decode(PIXEL).unwrap();
    env.run_with_input(["run", "Explain"], &image).await.exited(2, "--attach -");
    env.run_with_input(["run", "Explain"], &vec![b'a'; 5 << 20]).await.exited(2, "4 MiB");
    let endless = env.command(["run", "Explain"]).stdin(File::open("/dev/zero").unwrap()).spawn();
    Exited::of(endless.unwrap()).await.exited(2, "too large");
    assert_eq!(env.model.request_count(), 0);

    env.write("work/dot.png", image);
    for line in [
        r#"cat dot.png | "$0" run Explain --attach -"#,
        r#""$0" run Explain --attach /dev/stdin < dot.png"#,
    ] {
        bash(env, line).await.succeeded();
        assert_eq!(env.model.last_request().conversation.images().len(), 1);
    }
}
