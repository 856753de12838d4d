//! What is made in the cluster.

use outboard_sandbox::conformance::{Fixture, sh, until};
use outboard_sandbox::{Error, Health, Kind, Network};
use outboard_testkit::supplied;
use serde_json::json;

use super::{kubectl, object, settings, unique};

pub(super) async fn a_pod_is_hardened_and_shows_no_secret(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().env("KEY", "s3cret").memory_mb(64)).await;
    let status =
        sh(&sandbox, "id -u; grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status").await;
    assert_eq!(status, "65534\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n");
    sh(&sandbox, "test ! -e /var/run/secrets && test $KEY = s3cret && test -O . && test -O ~")
        .await;
    assert_eq!(sh(&sandbox, "cat /etc/resolv.conf").await.trim(), "nameserver 127.0.0.1");
    for path in ["/var/tmp/file", "/outboard/program/part-z"] {
        let output = sandbox.exec_args(["touch", path]).await.unwrap();
        assert!(output.stderr.contains("Read-only"), "{output:?}");
    }

    let pod = object("pod", &sandbox);
    assert!(!pod.to_string().contains("s3cret"));
    assert_eq!(pod["spec"]["enableServiceLinks"], false);
    let limits = &pod["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(*limits, json!({"cpu": "1", "memory": "64Mi"}));
    let policy = super::get("networkpolicy -n outboard-sandboxes outboard-sandboxes");
    let selector = &policy["spec"]["podSelector"]["matchLabels"];
    assert_eq!(
        *selector,
        json!({"outboard.network": pod["metadata"]["labels"]["outboard.network"]})
    );

    let glutton = sandbox.exec("python3 -c 'b\"x\" * 10**9'").await;
    // On cgroup v2 the whole container ends.
    let is_capped = glutton.as_ref().map_or_else(
        |it| *it == Error::OutcomeUnknown,
        |it| it.notes.concat().contains("`memory_mb`"),
    );
    assert!(is_capped, "{glutton:?}");
}

pub(super) async fn sleep_deletes_the_pod_and_deleting_leaves_nothing(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sh(&sandbox, "touch key /tmp/gone; chmod 600 key").await;
    sandbox.sleep().await.unwrap();
    until(async || object("pod", &sandbox).is_null()).await;
    assert_eq!(object("pvc", &sandbox)["status"]["phase"], "Bound");

    // The next backend has another namespace for new sandboxes.
    let next = fixture.start(|builder| builder.kubernetes(settings().namespace("elsewhere")));
    let sandbox = next.get(sandbox.id()).await.unwrap();
    assert_eq!(sh(&sandbox, "test ! -e /tmp/gone && stat -c %a key").await, "600\n");
    sandbox.delete().await.unwrap();
    let ours = format!("-A -l outboard.sandbox={}", sandbox.id());
    until(async || kubectl(&format!("get pods,pvc {ours} -o name")).is_empty()).await;
}

pub(super) async fn the_settings_and_the_template_reach_the_pod(fixture: &Fixture) {
    let class = unique();
    let runtime = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": class}, "handler": "runc",
    });
    kubectl(&format!("create -f - <<END\n{runtime}\nEND"));
    let container = json!({
        "name": "sandbox",
        "env": [{"name": "TEAM", "value": "plum"}],
        "resources": {"requests": {"cpu": "30m"}},
        "volumeMounts": [{"name": "cache", "mountPath": "/cache"}],
    });
    let template = json!({
        "metadata": {"labels": {"team": "plum"}},
        "spec": {"containers": [container], "volumes": [{"name": "cache", "emptyDir": {}}]},
    });
    let settings = settings()
        .image(supplied("OUTBOARD_TEST_KUBERNETES_IMAGE"))
        .storage_size("2Gi")
        .runtime_class_name(&class)
        .pod_template(template);
    fixture.start(|builder| builder.kubernetes(settings));
    let mut config = fixture.config().user("1000:1001").network(Network::Direct);
    config.image = None;
    let sandbox = fixture.create(config).await;
    // Admission learns of the class a moment after it is stored.
    until(async || !sandbox.exec("true").await.is_err_and(|it| it.to_string().contains(&class)))
        .await;

    let seen =
        sh(&sandbox, "touch file /cache/file && echo $TEAM $(id -u) $(id -g) $HTTP_PROXY").await;
    assert_eq!(seen, "plum 1000 1001\n");
    let pod = object("pod", &sandbox);
    assert_eq!(pod["spec"]["runtimeClassName"], class);
    assert_eq!(pod["metadata"]["labels"]["team"], "plum");
    assert_eq!(pod["metadata"]["labels"]["outboard.network"], "direct");
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], "30m");
    assert_eq!(object("pvc", &sandbox)["spec"]["resources"]["requests"]["storage"], "2Gi");
    kubectl(&format!("delete runtimeclass {class}"));
}

pub(super) async fn an_image_needs_no_shell_and_no_libc(fixture: &Fixture) {
    let sandbox = fixture
        .create(fixture.config().image(supplied("OUTBOARD_TEST_KUBERNETES_BARE_IMAGE")))
        .await;
    sandbox.write_file("file", "plum").await.unwrap();
    assert_eq!(sandbox.exec_args(["/busybox", "cat", "file"]).await.unwrap().stdout, "plum");
    let error = sandbox.exec("true").await.unwrap_err().to_string();
    assert!(error.contains("shell"), "{error}");
}

pub(super) async fn doctor_finds_the_cluster_sound_or_names_the_missing_rights(fixture: &Fixture) {
    let sound = fixture.sandboxes().diagnose(Kind::Kubernetes).await;
    assert!(sound.len() == 4 && sound.iter().all(|it| it.health == Health::Good), "{sound:?}");

    let elsewhere = fixture.start(|builder| builder.kubernetes(settings().namespace("outboard")));
    let rights = elsewhere.diagnose(Kind::Kubernetes).await.pop().unwrap();
    assert!(rights.finding.contains("get pods/exec") && rights.fix.unwrap().contains("rbac.yaml"));
}

pub(super) async fn a_writable_root_is_set_up_again_in_each_pod(fixture: &Fixture) {
    let sandbox =
        fixture.create(fixture.config().read_only(false).setup("touch /var/tmp/installed")).await;
    for wakes in 0..2 {
        sh(&sandbox, "ls /var/tmp/installed").await;
        let warnings = fixture.events.warnings(&sandbox);
        assert_eq!(
            warnings.iter().filter(|it| it.contains("`setup` has run again")).count(),
            wakes
        );
        sandbox.sleep().await.unwrap();
    }
}
