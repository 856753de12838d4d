use outboard_testkit::{Answer, Gate, Point, Steps};
use rustix::process::Signal;
use serde_json::json;

use super::{CTRL_C, CTRL_D, Chat, served};
use crate::client::serve;
use crate::test_env::{TestEnv, exec};
use crate::watch::send;

/// It prints until the test lets it end, since live output is only for those who are there to see it.
const BUILD: &str = "until test -e go; do echo step $((6*7)); sleep 0.05; done; echo built";

fn working_day() -> Steps {
    let edit = json!({"path": "a.txt", "old": "one\ntwo\n", "new": "one\n2\n"});
    Steps::new()
        .on("build it", [exec(BUILD)])
        .on("also edit", [Answer::call("edit_file", edit), Answer::text("Built and **edited**.")])
        .on("take a nap", [exec("touch napping; sleep 600")])
        .on("still there?", [Answer::text("Still here.")])
}

async fn work_a_day(env: &TestEnv) {
    env.write("work/a.txt", "one\ntwo\n");
    let mut chat = Chat::start(env, &["--dir", ".", "--approval", "edit_file=ask"]).await;
    chat.sees("no sandbox yet").await;
    chat.say("build it");
    chat.sees("│ step 42").await;
    chat.sees("sandbox awake").await;

    // A choice waits for the next turn, and does not hold the steer back with it.
    chat.say("/effort high");
    chat.say("also edit");
    // The mark appears once the message is stored.
    chat.sees("↳ also edit\n").await;
    env.write("work/go", "");
    chat.sees("Allow it?").await;
    chat.say("y");
    chat.rests_after("Built and edited.").await;
    assert_eq!(std::fs::read_to_string(env.path("work/a.txt")).unwrap(), "one\n2\n");
    assert_eq!(chat.cell_of("- two").fgcolor(), vt100::Color::Idx(1));
    assert_eq!(chat.cell_of("+ 2").fgcolor(), vt100::Color::Idx(2));
    assert!(chat.cell_of("edited").bold());
    assert_eq!(env.session("last").await["turn"], 1, "the steer joined the turn");

    chat.say("take a nap");
    chat.sees("● exec touch napping").await;
    assert_eq!(env.session("last").await["effort"], "high");
    chat.terminal.press(CTRL_C);
    chat.rests_after("· cancelled").await;
    chat.terminal.press(CTRL_C);
    let (text, _) = chat.ends(0).await;
    for once in ["> build it", "● exec until", "│ built", "> also edit", "to go on: outboard chat"]
    {
        assert_eq!(text.matches(once).count(), 1, "{once} in {text}");
    }
    assert!(!text.contains("sandbox awake"), "the status line is gone: {text}");

    let mut chat = Chat::start(env, &["--session", "last"]).await;
    chat.sees("Outboard · build it\n· the workspace is ").await;
    chat.sees("\n\n> build it\n\n> also edit\n\n· 2 tool calls\n\nBuilt").await;
    chat.say("still there?");
    chat.rests_after("Still here.").await;
    chat.terminal.press(CTRL_D);
    chat.ends(0).await;
    assert!(env.model.last_request().conversation.mentions("built"));
    env.model.assert_sound();
}

#[tokio::test]
async fn a_turn_is_watched_steered_approved_cancelled_and_resumed() {
    work_a_day(&TestEnv::new(working_day()).await).await;
}

#[tokio::test]
async fn through_a_server_a_turn_is_watched_steered_approved_cancelled_and_resumed() {
    let (env, _server) = served(working_day()).await;
    work_a_day(&env).await;
}

#[tokio::test]
async fn what_was_being_typed_never_answers_a_question_and_a_crash_leaves_it_open() {
    let gate = Gate::new();
    let chores = ["echo 1 #\r\x1b[2Kls", "echo 2", "echo 3", "echo 4"].map(exec);
    let delegate = Answer::call("subagent", json!({"task": "do the chores"}));
    let steps = Steps::new()
        .on("delegate", [delegate.hold(Point::BeforeContent, &gate), Answer::text("All done.")])
        .on("do the chores", chores.into_iter().chain([Answer::text("Chores done.")]));
    let env = TestEnv::new(steps).await;
    let mut chat = Chat::start(&env, &["--approval", "exec=ask", "delegate"]).await;
    chat.terminal.press("y");
    chat.sees("> y\n").await;
    gate.open();
    chat.sees("Subagent 1 wants to call exec\n  command: echo 1 #\\r\\u{1b}[2Kls").await;
    chat.sees("first send or clear").await;
    chat.terminal.press("\x7f");
    chat.sees("Allow it?").await;
    chat.say("maybe");
    chat.sees("answer y, a or n").await;
    // The warning has come between, so the question is said again.
    chat.sees("ls\nAllow it?").await;
    chat.say("\x15n it hides something");
    chat.sees("command: echo 2\n\nAllow it?").await;
    send(&chat.terminal.child, Signal::KILL);
    chat.terminal.end().await;

    let mut chat = Chat::start(&env, &["--session", "last"]).await;
    chat.sees("command: echo 2\n\nAllow it?").await;
    chat.say("a");
    chat.rests_after("All done.").await;
    let text = chat.text();
    assert!(text.matches("wants to call").count() == 1 && text.contains("[1]   │ 4"), "{text}");
    assert!(env.model.requests().iter().any(|it| it.conversation.mentions("it hides something")));
}

#[tokio::test]
async fn commands_show_the_work_and_change_the_model() {
    let write = Answer::call("write_file", json!({"path": "new.txt", "content": "fresh\n"}));
    let spawn = Answer::call("spawn", json!({"command": "sleep 600"}));
    let steps = Steps::new()
        .on("start", [write, spawn, Answer::text("Started.")])
        .on("who now?", [Answer::text("Another.")]);
    let (env, _server) = served(steps).await;
    let mut chat = Chat::start(&env, &["start"]).await;
    chat.rests_after("Started.").await;
    chat.say("/di\t");
    chat.rests_after("+fresh").await;
    chat.say("/processes");
    chat.rests_after("running         sleep 600").await;
    let text = chat.text();
    let row = text.lines().find(|row| row.ends_with("running         sleep 600")).unwrap();
    let process = row.split(' ').next().unwrap();
    chat.say(&format!("/processes stop {process}"));
    chat.sees(&format!("· stopped {process}")).await;
    chat.say("/compact");
    chat.sees("· context compacted").await;

    chat.say("/model nobody/nothing");
    chat.say("who now?");
    chat.sees("! not sent:").await;
    chat.sees("> who now?\n  anthropic/").await;
    chat.say("\x15/model openai/some-model");
    chat.say("who now?");
    chat.sees("Another.\n\n>\n  openai/some-model").await;
    assert_eq!(env.session("last").await["model"], "openai/some-model");
    chat.say("/nonsense");
    chat.sees("there is no /nonsense").await;
    chat.say("\x15/help");
    chat.sees("start a new line").await;
    chat.say("/exit");
    chat.ends(0).await;
}

#[tokio::test]
async fn a_server_that_restarts_is_rejoined_with_no_line_lost_or_doubled() {
    let gate = Gate::new();
    let lines: String = (10..50).map(|number| format!("Line {number}.\n")).collect();
    let steps = Steps::new()
        .on("hello", [Answer::text("Hi.")])
        .on("count", [Answer::text(&lines).hold(Point::BeforeEnd, &gate)])
        .on("meanwhile", [Answer::text("Heard.")]);
    let mut env = TestEnv::new(steps).await;
    // An address of its own, so that no other test is given the port while the server is down.
    let (mut server, address) = serve(&mut env, "127.0.0.75:0").await;
    let mut chat = Chat::start(&env, &["hello"]).await;
    chat.rests_after("Hi.").await;
    chat.say("count");
    chat.sees("Line 15.").await;

    server.kill().await.unwrap();
    chat.sees("out of reach").await;
    chat.say("meanwhile");
    chat.sees("… meanwhile").await;
    let _server = serve(&mut env, &address).await;
    gate.reached_by(2).await;
    chat.sees("the server is back").await;
    chat.sees("↳ meanwhile").await;
    gate.open();
    chat.rests_after("Heard.").await;
    let text = chat.text();
    let shown = text.lines().filter(|row| row.starts_with("Line "));
    assert!(shown.eq(lines.lines()), "{text}");
}

#[tokio::test]
async fn leaving_says_so_if_a_cancel_did_not_reach_the_server() {
    let mut env = TestEnv::new(Answer::text("Never.").stall(Point::BeforeContent)).await;
    let (mut server, _) = serve(&mut env, "127.0.0.73:0").await;
    let mut chat = Chat::start(&env, &["wait"]).await;
    chat.sees("> wait").await;
    server.kill().await.unwrap();
    chat.sees("out of reach").await;
    chat.terminal.press(&CTRL_C.repeat(2));
    let (text, _) = chat.ends(1).await;
    assert!(text.contains("was not delivered"), "{text}");
}
