use std::sync::mpsc;

use outboard_sandbox::{Error, Network, Sandbox, SandboxConfig, Sandboxes};
use outboard_tools::{CallOptions, Group, ToolOutput, Toolbox};
use serde_json::json;

use crate::helpers::{assert_has, call, fails, succeeds, with_config, with_sandbox, word_after};

#[tokio::test]
async fn a_result_has_both_outputs_in_order_and_then_the_exit_code() {
    with_sandbox(async |sandbox| {
        for (command, text, is_error) in [
            ("echo a; echo b >&2; printf c", "a\nb\nc\n[Exit code 0]", false),
            ("echo end; exit 7", "end\n[Exit code 7]", true),
            ("true", "[No output]\n[Exit code 0]", false),
            ("kill -SEGV $$", "[No output]\n[Exit code 139 (SIGSEGV)]", true),
            (r"printf '\377\0\033[31mred'", "\u{fffd}␀red\n[Exit code 0]", false),
        ] {
            let output = call(sandbox, "exec", json!({"command": command})).await;
            assert_eq!((output.text.as_str(), output.is_error), (text, is_error));
        }
        assert_has(
            &succeeds(sandbox, "exec", json!({"command": "pwd", "cwd": "/tmp"})).await,
            "/tmp\n",
        );
        assert_has(
            &fails(sandbox, "exec", json!({"command": "pwd", "cwd": "nowhere"})).await,
            "nowhere",
        );
    })
    .await;
}

#[tokio::test]
async fn one_huge_line_is_cut_between_characters_and_kept_whole_in_a_file() {
    with_sandbox(async |sandbox| {
        let line = "界".repeat(100_000);
        sandbox.write_file("line", &line).await.unwrap();
        let text = succeeds(sandbox, "exec", json!({"command": "cat line"})).await;
        assert!(
            text.starts_with("界界")
                && text.ends_with("界\n[Exit code 0]")
                && !text.contains('\u{fffd}')
        );
        assert_has(&text, "界\n[The middle of 300000 bytes of output is left out here.");
        assert!(sandbox.read_text(word_after(&text, "All of it is in ")).await.unwrap() == line);
    })
    .await;
}

#[tokio::test]
async fn progress_bars_and_invalid_bytes_stay_within_the_limit() {
    with_sandbox(async |sandbox| {
        let text = succeeds(sandbox, "exec", json!({"command": r"seq 50000 | tr '\n' '\r'"})).await;
        assert!(text.len() < 500 && text.starts_with("1\n") && text.ends_with("\n50000\n[Exit code 0]"), "{text}");
        assert_has(&text, "All of it is in /");

        let text = succeeds(sandbox, "exec", json!({"command": r"head -c 20000 /dev/zero | tr '\0' '\377'"})).await;
        assert_has(&text, "The middle of 20000 bytes of output is left out here. To see it, send the output to a file");
    })
    .await;
}

#[tokio::test]
async fn a_timeout_names_the_next_step_among_the_tools_there_are() {
    with_sandbox(async |sandbox| {
        let input = json!({"command": "sleep 600", "timeout_seconds": 1});
        let shell_only = Toolbox::of(&[Group::Shell]);
        let (with_spawn, without) = tokio::join!(
            fails(sandbox, "exec", input.clone()),
            shell_only.call(sandbox, "exec", input, CallOptions::new())
        );
        assert_has(
            &with_spawn,
            "[Timed out after 1 s and was stopped. Raise timeout_seconds, or use spawn",
        );
        assert!(without.text.ends_with("Raise timeout_seconds.]"), "{}", without.text);
    })
    .await;
}

#[tokio::test]
async fn a_host_that_the_proxy_refused_is_named() {
    with_config(SandboxConfig::local().network(Network::None), async |sandbox| {
        let fetch = r#"exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}
            printf 'CONNECT example.invalid:443 HTTP/1.1\r\n\r\n' >&3; read -r _ <&3"#;
        assert_has(&call(sandbox, "exec", json!({"command": fetch})).await.text, "example.invalid");
    })
    .await;
}

#[tokio::test]
async fn a_command_killed_by_the_memory_cap_names_the_setting_as_root() {
    with_config(SandboxConfig::local().memory_mb(64), async |sandbox| {
        assert_has(
            &fails(sandbox, "exec", json!({"command": "head -c 200M /dev/zero | tail"})).await,
            "memory_mb",
        );
    })
    .await;
}

#[tokio::test]
async fn live_output_comes_in_whole_characters() {
    with_sandbox(async |sandbox| {
        let (sender, pieces) = mpsc::channel();
        let options =
            CallOptions::new().on_output(move |text| sender.send(text.to_owned()).unwrap());
        let command = r"printf 'a\342\202'; sleep .2; printf '\254'";
        let output =
            Toolbox::all().call(sandbox, "exec", json!({"command": command}), options).await;
        assert_eq!(pieces.try_iter().collect::<String>(), "a€");
        assert_eq!(output.text, "a€\n[Exit code 0]");
    })
    .await;
}

#[tokio::test]
async fn an_interrupted_command_gives_what_it_had_printed() {
    with_sandbox(async |sandbox| {
        let awake = sandbox.wake().await.unwrap();
        let (sender, mut printed) = tokio::sync::mpsc::unbounded_channel();
        let options = CallOptions::new().on_output(move |_| sender.send(()).unwrap());
        let (tools, once) = (Toolbox::all(), sandbox.once("call", awake.boot()));
        let exec =
            tools.call(&once, "exec", json!({"command": "echo so far; exec sleep 600"}), options);
        let (output, _) = tokio::join!(exec, async {
            printed.recv().await;
            sandbox.interrupt("call").await
        });
        assert!(
            output.is_error && output.text.starts_with("so far\n[Interrupted before it finished."),
            "{output:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn each_writing_tool_takes_effect_once_however_often_it_is_sent() {
    with_sandbox(async |sandbox| {
        let awake = sandbox.wake().await.unwrap();
        let twice = async |name, input: serde_json::Value| {
            succeeds(&sandbox.once(name, awake.boot()), name, input.clone()).await;
            succeeds(&sandbox.once(name, awake.boot()), name, input).await
        };
        assert_has(&twice("write_file", json!({"path": "log", "content": "a\n"})).await, "Created");
        twice("edit_file", json!({"path": "log", "old": "a", "new": "ab"})).await;
        twice("exec", json!({"command": "echo c >>log"})).await;
        let started = twice("spawn", json!({"command": "tee -a log"})).await;
        let id = word_after(&started, "Started process ");
        twice("process_input", json!({"id": id, "text": "d\n"})).await;
        sandbox.process(id).close_input().await.unwrap();
        sandbox.process(id).wait().await.unwrap();
        twice("process_stop", json!({"id": id})).await;
        assert_eq!(sandbox.read_text("log").await.unwrap(), "ab\nc\nd\n");
        assert_eq!(sandbox.processes().await.unwrap().len(), 1);

        let stale =
            call(&sandbox.once("old", "another boot"), "exec", json!({"command": "rm log"})).await;
        assert_eq!(stale, ToolOutput::from(Error::OutcomeUnknown));
        assert_has(&stale.text, "its outcome is unknown");
        sandbox.stat("log").await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_lost_sandbox_is_reported_once_and_the_next_call_gets_a_fresh_one() {
    let data = tempfile::tempdir().unwrap();
    let task = async |sandbox: &Sandbox| {
        succeeds(sandbox, "exec", json!({"command": "touch file"})).await;
        sandbox.sleep().await?;
        std::fs::remove_dir_all(data.path().join("sandboxes/local").join(sandbox.id())).unwrap();
        let text = fails(sandbox, "exec", json!({"command": "ls"})).await;
        assert_has(&text, "its files and processes are lost. The next call starts a fresh one");
        assert_has(&succeeds(sandbox, "exec", json!({"command": "ls"})).await, "[No output]");
        Ok::<_, Error>(())
    };
    Sandboxes::new(data.path()).temporary(SandboxConfig::local()).scope(task).await.unwrap();
}
