use std::sync::Arc;

use outboard_store::{Change, Cluster, ClusterEvent, Error, Store, Write};
use outboard_testkit::{PostgresDatabase, PostgresServer, psql};

use super::proxy::Proxy;
use super::{next_event, open, until};
use crate::conformance::{create, enqueue, entries, journal, write};

fn append(head: u64, body: &str) -> Change {
    Change::Append(entries("a", head, &[body]))
}

#[tokio::test]
async fn calls_fail_while_the_server_is_down_and_work_once_it_is_back() {
    let server = Arc::new(PostgresServer::create());
    let control = async |action: fn(&PostgresServer)| {
        let server = server.clone();
        tokio::task::spawn_blocking(move || action(&server)).await.unwrap();
    };
    let (store, other) = (open(&server.url()).await, open(&server.url()).await);
    let mut events = other.listen().unwrap();
    create(&store, "a", &["before"]).await;
    assert_eq!(journal(&store, "a").await, ["before"]);

    control(PostgresServer::crash).await;
    let (written, read) = tokio::join!(write(&store, append(1, "lost")), store.session("a"));
    assert!(matches!((written, read), (Err(Error::Database(_)), Err(Error::Database(_)))));

    control(PostgresServer::start).await;
    write(&store, append(1, "after")).await.unwrap();
    assert_eq!(journal(&other, "a").await, ["before", "after"]);
    assert_eq!(next_event(&mut events).await, ClusterEvent::Gap);
    store.broadcast("back".into());
    assert_eq!(next_event(&mut events).await, ClusterEvent::Message("back".into()));
}

#[tokio::test]
async fn a_batch_whose_reply_is_lost_is_stored_once_and_reports_its_real_result() {
    let database = PostgresDatabase::create();
    let proxy = Proxy::to(database.url()).await;
    let (store, witness) = (open(&proxy.url).await, open(database.url()).await);
    create(&store, "a", &[]).await;
    assert!(journal(&witness, "a").await.is_empty());
    proxy.hold_replies();
    let commits = [append(0, "once"), append(0, "stale"), enqueue("a", "m")]
        .map(|change| store.write(Write::new(vec![change])));
    until(async || journal(&witness, "a").await == ["once"]).await;
    proxy.cut();
    let [first, second, third] = commits;
    assert_eq!(tokio::join!(first, second, third), (Ok(()), Err(Error::Stale), Ok(())));
    assert_eq!(journal(&store, "a").await, ["once"]);
}

#[tokio::test]
async fn a_write_that_timed_out_is_not_stored_after_a_later_read() {
    let database = PostgresDatabase::create();
    let proxy = Proxy::to(database.url()).await;
    let store = open(&proxy.url).await;
    create(&store, "a", &[]).await;
    let writer = "SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'CALL store_batch%'";
    let old_writer = psql(database.url(), writer);

    proxy.freeze();
    let sent = store.write(Write::new(vec![append(0, "late")]));
    tokio::task::yield_now().await;
    let queued = store.write(Write::new(vec![enqueue("a", "late")]));
    let outcomes = tokio::join!(sent, queued);
    assert!(matches!(outcomes, (Err(Error::Database(_)), Err(Error::Database(_)))), "{outcomes:?}");

    proxy.resume_new();
    until(async || store.session("a").await.is_ok()).await;
    proxy.resume();
    // Its server process gets the write, and then the end of the connection.
    until(async || psql(database.url(), writer).lines().all(|pid| pid != old_writer)).await;
    let loaded = store.load("a").await.unwrap().unwrap();
    assert_eq!((loaded.entries, loaded.inbox), (vec![], vec![]));
}
