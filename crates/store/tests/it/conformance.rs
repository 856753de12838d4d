//! The contract of the `Store` trait. A new store joins with one `conformance!` line.

use std::sync::Arc;

use outboard_store::{
    Append, Change, ChangedIds, Error, InboxRow, Lease, NewSession, Receipt, SandboxQuery,
    SandboxRow, SessionQuery, Span, Status, Store, Write,
};

/// One database, to which each call connects as another backend.
pub(crate) trait Database {
    async fn backend(&self) -> Arc<dyn Store>;
}

macro_rules! conformance {
    ($database:expr) => {
        $crate::conformance::conformance!(@each $database;
            a_journal_reads_back_whole_from_another_backend,
            an_append_at_the_wrong_head_changes_nothing,
            a_failed_write_leaves_its_neighbours_alone,
            the_inbox_empties_with_the_append_that_takes_from_it,
            loading_starts_at_the_last_snapshot,
            spans_are_bounded_by_count_and_by_bytes,
            lists_filter_and_page,
            totals_are_added_to_ancestors_and_outlast_a_subagent,
            a_backend_is_notified_of_the_rows_it_wrote,
            a_lease_moves_only_from_an_idle_or_dead_holder,
            a_receipt_is_inserted_once_and_atomically_with_its_change,
            deleting_a_subject_erases_its_outcome_and_keeps_the_key,
            a_deleted_session_leaves_nothing_for_the_next,
            sandboxes_are_found_by_activity_and_expiry,
            text_of_any_kind_and_length_is_kept_whole
        );
    };
    (@each $database:expr; $($test:ident),*) => {$(
        #[tokio::test]
        async fn $test() {
            $crate::conformance::$test(&$database).await;
        }
    )*};
}
pub(crate) use conformance;

pub(crate) fn sandbox(id: &str) -> SandboxRow {
    SandboxRow {
        id: id.into(),
        state: "none".into(),
        active: false,
        expires_at: None,
        place: None,
        body: "{}".into(),
    }
}

pub(crate) fn session(id: &str, parent: Option<&str>) -> NewSession {
    let root = parent.unwrap_or(id);
    NewSession {
        id: id.into(),
        parent: parent.map(Into::into),
        root: root.into(),
        sandbox: format!("box-{root}"),
        title: None,
        metadata: Vec::new(),
        settings: parent.is_none().then(|| format!("settings of {id}")),
        at: 1,
    }
}

pub(crate) fn entries(session: &str, head: u64, bodies: &[&str]) -> Append {
    Append {
        session: session.into(),
        head,
        entries: bodies.iter().map(ToString::to_string).collect(),
        consumed: Vec::new(),
        snapshot: None,
        status: Status::Idle,
        summary: "summary".into(),
        at: 2,
    }
}

pub(crate) fn enqueue(session: &str, id: &str) -> Change {
    Change::Enqueue { session: session.into(), item: InboxRow { id: id.into(), body: "hi".into() } }
}

pub(crate) async fn write(store: &dyn Store, change: Change) -> Result<(), Error> {
    store.write(Write::new(vec![change])).await
}

pub(crate) async fn create(store: &dyn Store, id: &str, bodies: &[&str]) {
    let changes = vec![
        Change::CreateSandbox(sandbox(&format!("box-{id}"))),
        Change::CreateSession(session(id, None)),
        Change::Append(entries(id, 0, bodies)),
    ];
    store.write(Write::fenced(Lease::first(format!("box-{id}")), changes)).await.unwrap();
}

pub(crate) async fn journal(store: &dyn Store, id: &str) -> Vec<String> {
    let found = store.entries(id, Span::After { seq: 0, limit: 1000 }).await.unwrap();
    found.into_iter().map(|entry| entry.body).collect()
}

pub(crate) async fn a_journal_reads_back_whole_from_another_backend(database: &impl Database) {
    let (first, awkward) = (database.backend().await, "nul \0, 'quote', 🦀");
    create(&*first, "a", &["one", awkward]).await;
    first.close().await;
    assert_eq!(write(&*first, enqueue("a", "late")).await, Err(Error::Closed));

    let second = database.backend().await;
    assert_eq!(second.id(), first.id());
    assert_eq!(journal(&*second, "a").await, ["one", awkward]);
    let row = second.session("a").await.unwrap().unwrap();
    assert_eq!((row.head, &*row.summary, &*row.sandbox_state), (2, "summary", "none"));
}

pub(crate) async fn an_append_at_the_wrong_head_changes_nothing(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "a", &["one"]).await;
    for head in [0, 2] {
        let changes = vec![enqueue("a", "m"), Change::Append(entries("a", head, &["x"]))];
        assert_eq!(store.write(Write::new(changes)).await, Err(Error::Stale));
    }
    let loaded = store.load("a").await.unwrap().unwrap();
    assert_eq!((loaded.entries.len(), loaded.inbox.len()), (1, 0));
}

pub(crate) async fn a_failed_write_leaves_its_neighbours_alone(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "a", &[]).await;
    let mut commits = Vec::new();
    for head in 0..200 {
        let good = vec![Change::Append(entries("a", head, &[&head.to_string()]))];
        let bad = vec![enqueue("a", "m"), enqueue("nobody", "m")];
        commits.push((store.write(Write::new(good)), store.write(Write::new(bad))));
    }
    for (good, bad) in commits {
        assert_eq!((good.await, bad.await), (Ok(()), Err(Error::Missing)));
    }
    assert_eq!(journal(&*store, "a").await, (0..200).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!(store.load("a").await.unwrap().unwrap().inbox, []);
}

pub(crate) async fn the_inbox_empties_with_the_append_that_takes_from_it(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "a", &[]).await;
    assert!(store.unfinished().await.unwrap().is_empty());
    store.write(Write::new(vec![enqueue("a", "z"), enqueue("a", "b")])).await.unwrap();
    let inbox = store.load("a").await.unwrap().unwrap().inbox;
    assert_eq!(inbox.iter().map(|item| &*item.id).collect::<Vec<_>>(), ["z", "b"]);
    assert_eq!(store.unfinished().await.unwrap(), ["a"]);

    let take = |head, id: &str, status| {
        Change::Append(Append { consumed: vec![id.into()], status, ..entries("a", head, &[id]) })
    };
    write(&*store, take(0, "z", Status::Running)).await.unwrap();
    assert_eq!(store.unfinished().await.unwrap(), ["a"]);
    assert_eq!(write(&*store, take(1, "z", Status::Running)).await, Err(Error::Stale));
    write(&*store, take(1, "b", Status::Idle)).await.unwrap();
    assert!(store.unfinished().await.unwrap().is_empty());

    let park =
        Change::SetStatus { session: "a".into(), status: Status::Failed, summary: String::new() };
    store.write(Write::new(vec![enqueue("a", "c"), park])).await.unwrap();
    assert!(store.unfinished().await.unwrap().is_empty(), "a parked session stays parked");
}

pub(crate) async fn loading_starts_at_the_last_snapshot(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "a", &["1", "2"]).await;
    create(&*store, "b", &["other"]).await;
    let snapshot = Append { snapshot: Some(4), ..entries("a", 2, &["3", "4"]) };
    write(&*store, Change::Append(snapshot)).await.unwrap();
    write(&*store, Change::Append(entries("a", 4, &["5"]))).await.unwrap();
    let loaded = store.load("a").await.unwrap().unwrap();
    assert_eq!(loaded.entries.iter().map(|entry| entry.seq).collect::<Vec<_>>(), [4, 5]);
    assert_eq!(journal(&*store, "a").await.len(), 5);

    write(&*store, Change::CreateSession(session("child", Some("a")))).await.unwrap();
    assert_eq!(store.load("child").await.unwrap().unwrap().settings, "settings of a");
}

pub(crate) async fn spans_are_bounded_by_count_and_by_bytes(database: &impl Database) {
    let (store, huge) = (database.backend().await, "x".repeat(Span::BYTES));
    create(&*store, "a", &["1", "2", "3", &huge, "5"]).await;
    create(&*store, "b", &["other"]).await;
    for (span, expected) in [
        (Span::After { seq: 1, limit: 2 }, &[2, 3][..]),
        (Span::After { seq: 2, limit: 9 }, &[3, 4]),
        (Span::After { seq: 4, limit: 9 }, &[5]),
        (Span::After { seq: u64::MAX, limit: 9 }, &[]),
        (Span::Before { seq: 4, limit: 2 }, &[2, 3]),
        (Span::Before { seq: u64::MAX, limit: 9 }, &[4, 5]),
        (Span::Before { seq: 1, limit: 9 }, &[]),
    ] {
        let found = store.entries("a", span).await.unwrap();
        assert_eq!(found.iter().map(|entry| entry.seq).collect::<Vec<_>>(), expected, "{span:?}");
    }
    let sizes = store.sizes("a", Span::Before { seq: 6, limit: 3 }).await;
    assert_eq!(sizes, Ok(vec![1, Span::BYTES, 1]));
    assert_eq!(store.sizes("nobody", Span::After { seq: 0, limit: 1 }).await, Err(Error::Missing));
    assert_eq!(
        store.entries("nobody", Span::After { seq: 0, limit: 1 }).await,
        Err(Error::Missing)
    );
}

pub(crate) async fn lists_filter_and_page(database: &impl Database) {
    let store = database.backend().await;
    let label = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    for (id, team) in [("a", "red"), ("b", "blue"), ("c", "red")] {
        create(&*store, id, &[]).await;
        let metadata = vec![label("team", team), label("name", id)];
        write(&*store, Change::SetLabels { session: id.into(), title: None, metadata })
            .await
            .unwrap();
    }
    write(&*store, Change::CreateSession(session("d", Some("a")))).await.unwrap();
    let running = Append { status: Status::Running, ..entries("b", 0, &["x"]) };
    write(&*store, Change::Append(running)).await.unwrap();

    for reason in ["done", "error"] {
        write(&*store, Change::EndTurn { session: "b".into(), seq: 1, reason }).await.unwrap();
    }
    assert_eq!(store.session("b").await.unwrap().unwrap().last_turn.unwrap().body, "x");

    let all = SessionQuery { limit: 9, ..SessionQuery::default() };
    for (query, expected) in [
        (all.clone(), "dcba"),
        (SessionQuery { last_reason: Some("error"), ..all.clone() }, "b"),
        (SessionQuery { last_reason: Some("done"), ..all.clone() }, ""),
        (SessionQuery { created_after: Some(0), ..all.clone() }, "dcba"),
        (SessionQuery { created_after: Some(1), ..all.clone() }, ""),
        (SessionQuery { parent: Some(String::new()), ..all.clone() }, ""),
        (SessionQuery { after: Some(0), ..all.clone() }, ""),
        (SessionQuery { status: Some(Status::Running), ..all.clone() }, "b"),
        (SessionQuery { status: Some(Status::Idle), roots_only: true, ..all.clone() }, "ca"),
        (SessionQuery { parent: Some("a".into()), ..all.clone() }, "d"),
        (SessionQuery { metadata: vec![label("team", "red")], ..all.clone() }, "ca"),
        (
            SessionQuery {
                metadata: vec![label("team", "red"), label("name", "a")],
                ..all.clone()
            },
            "a",
        ),
        (SessionQuery { metadata: vec![label("team", "' OR 1=1 --")], ..all.clone() }, ""),
    ] {
        let (mut ids, mut query) = (String::new(), SessionQuery { limit: 2, ..query });
        loop {
            let page = store.sessions(query.clone()).await.unwrap();
            ids.extend(page.rows.into_iter().map(|row| row.id));
            query.after = page.next;
            if page.next.is_none() {
                break;
            }
        }
        assert_eq!(ids, expected, "{query:?}");
    }
    let tree = store.tree("box-a").await.unwrap();
    assert_eq!(tree.iter().map(|row| &*row.id).collect::<Vec<_>>(), ["a", "d"]);
    assert_eq!(tree[0].metadata, [label("name", "a"), label("team", "red")]);
}

pub(crate) async fn totals_are_added_to_ancestors_and_outlast_a_subagent(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "a", &[]).await;
    let count = |id: &str, n| Change::AddTotals { session: id.into(), amounts: vec![("n", n)] };
    let changes = vec![
        Change::CreateSession(session("b", Some("a"))),
        Change::CreateSession(session("c", Some("b"))),
        count("b", 1),
        count("c", 10),
        count("c", 100),
    ];
    store.write(Write::new(changes)).await.unwrap();
    let totals = async |id| store.session(id).await.unwrap().unwrap().totals;
    assert_eq!(totals("c").await, [("n".to_owned(), 110)]);
    write(&*store, Change::DeleteSession { session: "c".into() }).await.unwrap();
    assert_eq!(write(&*store, count("c", 1)).await, Err(Error::Missing));
    for above in ["a", "b"] {
        assert_eq!(totals(above).await, [("n".to_owned(), 111)]);
    }
    create(&*store, "next", &[]).await;
    assert_eq!(totals("next").await, []);
}

pub(crate) async fn a_backend_is_notified_of_the_rows_it_wrote(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "a", &[]).await;
    let changed = store.own_writes().take().await;
    assert_eq!(
        (changed.sessions, changed.sandboxes),
        (["a".into()].into(), ["box-a".into()].into())
    );
    let many = (0..200).map(|id| Change::CreateSandbox(sandbox(&id.to_string())));
    store.write(Write::new(many.collect())).await.unwrap();
    assert_eq!(store.own_writes().take().await, ChangedIds::everything());
}

pub(crate) async fn a_lease_moves_only_from_an_idle_or_dead_holder(database: &impl Database) {
    let (first, second) = (database.backend().await, database.backend().await);
    create(&*first, "a", &[]).await;
    let old = first.claim("box-a").await.unwrap();
    assert_eq!(old, Lease::first("box-a"));
    assert_eq!(second.load("a").await.unwrap().unwrap().lease, None);

    let new = second.claim("box-a").await.unwrap();
    let year_2020 = 1_577_836_800_000_000;
    assert!(new.number > year_2020, "it follows the clock, which no restore turns back");
    let run = |head, status| vec![Change::Append(Append { status, ..entries("a", head, &["x"]) })];
    assert_eq!(first.write(Write::fenced(old, run(0, Status::Running))).await, Err(Error::Fenced));

    second.write(Write::fenced(new.clone(), run(0, Status::Running))).await.unwrap();
    assert_eq!(first.claim("box-a").await, Err(Error::Owned), "a turn is running");
    second.write(Write::fenced(new.clone(), run(1, Status::Idle))).await.unwrap();
    let awake = Change::SaveSandbox(SandboxRow { active: true, ..sandbox("box-a") });
    second.write(Write::fenced(new.clone(), vec![awake])).await.unwrap();
    assert_eq!(first.claim("box-a").await, Err(Error::Owned), "the sandbox is awake");

    second.close().await;
    assert!(first.claim("box-a").await.unwrap().number > new.number);
    assert_eq!(first.claim("nothing").await, Err(Error::Missing));
}

pub(crate) async fn a_receipt_is_inserted_once_and_atomically_with_its_change(
    database: &impl Database,
) {
    let store = database.backend().await;
    create(&*store, "a", &[]).await;
    let receipt = Receipt { key: "k".into(), fingerprint: "f".into(), outcome: None, at: 10 };
    let send = |id| {
        store.write(Write::new(vec![enqueue("a", id), Change::InsertReceipt(receipt.clone())]))
    };
    assert_eq!((send("1").await, send("2").await), (Ok(()), Err(Error::Exists)));
    assert_eq!(store.load("a").await.unwrap().unwrap().inbox.len(), 1);

    let settle = Change::CompleteReceipt { key: "k".into(), outcome: vec![0, 255], subject: None };
    write(&*store, settle).await.unwrap();
    write(&*store, Change::DeleteReceiptsBefore(10)).await.unwrap();
    assert_eq!(store.receipt("k").await.unwrap().unwrap().outcome, Some(vec![0, 255]));
    write(&*store, Change::DeleteReceiptsBefore(11)).await.unwrap();
    assert_eq!(store.receipt("k").await, Ok(None));
}

pub(crate) async fn deleting_a_subject_erases_its_outcome_and_keeps_the_key(
    database: &impl Database,
) {
    let store = database.backend().await;
    create(&*store, "a", &[]).await;
    let settle = async |key: &str, subject: &str| {
        let (key, subject) = (key.to_owned(), Some(subject.to_owned()));
        let receipt = Receipt { key: key.clone(), fingerprint: "f".into(), outcome: None, at: 1 };
        let settle = Change::CompleteReceipt { key, outcome: b"text".into(), subject };
        store.write(Write::new(vec![Change::InsertReceipt(receipt), settle])).await.unwrap();
    };
    let size = async |key: &str| store.receipt(key).await.unwrap().unwrap().outcome.unwrap().len();
    settle("push", "a").await;
    settle("exec", "box-a").await;
    write(&*store, Change::DeleteSandbox { id: "box-a".into() }).await.unwrap();
    settle("late", "box-a").await;
    assert_eq!([size("push").await, size("exec").await, size("late").await], [4, 0, 0]);
    write(&*store, Change::DeleteSession { session: "a".into() }).await.unwrap();
    assert_eq!(size("push").await, 0);
}

pub(crate) async fn a_deleted_session_leaves_nothing_for_the_next(database: &impl Database) {
    let store = database.backend().await;
    create(&*store, "kept", &["kept"]).await;
    create(&*store, "a", &["secret"]).await;
    let metadata = vec![("k".into(), "v".into())];
    let describe = Change::SetLabels { session: "a".into(), title: None, metadata };
    let doom =
        Change::SetStatus { session: "a".into(), status: Status::Deleting, summary: String::new() };
    store.write(Write::new(vec![enqueue("a", "m"), describe, doom])).await.unwrap();
    assert_eq!(store.unfinished().await.unwrap(), ["a"]);
    let listed =
        store.sessions(SessionQuery { limit: 9, ..SessionQuery::default() }).await.unwrap();
    assert_eq!(listed.rows.len(), 1);
    let orphan = Change::CreateSession(session("child", Some("a")));
    for late in [orphan, enqueue("a", "late"), Change::Append(entries("a", 1, &["late"]))] {
        assert_eq!(write(&*store, late).await, Err(Error::Missing));
    }
    write(&*store, Change::DeleteSession { session: "a".into() }).await.unwrap();
    assert_eq!(store.load("a").await, Ok(None));

    create(&*store, "b", &[]).await;
    let next = store.load("b").await.unwrap().unwrap();
    assert_eq!((next.entries, next.inbox, next.row.metadata), (vec![], vec![], vec![]));
    assert_eq!(journal(&*store, "kept").await, ["kept"]);
}

pub(crate) async fn sandboxes_are_found_by_activity_and_expiry(database: &impl Database) {
    let store = database.backend().await;
    for row in [
        SandboxRow { expires_at: Some(20), ..sandbox("a") },
        SandboxRow { active: true, ..sandbox("b") },
        SandboxRow { expires_at: Some(10), ..sandbox("c") },
        sandbox("d"),
    ] {
        write(&*store, Change::CreateSandbox(row)).await.unwrap();
    }
    assert_eq!(write(&*store, Change::CreateSandbox(sandbox("a"))).await, Err(Error::Exists));
    write(&*store, Change::DeleteSandbox { id: "d".into() }).await.unwrap();
    for (query, expected) in [
        (SandboxQuery::All { after: None, limit: 2 }, "ab"),
        (SandboxQuery::All { after: Some("b".into()), limit: 2 }, "c"),
        (SandboxQuery::Active, "b"),
        (SandboxQuery::Due(10), "c"),
        (SandboxQuery::Due(20), "ac"),
    ] {
        let found = store.sandboxes(query).await.unwrap();
        assert_eq!(found.into_iter().map(|row| row.id).collect::<String>(), expected);
    }
}

pub(crate) async fn text_of_any_kind_and_length_is_kept_whole(database: &impl Database) {
    let store = database.backend().await;
    // Too varied to be compressed into an index's page.
    let long: String =
        (1..3000_u32).map(|n| format!("{:x}", n.wrapping_mul(2_654_435_761))).collect();
    let (id, text) = ("a\0'b", format!("nul \0 \\x00 🦀 {long}"));
    let metadata = vec![(text.clone(), text.clone()), ("z".into(), String::new())];
    let item = InboxRow { id: text.clone(), body: text.clone() };
    let receipt = Receipt { key: text.clone(), fingerprint: text.clone(), outcome: None, at: 1 };
    let record = SandboxRow { body: text.clone(), ..sandbox(id) };
    create(&*store, id, &[&text, ""]).await;
    let changes = vec![
        Change::SetLabels {
            session: id.into(),
            title: Some(text.clone()),
            metadata: metadata.clone(),
        },
        Change::SaveSettings { session: id.into(), settings: text.clone() },
        Change::SetStatus { session: id.into(), status: Status::Waiting, summary: text.clone() },
        Change::Enqueue { session: id.into(), item: item.clone() },
        Change::InsertReceipt(receipt.clone()),
        Change::CreateSandbox(record.clone()),
    ];
    store.write(Write::new(changes)).await.unwrap();

    let loaded = store.load(id).await.unwrap().unwrap();
    assert_eq!((&loaded.row.metadata, &loaded.row.summary), (&metadata, &text));
    assert_eq!((loaded.row.title.as_ref(), loaded.inbox), (Some(&text), vec![item]));
    assert_eq!(store.settings(id).await, Ok(Some(text.clone())));
    assert_eq!(journal(&*store, id).await, [&text, ""]);
    assert_eq!(store.sandbox(id).await, Ok(Some(record)));
    let query = SessionQuery { metadata, limit: 9, ..SessionQuery::default() };
    assert_eq!(store.sessions(query).await.unwrap().rows, [loaded.row]);
    assert_eq!((store.session("a").await, store.session(&text).await), (Ok(None), Ok(None)));
    assert_eq!(store.receipt(&text).await, Ok(Some(receipt)));
    write(&*store, Change::DeleteReceipt { key: text.clone() }).await.unwrap();
    assert_eq!(store.receipt(&text).await, Ok(None));
}
