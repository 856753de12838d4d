//! What format 2 works out from the rows of format 1.

use outboard_store::{SessionQuery, SqliteStore, Store};

const ENTRIES: [&str; 3] = [
    r#"{"seq":1,"at":1,"turn":1,"entry":{"turn_ended":{"reason":"done","error":null}}}"#,
    r#"{"seq":2,"at":1,"turn":2,"entry":{"turn_ended":{"reason":"error","error":{"code":"c","message":"é\u0000"}}}}"#,
    r#"{"seq":3,"at":1,"turn":3,"entry":{"call_waiting":{"input":{"entry":{"turn_ended":{"reason":"limit"}}}}}}"#,
];

/// A root, its subagent and that one's, and a session whose summary is damaged.
const SESSIONS: &str = r#"INSERT INTO sessions VALUES
    (1, 'a', NULL, 'a', 'box', NULL, 'idle', 3, 1, '{"usage":{"input_tokens":1},"cost":1}', 1, 1),
    (2, 'b', 'a', 'a', 'box', NULL, 'idle', 0, 1,
        '{"turn":4,"usage":{"input_tokens":10,"output_tokens":0},"cost":20,"unpriced":false}', 1, 1),
    (3, 'c', 'b', 'a', 'box', NULL, 'idle', 0, 1,
        '{"usage":{"input_tokens":100,"output_tokens":18446744073709551615},"cost":0,"unpriced":true}', 1, 1),
    (4, 'd', 'a', 'a', 'box', NULL, 'idle', 0, 1, '', 1, 1);"#;

async fn check(store: &dyn Store) {
    let rows = store.tree("box").await.unwrap();
    let totals = |row: usize| Vec::from_iter(rows[row].totals.iter().map(|(k, v)| (&**k, *v)));
    let (output, unpriced) = (("output_tokens", 1 << 47), ("unpriced", 1));
    assert_eq!(totals(2), [("input_tokens", 100), output, ("subagents", 1), unpriced]);
    for (row, subagents) in [(1, ("subagents", 2)), (0, ("subagents", 3))] {
        assert_eq!(totals(row), [("cost", 20), ("input_tokens", 110), output, subagents, unpriced]);
    }

    let failed = SessionQuery { last_reason: Some("error"), limit: 9, ..SessionQuery::default() };
    assert_eq!(store.sessions(failed).await.unwrap().rows, rows[..1]);
    assert_eq!(rows[0].last_turn.as_ref().unwrap().body, ENTRIES[1]);
    assert_eq!(rows[1].last_turn, None);
}

#[tokio::test]
async fn sqlite_gets_last_turns_and_totals() {
    let folder = tempfile::tempdir().unwrap();
    let old = rusqlite::Connection::open(folder.path().join("outboard.db")).unwrap();
    let schema = include_str!("../../src/sqlite/migrations/001.sql");
    let mut script = format!("{schema} INSERT INTO store VALUES ('id'); {SESSIONS}");
    for (seq, body) in (1..).zip(ENTRIES) {
        script += &format!("INSERT INTO entries VALUES ((1 << 32) + {seq}, '{body}');");
    }
    old.execute_batch(&format!("BEGIN; {script} PRAGMA user_version = 1; COMMIT")).unwrap();
    drop(old);
    check(&SqliteStore::open(folder.path()).unwrap()).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn postgres_gets_last_turns_and_totals() {
    let database = outboard_testkit::PostgresDatabase::create();
    let mut script = [
        "CREATE SCHEMA outboard; SET search_path = outboard;
         CREATE TABLE store AS SELECT text 'id' AS id, 1 AS format;",
        include_str!("../../src/postgres/migrations/001-tables.sql"),
        include_str!("../../src/postgres/migrations/001-nodes.sql"),
        include_str!("../../src/postgres/migrations/001-writes.sql"),
        SESSIONS,
    ]
    .concat();
    for (seq, body) in (1..).zip(ENTRIES) {
        script += &format!("INSERT INTO entries VALUES (1, {seq}, convert_to('{body}', 'UTF8'));");
    }
    outboard_testkit::psql(database.url(), &script);
    check(&outboard_store::PostgresStore::open(database.url()).await.unwrap()).await;
}
