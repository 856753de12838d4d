//! What is deleted leaves SQLite's files.

use std::path::Path;
use std::time::Duration;

use outboard_store::{Change, SqliteStore, Store, Write};
use tempfile::tempdir;

use crate::conformance::{create, enqueue, entries, journal, write};

fn files(folder: &Path) -> Vec<u8> {
    let read = |name| std::fs::read(folder.join(name)).unwrap_or_default();
    ["outboard.db", "outboard.db-wal"].map(read).concat()
}

fn holds(folder: &Path, text: &str) -> bool {
    String::from_utf8_lossy(&files(folder)).contains(text)
}

async fn delete(store: &dyn Store, id: &str) {
    write(store, Change::DeleteSession { session: id.into() }).await.unwrap();
}

async fn until_log_is_empty(folder: &Path) {
    let polling = async {
        while folder.join("outboard.db-wal").metadata().unwrap().len() > 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.expect("the log is emptied");
}

/// Journals that grow side by side have their rows moved from page to page.
#[tokio::test]
async fn deleted_text_of_any_length_leaves_a_running_store_and_the_file_shrinks() {
    let folder = tempdir().unwrap();
    let store = SqliteStore::open(folder.path()).unwrap();
    let text = |session: usize| if session.is_multiple_of(2) { "<kept>" } else { "<gone>" };
    let mut heads = [0; 40];
    for session in 0..heads.len() {
        create(&store, &session.to_string(), &[]).await;
    }
    let (mut changes, mut random) = (Vec::new(), 7_usize);
    for _ in 0..2000 {
        random = random * 48271 % 0x7fff_ffff;
        let session = random % heads.len();
        let body = text(session).repeat([10, 20, 30, 50, 100, 400, 3000][random / 40 % 7]);
        changes.push(Change::Append(entries(&session.to_string(), heads[session], &[&body])));
        heads[session] += 1;
    }
    changes.push(enqueue("39", &"<gone>".repeat(100)));
    let (title, label) = (Some("<gone>".repeat(2000)), ("<gone>".into(), "<gone>".into()));
    changes.push(Change::SetLabels { session: "39".into(), title, metadata: vec![label] });
    store.write(Write::new(changes)).await.unwrap();
    let before = files(folder.path()).len();

    for session in (1..heads.len()).step_by(2) {
        delete(&store, &session.to_string()).await;
    }
    // It is made while the last one's rows are still there.
    create(&store, "next", &["mine"]).await;
    until_log_is_empty(folder.path()).await;
    assert!(!holds(folder.path(), "<gone>"));
    assert!(files(folder.path()).len() < before * 2 / 3);
    assert_eq!(journal(&store, "0").await.len() as u64, heads[0]);
    assert_eq!(journal(&store, "next").await, ["mine"]);
}

#[tokio::test]
async fn a_backend_that_closes_at_once_erases_first_although_another_stays() {
    let folder = tempdir().unwrap();
    let _other = SqliteStore::open(folder.path()).unwrap();
    let store = SqliteStore::open(folder.path()).unwrap();
    create(&store, "a", &["<gone>", &"<gone>".repeat(500_000)]).await;
    delete(&store, "a").await;
    store.close().await;
    assert!(!holds(folder.path(), "<gone>") && files(folder.path()).len() < 200_000);
}

#[tokio::test]
async fn a_database_of_format_1_loses_what_was_deleted_in_it_and_can_shrink() {
    let folder = tempdir().unwrap();
    let old = rusqlite::Connection::open(folder.path().join("outboard.db")).unwrap();
    old.execute_batch("PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST").unwrap();
    old.execute_batch(include_str!("../../src/sqlite/migrations/001.sql")).unwrap();
    old.execute_batch("INSERT INTO store VALUES ('old'); PRAGMA user_version = 1").unwrap();
    old.execute("INSERT INTO entries VALUES (1, ?1)", ["<gone>".repeat(300_000)]).unwrap();
    old.execute_batch("DELETE FROM entries").unwrap();
    drop(old);
    assert!(holds(folder.path(), "<gone>"));

    let store = SqliteStore::open(folder.path()).unwrap();
    assert!(!holds(folder.path(), "<gone>") && store.id() == "old");
    create(&store, "a", &[&"<gone>".repeat(300_000)]).await;
    delete(&store, "a").await;
    store.close().await;
    assert!(!holds(folder.path(), "<gone>") && files(folder.path()).len() < 200_000);
}
