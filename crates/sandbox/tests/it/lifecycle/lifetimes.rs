use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use outboard_sandbox::conformance::{Fixture, sh, state, until};
use outboard_sandbox::{Error, Sandboxes, State};

use super::has_disk;

async fn is_empty(sandboxes: &Sandboxes) -> bool {
    sandboxes.list(None, 1).await.unwrap().is_empty()
}

pub(crate) async fn an_unused_sandbox_leaves_no_trace_and_bad_input_starts_nothing(
    fixture: &Fixture,
) {
    let sandbox = fixture.sandboxes().temporary(fixture.config());
    assert_eq!(state(&sandbox).await, State::None);
    assert!(sandbox.exec("a\0b").await.unwrap_err().is_bad_input());
    assert!(sandbox.read_file("").await.unwrap_err().is_bad_input());
    assert!(sandbox.port_url(0).await.unwrap_err().is_bad_input());
    drop(sandbox);
    let error = fixture
        .sandboxes()
        .temporary(fixture.config().dir("/no/such"))
        .exec("true")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("/no/such"), "{error}");
    assert_eq!(std::fs::read_dir(fixture.data_dir()).unwrap().count(), 0);
}

pub(crate) async fn a_scope_cleans_up_after_an_error_and_a_panic(fixture: &Fixture) {
    let sandboxes = fixture.sandboxes();
    let failed = sandboxes
        .temporary(fixture.config())
        .scope(async |sandbox| sandbox.exec("exit 3").await?.check())
        .await;
    assert!(matches!(failed, Err(Error::CommandFailed { exit_code: 3, .. })));
    let panicking = sandboxes.temporary(fixture.config()).scope::<(), Error>(async |sandbox| {
        sh(sandbox, "true").await;
        std::panic::resume_unwind(Box::new("on purpose"))
    });
    assert!(AssertUnwindSafe(panicking).catch_unwind().await.unwrap_err().is::<&str>());
    assert!(is_empty(&sandboxes).await && sandboxes.awake_count() == 0);
}

pub(crate) async fn a_failed_clean_up_does_not_hide_the_first_error(fixture: &Fixture) {
    let task =
        fixture.start_with_memory_records().temporary(fixture.config()).scope(async |sandbox| {
            let output = sandbox.exec("exit 3").await?;
            fixture.records.set_unreachable(true);
            output.check()
        });
    let error = task.await.unwrap_err();
    assert!(
        error.code() == "command_failed"
            && error.to_string().contains("the database is unreachable"),
        "{error}"
    );
}

pub(crate) async fn a_temporary_sandbox_goes_with_its_last_handle_unless_it_is_kept(
    fixture: &Fixture,
) {
    let sandboxes = fixture.sandboxes();
    let sandbox = sandboxes.temporary(fixture.config());
    sh(&sandbox.clone(), "touch file").await;
    sandboxes.recover().await.unwrap();
    sh(&sandbox, "cat file").await;
    drop(sandbox);
    until(async || is_empty(&sandboxes).await).await;

    let sandbox = sandboxes.temporary(fixture.config());
    sh(&sandbox, "echo kept >file").await;
    sandbox.keep().await.unwrap();
    let id = sandbox.id().to_owned();
    drop(sandbox);
    assert_eq!(sh(&fixture.restart().await.get(&id).await.unwrap(), "cat file").await, "kept\n");
}

pub(crate) async fn a_temporary_sandbox_is_deleted_although_its_runtime_ends_with_it(
    fixture: &Fixture,
) {
    for mut runtime in
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
    {
        let (sandboxes, config) = (Sandboxes::new(fixture.data_dir()), fixture.config());
        let main = async move {
            let sandbox = sandboxes.temporary(config);
            sh(&sandbox, "true").await;
            sandbox.id().to_owned()
        };
        let id = std::thread::spawn(move || runtime.enable_all().build().unwrap().block_on(main))
            .join()
            .unwrap();
        assert!(!has_disk(fixture, &id) && is_empty(&fixture.sandboxes()).await);
    }
}

pub(crate) async fn a_pool_hands_out_warm_sandboxes_and_never_a_used_one(fixture: &Fixture) {
    let sandboxes = fixture.sandboxes();
    let pool = sandboxes.pool(fixture.config().setup("touch prepared").idle_seconds(0), 2).unwrap();
    for _ in 0..3 {
        pool.ready().await.unwrap();
        let sandbox = pool.take().now_or_never().expect("taking waits for nothing").unwrap();
        assert_eq!(sh(&sandbox, "ls; touch used").await, "prepared\n");
    }
    pool.close().await.unwrap();
    until(async || is_empty(&sandboxes).await && sandboxes.awake_count() == 0).await;
}

pub(crate) async fn forking_starts_nothing_for_an_unused_origin_and_needs_no_second_slot(
    fixture: &Fixture,
) {
    fixture.start(|builder| builder.max_awake(1));
    let origin = fixture.sandbox().await;
    let fork = origin.fork(fixture.config()).await.unwrap();
    assert_eq!((state(&origin).await, state(&fork).await), (State::None, State::None));
    sh(&origin, "echo copied >file").await;
    let fork = origin.fork(fixture.config()).await.unwrap();
    assert_eq!(sh(&fork, "cat file").await, "copied\n");
    assert!(origin.fork(fixture.config().dir("/usr")).await.unwrap_err().is_bad_input());
}

pub(crate) async fn a_fork_runs_setup_again_if_that_could_write_beyond_the_copy(fixture: &Fixture) {
    let config = fixture.config().setup("echo ran >>setups");
    let origin = fixture.create(config.clone().toolchains(true)).await;
    sh(&origin, "true").await;
    assert_eq!(sh(&origin.fork(config).await.unwrap(), "cat setups").await, "ran\nran\n");
}
