use outboard_testkit::Client;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{LONG_COMMAND, both_ways, create, listed, long_command_begins, long_command_ends};
use crate::test_env::in_time;
use crate::watch::Running;

#[tokio::test]
async fn a_sandbox_is_reopened_by_id_until_it_is_deleted() {
    both_ways(async |env| {
        let id = &*create(env, &["--env", "KEPT=secret-value"]).await;
        let sh = async |line| env.run(["sandbox", "exec", id, "--", "sh", "-c", line]).await;
        let list = listed(env).await;
        assert!(list[0]["id"] == id && list[0]["state"] == "none", "{list:?}");
        assert!(!list[0].to_string().contains("secret-value"));

        sh("mkdir sub; echo $KEPT > sub/file; touch /tmp/scratch").await.succeeded();
        sh("test -e /tmp/scratch").await.succeeded();
        let table = env.run(["sandbox", "list"]).await.succeeded().stdout;
        assert!(table.contains(id) && table.contains("awake"), "{table}");
        let slept = env.run(["sandbox", "sleep", id, "--json"]).await.succeeded().json();
        assert_eq!(slept["state"], "asleep");
        let flags = ["sandbox", "exec", id, "--cwd", "sub", "--env", "NAME=file"];
        let read = env.run(flags.into_iter().chain(["sh", "-c", "cat $NAME"])).await;
        assert_eq!(read.succeeded().stdout, "secret-value\n");

        env.run(["sandbox", "delete", id, ".."]).await.exited(2, "sandbox list");
        assert_eq!(listed(env).await.len(), 1);
        env.run(["sandbox", "delete", id]).await.succeeded();
        sh("true").await.exited(2, "there is no sandbox");
    })
    .await;
}

#[tokio::test]
async fn a_cap_is_set_and_raised_by_flag() {
    both_ways(async |env| {
        let id = &*create(env, &["--disk", "2m"]).await;
        let allocate = async || env.run(["sandbox", "exec", id, "fallocate", "-l4M", "big"]).await;
        allocate().await.exited(1, "`disk_mb` (now 2)");
        let raised = env.run(["sandbox", "update", id, "--disk", "1g", "--json"]).await;
        assert_eq!(raised.succeeded().json()["config"]["disk_mb"], 1024);
        allocate().await.succeeded();
    })
    .await;
}

#[tokio::test]
async fn what_would_need_a_server_says_so() {
    let env = super::new_env().await;
    env.run(["sandbox", "create", "--sandbox", "memory"]).await.exited(2, "outboard serve");
    let id = &*create(&env, &[]).await;
    env.run(["sandbox", "spawn", id, "true"]).await.exited(0, "reaches the web only while");
    env.config("default_sandbox = 'memory'");
    env.run(["sandbox", "create"]).await.exited(2, "outboard serve");
}

#[tokio::test]
async fn ctrl_c_ends_the_command_and_keeps_the_sandbox() {
    both_ways(async |env| {
        let id = &*create(env, &["--dir", "."]).await;
        let running =
            Running::start(env.command(["sandbox", "exec", id, "sh", "-c", LONG_COMMAND]));
        long_command_begins(env).await;
        running.signal(Signal::INT);
        running.end().await.exited(130, "");
        long_command_ends(env).await;
        assert_eq!(listed(env).await[0]["state"], "awake");
    })
    .await;
}

#[tokio::test]
async fn a_spawned_server_outlives_its_command_and_is_reached_through_a_port() {
    both_ways(async |env| {
        env.write("work/page.txt", "from inside");
        let id = &*create(env, &["--dir", ".", "--network", "none"]).await;
        let program = "import http.server as h\n\
                       server = h.HTTPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler)\n\
                       print('it is up', flush=True); open('begun', 'w'); server.serve_forever()";
        let spawned = env.run(["sandbox", "spawn", id, "--", "python3", "-c", program]).await;
        let process = spawned.succeeded().stdout.trim().to_owned();
        long_command_begins(env).await;

        let has_server = env.variables.iter().any(|(name, _)| name == "OUTBOARD_URL");
        for flags in [&[][..], &["--to", "0"]] {
            let command =
                env.command(["sandbox", "forward", id, "8000"].iter().chain(flags).copied());
            let mut forward = Running::start(command);
            if has_server && !flags.is_empty() {
                forward.end().await.exited(2, "leave out --to");
                continue;
            }
            let mut lines = BufReader::new(forward.child.stdout.take().unwrap()).lines();
            let url = in_time(lines.next_line()).await.unwrap().unwrap();
            assert_eq!(Client::new(url, "").get("/page.txt").await.text(), "from inside");
            if !has_server {
                env.run(["sandbox", "exec", id, "true"]).await.exited(1, "in use");
                forward.signal(Signal::INT);
            }
            forward.end().await.exited(if has_server { 0 } else { 130 }, "");
        }

        let logs = env.run(["sandbox", "logs", id, &process]).await.succeeded();
        assert!(logs.stdout.starts_with("it is up\n"), "{logs:?}");
        assert!(env.run(["sandbox", "ps", id]).await.succeeded().stdout.contains("running"));
        env.run(["sandbox", "stop", id, &process]).await.succeeded();
        let processes = env.run(["sandbox", "ps", id, "--json"]).await.succeeded().json();
        assert_eq!(processes["data"][0]["running"], false);
    })
    .await;
}

#[tokio::test]
async fn a_spawned_process_gets_piped_input_and_its_log_is_exact_or_says_what_it_lacks() {
    both_ways(async |env| {
        let id = &*create(env, &["--dir", ".", "--network", "none"]).await;
        let logs_of = async |input: &[u8]| {
            let spawn = ["sandbox", "spawn", id, "sh", "-c", "cat; touch begun; sleep 600"];
            let ran = env.run_with_input(spawn, input).await.exited(0, "bytes from stdin");
            long_command_begins(env).await;
            env.command(["sandbox", "logs", id, ran.stdout.trim()]).output().await.unwrap()
        };
        assert_eq!(logs_of(b"a\xff\0").await.stdout, b"a\xff\0");
        let long = logs_of(&vec![b'a'; 3 << 20]).await;
        assert!(String::from_utf8_lossy(&long.stderr).contains("bytes are no longer kept"));

        let missing = env.run(["sandbox", "spawn", id, "no-such-program"]).await;
        assert_eq!(missing.exited(127, "there is no program").stdout, "");
    })
    .await;
}

#[tokio::test]
async fn a_command_that_is_stopped_from_outside_fails_and_the_next_reports_what_was_lost() {
    let mut env = super::new_env().await;
    let _server = super::serve(&mut env).await;
    let id = &*create(&env, &["--dir", "."]).await;
    let line = "trap 'exit 0' TERM; touch begun; sleep 600 & wait";
    let running = Running::start(env.command(["sandbox", "exec", id, "sh", "-c", line]));
    long_command_begins(&env).await;
    env.run(["sandbox", "sleep", id]).await.succeeded();
    running.end().await.exited(143, "stopped from outside");

    env.run(["sandbox", "exec", id, "sh", "-c", "echo a > /tmp/draft"]).await.succeeded();
    env.run(["sandbox", "sleep", id]).await.succeeded();
    env.run(["sandbox", "exec", id, "true"]).await.exited(0, "/tmp/draft");
    assert_eq!(env.run(["sandbox", "exec", id, "true"]).await.succeeded().stderr, "");
}
