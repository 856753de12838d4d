use std::path::Path;
use std::time::Duration;

use outboard::{Agent, Builder, Event, EventKind, EventRange, Outboard, Session};
use outboard_testkit::{Answer, Api, ModelServer, Script};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Only a test that is failing ever waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct TestEnv {
    pub model: ModelServer,
    pub outboard: Outboard,
    data: TempDir,
    configure: fn(Builder) -> Builder,
}

impl TestEnv {
    pub(crate) async fn new(script: impl Script) -> Self {
        Self::with(ModelServer::start(script).await, |builder| builder).await
    }

    pub(crate) async fn with(model: ModelServer, configure: fn(Builder) -> Builder) -> Self {
        let data = tempfile::tempdir().unwrap();
        let outboard =
            configure(Outboard::builder(data.path()).variables(model.env())).open().await.unwrap();
        Self { model, outboard, data, configure }
    }

    pub(crate) fn data(&self) -> &Path {
        self.data.path()
    }

    /// Another backend on the same data folder.
    pub(crate) async fn second(&self) -> Outboard {
        (self.configure)(Outboard::builder(self.data()).variables(self.model.env()))
            .open()
            .await
            .unwrap()
    }

    /// Drops all that is in memory, mid-turn or not, and finds `session` again.
    pub(crate) async fn restart(&mut self, session: &Session) -> Session {
        self.outboard.close().await;
        self.outboard = self.second().await;
        self.outboard.recover().await.unwrap();
        self.outboard.get_session(session.id()).await.unwrap()
    }

    pub(crate) async fn session(&self, agent: Agent) -> Session {
        self.outboard.session(agent).await.unwrap()
    }

    /// Fails if the model refused any request, and leaves no sandbox running.
    pub(crate) async fn finish(self) {
        self.outboard.shut_down().await;
        self.model.assert_sound();
    }
}

pub(crate) fn agent() -> Agent {
    Agent::new(Api::Messages.model())
}

pub(crate) fn exec(command: &str) -> Answer {
    Answer::call("exec", json!({"command": command}))
}

pub(crate) async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("it never happened")
}

/// The first event, past or future, whose JSON has all the fields of `pattern`.
pub(crate) async fn event(session: &Session, pattern: Value) -> Value {
    let mut follower = session.follow(0);
    loop {
        let Ok(event) = tokio::time::timeout(TIMEOUT, follower.next_event()).await else {
            panic!("no {pattern} in {:#}", json!(history(session).await));
        };
        let event = json!(event.unwrap());
        if pattern.as_object().unwrap().iter().all(|(key, value)| event[key] == *value) {
            return event;
        }
    }
}

pub(crate) async fn turn_end(session: &Session, turn: u32) -> Value {
    event(session, json!({"type": "turn.ended", "turn": turn})).await
}

pub(crate) async fn history(session: &Session) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    loop {
        let page = session
            .events(EventRange::After(events.last().map_or(0, |last| last.seq)), 1000)
            .await
            .unwrap();
        events.extend(page.data);
        if page.next.is_none() {
            return events;
        }
    }
}

pub(crate) async fn all(session: &Session, kind: &str) -> Vec<Value> {
    history(session)
        .await
        .iter()
        .map(|event| json!(event))
        .filter(|event| event["type"] == kind)
        .collect()
}

pub(crate) async fn outputs(session: &Session) -> Vec<String> {
    let output = |event: Event| {
        if let EventKind::ToolFinished { output, .. } = event.kind { Some(output) } else { None }
    };
    history(session).await.into_iter().filter_map(output).collect()
}

pub(crate) async fn states(session: &Session) -> Vec<Value> {
    all(session, "sandbox.state").await.iter().map(|event| event["state"].clone()).collect()
}

/// A command that marks its start in `NAME.runs`, then waits until [`let_go`] is called.
pub(crate) fn held(name: &str) -> String {
    format!("echo x >> {name}.runs; until [ -e {name}.go ]; do sleep 0.02; done")
}

pub(crate) async fn until_held(session: &Session, name: &str) {
    let wait = format!("until [ -s {name}.runs ]; do sleep 0.02; done");
    session.sandbox().await.unwrap().exec(wait).await.unwrap().check().unwrap();
}

pub(crate) async fn let_go(session: &Session, name: &str) {
    session.sandbox().await.unwrap().write_file(format!("{name}.go"), "").await.unwrap();
}

pub(crate) async fn read(session: &Session, path: &str) -> String {
    session.sandbox().await.unwrap().read_text(path).await.unwrap()
}

/// A valid PNG of one grey, so that it stays small at any size.
pub(crate) fn png(width: u32, height: u32) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    image::GrayImage::new(width, height).write_to(&mut file, image::ImageFormat::Png).unwrap();
    file.into_inner()
}
