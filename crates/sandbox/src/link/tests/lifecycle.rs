use outboard_guest::mux::{Mux, Side};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[tokio::test]
async fn a_command_is_rejoined_or_collected_after_a_cut_and_runs_once() {
    let (guest, first) = Guest::linked().await;
    let text = "echo x >>runs; echo 1; until [ -e go ]; do sleep .01; done; echo 2; exit 7";
    let (request, id) = (Exec { live: true, ..shell(text) }, once(&first, "a"));
    let mut execution = first.exec(request.clone(), id.clone()).await.unwrap();
    live_until(&mut execution, "1\n").await;
    first.close();
    assert!(matches!(execution.finish().await, Err(Error::Disconnected(_))));

    let link = guest.link(2).await.unwrap();
    assert_eq!(link.welcome().operations, ["a"]);
    for _ in ["joins", "collects"] {
        let mut execution = link.exec(request.clone(), id.clone()).await.unwrap();
        let mut seen = String::new();
        if !guest.path("go").exists() {
            seen = live_until(&mut execution, "1\n").await;
            run(&link, "touch go").await;
        }
        assert_eq!(seen + &live_until(&mut execution, "2\n").await, "1\n2\n");
        let outcome = execution.finish().await.unwrap();
        assert_eq!((stdout(&outcome), outcome.exit_code), ("1\n2\n", 7));
    }
    assert_eq!(guest.text("runs"), "x\n");
    link.release("a");
    run(&link, "true").await;
    assert!(guest.link(2).await.unwrap().welcome().operations.is_empty());
}

#[tokio::test]
async fn an_operation_for_another_boot_or_interrupted_beforehand_never_starts() {
    let (guest, link) = Guest::linked().await;
    let stale = Some(OperationId { operation: "a".into(), boot: "earlier".into() });
    fault(outcome(&link, shell("touch ran"), stale).await, FaultKind::OtherBoot);
    link.interrupt("b").await.unwrap();
    assert_eq!(
        outcome(&link, shell("touch ran"), once(&link, "b")).await.unwrap().ending,
        ExitReason::Interrupted
    );
    link.interrupt("c").await.unwrap();
    fault(link.write("ran", None, &b""[..], once(&link, "c")).await, FaultKind::Interrupted);
    assert!(!guest.path("ran").exists());
}

#[tokio::test]
async fn a_newer_lease_drops_the_older_backend_for_good() {
    let (guest, old) = Guest::linked().await;
    let new = guest.link(2).await.unwrap();
    old.closed().await;
    fault(guest.link(1).await, FaultKind::Fenced);
    run(&new, "true").await;
}

#[tokio::test]
async fn a_relay_carries_the_link_but_not_for_a_command() {
    let guest = Guest::start(&[]);
    let socket = guest.folder.path().join("socket");
    let program = guest::executable().unwrap();
    let mut relay = tokio::process::Command::new(&program);
    let mut relay = relay
        .args(["relay", "--socket"])
        .arg(&socket)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let pipe = tokio::io::join(relay.stdout.take().unwrap(), relay.stdin.take().unwrap());
    let link = client(pipe).await.unwrap();
    assert_eq!(run(&link, "head -c 1000000 /dev/zero").await.len(), 1_000_000);
    assert_eq!(
        run(&link, &format!("{} relay --socket {}", program.display(), socket.display())).await,
        "",
        "no handshake"
    );
    drop(link);
    assert!(relay.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_shutdown_naming_its_boot_or_sigterm_ends_the_guest_and_its_processes() {
    for by_signal in [false, true] {
        let (mut guest, link) = Guest::linked().await;
        fault(link.shutdown("earlier").await, FaultKind::OtherBoot);
        let pid = run(&link, "setsid env -i sleep 600 >/dev/null & echo $!").await;
        match by_signal {
            true => guest.terminate(),
            // The guest may be gone before its reply is read.
            false => assert!(matches!(
                link.shutdown(link.boot()).await,
                Ok(()) | Err(Error::Disconnected(_))
            )),
        }
        guest.exits().await;
        assert!(!any_alive(&pid));
    }
}

#[tokio::test]
async fn a_guest_without_a_backend_stays_for_an_uncollected_result_and_then_exits() {
    let mut guest = Guest::start(&["--linger-ms", "1000"]);
    let link = guest.link(1).await.unwrap();
    outcome(&link, shell("true"), once(&link, "a")).await.unwrap();
    outcome(&link, shell("true"), once(&link, "~never released")).await.unwrap();
    link.spawn(Spawn { keeps_awake: false, ..Spawn::new(Command::shell("sleep 600")) }, None)
        .await
        .unwrap();
    drop(link);
    tokio::time::sleep(Duration::from_millis(1500)).await;
    guest.link(1).await.unwrap().release("a");
    guest.exits().await;
}

#[tokio::test]
async fn a_peer_that_cannot_be_traced_gets_no_handshake() {
    let (guest, _link) = Guest::linked().await;
    // The guest is paused until the child that connected is gone.
    let script = "import os, signal, socket, sys
guest, peer = int(sys.argv[1]), socket.socket(socket.AF_UNIX)
os.kill(guest, signal.SIGSTOP)
if os.fork() == 0:
    peer.connect(sys.argv[2]); os._exit(0)
os.wait(); os.kill(guest, signal.SIGCONT)
print(peer.recv(8))";
    let mut python = tokio::process::Command::new("python3");
    python.args(["-c", script, &guest.process.id().to_string()]);
    let output = python.arg(guest.folder.path().join("socket")).output().await.unwrap();
    assert_eq!(output.stdout, b"b''\n", "{output:?}");
}

/// A link to something that completes the handshake and then answers every request with `answer`.
async fn fake_guest(answer: Vec<u8>) -> Client {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (mut reader, mut writer) = tokio::io::split(theirs);
    let mux = Mux::new(Side::Guest);
    let sender = mux.clone();
    tokio::spawn(async move {
        while writer.write_all(&sender.outgoing().await.unwrap()).await.is_ok() {}
    });
    tokio::spawn(async move {
        let [boot, workspace, home] = ["b", "/", "/"].map(String::from);
        let welcome =
            Welcome { boot, workspace, home, shell: None, gateway_port: 0, operations: Vec::new() };
        let (mut welcome, mut buffer) = (Some(framed(&Reply::Welcome(welcome))), [0; 4096]);
        while let Ok(count @ 1..) = reader.read(&mut buffer).await {
            for stream in mux.receive(&buffer[..count]).unwrap() {
                let _ = stream.write_all(&welcome.take().unwrap_or(answer.clone())).await;
            }
        }
    });
    client(ours).await.unwrap()
}

fn framed(reply: &Reply) -> Vec<u8> {
    outboard_guest::mux::Stream::encode(reply).unwrap()
}

#[tokio::test]
async fn a_reply_that_is_too_long_malformed_or_out_of_place_ends_the_link() {
    let too_many = Reply::Paths(Found {
        items: vec![String::new(); MAX_FOUND_ITEMS + 1],
        truncated: false,
        skipped: Vec::new(),
    });
    for answer in [vec![0xff; 4], vec![1, 0, 0, 0, 0x7f], framed(&Reply::Done), framed(&too_many)] {
        let link = fake_guest(answer).await;
        let error = link.glob(Glob { pattern: "*".into(), limit: 1 }).await.unwrap_err();
        assert!(error.to_string().contains("broke the protocol") && link.is_closed(), "{error}");
    }
}

#[tokio::test]
async fn a_guest_of_another_version_is_recognised() {
    let pipe = tokio::io::join(&b"outboard\x63\0\0\0"[..], tokio::io::sink());
    let error = client(pipe).await.err().unwrap().to_string();
    assert!(error.contains("another version of Outboard (protocol 99"), "{error}");
}

#[tokio::test]
async fn a_request_of_a_later_release_is_refused_and_the_link_goes_on() {
    let guest = Guest::start(&[]);
    let link = connect(guest.socket().await, 1, Policy::None, Arc::new(drop)).await.unwrap();
    let stream = link.transport.mux.open();
    stream.send(&(None::<OperationId>, 127u8)).await.unwrap();
    let reply = stream.receive(&mut Vec::new(), 1000).await.unwrap();
    assert!(matches!(reply, Reply::Fault(fault) if fault.message.contains("earlier release")));
    assert_eq!(run(&Client(Arc::new(link)), "echo on").await, "on\n");
}
