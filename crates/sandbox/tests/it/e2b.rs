//! What is particular to E2B, against the stand-in. The conformance suite has the rest.

use std::time::Duration;

use outboard_sandbox::conformance::{sh, until};
use outboard_sandbox::{
    Capabilities, Error, Health, Kind, Network, Sandbox, SandboxConfig, Sandboxes, State,
};
use outboard_testkit::e2b::{API_KEY, E2bServer, Fault};
use serde_json::json;
use tempfile::TempDir;

/// With characters that a filter would misread.
const LABEL: &str = "a store_&=%";

struct Cloud {
    server: E2bServer,
    data: TempDir,
}

impl Cloud {
    async fn new() -> Self {
        Self { server: E2bServer::start().await, data: tempfile::tempdir().unwrap() }
    }

    fn backend(&self, variables: &[(&str, &str)]) -> Sandboxes {
        self.store(&self.data, LABEL, variables)
    }

    fn store(&self, data: &TempDir, label: &str, variables: &[(&str, &str)]) -> Sandboxes {
        let builder = Sandboxes::builder(data.path()).label(label);
        self.server
            .env()
            .iter()
            .chain(variables)
            .fold(builder, |it, (name, value)| it.variable(*name, *value))
            .build()
    }

    async fn sandbox(&self, config: SandboxConfig) -> Sandbox {
        self.backend(&[]).create(config).await.unwrap()
    }

    fn only_machine(&self) -> outboard_testkit::e2b::MachineInfo {
        let [machine] = self.server.machines().try_into().unwrap();
        machine
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.server.refusals().is_empty(),
            "{:?}",
            self.server.refusals()
        );
    }
}

fn base() -> SandboxConfig {
    SandboxConfig::new().kind(Kind::E2b)
}

async fn run(sandbox: &Sandbox, command: &str) -> String {
    sh(sandbox, command).await.trim().to_owned()
}

#[tokio::test]
async fn sleep_pauses_the_machine_and_a_wake_resumes_it_without_another_upload() {
    let e2b = Cloud::new().await;
    let sandbox = e2b.sandbox(SandboxConfig::e2b("python")).await;
    run(&sandbox, "echo kept >file; echo home >~/file").await;
    sandbox.sleep().await.unwrap();
    assert!(e2b.only_machine().paused);
    assert_eq!(run(&sandbox, "cat file ~/file").await, "kept\nhome");
    assert_eq!((e2b.server.count("create"), e2b.server.count("upload")), (1, 1));
    assert_eq!(e2b.only_machine().request["templateID"], "python");
    sandbox.delete().await.unwrap();
    assert!(e2b.server.machines().is_empty());
}

#[tokio::test]
async fn a_machine_has_the_size_that_is_set_and_else_its_templates() {
    let python = || SandboxConfig::e2b("python");
    for (config, size) in
        [(python(), json!([null, null])), (python().cpus(4.0).memory_mb(1024), json!([4, 1024]))]
    {
        let e2b = Cloud::new().await;
        let _awake = e2b.sandbox(config).await.wake().await.unwrap();
        let request = e2b.only_machine().request;
        assert_eq!(json!([request["cpuCount"], request["memoryMB"]]), size);
    }
}

#[tokio::test]
async fn a_template_with_an_old_envd_gets_the_guest_in_a_form() {
    let e2b = Cloud::new().await;
    assert_eq!(run(&e2b.sandbox(SandboxConfig::e2b("old")).await, "echo ran").await, "ran");
}

#[tokio::test]
async fn a_machine_that_was_paused_while_it_hung_wakes_with_its_files() {
    for was_asleep in [true, false] {
        let e2b = Cloud::new().await;
        let sandbox = e2b.sandbox(base()).await;
        run(&sandbox, "echo kept >file").await;
        if was_asleep {
            sandbox.sleep().await.unwrap();
        }
        e2b.server.pause_unresponsive(&e2b.only_machine().id).await;
        // What is sent before the loss is noticed fails, as its process may have run.
        let reads = async || sandbox.read_text("file").await.is_ok_and(|text| text == "kept\n");
        tokio::time::timeout(Duration::from_secs(60), until(reads)).await.unwrap();
        assert_eq!(run(&sandbox, "cat file").await, "kept");
        assert_eq!(e2b.server.count("create"), 1);
    }
}

#[tokio::test]
async fn only_the_direct_policy_opens_the_machines_own_network_and_none_opens_its_ports() {
    for (network, is_open) in
        [(Network::Web, false), (Network::allow(["a.example"]), false), (Network::Direct, true)]
    {
        let e2b = Cloud::new().await;
        let _awake = e2b.sandbox(base().network(network)).await.wake().await.unwrap();
        let request = e2b.only_machine().request;
        assert_eq!(request["allow_internet_access"], is_open);
        assert_eq!(request["network"], json!({"allowPublicTraffic": false}));
    }
}

#[tokio::test]
async fn the_key_stays_out_of_the_sandbox_and_its_variables_out_of_the_control_plane() {
    let e2b = Cloud::new().await;
    let sandbox = e2b.sandbox(base().env("TOKEN", "ours alone")).await;
    let seen = run(&sandbox, "env; cat /proc/[0-9]*/cmdline /.outboard/log").await;
    assert!(seen.contains("TOKEN=ours alone") && !seen.contains(API_KEY));
    assert!(!e2b.only_machine().request.to_string().contains("ours alone"));
}

#[tokio::test]
async fn each_hardening_setting_changes_only_itself_as_root() {
    let e2b = Cloud::new().await;
    let probe = r"id -un; awk '/^CapBnd/ { print ($2 ~ /^0+$/ ? $1 0 : $2 ~ /^0+1$/ ? $1 1 : $1 2) } /^NoNewPrivs/ { print $1 $2 }' \
        /proc/self/status; touch /var/tmp/x 2>/dev/null && echo writable || echo read-only; touch ~/x /tmp/x x";
    for (config, expected) in [
        (base(), "user CapBnd:0 NoNewPrivs:1 read-only"),
        (base().user("root"), "root CapBnd:0 NoNewPrivs:1 read-only"),
        (base().user("65534:65534"), "nobody CapBnd:0 NoNewPrivs:1 read-only"),
        (
            base().capabilities(Capabilities::Only(vec!["CHOWN".into()])),
            "user CapBnd:1 NoNewPrivs:1 read-only",
        ),
        (base().no_new_privileges(false), "user CapBnd:0 NoNewPrivs:0 read-only"),
        (base().read_only(false), "user CapBnd:0 NoNewPrivs:1 writable"),
        (base().hardened(false), "user CapBnd:2 NoNewPrivs:0 writable"),
    ] {
        assert_eq!(
            run(&e2b.sandbox(config.clone()).await, probe).await.replace('\n', " "),
            expected,
            "{config:?}"
        );
    }
    for config in [base().cpus(1.5), base().pids(100), base().mount("/usr", "/data")] {
        assert!(
            matches!(e2b.backend(&[]).validate(&config), Err(Error::Unsupported { .. })),
            "{config:?}"
        );
    }
}

#[tokio::test]
async fn a_failed_start_names_the_fix_and_leaves_nothing_behind() {
    let e2b = Cloud::new().await;
    for (variables, config, expected) in [
        (&[("E2B_API_KEY", "")][..], base(), "E2B_API_KEY is not set; set it to a key"),
        (&[("E2B_API_KEY", "e2b_wrong")], base(), "E2B refused E2B_API_KEY; set it to a key"),
        (&[("E2B_API_URL", "localhost")], base(), "E2B_API_URL is not a URL"),
        (&[], SandboxConfig::e2b("absent"), "no template \"absent\""),
        (&[], base().cpus(4.0), "set `cpus` and `memory_mb` to a size"),
        (&[], base().user("stranger"), "it has no user 'stranger'; set `user`"),
    ] {
        let error = e2b
            .backend(variables)
            .create(config)
            .await
            .unwrap()
            .wake()
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(expected)
                && !error.contains("e2b_wrong")
                && !error.contains("cleaning up"),
            "{error}"
        );
        assert!(e2b.server.machines().is_empty());
    }
    assert_eq!(
        e2b.backend(&[("E2B_API_KEY", "e2b_wrong")]).diagnose(Kind::E2b).await[0].health,
        Health::Broken
    );
    assert_eq!(e2b.backend(&[]).diagnose(Kind::E2b).await[0].health, Health::Good);
}

#[tokio::test]
async fn a_full_quota_is_reported_at_once_and_costs_a_sleeping_sandbox_nothing() {
    let e2b = Cloud::new().await;
    let sleeper = e2b.sandbox(base()).await;
    run(&sleeper, "echo kept >file").await;
    sleeper.sleep().await.unwrap();
    e2b.server.set_quota(0);
    for sandbox in [&e2b.sandbox(base()).await, &sleeper] {
        let error = sandbox.wake().await.unwrap_err().to_string();
        assert!(
            error.contains("quota of running sandboxes is full")
                && error.contains("sleep or delete some"),
            "{error}"
        );
    }
    assert_eq!(e2b.server.count("create"), 2);
    e2b.server.set_quota(1);
    assert_eq!(run(&sleeper, "cat file").await, "kept");
}

#[tokio::test]
async fn a_create_that_fails_is_sent_again_and_makes_one_machine_at_most() {
    for (fault, starts, creates) in [
        (&[Fault::AnswerLost][..], true, 1),
        (&[Fault::Refused(503)], true, 2),
        (&[Fault::Refused(503); 3], false, 3),
        (&[Fault::RateLimited], true, 2),
    ] {
        let e2b = Cloud::new().await;
        fault.iter().for_each(|fault| e2b.server.fail_next("create", *fault));
        assert_eq!(e2b.sandbox(base()).await.wake().await.is_ok(), starts, "{fault:?}");
        assert_eq!(
            (e2b.server.count("create"), e2b.server.machines().len()),
            (creates, usize::from(starts)),
            "{fault:?}"
        );
    }
}

#[tokio::test]
async fn a_machine_that_a_failed_start_could_not_remove_is_removed_with_the_sandbox() {
    // It never listens, so it refuses every connection.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap());
    for is_confirmed in [true, false] {
        let e2b = Cloud::new().await;
        if !is_confirmed {
            e2b.server.fail_next("create", Fault::AnswerLost);
            e2b.server.fail_next("connect", Fault::Refused(403));
        }
        e2b.server.fail_next("delete", Fault::Refused(403));
        let backend = e2b.backend(&[("E2B_SANDBOX_URL", url.as_str())]);
        let sandbox = backend.create(base()).await.unwrap();
        sandbox.wake().await.unwrap_err();
        assert_eq!(e2b.server.machines().len(), 1, "confirmed: {is_confirmed}");
        sandbox.delete().await.unwrap();
        assert!(e2b.server.machines().is_empty(), "confirmed: {is_confirmed}");
    }
}

#[tokio::test]
async fn idempotent_requests_are_retried_during_an_outage() {
    let e2b = Cloud::new().await;
    let sandbox = e2b.sandbox(base()).await;
    run(&sandbox, "echo kept >file").await;
    e2b.server.fail_next("pause", Fault::AnswerLost);
    e2b.server.fail_next("connect", Fault::Refused(409));
    e2b.server.fail_next("connect", Fault::Refused(503));
    e2b.server.fail_next("delete", Fault::AnswerLost);
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, "cat file").await, "kept");
    sandbox.delete().await.unwrap();
    assert!(e2b.server.machines().is_empty());
}

#[tokio::test]
async fn a_command_outlasts_a_cut_stream_and_a_pause_by_e2b_and_runs_once() {
    let e2b = Cloud::new().await;
    let sandbox = e2b.sandbox(base()).await;
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let command =
        "echo x >>runs; echo begun; until [ -e go ]; do sleep .05; done; cat runs; exit 7";
    let exec = sandbox.exec(command).on_output(move |_, _| started.send(()).unwrap());
    let (output, ()) = tokio::join!(exec.into_future(), async {
        has_started.recv().await;
        e2b.server.cut_streams();
        run(&sandbox, "true").await;
        e2b.server.expire(&e2b.only_machine().id).await;
        run(&sandbox, "touch go").await;
    });
    let output = output.unwrap();
    assert_eq!((&*output.stdout, output.exit_code), ("begun\nx\n", 7));
    assert_eq!(e2b.server.count("Connect"), 0);
    let only_the_newest_relay_runs =
        async || e2b.server.process_tags(&e2b.only_machine().id).len() == 1;
    tokio::time::timeout(Duration::from_secs(60), until(only_the_newest_relay_runs)).await.unwrap();
}

#[tokio::test]
async fn an_awake_sandbox_has_its_lifetime_renewed() {
    let e2b = Cloud::new().await;
    let sandbox =
        e2b.backend(&[("OUTBOARD_E2B_LIFETIME_SECONDS", "10")]).create(base()).await.unwrap();
    let _awake = sandbox.wake().await.unwrap();
    let request = e2b.only_machine().request;
    assert_eq!((&request["timeout"], &request["autoPause"]), (&json!(10), &json!(true)));
    e2b.server.wait_for("timeout", 1).await;
}

#[tokio::test]
async fn a_machine_removed_from_outside_is_lost_and_then_replaced() {
    let e2b = Cloud::new().await;
    let sandbox = e2b.sandbox(base()).await;
    run(&sandbox, "touch file").await;
    sandbox.sleep().await.unwrap();
    e2b.server.remove(&e2b.only_machine().id);
    assert_eq!(sandbox.exec("true").await.unwrap_err(), Error::Lost);
    assert_eq!(sandbox.info().await.unwrap().state, State::Lost);
    assert_eq!(run(&sandbox, "ls").await, "");
}

#[tokio::test]
async fn recovery_spares_the_sandboxes_of_other_stores_and_they_are_found_on_every_page() {
    let e2b = Cloud::new().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let other = e2b.store(&elsewhere, "another store", &[]);
    let spared = other.create(base()).await.unwrap();
    run(&spared, "touch file").await;

    // Another data folder under the same label: its sandboxes have no record in this one.
    let forgetful = tempfile::tempdir().unwrap();
    let forgotten = e2b.store(&forgetful, LABEL, &[]);
    let first = e2b.backend(&[]);
    let kept = first.create(base()).await.unwrap();
    run(&kept, "true").await;
    for _ in 0..3 {
        run(&forgotten.create(base()).await.unwrap(), "true").await;
    }
    forgotten.detach().await;
    first.detach().await;

    let next = e2b.backend(&[]);
    next.recover().await.unwrap();
    assert_eq!(e2b.server.machines().len(), 5);
    let found = next.unknown(&Default::default()).await.unwrap();
    assert_eq!((found.data.len(), found.of_other_stores), (0, 4));
}

#[tokio::test]
#[ignore = "creates a sandbox in E2B's cloud; set E2B_API_KEY and run with `live_service -- --ignored`"]
async fn the_live_service_runs_sleeps_and_wakes_a_sandbox() {
    let task = async |sandbox: &Sandbox| {
        assert_eq!(run(sandbox, "echo kept >file; id -un").await, "user");
        let process = sandbox.spawn("cat").await?;
        process.input("hello").await?;
        process.close_input().await?;
        process.wait().await?;
        assert_eq!(process.output(0).await?.text(), "hello");
        sandbox.sleep().await?;
        assert_eq!(sandbox.read_text("file").await?, "kept\n");
        Ok::<_, Error>(())
    };
    Sandbox::e2b("base").scope(task).await.unwrap();
}
