use outboard_sandbox::conformance::{Fixture, sh, state, until};
use outboard_sandbox::{Error, Kind, State, UnknownFilter, unstable::Records};
use tokio::io::AsyncWriteExt;

use super::has_disk;

pub(crate) async fn a_live_owner_is_left_alone_until_its_sandbox_sleeps(fixture: &Fixture) {
    let (kept, temporary) =
        (fixture.sandbox().await, fixture.sandboxes().temporary(fixture.config()));
    sh(&kept, "echo mine >file").await;
    sh(&temporary, "echo mine >file").await;
    let other = fixture.start(|builder| builder);
    other.recover().await.unwrap();
    let wanted = other.get(kept.id()).await.unwrap();
    assert_eq!(wanted.exec("true").await.unwrap_err(), Error::Owned(kept.id().into()));
    assert_eq!(wanted.delete().await.unwrap_err().code(), "sandbox_owned");
    assert_eq!((sh(&temporary, "cat file").await, other.awake_count()), ("mine\n".into(), 0));

    kept.sleep().await.unwrap();
    assert_eq!(sh(&wanted, "cat file").await, "mine\n");
    temporary.delete().await.unwrap();
}

pub(crate) async fn an_owner_that_was_replaced_cannot_put_the_sandbox_to_sleep(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let stale = fixture.sandbox().await;
    let process = stale.spawn("sleep 600").await.unwrap();
    fixture.records.expire_leases();
    assert_eq!(stale.sleep().await.unwrap_err(), Error::Owned(stale.id().into()));
    let sandbox = fixture.start_with_memory_records().get(stale.id()).await.unwrap();
    assert!(sandbox.process(process.id()).info().await.unwrap().running);
}

pub(crate) async fn while_the_store_is_unreachable_nothing_starts_and_nothing_stops(
    fixture: &Fixture,
) {
    fixture.start_with_memory_records();
    let (running, new) =
        (fixture.create(fixture.config().idle_seconds(0)).await, fixture.sandbox().await);
    let awake = running.wake().await.unwrap();
    fixture.records.set_unreachable(true);
    drop(awake);
    until(async || fixture.records.refusals() > 0).await;
    assert_eq!(sh(&running, "echo ok").await, "ok\n");
    assert_eq!(new.exec("true").await.unwrap_err().code(), "records_unavailable");
    assert!(!has_disk(fixture, new.id()));
    fixture.records.set_unreachable(false);
    sh(&new, "true").await;
    assert_eq!(fixture.events.states(&running)[..2], [State::Starting, State::Awake]);
}

pub(crate) async fn recovery_finishes_what_a_crash_left_half_done(fixture: &Fixture) {
    let first = fixture.start_with_memory_records();
    let mut ids = Vec::new();
    for (field, value) in [("lifetime", "deleting"), ("lifetime", "temporary"), ("disk", "absent")]
    {
        let sandbox = fixture.sandbox().await;
        sh(&sandbox, "true").await;
        fixture.records.set(sandbox.id(), field, value);
        ids.push(sandbox.id().to_owned());
    }
    first.detach().await;
    assert!(ids.iter().all(|id| has_disk(fixture, id)));
    let next = fixture.start_with_memory_records();
    next.recover().await.unwrap();
    assert!(!ids.iter().any(|id| has_disk(fixture, id)));
    let left: Vec<_> =
        next.list(None, 10).await.unwrap().into_iter().map(|info| (info.id, info.state)).collect();
    assert_eq!(left, [(ids[2].clone(), State::None)]);
}

pub(crate) async fn only_unused_sandboxes_expire(fixture: &Fixture) {
    let config = fixture.config().delete_after_seconds(1);
    let (awake, asleep, lasting) = (
        fixture.create(config.clone()).await,
        fixture.create(config).await,
        fixture.sandbox().await,
    );
    sh(&awake, "true").await;
    sh(&asleep, "true").await;
    asleep.sleep().await.unwrap();
    until(async || fixture.sandboxes().expire().await.unwrap() == 1).await;
    assert!(asleep.info().await.unwrap_err().is_not_found() && !has_disk(fixture, asleep.id()));
    assert_eq!((state(&awake).await, state(&lasting).await), (State::Awake, State::None));
}

pub(crate) async fn a_restored_record_that_is_half_made_temporary_or_expired_destroys_nothing(
    fixture: &Fixture,
) {
    let first = fixture.start_with_memory_records();
    let mut ids = Vec::new();
    for then in [
        &[("state", "starting"), ("disk", "created")][..],
        &[("lifetime", "temporary")],
        &[("state", "asleep")],
    ] {
        let sandbox = fixture.create(fixture.config().delete_after_seconds(3600)).await;
        sh(&sandbox, "touch work").await;
        sandbox.sleep().await.unwrap();
        fixture.records.set(sandbox.id(), "changed_at", "2020-01-01T00:00:00Z");
        then.iter().for_each(|(field, value)| fixture.records.set(sandbox.id(), field, value));
        ids.push(sandbox.id().to_owned());
    }
    first.detach().await;
    let next = fixture.start_with_memory_records();
    next.recover().await.unwrap();
    assert_eq!(next.expire().await.unwrap(), 0);
    for id in ids {
        assert_eq!(sh(&next.get(&id).await.unwrap(), "ls").await, "work\n");
    }
}

pub(crate) async fn one_that_had_a_dir_is_adopted_with_its_home_folder(fixture: &Fixture) {
    let dir = tempfile::tempdir().unwrap();
    let sandbox = fixture.create(fixture.config().dir(dir.path())).await;
    sh(&sandbox, "touch ~/work").await;
    sandbox.sleep().await.unwrap();
    for folder in ["records", "last-use"] {
        std::fs::remove_dir_all(fixture.data_dir().join(folder)).unwrap();
    }
    let filter = UnknownFilter::default().kind(Kind::Local);
    sh(&fixture.restart().await.adopt(sandbox.id(), &filter).await.unwrap(), "ls ~/work").await;
}

pub(crate) async fn a_replacement_record_reports_the_loss_and_then_works(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let sandbox = fixture.create(fixture.config().delete_after_seconds(1)).await;
    sh(&sandbox, "touch work").await;
    let renewed = fixture.records.load(sandbox.id()).await.unwrap().unwrap().replacement();
    assert_eq!((renewed.state(), renewed.expires_at()), (State::Lost, None));
    sandbox.delete().await.unwrap();
    fixture.records.insert(&renewed).await.unwrap();
    assert_eq!(sandbox.exec("ls").await.unwrap_err(), Error::Lost);
    assert_eq!(sh(&sandbox, "ls").await, "");
}

pub(crate) async fn lists_come_in_pages_and_ids_are_never_paths(fixture: &Fixture) {
    let sandboxes = fixture.sandboxes();
    assert!(sandboxes.list(None, 2).await.unwrap().is_empty());
    let ids = [fixture.sandbox().await, fixture.sandbox().await, fixture.sandbox().await]
        .map(|sandbox| sandbox.id().to_owned());
    let page = async |after| {
        sandboxes.list(after, 2).await.unwrap().into_iter().map(|info| info.id).collect::<Vec<_>>()
    };
    assert_eq!(page(None).await, ids[..2]);
    assert_eq!(page(Some(&ids[1])).await, ids[2..]);
    assert!(sandboxes.get(&format!("../all/{}", ids[0])).await.unwrap_err().is_not_found());
}

pub(crate) async fn a_sweep_records_as_asleep_only_those_whose_guest_has_ended(fixture: &Fixture) {
    let (ended, running) = (fixture.sandbox().await, fixture.sandbox().await);
    sh(&ended, "touch kept").await;
    sh(&running, "true").await;
    let next = fixture.restart().await;
    let marker = fixture.data_dir().join("sandboxes/local/awake").join(ended.id());
    let pid = std::fs::read_to_string(marker.join("pid")).unwrap().parse().unwrap();
    let pid = rustix::process::Pid::from_raw(pid).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    let ended = next.get(ended.id()).await.unwrap();
    until(async || next.sweep().await.is_ok() && state(&ended).await == State::Asleep).await;
    assert_eq!((state(&running).await, next.awake_count()), (State::Awake, 0));
    sh(&ended, "cat kept").await;
}

pub(crate) async fn a_guest_of_another_protocol_is_replaced_and_its_files_are_kept(
    fixture: &Fixture,
) {
    let sandbox = fixture.sandbox().await;
    sh(&sandbox, "echo kept >file").await;
    let process = sandbox.spawn("sleep 600").await.unwrap();
    let next = fixture.restart().await;

    // The guest runs on, but whoever connects gets a handshake of version 1.
    let short = tempfile::tempdir_in("/tmp").unwrap();
    let listener = tokio::net::UnixListener::bind(short.path().join("socket")).unwrap();
    let socket = fixture.data_dir().join("sandboxes/local").join(sandbox.id()).join("socket");
    std::fs::remove_file(&socket).unwrap();
    std::os::unix::fs::symlink(short.path().join("socket"), socket).unwrap();
    let old_guest = async {
        let (mut backend, _) = listener.accept().await.unwrap();
        backend.write_all(b"outboard\x01\0\0\0").await.unwrap();
        backend
    };
    let sandbox = next.get(sandbox.id()).await.unwrap();
    assert_eq!(tokio::join!(sh(&sandbox, "cat file"), old_guest).0, "kept\n");
    assert!(!sandbox.process(process.id()).info().await.unwrap().running);
    assert_eq!(fixture.events.exits(&sandbox), [(None, None)]);
}
