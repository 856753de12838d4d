//! A backend and its server in this process, with a stand-in model.

use std::ops::Deref;

use outboard::{Agent, Outboard};
use outboard_server::{Limits, Server, Token};
use outboard_testkit::{Api, Client, ModelServer, PostgresDatabase, Script, Steps};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub(crate) const TOKEN: &str = "test-token-51d0c2";

pub(crate) struct TestServer {
    pub model: ModelServer,
    client: Client,
    data: TempDir,
    database: Option<PostgresDatabase>,
    limits: Limits,
    stop: CancellationToken,
    serving: Option<JoinHandle<()>>,
}

impl TestServer {
    pub(crate) async fn plain() -> Self {
        Self::new(Steps::new()).await
    }

    pub(crate) async fn new(script: impl Script) -> Self {
        Self::limited(script, |_| {}).await
    }

    pub(crate) async fn limited(script: impl Script, change: impl FnOnce(&mut Limits)) -> Self {
        let mut server = Self {
            model: ModelServer::start(script).await,
            client: Client::new("", TOKEN),
            data: TempDir::new().unwrap(),
            database: module_path!().contains("on_postgres").then(PostgresDatabase::create),
            limits: Limits::default(),
            stop: CancellationToken::new(),
            serving: None,
        };
        change(&mut server.limits);
        server.start().await;
        server
    }

    pub(crate) async fn start(&mut self) {
        let reviewer =
            json!({"instructions": "Review.", "sandbox": {"env": {"KEY": "hidden-value"}}});
        let reviewer: Agent = serde_json::from_value(reviewer).unwrap();
        let outboard =
            self.backend().default_model(Api::Messages.model()).agent("reviewer", reviewer);
        let outboard = outboard.open().await.unwrap();
        assert_eq!(outboard.cluster().is_some(), !module_path!().contains("on_sqlite"));
        let server = Server::new(outboard, Token::new(TOKEN).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.client.url = format!("http://{}", listener.local_addr().unwrap());
        self.stop = CancellationToken::new();
        let run =
            server.limits(self.limits.clone()).run(listener, self.stop.clone().cancelled_owned());
        self.serving = Some(tokio::spawn(async { run.await.unwrap() }));
    }

    pub(crate) async fn stop(&mut self) {
        self.stop.cancel();
        if let Some(serving) = self.serving.take() {
            serving.await.unwrap();
        }
    }

    fn backend(&self) -> outboard::Builder {
        let builder = Outboard::builder(self.data.path()).variables(self.model.env());
        self.database
            .iter()
            .map(PostgresDatabase::url)
            .fold(builder, outboard::Builder::database_url)
    }

    pub(crate) async fn session(&self, body: Value) -> String {
        self.create("/v1/sessions", body).await
    }

    pub(crate) async fn sandbox(&self) -> String {
        self.create("/v1/sandboxes", json!({})).await
    }

    pub(crate) async fn say(&self, session: &str, text: &str) {
        self.post(&format!("{session}/messages"), json!({"text": text})).await.json(202);
    }

    /// Waits for the end of a turn, and returns its reason.
    pub(crate) async fn ended(&self, session: &str, turn: u32) -> Value {
        self.event(session, json!({"type": "turn.ended", "turn": turn})).await["reason"].take()
    }

    pub(crate) async fn sh(&self, sandbox: &str, command: &str) -> String {
        let output =
            self.post(&format!("{sandbox}/exec"), json!({"command": command})).await.json(200);
        output["stdout"].as_str().unwrap().to_owned()
    }

    /// Sends the head of a request by hand, for what a client library would not do.
    pub(crate) async fn raw(&self, line: &str, headers: &str) -> TcpStream {
        let mut socket = self.connect().await;
        let head = format!(
            "{line} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {TOKEN}\r\n{headers}\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket
    }

    pub(crate) async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.url.trim_start_matches("http://")).await.unwrap()
    }
}

/// Reads until the server closes the connection.
pub(crate) async fn read_to_end(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).await.unwrap();
    text
}

impl Deref for TestServer {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for TestServer {
    /// Sandboxes outlive their server, so they are deleted here.
    fn drop(&mut self) {
        let clean_up = async {
            self.stop().await;
            let outboard = self.backend().open().await.unwrap();
            for sandbox in outboard.sandboxes().list(None, 1000).await.unwrap() {
                outboard.sandboxes().delete(&sandbox.id).await.unwrap();
            }
            outboard.close().await;
        };
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(clean_up));
    }
}
