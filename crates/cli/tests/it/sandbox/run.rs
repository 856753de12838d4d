use std::net::Ipv4Addr;
use std::process::Stdio;

use outboard_testkit::{FileServer, supplied};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{LONG_COMMAND, both_ways, listed, long_command_begins, long_command_ends, new_env};
use crate::pty::Terminal;
use crate::test_env::{Exited, in_time};
use crate::watch::Running;

#[tokio::test]
async fn arguments_input_output_and_the_exit_code_pass_through_and_nothing_is_left() {
    both_ways(async |env| {
        let script = r#"printf '[%s]' "$@" "$GIVEN"; cat; echo oops >&2; exit 7"#;
        let start = ["sandbox", "run", "--env", "GIVEN=a=b", "--", "sh", "-c", script, "sh"];
        let arguments = ["two words", "", "it's", "$HOME;*", "--json", "a\nb"];
        let ran = env.run_with_input(start.into_iter().chain(arguments), b"input\r\n").await;
        let ran = ran.exited(7, "");
        assert_eq!(ran.stdout, "[two words][][it's][$HOME;*][--json][a\nb][a=b]input\r\n");
        assert_eq!(ran.stderr, "oops\n");

        let ran = env.run(["sandbox", "run", "--json", "sh", "-c", "echo hi; exit 3"]).await;
        let json = ran.exited(3, "").json();
        assert!(json["stdout"] == "hi\n" && json["exit_code"] == 3, "{json}");
        assert!(listed(env).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn bytes_stream_both_ways_exactly_while_the_command_runs() {
    both_ways(async |env| {
        let mut command = env.command(["sandbox", "run", "--", "head", "-c", "3000000"]);
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let sent: Vec<u8> = (0..=255).cycle().take(1_500_000).collect();
        for wanted in [1_400_000, 1_600_000] {
            let mut received = vec![0; wanted];
            let both = async {
                tokio::try_join!(stdin.write_all(&sent), stdout.read_exact(&mut received))
            };
            in_time(both).await.unwrap();
            assert!(received.ends_with(&sent[..wanted.min(sent.len())]));
        }
        // Its input is still open.
        Exited::of(child).await.succeeded();
    })
    .await;
}

#[tokio::test]
async fn output_is_exact_and_live_and_a_reader_that_leaves_ends_the_command_quietly() {
    both_ways(async |env| {
        let script = r"printf '\377'; seq 300000; yes";
        let mut child = env.command(["sandbox", "run", "sh", "-c", script]).spawn().unwrap();
        let numbers = (1..=300_000).flat_map(|number| format!("{number}\n").into_bytes());
        let wanted: Vec<_> = [0xff].into_iter().chain(numbers).collect();
        let mut received = vec![0; wanted.len()];
        in_time(child.stdout.take().unwrap().read_exact(&mut received)).await.unwrap();
        assert!(received == wanted);
        assert_eq!(Exited::of(child).await.exited(141, "").stderr, "");
        assert!(listed(env).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn ctrl_c_ends_the_command_and_removes_the_sandbox() {
    both_ways(async |env| {
        let command = env.command(["sandbox", "run", "--dir", ".", "sh", "-c", LONG_COMMAND]);
        let running = Running::start(command);
        long_command_begins(env).await;
        assert_eq!(listed(env).await.len(), 1, "other commands leave it alone");
        running.signal(Signal::INT);
        running.end().await.exited(130, "");
        long_command_ends(env).await;
        assert!(listed(env).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn the_next_command_removes_the_sandbox_of_one_that_was_killed() {
    let env = new_env().await;
    let command = env.command(["sandbox", "run", "--dir", ".", "sh", "-c", LONG_COMMAND]);
    let running = Running::start(command);
    long_command_begins(&env).await;
    running.kill().await;
    env.run(["sandbox", "run", "true"]).await.succeeded();
    assert!(listed(&env).await.is_empty());
    long_command_ends(&env).await;
}

#[tokio::test]
async fn what_went_wrong_is_explained_on_stderr() {
    both_ways(async |env| {
        let run =
            async |rest: &[&str]| env.run(["sandbox", "run"].iter().chain(rest).copied()).await;
        run(&["--timeout", "0.1", "sleep", "600"]).await.exited(124, "raise --timeout");
        run(&["ls | wc"]).await.exited(127, "sh -c");
        run(&["./missing"]).await.exited(127, "missing");
        run(&["/etc/passwd"]).await.exited(126, "Permission denied");
        run(&["--dir", "missing", "true"]).await.exited(2, "missing");

        let server = FileServer::start_on(Ipv4Addr::new(127, 0, 0, 2));
        let fetch = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])";
        let url = server.serve("file", "content");
        run(&["--network", "none", "python3", "-c", fetch, &url]).await.exited(1, "is blocked");
        assert!(listed(env).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn on_docker_a_cap_that_was_hit_is_named() {
    let mut env = new_env().await;
    env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    let image = supplied("OUTBOARD_TEST_DOCKER_IMAGE");
    let start = ["sandbox", "run", "--sandbox", "docker", "--image", &image, "--memory", "32m"];
    env.run(start.into_iter().chain(["tail", "/dev/zero"])).await.exited(137, "memory_mb");
    assert!(listed(&env).await.is_empty());
}

#[tokio::test]
async fn a_terminal_gets_no_escape_sequence_and_a_pipe_gets_them_all() {
    both_ways(async |env| {
        let script = r"printf 'a\033]52;c;aGk=\007b\n'; printf 'c\033[2Jd\n' >&2";
        let arguments = ["sandbox", "run", "sh", "-c", script];
        let (code, screen) = Terminal::start(env.command(arguments)).end().await;
        let mut lines: Vec<_> = screen.lines().collect();
        lines.sort_unstable();
        assert_eq!((code, lines), (Some(0), vec!["ab", "cd"]));
        let piped = env.run(arguments).await.succeeded();
        assert_eq!([piped.stdout, piped.stderr], ["a\x1b]52;c;aGk=\x07b\n", "c\x1b[2Jd\n"]);
    })
    .await;
}

#[tokio::test]
async fn input_of_any_size_arrives_whole_and_a_silent_pipe_holds_nothing_up() {
    both_ways(async |env| {
        let large = vec![0xff; 20 << 20];
        let ran = env.run_with_input(["sandbox", "run", "--json", "wc", "-c"], &large).await;
        assert_eq!(ran.succeeded().json()["stdout"], format!("{}\n", large.len()));

        let (silent, _writer) = std::io::pipe().unwrap();
        let child = env.command(["sandbox", "run", "echo", "hi"]).stdin(silent).spawn().unwrap();
        assert_eq!(Exited::of(child).await.succeeded().stdout, "hi\n");

        let mut terminal = Terminal::start(env.command(["sandbox", "run", "sed", "s/a/b/;q"]));
        terminal.type_line("typed a");
        terminal.expect("typed b").await;
        assert_eq!(terminal.end().await.0, Some(0));
    })
    .await;
}

#[tokio::test]
async fn a_program_that_is_left_running_is_named_before_it_ends_with_the_sandbox() {
    both_ways(async |env| {
        let line = "sleep 600 & until grep -q sleep /proc/$!/comm; do :; done";
        env.run(["sandbox", "run", "sh", "-c", line])
            .await
            .exited(0, "`sleep 600` is still running");
    })
    .await;
}
