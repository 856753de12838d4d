use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use outboard_store::{SqliteStore, Store};
use tempfile::{TempDir, tempdir};

use crate::conformance::{Database, conformance, create, journal};

impl Database for TempDir {
    async fn backend(&self) -> Arc<dyn Store> {
        Arc::new(SqliteStore::open(self.path()).unwrap())
    }
}

conformance!(tempdir().unwrap());

#[tokio::test]
async fn a_backend_is_notified_when_another_writes() {
    let folder = tempdir().unwrap();
    let (listener, writer) = (folder.backend().await, folder.backend().await);
    let mut changes = listener.foreign_writes();
    create(&*writer, "a", &["one"]).await;
    changes.changed().await.unwrap();
    assert_eq!(journal(&*listener, "a").await, ["one"]);
}

#[tokio::test]
async fn a_data_folder_may_have_a_path_of_any_length() {
    let top = tempdir().unwrap();
    let folder = (0..10).fold(top.path().to_owned(), |path, _| path.join("long ?#".repeat(30)));
    let store = SqliteStore::open(&folder).unwrap();
    create(&store, "a", &["one"]).await;
    store.close().await;
    assert_eq!(journal(&SqliteStore::open(&folder).unwrap(), "a").await, ["one"]);
}

#[test]
fn backends_that_start_together_make_one_store() {
    let folder = tempdir().unwrap();
    let ids: Vec<String> = std::thread::scope(|scope| {
        let open = || SqliteStore::open(folder.path()).unwrap().id().to_owned();
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(open)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
}

#[tokio::test]
async fn only_its_owner_can_read_the_database() {
    let folder = tempdir().unwrap();
    let store = folder.backend().await;
    create(&*store, "a", &["one"]).await;
    for name in ["outboard.db", "outboard.db-wal"] {
        let mode = folder.path().join(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}

#[test]
fn a_file_that_is_no_database_is_named_and_left_alone() {
    let folder = tempdir().unwrap();
    let (file, text) = (folder.path().join("outboard.db"), "notes ".repeat(100));
    std::fs::write(&file, &text).unwrap();
    let error = SqliteStore::open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("outboard.db") && error.contains("not a database"), "{error}");
    assert_eq!(std::fs::read_to_string(file).unwrap(), text);
}
