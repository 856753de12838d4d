//! Commands, as far as an interpreter can run them too.

use std::time::Duration;

use super::{Fixture, sh, state};
use crate::{Channel, Error, State};

pub async fn a_command_gives_both_outputs_and_its_status(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert_eq!(state(&sandbox).await, State::None);
    let output = sandbox.exec("echo out; echo err >&2; exit 7").await.unwrap();
    assert_eq!((&*output.stdout, &*output.stderr, output.exit_code), ("out\n", "err\n", 7));
    let error = output.check().unwrap_err();
    assert!(
        matches!(error, Error::CommandFailed { exit_code: 7, .. })
            && error.to_string().ends_with("err"),
        "{error}"
    );
    assert_eq!(
        sandbox.exec("echo a; echo b >&2; echo c").merge_output().await.unwrap().stdout,
        "a\nb\nc\n"
    );
    assert_eq!(fixture.events.states(&sandbox), [State::Starting, State::Awake]);
}

pub async fn command_text_and_output_pass_untouched(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert_eq!(sh(&sandbox, "cat <<'E'\nhi\nE").await, "hi\n");
    assert_eq!(sh(&sandbox, "echo hi # note").await, "hi\n");
    assert_eq!(sh(&sandbox, "printf hello").await, "hello");
    let output = sandbox.exec_args(["printf", "%s|", "a b", "$HOME", "'; exit 3"]).await.unwrap();
    assert_eq!(output.stdout, "a b|$HOME|'; exit 3|");
}

pub async fn each_command_has_a_shell_of_its_own(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert_eq!(sandbox.exec("X=1; exit 3").await.unwrap().exit_code, 3);
    assert_eq!(sandbox.exec("set -e; false").await.unwrap().exit_code, 1);
    assert_eq!(sh(&sandbox, "false; echo ok$X").await, "ok\n");
    sandbox.exec("mkdir d; cd d; rmdir ../d").await.unwrap();
    assert_eq!(sh(&sandbox, "pwd").await.trim(), sandbox.workspace());
    let error = sandbox.exec("pwd").cwd("gone").await.unwrap_err();
    assert!(error.is_bad_input() && error.to_string().contains("gone"), "{error}");
}

pub async fn input_variables_and_folder_reach_the_command(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().env("A", "config").env("B", "config")).await;
    sandbox.write_file("sub/name", "sub").await.unwrap();
    let output = sandbox
        .exec("cat; cat name; echo \" $A $B\"")
        .stdin("in ")
        .cwd("sub")
        .env("B", "own")
        .await;
    assert_eq!(output.unwrap().stdout, "in sub config own\n");
    assert_eq!(sandbox.exec("cat").stdin_from(&b"streamed"[..]).await.unwrap().stdout, "streamed");
    assert_eq!(sh(&sandbox, "cat").await, "");

    sandbox.set_env([("A".into(), None), ("B".into(), Some("new".into()))].into()).await.unwrap();
    assert_eq!(sh(&sandbox, "echo $A$B").await, "new\n");
    sandbox.sleep().await.unwrap();
    assert_eq!(sh(&sandbox, "echo $A$B").await, "new\n");
}

pub async fn output_is_streamed_as_well_as_kept(fixture: &Fixture) {
    let (sandbox, mut copied, mut events) = (fixture.sandbox().await, Vec::new(), Vec::new());
    let listen =
        |channel, bytes: &[u8]| events.extend(bytes.iter().filter(|_| channel == Channel::Stderr));
    let output =
        sandbox.exec("echo a; echo b >&2").on_output(listen).stdout_to(&mut copied).await.unwrap();
    assert_eq!((&*output.stdout, copied, events), ("a\n", b"a\n".to_vec(), b"b\n".to_vec()));
}

pub async fn long_output_keeps_its_start_and_end_and_cuts_no_character(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sandbox.write_file("long", format!("start{}end", "€".repeat(10_000))).await.unwrap();
    let output = sandbox.exec("cat long").keep_bytes(1000).await.unwrap();
    let stdout = &output.stdout;
    assert!(
        output.truncated() && stdout.starts_with("start€") && stdout.ends_with("€end"),
        "{stdout}"
    );
    assert!(!stdout.contains('\u{fffd}') && stdout.len() < 1100);
    assert_eq!((stdout.head().len() + stdout.tail().len()) as u64 + stdout.dropped(), 30_008);
}

pub async fn a_timeout_ends_the_command_and_not_the_sandbox(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let output = sandbox.exec("sleep 600").timeout(Duration::from_millis(200)).await.unwrap();
    assert!(output.timed_out && output.check().unwrap_err().to_string().contains("timed out"));
    assert_eq!(sh(&sandbox, "echo ok").await, "ok\n");
}

pub async fn a_named_operation_runs_once_and_never_on_another_boot(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let boot = sandbox.wake().await.unwrap().boot().to_owned();
    for _ in 0..2 {
        let output =
            sandbox.once("one", &boot).exec("echo x >>runs; echo end; exit 7").await.unwrap();
        assert_eq!((&*output.stdout, output.exit_code), ("end\n", 7));
        sandbox.once("two", &boot).edit_file("runs", "x", "xy").await.unwrap();
    }
    sandbox.sleep().await.unwrap();
    let late = sandbox.once("three", &boot);
    assert_eq!(late.exec("echo x >>runs").await.unwrap_err(), Error::OutcomeUnknown);
    assert_eq!(state(&sandbox).await, State::Asleep);
    assert_ne!(sandbox.wake().await.unwrap().boot(), boot);
    assert_eq!(late.write_file("runs", "").await.unwrap_err(), Error::OutcomeUnknown);
    assert_eq!(sandbox.read_text("runs").await.unwrap(), "xy\n");
}
