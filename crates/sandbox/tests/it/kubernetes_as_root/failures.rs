//! Sandboxes that do not start.

use outboard_sandbox::conformance::{Fixture, state, until};
use outboard_sandbox::{KubernetesSettings, Sandbox, SandboxConfig, State};
use outboard_testkit::supplied;
use serde_json::json;

use super::{kubeconfig, kubectl, settings, start_with_kubeconfig, unique};

/// Checks that the failure has all these words, and that the sandbox counts as never started.
async fn fails(sandbox: Sandbox, words: &[&str]) {
    let error = sandbox.exec("true").await.unwrap_err().to_string();
    assert!(
        words.iter().all(|words| error.contains(words)) && !error.contains("s3cret"),
        "{error}"
    );
    assert_eq!(state(&sandbox).await, State::None, "{error}");
}

async fn sandbox_with(
    fixture: &Fixture,
    settings: KubernetesSettings,
    config: SandboxConfig,
) -> Sandbox {
    fixture.start(|builder| builder.kubernetes(settings)).create(config).await.unwrap()
}

pub(super) async fn a_cluster_that_cannot_be_used_is_named(fixture: &Fixture) {
    let unwelcome = sandbox_with(fixture, settings().namespace("outboard"), fixture.config()).await;
    fails(unwelcome, &["serviceaccount:outboard:outboard", "cannot get", "rbac.yaml"]).await;

    let mut stranger = kubeconfig();
    stranger["users"][0]["user"]["token"] = "s3cret".into();
    // Bound and not listening, so it refuses connections and nobody else can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut absent = kubeconfig();
    absent["clusters"][0]["cluster"]["server"] =
        format!("https://{}", closed.local_addr().unwrap()).into();
    for (text, words) in [
        (stranger.to_string(), "does not accept the credentials"),
        (absent.to_string(), "refused"),
        ("users: [{token: s3cret".to_owned(), "not a kubeconfig"),
    ] {
        start_with_kubeconfig(fixture, &text);
        fails(fixture.sandbox().await, &[words, "KUBECONFIG"]).await;
    }
}

pub(super) async fn a_pod_that_is_not_admitted_names_the_setting(fixture: &Fixture) {
    fails(fixture.create(fixture.config().hardened(false)).await, &["restricted", "`hardened`"])
        .await;
    let mut imageless = fixture.config();
    imageless.image = None;
    let refusal = fixture.sandboxes().create(imageless).await.unwrap_err().to_string();
    assert!(refusal.contains("needs an image"), "{refusal}");

    let template = |spec| settings().pod_template(json!({"spec": spec}));
    for (settings, words) in [
        (settings().runtime_class_name("absent"), ["absent", "`runtime_class_name`"]),
        (template(json!({"nodeSelecter": {}})), ["spec.nodeSelecter", "`pod_template`"]),
        (template(json!({"hostNetwork": true})), ["`pod_template.spec.hostNetwork`", "leave it"]),
    ] {
        fails(sandbox_with(fixture, settings, fixture.config()).await, &words).await;
    }
}

pub(super) async fn a_pod_that_cannot_start_names_the_cause(fixture: &Fixture) {
    let hasty = || settings().pending_seconds(0);
    let nowhere = json!({"spec": {"nodeSelector": {"pool": "absent"}}});
    let missing_image = fixture.config().image("localhost/absent:test");
    let cases = [
        (settings(), missing_image, ["localhost/absent:test cannot be pulled", "`image`"]),
        (hasty().pod_template(nowhere), fixture.config(), ["cannot be scheduled", "node affinity"]),
        (hasty().storage_class("absent"), fixture.config(), ["cannot be bound", "`storage_class`"]),
        (hasty().storage_size("900Ti"), fixture.config(), ["cannot be bound", "`storage_size`"]),
    ];
    let attempts = cases.map(async |(settings, config, words)| {
        fails(sandbox_with(fixture, settings, config).await, &words).await;
    });
    futures_util::future::join_all(attempts).await;
}

pub(super) async fn a_namespace_must_have_the_network_policy(fixture: &Fixture) {
    let namespace = unique();
    kubectl(&format!("create namespace {namespace}"));
    let rbac = include_str!("../../../../../deploy/kubernetes/rbac.yaml");
    let rbac = rbac.replace("namespace: outboard-sandboxes", &format!("namespace: {namespace}"));
    kubectl(&format!("apply -f - <<'END'\n{rbac}END"));
    // The pod would be refused, so no attempt gets further than the policy.
    let there = settings().namespace(&namespace).pod_template(json!({"spec": {"hostPID": true}}));
    let sandbox = sandbox_with(fixture, there.clone(), fixture.config()).await;
    // The API server learns of a role a moment after it is stored.
    until(async || !sandbox.exec("true").await.unwrap_err().to_string().contains("rbac.yaml"))
        .await;
    fails(sandbox, &["has no NetworkPolicy", "network-policy.yaml"]).await;

    let admin = supplied("OUTBOARD_TEST_KUBECONFIG");
    fixture.start(|builder| builder.kubernetes(there).variable("KUBECONFIG", admin));
    fails(fixture.sandbox().await, &["hostPID"]).await;
    let opening = json!({"spec": {"egress": [{}]}});
    kubectl(&format!("patch networkpolicy -n {namespace} outboard-sandboxes -p '{opening}'"));
    fails(fixture.sandbox().await, &["does not deny all traffic"]).await;
    kubectl(&format!("delete namespace {namespace} --wait=false"));
}
