use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use outboard_sandbox::State::{self, Asleep, Awake, Starting};
use outboard_sandbox::conformance::{Fixture, sh, state, until};
use outboard_sandbox::unstable::{
    Provisioner, Records, SandboxRecord, with_provisioner, with_records,
};
use outboard_sandbox::{Error, Sandbox};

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

pub(crate) async fn callers_share_one_wake_which_outlasts_them(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert!(futures_util::FutureExt::now_or_never(sandbox.wake()).is_none());
    let guards = join_all((0..20).map(|_| sandbox.wake())).await;
    assert!(
        guards
            .iter()
            .all(|guard| guard.as_ref().unwrap().boot() == sandbox.if_awake().unwrap().boot())
    );
    assert_eq!(fixture.events.states(&sandbox), [Starting, Awake]);
}

pub(crate) async fn calls_that_race_with_idle_sleep_all_run_once(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    join_all((0..3).map(async |caller| {
        for round in 0..5 {
            sh(&sandbox, "echo x >>runs").await;
            tokio::time::sleep(Duration::from_millis(caller * 7 + round * 3)).await;
        }
    }))
    .await;
    assert_eq!(sh(&sandbox, "wc -l <runs").await, "15\n");
}

pub(crate) async fn provisioning_and_setup_run_until_they_have_succeeded_once(fixture: &Fixture) {
    let sandboxes = fixture.start(|it| {
        with_provisioner(with_records(it, fixture.records.clone()), Arc::new(Seeder(1.into())))
    });
    let record = SandboxRecord::new(fixture.config().setup("echo setup >>log")).with_seed(7.into());
    fixture.records.insert(&record).await.unwrap();
    let sandbox = sandboxes.get(record.id()).await.unwrap();
    assert_eq!(sandbox.wake().await.unwrap_err(), Error::SetupFailed("the mirror is down".into()));
    assert_eq!(state(&sandbox).await, State::None);
    assert_eq!(sh(&sandbox, "cat log").await, "7\nsetup\n");
    sandbox.sleep().await.unwrap();
    assert_eq!(sh(&sandbox, "cat log").await, "7\nsetup\n");
}

pub(crate) async fn a_failed_setup_says_why_and_leaves_nothing(fixture: &Fixture) {
    let sandbox = fixture
        .create(fixture.config().setup("touch half; echo no such package >&2; exit 4"))
        .await;
    let error = sandbox.exec("true").await.unwrap_err().to_string();
    assert!(
        error.contains("`setup` failed with exit code 4") && error.ends_with("no such package"),
        "{error}"
    );
    assert_eq!((state(&sandbox).await, fixture.sandboxes().awake_count()), (State::None, 0));
    assert!(!super::has_disk(fixture, sandbox.id()));
}

pub(crate) async fn setup_is_rejoined_after_a_crash(fixture: &Fixture) {
    let dir = tempfile::tempdir().unwrap();
    let sandbox = fixture
        .create(
            fixture
                .config()
                .dir(dir.path())
                .setup(format!("echo x >>runs; {}", outboard_sandbox::conformance::WAIT_FOR_GO)),
        )
        .await;
    sandbox.wake_early();
    until(async || dir.path().join("runs").exists()).await;
    let sandbox = fixture.restart().await.get(sandbox.id()).await.unwrap();
    std::fs::write(dir.path().join("go"), "").unwrap();
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
    sandbox.delete().await.unwrap();
    assert!(dir.path().join("runs").exists());
}

pub(crate) async fn deleting_does_not_wait_for_setup(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().setup("sleep 600")).await;
    let (woken, ()) = tokio::join!(sandbox.wake(), async {
        until(async || fixture.sandboxes().awake_count() == 1).await;
        sandbox.delete().await.unwrap();
    });
    assert!(woken.unwrap_err().is_not_found() && !super::has_disk(fixture, sandbox.id()));
}

pub(crate) async fn max_awake_seconds_overrides_processes(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().max_awake_seconds(1)).await;
    sandbox.spawn("sleep 600").await.unwrap();
    fixture.events.reaches(&sandbox, Asleep).await;
    assert_eq!(fixture.events.exits(&sandbox), [(None, None)]);
}

pub(crate) async fn a_result_that_nobody_collects_keeps_it_awake_only_for_a_while(
    fixture: &Fixture,
) {
    fixture.start(|builder| builder.keep_results_for(Duration::from_millis(200)));
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    sandbox.once("forgotten", awake.boot()).exec("true").await.unwrap();
    drop(awake);
    fixture.events.reaches(&sandbox, Asleep).await;
}

pub(crate) async fn at_the_cap_the_longest_idle_sleeps_and_the_rest_queue(fixture: &Fixture) {
    let sandboxes = fixture.start(|builder| builder.max_awake(2));
    let [old, recent, third, fourth] =
        join_all((0..4).map(|_| fixture.sandbox())).await.try_into().unwrap();
    sh(&old, "true").await;
    sh(&recent, "true").await;
    let _busy = third.wake().await.unwrap();
    assert_eq!((state(&old).await, state(&recent).await), (Asleep, Awake));

    let busy = recent.wake().await.unwrap();
    tokio::select! {
        woken = old.wake() => panic!("{woken:?}"),
        () = fixture.events.reaches(&old, Starting) => {}
    }
    // Its only caller has given up, so it leaves the queue.
    fixture.events.reaches(&old, Asleep).await;
    let (woken, ()) = tokio::join!(fourth.wake(), async {
        fixture.events.reaches(&fourth, Starting).await;
        assert_eq!(sandboxes.awake_count(), 2);
        drop(busy);
    });
    drop(woken.unwrap());
    assert_eq!((state(&recent).await, sandboxes.awake_count()), (Asleep, 2));
}

pub(crate) async fn port_urls_follow_the_template(fixture: &Fixture) {
    fixture.start(|builder| builder.port_url_template("https://{sandbox_port}-{sandbox}.test"));
    let sandbox = fixture.sandbox().await;
    assert_eq!(
        sandbox.port_url(3000).await.unwrap(),
        format!("https://3000-{}.test", sandbox.id())
    );
}

pub(crate) async fn a_named_command_that_nobody_awaits_runs_to_its_end(fixture: &Fixture) {
    fixture.start(|builder| builder.keep_results_for(Duration::from_millis(50)));
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    let named = sandbox.once("long", awake.boot());
    let command = format!(
        "touch began; {}; sleep 1; touch ended",
        outboard_sandbox::conformance::WAIT_FOR_GO
    );
    tokio::select! {
        output = async { named.exec(command).await } => panic!("{output:?}"),
        () = outboard_sandbox::conformance::until_exists(&sandbox, "began") => {}
    }
    sandbox.write_file("go", "").await.unwrap();
    drop(awake);
    fixture.events.reaches(&sandbox, Asleep).await;
    sandbox.stat("ended").await.unwrap();
}
