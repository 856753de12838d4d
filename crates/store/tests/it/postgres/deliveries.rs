use outboard_store::{
    Append, Backlog, Change, Cluster, Condition, Error, InboxRow, Lease, Status, Store, Write,
};
use outboard_testkit::{PostgresDatabase, psql};

use super::open;
use crate::conformance::{create, enqueue, entries, journal, sandbox, write};

fn deliver(session: &str, id: &str, only_if: Option<Condition>) -> Change {
    let item = InboxRow { id: id.into(), body: "n\0l".into() };
    Change::InsertDelivery { session: session.into(), item, only_if }
}

fn collect(id: &str) -> Change {
    Change::DeleteDelivery { session: "a".into(), id: id.into() }
}

fn set_status(status: Status) -> Change {
    Change::SetStatus { session: "a".into(), status, summary: String::new() }
}

async fn status(store: &dyn Store) -> Status {
    store.session("a").await.unwrap().unwrap().status
}

#[tokio::test]
async fn deliveries_wait_in_order_for_the_holder() {
    let database = PostgresDatabase::create();
    let (holder, other) = (open(database.url()).await, open(database.url()).await);
    create(&holder, "a", &["one"]).await;
    write(&holder, enqueue("a", "queued")).await.unwrap();
    for (change, expected) in [
        (deliver("a", "z", Some(Condition::Head(0))), Err(Error::Stale)),
        (deliver("a", "z", Some(Condition::Idle)), Ok(())),
        (deliver("a", "z", Some(Condition::Idle)), Err(Error::Exists)),
        (deliver("a", "b", Some(Condition::Idle)), Err(Error::Stale)),
        (deliver("a", "b", Some(Condition::Head(1))), Ok(())),
        (deliver("nobody", "b", None), Err(Error::Missing)),
        (collect("nothing"), Err(Error::Stale)),
    ] {
        assert_eq!(write(&other, change.clone()).await, expected, "{change:?}");
    }
    let waiting = holder.deliveries("a").await.unwrap();
    assert_eq!(waiting.iter().map(|item| &*item.id).collect::<Vec<_>>(), ["z", "b"]);
    assert_eq!(holder.backlog("a").await, Ok(Backlog { count: 3, bytes: 8 }));
    assert_eq!(holder.load("a").await.unwrap().unwrap().inbox.len(), 1);
    assert_eq!(holder.sessions_with_deliveries().await.unwrap(), ["a"]);
    assert!(other.sessions_with_deliveries().await.unwrap().is_empty());
    assert_eq!(other.heads(vec!["a".into(), "\0".into()]).await.unwrap(), [("a".into(), 1)]);

    write(&holder, set_status(Status::Deleting)).await.unwrap();
    assert_eq!(write(&other, deliver("a", "late", None)).await, Err(Error::Missing));
    assert_eq!(other.heads(vec!["a".into()]).await.unwrap(), []);
    write(&holder, Change::DeleteSession { session: "a".into() }).await.unwrap();
    assert_eq!(psql(database.url(), "SELECT count(*) FROM outboard.deliveries"), "0");
}

#[tokio::test]
async fn a_session_with_deliveries_is_running_unless_it_has_failed() {
    let database = PostgresDatabase::create();
    let store = open(database.url()).await;
    create(&store, "a", &[]).await;
    let append = |head, status| Change::Append(Append { status, ..entries("a", head, &["x"]) });
    for (changes, expected) in [
        (vec![deliver("a", "1", None)], Status::Running),
        (vec![append(0, Status::Idle)], Status::Running),
        (vec![set_status(Status::Waiting)], Status::Running),
        (vec![collect("1"), append(1, Status::Waiting)], Status::Waiting),
        (vec![deliver("a", "2", None)], Status::Running),
        (vec![set_status(Status::Failed)], Status::Failed),
        (vec![deliver("a", "3", None)], Status::Failed),
    ] {
        store.write(Write::new(changes.clone())).await.unwrap();
        assert_eq!(status(&store).await, expected, "{changes:?}");
    }
}

#[tokio::test]
async fn nodes_that_write_to_the_same_sessions_in_opposite_orders_lose_nothing() {
    let database = PostgresDatabase::create();
    let (first, second) = (open(database.url()).await, open(database.url()).await);
    create(&first, "a", &[]).await;
    create(&second, "b", &[]).await;
    let work = async |store: &dyn Store, own: &str, other: &str| {
        for head in 0..50 {
            let ends_turn = Change::Append(entries(own, head, &["x"]));
            let changes = vec![ends_turn, deliver(other, &head.to_string(), None)];
            store.write(Write::fenced(Lease::first(format!("box-{own}")), changes)).await.unwrap();
        }
    };
    tokio::join!(work(&first, "a", "b"), work(&second, "b", "a"));
    assert_eq!(status(&first).await, Status::Running);
    assert_eq!(first.deliveries("b").await.unwrap().len(), 50);
    let deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()";
    assert_eq!(psql(database.url(), deadlocks), "0");
}

#[tokio::test]
async fn writes_that_wait_together_share_a_commit_and_a_bad_one_fails_alone() {
    let database = PostgresDatabase::create();
    let store = open(database.url()).await;
    create(&store, "a", &[]).await;
    let append = |head| store.write(Write::new(vec![Change::Append(entries("a", head, &["x"]))]));
    for commit in (0..100).map(append).collect::<Vec<_>>() {
        commit.await.unwrap();
    }
    // A subtransaction would have an id of its own.
    assert_eq!(
        psql(database.url(), "SELECT count(DISTINCT xmin::text) FROM outboard.entries"),
        "1"
    );

    let too_long: String =
        (1..9000_u32).map(|n| n.wrapping_mul(2_654_435_761).to_string()).collect();
    let bad = Write::new(vec![Change::CreateSandbox(sandbox(&too_long))]);
    let outcomes = tokio::join!(append(100), store.write(bad), append(101));
    assert!(matches!(outcomes, (Ok(()), Err(Error::Database(_)), Ok(()))), "{outcomes:?}");
    assert_eq!(journal(&store, "a").await.len(), 102);
}
