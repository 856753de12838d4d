use outboard_testkit::e2b::E2bServer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

/// Runs one function of `e2b_sdk.py` against a new stand-in.
async fn check_with_the_official_sdk(scenario: &str) {
    run_scenario(&E2bServer::start().await, scenario).await;
}

async fn run_scenario(server: &E2bServer, scenario: &str) {
    let mut command = Command::from(outboard_testkit::python());
    command.args(["-c", include_str!("e2b_sdk.py"), scenario]).envs(server.env());
    let output = command.output().await.unwrap();
    assert_eq!(server.refusals(), [""; 0]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_official_sdk_creates_finds_pauses_resumes_and_kills() {
    check_with_the_official_sdk("lifecycle").await;
}

#[tokio::test]
async fn the_official_sdk_runs_commands_and_moves_files() {
    check_with_the_official_sdk("commands_and_files").await;
}

#[tokio::test]
async fn the_official_sdk_meets_the_awkward_side_of_envd() {
    check_with_the_official_sdk("awkward_envd").await;
}

#[tokio::test]
async fn the_official_sdk_agrees_on_sizes_keys_old_uploads_and_a_pause_while_envd_hung() {
    let server = E2bServer::start().await;
    run_scenario(&server, "sizes_keys_and_old_envd").await;
    server.pause_unresponsive(&server.machines()[0].id).await;
    run_scenario(&server, "unresponsive").await;
}

/// The last chunk of a streamed request may arrive after its answer has begun.
#[tokio::test]
async fn a_connection_is_kept_when_a_request_ends_after_its_answer() {
    let server = E2bServer::start().await;
    let mut socket = TcpStream::connect(server.url().trim_start_matches("http://")).await.unwrap();
    let request = "POST /process.Process/Connect HTTP/1.1\r\nhost: test\r\ne2b-sandbox-id: gone\r\n\
                   e2b-sandbox-port: 49983\r\ntransfer-encoding: chunked\r\n\r\n1\r\nx\r\n";
    for _ in 0..2 {
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"}") {
            assert_ne!(socket.read_buf(&mut answer).await.unwrap(), 0, "the connection was closed");
        }
        assert!(answer.starts_with(b"HTTP/1.1 502"));
        socket.write_all(b"0\r\n\r\n").await.unwrap();
    }
}
