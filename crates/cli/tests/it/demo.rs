use outboard_testkit::Steps;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::test_env::{Exited, TestEnv, in_time};
use crate::watch::send;

fn assert_nothing_is_left(env: &TestEnv) {
    assert_eq!(std::fs::read_dir(env.path("tmp")).unwrap().count(), 0);
    assert!(!env.data_dir().exists());
}

#[tokio::test]
async fn the_demo_needs_no_key_heeds_no_setting_and_leaves_nothing() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.variables.retain(|(name, _)| !name.ends_with("_KEY"));
    env.set("OUTBOARD_MODEL", "no/such");
    env.set("OUTBOARD_URL", env.model.url());
    env.config("broken =");
    let ran = env.run(["demo"]).await.succeeded();
    for words in [
        "is a script",
        "no sandbox: no process",
        "/etc is read-only",
        "kill -9",
        "runs: 1",
        "ran once",
    ] {
        assert!(ran.stdout.contains(words), "no {words:?} in {}", ran.stdout);
    }
    assert_eq!((ran.stderr.as_str(), env.model.request_count()), ("", 0));
    assert_nothing_is_left(&env);
}

#[tokio::test]
async fn an_interrupted_demo_cleans_up_too() {
    let env = TestEnv::new(Steps::new()).await;
    let mut demo = env.command(["demo"]).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    while !in_time(lines.next_line()).await.unwrap().unwrap().contains("exec echo x") {}
    send(&demo, Signal::INT);
    Exited::of(demo).await.exited(130, "");
    assert_nothing_is_left(&env);
}
