use outboard_testkit::Steps;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::{Ran, Rig, patiently};
use crate::watch::send;

fn assert_nothing_is_left(rig: &Rig) {
    assert_eq!(std::fs::read_dir(rig.path("tmp")).unwrap().count(), 0);
    assert!(!rig.data_dir().exists());
}

#[tokio::test]
async fn the_demo_needs_no_key_heeds_no_setting_and_leaves_nothing() {
    let mut rig = Rig::new(Steps::new()).await;
    rig.variables.retain(|(name, _)| !name.ends_with("_KEY"));
    rig.set("OUTBOARD_MODEL", "no/such");
    rig.set("OUTBOARD_URL", rig.model.url());
    rig.config("broken =");
    let ran = rig.run(["demo"]).await.succeeded();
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
    assert_eq!((ran.stderr.as_str(), rig.model.request_count()), ("", 0));
    assert_nothing_is_left(&rig);
}

#[tokio::test]
async fn an_interrupted_demo_cleans_up_too() {
    let rig = Rig::new(Steps::new()).await;
    let mut demo = rig.command(["demo"]).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    while !patiently(lines.next_line()).await.unwrap().unwrap().contains("exec echo x") {}
    send(&demo, Signal::INT);
    Ran::of(demo).await.exited(130, "");
    assert_nothing_is_left(&rig);
}
