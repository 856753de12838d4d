use tokio::io::AsyncWriteExt;

use super::*;

#[tokio::test]
async fn text_reaches_the_shell_untouched_at_any_length() {
    let (guest, link) = Guest::linked().await;
    assert_eq!(run(&link, "cat <<'E'\nhi\nE").await, "hi\n");
    assert_eq!(run(&link, "[[ a ]] && printf hello # note").await, "hello");
    assert_eq!(
        run(&link, &format!("cat <<'E' | wc -c\n{}\nE", "x".repeat(1_000_000))).await,
        "1000001\n"
    );
    assert_eq!(outcome(&link, shell("--version"), None).await.unwrap().exit_code, 127);
    fault(outcome(&link, shell("echo \0"), None).await, FaultKind::Invalid);
    assert_eq!(
        run(&link, "pwd").await.trim(),
        guest.path("").to_str().unwrap().trim_end_matches('/')
    );
}

#[tokio::test]
async fn arguments_need_no_quoting_and_a_missing_program_or_folder_is_named() {
    let (_guest, link) = Guest::linked().await;
    let printed =
        outcome(&link, Exec::new(Command::argv(["printf", "%s", "$a 'b"])), None).await.unwrap();
    assert_eq!(stdout(&printed), "$a 'b");
    assert!(
        fault(outcome(&link, Exec::new(Command::argv(["nope"])), None).await, FaultKind::NotFound)
            .contains("nope")
    );
    let elsewhere = Exec::new(Command { cwd: Some("gone".into()), ..Command::shell("pwd") });
    assert!(fault(outcome(&link, elsewhere, None).await, FaultKind::NotFound).contains("\"gone\""));
    run(&link, "rmdir \"$PWD\"").await;
    run(&link, "touch works").await;
}

#[tokio::test]
async fn status_and_bytes_come_back_exactly_apart_or_merged() {
    let (_guest, link) = Guest::linked().await;
    let request = shell("printf '\\377\\0'; echo b >&2; printf c; exit 3");
    let apart = outcome(&link, request.clone(), None).await.unwrap();
    assert_eq!(
        (apart.exit_code, &*apart.stdout.head, &*apart.stderr.head),
        (3, &b"\xff\0c"[..], &b"b\n"[..])
    );
    assert_eq!(
        outcome(&link, Exec { merge: true, ..request }, None).await.unwrap().stdout.head,
        b"\xff\0b\nc"
    );
    assert_eq!(outcome(&link, shell("kill -9 $$"), None).await.unwrap().exit_code, 137);
}

#[tokio::test]
async fn a_command_starts_clean_and_is_the_first_to_die_for_memory() {
    let (guest, link) = Guest::linked().await;
    link.set_env(vec![("A".into(), "sandbox".into()), ("B".into(), "sandbox".into())])
        .await
        .unwrap();
    let command = Command {
        env: vec![("B".into(), "own".into())],
        ..Command::shell("cat; echo $A $B $PAGER")
    };
    assert_eq!(
        stdout(&outcome(&link, Exec::new(command), None).await.unwrap()),
        "sandbox own cat\n"
    );
    assert_eq!(outcome(&link, shell("read x </dev/tty"), None).await.unwrap().exit_code, 1);
    assert_eq!(run(&link, "ls /proc/self/fd").await, "0\n1\n2\n3\n");
    assert_eq!(run(&link, "yes | head -1; echo ${PIPESTATUS[0]}").await, "y\n141\n");
    assert_eq!(run(&link, "cat /proc/self/oom_score_adj").await, "1000\n");
    let score =
        |process: &str| std::fs::read_to_string(format!("/proc/{process}/oom_score_adj")).unwrap();
    assert_eq!(score(&guest.process.id().to_string()), score("self"));
    assert!(
        !fault(link.set_env(vec![("A=secret".into(), "secret".into())]).await, FaultKind::Invalid)
            .contains("secret")
    );
}

#[tokio::test]
async fn input_is_given_whole_or_as_a_stream_and_may_be_left_unread() {
    let (_guest, link) = Guest::linked().await;
    for (text, expected) in [("wc -c", "3000000\n"), ("true", "")] {
        let request = Exec { stdin: Stdin::Bytes(vec![0; 3_000_000]), ..shell(text) };
        assert_eq!(stdout(&outcome(&link, request, None).await.unwrap()), expected);
    }
    let (mut cat, mut input) = link.exec_with_input(Exec { live: true, ..shell("cat") }).await;
    input.write_all(b"ping").await.unwrap();
    live_until(&mut cat, "ping").await;
    input.shutdown().await.unwrap();
    assert_eq!(cat.finish().await.unwrap().exit_code, 0);
}

#[tokio::test]
async fn a_background_child_neither_holds_the_call_nor_suffers_from_its_end() {
    let (guest, link) = Guest::linked().await;
    let child = "(until [ -e go ]; do sleep .02; done; head -c 1M /dev/zero && touch done) &";
    assert_eq!(run(&link, &format!("{child} echo hi")).await, "hi\n");
    run(&link, "(until [ -e go ]; do echo x; done) & echo hi").await;
    run(&link, "touch go").await;
    guest.appears("done").await;
}

#[tokio::test]
async fn orphans_are_reaped() {
    let (_guest, link) = Guest::linked().await;
    let pids = run(&link, "for i in $(seq 20); do (sleep .1 & echo $!); done").await;
    eventually(async || (!any_alive(&pids)).then_some(())).await;
}

#[tokio::test]
async fn stopping_reaches_children_that_ignore_term_or_left_the_group_and_spares_other_commands() {
    let (guest, link) = Guest::linked().await;
    let bystander = run(&link, "setsid sleep 600 >/dev/null & echo $!").await;
    let text = "sleep 600 & echo $!; setsid env -i sleep 600 & echo $!; (setsid sleep 600 & echo $!)
                (trap '' TERM; echo $BASHPID; touch ready; exec sleep 600) & trap 'touch cleaned' TERM; touch trapped; wait";
    let execution = link.exec(shell(text), once(&link, "a")).await.unwrap();
    guest.appears("ready").await;
    guest.appears("trapped").await;
    link.interrupt("a").await.unwrap();
    let stopped = execution.finish().await.unwrap();
    assert_eq!((stopped.ending, stdout(&stopped).lines().count()), (ExitReason::Interrupted, 4));
    assert!(
        !any_alive(stdout(&stopped)) && any_alive(&bystander) && guest.path("cleaned").exists()
    );
}

#[tokio::test]
async fn a_timeout_or_a_dropped_call_stops_the_command() {
    let (_guest, link) = Guest::linked().await;
    let late = outcome(&link, Exec { timeout_ms: Some(50), ..shell("sleep 600 | cat") }, None)
        .await
        .unwrap();
    assert_eq!((late.ending, late.exit_code), (ExitReason::TimedOut, 143));
    let mut execution =
        link.exec(Exec { live: true, ..shell("echo $$; sleep 600") }, None).await.unwrap();
    let pid = live_until(&mut execution, "\n").await;
    drop(execution);
    eventually(async || (!any_alive(&pid)).then_some(())).await;
}

#[tokio::test]
async fn long_output_keeps_both_ends_and_spills_to_a_bounded_file() {
    let (_guest, link) = Guest::linked().await;
    for (zeros, complete) in [(1_000_000, true), (100_000_000, false)] {
        let request = Exec {
            keep_bytes: 8,
            spill: true,
            ..shell(&format!("echo top; head -c {zeros} /dev/zero; echo end"))
        };
        let kept = outcome(&link, request, None).await.unwrap().stdout;
        assert_eq!((&*kept.head, kept.dropped, &*kept.tail), (&b"top\n"[..], zeros, &b"end\n"[..]));
        let spill = kept.spill.unwrap();
        assert_eq!((spill.complete, spill.bytes), (complete, (zeros + 8).min(16 << 20)));
        assert_eq!(
            run(&link, &format!("head -1 {0}; wc -c <{0}", spill.path)).await,
            format!("top\n{}\n", spill.bytes)
        );
    }
}

#[tokio::test]
async fn live_output_loses_nothing_and_a_slow_reader_holds_up_only_its_own_command() {
    let (_guest, link) = Guest::linked().await;
    let mut execution =
        link.exec(Exec { live: true, keep_bytes: 0, ..shell("seq 500000") }, None).await.unwrap();
    assert_eq!(run(&link, "echo other").await, "other\n");
    let expected: String = (1..=500_000).map(|number| format!("{number}\n")).collect();
    assert!(live_until(&mut execution, "\n500000\n").await == expected);
}
