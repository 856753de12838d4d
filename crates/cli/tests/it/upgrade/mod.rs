//! What earlier releases stored opens whole, and its sessions go on.
//!
//! Each archive in `tests/releases` holds a data folder, a config file, for PostgreSQL a dump, and
//! what that release answered. `cargo xtask fixture` adds this release's. None is ever rewritten.

mod story;
mod write;

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use outboard::sandbox::Sandboxes;
use outboard_testkit::{Client, FxStandIn, PostgresDatabase, Reply, Script, Steps};
use outboard_testkit::{keeps, psql, supplied};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::serve::{Served, succeed};
use crate::test_env::TestEnv;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
const EXPECTED: &str = "expected.json";
/// The MCP server `late` runs only once this file exists.
const MCP_MARK: &str = "late-is-up";
const DUMP: &str = "database.sql";

#[tokio::test(flavor = "multi_thread")]
async fn what_each_release_kept_in_sqlite_opens_whole_and_goes_on() {
    Store::Sqlite.opens_all_releases().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_each_release_kept_in_postgres_opens_whole_and_goes_on() {
    Store::Postgres.opens_all_releases().await;
}

/// What a release promised about its store. The archives hold it, so give new fields a default.
#[derive(Default, Serialize, Deserialize)]
struct Expected {
    format: u32,
    /// What was answered last, with everything at rest.
    at_rest: Vec<Exchange>,
    /// Requests that wake a sandbox, and repeats of those with an idempotency key.
    later: Vec<Exchange>,
    sequels: Vec<Sequel>,
    /// A sandbox that a program kept with the library alone. Its file `id` holds its id.
    standalone: String,
}

/// A GET, or with a body a POST, and the part of its answer that must stay.
#[derive(Default, Serialize, Deserialize)]
struct Exchange {
    path: String,
    body: Option<Value>,
    key: Option<String>,
    answer: Value,
}

/// How a session goes on.
#[derive(Default, Serialize, Deserialize)]
struct Sequel {
    session: String,
    /// The path of a waiting call, and what to answer.
    call: Option<(String, Value)>,
    /// Events that must then come with no further message.
    awaited: Vec<Value>,
    /// Words that the model must see in the turn after.
    remembered: Vec<String>,
}

#[derive(Clone, Copy)]
enum Store {
    Sqlite,
    Postgres,
}

/// A machine on which Outboard is installed.
struct Installation {
    env: TestEnv,
    database: Option<PostgresDatabase>,
}

impl Store {
    fn suffix(self) -> &'static str {
        match self {
            Self::Sqlite => "-sqlite.tar.gz",
            Self::Postgres => "-postgres.tar.gz",
        }
    }

    async fn opens_all_releases(self) {
        let mut has_this_format = false;
        for archive in fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()) {
            if archive.to_str().unwrap().ends_with(self.suffix()) {
                has_this_format |= self.opens(&archive).await;
            }
        }
        assert!(has_this_format, "the store has a new format: run `cargo xtask fixture`");
    }

    /// Returns whether the archive has today's format.
    async fn opens(self, archive: &Path) -> bool {
        println!("opening {}", archive.display());
        let installation = Installation::new(self, Steps::new()).await;
        succeed(installation.tar().arg("-xzf").arg(archive)).await;
        if let Some(mut psql) = installation.client("psql") {
            let flags = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"];
            succeed(psql.args(flags).arg(installation.env.path(DUMP))).await;
        }
        let expected: Expected =
            serde_json::from_slice(&fs::read(installation.env.path(EXPECTED)).unwrap()).unwrap();
        let token = fs::read_to_string(installation.env.path("data/token")).unwrap();

        let server = Served::start(&installation.env).await;
        assert_eq!(server.token, token.trim());
        for exchange in expected.at_rest.iter().chain(&expected.later) {
            let (old, mut new) = (&exchange.answer, exchange.send(&server).await);
            if old.get("inherited").is_none() && new["inherited"].is_object() {
                // This fork has done nothing yet, and its release counted its source's usage as its own.
                assert_eq!(new["total_usage"], json!(outboard::Usage::default()));
                let inherited = new["inherited"]["usage"].clone();
                (new["usage"], new["total_usage"]) = (inherited.clone(), inherited);
            }
            assert!(keeps(old, &new), "{} was\n{old}\nand is\n{new}", exchange.path);
        }
        assert_has_last_turns(&server).await;
        join_all(expected.sequels.iter().map(|sequel| sequel.play(&server, &installation.env)))
            .await;
        installation.env.model.assert_sound();
        assert_forks_count_once(&server).await;
        remove_everything(server).await;

        let standalone =
            Sandboxes::new(installation.standalone()).get(&expected.standalone).await.unwrap();
        assert_eq!(standalone.read_text("id").await.unwrap(), expected.standalone);
        standalone.delete().await.unwrap();
        installation.format() == expected.format
    }
}

impl Installation {
    async fn new(store: Store, script: impl Script) -> Self {
        supplied("OUTBOARD_TEST_HARNESS_IMAGE");
        let mut env = TestEnv::new(script).await;
        env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
        env.set("OUTBOARD_FX_MODULE", FxStandIn::New.path());
        env.set("MCP_PROGRAM", env!("CARGO_BIN_EXE_outboard"));
        env.set("MCP_MARK", env.path(MCP_MARK));
        let database = matches!(store, Store::Postgres).then(PostgresDatabase::create);
        if let Some(database) = &database {
            env.set("OUTBOARD_DATABASE_URL", database.url());
        }
        Self { env, database }
    }

    /// For root it keeps the files' owners, which follow from their sandbox's id.
    fn tar(&self) -> Command {
        let mut tar = Command::new("tar");
        tar.arg("--numeric-owner").current_dir(self.env.path(""));
        tar
    }

    /// One of PostgreSQL's programs, if that is the store.
    fn client(&self, program: &str) -> Option<Command> {
        let url = self.database.as_ref()?.url();
        let mut client =
            Command::new(Path::new(&supplied("OUTBOARD_TEST_POSTGRES_BIN")).join(program));
        client.args(["--dbname", url]);
        Some(client)
    }

    fn sqlite(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.env.path("data/outboard.db")).unwrap()
    }

    fn standalone(&self) -> PathBuf {
        self.env.path("data/standalone")
    }

    fn format(&self) -> u32 {
        match &self.database {
            Some(it) => psql(it.url(), "SELECT format FROM outboard.store").parse().unwrap(),
            None => self.sqlite().pragma_query_value(None, "user_version", |it| it.get(0)).unwrap(),
        }
    }
}

impl Exchange {
    /// The answer. What is not JSON is given in base64.
    async fn send(&self, server: &Client) -> Value {
        let request = match &self.body {
            Some(body) => server.request("POST", &self.path).json(body),
            None => server.request("GET", &self.path),
        };
        let keyed = self.key.iter().fold(request, |it, key| it.header("idempotency-key", key));
        let reply = Reply::to(keyed).await;
        assert!(reply.status < 300, "{}: {}", self.path, reply.text());
        serde_json::from_slice(&reply.body)
            .unwrap_or_else(|_| BASE64_STANDARD.encode(&reply.body).into())
    }
}

impl Sequel {
    async fn play(&self, server: &Client, env: &TestEnv) {
        if let Some((call, answer)) = &self.call {
            server.post(call, answer.clone()).await.json(202);
        }
        for event in &self.awaited {
            server.event(&self.session, event.clone()).await;
        }
        let text = format!("Go on with {}", self.session);
        let ended = say(server, &self.session, json!({"text": text, "when_busy": "queue"})).await;
        assert_eq!(ended["reason"], "done", "{ended}");
        let request = env.model.wait_for_request(|request| request.asks(&text)).await;
        for words in &self.remembered {
            let is_seen = request.mentions(words) || request.reasoning().concat().contains(words);
            assert!(is_seen, "no {words:?} in {}", request.json());
        }
    }
}

/// Format 1 did not keep them.
async fn assert_has_last_turns(server: &Client) {
    let done = server.get("/v1/sessions?last_turn=done&status=idle").await.list();
    assert!(!done.is_empty());
    for session in server.get("/v1/sessions?status=idle").await.list() {
        let (path, last) =
            (format!("/v1/sessions/{}", session["id"].as_str().unwrap()), &session["last_turn"]);
        let events = server.events(&path).await;
        let seen = events.iter().filter(|it| it["seq"].as_u64() <= session["last_seq"].as_u64());
        let end = seen.rev().find(|event| event["type"] == "turn.ended");
        assert_eq!(end.is_none(), last.is_null(), "{session}");
        assert!(end.is_none_or(|end| keeps(last, end)), "{session}");
    }
}

/// Sends a message, and returns the end of its turn.
async fn say(server: &Client, session: &str, message: Value) -> Value {
    let sent = server.post(&format!("{session}/messages"), message).await.json(202);
    let taken = server.event(session, json!({"type": "user.message", "id": sent["id"]})).await;
    server.event(session, json!({"type": "turn.ended", "turn": taken["turn"]})).await
}

async fn assert_forks_count_once(server: &Client) {
    let mut forks = server.get("/v1/sessions").await.list();
    forks.retain(|session| session["inherited"].is_object());
    assert_eq!(forks.len(), 1);
    let events = server.events(&format!("/v1/sessions/{}", forks[0]["id"].as_str().unwrap())).await;
    for (is_inherited, usage) in
        [(true, &forks[0]["inherited"]["usage"]), (false, &forks[0]["usage"])]
    {
        let these = events.iter().filter(|event| (event["inherited"] == true) == is_inherited);
        let tokens: u64 = these.filter_map(|event| event["usage"]["output_tokens"].as_u64()).sum();
        assert!(tokens > 0 && usage["output_tokens"] == tokens, "{tokens} in {}", forks[0]);
    }
}

async fn remove_everything(server: Served) {
    for collection in ["/v1/sessions", "/v1/sandboxes"] {
        for item in server.get(collection).await.list() {
            if item["parent"].is_null() {
                let path = format!("{collection}/{}", item["id"].as_str().unwrap());
                assert_eq!(server.delete(&path).await.status, 204, "{path}");
            }
        }
    }
    server.terminate().await;
}
