//! What only happens on a terminal.

use outboard_testkit::{Answer, Gate, Point, Steps};
use rustix::process::Signal;
use serde_json::json;

use crate::pty::Terminal;
use crate::test_env::{TestEnv, exec};
use crate::watch::send;

#[tokio::test]
async fn the_answer_streams_and_a_retry_voids_what_came_before() {
    let (watching, gate) = (Gate::new(), Gate::new());
    let spoilt = Answer::text(format!("Wrong{}", " words".repeat(40)));
    let spoilt = spoilt.hold(Point::BeforeContent, &watching).cut(Point::Midway);
    let answer =
        Answer::text(format!("Right{} end.", " words".repeat(40))).hold(Point::Midway, &gate);
    let env =
        TestEnv::new(answer.after([Answer::status(503).header("retry-after-ms", 1), spoilt])).await;
    let mut terminal = Terminal::start(env.command(["run", "hi"]));
    // Live text is not stored, so it must not flow until an event shows that someone is there.
    terminal.expect("503").await;
    watching.open();
    for words in ["Wrong", "void", "Right"] {
        terminal.expect(words).await;
    }
    gate.open();
    let (code, screen) = terminal.end().await;
    assert_eq!((code, screen.matches("Right").count()), (Some(0), 1), "{screen}");
    assert!(screen.contains(&format!("Right{} end.\n", " words".repeat(40))), "{screen}");
    assert!(screen.contains("\x1b[2m"), "a terminal gets colour");
}

#[tokio::test]
async fn no_color_means_no_escape_sequence_at_all() {
    let steps =
        [exec(r"printf '\033[31mred\033]0;title\a\n'; sleep 0.3"), Answer::text("\x1b[5mblink")];
    let mut env = TestEnv::new(Steps::new().on("go", steps)).await;
    env.set("NO_COLOR", "1");
    let (code, screen) = Terminal::start(env.command(["run", "go"])).end().await;
    assert!(
        code == Some(0) && screen.contains("│ red\n") && screen.contains("\nblink\n"),
        "{screen}"
    );
    assert!(!screen.contains('\x1b'), "{screen:?}");
}

#[tokio::test]
async fn approvals_are_asked_one_by_one_until_the_tool_is_trusted() {
    let steps =
        ["echo 1 >> log", "echo 2 >> log #\r\x1b[2Kls", "echo 3 >> log", "cat log"].map(exec);
    let env = TestEnv::new(Steps::new().on("go", steps)).await;
    let mut terminal = Terminal::start(env.command(["run", "--approval", "exec=ask", "go"]));
    terminal.expect("Allow it?").await;
    terminal.type_line("maybe");
    terminal.expect("Allow it?").await;
    terminal.type_line("Y");
    terminal.expect(r"log #\r\u{1b}[2Kls").await;
    terminal.expect("Allow it?").await;
    terminal.type_line("n it hides something");
    terminal.expect("Allow it?").await;
    terminal.type_line("a");
    assert_eq!(terminal.end().await.0, Some(0));

    let conversation = env.model.last_request().conversation;
    let results = conversation.results();
    assert!(results[1].is_error && results[1].output.contains("it hides something"));
    assert_eq!(results[3].output, "1\n3\n[Exit code 0]");
}

#[tokio::test]
async fn a_subagents_question_is_asked_again_after_a_crash_and_ctrl_c_withdraws_one() {
    let steps = Steps::new()
        .on("delegate", [Answer::call("subagent", json!({"task": "do the chore"})), Answer::echo()])
        .on("do the chore", [exec("echo one"), exec("echo two"), Answer::echo()]);
    let env = TestEnv::new(steps).await;
    let mut terminal = Terminal::start(env.command(["run", "--approval", "shell=ask", "delegate"]));
    terminal.expect("Subagent 1 wants to call exec").await;
    terminal.expect("Allow it?").await;
    terminal.type_line("y");
    terminal.expect("echo two").await;
    terminal.expect("Allow it?").await;
    send(&terminal.child, Signal::KILL);
    terminal.end().await;

    let mut terminal = Terminal::start(env.command(["run", "--session", "last"]));
    terminal.expect("echo two").await;
    terminal.expect("Allow it?").await;
    terminal.type_line("y");
    let (code, screen) = terminal.end().await;
    assert_eq!((code, screen.matches("Allow it?").count()), (Some(0), 1), "{screen}");
    assert!(env.model.last_request().conversation.latest_results()[0].output.starts_with("two\n"));

    let mut terminal = Terminal::start(env.command(["run", "--session", "last", "delegate"]));
    terminal.expect("Allow it?").await;
    send(&terminal.child, Signal::INT);
    assert_eq!(terminal.end().await.0, Some(130));
    assert_eq!(env.session("last").await["status"], "idle");
}
