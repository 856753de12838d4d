//! `run` and `chat` work where they appear to, and say what ends with them.

use std::fs;

use outboard::sandbox::SandboxConfig;
use outboard::{Agent, Outboard};
use outboard_testkit::{Answer, Api, Steps};
use serde_json::json;

use crate::alike::both_ways;
use crate::pty::Terminal;
use crate::test_env::{Exited, TestEnv, exec};

both_ways!(
    last_is_the_session_that_was_started_from_this_folder,
    last_is_the_most_recently_used_and_a_diff_is_no_use,
    a_session_without_a_label_counts_as_started_from_its_dir,
    the_workspace_is_named_and_dir_is_suggested,
    a_flag_that_would_do_nothing_says_so,
    always_allowing_a_tool_covers_those_that_follow_it,
    a_warning_from_before_the_turn_is_shown_in_every_format,
);

fn script() -> Steps {
    let spawn = || Answer::call("spawn", json!({"command": "sleep 600"}));
    let url = || Answer::call("port_url", json!({"port": 8000}));
    let write = Answer::call("write_file", json!({"path": "a", "content": "one"}));
    let edit = Answer::call("edit_file", json!({"path": "a", "old": "one", "new": "two"}));
    let input = Answer::call("process_input", json!({"id": "p1", "text": "x"}));
    Steps::new()
        .on("mark", [exec("touch marked")])
        .on("serve", [spawn(), url(), Answer::echo()])
        .on("detach", [exec("sleep 600 &"), url(), Answer::echo()])
        .on("everything", [exec("true"), spawn(), input, write, edit, Answer::text("All done.")])
}

async fn run_in(env: &TestEnv, folder: &str, arguments: &[&str]) -> Exited {
    fs::create_dir_all(env.path(folder)).unwrap();
    let mut command = env.command(arguments.iter().copied());
    command.current_dir(env.path(folder)).env("PWD", env.path(folder));
    Exited::of(command.spawn().unwrap()).await.succeeded()
}

/// Whether the agent has just worked in this folder.
fn was_marked(env: &TestEnv, folder: &str) -> bool {
    fs::remove_file(env.path(folder).join("marked")).is_ok()
}

async fn last_is_the_session_that_was_started_from_this_folder(env: &mut TestEnv) {
    run_in(env, "a", &["run", "--dir", ".", "in a"]).await;
    run_in(env, "b", &["run", "--dir", ".", "in b"]).await;
    std::os::unix::fs::symlink("a", env.path("link")).unwrap();
    for (folder, command) in [("a", "run"), ("a", "chat"), ("link", "run")] {
        let ran = run_in(env, folder, &[command, "--session", "last", "mark"]).await;
        assert!(was_marked(env, "a") && !ran.stderr.contains("another folder"), "{ran:?}");
    }
    run_in(env, "a/src", &["run", "--session", "last", "mark"]).await;
    assert!(was_marked(env, "a"));

    let shown = run_in(env, "a", &["sessions", "show", "last", "--json"]).await;
    assert_eq!(shown.json()["title"], "in b");
    let (b, id) = (env.path("b").canonicalize().unwrap(), shown.json()["id"].take());
    shown.exited(0, "the newest session was started in another folder");
    for (folder, name) in [("c", "last"), ("a", id.as_str().unwrap())] {
        let ran = run_in(env, folder, &["run", "--quiet", "--session", name, "mark"]).await;
        let warning = format!("! this session works in another folder: {}\n", b.display());
        assert!(was_marked(env, "b") && ran.stderr.starts_with(&warning), "{ran:?}");
    }

    // A fork belongs to the folder in which it was made.
    run_in(env, "c", &["sessions", "fork", "last"]).await;
    run_in(env, "b", &["run", "--session", "last", "mark"]).await;
    assert!(was_marked(env, "b"));
}

async fn last_is_the_most_recently_used_and_a_diff_is_no_use(env: &mut TestEnv) {
    env.run(["run", "the older"]).await.succeeded();
    let older = env.session("last").await["id"].take();
    env.run(["run", "the newer: mark"]).await.succeeded();
    env.run(["run", "--session", older.as_str().unwrap(), "again"]).await.succeeded();
    let sandbox = env.session("last").await["sandbox"]["id"].take();
    env.run(["sandbox", "sleep", sandbox.as_str().unwrap()]).await.succeeded();
    env.run(["sessions", "diff", "last"]).await.succeeded();
    run_in(env, "elsewhere", &["run", "the newest"]).await;

    env.run(["run", "--session", "last", "which"]).await.succeeded();
    assert!(env.model.last_request().mentions("the older"));
    let ran = run_in(env, "unknown", &["run", "--session", "last", "which"]).await;
    ran.exited(0, "this session was started in another folder");
    assert!(env.model.last_request().mentions("the newest"));
}

/// As those of older releases and of the API are.
async fn a_session_without_a_label_counts_as_started_from_its_dir(env: &mut TestEnv) {
    run_in(env, "a", &["run", "labelled"]).await;
    let library = Outboard::builder(env.data_dir()).variables(env.model.env());
    let library = library.open().await.unwrap();
    let in_a = Agent::new(Api::Messages.model()).sandbox(SandboxConfig::new().dir(env.path("a")));
    library.session(in_a).await.unwrap().ask("unlabelled").await.unwrap();
    library.close().await;
    run_in(env, "b", &["run", "--dir", ".", "in b"]).await;
    run_in(env, "a", &["run", "--session", "last", "mark"]).await;
    assert!(was_marked(env, "a"));
}

async fn the_workspace_is_named_and_dir_is_suggested(env: &mut TestEnv) {
    const EMPTY: &str = "the workspace is new and empty; to work in this folder, add --dir .";
    let work = format!("the workspace is {}", env.path("work").canonicalize().unwrap().display());
    for (flags, words) in [(&[][..], EMPTY), (&["--dir", "."], &work)] {
        for command in ["run", "chat"] {
            env.run([command, "hi"].iter().chain(flags).copied()).await.exited(0, words);
        }
        let chat = env.command(["chat"].iter().chain(flags).copied());
        let mut terminal = Terminal::sized(chat, 24, 200);
        terminal.expect(words).await;
        terminal.press("\x04");
        assert_eq!(terminal.end().await.0, Some(0));
    }
    let without_files = env.run(["run", "hi", "--tools", "none"]).await.succeeded();
    assert!(!without_files.stderr.contains("workspace"));
}

async fn a_flag_that_would_do_nothing_says_so(env: &mut TestEnv) {
    env.run(["run", "hi", "--vision-model", Api::Chat.model()]).await.exited(2, "add --browser");
    env.run(["run", "hi", "--approval", "exec=allow"]).await.succeeded();
    for rule in ["deny", "shell=ask"] {
        let ran = env.run(["run", "hi", "--session", "last", "--approval", rule]).await;
        ran.exited(0, "still hold until it names them: exec=allow\n");
    }
    let config = env.write("other.toml", "");
    let ran = env.run(["sessions", "list", "--config", config.to_str().unwrap()]).await.succeeded();
    let has_server = env.variables.iter().any(|(name, _)| name == "OUTBOARD_URL");
    assert_eq!(ran.stderr.contains("the server has its own settings"), has_server);
}

async fn always_allowing_a_tool_covers_those_that_follow_it(env: &mut TestEnv) {
    let cases: [(&[&str], &[&str]); 3] = [
        (&["run"], &["exec", "write_file"]),
        (&["chat"], &["exec", "write_file"]),
        (&["run", "--approval", "spawn=ask"], &["exec", "spawn", "write_file"]),
    ];
    for (start, asked) in cases {
        let arguments = start.iter().copied().chain(["--approval", "ask", "everything"]);
        let mut terminal = Terminal::sized(env.command(arguments), 24, 200);
        for tool in asked {
            terminal.expect(&format!("always allow {tool},")).await;
            terminal.press("a\r");
        }
        terminal.expect("All done.").await;
        terminal.press(if start == ["chat"] { "/exit\r" } else { "" });
        let (code, screen) = terminal.end().await;
        assert!(code == Some(0) && !screen.contains("wants to call process_input"), "{screen}");
    }
}

async fn a_warning_from_before_the_turn_is_shown_in_every_format(env: &mut TestEnv) {
    env.config("[mcp.gone]\ncommand = 'no-such-program'");
    // A server reads the settings when it starts.
    let has_server = env.variables.iter().any(|(name, _)| name == "OUTBOARD_URL");
    env.variables.extend(env.model.env());
    let _server =
        if has_server { Some(crate::client::serve(env, "127.0.0.1:0").await) } else { None };
    for start in [&["run"][..], &["run", "--quiet"], &["chat"]] {
        let ran = env.run(start.iter().copied().chain(["--mcp", "gone", "hi"])).await.succeeded();
        assert_eq!(ran.stderr.matches("lacks some tools").count(), 1, "{ran:?}");
    }
}

#[tokio::test]
async fn the_end_of_a_command_names_the_servers_and_urls_that_end_with_it() {
    let env = TestEnv::new(script()).await;
    for start in [&["run", "--quiet"][..], &["chat"]] {
        for (prompt, process) in [("serve", "ends `sleep 600` and "), ("detach", "")] {
            let ran = env.run(start.iter().copied().chain([prompt])).await;
            let url = ran.stdout.lines().next().unwrap().to_owned();
            ran.exited(0, &format!("sleeps now, which {process}closes {url}\n"))
                .exited(0, "`outboard serve`");
        }
    }
    assert!(!env.run(["run", "mark"]).await.succeeded().stderr.contains("sleeps now"));
}

#[tokio::test]
async fn with_a_server_a_spawned_process_goes_on_unremarked() {
    let mut env = TestEnv::new(script()).await;
    let _server = crate::client::serve(&mut env, "127.0.0.1:0").await;
    assert_eq!(env.run(["run", "--quiet", "serve"]).await.succeeded().stderr, "");
    assert_eq!(env.session("last").await["sandbox"]["state"], "awake");
    env.run(["run", "detach"]).await.exited(0, "its sleep will close http://");
}

#[tokio::test]
async fn a_diff_leaves_a_sandbox_that_was_awake_with_its_processes() {
    let env = TestEnv::new(script()).await;
    env.run(["run", "mark"]).await.succeeded();
    let id = env.session("last").await["sandbox"]["id"].take();
    let id = id.as_str().unwrap();
    env.run(["sandbox", "spawn", id, "sleep", "600"]).await.succeeded();
    env.run(["sessions", "diff", "last"]).await.succeeded();
    assert_eq!(env.run(["sandbox", "ps", id, "--json"]).await.json()["data"][0]["running"], true);
}

#[tokio::test]
async fn without_a_screen_always_lasts_for_the_whole_chat() {
    let mut env = TestEnv::new(script()).await;
    env.set("TERM", "dumb");
    let mut terminal = Terminal::start(env.command(["chat", "--approval", "exec=ask", "mark"]));
    terminal.expect("Allow it?").await;
    terminal.type_line("a");
    terminal.expect("Done.").await;
    terminal.type_line("mark\n/exit");
    let (code, screen) = terminal.end().await;
    let counts = ["Allow it?", "Done."].map(|words| screen.matches(words).count());
    assert_eq!((code, counts), (Some(0), [1, 2]), "{screen}");
}

#[tokio::test]
async fn a_turn_ends_at_max_seconds_and_its_fork_shows_its_source_and_a_server_that_is_down() {
    let env = TestEnv::new(Answer::text("never").stall(outboard_testkit::Point::Midway)).await;
    env.config("[mcp.gone]\ncommand = 'no-such-program'");
    env.run(["run", "--mcp", "gone", "--max-seconds", "1", "hi"]).await.exited(1, "limit of 1 s");
    let fork = env.run(["sessions", "fork", "last"]).await.succeeded().stdout;
    let shown = env.run(["sessions", "show", fork.trim()]).await.succeeded().stdout;
    assert!(
        shown.contains("Fork of  ses_") && shown.contains("MCP      the MCP server gone"),
        "{shown}"
    );
}
