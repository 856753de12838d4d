use std::path::Path;

use outboard_store::{
    Append, Change, Cluster, Copied, Error, MovedSandbox, Receipt, SandboxQuery, SandboxRow,
    SessionQuery, Span, SqliteStore, Status, Store, Write, copy_to_postgres,
};
use outboard_testkit::{PostgresDatabase, psql};
use tempfile::{TempDir, tempdir};

use super::open;
use crate::conformance::{Database, create, enqueue, entries, sandbox, session, write};

async fn copy(folder: &Path, database: &PostgresDatabase) -> Result<Copied, Error> {
    let hand_over = |body: &str, _: &[String]| MovedSandbox {
        body: body.into(),
        place: (body == "on disk").then(|| "here".into()),
    };
    copy_to_postgres(folder.to_owned(), database.url(), hand_over).await
}

/// Something in every table, a gap in the sessions' numbers, and a lease that has moved.
async fn filled() -> TempDir {
    let folder = tempdir().unwrap();
    let (first, second) = (folder.backend().await, folder.backend().await);
    for id in ["gone", "b", "a"] {
        create(&*first, id, &["one", "n\0l 🦀"]).await;
    }
    second.claim("box-a").await.unwrap();
    let snapshot = Append { snapshot: Some(3), status: Status::Running, ..entries("a", 2, &["3"]) };
    let (title, metadata) = (Some("t\0".into()), vec![("k".into(), "v".into())]);
    let (body, expires_at) = ("on disk".into(), Some(7));
    let outcome = Some(vec![0, 255]);
    let changes = vec![
        Change::DeleteSession { session: "gone".into() },
        Change::CreateSession(session("child", Some("a"))),
        Change::Append(snapshot),
        Change::EndTurn { session: "a".into(), seq: 2, reason: "error" },
        Change::AddTotals { session: "child".into(), amounts: vec![("cost", 7)] },
        Change::SetLabels { session: "a".into(), title, metadata },
        enqueue("a", "z"),
        enqueue("a", "b"),
        Change::SaveSandbox(SandboxRow { active: true, expires_at, body, ..sandbox("box-a") }),
        Change::InsertReceipt(Receipt { key: "k".into(), fingerprint: "f".into(), outcome, at: 5 }),
    ];
    second.write(Write::new(changes)).await.unwrap();
    tokio::join!(first.close(), second.close());
    folder
}

async fn contents(store: &dyn Store) -> String {
    let page = |after| store.sessions(SessionQuery { after, limit: 2, ..SessionQuery::default() });
    let first = page(None).await.unwrap();
    let sandboxes = store.sandboxes(SandboxQuery::All { after: None, limit: 9 }).await.unwrap();
    let sandboxes = sandboxes.into_iter().map(|row| SandboxRow { place: None, ..row });
    let all = (
        (store.id(), page(first.next).await, first),
        (store.load("a").await, store.load("child").await),
        store.entries("a", Span::After { seq: 0, limit: 9 }).await,
        (sandboxes.collect::<Vec<_>>(), store.receipt("k").await),
    );
    format!("{all:#?}")
}

#[tokio::test]
async fn a_copy_reads_like_its_original_and_goes_on_from_there() {
    let (folder, database) = (filled().await, PostgresDatabase::create());
    let original = folder.backend().await;
    let expected = contents(&*original).await;
    original.close().await;

    let copied = copy(folder.path(), &database).await.unwrap();
    assert_eq!((copied.sessions, copied.entries, copied.sandboxes), (3, 5, 3));
    let store = open(database.url()).await;
    assert_eq!(contents(&store).await, expected);
    assert!(store.claim("box-b").await.unwrap().number > 1);
    assert_eq!(store.claim("box-a").await, Err(Error::NodeGone));
    store.register(None, vec!["here".into()]).await.unwrap();
    assert!(store.claim("box-a").await.unwrap().number > 2);

    create(&store, "new", &[]).await;
    let newest = store.sessions(SessionQuery { limit: 1, ..SessionQuery::default() }).await;
    assert_eq!(newest.unwrap().rows[0].id, "new");
    write(&store, enqueue("a", "a")).await.unwrap();
    let inbox = store.load("a").await.unwrap().unwrap().inbox;
    assert_eq!(inbox.into_iter().map(|item| item.id).collect::<String>(), "zba");

    let refusal = SqliteStore::open(folder.path()).err().unwrap().to_string();
    assert!(refusal.contains(&copied.location), "{refusal}");
    let again = copy(folder.path(), &PostgresDatabase::create()).await.unwrap_err();
    assert_eq!((again.to_string(), SqliteStore::is_in(folder.path())), (refusal, false));
    std::fs::remove_file(folder.path().join("moved")).unwrap();
    assert_eq!(contents(&*folder.backend().await).await, expected);
}

#[tokio::test]
async fn a_copy_that_is_refused_or_fails_changes_neither_side() {
    let (folder, database) = (filled().await, PostgresDatabase::create());
    let refused = async |folder: &Path, words: &str| {
        let text = copy(folder, &database).await.unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    };
    refused(&folder.path().join("absent"), "there is no store").await;
    let backend = folder.backend().await;
    refused(folder.path(), "has it open").await;
    backend.close().await;

    let node = open(database.url()).await;
    refused(folder.path(), "is using it").await;
    node.close().await;
    // It fails only at the commit.
    let obstacle =
        "ALTER TABLE outboard.sessions ADD CONSTRAINT obstacle UNIQUE (root) INITIALLY DEFERRED";
    psql(database.url(), obstacle);
    refused(folder.path(), "obstacle").await;
    let left = "SELECT id, (SELECT count(*) FROM outboard.sessions) FROM outboard.store";
    assert_eq!(psql(database.url(), left), format!("{}|0", node.id()));

    psql(database.url(), "ALTER TABLE outboard.sessions DROP CONSTRAINT obstacle");
    create(&open(database.url()).await, "x", &[]).await;
    refused(folder.path(), "already holds").await;
    assert!(SqliteStore::is_in(folder.path()));
    assert!(folder.backend().await.session("a").await.unwrap().is_some());
}
