//! What must be the same with the library in the command's own process and with a server.

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_testkit::{Answer, Api, GitServer, Repository, Steps};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::PIXEL;
use crate::test_env::{TestEnv, exec};
use crate::watch::Running;

macro_rules! both_ways {
    ($($name:ident),* $(,)?) => {
        mod embedded {$(
            #[tokio::test]
            async fn $name() {
                super::$name(&mut crate::test_env::TestEnv::new(super::script()).await).await;
            }
        )*}

        mod as_a_client {$(
            #[tokio::test]
            async fn $name() {
                let mut env = crate::test_env::TestEnv::new(super::script()).await;
                let served = crate::serve::Served::start(&env).await;
                env.set("OUTBOARD_URL", &served.url);
                // Only the server can call the model now.
                env.variables.retain(|(name, _)| !name.ends_with("_KEY"));
                super::$name(&mut env).await;
                served.kill().await;
            }
        )*}
    };
}
pub(crate) use both_ways;

both_ways!(
    a_conversation_goes_on_with_images_and_another_model,
    json_is_the_stored_events_one_a_line,
    ctrl_c_ends_the_command_and_the_next_message_works,
    a_limit_ends_the_turn_until_it_is_raised,
    with_no_terminal_approvals_are_denied_also_for_subagents,
    work_comes_out_as_a_patch_a_branch_and_a_fork,
    sessions_are_listed_shown_and_deleted,
);

fn script() -> Steps {
    let subagent = |task| json!({"task": task});
    let both =
        Answer::call("subagent", subagent("chore one")).and_call("subagent", subagent("chore two"));
    Steps::new()
        .on("wait", [exec("echo begun; sleep 600")])
        .on("greet", [exec("echo hello"), Answer::echo()])
        .on("delegate", [both, Answer::echo()])
        .on("chore", [exec("echo toiled"), Answer::echo()])
        .on(
            "change",
            [
                exec(r"printf 'caf\351\r\n' > new.txt; echo more >> README"),
                Answer::text("Changed."),
            ],
        )
        .on("read", [exec("cat README"), Answer::echo()])
}

async fn a_conversation_goes_on_with_images_and_another_model(env: &mut TestEnv) {
    env.write("work/dot.png", BASE64_STANDARD.decode(PIXEL).unwrap());
    env.run(["run", "first", "--attach", "dot.png", "--instructions", "Be terse."])
        .await
        .succeeded();
    let next = [
        "run",
        "-s",
        "last",
        "second",
        "--attach",
        "dot.png",
        "--model",
        Api::Responses.model(),
        "--effort",
        "high",
    ];
    assert_eq!(env.run(next).await.exited(0, "session so far").stdout, "Done.\n");

    let sent = env.model.last_request().conversation;
    assert_eq!(
        (sent.api, sent.effort.as_deref(), sent.images().len()),
        (Api::Responses, Some("high"), 2)
    );
    assert!(sent.mentions("first") && sent.system.contains("Be terse."));
    env.write("work/text.png", "no image");
    env.run(["run", "hi", "--attach", "text.png"]).await.exited(2, "attachment 1");
    env.run(["run", "hi", "--model", "antropic/x"]).await.exited(2, "did you mean `anthropic`?");
}

async fn json_is_the_stored_events_one_a_line(env: &mut TestEnv) {
    let ran = env.run(["run", "--json", "greet"]).await.succeeded();
    let events: Vec<Value> =
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((events[0]["seq"].as_u64(), &*ran.stderr), (Some(1), ""));
    assert_eq!(events.last().unwrap()["type"], "turn.ended");
    assert!(env.session("last").await["events"].as_array().unwrap().starts_with(&events));
}

async fn ctrl_c_ends_the_command_and_the_next_message_works(env: &mut TestEnv) {
    let mut running = Running::start(env.command(["run", "wait"]));
    running.expect("● exec").await;
    running.signal(Signal::INT);
    assert_eq!(running.end().await.exited(130, "cancelled in").stdout, "");
    let next = env.run(["run", "--session", "last", "greet"]).await.succeeded();
    assert_eq!(next.stdout, "hello\n[Exit code 0]\n");
    env.model.assert_sound();
}

async fn a_limit_ends_the_turn_until_it_is_raised(env: &mut TestEnv) {
    assert_eq!(
        env.run(["run", "greet", "--max-steps", "1"]).await.exited(1, "--max-steps").stdout,
        ""
    );
    env.run(["run", "--session", "last", "greet"]).await.exited(1, "reached a limit");
    let raised = [
        "run",
        "--session",
        "last",
        "greet",
        "--max-steps",
        "2",
        "--env",
        "A=b",
        "--title",
        "Raised",
    ];
    env.run(raised).await.succeeded();
    assert_eq!(env.session("last").await["title"], "Raised");
}

async fn with_no_terminal_approvals_are_denied_also_for_subagents(env: &mut TestEnv) {
    let denied = env
        .run(["run", "delegate", "--approval", "exec=ask"])
        .await
        .exited(0, "--approval exec=allow");
    assert_eq!(denied.stdout.matches("no terminal").count(), 2, "{denied:?}");
    assert_eq!(env.session("last").await["sandbox"]["state"], "none");

    let allowed =
        env.run(["run", "--session", "last", "delegate", "--approval", "exec=allow"]).await;
    let allowed = allowed.exited(0, "[1]   │ toiled").exited(0, "[2] · done");
    assert_eq!(allowed.stdout.matches("toiled").count(), 2);
    let children = env.run(["sessions", "list", "--parent", "last", "--json"]).await.json();
    assert_eq!(children["data"].as_array().unwrap().len(), 4);
}

async fn work_comes_out_as_a_patch_a_branch_and_a_fork(env: &mut TestEnv) {
    let (git, original) =
        (GitServer::start(Some("git-token")), Repository::with_files([("README", "start\n")]));
    env.set("OUTBOARD_REPO_TOKEN", "git-token");
    env.run(["run", "change", "--repo", &git.serve("shop", &original), "--ref", "HEAD"])
        .await
        .succeeded();

    let pushed =
        env.run(["sessions", "push", "last", "--branch", "fix", "--json"]).await.succeeded().json();
    assert_eq!(pushed["commit"], original.resolve("fix").trim());
    let push = ["sessions", "push", "last", "--branch", "again"];
    let with_new_token = ["sessions", "push", "last", "--branch", "again", "--new-token"];
    env.set("OUTBOARD_REPO_TOKEN", "expired-token");
    env.run(with_new_token).await.exited(2, "refused access");
    env.set("OUTBOARD_REPO_TOKEN", "git-token");
    env.run(push).await.exited(2, "add --new-token");
    env.run(with_new_token).await.succeeded();
    let patch = env.command(["sessions", "diff", "last"]).output().await.unwrap().stdout;
    original.git(&["apply", env.write("patch", patch).to_str().unwrap()]);
    assert_eq!(std::fs::read(original.path().join("new.txt")).unwrap(), b"caf\xe9\r\n");

    let copy = env.run(["sessions", "fork", "last"]).await.succeeded().stdout;
    let read = env.run(["run", "--session", copy.trim(), "read"]).await.succeeded();
    assert!(read.stdout.starts_with("start\nmore\n"), "{read:?}");
    env.run(["sessions", "push", "last", "--branch", "a..b"]).await.exited(2, "no valid git name");
}

async fn sessions_are_listed_shown_and_deleted(env: &mut TestEnv) {
    assert_eq!(env.run(["sessions", "list"]).await.succeeded().stdout, "No sessions.\n");
    env.run(["sessions", "show", "last"]).await.exited(2, "no sessions yet");
    env.run(["run", "older"]).await.succeeded();
    env.run(["run", "greet me"]).await.succeeded();
    let newest = env.run(["sessions", "list", "-n", "1"]).await.succeeded().stdout;
    assert!(
        newest.contains("idle") && newest.contains("greet me") && !newest.contains("older"),
        "{newest}"
    );
    let cursor = newest.trim().rsplit(' ').next().unwrap();
    assert!(env.run(["sessions", "list", "--after", cursor]).await.stdout.contains("older"));
    assert_eq!(
        env.run(["sessions", "list", "--status", "running", "--json"]).await.json()["data"],
        json!([])
    );

    let shown = env.run(["sessions", "show", "last"]).await.succeeded().stdout;
    assert!(
        shown.contains("> greet me\n") && shown.contains("● exec echo hello\n  │ hello\n"),
        "{shown}"
    );
    let tail = env.run(["sessions", "show", "last", "--tail", "2", "--json"]).await.json();
    assert_eq!(tail["events"].as_array().unwrap().len(), 2);

    let id = tail["id"].as_str().unwrap();
    env.run(["sessions", "delete", id, "ses_mistyped"]).await.exited(2, "ses_mistyped");
    assert_eq!(
        env.run(["sessions", "delete", id, "--json"]).await.json(),
        json!({"deleted": [id]})
    );
    env.run(["run", "--session", id]).await.exited(2, "there is no session");
    assert!(
        !env.path("data/sandboxes/local").join(tail["sandbox"]["id"].as_str().unwrap()).exists()
    );
}
