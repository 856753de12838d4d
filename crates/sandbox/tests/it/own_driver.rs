//! A driver that is registered by name: the one of `examples/driver.rs`.

#[allow(dead_code, reason = "its `main`")]
#[path = "../../examples/driver.rs"]
mod example;

use outboard_sandbox::conformance::{Fixture, Subject, sh, state};
use outboard_sandbox::{
    Ability, Error, Kind, SandboxConfig, SandboxUpdate, Sandboxes, State, UnknownFilter,
};

use self::example::{UNSHARE, Unshare};

// docs/drivers.md
outboard_sandbox::conformance::suite!(unshare, Subject::driver(UNSHARE, Unshare::new));

#[tokio::test]
async fn a_process_without_the_driver_says_so_and_changes_nothing() {
    Subject::driver(UNSHARE, Unshare::new).run(open_without_the_driver).await;
}

async fn open_without_the_driver(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().delete_after_seconds(1)).await;
    sh(&sandbox, "echo kept >file").await;
    fixture.sandboxes().detach().await;

    let without = Sandboxes::new(fixture.data_dir());
    without.recover().await.unwrap();
    without.sweep().await.unwrap();
    let stranger = without.get(sandbox.id()).await.unwrap();
    assert_eq!((stranger.kind(), state(&stranger).await), (UNSHARE, State::Awake));
    let update = stranger.update(SandboxUpdate::default().idle_seconds(5)).await;
    let exec = stranger.exec("true").await.map(drop);
    for refused in [exec, update, stranger.sleep().await, stranger.delete().await] {
        let error = refused.unwrap_err();
        assert!(error.to_string().contains("no driver for unshare sandboxes"), "{error}");
    }

    let sandbox = fixture.start(|builder| builder).get(sandbox.id()).await.unwrap();
    assert_eq!(sh(&sandbox, "cat file").await, "kept\n");
}

#[tokio::test]
async fn a_kind_is_chosen_by_name_and_its_driver_decides_what_it_takes() {
    let data = tempfile::tempdir().unwrap();
    let sandboxes = Sandboxes::builder(data.path()).driver(UNSHARE, Unshare::new).build();
    let config: SandboxConfig = serde_json::from_str(r#"{"kind": "unshare"}"#).unwrap();
    let sandbox = sandboxes.create(config.clone()).await.unwrap();
    assert!(sandbox.supports(Ability::Ports) && !sandbox.supports(Ability::Images));
    for refused in [config.clone().memory_mb(64), config.clone().image("a"), config.dir("/usr")] {
        let error = sandboxes.create(refused).await.unwrap_err();
        assert!(matches!(error, Error::Unsupported { kind: UNSHARE, .. }), "{error}");
    }

    let typo: Kind = "unshrae".parse().unwrap();
    let searched = sandboxes.unknown(&UnknownFilter::default().kind(typo)).await.map(drop);
    for refused in [sandboxes.validate(&SandboxConfig::new().kind(typo)), searched] {
        let message = refused.unwrap_err().to_string();
        assert!(message.starts_with(r#"unknown sandbox kind "unshrae"; use local"#), "{message}");
        assert!(message.ends_with(" or unshare"), "{message}");
    }
    let finding = &sandboxes.diagnose(typo).await[0].finding;
    assert!(finding.ends_with(" or unshare"), "{finding}");
    assert_eq!("Unshare".parse::<Kind>().unwrap(), UNSHARE);
    let error = serde_json::from_str::<SandboxConfig>(r#"{"kind": "Docker"}"#).unwrap_err();
    assert!(error.to_string().contains("use local, docker"), "{error}");
    for malformed in ["", "../a", "a b", &"a".repeat(17)] {
        assert!(malformed.parse::<Kind>().unwrap_err().is_bad_input(), "{malformed}");
    }
}
