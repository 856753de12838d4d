//! `outboard run`, with the library in its own process.

use outboard_testkit::{Answer, Api, Gate, ModelServer, Point, Steps};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::long_command_begins;
use crate::test_env::{Exited, TestEnv, exec};
use crate::watch::Running;

#[tokio::test]
async fn a_prompt_that_needs_no_tool_starts_no_process_and_makes_no_folder() {
    let gate = Gate::new();
    let env = TestEnv::new(Answer::text("Hello there.").hold(Point::Midway, &gate)).await;
    let running = Running::start(env.command(["run", "hi"]));
    gate.reached().await;
    let pid = running.child.id().unwrap().to_string();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let stat = std::fs::read_to_string(process.path().join("stat")).unwrap_or_default();
        let parent = stat.rsplit(") ").next().unwrap().split(' ').nth(1);
        assert_ne!(parent, Some(&*pid), "{stat}");
    }
    gate.open();

    let ran = running.end().await.exited(0, "outboard run --session ses_");
    assert_eq!(ran.stdout, "Hello there.\n");
    assert!(!env.path("data/sandboxes").exists());
    assert_eq!(env.session("last").await["sandbox"]["state"], "none");
    env.model.assert_sound();
}

#[tokio::test]
async fn a_pipe_gets_the_answer_alone_whatever_came_before_it() {
    let spoilt = Answer::text("A reply that is cut off in the middle.").cut(Point::Midway);
    let first =
        Answer::text("Let me look.").and_call("exec", json!({"command": "seq 100; exit 3"}));
    let steps = [first, Answer::text("It is ").length().after([spoilt]), Answer::text("broken.")];
    let env = TestEnv::new(Steps::new().on("check", steps)).await;
    let ran = env.run(["run", "check"]).await.succeeded();
    assert_eq!(ran.stdout, "It is broken.\n");
    for progress in [
        "Let me look.",
        "sandbox awake",
        "exec seq 100",
        "│ 1\n",
        "… 88 lines",
        "│ 100\n",
        "Exit code 3",
        "retrying",
        "$",
    ] {
        assert_eq!(ran.stderr.matches(progress).count(), 1, "{progress:?} in {}", ran.stderr);
    }
    assert_eq!(env.session("last").await["sandbox"]["state"], "asleep");
    assert_eq!(env.run(["run", "--quiet", "check"]).await.succeeded().stderr, "");
}

#[tokio::test]
async fn a_command_outlives_a_killed_backend_and_runs_once() {
    let command = "echo x >> runs; echo begun; touch begun; until [ -e go ]; do sleep 0.02; done; echo end; exit 7";
    let steps = Steps::new()
        .on("go", [exec(command), Answer::echo()])
        .on("count", [exec("cat runs"), Answer::echo()]);
    let env = TestEnv::new(steps).await;
    let first = Running::start(env.command(["run", "--dir", ".", "go"]));
    long_command_begins(&env).await;
    first.kill().await;

    let id = env.session("last").await["id"].as_str().unwrap().to_owned();
    let mut resumed = Running::start(env.command(["run", "--session", &id]));
    resumed.expect("finishing its open turn").await;
    env.write("work/go", "");
    let resumed = resumed.end().await.succeeded();
    assert_eq!(resumed.stdout, "begun\nend\n[Exit code 7]\n");
    assert_eq!(
        env.run(["run", "--session", &id]).await.exited(0, "already ended").stdout,
        resumed.stdout
    );
    assert_eq!(
        env.run(["run", "--session", &id, "count"]).await.succeeded().stdout,
        "x\n[Exit code 0]\n"
    );
    env.model.assert_sound();
}

#[tokio::test]
async fn a_second_process_on_a_live_session_is_told_to_use_a_server() {
    let gate = Gate::new();
    let env = TestEnv::new(Answer::text("The first answer.").hold(Point::Midway, &gate)).await;
    let mut first = Running::start(env.command(["run", "hi"]));
    first.expect("session ses_").await;
    env.run(["run", "--session", "last", "me too"]).await.exited(1, "OUTBOARD_URL");
    env.run(["run", "--session", "last"]).await.exited(1, "OUTBOARD_URL");
    env.run(["sessions", "delete", "last"]).await.exited(1, "OUTBOARD_URL");
    assert_eq!(env.session("last").await["status"], "running");
    gate.open();
    assert_eq!(first.end().await.succeeded().stdout, "The first answer.\n");
}

#[tokio::test]
async fn a_second_ctrl_c_leaves_at_once_even_with_a_full_pipe() {
    let env = TestEnv::new(Answer::text("word ".repeat(100_000))).await;
    let mut running = Running::start(env.command(["run", "hi"]));
    let mut stdout = running.child.stdout.take().unwrap();
    tokio::io::AsyncReadExt::read_u8(&mut stdout).await.unwrap();
    // Two different signals, since two of one kind may arrive as one.
    running.signal(Signal::INT);
    running.signal(Signal::TERM);
    running.end().await.exited(130, "");
}

#[tokio::test]
async fn a_reader_that_leaves_cancels_the_turn_without_a_panic() {
    let env = TestEnv::new(Steps::new().on("go", [exec("sleep 600")])).await;
    let mut command = env.command(["run", "--json", "go"]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    Exited::of(command.spawn().unwrap()).await.exited(130, "");
    assert_eq!(env.session("last").await["status"], "idle");

    let mut command = env.command(["run", "hi"]);
    command.stdout(std::fs::File::create("/dev/full").unwrap());
    Exited::of(command.spawn().unwrap()).await.exited(1, "cannot write to stdout");
}

#[tokio::test]
async fn a_missing_key_and_a_wrong_one_name_the_variable() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.set("ANTHROPIC_API_KEY", "a-wrong-key");
    let ran = env
        .run(["run", "--model", Api::Messages.model(), "hi"])
        .await
        .exited(1, "ANTHROPIC_API_KEY");
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("a-wrong-key"), "{ran:?}");
    assert!(!ran.stderr.contains("`last_turn`"), "the log repeats the failure: {ran:?}");
    env.set("ANTHROPIC_API_KEY", "");
    env.run(["run", "--model", Api::Messages.model(), "hi"])
        .await
        .exited(2, "set ANTHROPIC_API_KEY");

    env.set("ANTHROPIC_API_KEY", ModelServer::KEY);
    assert_eq!(env.run(["run", "--session", "last", "again"]).await.succeeded().stdout, "Done.\n");
}

#[tokio::test]
async fn what_cannot_apply_is_refused_before_any_model_is_called() {
    let env = TestEnv::new(Steps::new()).await;
    let cases: [(&[&str], &str); 15] = [
        (&[], "there is no prompt"),
        (&[" "], "there is no prompt"),
        (&["hi", "--session", "last", "--dir", "."], "cannot be used with '--dir"),
        (&["hi", "--session", "last", "--agent", "a"], "cannot be used with '--agent"),
        (&["--session", "last", "--effort", "low"], "give a prompt"),
        (&["hi", "--session", "../agents"], "there is no session"),
        (&["hi", "--repo", ".", "--dir", "."], "cannot be used with"),
        (&["hi", "--image", "debian"], "`image`"),
        (&["hi", "--dir", "nowhere"], "nowhere"),
        (&["hi", "--effort", "hihg"], "did you mean `high`?"),
        (&["hi", "--approval", "exce=deny"], "did you mean `exec`?"),
        (&["hi", "--agent", "nobody"], "unknown agent"),
        (&["hi", "--env", "NOT_SET"], "NOT_SET is not set"),
        (&["hi", "--mount", ".:/data:rw"], "read-only"),
        (&["hi", "--attach", "/dev/zero"], "too large"),
    ];
    for (arguments, advice) in cases {
        env.run(["run"].iter().chain(arguments).copied()).await.exited(2, advice);
    }
    assert_eq!(env.model.request_count(), 0);
}

#[tokio::test]
async fn a_prompt_on_stdin_reads_alike_however_it_was_saved() {
    let env = TestEnv::new(Steps::new()).await;
    let utf16: Vec<_> =
        "\u{feff}héllo\r\nthere".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in ["héllo\nthere".as_bytes(), "\u{feff}héllo\r\nthere".as_bytes(), &utf16] {
        env.run_with_input(["run", "-"], input).await.succeeded();
        assert_eq!(env.model.last_request().conversation.last_user_text(), "héllo\nthere");
    }
    env.run_with_input(["run"], b"\x7fELF\0\0\0\x01").await.exited(2, "binary");
}

#[tokio::test]
async fn sandbox_flags_reach_the_sandbox() {
    let command = "echo $GIVEN $PASSED; cat /notes/a ready; touch /notes/b || echo read-only";
    let mut env = TestEnv::new(Steps::new().on("go", [exec(command), Answer::echo()])).await;
    env.set("PASSED", "two");
    env.write("work/notes/a", "three\n");
    let flags = [
        "--env",
        "GIVEN=one",
        "--env",
        "PASSED",
        "--mount",
        "notes:/notes",
        "--setup",
        "echo four > ready",
    ];
    let ran = env
        .run(["run", "go", "--network", "none", "--memory", "1g"].into_iter().chain(flags))
        .await
        .succeeded();
    assert!(
        ran.stdout.starts_with("one two\nthree\nfour\n") && ran.stdout.contains("read-only\n"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn no_escape_sequence_gets_through_in_any_format() {
    const HOSTILE: &str = "a\x1b]52;c;aGk=\x07b\x1b[2J\u{9b}31mc";
    let command = format!("echo '{HOSTILE}'; false");
    let steps = [
        Answer::text(HOSTILE).and_call("exec", json!({"command": command})),
        Answer::text(HOSTILE),
    ];
    let env = TestEnv::new(Steps::new().on("go", steps)).await;
    let ran = env.run(["run", "--verbose", "--title", HOSTILE, "go"]).await.exited(0, "│ abc\n");
    assert_eq!(ran.stdout, "abc\n");
    let listed = env.run(["sessions", "list"]).await;
    let shown = env.run(["sessions", "show", "last"]).await;
    let json = env.run(["run", "--json", "go"]).await.succeeded();
    for Exited { stdout, stderr, .. } in [&ran, &listed, &shown, &json] {
        let all = format!("{stdout}{stderr}");
        assert!(!all.contains(|c: char| c.is_control() && c != '\n'), "{all:?}");
    }
    let mut events = json.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(events.any(|event| event["text"] == HOSTILE));
}
