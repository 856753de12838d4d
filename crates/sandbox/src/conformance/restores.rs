//! A store that has been restored or copied destroys nothing.

use std::sync::Arc;

use super::{Fixture, sh, state};
use crate::conformance::MemoryRecords;
use crate::unstable::{Database, with_database, with_records};
use crate::{Error, Sandboxes, State, UnknownFilter, UnknownReason};

async fn unknown(sandboxes: &Sandboxes, fixture: &Fixture) -> Vec<(String, UnknownReason)> {
    let found =
        sandboxes.unknown(&UnknownFilter::default().kind(fixture.config().kind.unwrap())).await;
    let found = found.unwrap();
    assert_eq!(found.failures, [""; 0]);
    found.data.into_iter().map(|sandbox| (sandbox.id, sandbox.reason)).collect()
}

/// As when the whole data folder is from a backup.
fn forget_last_uses(fixture: &Fixture) {
    let _ = std::fs::remove_dir_all(fixture.data_dir().join("last-use"));
}

pub async fn sandboxes_without_records_are_kept_until_they_are_adopted_or_deleted(
    fixture: &Fixture,
) {
    let first = fixture.start_with_memory_records();
    let (awake, asleep) = (fixture.sandbox().await, fixture.sandbox().await);
    tokio::join!(sh(&awake, "touch work"), sh(&asleep, "touch work"));
    asleep.sleep().await.unwrap();
    first.detach().await;
    fixture.records.restore(&MemoryRecords::default());
    forget_last_uses(fixture);

    let next = fixture.start_with_memory_records();
    next.recover().await.unwrap();
    let both = [&awake, &asleep].map(|it| (it.id().to_owned(), UnknownReason::NoRecord));
    assert_eq!(unknown(&next, fixture).await, both);
    let filter = UnknownFilter::default().kind(fixture.config().kind.unwrap());
    let adopted = next.adopt(awake.id(), &filter).await.unwrap();
    assert_eq!(adopted.id(), awake.id());
    adopted.stat("work").await.unwrap();
    assert!(next.delete_unknown(awake.id(), &filter).await.unwrap_err().is_not_found());
    next.delete_unknown(asleep.id(), &filter).await.unwrap();
    assert_eq!(unknown(&next, fixture).await, []);
    assert!(next.get(asleep.id()).await.unwrap_err().is_not_found());
}

pub async fn a_record_from_before_the_first_start_keeps_the_files_made_since(fixture: &Fixture) {
    let first = fixture.start_with_memory_records();
    let sandbox = fixture.create(fixture.config().setup("echo once >>log")).await;
    let backup = fixture.records.copy();
    sh(&sandbox, "echo work >>log").await;
    first.detach().await;
    fixture.records.restore(&backup);
    forget_last_uses(fixture);

    let sandbox = fixture.start_with_memory_records().get(sandbox.id()).await.unwrap();
    assert_eq!(sh(&sandbox, "cat log").await, "once\nwork\n");
}

pub async fn a_copy_of_the_store_touches_nothing_until_it_adopts(fixture: &Fixture) {
    let original = fixture.start_with_memory_records();
    let (shared, unused) = (fixture.sandbox().await, fixture.sandbox().await);
    let process = shared.spawn("sleep 600").await.unwrap();
    let copy = |table: MemoryRecords| {
        let database = Database { names: vec!["dump".into()], is_original: false };
        fixture
            .start(|builder| with_database(with_records(builder, Arc::new(table)), Some(database)))
    };
    let (staging, successor) = (copy(fixture.records.copy()), copy(fixture.records.copy()));

    staging.recover().await.unwrap();
    assert_eq!(
        unknown(&staging, fixture).await,
        [(shared.id().into(), UnknownReason::CopiedStore)]
    );
    let refused = staging.get(shared.id()).await.unwrap().exec("true").await.unwrap_err();
    assert_eq!(refused, Error::Foreign(shared.id().into()));
    staging.delete(shared.id()).await.unwrap();
    // Each of the two stores gets a disk of its own under this id.
    let own = staging.get(unused.id()).await.unwrap();
    sh(&own, "touch copy").await;
    original.recover().await.unwrap();
    assert_eq!(sh(&unused, "ls").await, "");
    assert_eq!(sh(&own, "ls").await, "copy\n");
    assert_eq!(unknown(&original, fixture).await, []);
    assert!(process.info().await.unwrap().running && state(&shared).await == State::Awake);

    original.detach().await;
    let adopted = successor.adopt(shared.id(), &UnknownFilter::default()).await.unwrap();
    assert_eq!(sh(&adopted, "echo mine").await, "mine\n");
    assert!(adopted.process(process.id()).info().await.unwrap().running);
    fixture.start_with_memory_records().delete(unused.id()).await.unwrap();
}

pub async fn a_restored_database_destroys_nothing_on_a_node_without_last_uses(fixture: &Fixture) {
    let start = |names: [&str; 2]| {
        let database = Database { names: names.map(Into::into).into(), is_original: true };
        fixture.start(|builder| {
            with_database(with_records(builder, fixture.records.clone()), Some(database))
        })
    };
    let first = start(["1", "live"]);
    let expired = fixture.create(fixture.config().delete_after_seconds(3600)).await;
    let (half_made, idle, deleted) =
        (fixture.sandbox().await, fixture.sandbox().await, fixture.sandbox().await);
    for sandbox in [&expired, &half_made, &idle, &deleted] {
        sh(sandbox, "touch work").await;
        sandbox.sleep().await.unwrap();
    }
    // As when another node deletes it.
    let note = fixture.data_dir().join("last-use").join(deleted.id());
    let text = std::fs::read(&note).unwrap();
    deleted.delete().await.unwrap();
    first.detach().await;
    forget_last_uses(fixture);
    std::fs::create_dir(note.parent().unwrap()).unwrap();
    std::fs::write(&note, text).unwrap();
    fixture.records.set(expired.id(), "changed_at", "2020-01-01T00:00:00Z");
    fixture.records.set(half_made.id(), "state", "starting");
    fixture.records.set(half_made.id(), "disk", "created");

    let restored = start(["2", "live"]);
    assert_eq!(restored.expire().await.unwrap(), 0);
    restored.recover().await.unwrap();
    assert!(!note.exists());
    assert_eq!(
        unknown(&restored, fixture).await,
        [(half_made.id().into(), UnknownReason::NoRecord)]
    );
    let adopted = restored.adopt(half_made.id(), &UnknownFilter::default()).await.unwrap();
    assert_eq!(sh(&adopted, "ls").await, "work\n");
    assert_eq!(sh(&restored.get(half_made.id()).await.unwrap(), "ls").await, "");
    restored.detach().await;

    let renamed = start(["2", "renamed"]);
    for sandbox in [&expired, &idle] {
        assert_eq!(sh(&renamed.get(sandbox.id()).await.unwrap(), "ls").await, "work\n");
    }
}
