use outboard_store::{
    Append, Change, Cluster, ClusterEvent, Error, Lease, PostgresStore, SandboxQuery, SandboxRow,
    Status, Store, Write,
};
use outboard_testkit::PostgresDatabase;

use super::proxy::Proxy;
use super::{next_event, open, server, until};
use crate::conformance::{create, entries, sandbox, write};

/// Makes the session `id` with a running turn, on an awake sandbox that is due.
async fn start_work(store: &PostgresStore, id: &str, place: Option<&str>) {
    create(store, id, &[]).await;
    let (place, idle) = (place.map(Into::into), sandbox(&format!("box-{id}")));
    let awake = SandboxRow { active: true, expires_at: Some(1), place, ..idle };
    let running = Append { status: Status::Running, ..entries(id, 0, &["x"]) };
    store
        .write(Write::new(vec![Change::SaveSandbox(awake), Change::Append(running)]))
        .await
        .unwrap();
}

/// How much each query that looks for work finds.
async fn work(store: &PostgresStore) -> [usize; 3] {
    [
        store.unfinished().await.unwrap().len(),
        store.sandboxes(SandboxQuery::Active).await.unwrap().len(),
        store.sandboxes(SandboxQuery::Due(1)).await.unwrap().len(),
    ]
}

#[tokio::test]
async fn an_idle_lease_stays_with_a_server_unless_a_program_wants_it() {
    let database = PostgresDatabase::create();
    let url = database.url();
    let (one, two, program) =
        tokio::join!(server(url, "one", &[]), server(url, "two", &[]), open(url));
    create(&one, "a", &[]).await;
    assert_eq!(two.claim("box-a").await, Err(Error::Owned));
    assert_eq!(two.address("box-a").await, Ok(Some("one".into())));
    assert_eq!(one.address("box-a").await, Ok(None));
    assert!(program.claim("box-a").await.unwrap().number > 1);
    assert_eq!(two.address("box-a").await, Ok(None));
    assert!(two.claim("box-a").await.unwrap().number > 2);
}

#[tokio::test]
async fn a_sandbox_with_a_place_goes_only_to_a_node_that_reaches_it() {
    let database = PostgresDatabase::create();
    let url = database.url();
    let (holder, far) = (server(url, "holder", &["disk"]).await, server(url, "far", &["x"]).await);
    let mut events = far.listen().unwrap();
    start_work(&holder, "a", Some("disk")).await;
    assert_eq!(far.sandbox("box-a").await.unwrap().unwrap().place.as_deref(), Some("disk"));
    assert_eq!((work(&holder).await, work(&far).await), ([1; 3], [0; 3]));
    assert_eq!(far.claim("box-a").await, Err(Error::Owned));

    holder.close().await;
    assert_eq!(next_event(&mut events).await, ClusterEvent::NodeLeft);
    assert_eq!(far.claim("box-a").await, Err(Error::NodeGone));
    assert_eq!((far.address("box-a").await, work(&far).await), (Ok(None), [0; 3]));

    let near = server(url, "near", &["other", "disk"]).await;
    assert_eq!(far.claim("box-a").await, Err(Error::Owned));
    assert_eq!(far.address("box-a").await, Ok(Some("near".into())));
    assert_eq!(work(&near).await, [1; 3]);
    assert!(near.claim("box-a").await.unwrap().number > 1);
}

#[tokio::test]
async fn of_nodes_that_claim_together_one_wins() {
    let database = PostgresDatabase::create();
    let url = database.url();
    let (gone, one, two) =
        tokio::join!(open(url), server(url, "one", &[]), server(url, "two", &[]));
    for id in 0..20 {
        create(&gone, &id.to_string(), &[]).await;
    }
    gone.close().await;
    for id in (0..20).map(|id| format!("box-{id}")) {
        let (first, second) = tokio::join!(one.claim(&id), two.claim(&id));
        let outcomes = [first, second].map(|claim| claim.map(|lease| lease.number > 1));
        assert!(
            outcomes.contains(&Ok(true)) && outcomes.contains(&Err(Error::Owned)),
            "{outcomes:?}"
        );
    }
}

#[tokio::test]
async fn a_paused_node_loses_claimed_leases_and_keeps_the_rest() {
    let database = PostgresDatabase::create();
    let proxy = Proxy::to(database.url()).await;
    let (frozen, other) =
        (server(&proxy.url, "frozen", &[]).await, server(database.url(), "other", &[]).await);
    let mut events = other.listen().unwrap();
    start_work(&frozen, "taken", None).await;
    start_work(&frozen, "kept", None).await;

    // It freezes in the middle of a write, and never reads the answer.
    proxy.hold_replies();
    let running = |head| Append { status: Status::Running, ..entries("taken", head, &["x"]) };
    let fenced =
        |head| Write::fenced(Lease::first("box-taken"), vec![Change::Append(running(head))]);
    drop(frozen.write(fenced(1)));
    until(async || other.session("taken").await.unwrap().unwrap().head == 2).await;
    proxy.freeze();
    assert_eq!(next_event(&mut events).await, ClusterEvent::NodeLeft);
    assert_eq!(work(&other).await, [2; 3]);
    assert!(other.claim("box-taken").await.unwrap().number > 1);

    proxy.resume();
    let check = |id: &str| frozen.write(Write::fenced(Lease::first(id), Vec::new()));
    until(async || check("box-kept").await.is_ok()).await;
    assert_eq!(other.claim("box-kept").await, Err(Error::Owned));
    assert_eq!(other.address("box-kept").await, Ok(Some("frozen".into())));
    assert_eq!(check("box-taken").await, Err(Error::Fenced));
    assert_eq!(frozen.write(fenced(2)).await, Err(Error::Fenced));
}

#[tokio::test]
async fn time_for_which_the_database_hung_does_not_count() {
    let database = PostgresDatabase::create();
    let (slow, quick) = (Proxy::to(database.url()).await, Proxy::to(database.url()).await);
    let (holder, other) = (open(&slow.url).await, open(&quick.url).await);
    start_work(&holder, "a", None).await;
    slow.freeze();
    quick.freeze();
    // Each of these takes four seconds to fail.
    for _ in 0..2 {
        assert!(matches!(other.session("a").await, Err(Error::Database(_))));
    }
    quick.cut();
    until(async || other.register(None, Vec::new()).await.is_ok()).await;
    assert_eq!(other.claim("box-a").await, Err(Error::Owned));
}

#[tokio::test]
async fn broadcasts_reach_the_other_nodes_of_the_same_store_whole_and_in_order() {
    let (database, elsewhere) = (PostgresDatabase::create(), PostgresDatabase::create());
    let (speaker, listener, stranger) =
        tokio::join!(open(database.url()), open(database.url()), open(elsewhere.url()));
    let (mut own, mut events) = (speaker.listen().unwrap(), listener.listen().unwrap());
    assert!(listener.listen().is_none());
    stranger.broadcast("from another store".into());
    stranger.close().await;

    let mut texts = vec!["same".to_owned(), "same".into(), String::new(), "🦀\0".repeat(9000)];
    texts.extend((0..500).map(|n| n.to_string()));
    texts.iter().for_each(|text| speaker.broadcast(text.clone()));
    for text in texts {
        assert_eq!(next_event(&mut events).await, ClusterEvent::Message(text));
    }
    listener.broadcast("last words".into());
    listener.close().await;
    assert_eq!(next_event(&mut own).await, ClusterEvent::Message("last words".into()));
    assert_eq!(next_event(&mut own).await, ClusterEvent::NodeLeft);
    assert_eq!(write(&listener, Change::DeleteReceiptsBefore(0)).await, Err(Error::Closed));
}

#[tokio::test]
async fn a_listener_that_falls_behind_gets_a_gap() {
    let database = PostgresDatabase::create();
    let (speaker, listener) = (open(database.url()).await, open(database.url()).await);
    let mut events = listener.listen().unwrap();
    // The last payload holds more of these than still fit in the queue.
    (0..5000).for_each(|_| speaker.broadcast(String::new()));
    until(async || events.capacity() == 0).await;
    while next_event(&mut events).await != ClusterEvent::Gap {}
}

#[tokio::test]
async fn a_shared_value_is_stored_only_once() {
    let database = PostgresDatabase::create();
    let (one, two) = (open(database.url()).await, open(database.url()).await);
    assert_eq!(one.shared_value("key").await, Ok(None));
    let (first, second) = tokio::join!(
        one.shared_value_or_insert("key", "1\0"),
        two.shared_value_or_insert("key", "2\0")
    );
    assert_eq!(first, second);
    assert_eq!(two.shared_value("key").await, first.map(Some));
}
