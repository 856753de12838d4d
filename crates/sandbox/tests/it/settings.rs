use outboard_sandbox::{Kind, Network, SandboxConfig, SandboxInfo, Sandboxes, State};
use outboard_sandbox::{driver::Workload, unstable::SandboxRecord};
use serde_json::json;

fn refusal(settings: serde_json::Value) -> String {
    match serde_json::from_value::<SandboxConfig>(settings) {
        Ok(config) => Sandboxes::new("unused").validate(&config).unwrap_err().to_string(),
        Err(error) => error.to_string(),
    }
}

#[cfg(all(feature = "docker", feature = "e2b", feature = "kubernetes", feature = "memory"))]
#[test]
fn wrong_and_unsupported_settings_are_refused_by_name() {
    for (settings, named) in [
        (json!({"memory": 1}), "memory_mb"),
        (json!({"kind": "vm"}), "docker"),
        (json!({"memory_mb": 1}), "`memory_mb`"),
        (json!({"cpus": -1}), "`cpus`"),
        (json!({"max_awake_seconds": 0}), "`max_awake_seconds`"),
        (json!({"network": {"allow": ["https://example.com"]}}), "no scheme"),
        (json!({"mounts": [{"from": "/a", "to": "/b/../.."}]}), "`mounts`"),
        (json!({"capabilities": "all"}), "`capabilities`"),
        (json!({"git_writable": true}), "`dir`"),
        (json!({"kind": "local", "image": "debian"}), "does not support `image`"),
        (json!({"kind": "e2b", "dir": "/a"}), "does not support `dir`"),
        (json!({"kind": "kubernetes", "pids": 99}), "`podPidsLimit`"),
        (json!({"kind": "kubernetes", "user": "node"}), "1000:1000"),
        (json!({"kind": "e2b", "disk_mb": 99}), "does not support `disk_mb`"),
        (json!({"kind": "memory", "disk_mb": 99}), "does not support `disk_mb`"),
        (json!({"kind": "memory", "network": "web"}), "does not support `network`"),
    ] {
        let refusal = refusal(settings);
        assert!(refusal.contains(named), "{refusal}");
    }
}

#[test]
fn fields_of_a_later_release_are_skipped_in_an_answer_and_refused_in_input() {
    let settings = json!({
        "kind": "docker",
        "cpus": 1.5,
        "capabilities": ["CHOWN"],
        "env": {"A": "1"},
        "mounts": [{"from": "/a", "to": "/b"}],
        "network": {"allow": ["example.com"]},
        "port_bind": "127.0.0.1",
    });
    let known: SandboxConfig = serde_json::from_value(settings.clone()).unwrap();
    for place in ["", "/mounts/0", "/network"] {
        let mut later = settings.clone();
        later.pointer_mut(place).unwrap()["added"] = json!(true);
        assert!(serde_json::from_value::<SandboxConfig>(later.clone()).is_err(), "{place}");

        let mut answer = json!(SandboxRecord::new(SandboxConfig::new()).info());
        answer["added"] = json!(true);
        answer["config"] = later;
        assert_eq!(serde_json::from_value::<SandboxInfo>(answer).unwrap().config, known);
    }
}

#[test]
fn values_of_variables_are_stored_and_never_shown() {
    let record = SandboxRecord::new(SandboxConfig::new().env("TOKEN", "s3cret"));
    assert!(serde_json::to_string(&record).unwrap().contains("s3cret"));
    let refusals =
        [json!({"env": {"A": "s3cret\0"}}), json!({"env": {"A=s3cret": ""}})].map(refusal);
    let shown =
        format!("{record:?} {} {refusals:?}", serde_json::to_string(&record.info()).unwrap());
    assert!(shown.contains("TOKEN") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_workload_raises_only_caps_that_are_unset_and_in_force() {
    let sandboxes = Sandboxes::new("unused");
    let sized_for = |config: SandboxConfig, workload| {
        sandboxes.profile(config.kind.unwrap()).sized_for(config, workload)
    };
    let sized = sized_for(SandboxConfig::local().pids(100), Workload::Project);
    assert_eq!((sized.memory_mb, sized.pids), (Some(4096), Some(100)));
    assert_eq!(
        sized_for(SandboxConfig::docker("a").hardened(false), Workload::Project).memory_mb,
        None
    );
    for &kind in Kind::ALL {
        sandboxes.validate(&sized_for(SandboxConfig::new().kind(kind), Workload::Project)).unwrap();
    }
}

#[test]
fn a_network_reads_from_a_flag() {
    assert_eq!("None".parse(), Ok(Network::None));
    assert_eq!("a.test, *.b.test:8080".parse(), Ok(Network::allow(["a.test", "*.b.test:8080"])));
    assert!("nome".parse::<Network>().unwrap_err().to_string().contains("none"));
}

#[test]
fn a_record_of_the_first_format_stays_readable() {
    let stored = r#"{"id":"sbx_019b5e3c7a0070008000000000000001","config":{"kind":"local","delete_after_seconds":60},
        "state":"asleep","created_at":"2026-01-01T00:00:00Z","changed_at":"2026-01-01T00:10:00Z","seed":null,
        "lifetime":"kept","disk":"ready","instance":null,"boot":null,"ports":{"3000":41000},
        "processes":[{"id":"p1","command":"make","running":false,"exit_code":2,"owner":"a","keeps_awake":true,
        "unreported":true,"tail":"oops","total":4}],"owners":["a"],"untold_loss":false,"renewed":false}"#;
    let record: SandboxRecord = serde_json::from_str(stored).unwrap();
    assert_eq!((record.state(), record.is_active()), (State::Asleep, true));
    assert_eq!(record.expires_at().unwrap().to_string(), "2026-01-01T00:11:00Z");
}

#[test]
fn a_record_of_a_later_format_is_refused_by_name() {
    let stored = serde_json::to_string(&SandboxRecord::new(SandboxConfig::local())).unwrap();
    let later = stored.replace(r#""format":2"#, r#""format":3"#).replace("local", "microvm");
    let error = serde_json::from_str::<SandboxRecord>(&later).unwrap_err().to_string();
    assert!(error.contains("later release"), "{error}");
}
