use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::join_all;
use outboard_sandbox::{
    Error, Sandbox,
    State::{self, Asleep, Awake, Starting},
    unstable::{Provisioner, Records, SandboxRecord, with_provisioner, with_records},
};

use crate::rig::{Rig, sh, state, until};

/// Fails as often as it is told to, each time after it has left something on the disk.
struct Seeder(AtomicUsize);

#[async_trait]
impl Provisioner for Seeder {
    async fn provision(
        &self,
        sandbox: &Sandbox,
        seed: &serde_json::Value,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        sandbox.exec(format!("echo {seed} >>log")).await?;
        match self
            .0
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |failures| failures.checked_sub(1))
        {
            Ok(_) => Err("the mirror is down".into()),
            Err(_) => Ok(()),
        }
    }
}

pub(crate) async fn callers_share_one_wake_which_outlasts_them(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    assert!(futures_util::FutureExt::now_or_never(sandbox.wake()).is_none());
    let guards = join_all((0..20).map(|_| sandbox.wake())).await;
    assert!(
        guards
            .iter()
            .all(|guard| guard.as_ref().unwrap().boot() == sandbox.if_awake().unwrap().boot())
    );
    assert_eq!(rig.heard.states(&sandbox), [Starting, Awake]);
}

pub(crate) async fn calls_that_race_with_idle_sleep_all_run_once(rig: &Rig) {
    let sandbox = rig.create(rig.config().idle_seconds(0)).await;
    join_all((0..3).map(async |caller| {
        for round in 0..5 {
            sh(&sandbox, "echo x >>runs").await;
            tokio::time::sleep(Duration::from_millis(caller * 7 + round * 3)).await;
        }
    }))
    .await;
    assert_eq!(sh(&sandbox, "wc -l <runs").await, "15\n");
}

pub(crate) async fn provisioning_and_setup_run_until_they_have_succeeded_once(rig: &Rig) {
    let sandboxes = rig.start(|it| {
        with_provisioner(with_records(it, rig.table.clone()), Arc::new(Seeder(1.into())))
    });
    let record = SandboxRecord::new(rig.config().setup("echo setup >>log")).with_seed(7.into());
    rig.table.insert(&record).await.unwrap();
    let sandbox = sandboxes.get(record.id()).await.unwrap();
    assert_eq!(sandbox.wake().await.unwrap_err(), Error::SetupFailed("the mirror is down".into()));
    assert_eq!(state(&sandbox).await, State::None);
    assert_eq!(sh(&sandbox, "cat log").await, "7\nsetup\n");
    sandbox.sleep().await.unwrap();
    assert_eq!(sh(&sandbox, "cat log").await, "7\nsetup\n");
}

pub(crate) async fn a_failed_setup_says_why_and_leaves_nothing(rig: &Rig) {
    let sandbox =
        rig.create(rig.config().setup("touch half; echo no such package >&2; exit 4")).await;
    let error = sandbox.exec("true").await.unwrap_err().to_string();
    assert!(
        error.contains("`setup` failed with exit code 4") && error.ends_with("no such package"),
        "{error}"
    );
    assert_eq!((state(&sandbox).await, rig.sandboxes().awake_count()), (State::None, 0));
    assert!(!super::has_disk(rig, sandbox.id()));
}

pub(crate) async fn setup_is_rejoined_after_a_crash(rig: &Rig) {
    let dir = tempfile::tempdir().unwrap();
    let sandbox = rig
        .create(rig.config().dir(dir.path()).setup(format!("echo x >>runs; {}", crate::rig::GATE)))
        .await;
    sandbox.wake_early();
    until(async || dir.path().join("runs").exists()).await;
    let sandbox = rig.restart().await.get(sandbox.id()).await.unwrap();
    std::fs::write(dir.path().join("go"), "").unwrap();
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
    sandbox.delete().await.unwrap();
    assert!(dir.path().join("runs").exists());
}

pub(crate) async fn deleting_does_not_wait_for_setup(rig: &Rig) {
    let sandbox = rig.create(rig.config().setup("sleep 600")).await;
    let (woken, ()) = tokio::join!(sandbox.wake(), async {
        until(async || rig.sandboxes().awake_count() == 1).await;
        sandbox.delete().await.unwrap();
    });
    assert!(woken.unwrap_err().is_not_found() && !super::has_disk(rig, sandbox.id()));
}

pub(crate) async fn max_awake_seconds_overrides_processes(rig: &Rig) {
    let sandbox = rig.create(rig.config().max_awake_seconds(1)).await;
    sandbox.spawn("sleep 600").await.unwrap();
    rig.heard.reaches(&sandbox, Asleep).await;
    assert_eq!(rig.heard.exits(&sandbox), [(None, None)]);
}

pub(crate) async fn a_result_that_nobody_collects_keeps_it_awake_only_for_a_while(rig: &Rig) {
    rig.start(|builder| builder.keep_results_for(Duration::from_millis(200)));
    let sandbox = rig.create(rig.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    sandbox.once("forgotten", awake.boot()).exec("true").await.unwrap();
    drop(awake);
    rig.heard.reaches(&sandbox, Asleep).await;
}

pub(crate) async fn at_the_cap_the_longest_idle_sleeps_and_the_rest_queue(rig: &Rig) {
    let sandboxes = rig.start(|builder| builder.max_awake(2));
    let [old, recent, third, fourth] =
        join_all((0..4).map(|_| rig.sandbox())).await.try_into().unwrap();
    sh(&old, "true").await;
    sh(&recent, "true").await;
    let _busy = third.wake().await.unwrap();
    assert_eq!((state(&old).await, state(&recent).await), (Asleep, Awake));

    let busy = recent.wake().await.unwrap();
    tokio::select! {
        woken = old.wake() => panic!("{woken:?}"),
        () = rig.heard.reaches(&old, Starting) => {}
    }
    // Its only caller has given up, so it leaves the queue.
    rig.heard.reaches(&old, Asleep).await;
    let (woken, ()) = tokio::join!(fourth.wake(), async {
        rig.heard.reaches(&fourth, Starting).await;
        assert_eq!(sandboxes.awake_count(), 2);
        drop(busy);
    });
    drop(woken.unwrap());
    assert_eq!((state(&recent).await, sandboxes.awake_count()), (Asleep, 2));
}

pub(crate) async fn port_urls_follow_the_template(rig: &Rig) {
    rig.start(|builder| builder.port_url_template("https://{sandbox_port}-{sandbox}.test"));
    let sandbox = rig.sandbox().await;
    assert_eq!(
        sandbox.port_url(3000).await.unwrap(),
        format!("https://3000-{}.test", sandbox.id())
    );
}

pub(crate) async fn a_named_command_that_nobody_awaits_runs_to_its_end(rig: &Rig) {
    rig.start(|builder| builder.keep_results_for(Duration::from_millis(50)));
    let sandbox = rig.create(rig.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    let named = sandbox.once("long", awake.boot());
    let command = format!("touch began; {}; sleep 1; touch ended", crate::rig::GATE);
    tokio::select! {
        output = async { named.exec(command).await } => panic!("{output:?}"),
        () = crate::rig::until_exists(&sandbox, "began") => {}
    }
    sandbox.write_file("go", "").await.unwrap();
    drop(awake);
    rig.heard.reaches(&sandbox, Asleep).await;
    sandbox.stat("ended").await.unwrap();
}
