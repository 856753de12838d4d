use std::os::unix::fs::PermissionsExt;

use outboard_testkit::{Answer, Gate, Point, Steps};
use rustix::process::Signal;
use serde_json::json;

use super::{CTRL_C, CTRL_D, Chat, ROWS};
use crate::test_env::{TestEnv, exec};
use crate::watch::send;

#[tokio::test]
async fn a_reply_streams_around_what_is_being_typed_and_follows_a_resize() {
    let gate = Gate::new();
    let words = "word ".repeat(60);
    let steps = Steps::new()
        .on("hello", [Answer::text("Hi.")])
        .on("tell", [Answer::text(format!("# Tale\n\n{words}end.")).hold(Point::BeforeEnd, &gate)]);
    let env = TestEnv::new(steps).await;
    let mut chat = Chat::start(&env, &["hello"]).await;
    chat.rests_after("Hi.").await;
    chat.say("tell");
    chat.sees(&format!("Tale\n\n{}\nword", ["word"; 16].join(" "))).await;
    chat.terminal.press("你好x\x1b[D\x1b[D界");
    chat.sees("> 你界好x\n").await;
    assert_eq!(chat.emulator.screen().cursor_position().1, 6);

    // Wider, since this emulator does not fold its rows as a terminal that is made narrower does.
    chat.emulator.screen_mut().set_size(ROWS, 101);
    chat.terminal.resize(ROWS, 101);
    gate.open();
    let row = ["word"; 20].join(" ");
    chat.sees(&format!("> tell\n\nTale\n\n{row}\n{row}\n{row}\nend.\n\n> 你界好x\n")).await;
}

#[tokio::test]
async fn a_paste_is_one_message_and_the_history_is_private_and_lasts() {
    let env = TestEnv::new(Answer::text("Noted.")).await;
    let mut chat = Chat::start(&env, &[]).await;
    chat.terminal.press("\x1b[200~one\r\ttwo\x1b[201~\\\rthree");
    chat.sees("> one\n      two\n  three\n").await;
    assert!(chat.emulator.screen().bracketed_paste() && env.model.requests().is_empty());
    chat.say("");
    chat.rests_after("Noted.").await;
    assert_eq!(env.model.last_request().conversation.last_user_text(), "one\n\ttwo\nthree");
    chat.terminal.press(CTRL_D);
    chat.ends(0).await;
    let history = std::fs::metadata(env.path("data/chat-history")).unwrap();
    assert_eq!(history.permissions().mode() & 0o777, 0o600);

    let mut chat = Chat::start(&env, &[]).await;
    chat.terminal.press("\x1b[A");
    chat.sees("> one\n      two\n  three\n").await;
    chat.terminal.press(CTRL_C);
    chat.rests_after("--dir .").await;
    chat.terminal.press(CTRL_C);
    chat.ends(0).await;
    let sessions = env.run(["sessions", "list", "--json"]).await.succeeded().json();
    assert_eq!(sessions["data"].as_array().unwrap().len(), 1, "an unused session is not kept");
}

#[tokio::test]
async fn no_foreign_escape_sequence_reaches_the_terminal_and_no_color_has_no_colour() {
    let evil = "\x1b]0;owned\x07\x1b[31m\u{9b}2J\x1bc";
    let file = json!({"path": format!("name{evil}"), "content": format!("content{evil}\n")});
    let reply =
        format!("{evil}`code{evil}` [link](<x{evil}>) &#27;[31m &#x9b;2J\n\n```\nblock{evil}\n```");
    let steps = [
        Answer::reasoning(evil).and_call("write_file", file),
        exec("cat name*; ls"),
        Answer::call("spawn", json!({"command": format!("sleep 600 # {evil}")})),
        Answer::text(reply),
    ];
    let mut env = TestEnv::new(Steps::new().on("go", steps)).await;
    env.set("NO_COLOR", "1");
    let mut chat = Chat::start(&env, &["--title", &format!("title{evil}"), "go"]).await;
    chat.rests_after("  block").await;
    chat.say("/diff");
    chat.sees("+content\\u{1b}]0;owned").await;
    chat.say("/processes");
    chat.rests_after("running         sleep 600 #").await;
    chat.terminal.press(CTRL_D);
    let (text, mut written) = chat.ends(0).await;
    assert!(text.contains("Outboard · title\n") && text.contains("`code` link (x)"), "{text}");

    let mut chat = Chat::start(&env, &["--session", "last"]).await;
    chat.rests_after("  block").await;
    chat.terminal.press(CTRL_D);
    written += &chat.ends(0).await.1;
    assert!(!written.contains(['\x07', '\u{9b}']));
    for sequence in written.split('\x1b').skip(1) {
        let ending = sequence.trim_start_matches(|c| matches!(c, '[' | '?' | '0'..='9'));
        let is_ours =
            sequence.starts_with('[') && ending.starts_with(['A', 'C', 'J', 'K', 'h', 'l']);
        assert!(is_ours && !sequence.starts_with("[2J"), "{sequence:?}");
    }
}

#[tokio::test]
async fn a_signal_gives_the_terminal_back_and_ends_the_turn() {
    let env = TestEnv::new(Answer::text("Never.").stall(Point::BeforeContent)).await;
    for (turns, signal) in (1..).zip([Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT]) {
        let chat = Chat::start(&env, &["wait"]).await;
        env.model.wait_for_requests(turns).await;
        assert!(!chat.terminal.is_cooked());
        send(&chat.terminal.child, signal);
        chat.ends(130).await;
        assert_eq!(env.session("last").await["status"], "idle");
    }
}

#[tokio::test]
async fn a_failed_turn_says_why_and_the_conversation_goes_on() {
    let steps = Steps::new().on("fail", [Answer::status(401)]).on("again", [Answer::text("Fine.")]);
    let env = TestEnv::new(steps).await;
    let mut chat = Chat::start(&env, &["fail"]).await;
    chat.until("a reason", |text| text.contains("\n! ") && text.contains("401")).await;
    chat.say("again");
    chat.rests_after("Fine.").await;
}
