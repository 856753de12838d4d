use outboard_sandbox::{Sandbox, State};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::helpers::{assert_has, call, fails, succeeds, with_sandbox, word_after};

async fn spawn(sandbox: &Sandbox, command: &str) -> String {
    word_after(&call(sandbox, "spawn", json!({"command": command})).await.text, "Started process ")
        .to_owned()
}

async fn wait_until_printed(sandbox: &Sandbox, id: &str, text: &str) {
    let (mut printed, mut output) = (String::new(), sandbox.process(id).follow(0));
    while !printed.contains(text) {
        printed += &output.next().await.unwrap().unwrap().text();
    }
}

#[tokio::test]
async fn a_process_is_fed_read_and_stopped() {
    with_sandbox(async |sandbox| {
        let id = spawn(sandbox, "echo ready; cat").await;
        let output = async |offset: Option<u32>| {
            succeeds(sandbox, "process_output", json!({"id": id, "offset": offset})).await
        };
        wait_until_printed(sandbox, &id, "ready").await;
        assert_eq!(
            output(None).await,
            "ready\n[Process running. For newer output, use process_output with offset 6.]"
        );
        assert!(output(Some(6)).await.starts_with("[No new output]\n[Process running."));

        let sent = succeeds(sandbox, "process_input", json!({"id": id, "text": "hi"})).await;
        assert!(
            sent.starts_with("Sent 2 bytes, with no newline at the end\n")
                && !sent.contains("ready"),
            "{sent}"
        );
        wait_until_printed(sandbox, &id, "hi").await;
        assert!(output(Some(6)).await.starts_with("hi\n[Process running."));
        assert_eq!(
            succeeds(sandbox, "process_list", json!({})).await,
            format!("{id}\trunning\techo ready; cat\n")
        );

        let stopped = succeeds(sandbox, "process_stop", json!({"id": id})).await;
        assert_eq!(
            stopped,
            format!(
                "Process {id} has stopped\nready\nhi\n[Process exited with code 143 (SIGTERM).]"
            )
        );
        assert_has(
            &fails(sandbox, "process_stop", json!({"id": "nope"})).await,
            "process_list shows",
        );
    })
    .await;
}

#[tokio::test]
async fn long_output_shows_its_end_and_can_be_read_from_its_start() {
    with_sandbox(async |sandbox| {
        let id = spawn(sandbox, r"yes $'界\001' | head -20000; echo end; exit 3").await;
        sandbox.process(&id).wait().await.unwrap();
        let latest = succeeds(sandbox, "process_output", json!({"id": id})).await;
        assert_has(&latest, "earlier bytes are left out.");
        assert!(latest.ends_with("end\n[Process exited with code 3.]"));

        let (mut characters, mut offset) = (0, Some(0));
        while let Some(from) = offset {
            let text = succeeds(sandbox, "process_output", json!({"id": id, "offset": from})).await;
            characters += text.matches('界').count();
            offset = text
                .contains("For the next")
                .then(|| word_after(&text, "offset ").parse::<u32>().unwrap());
        }
        assert_eq!(characters, 20_000);
    })
    .await;
}

#[tokio::test]
async fn listing_and_reading_processes_leave_a_sandbox_asleep() {
    with_sandbox(async |sandbox| {
        let id = spawn(sandbox, "echo done").await;
        sandbox.process(&id).wait().await.unwrap();
        sandbox.sleep().await.unwrap();
        assert_has(&succeeds(sandbox, "process_list", json!({})).await, "exited with code 0");
        assert_has(&succeeds(sandbox, "process_output", json!({"id": id})).await, "done\n");
        assert_eq!(sandbox.info().await.unwrap().state, State::Asleep);
    })
    .await;
}

#[tokio::test]
async fn a_port_url_says_when_nothing_listens_and_works_once_something_does() {
    with_sandbox(async |sandbox| {
        let early = succeeds(sandbox, "port_url", json!({"port": 8123})).await;
        assert_has(&early, "\n[Nothing listens on port 8123 yet.");
        let server = r#"perl -MIO::Socket::INET -e '$| = 1; $SIG{PIPE} = "IGNORE";
            $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8123", Listen => 5); print "up";
            while ($client = $server->accept) { print $client scalar <$client>; close $client }'"#;
        wait_until_printed(sandbox, &spawn(sandbox, server).await, "up").await;

        let url = succeeds(sandbox, "port_url", json!({"port": 8123})).await;
        assert!(early.starts_with(&format!("{url}\n")));
        let address = url.trim_start_matches("http://").trim_end_matches('/');
        let (mut stream, mut echo) =
            (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(b"ping\n").await.unwrap();
        stream.read_to_string(&mut echo).await.unwrap();
        assert_eq!(echo, "ping\n");
    })
    .await;
}
