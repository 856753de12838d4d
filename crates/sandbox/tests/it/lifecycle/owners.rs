use outboard_sandbox::{Error, Kind, State, UnknownFilter, unstable::Records};
use tokio::io::AsyncWriteExt;

use super::has_disk;
use crate::rig::{Rig, sh, state, until};

pub(crate) async fn a_live_owner_is_left_alone_until_its_sandbox_sleeps(rig: &Rig) {
    let (kept, temporary) = (rig.sandbox().await, rig.sandboxes().temporary(rig.config()));
    sh(&kept, "echo mine >file").await;
    sh(&temporary, "echo mine >file").await;
    let other = rig.start(|builder| builder);
    other.recover().await.unwrap();
    let wanted = other.get(kept.id()).await.unwrap();
    assert_eq!(wanted.exec("true").await.unwrap_err(), Error::Owned(kept.id().into()));
    assert_eq!(wanted.delete().await.unwrap_err().code(), "sandbox_owned");
    assert_eq!((sh(&temporary, "cat file").await, other.awake_count()), ("mine\n".into(), 0));

    kept.sleep().await.unwrap();
    assert_eq!(sh(&wanted, "cat file").await, "mine\n");
    temporary.delete().await.unwrap();
}

pub(crate) async fn an_owner_that_was_replaced_cannot_put_the_sandbox_to_sleep(rig: &Rig) {
    rig.start_on_table();
    let stale = rig.sandbox().await;
    let process = stale.spawn("sleep 600").await.unwrap();
    rig.table.expire_leases();
    assert_eq!(stale.sleep().await.unwrap_err(), Error::Owned(stale.id().into()));
    let sandbox = rig.start_on_table().get(stale.id()).await.unwrap();
    assert!(sandbox.process(process.id()).info().await.unwrap().running);
}

pub(crate) async fn while_the_records_are_away_nothing_starts_and_nothing_stops(rig: &Rig) {
    rig.start_on_table();
    let (running, new) = (rig.create(rig.config().idle_seconds(0)).await, rig.sandbox().await);
    let awake = running.wake().await.unwrap();
    rig.table.set_away(true);
    drop(awake);
    until(async || rig.table.refusals() > 0).await;
    assert_eq!(sh(&running, "echo ok").await, "ok\n");
    assert_eq!(new.exec("true").await.unwrap_err().code(), "records_unavailable");
    assert!(!has_disk(rig, new.id()));
    rig.table.set_away(false);
    sh(&new, "true").await;
    assert_eq!(rig.heard.states(&running)[..2], [State::Starting, State::Awake]);
}

pub(crate) async fn recovery_finishes_what_a_crash_left_half_done(rig: &Rig) {
    let first = rig.start_on_table();
    let mut ids = Vec::new();
    for (field, value) in [("lifetime", "deleting"), ("lifetime", "temporary"), ("disk", "absent")]
    {
        let sandbox = rig.sandbox().await;
        sh(&sandbox, "true").await;
        rig.table.set(sandbox.id(), field, value);
        ids.push(sandbox.id().to_owned());
    }
    first.detach().await;
    assert!(ids.iter().all(|id| has_disk(rig, id)));
    let next = rig.start_on_table();
    next.recover().await.unwrap();
    assert!(!ids.iter().any(|id| has_disk(rig, id)));
    let left: Vec<_> =
        next.list(None, 10).await.unwrap().into_iter().map(|info| (info.id, info.state)).collect();
    assert_eq!(left, [(ids[2].clone(), State::None)]);
}

pub(crate) async fn only_unused_sandboxes_expire(rig: &Rig) {
    let config = rig.config().delete_after_seconds(1);
    let (awake, asleep, lasting) =
        (rig.create(config.clone()).await, rig.create(config).await, rig.sandbox().await);
    sh(&awake, "true").await;
    sh(&asleep, "true").await;
    asleep.sleep().await.unwrap();
    until(async || rig.sandboxes().expire().await.unwrap() == 1).await;
    assert!(asleep.info().await.unwrap_err().is_not_found() && !has_disk(rig, asleep.id()));
    assert_eq!((state(&awake).await, state(&lasting).await), (State::Awake, State::None));
}

pub(crate) async fn a_restored_record_that_is_half_made_temporary_or_expired_destroys_nothing(
    rig: &Rig,
) {
    let first = rig.start_on_table();
    let mut ids = Vec::new();
    for then in [
        &[("state", "starting"), ("disk", "created")][..],
        &[("lifetime", "temporary")],
        &[("state", "asleep")],
    ] {
        let sandbox = rig.create(rig.config().delete_after_seconds(3600)).await;
        sh(&sandbox, "touch work").await;
        sandbox.sleep().await.unwrap();
        rig.table.set(sandbox.id(), "changed_at", "2020-01-01T00:00:00Z");
        then.iter().for_each(|(field, value)| rig.table.set(sandbox.id(), field, value));
        ids.push(sandbox.id().to_owned());
    }
    first.detach().await;
    let next = rig.start_on_table();
    next.recover().await.unwrap();
    assert_eq!(next.expire().await.unwrap(), 0);
    for id in ids {
        assert_eq!(sh(&next.get(&id).await.unwrap(), "ls").await, "work\n");
    }
}

pub(crate) async fn one_that_had_a_dir_is_adopted_with_its_home_folder(rig: &Rig) {
    let dir = tempfile::tempdir().unwrap();
    let sandbox = rig.create(rig.config().dir(dir.path())).await;
    sh(&sandbox, "touch ~/work").await;
    sandbox.sleep().await.unwrap();
    for folder in ["records", "last-use"] {
        std::fs::remove_dir_all(rig.data_dir().join(folder)).unwrap();
    }
    let filter = UnknownFilter::default().kind(Kind::Local);
    sh(&rig.restart().await.adopt(sandbox.id(), &filter).await.unwrap(), "ls ~/work").await;
}

pub(crate) async fn a_renewed_record_reports_the_loss_and_then_works(rig: &Rig) {
    rig.start_on_table();
    let sandbox = rig.create(rig.config().delete_after_seconds(1)).await;
    sh(&sandbox, "touch work").await;
    let renewed = rig.table.load(sandbox.id()).await.unwrap().unwrap().renewed();
    assert_eq!((renewed.state(), renewed.expires_at()), (State::Lost, None));
    sandbox.delete().await.unwrap();
    rig.table.insert(&renewed).await.unwrap();
    assert_eq!(sandbox.exec("ls").await.unwrap_err(), Error::Lost);
    assert_eq!(sh(&sandbox, "ls").await, "");
}

pub(crate) async fn lists_come_in_pages_and_ids_are_never_paths(rig: &Rig) {
    let sandboxes = rig.sandboxes();
    assert!(sandboxes.list(None, 2).await.unwrap().is_empty());
    let ids = [rig.sandbox().await, rig.sandbox().await, rig.sandbox().await]
        .map(|sandbox| sandbox.id().to_owned());
    let page = async |after| {
        sandboxes.list(after, 2).await.unwrap().into_iter().map(|info| info.id).collect::<Vec<_>>()
    };
    assert_eq!(page(None).await, ids[..2]);
    assert_eq!(page(Some(&ids[1])).await, ids[2..]);
    assert!(sandboxes.get(&format!("../all/{}", ids[0])).await.unwrap_err().is_not_found());
}

pub(crate) async fn a_sweep_records_as_asleep_only_those_whose_guest_has_ended(rig: &Rig) {
    let (ended, running) = (rig.sandbox().await, rig.sandbox().await);
    sh(&ended, "touch kept").await;
    sh(&running, "true").await;
    let next = rig.restart().await;
    let marker = rig.data_dir().join("sandboxes/local/awake").join(ended.id());
    let pid = std::fs::read_to_string(marker.join("pid")).unwrap().parse().unwrap();
    let pid = rustix::process::Pid::from_raw(pid).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    let ended = next.get(ended.id()).await.unwrap();
    until(async || next.sweep().await.is_ok() && state(&ended).await == State::Asleep).await;
    assert_eq!((state(&running).await, next.awake_count()), (State::Awake, 0));
    sh(&ended, "cat kept").await;
}

pub(crate) async fn a_guest_of_another_protocol_is_replaced_and_its_files_are_kept(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    sh(&sandbox, "echo kept >file").await;
    let process = sandbox.spawn("sleep 600").await.unwrap();
    let next = rig.restart().await;

    // The guest runs on, but whoever connects is greeted in version 1.
    let short = tempfile::tempdir_in("/tmp").unwrap();
    let listener = tokio::net::UnixListener::bind(short.path().join("socket")).unwrap();
    let socket = rig.data_dir().join("sandboxes/local").join(sandbox.id()).join("socket");
    std::fs::remove_file(&socket).unwrap();
    std::os::unix::fs::symlink(short.path().join("socket"), socket).unwrap();
    let greet = async {
        let (mut backend, _) = listener.accept().await.unwrap();
        backend.write_all(b"outboard\x01\0\0\0").await.unwrap();
        backend
    };
    let sandbox = next.get(sandbox.id()).await.unwrap();
    assert_eq!(tokio::join!(sh(&sandbox, "cat file"), greet).0, "kept\n");
    assert!(!sandbox.process(process.id()).info().await.unwrap().running);
    assert_eq!(rig.heard.exits(&sandbox), [(None, None)]);
}
